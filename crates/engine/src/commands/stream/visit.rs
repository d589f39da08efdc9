//! What one command does to a group on behalf of one consumer.
//!
//! That depends on the clock, so the command is never logged. Its effects are: an `XCLAIM` for each
//! entry handed out, an `XACK` for each that was found gone, and an `XGROUP SETID` if the group
//! moved.

use skerry_store::stream::{ConsumerId, Group, Pending, Position, StreamId};
use skerry_store::{Key, Time};

use super::id;
use crate::Dataset;
use crate::changes::Event;

/// It is made before the stream is borrowed, and is declared afterwards.
pub(super) struct Visit<'a> {
    key: Key<'a>,
    group_name: &'a [u8],
    consumer_name: &'a [u8],
    pub(super) now: Time,
    is_new_consumer: bool,
    has_changed: bool,
    moved_to: Option<Position>,
    /// These two are kept only if there is a log.
    assigned: Vec<(StreamId, Pending)>,
    dropped: Vec<StreamId>,
    is_logged: bool,
}

impl<'a> Visit<'a> {
    pub(super) fn new(db: &Dataset, key: Key<'a>, group: &'a [u8], consumer: &'a [u8]) -> Self {
        Visit {
            key,
            group_name: group,
            consumer_name: consumer,
            now: db.now(),
            is_new_consumer: false,
            has_changed: false,
            moved_to: None,
            assigned: Vec::new(),
            dropped: Vec::new(),
            is_logged: db.effects.is_recording() && !db.is_replaying(),
        }
    }

    /// Finds or makes the consumer, and marks it as seen.
    pub(super) fn begin(&mut self, group: &mut Group) -> ConsumerId {
        let consumer;
        (consumer, self.is_new_consumer) = group.enrol(self.consumer_name, self.now);
        group.consumer_mut(consumer).seen = self.now;
        consumer
    }

    /// Gives the consumer an entry, which marks it as active.
    #[inline]
    pub(super) fn hand_over(&mut self, group: &mut Group, id: StreamId, pending: Pending) {
        group.consumer_mut(pending.owner).active = Some(self.now);
        self.assign(group, id, pending);
    }

    #[inline]
    pub(super) fn assign(&mut self, group: &mut Group, id: StreamId, pending: Pending) {
        group.assign(id, pending);
        self.has_changed = true;
        if self.is_logged {
            self.assigned.push((id, pending));
        }
    }

    /// Stops waiting for an entry that the stream no longer has.
    pub(super) fn abandon(&mut self, group: &mut Group, id: StreamId) {
        if group.acknowledge(id) {
            self.has_changed = true;
            if self.is_logged {
                self.dropped.push(id);
            }
        }
    }

    pub(super) fn move_to(&mut self, group: &mut Group, position: Position) {
        group.position = position;
        (self.moved_to, self.has_changed) = (Some(position), true);
    }

    pub(super) fn declare(self, db: &mut Dataset) {
        if self.is_new_consumer {
            db.changed(self.key, Event::StreamState("xgroup-createconsumer"));
        }
        if self.has_changed {
            db.changed_silently();
        }
        if self.is_logged {
            self.log(db);
        }
    }

    fn log(&self, db: &mut Dataset) {
        let (key, group, consumer) = (self.key.bytes(), self.group_name, self.consumer_name);
        // An `XCLAIM` makes its consumer.
        if self.is_new_consumer && self.assigned.is_empty() {
            db.log(&[b"XGROUP", b"CREATECONSUMER", key, group, consumer]);
        }
        let (mut time, mut count) = (itoa::Buffer::new(), itoa::Buffer::new());
        for &(id, pending) in &self.assigned {
            let time = time.format(pending.delivered.0).as_bytes();
            let count = count.format(pending.deliveries).as_bytes();
            #[rustfmt::skip]
            db.log(&[
                b"XCLAIM", key, group, consumer, b"0", &id::text(id),
                b"TIME", time, b"RETRYCOUNT", count, b"FORCE", b"JUSTID",
            ]);
        }
        for &id in &self.dropped {
            db.log(&[b"XACK", key, group, &id::text(id)]);
        }
        if let Some(position) = self.moved_to {
            log_position(db, key, group, position);
        }
    }
}

pub(super) fn log_position(db: &mut Dataset, key: &[u8], group: &[u8], position: Position) {
    let (id, mut digits) = (id::text(position.last_delivered), itoa::Buffer::new());
    let read = digits.format(position.entries_read.unwrap_or(-1)).as_bytes();
    db.log(&[b"XGROUP", b"SETID", key, group, &id, b"ENTRIESREAD", read]);
}
