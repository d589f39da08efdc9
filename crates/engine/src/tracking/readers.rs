//! Which clients may have cached each key.

use skerry_store::Dict;

/// A client's number, in an order of bytes that sorts as numbers do.
type Number = [u8; 8];

/// Maps a key, whatever its database, to the sorted numbers of its readers. A client that stops
/// tracking is not sought out: its number goes when the key does, or when the list has doubled.
#[derive(Default)]
pub(super) struct Readers {
    keys: Dict,
    items: usize,
}

impl Readers {
    pub(super) fn key_count(&self) -> usize {
        self.keys.len()
    }

    /// The number of pairs of a key and a reader.
    pub(super) fn item_count(&self) -> usize {
        self.items
    }

    pub(super) fn add(&mut self, key: &[u8], reader: u64, is_tracking: impl Fn(u64) -> bool) {
        let (old, reader) = (self.of(key), reader.to_be_bytes());
        let Err(at) = old.binary_search(&reader) else { return };
        let mut new = [&old[..at], &[reader], &old[at..]].concat();
        if old.len().is_power_of_two() {
            new.retain(|&number| is_tracking(u64::from_be_bytes(number)));
        }
        self.items = self.items - old.len() + new.len();
        self.keys.insert(key, new.as_flattened(), None);
    }

    /// Forgets a key, and returns its readers.
    pub(super) fn take(&mut self, key: &[u8]) -> Vec<u64> {
        let readers: Vec<_> = self.of(key).iter().copied().map(u64::from_be_bytes).collect();
        if !readers.is_empty() {
            self.keys.remove(key);
            self.items -= readers.len();
        }
        readers
    }

    pub(super) fn random_key(&self, rng: &mut fastrand::Rng) -> Option<Vec<u8>> {
        self.keys.random(rng).map(|record| record.key().to_vec())
    }

    pub(super) fn of(&self, key: &[u8]) -> &[Number] {
        self.keys.get(key).map_or(&[], |record| record.body().bytes().as_chunks().0)
    }
}
