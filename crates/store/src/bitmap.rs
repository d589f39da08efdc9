//! A string as a row of bits. Bit 0 is the highest bit of the first byte, and the bits past the end
//! read as zeros.

use std::ops::Range;

#[inline]
pub fn get(bytes: &[u8], offset: u64) -> bool {
    bytes.get(byte_of(offset)).is_some_and(|byte| byte & mask_of(offset) != 0)
}

/// Pads `bytes` with zeros until it has the bit at `offset`. Returns whether it grew.
#[inline]
pub fn grow_to(bytes: &mut Vec<u8>, offset: u64) -> bool {
    let is_short = bytes.len() <= byte_of(offset);
    if is_short {
        bytes.resize(byte_of(offset) + 1, 0);
    }
    is_short
}

/// The bit must lie within `bytes`.
#[inline]
pub fn set(bytes: &mut [u8], offset: u64, bit: bool) {
    let (byte, mask) = (&mut bytes[byte_of(offset)], mask_of(offset));
    *byte = if bit { *byte | mask } else { *byte & !mask };
}

/// The `width` bits at `offset`, 1 to 64 of them, as an unsigned number.
#[inline]
pub fn get_field(bytes: &[u8], offset: u64, width: u32) -> u64 {
    (window(bytes, offset) << (offset % 8) >> (u128::BITS - width)) as u64
}

/// Writes the low `width` bits of `value`. The field must lie within `bytes`.
#[inline]
pub fn set_field(bytes: &mut [u8], offset: u64, width: u32, value: u64) {
    let place = |bits: u64| u128::from(bits) << (u128::BITS - width) >> (offset % 8);
    let written = (window(bytes, offset) & !place(u64::MAX) | place(value)).to_be_bytes();
    let field = &mut bytes[byte_of(offset)..=byte_of(offset + u64::from(width) - 1)];
    field.copy_from_slice(&written[..field.len()]);
}

/// The number of ones in a range that lies within `bytes`.
pub fn count(bytes: &[u8], bits: Range<u64>) -> u64 {
    if bits.is_empty() {
        return 0;
    }
    let covered = &bytes[byte_of(bits.start)..=byte_of(bits.end - 1)];
    let before = covered[0] & !from_bit(bits.start);
    let after = covered[covered.len() - 1] & (from_bit(bits.end - 1) >> 1);
    count_ones(covered) - u64::from(before.count_ones() + after.count_ones())
}

/// The first `bit` in a range that lies within `bytes`.
pub fn position(bytes: &[u8], bits: Range<u64>, bit: bool) -> Option<u64> {
    if bits.is_empty() {
        return None;
    }
    let (mut at, unwanted) = (byte_of(bits.start), if bit { 0 } else { u8::MAX });
    let mut wanted = (bytes[at] ^ unwanted) & from_bit(bits.start);
    if wanted == 0 {
        at += 1 + first_other_than(unwanted, &bytes[at + 1..byte_of(bits.end - 1) + 1])?;
        wanted = bytes[at] ^ unwanted;
    }
    Some(at as u64 * 8 + u64::from(wanted.leading_zeros())).filter(|&found| found < bits.end)
}

/// A bitwise operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    And,
    Or,
    Xor,
    /// Of a single source.
    Not,
}

/// The result is as long as the longest source.
pub fn combine(operation: Operation, sources: &[&[u8]]) -> Vec<u8> {
    /// The result is built in pieces that stay in the cache while each source is applied to them.
    const PIECE: usize = 16 * 1024;

    let len = sources.iter().map(|source| source.len()).max().unwrap_or(0);
    let mut result = Vec::with_capacity(len);
    let mut sources = sources.to_vec();
    // Past the shortest source, an AND is all zeros.
    let shortest = sources.iter().map(|source| source.len()).min().unwrap_or(0);
    let end = if operation == Operation::And { shortest } else { len };
    for start in (0..end).step_by(PIECE) {
        sources.retain(|source| source.len() > start);
        let piece_len = PIECE.min(end - start);
        let mut pieces = sources.iter().map(|it| &it[start..it.len().min(start + piece_len)]);
        result.extend_from_slice(pieces.next().unwrap_or_default());
        result.resize(start + piece_len, 0);
        let out = &mut result[start..];
        match operation {
            Operation::And => pieces.for_each(|piece| apply(out, piece, |a, b| a & b)),
            Operation::Or => pieces.for_each(|piece| apply(out, piece, |a, b| a | b)),
            Operation::Xor => pieces.for_each(|piece| apply(out, piece, |a, b| a ^ b)),
            Operation::Not => out.iter_mut().for_each(|byte| *byte = !*byte),
        }
    }
    result.resize(len, 0);
    result
}

/// Compiles to vector instructions.
#[inline]
fn apply(out: &mut [u8], source: &[u8], operation: impl Fn(u8, u8) -> u8) {
    out.iter_mut().zip(source).for_each(|(out, &byte)| *out = operation(*out, byte));
}

#[allow(unsafe_code, reason = "choosing instructions at run time has no safe form")]
fn count_ones(bytes: &[u8]) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") {
        #[target_feature(enable = "avx2,popcnt")]
        fn with_wide_vectors(bytes: &[u8]) -> u64 {
            harley_seal(bytes)
        }
        // SAFETY: the processor has just been found to have both features.
        return unsafe { with_wide_vectors(bytes) };
    }
    harley_seal(bytes)
}

