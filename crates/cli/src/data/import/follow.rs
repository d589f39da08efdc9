//! Follows one of the source's masters, as a replica would.
//!
//! The stream is not replayed: its commands may cross the cluster's slots, may find a key that has
//! expired during the lag, and cannot be repeated after a lost connection. It only tells which keys
//! are *stale*, and those are read from the source again and replaced whole. Every key is thus
//! copied after its last change, whatever made that change.
//!
//! That would be slow for a large key that changes often, so its simple edits are passed on as they
//! are, provided that they are known to be newer than its copy and no deadline is near.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{BufRead, ErrorKind};
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use skerry_protocol::resp::{Args, RequestLimits, Requests, Value, encode_request};
use skerry_protocol::{Slot, excerpt};
use skerry_store::hash::HashRef;
use skerry_store::{Body, Kind, Packing, Time};

use super::Import;
use super::change::Change;
use super::source::{Origin, offset, offset_in};
use crate::data::census::library_name;
use crate::data::link::{Link, Refusal, closed, may_pass};
use crate::data::snapshot::{Transfer, for_each_key, warn_of_skipped_modules};
use crate::data::target::require_database;
use crate::data::writer::{Name, Writer};
use crate::data::{PATIENCE, Retries, TICK, now};

/// A key is large if its commands take this many bytes.
const LARGE: usize = 16 * 1024;
/// A deadline is near if it could pass while an edit is on its way.
const NEAR_MILLIS: i64 = 5 * PATIENCE.as_millis() as i64;
const KEYS_PER_FETCH: usize = 256;
/// The most of the stream that one round takes, which bounds the number of stale keys.
const ROUND_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Copying,
    Reconnecting,
    /// The lag is in bytes of the stream.
    Following {
        lag: u64,
    },
}

pub(super) struct Follower<'a> {
    import: &'a Import,
    index: usize,
    origin: &'a Origin,
    writer: Writer,
    /// The source's replication id, from the first copy on.
    history: Option<String>,
    /// How far the stream has been read, unless a new copy is needed.
    offset: Option<u64>,
    db: usize,
    stale: BTreeSet<Name>,
    large: HashMap<Name, Large>,
    retries: Retries,
}

struct Large {
    /// Its copy is of some offset within these.
    copied_at: RangeInclusive<u64>,
    /// The earliest of its own and its fields'.
    deadline: Time,
}

