//! The keyspace as a command sees it: one database, at one instant, with expired keys gone.
//!
//! A command that changes a key says so with [`Dataset::changed`]. It is then logged as it was
//! sent, unless it has logged other commands in its place with [`Dataset::log`].

mod edit;
mod field_expiry;
mod removal;

use skerry_protocol::CommandError;
use skerry_protocol::resp::{Args, encode_request};
use skerry_store::{
    Access, Body, Counting, Db, Found, Hash, Key, Keyspace, Kind, Order, Record, Time,
};

use crate::across::Reach;
use crate::changes::{Changes, Event};
use crate::{Effects, KeyStats, MemoryLimit, Outcome, Request};

#[derive(Debug)]
pub struct Dataset {
    pub keyspace: Keyspace,
    pub effects: Effects,
    pub stats: KeyStats,
    /// Set when every database is flushed, for the host to clear.
    pub has_flushed_all: bool,
    pub(crate) selected: usize,
    now: Time,
    /// The stamp of a key that is used now. While uses are counted, only that of a new one.
    access: Access,
    counting: Option<Counting>,
    pub(crate) has_precise_stamps: bool,
    rng: fastrand::Rng,
    pub(crate) authority: Authority,
    /// The running commands are the effects of others, which have run on a scratch engine.
    pub(crate) is_restating: bool,
    /// Whether using a key marks it as used.
    is_touching: bool,
    pub(crate) changes: Changes,
    pub(crate) reach: Reach,
    /// What the running command has done.
    has_changed: bool,
    has_logged: bool,
    has_emptied: bool,
    /// Saves each command with several keys an allocation.
    spare_hashes: Vec<Hash>,
}

/// Who is running commands, which decides what becomes of a key past its deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Authority {
    /// It is removed, and the removal is logged.
    Master,
    /// It is hidden: until the master's removal arrives, or until writes are no longer paused.
    Reader,
    /// It is live: the master found it so, by the only clock that counts.
    Log,
}

impl Dataset {
    pub(crate) fn new(keyspace: Keyspace) -> Dataset {
        Dataset {
            keyspace,
            effects: Effects::default(),
            stats: KeyStats::default(),
            has_flushed_all: false,
            selected: 0,
            now: Time::default(),
            access: Access::default(),
            counting: None,
            has_precise_stamps: false,
            rng: fastrand::Rng::new(),
            authority: Authority::Master,
            is_restating: false,
            has_changed: false,
            has_logged: false,
            has_emptied: false,
            is_touching: true,
            changes: Changes::default(),
            reach: Reach::Slot,
            spare_hashes: Vec::new(),
        }
    }

    #[inline]
    pub(crate) fn begin(&mut self, selected: usize, now: Time, authority: Authority) {
        (self.selected, self.now, self.authority) = (selected, now, authority);
        self.is_touching = true;
    }

    /// From now on, notes of each use of a key what the limit's policy needs to know.
    #[inline]
    pub(crate) fn stamp_for(&mut self, limit: &MemoryLimit) {
        (self.access, self.counting) = match limit.order() {
            Some(Order::LeastFrequent(counting)) => {
                (Access::first_counted(self.now), Some(counting))
            }
            Some(Order::LeastRecent) if limit.bytes > 0 => {
                self.has_precise_stamps = true;
                (Access::precisely_at(self.now), None)
            }
            _ => (Access::at(self.now), None),
        };
    }

    /// How uses are counted, if they are.
    pub(crate) fn counting(&self) -> Option<Counting> {
        self.counting
    }

    /// The stamp that a key gets by being used now.
    #[inline(always)]
    pub(crate) fn next_access(&mut self, found: Option<Found<'_>>) -> Access {
        match (self.counting, found) {
            (Some(counting), Some(found)) => {
                let access = self.record_of(found).access().unwrap_or_default();
                access.counted(self.now, counting, &mut self.rng)
            }
            _ => self.access,
        }
    }

