//! The removals that no command asks for: of keys that have expired, and of those that are evicted.

use skerry_protocol::Slot;
use skerry_protocol::resp::encode_request;
use skerry_store::Key;

use super::{Authority, Dataset};
use crate::changes::Event;

/// A sweep that has removed this many hash fields leaves the remaining hashes to the next one.
const FIELDS_PER_SWEEP: usize = 512;

impl Dataset {
    /// Removes the keys of one segment whose deadlines have passed, from the database where that is
    /// most overdue, but for slots that are exempt. Returns whether there was any such segment.
    pub(crate) fn sweep(&mut self, is_exempt: impl Fn(Slot) -> bool) -> bool {
        let dbs = self.keyspace.dbs().iter().zip(0..);
        let due =
            dbs.filter_map(|(db, index)| Some((db.most_overdue(self.now, &is_exempt)?, index)));
        let Some(((_, slot), db)) = due.min() else { return false };
        self.selected = db;
        let mut budget = FIELDS_PER_SWEEP;
        for name in self.keyspace[db].sweep_slot(slot, self.now) {
            // A key that is still there is a hash with fields that are due.
            if let Some(found) = self.find(self.key(&name)) {
                self.sweep_fields(found, &mut budget);
            }
            self.effects.end_group();
        }
        true
    }

    /// Removes a key for want of memory. Returns its [`skerry_store::Record::shareable_memory`].
    pub(crate) fn evict(&mut self, name: &[u8]) -> usize {
        let Some((found, record)) = self.raw().find(self.key(name)) else { return 0 };
        let (shareable, has_expired) = (record.shareable_memory(), self.is_over(record.deadline()));
        self.raw_mut().evict(found);
        let (count, event) = match has_expired {
            true => (&mut self.stats.expired, Event::Expired),
            false => (&mut self.stats.evicted, Event::Evicted),
        };
        *count += 1;
        self.declare_removal(name, event);
        self.effects.end_group();
        shareable
    }

    #[cold]
    pub(super) fn expire(&mut self, key: Key<'_>) {
        if let (Authority::Master, Some((found, _))) = (self.authority, self.raw().find(key)) {
            self.remove(found);
            self.stats.expired += 1;
            self.declare_removal(key.bytes(), Event::Expired);
        }
    }

    fn declare_removal(&mut self, key: &[u8], event: Event) {
        self.changes.push(self.selected, key, event);
        self.record(|log| encode_request(log, &[b"DEL", key]));
    }
}