impl<'a> Follower<'a> {
    pub(super) fn new(import: &'a Import, index: usize) -> Result<Follower<'a>> {
        Ok(Follower {
            import,
            index,
            origin: &import.origins[index],
            writer: Writer::new(&import.cluster)?,
            history: None,
            offset: None,
            db: 0,
            stale: BTreeSet::new(),
            large: HashMap::new(),
            retries: Retries::default(),
        })
    }

    /// Returns at the cutover.
    pub(super) fn run(mut self) -> Result<()> {
        let address = &self.origin.address;
        loop {
            match self.connect_and_follow().with_context(|| format!("cannot follow {address}")) {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(error) if may_pass(&error) => {
                    self.reach(if self.offset.is_some() {
                        Stage::Reconnecting
                    } else {
                        Stage::Copying
                    });
                    self.retries.wait(error)?;
                }
                Err(error) => return Err(error),
            }
            self.finish_writes()?;
        }
    }

    /// Returns whether it has cut over. If not, it needs a new copy.
    fn connect_and_follow(&mut self) -> Result<bool> {
        let open = || self.import.source.open(&self.origin.address);
        let (mut reader, mut stream) = (open()?, open()?);
        self.require_same_slots()?;
        let mut read = self.synchronize(&mut stream)?;
        stream.stream.get_ref().socket().set_read_timeout(Some(TICK))?;
        let (mut requests, mut last_heard, mut goal) = (Requests::default(), Instant::now(), None);
        requests.set_limits(RequestLimits::NONE);
        loop {
            stream.send(&["REPLCONF", "ACK", &read.to_string()])?;
            if receive(&mut stream, &mut requests)? {
                last_heard = Instant::now();
            }
            ensure!(last_heard.elapsed() < PATIENCE, std::io::Error::from(ErrorKind::TimedOut));
            requests.parse(usize::MAX)?;
            let start = read;
            for (index, args) in requests.iter().enumerate() {
                read = start + requests.received(index + 1).len() as u64;
                if !self.take_in(args, read, &mut reader)? {
                    self.offset = None;
                    return Ok(false);
                }
                self.offset = Some(read);
            }
            requests.consume(requests.len());
            self.refresh(&mut reader)?;
            self.retries = Retries::default();

            // The goal must be measured after the request for it.
            let is_cutting_over = self.import.is_cutting_over.load(SeqCst);
            let end = offset(&mut reader)?;
            self.reach(Stage::Following {
                lag: end.saturating_sub(read) + self.stale.len() as u64,
            });
            if is_cutting_over && read >= *goal.get_or_insert(end) && self.stale.is_empty() {
                return self.require_same_slots().map(|()| true);
            }
        }
    }

    /// Resumes the stream, or takes a copy. Returns the offset from which the stream goes on.
    fn synchronize(&mut self, stream: &mut Link) -> Result<u64> {
        stream.call(&["REPLCONF", "capa", "eof", "capa", "psync2"])?;
        // Valkey sends the deadlines of fields only to a replica of this version. Redis refuses it.
        stream.send(&["REPLCONF", "version", "9.0.0"])?;
        stream.receive_bytes()?;
        match self.history.as_ref().zip(self.offset) {
            // PSYNC counts bytes from one.
            Some((id, offset)) => stream.send(&["PSYNC", id, &(offset + 1).to_string()])?,
            None => stream.send(&["PSYNC", "?", "-1"])?,
        }
        let answer = stream.line()?;
        let words = Vec::from_iter(answer.split(' '));
        // Keys are read ahead of the stream, so another history may lack what has been copied. And
        // a source that has come back empty must not empty the cluster.
        if let Some((known, id)) = self.history.as_ref().zip(words.get(1)) {
            ensure!(known == id, "it has restarted or failed over");
        }
        match (&words[..], self.offset) {
            (["+CONTINUE", ..], Some(offset)) => Ok(offset),
            (["+FULLRESYNC", id, offset], known) => {
                self.reach(Stage::Copying);
                self.offset = None;
                if known.is_some() {
                    eprintln!(
                        "{} no longer has the changes that were missed, so it is copied again. \
                         A larger repl-backlog-size prevents that.",
                        self.origin.address
                    );
                }
                if self.history.replace((*id).to_owned()).is_some() {
                    self.import.copied.store(0, SeqCst);
                    self.flush(None)?;
                }
                let offset = offset.parse()?;
                self.copy(stream, offset)?;
                Ok(*self.offset.insert(offset))
            }
            _ => bail!("it answered PSYNC with {answer:?}"),
        }
    }

    fn copy(&mut self, stream: &mut Link, offset: u64) -> Result<()> {
        let extras = for_each_key(Transfer::begin(stream)?, |entry, body| {
            self.import.copied.fetch_add(1, SeqCst);
            self.require_own(entry.key)?;
            self.put((entry.db, entry.key), entry.kind, body, entry.deadline, offset..=offset)
        })?;
        self.finish_writes()?;
        warn_of_skipped_modules(&extras);
        let db = extras.aux.get("repl-stream-db");
        self.db = db.and_then(|db| str::from_utf8(db).ok()?.parse().ok()).unwrap_or(0);
        self.set_libraries(extras.libraries)
    }

    /// Deals with the command that ends at `offset`. Returns false if only a new copy can.
    fn take_in(&mut self, args: Args<'_>, offset: u64, reader: &mut Link) -> Result<bool> {
        match Change::of(args, self.db)? {
            Change::Nothing => return Ok(true),
            Change::Select(db) => {
                self.db = db;
                return Ok(true);
            }
            Change::Edit(key) => {
                let name = (self.db, key.to_vec());
                match self.large.get(&name).filter(|_| !self.stale.contains(&name)) {
                    Some(large) if offset <= *large.copied_at.start() => {}
                    Some(Large { copied_at, deadline })
                        if offset > *copied_at.end() && deadline.0 > now().0 + NEAR_MILLIS =>
                    {
                        self.writer.edit(self.db, key, args.resp())?;
                    }
                    _ => self.spoil(self.db, key)?,
                }
            }
            Change::Keys(keys) => keys.into_iter().try_for_each(|(db, key)| self.spoil(db, key))?,
            Change::Unknown => {
                let question = [&b"COMMAND"[..], b"GETKEYS"].into_iter().chain(args.from(0));
                let keys = reader.call(&Vec::from_iter(question)).with_context(|| {
                    format!("it ran {}, whose effect is not known", excerpt(&args[0]))
                })?;
                for key in keys.as_array().context("it named no keys")? {
                    let Value::Bulk(key) = key else { bail!("it named a key that is no string") };
                    self.spoil(self.db, key)?;
                }
            }
            Change::Flush(db) => self.flush(db)?,
            Change::Swap => {
                eprintln!("{} has swapped databases, so it is copied again.", self.origin.address);
                self.reach(Stage::Copying);
                return Ok(false);
            }
            Change::Libraries => {
                let Value::Bulk(payload) = reader.call(&["FUNCTION", "DUMP"])? else {
                    bail!("it gave no functions")
                };
                self.set_libraries(skerry_rdb::restore_libraries(&payload)?)?;
            }
        }
        self.import.changes.fetch_add(1, SeqCst);
        Ok(true)
    }

    fn spoil(&mut self, db: usize, key: &[u8]) -> Result<()> {
        self.require_own(key)?;
        self.stale.insert((db, key.to_vec()));
        Ok(())
    }

    /// Copies the stale keys.
    fn refresh(&mut self, reader: &mut Link) -> Result<()> {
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

    fn finish_writes(&mut self) -> Result<()> {
        self.writer.finish().map(|spoiled| self.stale.extend(spoiled))
    }

    /// Removes from the cluster this master's keys of one database, or of all.
    fn flush(&mut self, db: Option<usize>) -> Result<()> {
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

    /// The cluster gets the libraries of all the masters. Of two with one name, the first master's.
    fn set_libraries(&self, codes: Vec<Vec<u8>>) -> Result<()> {
        let mut libraries = self.import.libraries.lock().expect("a panic aborts");
        libraries[self.index] = codes;
        let named = libraries.iter().rev().flatten().map(|code| (library_name(code), &code[..]));
        self.import.cluster.set_libraries(BTreeMap::from_iter(named).into_values())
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

    fn require_same_slots(&self) -> Result<()> {
        let origins = self.import.source.origins(&self.origin.address)?;
        let is_same = origins.iter().any(|it| it.slots == self.origin.slots);
        ensure!(is_same, "it has been resharded");
        Ok(())
    }

    fn reach(&self, stage: Stage) {
        self.import.stages.lock().expect("a panic aborts")[self.index] = stage;
    }
}

/// Takes what has arrived, or waits a moment for something. Returns whether anything came.
fn receive(link: &mut Link, requests: &mut Requests) -> Result<bool> {
    let mut total = 0;
    while total < ROUND_BYTES {
        let arrived = match link.stream.fill_buf() {
            Ok([]) => bail!(closed()),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                break;
            }
            arrived => arrived?,
        };
        let len = arrived.len();
        requests.buffer().extend_from_slice(arrived);
        link.stream.consume(len);
        total += len;
        if len < link.stream.capacity() {
            break;
        }
    }
    Ok(total > 0)
}
