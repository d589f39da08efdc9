//! Which of several parts has the earliest deadline.
//!
//! Deadlines are tracked for segments and tables, never for keys: a key with an expiry costs its
//! eight bytes and nothing more, and writing one rarely touches a schedule.

use std::collections::BTreeSet;

use crate::Time;

#[derive(Clone, Debug, Default)]
pub(crate) struct Schedule(BTreeSet<(Time, usize)>);

impl Schedule {
    /// The earliest deadline, and the part that has it.
    #[inline]
    pub(crate) fn first(&self) -> Option<(Time, usize)> {
        self.0.first().copied()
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
