//! Overlaps the cache misses of look-ups that are known in advance.
//!
//! A look-up is a chain of misses: table, segment, bucket, record and perhaps an object. Following
//! the chains of many keys together, a link at a time, makes their misses overlap.
//!
//! The prefetches come in bursts. Each waits for its address to be translated, and only neighbours
//! share that wait: spreading them between commands cost about a tenth of the throughput.

use arrayvec::ArrayVec;

use crate::prefetch::prefetch;
use crate::{Body, Db, Hash};

/// Enough keys to overlap, and few enough that their pages are still in the nearest TLB at their turn.
const WINDOW: usize = 16;
const LINE: usize = 64;

type Window<T> = ArrayVec<T, WINDOW>;

impl Db {
    /// Call this before looking up `keys[at]`, for each `at` in turn.
    #[inline(always)]
    pub fn look_ahead(&self, keys: &[Hash], at: usize) {
        // A lone key has nothing to overlap with.
        if at.is_multiple_of(WINDOW) && at + 1 < keys.len() {
            self.prefetch_window(&keys[at..keys.len().min(at + WINDOW)]);
        }
    }

    /// Prefetches for all of the keys now.
    #[inline]
    pub fn prefetch(&self, keys: &[Hash]) {
        (0..keys.len()).step_by(WINDOW).for_each(|at| self.look_ahead(keys, at));
    }

    #[inline(never)]
    fn prefetch_window(&self, keys: &[Hash]) {
        if self.tables.len() > 1 {
            keys.iter().for_each(|hash| prefetch(&self.tables[hash.table()]));
        }
        let mut segments = Window::new();
        for &hash in keys {
            let segment = self.segment(hash);
            prefetch(segment);
            segments.push(segment);
        }
        let chains = || segments.iter().zip(keys);
        chains().for_each(|(segment, &hash)| prefetch(segment.bucket_address(hash)));
        for record in chains().filter_map(|(segment, &hash)| segment.likely_address(hash)) {
            // Most records straddle two cache lines.
            prefetch(record);
            prefetch(record.wrapping_add(LINE - 1));
        }

        let mut objects = Window::new();
        for (segment, &hash) in chains().filter(|(segment, _)| segment.has_objects()) {
            objects.extend(segment.likely_record(hash).and_then(|record| record.object()));
        }
        objects.iter().for_each(|&object| prefetch(object));
        for object in objects {
            match object.body() {
                Body::Bytes(bytes) => {
                    bytes.iter().step_by(LINE).take(4).for_each(|line| prefetch(line));
                }
                Body::Structure(structure) => prefetch(std::ptr::from_ref(structure).cast::<u8>()),
            }
        }
    }
}
