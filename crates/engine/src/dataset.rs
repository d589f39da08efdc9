//! The keyspace as a command sees it: one selected database, at one instant, with expired keys gone.
//!
//! A command that changes a key says so with [`Dataset::changed`]. It is then logged as it was
//! sent, unless it has logged other commands in its place with [`Dataset::log`].

use skerry_protocol::CommandError;
use skerry_protocol::resp::{Args, encode_request};
use skerry_store::{
    Access, Content, Db, Found, Hash, Keep, Key, Keyspace, Kind, Object, Record, Time,
};

use crate::{Effects, KeyStats, Outcome, Request};

#[derive(Debug)]
pub struct Dataset {
    pub keyspace: Keyspace,
    pub effects: Effects,
    pub stats: KeyStats,
    pub(crate) selected: usize,
    now: Time,
    access: Access,
    authority: Authority,
    /// What the running command has done.
    has_changed: bool,
    has_logged: bool,
    /// Saves each command with several keys an allocation.
    spare_hashes: Vec<Hash>,
}

/// Who is running commands, which decides what becomes of a key past its deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Authority {
    /// It is removed, and the removal is logged.
    Master,
    /// It is hidden, until the master's removal arrives.
    ReplicaClient,
    /// It is live: the master found it so, by the only clock that counts.
    Log,
}

impl Dataset {
    pub(crate) fn new(keyspace: Keyspace) -> Dataset {
        Dataset {
            keyspace,
            effects: Effects::default(),
            stats: KeyStats::default(),
            selected: 0,
            now: Time::default(),
            access: Access::default(),
            authority: Authority::Master,
            has_changed: false,
            has_logged: false,
            spare_hashes: Vec::new(),
        }
    }

    #[inline]
    pub(crate) fn begin(&mut self, selected: usize, now: Time, authority: Authority) {
        (self.selected, self.now, self.authority) = (selected, now, authority);
        self.access = Access::at(now);
    }

    /// Logs the command that has just run, if it needs that.
    #[inline(always)]
    pub(crate) fn finish_command(&mut self, args: Args<'_>) {
        if self.has_changed && !self.has_logged {
            self.record(|log| log.extend_from_slice(args.resp()));
        }
        (self.has_changed, self.has_logged) = (false, false);
    }

    #[inline]
    pub fn now(&self) -> Time {
        self.now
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

    /// Runs `work` with another database selected.
    pub(crate) fn within<R>(&mut self, db: usize, work: impl FnOnce(&mut Dataset) -> R) -> R {
        let home = std::mem::replace(&mut self.selected, db);
        let result = work(self);
        self.selected = home;
        result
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
        let (found, access) = (self.find_counted(key)?, self.access);
        self.raw_mut().touch(found, access);
        Some(self.record_of(found))
    }

    #[inline(always)]
    pub(crate) fn read_as(&mut self, key: Key<'_>, kind: Kind) -> Outcome<Option<Record<'_>>> {
        match self.read(key) {
            Some(record) if record.kind() != kind => Err(CommandError::WRONG_TYPE),
            record => Ok(record),
        }
    }

    #[inline(always)]
    pub(crate) fn string(&mut self, key: Key<'_>) -> Outcome<Option<&[u8]>> {
        Ok(self.read_as(key, Kind::String)?.map(|record| record.body().bytes()))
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
            self.raw().look_ahead(&hashes, at);
            work(self, hashes[at].key(&req[index]), index);
        }
        hashes.clear();
        hashes.shrink_to(4096);
        self.spare_hashes = hashes;
    }

    /// Stores a value. `old` is what looking the key up has just returned.
    #[inline(always)]
    pub(crate) fn put(
        &mut self,
        key: Key<'_>,
        old: Option<Found<'_>>,
        kind: Kind,
        content: Content<'_>,
        deadline: Option<Time>,
    ) {
        let access = self.access;
        self.raw_mut().put(key, old, kind, content, deadline, access);
    }

    /// Changes a value in place.
    #[inline]
    pub(crate) fn edit<R>(
        &mut self,
        found: Found<'_>,
        edit: impl FnOnce(&mut Object) -> (R, Keep),
    ) -> R {
        let access = self.access;
        self.raw_mut().touch(found, access);
        self.raw_mut().edit(found, |object, _| edit(object))
    }

    pub(crate) fn set_deadline(&mut self, found: Found<'_>, deadline: Option<Time>) {
        let access = self.access;
        self.raw_mut().touch(found, access);
        self.raw_mut().edit(found, |_, old| (*old = deadline, Keep::Yes));
    }

    pub(crate) fn remove(&mut self, found: Found<'_>) {
        self.raw_mut().remove(found);
    }

    /// Removes a key and returns its value.
    pub(crate) fn take(&mut self, found: Found<'_>) -> Object {
        self.raw_mut().take(found)
    }

    /// Declares that the running command has changed a key.
    #[inline]
    pub(crate) fn changed(&mut self, _key: Key<'_>, _event: Event) {
        self.has_changed = true;
    }

    /// Declares that the running command has changed whole databases.
    pub(crate) fn changed_wholesale(&mut self) {
        self.has_changed = true;
    }

    /// Logs a command in place of the running one, which is not deterministic or not needed whole.
    #[inline]
    pub(crate) fn log(&mut self, args: &[&[u8]]) {
        self.has_logged = true;
        self.record(|log| encode_request(log, args));
    }

    /// Removes the keys of one segment whose deadlines have passed, from the database where that is
    /// most overdue. Returns whether there was any such segment.
    pub(crate) fn sweep(&mut self) -> bool {
        let deadlines = self.keyspace.dbs().iter().map(Db::next_deadline).zip(0..);
        let Some((_, db)) = deadlines.min().filter(|(at, _)| at.has_passed(self.now)) else {
            return false;
        };
        self.selected = db;
        for name in self.keyspace[db].sweep(self.now) {
            self.find(self.keyspace.layout().key(&name));
            self.effects.end_group();
        }
        true
    }

    #[inline(always)]
    fn find_counted<'k>(&mut self, key: Key<'k>) -> Option<Found<'k>> {
        let found = self.find(key);
        *(if found.is_some() { &mut self.stats.hits } else { &mut self.stats.misses }) += 1;
        found
    }

    #[cold]
    fn expire(&mut self, key: Key<'_>) {
        if let (Authority::Master, Some((found, _))) = (self.authority, self.raw().find(key)) {
            self.remove(found);
            self.stats.expired += 1;
            self.record(|log| encode_request(log, &[b"DEL", key.bytes()]));
        }
    }

    #[inline]
    fn record(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        // A replica's log is a copy of its master's.
        if self.authority == Authority::Master {
            self.effects.record(self.selected, write);
        }
    }
}

/// What happened to a key: the class of command that did it, and the name of the change.
#[derive(Clone, Copy, Debug)]
#[expect(dead_code)]
pub(crate) enum Event {
    Generic(&'static str),
    String(&'static str),
}
