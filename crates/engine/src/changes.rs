//! What commands have done to keys, and the telling of those who care.
//!
//! Changes are queued while a command runs, and announced once it has finished. While nobody cares,
//! nothing is queued.

use std::ops::Range;

use skerry_store::Db;

use crate::{Context, Dataset, Services};

/// What happened to a key: the class of command that did it, and the name of the change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    Generic(&'static str),
    String(&'static str),
    List(&'static str),
    Set(&'static str),
    Hash(&'static str),
    SortedSet(&'static str),
    Stream(&'static str),
    /// A change to a stream's groups or history, which neither spoils a watch nor stales a cache.
    StreamState(&'static str),
    Bloom(&'static str),
    /// A change that has no keyspace notification.
    Unnamed,
    Expired,
    Evicted,
    /// It did not exist before. The event of the command that made it follows.
    New,
    /// It was looked for and not found, which changes nothing.
    Miss,
}

#[derive(Debug, Default)]
pub(crate) struct Changes {
    /// Set by whoever starts to care, and cleared once it is found that nobody does.
    pub(crate) are_wanted: bool,
    keys: Vec<u8>,
    queue: Vec<(usize, Range<usize>, Event)>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Change<'a> {
    pub(crate) db: usize,
    pub(crate) key: &'a [u8],
    pub(crate) event: Event,
    /// Whose command it was.
    pub(crate) author: Option<u64>,
}

impl Changes {
    #[inline(always)]
    pub(crate) fn push(&mut self, db: usize, key: &[u8], event: Event) {
        if self.are_wanted {
            self.enqueue(db, key, event);
        }
    }

    /// The bytes that wait to be announced.
    pub(crate) fn size(&self) -> usize {
        self.keys.len() + size_of_val(&*self.queue)
    }

    pub(crate) fn clear(&mut self) {
        self.keys.clear();
        self.queue.clear();
    }

    fn enqueue(&mut self, db: usize, key: &[u8], event: Event) {
        let start = self.keys.len();
        self.keys.extend_from_slice(key);
        self.queue.push((db, start..self.keys.len(), event));
    }
}

impl Context<'_> {
    /// To be called when somebody may have started to care about changes.
    pub fn review_interest(&mut self) {
        self.db.changes.are_wanted = self.services.cares_about_changes();
    }
}

impl Services {
    #[inline(always)]
    pub(crate) fn announce_changes(&mut self, db: &mut Dataset, author: Option<u64>) {
        if !db.changes.queue.is_empty() && !db.reach.is_tentative() {
            self.announce_queued(db, author);
        }
    }

    fn announce_queued(&mut self, dataset: &mut Dataset, author: Option<u64>) {
        let Dataset { changes, keyspace, .. } = dataset;
        for (db, key, event) in changes.queue.drain(..) {
            let key = &changes.keys[key];
            if !keyspace[db].is_hidden(key) {
                self.announce(Change { db, key, event, author });
            }
        }
        changes.keys.clear();
        changes.keys.shrink_to(64 * 1024);
        changes.queue.shrink_to(1024);
        changes.are_wanted = self.cares_about_changes();
    }

    fn announce(&mut self, change: Change<'_>) {
        match change.event {
            Event::New | Event::Miss => {}
            Event::StreamState(_) => {
                self.blocking.signal(change.db, change.key);
                self.tell_proxies(change.key);
            }
            _ => {
                self.watches.touch(change.db, change.key);
                self.blocking.signal(change.db, change.key);
                self.invalidate(change);
            }
        }
        if self.notifies() {
            self.notify(change);
        }
    }

    fn cares_about_changes(&self) -> bool {
        !self.watches.is_empty()
            || !self.blocking.is_empty()
            || self.tracking.client_count() > 0
            || self.notifies()
    }

    /// To be called just before database `index` loses all its keys, or gets other ones.
    /// `successor` is the database whose keys it will have, if any has them yet.
    pub(crate) fn announce_replacement(
        &mut self,
        db: &Dataset,
        index: usize,
        successor: Option<&Db>,
    ) {
        let layout = db.keyspace.layout();
        let holds = |db: &Db, key: &[u8]| db.find(layout.key(key)).is_some();
        let is_affected = |key: &[u8]| {
            holds(&db.keyspace[index], key) || successor.is_some_and(|db| holds(db, key))
        };
        self.watches.touch_all(index, is_affected);
        self.blocking.signal_all(index);
    }
}
