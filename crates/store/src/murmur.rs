//! Austin Appleby's MurmurHash64A, for the values whose stored bytes depend on a hash. Unlike the
//! keyspace's hash, it is the same in every process and must never change.

const MULTIPLIER: u64 = 0xc6a4_a793_5bd1_e995;

#[inline]
pub(crate) fn hash(bytes: &[u8], seed: u64) -> u64 {
    let scale = |word: u64| word.wrapping_mul(MULTIPLIER);
    let fold = |word: u64| word ^ word >> 47;

    let (words, tail) = bytes.as_chunks::<8>();
    let mut hash = seed ^ scale(bytes.len() as u64);
    for &word in words {
        hash = scale(hash ^ scale(fold(scale(u64::from_le_bytes(word)))));
    }
    if !tail.is_empty() {
        hash = scale(hash ^ tail.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
    }
    fold(scale(fold(hash)))
}
