//! A hash table of records that grows and shrinks one small segment at a time.
//!
//! Keys are ordered by their *position*, the first 32 bits of their hash, and each segment covers a
//! range of positions. A position means the same however the table has been split or merged since,
//! so it serves as the cursor of `SCAN` and of snapshots.

mod bulk;
mod directory;
mod index;
mod record;
mod schedule;
mod segment;

use std::mem;

pub use bulk::Duplicate;
pub(crate) use bulk::{Built, Bulk};
use directory::Directory;
pub(crate) use record::Meta;
pub use record::Record;
pub(crate) use schedule::{Entry, Schedule};
pub(crate) use segment::{Segment, Spot};

use crate::Time;
use crate::cursor::FINE;
use crate::key::Hash;

#[derive(Clone, Debug)]
pub(crate) struct Table<H = Segment>(Shape<H>);

#[derive(Clone, Debug)]
enum Shape<H> {
    /// Most slots of a cluster need no more, and are spared a look-up in a directory.
    One(H),
    Many(Directory<H>),
}

/// How a table keeps its segments.
pub(crate) trait Holder: Default {
    fn hold(segment: Segment) -> Self;
    fn get(&self) -> &Segment;
    fn get_mut(&mut self) -> &mut Segment;
    fn release(self) -> Segment;
}

impl Holder for Segment {
    fn hold(segment: Segment) -> Self {
        segment
    }

    #[inline]
    fn get(&self) -> &Segment {
        self
    }

    #[inline]
    fn get_mut(&mut self) -> &mut Segment {
        self
    }

    fn release(self) -> Segment {
        self
    }
}

impl<H: Holder> Default for Table<H> {
    fn default() -> Self {
        Table(Shape::One(H::default()))
    }
}

impl<H: Holder> Table<H> {
    /// Takes segments that together cover every position.
    pub(crate) fn assemble(mut built: impl ExactSizeIterator<Item = Built>) -> Table<H> {
        match built.len() {
            1 => Table(Shape::One(H::hold(built.next().expect("it has one").segment))),
            _ => Table(Shape::Many(Directory::new(built.map(|it| (it.extent, it.segment))))),
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        match &self.0 {
            Shape::One(only) => only.get().len(),
            Shape::Many(directory) => directory.len,
        }
    }

    /// No record's deadline is earlier.
    #[inline]
    pub(crate) fn next_deadline(&self) -> Time {
        match &self.0 {
            Shape::One(only) => only.get().next_deadline(),
            Shape::Many(directory) => directory.schedule.first().map_or(Time::NEVER, |(at, _)| at),
        }
    }

    /// The segment that covers `position`, and its index, which is good until the table changes.
    #[inline(always)]
    pub(crate) fn locate(&self, position: u32) -> (u32, &Segment) {
        match &self.0 {
            Shape::One(only) => (0, only.get()),
            Shape::Many(directory) => {
                let index = directory.route(position);
                (index as u32, directory.segments[index].get())
            }
        }
    }

    #[inline(always)]
    pub(crate) fn segment(&self, position: u32) -> &Segment {
        self.locate(position).1
    }

    #[inline(always)]
    pub(crate) fn segment_at(&self, index: u32) -> &Segment {
        match &self.0 {
            Shape::One(only) => only.get(),
            Shape::Many(directory) => directory.segments[index as usize].get(),
        }
    }

    /// For changes that alter no record's size or deadline. Others go through [`Table::change`].
    #[inline(always)]
    pub(crate) fn segment_at_mut(&mut self, index: u32) -> &mut Segment {
        self.holder_at_mut(index).get_mut()
    }

    #[inline(always)]
    pub(crate) fn holder_at_mut(&mut self, index: u32) -> &mut H {
        match &mut self.0 {
            Shape::One(only) => only,
            Shape::Many(directory) => &mut directory.segments[index as usize],
        }
    }

    /// The positions covered by the segment that covers `position`.
    pub(crate) fn extent(&self, position: u32) -> Extent {
        match &self.0 {
            Shape::One(_) => Extent::ALL,
            Shape::Many(directory) => directory.extents[directory.route(position)],
        }
    }

    /// Changes the segment that covers `position`, then splits or merges it if that is due.
    #[inline(always)]
    pub(crate) fn change<R>(&mut self, position: u32, change: impl FnOnce(&mut Segment) -> R) -> R {
        let (segment, books) = match &mut self.0 {
            Shape::One(only) => (only.get_mut(), None),
            Shape::Many(directory) => {
                let index = directory.route(position);
                let Directory { segments, schedule, len, .. } = directory;
                (segments[index].get_mut(), Some((index, schedule, len)))
            }
        };
        let (old_len, old_deadline) = (segment.len(), segment.next_deadline());
        let result = change(segment);
        if let Some((index, schedule, len)) = books {
            *len = *len + segment.len() - old_len;
            schedule.update(index, old_deadline, segment.next_deadline());
        }
        if segment.is_overfull() {
            self.split(position);
        } else if segment.len() < old_len && segment.is_sparse() {
            self.merge(position);
        }
        result
    }

    pub(crate) fn segments(&self) -> impl Iterator<Item = &Segment> + Clone {
        let segments = match &self.0 {
            Shape::One(only) => std::slice::from_ref(only),
            Shape::Many(directory) => &directory.segments,
        };
        segments.iter().map(Holder::get)
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Record<'_>> + Clone {
        self.segments().flat_map(Segment::records)
    }

    /// Visits the records of a range of positions that starts at `from`, and takes their number off
    /// `budget`. Returns where to go on if that ran out before the end.
    pub(crate) fn scan<'a>(
        &'a self,
        mut from: u32,
        budget: &mut usize,
        visit: &mut impl FnMut(Record<'a>),
    ) -> Option<u32> {
        while *budget > 0 {
            let (segment, extent) = (self.segment(from), self.extent(from));
            if from == extent.start && segment.len() <= *budget {
                *budget -= segment.len();
                segment.records().for_each(&mut *visit);
                from = extent.next()?;
                continue;
            }
            let mut positions = Vec::with_capacity(segment.len());
            segment.records().for_each(|it| positions.push(Hash::of(it.key()).position()));
            let mut ahead = positions.clone();
            ahead.retain(|&position| position >= from);
            let last = match ahead.len() > *budget {
                // Keys at nearby positions cannot be told apart by a cursor.
                true => *ahead.select_nth_unstable(*budget - 1).1 | FINE,
                false => u32::MAX,
            };
            let last = last.min((extent.end() - 1) as u32);
            *budget = budget.saturating_sub(ahead.len());
            let mut positions = positions.into_iter();
            let is_wanted = |_: &_| positions.next().is_some_and(|it| (from..=last).contains(&it));
            segment.records().filter(is_wanted).for_each(&mut *visit);
            from = last.checked_add(1)?;
        }
        Some(from)
    }

    /// Any record, each about as likely as another.
    pub(crate) fn random(&self, rng: &mut fastrand::Rng) -> Option<Record<'_>> {
        if self.len() == 0 {
            return None;
        }
        let mut position = rng.u32(..);
        loop {
            if let Some(record) = self.segment(position).random(rng) {
                return Some(record);
            }
            position = self.extent(position).next().unwrap_or(0);
        }
    }

