//! Writes the log to the append-only file, and syncs it.
//!
//! Writing is done on an I/O thread, since it only reaches the kernel's cache and a hand-off would
//! cost more. Syncing has a thread of its own. Each does all that has gathered since the last time,
//! which is what makes one system call serve every waiting client.

mod switch;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use skerry_protocol::Offset;
use tokio::sync::watch;
use tokio::task::yield_now;

use super::reserve::{self, Reserve};
use super::{Acknowledgement, Log, LogState, Part, Reign};
use crate::aof::Segment;
use crate::memory::Uncounted;
use crate::persistence::Fsync;
use crate::rules::{Custody, History};

const SYNC_PERIOD: Duration = Duration::from_secs(1);
/// A round trip costs about as much as a hundred commands whatever it carries, so writes are
/// gathered, up to this many bytes. That gave a cluster a seventh more writes for its CPU.
const FULL_ROUND: u64 = 64 * 1024;
/// How many times the sockets are polled for more writes before a round goes out.
const MAX_GATHERINGS: usize = 4;

/// How far the append-only file has got.
#[derive(Debug)]
pub(super) struct Disk {
    segment: Arc<Segment>,
    pub(super) written: Offset,
    is_scheduled: bool,
    synced: Offset,
    sync_wanted: Offset,
    /// Whether the manifest leads to the segment. Until it does, what is in there is not stored.
    is_anchored: bool,
    fault: Option<Fault>,
}

/// What the file says of the log, whenever that changes and at the start of each segment.
#[derive(Serialize, Deserialize)]
pub(crate) struct Note {
    pub(crate) history: History,
    pub(crate) custody: Custody,
}

/// What only the thread that is writing touches.
#[derive(Default)]
pub(super) struct Writer {
    buffer: Vec<u8>,
    uncounted: Uncounted,
    /// The last note in the segment.
    noted: Option<Note>,
    reserve: Option<Reserve>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Fault {
    /// All that has run is written, but there is no room for more.
    #[error("{0}")]
    Full(String),
    /// It is tried again, and a rewrite also mends it.
    #[error("{0}")]
    Write(String),
    /// The file may have lost what was written to it. Only a rewrite mends that.
    #[error("a sync failed: {0}")]
    Sync(String),
}

impl Disk {
    /// How much of the log counts as stored here.
    pub(super) fn stored(&self, must_sync: bool) -> Offset {
        match self.fault {
            Some(Fault::Sync(_)) => Offset::default(),
            Some(_) if !self.is_anchored => Offset::default(),
            // A file that is still being turned on promises nothing, so it holds up nothing.
            _ if must_sync && self.is_anchored => self.synced,
            _ => self.written,
        }
    }

    /// Returns whether that is news.
    pub(super) fn want_synced(&mut self, offset: Offset) -> bool {
        let is_news = offset > self.sync_wanted;
        self.sync_wanted = self.sync_wanted.max(offset);
        is_news
    }

    fn can_sync(&self) -> bool {
        self.written > self.synced
            && self.is_anchored
            && !matches!(self.fault, Some(Fault::Sync(_)))
    }

    fn fail(&mut self, fault: Fault) {
        if self.fault.is_none() {
            tracing::error!(
                "refusing writes, since the append-only file cannot take them: {fault}"
            );
        }
        if !matches!(self.fault, Some(Fault::Sync(_))) {
            self.fault = Some(fault);
        }
    }

    fn recover(&mut self) {
        if self.fault.take().is_some() {
            tracing::warn!("the append-only file takes writes again");
        }
    }
}

impl LogState {
    /// Whether there is an append-only file that a restart would load.
    pub(crate) fn is_stored(&self) -> bool {
        self.disk.as_ref().is_some_and(|disk| disk.is_anchored || disk.fault.is_some())
    }

    pub(crate) fn fault(&self) -> Option<&Fault> {
        self.disk.as_ref()?.fault.as_ref()
    }

