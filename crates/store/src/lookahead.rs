//! Overlaps the cache misses of look-ups that are known in advance.
//!
//! A look-up is a chain of misses: table, segment, bucket, record and perhaps an object, and in a
//! large collection the same again for the member. Following the chains of many keys together, a
//! link at a time, makes their misses overlap.
//!
//! The prefetches come in bursts. Each waits for its address to be translated, and only neighbours
//! share that wait: spreading them between commands cost about a tenth of the throughput.

use arrayvec::ArrayVec;

use crate::prefetch::{LINE, prefetch, prefetch_lines};
use crate::table::Segment;
use crate::{Body, Db, Hash};

/// Enough keys to overlap, and few enough that their pages are still in the nearest TLB at their
/// turn.
const WINDOW: usize = 16;
/// Of a longer value, the processor fetches the rest by itself.
const FIRST_LINES: usize = 16;

type Window<T> = ArrayVec<T, WINDOW>;

/// For the index of a key, the member that is likely to be looked for in it.
pub trait Members<'a>: Fn(usize) -> Option<&'a [u8]> {}

impl<'a, F: Fn(usize) -> Option<&'a [u8]>> Members<'a> for F {}

impl Db {
    /// Call this before looking up `keys[at]`, for each `at` in turn.
    #[inline(always)]
    pub fn look_ahead<'a>(&self, keys: &[Hash], at: usize, members: impl Members<'a>) {
        // A lone key has nothing to overlap with.
        if at.is_multiple_of(WINDOW) && at + 1 < keys.len() {
            let window = &keys[at..keys.len().min(at + WINDOW)];
            self.prefetch_window(window, &|index| members(at + index));
        }
    }

    /// Prefetches for all of the keys now.
    #[inline]
    pub fn prefetch(&self, keys: &[Hash]) {
        (0..keys.len()).step_by(WINDOW).for_each(|at| self.look_ahead(keys, at, |_| None));
    }

    #[inline(never)]
    fn prefetch_window<'a>(&self, keys: &[Hash], members: &dyn Members<'a>) {
        if self.tables.len() > 1 {
            keys.iter().for_each(|hash| prefetch(&self.tables[hash.table()]));
        }
        let mut chains = Window::new();
        keys.iter().for_each(|&hash| chains.push((self.segment(hash), hash)));
        prefetch_records(&chains);

        let mut objects = Window::new();
        for (at, &(segment, hash)) in chains.iter().enumerate().filter(|(_, it)| it.0.has_objects())
        {
            objects.extend(segment.likely_record(hash).and_then(|it| Some((at, it.object()?))));
        }
        objects.iter().for_each(|&(_, object)| prefetch(object));
        let mut structures = Window::new();
        for (at, object) in objects {
            match object.body() {
                Body::Bytes(bytes) => {
                    prefetch_lines(bytes.as_ptr(), bytes.len().div_ceil(LINE).min(FIRST_LINES));
                }
                Body::Structure(structure) => {
                    prefetch_lines(std::ptr::from_ref(structure).cast(), 2);
                    structures.push((at, structure));
                }
            }
        }

        chains.clear();
        for &(at, structure) in &structures {
            if let Some(dict) = structure.members()
                && let Some(hash) = members(at).map(Hash::of)
            {
                chains.push((dict.segment(hash), hash));
            }
        }
        prefetch_records(&chains);
        let mut link = 0;
        while !structures.is_empty() {
            structures.retain(|(_, structure)| structure.prefetch(link));
            link += 1;
        }
    }
}

#[inline(always)]
fn prefetch_records(chains: &[(&Segment, Hash)]) {
    chains.iter().for_each(|&(segment, _)| prefetch(segment));
    chains.iter().for_each(|&(segment, hash)| prefetch(segment.bucket_address(hash)));
    for record in chains.iter().filter_map(|&(segment, hash)| segment.likely_address(hash)) {
        // Most records straddle two cache lines.
        prefetch(record);
        prefetch(record.wrapping_add(LINE - 1));
    }
}
