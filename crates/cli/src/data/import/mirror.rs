//! Keeps the cluster's copy of the keys of one of the source's masters.
//!
//! A key that has changed is *stale*, and is read from the source again and replaced whole. Every
//! key is thus copied after its last change, whatever made that change.
//!
//! That would be slow for a large key that changes often, so its simple edits are passed on as they
//! are, provided that they are known to be newer than its copy and no deadline is near.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, ensure};
use skerry_protocol::resp::{Value, encode_request};
use skerry_protocol::{Slot, excerpt};
use skerry_rdb::Extras;
use skerry_store::hash::HashRef;
use skerry_store::{Body, Kind, Packing, Time};

use super::Import;
use super::source::{Origin, offset_in};
use crate::data::snapshot::{Transfer, for_each_key};
use crate::data::target::require_database;
use crate::data::writer::{Name, Writer};
use crate::data::{PATIENCE, now};
use crate::link::{Link, Refusal};

/// A key is large if its commands take this many bytes.
const LARGE: usize = 16 * 1024;
/// A deadline is near if it could pass while an edit is on its way.
const NEAR_MILLIS: i64 = 5 * PATIENCE.as_millis() as i64;
const KEYS_PER_FETCH: usize = 256;

pub(super) struct Mirror<'a> {
    import: &'a Import,
    origin: &'a Origin,
    writer: Writer,
    stale: BTreeSet<Name>,
    large: HashMap<Name, Large>,
}

struct Large {
    /// Its copy is of some offset within these.
    copied_at: RangeInclusive<u64>,
    /// The earliest of its own and its fields'.
    deadline: Time,
}

