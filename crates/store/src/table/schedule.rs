//! Which of several parts has the earliest deadline.
//!
//! Deadlines are tracked for segments and tables, never for keys: a key with an expiry costs its
//! eight bytes and nothing more, and writing one rarely touches a schedule.

use std::collections::BTreeSet;
use std::ops::Bound;

use crate::Time;

/// A deadline, and the part that has it.
pub(crate) type Entry = (Time, usize);

#[derive(Clone, Debug, Default)]
pub(crate) struct Schedule(BTreeSet<Entry>);

impl Schedule {
    #[inline]
    pub(crate) fn first(&self) -> Option<Entry> {
        self.0.first().copied()
    }

    /// The entry that follows `entry`, which need not exist any more. `None` is before the first.
    pub(crate) fn after(&self, entry: Option<Entry>) -> Option<Entry> {
        let start = entry.map_or(Bound::Unbounded, Bound::Excluded);
        self.0.range((start, Bound::Unbounded)).next().copied()
    }

    /// Records that a part's deadline has moved. [`Time::NEVER`] stands for none.
    #[inline]
    pub(crate) fn update(&mut self, part: usize, from: Time, to: Time) {
        if from != to {
            self.reschedule(part, from, to);
        }
    }

    fn reschedule(&mut self, part: usize, from: Time, to: Time) {
        self.0.remove(&(from, part));
        if to != Time::NEVER {
            self.0.insert((to, part));
        }
    }
}
