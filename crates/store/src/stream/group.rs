//! A consumer group: how far it has read, and which entries its consumers have yet to acknowledge.
//!
//! An id is in the group's pending list exactly when it is in its owner's. Its entry may be gone.

use std::collections::BTreeMap;
use std::sync::Arc;

use slab::Slab;

use super::{Entries, History, IdMap, StreamId};
use crate::Time;

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub position: Position,
    pending: IdMap<Pending>,
    consumers: Slab<Consumer>,
    by_name: BTreeMap<Arc<[u8]>, ConsumerId>,
}

/// Names a consumer within its group, until that consumer is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConsumerId(usize);

#[derive(Clone, Debug)]
pub struct Consumer {
    name: Arc<[u8]>,
    /// When it last asked for entries, and when it was last given any.
    pub seen: Time,
    pub active: Option<Time>,
    pending: IdMap<()>,
}

/// An entry that has been delivered and not acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pending {
    pub owner: ConsumerId,
    pub delivered: Time,
    pub deliveries: i64,
}

impl Group {
    pub fn new(position: Position) -> Group {
        Group { position, ..Group::default() }
    }

    #[inline]
    pub fn pending(&self) -> &IdMap<Pending> {
        &self.pending
    }

    /// In order of name.
    pub fn consumers(&self) -> impl ExactSizeIterator<Item = &Consumer> {
        self.by_name.values().map(|&id| self.consumer(id))
    }

    #[inline]
    pub fn find_consumer(&self, name: &[u8]) -> Option<ConsumerId> {
        self.by_name.get(name).copied()
    }

    #[inline]
    pub fn consumer(&self, id: ConsumerId) -> &Consumer {
        &self.consumers[id.0]
    }

    #[inline]
    pub fn consumer_mut(&mut self, id: ConsumerId) -> &mut Consumer {
        &mut self.consumers[id.0]
    }

    /// Finds or makes a consumer. Also returns whether it is new, and so first `seen` now.
    #[inline]
    pub fn enrol(&mut self, name: &[u8], seen: Time) -> (ConsumerId, bool) {
        if let Some(id) = self.find_consumer(name) {
            return (id, false);
        }
        let (name, pending) = (Arc::<[u8]>::from(name), IdMap::default());
        let consumer = Consumer { name: name.clone(), seen, active: None, pending };
        let id = ConsumerId(self.consumers.insert(consumer));
        self.by_name.insert(name, id);
        (id, true)
    }

    /// Removes a consumer and what it has pending, and returns how much that was.
    pub fn dismiss(&mut self, name: &[u8]) -> Option<usize> {
        let consumer = self.consumers.remove(self.by_name.remove(name)?.0);
        consumer.pending().for_each(|id| _ = self.pending.remove(id));
        Some(consumer.pending.len())
    }

    /// Makes an entry pending, taking it from any other owner.
    #[inline]
    pub fn assign(&mut self, id: StreamId, pending: Pending) {
        match self.pending.insert(id, pending) {
            Some(old) if old.owner == pending.owner => return,
            Some(old) => _ = self.consumer_mut(old.owner).pending.remove(id),
            None => {}
        }
        self.consumer_mut(pending.owner).pending.insert(id, ());
    }

    /// Returns whether the entry was pending.
    #[inline]
    pub fn acknowledge(&mut self, id: StreamId) -> bool {
        let Some(Pending { owner, .. }) = self.pending.remove(id) else { return false };
        self.consumer_mut(owner).pending.remove(id);
        true
    }

    pub(super) fn memory_usage(&self) -> usize {
        let of_consumer = |consumer: &Consumer| {
            size_of::<(Arc<[u8]>, ConsumerId)>()
                + consumer.name.len()
                + consumer.pending.memory_usage()
        };
        size_of::<Group>()
            + self.pending.memory_usage()
            + self.consumers.capacity() * size_of::<Consumer>()
            + self.consumers().map(of_consumer).sum::<usize>()
    }
}

impl Consumer {
    pub fn name(&self) -> &[u8] {
        &self.name
    }

    pub fn pending_len(&self) -> usize {
        self.pending.len()
    }

    pub fn pending(&self) -> impl Iterator<Item = StreamId> {
        self.pending_from(StreamId::ZERO)
    }

    pub fn pending_from(&self, start: StreamId) -> impl Iterator<Item = StreamId> {
        self.pending.up_from(start).map(|(id, ())| id)
    }
}

impl Pending {
    /// The milliseconds since its last delivery.
    pub fn idle(self, now: Time) -> i64 {
        now.0.saturating_sub(self.delivered.0)
    }
}

/// How far a group has read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub last_delivered: StreamId,
    /// How many entries had ever been added up to that one. Deletions can make this unknowable.
    pub entries_read: Option<i64>,
}

impl Position {
    /// The position at an id, counted if the stream's history allows that.
    pub fn at(id: StreamId, entries: &Entries) -> Position {
        Position { last_delivered: id, entries_read: added_up_to(id, entries) }
    }

    /// Moves on to `id`, the next entry there is.
    #[inline]
    pub fn advance(&mut self, id: StreamId, entries: &Entries) {
        *self = match self.entries_read {
            Some(read) if self.last_delivered >= entries.first_id() && !self.faces_gap(entries) => {
                Position { last_delivered: id, entries_read: Some(read.saturating_add(1)) }
            }
            _ => Position::at(id, entries),
        };
    }

    /// How many entries are still to be delivered, if that can be known without counting them.
    pub fn lag(self, entries: &Entries) -> Option<i64> {
        let History { max_deleted_id, added, .. } = entries.history;
        if entries.is_empty() || self.last_delivered.max(max_deleted_id) < entries.first_id() {
            return Some(entries.len() as i64);
        }
        let counted = self.entries_read.filter(|_| !self.faces_gap(entries));
        counted.or_else(|| added_up_to(self.last_delivered, entries)).map(|read| added - read)
    }

    /// Whether an entry has been deleted from here on.
    #[inline]
    fn faces_gap(self, entries: &Entries) -> bool {
        let deleted = entries.history.max_deleted_id;
        deleted != StreamId::ZERO && self.last_delivered <= deleted
    }
}

/// How many entries have ever been added up to this id. It is known only at a stream's two ends.
fn added_up_to(id: StreamId, entries: &Entries) -> Option<i64> {
    let (History { last_id, max_deleted_id, added }, first) = (entries.history, entries.first_id());
    if added == 0 || entries.is_empty() && id <= last_id {
        Some(added)
    } else if id != StreamId::ZERO && id < max_deleted_id {
        None
    } else if id == last_id {
        Some(added)
    } else if id <= first && max_deleted_id < first {
        Some(added - entries.len() as i64 + i64::from(id == first))
    } else {
        None
    }
}
