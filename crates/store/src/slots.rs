//! Whole slots of a sharded keyspace: hiding those that are being imported, and dropping those that
//! have moved away. Both take the same time however many keys the slots hold.

use std::mem;

use skerry_protocol::{Slot, SlotSet, Tenure};

use crate::table::Table;
use crate::{Db, Keyspace, Layout, Time};

/// Slots whose keys are stored, but are not counted, listed, expired or evicted.
#[derive(Debug)]
pub(crate) struct Hidden {
    slots: SlotSet,
    pub(crate) len: usize,
    pub(crate) volatile_len: usize,
}

/// A table that is no longer part of its database.
#[derive(Debug)]
pub(crate) struct Detached {
    pub(crate) table: Table,
    /// The position from which the running snapshot still needs it.
    pub(crate) unsaved_from: Option<u32>,
    /// The position from which its deadlines are still in the database's books.
    counted_from: u32,
}

impl Hidden {
    #[inline]
    pub(crate) fn covers(&self, table: usize) -> bool {
        self.slots.contains(Slot::wrapping(table as u16))
    }
}

impl Keyspace {
    /// `None` until a shard's log has said.
    pub fn tenure(&self) -> Option<&Tenure> {
        self.tenure.as_ref()
    }

    /// Drops the keys that the change empties, and returns their slots. The layout must be
    /// [`Layout::BySlot`].
    pub fn change_tenure(&mut self, tenure: Tenure) -> SlotSet {
        let emptied = self.tenure.take().unwrap_or_default().emptied_by(&tenure);
        self.dbs[0].reveal();
        let len = self.dbs[0].len;
        self.dbs[0].detach(&emptied);
        self.has_dropped_keys |= self.dbs[0].len < len;
        self.restore_tenure(tenure);
        emptied
    }

    /// For keys that have just been loaded along with `tenure`.
    pub fn restore_tenure(&mut self, tenure: Tenure) {
        if self.layout() == Layout::BySlot {
            self.dbs[0].hide(&tenure.importing);
            self.tenure = Some(tenure);
        }
    }

    /// Whether a change of tenure has dropped keys since this was last asked.
    #[inline]
    pub fn take_has_dropped_keys(&mut self) -> bool {
        mem::take(&mut self.has_dropped_keys)
    }

    /// Whether memory that no key has any more is yet to be freed.
    pub fn is_freeing(&self) -> bool {
        !self.dbs[0].detached.is_empty() || !self.bin.is_empty()
    }

    /// Does a few microseconds of the work that dropping slots has left. Returns whether there is
    /// more that can be done now.
    pub fn retire_some(&mut self) -> bool {
        self.dbs[0].retire_some()
    }
}

impl Db {
    pub fn is_hidden(&self, key: &[u8]) -> bool {
        self.hidden.as_ref().is_some_and(|hidden| hidden.slots.contains(Slot::of(key)))
    }

    #[inline]
    pub(crate) fn hides(&self, table: usize) -> bool {
        self.hidden.as_ref().is_some_and(|hidden| hidden.covers(table))
    }

    pub(crate) fn hide(&mut self, slots: &SlotSet) {
        let mut hidden = Hidden { slots: slots.clone(), len: 0, volatile_len: 0 };
        for index in slots.iter().map(Slot::index) {
            let table = &self.tables[index];
            hidden.len += table.len();
            hidden.volatile_len += table.records().filter(|it| it.deadline().is_some()).count();
            self.schedule.update(index, table.next_deadline(), Time::NEVER);
        }
        self.hidden = (!slots.is_empty()).then_some(hidden);
    }

    fn reveal(&mut self) {
        for index in self.hidden.take().iter().flat_map(|it| it.slots.iter()).map(Slot::index) {
            self.schedule.update(index, Time::NEVER, self.tables[index].next_deadline());
        }
    }

    fn detach(&mut self, slots: &SlotSet) {
        for index in slots.iter().map(Slot::index) {
            if self.tables[index].len() > 0 {
                let table = self.change_table(index, mem::take);
                let unsaved_from = self.capture.as_ref().and_then(|it| it.unsaved_from(index));
                self.len -= table.len();
                self.detached.push(Detached { table, unsaved_from, counted_from: 0 });
            }
        }
    }

    fn retire_some(&mut self) -> bool {
        let Some(last) = self.detached.last_mut().filter(|it| it.unsaved_from.is_none()) else {
            return false;
        };
        let has_deadlines = last.table.next_deadline() != Time::NEVER;
        for record in last.table.segment(last.counted_from).records().filter(|_| has_deadlines) {
            self.deadlines.count_out(record.deadline());
            self.volatile_values -=
                usize::from(record.object().is_some_and(|it| it.has_deadlines()));
        }
        match last.table.extent(last.counted_from).next().filter(|_| has_deadlines) {
            Some(next) => last.counted_from = next,
            None => self.retired.extend(self.detached.pop().map(|it| it.table)),
        }
        // Together, since the bin takes only so many things.
        if self.detached.is_empty() {
            self.bin.discard(mem::take(&mut self.retired));
        }
        true
    }
}
