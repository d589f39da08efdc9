//! A scalable Bloom filter: a set that may claim an item it was never given, at a chosen rate, but
//! never denies one that it was.
//!
//! It is a stack of plain filters, its *layers*. When the newest is full another is added, with one
//! more probe for each item and so half the error rate, which keeps the sum of the rates bounded.
//!
//! Snapshots store the bits and replicas compute them anew, so these rules can never change:
//!
//! - A layer with `k` probes has `1.443 k` bits for each item of its capacity, rounded up to whole
//!   64-bit words. Full, it has half its bits set, and errs once in `2^k`.
//! - An item's hash is MurmurHash64A with the seed 0. Probe `i`, from 1, takes
//!   `x = hash + i * STEP`, multiplies it by `x ^ MIX` into 128 bits, and XORs the two halves. That,
//!   as a fraction of `2^64`, is how far into the layer its bit is. Bit 0 of a byte is its lowest.

use std::sync::Arc;

use crate::{Structure, murmur};

const STEP: u64 = 0xa076_1d64_78bd_642f;
const MIX: u64 = 0xe703_7ed1_a0b4_28db;

/// The bytes in a chunk. An item's probes may each copy one.
const CHUNK: usize = 32 * 1024;
/// Bounds the work for one item, and the number of layers.
const MAX_PROBES: u32 = 1024;

#[derive(Clone, Debug)]
pub struct Bloom {
    /// The oldest first. There is at least one, and all but the last are full.
    layers: Vec<Layer>,
    /// Each layer holds this many times more than the one before. With zero, there is only one.
    expansion: u16,
    /// How many more items the last layer takes.
    room: u64,
}

/// Why a filter takes no more items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BloomFull {
    NotScaling,
    TooLarge,
}

/// What a filter is made from, which decides the size of every layer that it will have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BloomPlan {
    /// Of the first layer, as is `probes`.
    pub capacity: u64,
    pub probes: u32,
    pub expansion: u16,
}

impl BloomPlan {
    /// `error_rate` is between 0 and 1. No logarithm is taken, since platforms round them apart.
    pub fn new(capacity: u64, error_rate: f64, expansion: u16) -> BloomPlan {
        // The later layers together err as often as the first.
        let (mut probes, mut rate) = (if expansion == 0 { 1 } else { 2 }, 0.5);
        while rate > error_rate {
            (probes, rate) = (probes + 1, rate / 2.0);
        }
        BloomPlan { capacity, probes, expansion }
    }
}

impl Bloom {
    /// The most bytes that all the layers of one filter may have.
    pub const MAX_BYTES: usize = 512 << 20;

    /// `None` if it would be too large, or could hold nothing.
    pub fn new(plan: BloomPlan) -> Option<Bloom> {
        let first = Layer::new(plan.capacity, plan.probes, Bloom::MAX_BYTES)?;
        Some(Bloom { layers: vec![first], expansion: plan.expansion, room: plan.capacity })
    }

    #[inline]
    pub fn contains(&self, item: &[u8]) -> bool {
        self.contains_hash(murmur::hash(item, 0))
    }

    /// Returns whether the item is new. One that the filter already claims is not added or counted.
    #[inline]
    pub fn insert(&mut self, item: &[u8]) -> Result<bool, BloomFull> {
        let hash = murmur::hash(item, 0);
        if self.contains_hash(hash) {
            return Ok(false);
        }
        if self.room == 0 {
            self.grow()?;
        }
        self.room -= 1;
        self.newest_mut().insert(hash);
        Ok(true)
    }

    pub fn plan(&self) -> BloomPlan {
        let Layer { capacity, probes, .. } = self.layers[0];
        BloomPlan { capacity, probes, expansion: self.expansion }
    }

    /// How many items it holds before it has to grow again.
    pub fn capacity(&self) -> u64 {
        self.layers.iter().map(|layer| layer.capacity).sum()
    }

    pub fn items(&self) -> u64 {
        self.capacity() - self.room
    }

    /// The bytes of each layer, in pieces.
    pub fn layers(&self) -> impl ExactSizeIterator<Item = &[Arc<[u8]>]> {
        self.layers.iter().map(|layer| &layer.chunks[..])
    }

