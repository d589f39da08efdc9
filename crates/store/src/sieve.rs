//! Spares most of the searches for a repeated name while a packed collection is loaded.

use crate::Hash;

const WORDS: usize = 64;

/// One bit for each name seen.
#[derive(Debug)]
pub(crate) struct Sieve([u64; WORDS]);

impl Default for Sieve {
    fn default() -> Sieve {
        Sieve([0; WORDS])
    }
}

impl Sieve {
    /// Notes a name. Returns `true` only if it has not been noted before.
    #[inline]
    pub(crate) fn is_surely_new(&mut self, name: &[u8]) -> bool {
        let position = Hash::of(name).position() as usize;
        let (word, bit) = (&mut self.0[position / 64 % WORDS], 1 << (position % 64));
        let is_new = *word & bit == 0;
        *word |= bit;
        is_new
    }
}