    /// Returns the former setting.
    #[inline]
    pub(crate) fn set_touching(&mut self, is_touching: bool) -> bool {
        std::mem::replace(&mut self.is_touching, is_touching)
    }

    /// Logs the command that has just run, if it needs that.
    #[inline(always)]
    pub(crate) fn finish_command(&mut self, args: &Args<'_>) {
        if self.has_changed && !self.has_logged {
            self.record(|log| log.extend_from_slice(args.resp()));
        }
        (self.has_changed, self.has_logged, self.has_emptied) = (false, false, false);
    }

    /// Ends a run of effects that no command has caused.
    pub(crate) fn finish_own_work(&mut self) {
        self.has_logged = false;
        self.effects.end_group();
    }

    #[inline]
    pub fn now(&self) -> Time {
        self.now
    }

    /// Returns the former time.
    pub(crate) fn set_now(&mut self, now: Time) -> Time {
        std::mem::replace(&mut self.now, now)
    }

    /// The selected database as it is stored, expired keys and all.
    #[inline]
    pub fn raw(&self) -> &Db {
        &self.keyspace[self.selected]
    }

    #[inline]
    fn raw_mut(&mut self) -> &mut Db {
        &mut self.keyspace[self.selected]
    }

    /// A key that the command table does not list among the request's.
    #[inline]
    pub(crate) fn key<'k>(&self, name: &'k [u8]) -> Key<'k> {
        self.keyspace.layout().key(name)
    }

    /// Runs `work` with another database selected.
    pub(crate) fn within<R>(&mut self, db: usize, work: impl FnOnce(&mut Dataset) -> R) -> R {
        let home = std::mem::replace(&mut self.selected, db);
        let result = work(self);
        self.selected = home;
        result
    }

    /// Whether the command comes from a log.
    pub(crate) fn is_replaying(&self) -> bool {
        self.authority == Authority::Log
    }

    /// Whether the command states what another engine has done, and so is not to be second-guessed.
    pub(crate) fn is_verbatim(&self) -> bool {
        self.is_replaying() || self.is_restating
    }

    /// Whether a key with this deadline is to be treated as gone.
    #[inline]
    pub(crate) fn is_over(&self, deadline: Option<Time>) -> bool {
        deadline.is_some_and(|deadline| deadline.has_passed(self.now))
            && self.authority != Authority::Log
    }

    /// Whether giving a key this deadline should remove it instead.
    pub(crate) fn is_too_late(&self, deadline: Time) -> bool {
        deadline <= self.now && self.authority != Authority::Log
    }

    /// Looks a key up, without counting that as a use of it.
    #[inline(always)]
    pub(crate) fn find<'k>(&mut self, key: Key<'k>) -> Option<Found<'k>> {
        let (found, record) = self.raw().find(key)?;
        if self.is_over(record.deadline()) {
            self.expire(key);
            return None;
        }
        Some(found)
    }

    /// Looks up a key whose value must be of this kind, in order to change it.
    #[inline(always)]
    pub(crate) fn find_as<'k>(&mut self, key: Key<'k>, kind: Kind) -> Outcome<Option<Found<'k>>> {
        match self.find(key) {
            Some(found) if self.record_of(found).kind() != kind => Err(CommandError::WRONG_TYPE),
            found => Ok(found),
        }
    }

    #[inline(always)]
    pub(crate) fn record_of(&self, found: Found<'_>) -> Record<'_> {
        self.raw().record(found)
    }

    /// Looks a key up to answer a question about it. Counts a hit or a miss, but not a use.
    #[inline]
    pub(crate) fn inspect(&mut self, key: Key<'_>) -> Option<Record<'_>> {
        let found = self.find_counted(key)?;
        Some(self.record_of(found))
    }

    /// Looks a key up to read its value.
    #[inline(always)]
    pub(crate) fn read(&mut self, key: Key<'_>) -> Option<Record<'_>> {
        let found = self.find_counted(key)?;
        if self.is_touching {
            let access = self.next_access(Some(found));
            self.raw_mut().touch(found, access);
        }
        Some(self.record_of(found))
    }

    #[inline(always)]
    fn read_as(&mut self, key: Key<'_>, kind: Kind) -> Outcome<Option<Record<'_>>> {
        match self.read(key) {
            Some(record) if record.kind() != kind => Err(CommandError::WRONG_TYPE),
            record => Ok(record),
        }
    }

    #[inline(always)]
    pub(crate) fn string(&mut self, key: Key<'_>) -> Outcome<Option<&[u8]>> {
        Ok(self.read_as(key, Kind::String)?.map(|record| record.body().bytes()))
    }

    /// The value of a key that must be of this kind, if it exists.
    #[inline(always)]
    pub(crate) fn body(&mut self, key: Key<'_>, kind: Kind) -> Outcome<Option<Body<'_>>> {
        Ok(self.read_as(key, kind)?.map(Record::body))
    }

    /// Reads several keys at once. Their kinds are the caller's to check.
    pub(crate) fn read_all<'k>(
        &mut self,
        keys: impl Iterator<Item = Key<'k>>,
    ) -> Vec<Option<Record<'_>>> {
        let live: Vec<_> = keys.map(|key| self.read(key).map(|_| key)).collect();
        live.into_iter().map(|key| Some(self.raw().find(key?)?.1)).collect()
    }

    /// Calls `work` for each of these keys of a request, with its index, while looking ahead.
    #[inline]
    pub(crate) fn for_each_key(
        &mut self,
        req: &Request<'_>,
        indexes: impl Iterator<Item = usize> + Clone,
        mut work: impl FnMut(&mut Dataset, Key<'_>, usize),
    ) {
        let mut hashes = std::mem::take(&mut self.spare_hashes);
        hashes.extend(indexes.clone().map(|index| req.key(index).hash()));
        for (at, index) in indexes.enumerate() {
            self.raw().look_ahead(&hashes, at, |_| None);
            work(self, hashes[at].key(&req[index]), index);
        }
        hashes.clear();
        hashes.shrink_to(4096);
        self.spare_hashes = hashes;
    }

    /// Declares that the running command has changed a key. If that left a collection empty, the
    /// key's deletion is declared after it.
    #[inline(always)]
    pub(crate) fn changed(&mut self, key: Key<'_>, event: Event) {
        self.has_changed = true;
        self.stats.changes += 1;
        self.changes.push(self.selected, key.bytes(), event);
        if self.has_emptied {
            self.has_emptied = false;
            self.changes.push(self.selected, key.bytes(), Event::Generic("del"));
        }
    }

    /// Declares a change that is logged, but of which nobody is told.
    pub(crate) fn changed_silently(&mut self) {
        self.has_changed = true;
        self.stats.changes += 1;
    }

    /// Declares that the running command has changed whole databases, with this many keys.
    pub(crate) fn changed_wholesale(&mut self, keys: usize) {
        self.has_changed = true;
        self.stats.changes += keys.max(1) as u64;
    }

    /// Logs a command in place of the running one, which is not deterministic or not needed whole.
    #[inline]
    pub(crate) fn log(&mut self, args: &[&[u8]]) {
        self.has_logged = true;
        self.record(|log| encode_request(log, args));
    }

    #[inline(always)]
    fn find_counted<'k>(&mut self, key: Key<'k>) -> Option<Found<'k>> {
        let found = self.find(key);
        if found.is_some() {
            self.stats.hits += 1;
        } else {
            self.stats.misses += 1;
            self.changes.push(self.selected, key.bytes(), Event::Miss);
        }
        found
    }

    #[inline]
    fn record(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        // A replica's log is a copy of its master's.
        if self.authority == Authority::Master {
            self.effects.record(self.selected, write);
        }
    }
}