impl<'a> Mirror<'a> {
    pub(super) fn new(import: &'a Import, origin: &'a Origin) -> Result<Mirror<'a>> {
        let writer = Writer::new(&import.cluster)?;
        Ok(Mirror { import, origin, writer, stale: BTreeSet::new(), large: HashMap::new() })
    }

    pub(super) fn stale_keys(&self) -> usize {
        self.stale.len()
    }

    /// Copies every key of a snapshot that was taken at `offset`.
    pub(super) fn load(&mut self, snapshot: Transfer<'_>, offset: u64) -> Result<Extras> {
        let extras = for_each_key(snapshot, |entry, body| {
            self.import.copied.fetch_add(1, SeqCst);
            self.require_own(entry.key)?;
            self.put((entry.db, entry.key), entry.kind, body, entry.deadline, offset..=offset)
        })?;
        self.finish_writes()?;
        Ok(extras)
    }

    /// Deals with a `request` that edits `key`, and that ends at `offset` in the stream.
    pub(super) fn edit(
        &mut self,
        db: usize,
        key: &[u8],
        request: &[u8],
        offset: u64,
    ) -> Result<()> {
        let name = (db, key.to_vec());
        match self.large.get(&name).filter(|_| !self.stale.contains(&name)) {
            Some(large) if offset <= *large.copied_at.start() => {}
            Some(Large { copied_at, deadline })
                if offset > *copied_at.end() && deadline.0 > now().0 + NEAR_MILLIS =>
            {
                self.writer.edit(db, key, request)?;
            }
            _ => self.spoil(db, key)?,
        }
        Ok(())
    }

    pub(super) fn spoil(&mut self, db: usize, key: &[u8]) -> Result<()> {
        self.require_own(key)?;
        self.stale.insert((db, key.to_vec()));
        Ok(())
    }

    /// Copies the stale keys.
    pub(super) fn refresh(&mut self, reader: &mut Link) -> Result<()> {
        let stale = Vec::from_iter(self.stale.iter().cloned());
        // A large key is read by itself, which pins down the offset of its copy.
        let (large, small): (Vec<_>, Vec<_>) =
            stale.into_iter().partition(|it| self.large.contains_key(it));
        let by_db = small.chunk_by(|one, other| one.0 == other.0);
        for names in by_db.flat_map(|names| names.chunks(KEYS_PER_FETCH)).chain(large.chunks(1)) {
            self.fetch(names, reader)?;
        }
        self.stale.clear();
        self.finish_writes()
    }

    fn fetch(&mut self, names: &[Name], reader: &mut Link) -> Result<()> {
        reader.select(names[0].0)?;
        let mut questions = Vec::new();
        encode_request(&mut questions, &["ROLE"]);
        for (_, key) in names {
            encode_request(&mut questions, &[&b"DUMP"[..], key]);
            encode_request(&mut questions, &[&b"PEXPIRETIME"[..], key]);
        }
        encode_request(&mut questions, &["ROLE"]);
        reader.send_bytes(&questions)?;

        let (first, mut without_deadline) = (offset_in(&reader.receive()?)?, Vec::new());
        for name in names {
            let payload = reader.receive()?;
            match reader.receive() {
                Err(error)
                    if error.downcast_ref().is_some_and(|it: &Refusal| it.code() == "ERR") =>
                {
                    without_deadline.push((name, payload));
                }
                deadline => self.put_fetched(name, payload, deadline?.as_integer(), first)?,
            }
        }
        let last = offset_in(&reader.receive()?)?;
        // Before version 7, Redis tells only how long a key has left.
        for (name, payload) in without_deadline {
            let left = reader.call(&[&b"PTTL"[..], &name.1])?.as_integer();
            let deadline = left.map(|left| if left < 0 { left } else { now().0 + left });
            self.put_fetched(name, payload, deadline, first)?;
        }
        for name in names {
            if let Some(large) = self.large.get_mut(name) {
                large.copied_at = first..=last;
            }
        }
        Ok(())
    }

    /// `deadline` is as Redis gives it: -1 if there is none, and -2 if there is no key.
    fn put_fetched(
        &mut self,
        name: &Name,
        payload: Value,
        deadline: Option<i64>,
        from: u64,
    ) -> Result<()> {
        let ((db, key), deadline) =
            (name, deadline.context("it gave a deadline that is no number")?);
        self.large.remove(name);
        match payload {
            Value::Bulk(payload) if deadline >= -1 => {
                let (kind, value) = skerry_rdb::restore(&payload, &Packing::default())
                    .with_context(|| format!("cannot copy the key {:?}", excerpt(key)))?;
                let deadline = (deadline >= 0).then_some(Time(deadline));
                self.put((*db, key), kind, value.body(), deadline, from..=u64::MAX)
            }
            _ if *db < self.import.databases => self.writer.remove(*db, key),
            _ => Ok(()),
        }
    }

    fn put(
        &mut self,
        (db, key): (usize, &[u8]),
        kind: Kind,
        body: Body<'_>,
        deadline: Option<Time>,
        copied_at: RangeInclusive<u64>,
    ) -> Result<()> {
        require_database(self.import.databases, db, Some(key))?;
        if self.writer.put((db, key), kind, body, deadline)? >= LARGE {
            let of_fields = (kind == Kind::Hash).then(|| HashRef::new(body).next_deadline());
            let deadline = deadline.into_iter().chain(of_fields).min().unwrap_or(Time::NEVER);
            self.large.insert((db, key.to_vec()), Large { copied_at, deadline });
        }
        Ok(())
    }

    pub(super) fn finish_writes(&mut self) -> Result<()> {
        self.writer.finish().map(|spoiled| self.stale.extend(spoiled))
    }

    /// Removes from the cluster this master's keys of one database, or of all.
    pub(super) fn flush(&mut self, db: Option<usize>) -> Result<()> {
        self.finish_writes()?;
        self.large.retain(|name, _| db.is_some_and(|db| db != name.0));
        let (cluster, slots) = (&self.import.cluster, &self.origin.slots);
        let dbs = (0..self.import.databases).filter(|&it| db.is_none_or(|db| db == it));
        for db in dbs {
            if slots.len() == Slot::COUNT {
                cluster.flush(Some(db))?;
                continue;
            }
            cluster.for_each_key(db, |key| match slots.contains(Slot::of(key)) {
                true => self.writer.remove(db, key),
                false => Ok(()),
            })?;
        }
        self.finish_writes()
    }

    fn require_own(&self, key: &[u8]) -> Result<()> {
        let is_own = self.origin.slots.contains(Slot::of(key));
        ensure!(
            is_own,
            "it is being resharded: {:?} is not in the slots that it had",
            excerpt(key)
        );
        Ok(())
    }
}
