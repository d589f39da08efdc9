//! The removal of hash fields that are past their deadline.
//!
//! A hash may have millions that expire at once, so they go a segment at a time: in each sweep, and
//! whenever a command meets the hash. Until then they are hidden. A command also removes those that
//! it names, so a write never meets an expired field, and does the same on a replica.

use skerry_protocol::resp::encode_request;
use skerry_store::hash::HashMut;
use skerry_store::{Found, Keep, Key, Time};

use super::{Authority, Dataset};
use crate::changes::Event;

impl Dataset {
    /// A field whose deadline has passed by this time is to be treated as gone.
    #[inline]
    pub(crate) fn horizon(&self) -> Time {
        if self.authority == Authority::Log { Time(i64::MIN) } else { self.now() }
    }

    /// Removes some of a hash's expired fields, and all of those that are `named`.
    #[cold]
    pub(crate) fn expire_fields<'f>(
        &mut self,
        key: Key<'_>,
        named: impl Iterator<Item = &'f [u8]>,
    ) {
        let (Authority::Master, Some(found)) = (self.authority, self.find(key)) else { return };
        self.remove_expired(found, |hash, now| {
            let mut fields = hash.sweep(now);
            for field in named {
                if hash.get(field).and_then(|(_, at)| at).is_some_and(|at| at.has_passed(now)) {
                    hash.remove(field);
                    fields.push(field.to_vec());
                }
            }
            fields
        });
    }

    /// Removes some expired fields of a hash that a sweep has returned, and takes their number off
    /// `budget`. With no budget left it is still edited, which puts it back on the schedule.
    pub(super) fn sweep_fields(&mut self, found: Found<'_>, budget: &mut usize) {
        self.remove_expired(found, |hash, now| {
            let fields = if *budget > 0 { hash.sweep(now) } else { Vec::new() };
            *budget = budget.saturating_sub(fields.len());
            fields
        });
    }

    /// Logs and declares the fields that `remove` returns. It is not a use of the key.
    fn remove_expired(
        &mut self,
        found: Found<'_>,
        remove: impl FnOnce(&mut HashMut<'_>, Time) -> Vec<Vec<u8>>,
    ) {
        let (now, packing, key) = (self.now(), self.keyspace.packing, found.key.bytes());
        let access = self.record_of(found).access().unwrap_or_default();
        let (fields, is_spent) = self.keyspace[self.selected].edit(found, access, |object| {
            let fields = remove(&mut HashMut::new(object, &packing), now);
            ((fields, object.is_spent()), if object.is_spent() { Keep::No } else { Keep::Yes })
        });
        if fields.is_empty() {
            return;
        }
        self.stats.expired_elements += fields.len() as u64;
        self.changes.push(self.selected, key, Event::Hash("hexpired"));
        if is_spent {
            self.changes.push(self.selected, key, Event::Generic("del"));
        }
        self.effects.record(self.selected, |log| {
            let args = [b"HDEL", key].into_iter().chain(fields.iter().map(Vec::as_slice));
            encode_request(log, &args.collect::<Vec<_>>());
        });
    }
}
