//! Follows one of the source's masters, as a replica would.
//!
//! The stream is not replayed: its commands may cross the cluster's slots, may find a key that has
//! expired during the lag, and cannot be repeated after a lost connection. It only tells the
//! [`Mirror`] which keys have changed.

use std::collections::BTreeMap;
use std::io::{BufRead, ErrorKind};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use skerry_protocol::excerpt;
use skerry_protocol::resp::{Args, RequestLimits, Requests, Value};

use super::Import;
use super::change::Change;
use super::mirror::Mirror;
use super::source::{Origin, offset};
use crate::data::census::library_name;
use crate::data::retries::{Retries, may_pass};
use crate::data::snapshot::{Transfer, warn_of_skipped_modules};
use crate::data::{PATIENCE, TICK};
use crate::link::{Link, closed};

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
    mirror: Mirror<'a>,
    /// The source's replication id, from the first copy on.
    history: Option<String>,
    /// How far the stream has been read, unless a new copy is needed.
    offset: Option<u64>,
    db: usize,
    retries: Retries,
}

impl<'a> Follower<'a> {
    pub(super) fn new(import: &'a Import, index: usize) -> Result<Follower<'a>> {
        Ok(Follower {
            import,
            index,
            origin: &import.origins[index],
            mirror: Mirror::new(import, &import.origins[index])?,
            history: None,
            offset: None,
            db: 0,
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
            self.mirror.finish_writes()?;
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
            self.mirror.refresh(&mut reader)?;
            self.retries = Retries::default();

            // The goal must be measured after the request for it.
            let is_cutting_over = self.import.is_cutting_over.load(SeqCst);
            let end = offset(&mut reader)?;
            self.reach(Stage::Following {
                lag: end.saturating_sub(read) + self.mirror.stale_keys() as u64,
            });
            if is_cutting_over && read >= *goal.get_or_insert(end) && self.mirror.stale_keys() == 0
            {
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
                    self.mirror.flush(None)?;
                }
                let offset = offset.parse()?;
                self.copy(stream, offset)?;
                Ok(*self.offset.insert(offset))
            }
            _ => bail!("it answered PSYNC with {answer:?}"),
        }
    }

    fn copy(&mut self, stream: &mut Link, offset: u64) -> Result<()> {
        let extras = self.mirror.load(Transfer::begin(stream)?, offset)?;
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
            Change::Edit(key) => self.mirror.edit(self.db, key, args.resp(), offset)?,
            Change::Keys(keys) => {
                keys.into_iter().try_for_each(|(db, key)| self.mirror.spoil(db, key))?
            }
            Change::Unknown => {
                let question = [&b"COMMAND"[..], b"GETKEYS"].into_iter().chain(args.from(0));
                let keys = reader.call(&Vec::from_iter(question)).with_context(|| {
                    format!("it ran {}, whose effect is not known", excerpt(&args[0]))
                })?;
                for key in keys.as_array().context("it named no keys")? {
                    let Value::Bulk(key) = key else { bail!("it named a key that is no string") };
                    self.mirror.spoil(self.db, key)?;
                }
            }
            Change::Flush(db) => self.mirror.flush(db)?,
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

    /// The cluster gets the libraries of all the masters. Of two with one name, the first master's.
    fn set_libraries(&self, codes: Vec<Vec<u8>>) -> Result<()> {
        let mut libraries = self.import.libraries.lock().expect("a panic aborts");
        libraries[self.index] = codes;
        let named = libraries.iter().rev().flatten().map(|code| (library_name(code), &code[..]));
        self.import.cluster.set_libraries(BTreeMap::from_iter(named).into_values())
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