    /// Rebuilds a filter, with `next_layer` giving the bytes of each layer that `items` call for.
    /// `None` if no filter has such parts.
    pub fn restore<E>(
        plan: BloomPlan,
        items: u64,
        mut next_layer: impl FnMut() -> Result<Vec<u8>, E>,
    ) -> Result<Option<Bloom>, E> {
        let Some(mut bloom) = Bloom::new(plan) else { return Ok(None) };
        loop {
            let (bytes, layer) = (next_layer()?, bloom.newest_mut());
            if bytes.len() != layer.bytes {
                return Ok(None);
            }
            layer.chunks = bytes.chunks(CHUNK).map(Arc::from).collect();
            if let Some(room) = bloom.capacity().checked_sub(items) {
                return Ok(Some(Bloom { room, ..bloom }));
            }
            if bloom.grow().is_err() {
                return Ok(None);
            }
        }
    }

    #[inline]
    fn contains_hash(&self, hash: u64) -> bool {
        self.layers.iter().rev().any(|layer| layer.contains(hash))
    }

    #[cold]
    fn grow(&mut self) -> Result<(), BloomFull> {
        if self.expansion == 0 {
            return Err(BloomFull::NotScaling);
        }
        let Layer { capacity, probes, .. } = *self.newest_mut();
        let capacity = capacity * u64::from(self.expansion);
        let layer = Layer::new(capacity, probes + 1, Bloom::MAX_BYTES - self.bytes());
        self.layers.push(layer.ok_or(BloomFull::TooLarge)?);
        self.room = capacity;
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.layers.iter().map(|layer| layer.bytes).sum()
    }

    #[inline]
    fn newest_mut(&mut self) -> &mut Layer {
        self.layers.last_mut().expect("a filter has a layer")
    }
}

impl Structure for Bloom {
    fn share(&self) -> Box<dyn Structure> {
        Box::new(self.clone())
    }

    /// Its size follows what it has room for, not what it holds.
    fn elements(&self) -> usize {
        self.capacity() as usize
    }

    /// Counts the chunks that are yet to be written as if they had been.
    fn memory_usage(&self) -> usize {
        let chunks: usize = self.layers.iter().map(|layer| layer.chunks.len()).sum();
        let overhead = size_of::<Arc<[u8]>>() + size_of::<[usize; 2]>();
        size_of::<Bloom>() + size_of_val(&self.layers[..]) + chunks * overhead + self.bytes()
    }

    fn is_spent(&self) -> bool {
        false
    }
}

#[derive(Clone, Debug)]
struct Layer {
    capacity: u64,
    probes: u32,
    bytes: usize,
    chunks: Box<[Arc<[u8]>]>,
}

impl Layer {
    fn new(capacity: u64, probes: u32, max_bytes: usize) -> Option<Layer> {
        let words = (u128::from(capacity) * u128::from(probes) * 1443).div_ceil(64 * 1000);
        if !(1..=max_bytes as u128 / 8).contains(&words) || probes > MAX_PROBES {
            return None;
        }
        // Until they are written, the whole chunks are all one, so even a huge layer is quick to
        // make.
        let bytes = words as usize * 8;
        let zeros = |len: usize| std::iter::repeat_n(0, len).collect::<Arc<[u8]>>();
        let mut chunks = vec![zeros(bytes.min(CHUNK)); bytes.div_ceil(CHUNK)];
        if bytes > CHUNK && !bytes.is_multiple_of(CHUNK) {
            chunks[bytes / CHUNK] = zeros(bytes % CHUNK);
        }
        Some(Layer { capacity, probes, bytes, chunks: chunks.into() })
    }

    #[inline]
    fn contains(&self, hash: u64) -> bool {
        self.probe(hash).all(|(at, mask)| self.chunks[at / CHUNK][at % CHUNK] & mask != 0)
    }

    #[inline]
    fn insert(&mut self, hash: u64) {
        for (at, mask) in self.probe(hash) {
            let chunk = &mut self.chunks[at / CHUNK];
            if chunk[at % CHUNK] & mask == 0 {
                Arc::make_mut(chunk)[at % CHUNK] |= mask;
            }
        }
    }