    /// Whether the log can be stored no further until the append-only file is mended.
    pub(crate) fn is_stuck(&self) -> bool {
        self.disk.as_ref().is_some_and(|disk| match disk.fault {
            Some(Fault::Full(_)) => !disk.is_anchored,
            Some(Fault::Write(_) | Fault::Sync(_)) => true,
            None => false,
        })
    }
}

impl Log {
    pub(super) fn schedule_write(&self, state: &mut LogState) {
        // A replica writes by itself, once it has applied all that it has received.
        if let Some(disk) = &mut state.disk
            && !matches!(state.part, Part::Follower)
            && !std::mem::replace(&mut disk.is_scheduled, true)
        {
            self.unwritten.notify_one();
        }
    }

    /// Writes what masters append, as soon as every connection that is ready has had its turn.
    /// Returns whether the file is free of faults.
    pub(crate) async fn write_when_due(&self) -> bool {
        self.unwritten.notified().await;
        // Requests that arrive while others run join them, until there is a lull.
        let mut end = self.state().backlog.end();
        for _ in 0..MAX_GATHERINGS {
            yield_now().await;
            let state = self.state();
            let has_grown = std::mem::replace(&mut end, state.backlog.end()) != end;
            if !has_grown || end.0.saturating_sub(state.sendable().0) >= FULL_ROUND {
                break;
            }
        }
        self.state().disk.iter_mut().for_each(|disk| disk.is_scheduled = false);
        self.write_out()
    }

    /// Syncs the file when that is asked for and every second, and tends the archive. It is for a
    /// thread of its own.
    pub(crate) fn keep_syncing(&self) -> ! {
        let (mut next_tick, mut buffer) = (Instant::now() + SYNC_PERIOD, Vec::new());
        let mut can_spill = true;
        loop {
            let is_tick = Instant::now() >= next_tick;
            let is_due = {
                let mut state = self.state();
                let is_periodic = is_tick && state.policy.fsync != Fsync::Never;
                let disk = state.disk.as_ref().filter(|disk| disk.can_sync());
                let is_due = disk.is_some_and(|disk| is_periodic || disk.sync_wanted > disk.synced);
                if !is_due && !is_tick {
                    self.disk_work.wait_until(&mut state, next_tick);
                }
                is_due
            };
            if is_due {
                // A failure becomes the file's fault, which is reported and mended elsewhere.
                let _ = self.sync();
            }
            if is_tick {
                (next_tick, can_spill) = (Instant::now() + SYNC_PERIOD, true);
                self.trim_archive();
            }
            while can_spill {
                match self.spill(&mut buffer) {
                    Ok(true) => self.trim_archive(),
                    Ok(false) => break,
                    Err(error) => {
                        tracing::warn!("cannot keep the log on disk for a replica: {error}");
                        can_spill = false;
                    }
                }
            }
        }
    }

    /// Writes all that has been appended. Returns whether the file is free of faults.
    pub(crate) fn write_out(&self) -> bool {
        _ = self.write_with(&mut self.writer.lock());
        self.state().fault().is_none()
    }

    /// Writes and syncs all that has been appended.
    pub(crate) fn flush(&self) -> io::Result<()> {
        let written = self.write_with(&mut self.writer.lock());
        self.sync().and(written)
    }

    /// Has the log synced up to `offset` without waiting for the next second.
    pub(crate) fn hasten_sync(&self, offset: Offset) {
        if self.state().disk.as_mut().is_some_and(|disk| disk.want_synced(offset)) {
            self.disk_work.notify_one();
        }
    }

    pub(crate) fn is_synced(&self, offset: Offset) -> bool {
        self.state().is_stored() && *self.synced.borrow() >= offset
    }

    pub(crate) fn watch_synced(&self) -> watch::Receiver<Offset> {
        self.synced.subscribe()
    }

    /// What a replica can tell the master that it follows in `reign`. Nothing once that is over,
    /// since the log may have gone another way.
    pub(crate) fn acknowledgement(&self, reign: Reign) -> Option<Acknowledgement> {
        let (state, commit) = (self.state(), *self.commit.borrow());
        let synced = state.is_stored().then(|| *self.synced.borrow());
        (commit.reign == reign).then_some(Acknowledgement { stored: commit.offset, synced })
    }