    /// Sweeps the segment with the earliest deadline. See [`Segment::sweep`].
    pub(crate) fn sweep(&mut self, now: Time) -> Vec<Vec<u8>> {
        let position = match &self.0 {
            Shape::One(_) => 0,
            Shape::Many(directory) => {
                directory.schedule.first().map_or(0, |(_, index)| directory.extents[index].start)
            }
        };
        self.change(position, |segment| segment.sweep(now))
    }

    /// A position in the segment whose deadline follows `cursor`, which it advances. After the last
    /// one, the cursor is `None`.
    pub(crate) fn next_scheduled(&self, cursor: &mut Option<Entry>) -> u32 {
        let Shape::Many(Directory { schedule, extents, .. }) = &self.0 else {
            *cursor = None;
            return 0;
        };
        let entry = schedule.after(*cursor);
        *cursor = entry.filter(|_| schedule.after(entry).is_some());
        entry.map_or(0, |(_, index)| extents[index].start)
    }

    #[cold]
    fn split(&mut self, position: u32) {
        if let Shape::One(only) = &mut self.0 {
            self.0 = Shape::Many(Directory::new([(Extent::ALL, mem::take(only).release())]));
        }
        if let Shape::Many(directory) = &mut self.0 {
            directory.split(directory.route(position));
        }
    }

    fn merge(&mut self, position: u32) {
        if let Shape::Many(directory) = &mut self.0 {
            directory.merge(position);
            if let [only] = &mut directory.segments[..] {
                self.0 = Shape::One(mem::take(only));
            }
        }
    }
}

/// The positions whose first `depth` bits are those of `start`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub(crate) start: u32,
    depth: u8,
}

impl Extent {
    const ALL: Extent = Extent { start: 0, depth: 0 };

    /// One of `count` equal parts, which is a power of two.
    fn nth(index: usize, count: usize) -> Extent {
        Extent { start: (((index as u64) << 32) / count as u64) as u32, depth: count.ilog2() as u8 }
    }

    /// The first position after it, unless it is the last.
    pub(crate) fn next(self) -> Option<u32> {
        self.end().try_into().ok()
    }

    fn end(self) -> u64 {
        u64::from(self.start) + self.width()
    }

    fn width(self) -> u64 {
        1 << (32 - self.depth)
    }

    fn halves(self) -> [Extent; 2] {
        let lower = Extent { start: self.start, depth: self.depth + 1 };
        [lower, Extent { start: lower.end() as u32, ..lower }]
    }

    fn sibling(self) -> Option<Extent> {
        (self.depth > 0).then(|| Extent { start: self.start ^ self.width() as u32, ..self })
    }

    fn parent(self) -> Extent {
        Extent { start: self.start & !(self.width() as u32), depth: self.depth - 1 }
    }
}