/// Harley and Seal's method: carry-save adders reduce eight words to one that needs counting. It
/// runs in independent lanes, which become vector instructions.
#[inline(always)]
fn harley_seal(bytes: &[u8]) -> u64 {
    const LANES: usize = 4;
    /// Adds two bits to each bit of `sum`, and returns the carries.
    #[inline(always)]
    fn add(sum: &mut u64, a: u64, b: u64) -> u64 {
        let carries = (a & b) | (*sum & (a ^ b));
        *sum ^= a ^ b;
        carries
    }
    let weigh = |word: u64| u64::from(word.count_ones());

    let (words, odd_bytes) = bytes.as_chunks::<8>();
    let (blocks, odd_words) = words.as_chunks::<{ 8 * LANES }>();
    let mut total = odd_bytes.iter().map(|&byte| weigh(byte.into())).sum::<u64>()
        + odd_words.iter().map(|&word| weigh(u64::from_ne_bytes(word))).sum::<u64>();
    if blocks.is_empty() {
        return total;
    }
    let [mut ones, mut twos, mut fours, mut eights] = [[0; LANES]; 4];
    for block in blocks {
        for lane in 0..LANES {
            let word = |index: usize| u64::from_ne_bytes(block[index * LANES + lane]);
            let (ones, twos) = (&mut ones[lane], &mut twos[lane]);
            let (a, b) = (add(ones, word(0), word(1)), add(ones, word(2), word(3)));
            let (c, d) = (add(ones, word(4), word(5)), add(ones, word(6), word(7)));
            let (a, b) = (add(twos, a, b), add(twos, c, d));
            eights[lane] += weigh(add(&mut fours[lane], a, b));
        }
    }
    for lane in 0..LANES {
        total +=
            weigh(ones[lane]) + 2 * weigh(twos[lane]) + 4 * weigh(fours[lane]) + 8 * eights[lane];
    }
    total
}

fn first_other_than(unwanted: u8, bytes: &[u8]) -> Option<usize> {
    const BLOCK: usize = 64;
    // With no early exit inside it, a block is tested by a few vector instructions.
    let is_plain = |block: &&[u8; BLOCK]| block.iter().fold(0, |any, b| any | (b ^ unwanted)) == 0;
    let skipped = BLOCK * bytes.as_chunks::<BLOCK>().0.iter().take_while(is_plain).count();
    Some(skipped + bytes[skipped..].iter().position(|&byte| byte != unwanted)?)
}

/// The sixteen bytes from the one that has the bit at `offset`.
#[inline]
fn window(bytes: &[u8], offset: u64) -> u128 {
    let rest = bytes.get(byte_of(offset)..).unwrap_or_default();
    u128::from_be_bytes(rest.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 16];
        padded[..rest.len()].copy_from_slice(rest);
        padded
    }))
}

#[inline]
fn byte_of(offset: u64) -> usize {
    (offset / 8) as usize
}

#[inline]
fn mask_of(offset: u64) -> u8 {
    0x80 >> (offset % 8)
}

/// The bit at `offset` and the later ones of its byte.
#[inline]
fn from_bit(offset: u64) -> u8 {
    u8::MAX >> (offset % 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_bytes(rng: &mut fastrand::Rng, len: usize) -> Vec<u8> {
        let (plain, odds) = ([0, u8::MAX][rng.usize(..2)], [1, 200][rng.usize(..2)]);
        (0..len).map(|_| if rng.usize(..odds) == 0 { rng.u8(..) } else { plain }).collect()
    }

    #[test]
    fn counts_and_searches_agree_with_reading_each_bit() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in (0..300).map(|round| round * 3) {
            let bytes = random_bytes(&mut rng, len);
            let start = rng.u64(..=len as u64 * 8);
            let bits = start..rng.u64(start..=len as u64 * 8);
            let ones = bits.clone().filter(|&at| get(&bytes, at)).count();
            assert_eq!(count(&bytes, bits.clone()), ones as u64);
            for bit in [false, true] {
                let first = bits.clone().find(|&at| get(&bytes, at) == bit);
                assert_eq!(position(&bytes, bits.clone(), bit), first);
            }
        }
    }

    #[test]
    fn a_field_is_its_bits_and_no_others() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let (offset, width, value) = (rng.u64(..=128), rng.u32(1..=64), rng.u64(..));
            let mut bytes = random_bytes(&mut rng, 24);
            let mut expected = bytes.clone();
            for (at, shift) in (offset..).zip((0..width).rev()) {
                set(&mut expected, at, value >> shift & 1 == 1);
            }
            set_field(&mut bytes, offset, width, value);
            assert_eq!(bytes, expected);
            assert_eq!(get_field(&bytes, offset, width), value & u64::MAX >> (64 - width));
        }
    }

    #[test]
    fn shorter_sources_are_padded_with_zeros() {
        let mut rng = fastrand::Rng::with_seed(3);
        let [a, b, c] = [20_000, 40_000, 17_000].map(|len| random_bytes(&mut rng, len));
        let expected = |operation: fn(u8, u8) -> u8| -> Vec<u8> {
            let bytes_at = |at: usize| [&a, &b, &c].map(|it| it.get(at).copied().unwrap_or(0));
            (0..b.len()).filter_map(|at| bytes_at(at).into_iter().reduce(operation)).collect()
        };
        assert_eq!(combine(Operation::And, &[&a, &b, &c]), expected(|a, b| a & b));
        assert_eq!(combine(Operation::Or, &[&a, &b, &c]), expected(|a, b| a | b));
        assert_eq!(combine(Operation::Xor, &[&a, &b, &c]), expected(|a, b| a ^ b));
        assert_eq!(combine(Operation::Not, &[&a]), a.iter().map(|byte| !byte).collect::<Vec<_>>());
    }
}