    /// Tries whether a full or failing disk takes writes again.
    pub(crate) fn retry(&self) {
        if self.write_with(&mut self.writer.lock()).is_ok() {
            self.make_reserve();
        }
    }

    fn make_reserve(&self) {
        if self.writer.lock().reserve.is_some() {
            return;
        }
        let reserve = Reserve::make(&self.data_folder);
        let (mut writer, mut state) = (self.writer.lock(), self.state());
        let Some(disk) = state.disk.as_mut().filter(|disk| disk.is_anchored) else { return };
        match (reserve, &disk.fault) {
            (_, Some(Fault::Write(_) | Fault::Sync(_))) => {}
            (Ok(reserve), _) => (writer.reserve, _) = (reserve, disk.recover()),
            (Err(error), _) => disk.fail(Fault::Full(error.to_string())),
        }
    }

    fn write_with(&self, writer: &mut Writer) -> io::Result<()> {
        let (segment, end, news) = {
            let state = self.state();
            let Some(disk) = &state.disk else { return Ok(()) };
            let is_noted = writer
                .noted
                .as_ref()
                .is_some_and(|it| (&it.history, &it.custody) == (&state.history, &state.custody));
            if is_noted && disk.written == state.backlog.end() {
                return Ok(());
            }
            let note = || Note { history: state.history.clone(), custody: state.custody.clone() };
            (disk.segment.clone(), state.backlog.end(), (!is_noted).then(note))
        };
        let (note, size) = (news.as_ref().map(serde_json::to_vec).transpose()?, segment.size());
        let mut append = || {
            let fill = |from, to, out: &mut _| self.state().backlog.copy(from, to, out);
            let outcome = segment.append(&mut writer.buffer, note.as_deref(), end, fill);
            writer.uncounted.set(writer.buffer.capacity());
            outcome
        };
        let (mut outcome, mut lack) = (append(), None);
        if outcome.as_ref().is_err_and(reserve::is_lack_of_room) && writer.reserve.take().is_some()
        {
            lack = std::mem::replace(&mut outcome, append()).err();
        }

        let state = &mut *self.state();
        let disk = state.disk.as_mut().expect("it changes only while the writer is held");
        match &outcome {
            Ok(()) => {
                (disk.written, writer.noted) = (end, news.or(writer.noted.take()));
                let lack = match &disk.fault {
                    Some(Fault::Write(why)) if disk.is_anchored => Some(why.clone()),
                    _ => lack.map(|error| error.to_string()),
                };
                // It stays so until there is a reserve again.
                lack.into_iter().for_each(|why| disk.fail(Fault::Full(why)));
                if disk.sync_wanted > disk.synced {
                    self.disk_work.notify_one();
                }
                state.bytes_written += segment.size() - size;
                state.wake_followers();
            }
            Err(error) => {
                writer.reserve = None;
                disk.fail(Fault::Write(error.to_string()));
            }
        }
        self.advance_commit(state);
        outcome
    }

    fn sync(&self) -> io::Result<()> {
        let Some(segment) = self.state().disk.as_ref().map(|disk| disk.segment.clone()) else {
            return Ok(());
        };
        let outcome = segment.sync();
        let state = &mut *self.state();
        if let Some(disk) = state.disk.as_mut().filter(|disk| Arc::ptr_eq(&disk.segment, &segment))
        {
            match &outcome {
                Ok(_) if !disk.is_anchored => {}
                Ok(end) => {
                    disk.synced = disk.synced.max(*end);
                    self.synced.send_replace(disk.synced);
                    self.progress.notify_waiters();
                }
                Err(error) => disk.fail(Fault::Sync(error.to_string())),
            }
            self.advance_commit(state);
        }
        outcome.map(drop)
    }

    fn trim_archive(&self) {
        let mut state = self.state();
        let needed = state.needs().min().unwrap_or(Offset(u64::MAX));
        let unneeded = state.archive.trim(needed);
        drop(state);
        drop(unneeded);
    }
}