    /// The byte and the mask of each of an item's bits.
    #[inline]
    fn probe(&self, hash: u64) -> impl Iterator<Item = (usize, u8)> + use<> {
        let bits = self.bytes as u128 * 8;
        (1..u64::from(self.probes) + 1).map(move |index| {
            let x = hash.wrapping_add(index.wrapping_mul(STEP));
            let product = u128::from(x) * u128::from(x ^ MIX);
            let fraction = (product >> 64) as u64 ^ product as u64;
            let bit = ((u128::from(fraction) * bits) >> 64) as usize;
            (bit / 8, 1 << (bit % 8))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn item(number: u32) -> Vec<u8> {
        format!("item:{number}").into_bytes()
    }

    fn filled(plan: BloomPlan, items: u32) -> Bloom {
        let mut bloom = Bloom::new(plan).unwrap();
        (0..items).for_each(|number| _ = bloom.insert(&item(number)).unwrap());
        bloom
    }

    #[test]
    fn it_denies_no_item_and_keeps_to_its_error_rate() {
        let cases = [(30_000, 0.01, 0), (30_000, 0.001, 0), (100, 0.01, 2), (3000, 0.05, 1)];
        for (capacity, rate, expansion) in cases {
            let bloom = filled(BloomPlan::new(capacity, rate, expansion), 30_000);
            assert!((0..30_000).all(|number| bloom.contains(&item(number))));
            let errors = (30_000..90_000).filter(|&number| bloom.contains(&item(number))).count();
            let expected = 60_000.0 * rate;
            let allowed = expected / 4.0..expected + 3.0 * expected.sqrt();
            assert!(allowed.contains(&(errors as f64)), "{errors} errors at a rate of {rate}");
        }
    }

    #[test]
    fn the_bits_of_an_item_never_change() {
        let bloom = filled(BloomPlan::new(4, 0.01, 2), 1);
        assert_eq!(*bloom.layers[0].chunks[0], [96, 0, 38, 0, 33, 0, 0, 0]);
    }

    #[test]
    fn a_write_copies_only_the_chunks_that_it_touches() {
        let mut bloom = filled(BloomPlan::new(10_000_000, 0.01, 2), 0);
        let (snapshot, probes) = (bloom.clone(), bloom.plan().probes as usize);
        assert_eq!(bloom.insert(b"a"), Ok(true));
        assert!(!snapshot.contains(b"a"));
        let pairs = bloom.layers[0].chunks.iter().zip(&snapshot.layers[0].chunks);
        assert!(pairs.filter(|(new, old)| !Arc::ptr_eq(new, old)).count() <= probes);
    }

    #[test]
    fn it_stops_at_its_size_limit() {
        assert!(Bloom::new(BloomPlan::new(1 << 30, 0.01, 2)).is_none());
        assert!(Bloom::new(BloomPlan::new(1, 5e-324, 2)).is_none());
        let mut bloom = filled(BloomPlan::new(20_000, 0.001, 32_768), 0);
        let refusal = (0..30_000).find_map(|number| bloom.insert(&item(number)).err());
        assert_eq!((refusal, bloom.items()), (Some(BloomFull::TooLarge), 20_000));
    }

    #[test]
    fn it_is_restored_only_from_parts_that_fit() {
        let bloom = filled(BloomPlan::new(10, 0.001, 2), 50);
        let restore = |plan, items| {
            let mut layers = bloom.layers().map(<[_]>::concat);
            Bloom::restore(plan, items, || layers.next().ok_or(())).ok().flatten()
        };
        let copy = restore(bloom.plan(), 50).unwrap();
        assert!(copy.items() == 50 && copy.layers().eq(bloom.layers()));
        assert!(restore(bloom.plan(), u64::MAX).is_none());
        for (capacity, probes, expansion) in
            [(0, 11, 2), (u64::MAX, 11, 2), (10, 0, 2), (10, 11, 0)]
        {
            assert!(restore(BloomPlan { capacity, probes, expansion }, 50).is_none());
        }
    }
}
