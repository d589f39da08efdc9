//! A segment's index: from a key's hash to the offset of its record.
//!
//! Each bucket is half a cache line and its address follows from the hash alone, so it can be
//! prefetched without being read. That is what a general-purpose hash table does not offer.

use crate::key::Hash;

const LANES: usize = 8;
/// How many of a bucket's lanes may be in use on average.
const MAX_LOAD: usize = 7;

#[derive(Clone, Debug, Default)]
pub(super) struct Index(Box<[Bucket]>);

#[derive(Clone, Copy, Debug, Default)]
#[repr(align(32))]
struct Bucket {
    /// Zero marks a free lane.
    tags: [u8; LANES],
    offsets: [u16; LANES],
    /// How many entries went on to a later bucket because this one was full. Counting them makes
    /// tombstones unnecessary.
    overflowed: u16,
}

/// One lane of one bucket.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cell(u16);

impl Index {
    pub(super) fn with_capacity(entries: usize) -> Index {
        Index(vec![Bucket::default(); entries.div_ceil(MAX_LOAD)].into())
    }

    #[inline]
    pub(super) fn capacity(&self) -> usize {
        self.0.len() * MAX_LOAD
    }

    pub(super) fn memory_usage(&self) -> usize {
        size_of_val(&*self.0)
    }

    /// The address of the bucket in which a search for `hash` starts.
    #[inline]
    pub(super) fn home(&self, hash: Hash) -> *const u8 {
        self.0.as_ptr().wrapping_add(hash.bucket(self.0.len())).cast()
    }

    /// Offers `accept` the offset of each entry that may have this hash, until it takes one.
    #[inline(always)]
    pub(super) fn find<T>(&self, hash: Hash, accept: impl Fn(Cell, u16) -> Option<T>) -> Option<T> {
        let mut at = hash.bucket(self.0.len());
        for _ in 0..self.0.len() {
            let bucket = &self.0[at];
            for lane in bucket.lanes_tagged(hash.tag()) {
                if let Some(found) = accept(Cell((at * LANES + lane) as u16), bucket.offsets[lane])
                {
                    return Some(found);
                }
            }
            if bucket.overflowed == 0 {
                break;
            }
            at = self.after(at);
        }
        None
    }

    /// The index must be below its capacity.
    #[inline]
    pub(super) fn insert(&mut self, hash: Hash, offset: u16) {
        let mut at = hash.bucket(self.0.len());
        loop {
            let bucket = &mut self.0[at];
            if let Some(lane) = bucket.lanes_tagged(0).next() {
                (bucket.tags[lane], bucket.offsets[lane]) = (hash.tag(), offset);
                return;
            }
            bucket.overflowed += 1;
            at = self.after(at);
        }
    }

    pub(super) fn remove(&mut self, hash: Hash, Cell(cell): Cell) {
        let (holder, lane) = (usize::from(cell) / LANES, usize::from(cell) % LANES);
        self.0[holder].tags[lane] = 0;
        let mut at = hash.bucket(self.0.len());
        while at != holder {
            self.0[at].overflowed -= 1;
            at = self.after(at);
        }
    }

    #[inline]
    pub(super) fn offsets(&self) -> impl Iterator<Item = u16> + Clone {
        self.0.iter().flat_map(|bucket| bucket.lanes_in_use().map(|lane| bucket.offsets[lane]))
    }

    /// Replaces each offset.
    pub(super) fn relocate(&mut self, mut moved: impl FnMut(u16) -> u16) {
        for bucket in &mut self.0 {
            for lane in bucket.lanes_in_use() {
                bucket.offsets[lane] = moved(bucket.offsets[lane]);
            }
        }
    }

    /// Any offset, each as likely as another. The index must not be empty.
    pub(super) fn random_offset(&self, rng: &mut fastrand::Rng) -> u16 {
        loop {
            let cell = rng.usize(..self.0.len() * LANES);
            let (bucket, lane) = (&self.0[cell / LANES], cell % LANES);
            if bucket.tags[lane] != 0 {
                return bucket.offsets[lane];
            }
        }
    }

    /// The offsets in the bucket where a search for `hash` starts.
    pub(super) fn neighbours(&self, hash: Hash) -> impl Iterator<Item = u16> {
        let bucket = self.0.get(hash.bucket(self.0.len())).into_iter();
        bucket.flat_map(|bucket| bucket.lanes_in_use().map(|lane| bucket.offsets[lane]))
    }

    #[inline]
    fn after(&self, bucket: usize) -> usize {
        if bucket + 1 == self.0.len() { 0 } else { bucket + 1 }
    }
}

impl Bucket {
    /// Compares all the tags at once, as the bytes of one word.
    #[inline]
    fn lanes_tagged(&self, tag: u8) -> Lanes {
        const LOW_BITS: u64 = u64::from_le_bytes([0x7f; LANES]);
        let difference = u64::from_le_bytes(self.tags) ^ u64::from_le_bytes([tag; LANES]);
        // Adding carries into a byte's top bit if any of its other bits is set.
        Lanes(!(((difference & LOW_BITS) + LOW_BITS) | difference | LOW_BITS))
    }

    #[inline]
    fn lanes_in_use(&self) -> Lanes {
        Lanes(self.lanes_tagged(0).0 ^ u64::from_le_bytes([0x80; LANES]))
    }
}

/// A set of lanes: the top bit of each byte.
#[derive(Clone)]
struct Lanes(u64);

impl Iterator for Lanes {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let lane = (self.0 != 0).then(|| self.0.trailing_zeros() as usize / 8 % LANES)?;
        self.0 &= self.0 - 1;
        Some(lane)
    }
}
