//! The one log: the effect of every write, as RESP, at a byte offset.
//!
//! A master's log is what its engine did, and a replica's is a copy of its master's. Its end is in
//! memory. The append-only file and followers each read it at their own pace, and how far they have
//! got decides what is *committed*. No reply leaves a master before all that preceded it is.
//!
//! Locks are taken in this order: the engine, the writer, the state.

mod archive;
mod backlog;
mod commit;
mod disk;
mod followers;
mod reserve;
mod spill;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use archive::Archive;
use backlog::Backlog;
use commit::Commit;
pub(crate) use commit::{Position, Reign};
use disk::{Disk, Writer};
pub(crate) use disk::{Fault, Note};
use followers::Follower;
pub(crate) use followers::{Acknowledgement, FollowerId, SyncCounts};
use parking_lot::{Condvar, Mutex, MutexGuard};
use skerry_net::cluster::{NodeReport, Transfer};
use skerry_protocol::{Epoch, Incarnation, Member, Offset, ReplicationId};
use tokio::sync::{Notify, watch};

use crate::NodeSettings;
use crate::aof::Mark;
use crate::clock::boot_id;
use crate::persistence::Fsync;
use crate::rules::{Custody, History, Part};
use crate::settings::ReplicaAck;

/// How far memory may outgrow `repl-backlog-size` while followers' share is being moved to disk.
const MAX_UNSPILLED: u64 = 256 << 20;

pub(crate) struct Log {
    state: Mutex<LogState>,
    writer: Mutex<Writer>,
    commit: watch::Sender<Commit>,
    /// How much of the log is known to be on this node's disk.
    synced: watch::Sender<Offset>,
    /// A follower has acknowledged more, or more has been synced.
    progress: Notify,
    /// There is something for [`Log::write_when_due`].
    unwritten: Notify,
    /// There is something for [`Log::keep_syncing`].
    disk_work: Condvar,
    /// Whether so much is uncommitted that commands are to wait.
    is_far_ahead: AtomicBool,
    data_folder: PathBuf,
}

pub(crate) struct LogState {
    pub(crate) backlog: Backlog,
    pub(crate) history: History,
    pub(crate) custody: Custody,
    /// The epoch that this node has last acted on.
    pub(crate) epoch: Epoch,
    pub(crate) followers: BTreeMap<FollowerId, Follower>,
    pub(crate) syncs: SyncCounts,
    pub(crate) transfer: Option<Transfer>,
    /// How many replicas are being sent a snapshot, or are loading one.
    syncing: usize,
    /// The bytes that this process has added to segments of the append-only file.
    pub(crate) bytes_written: u64,
    /// The first offset from which a follower that is not a member may resume.
    outsiders_from: Offset,
    part: Part,
    archive: Archive,
    /// Set while there is an append-only file.
    disk: Option<Disk>,
    last_follower: FollowerId,
    policy: Policy,
}

#[derive(Clone, Copy, Debug)]
struct Policy {
    fsync: Fsync,
    backlog_size: u64,
    max_lag: u64,
    awaits_replicas: bool,
    parallel_syncs: usize,
    /// Kept here for heartbeats, which must not wait for the engine.
    priority: u32,
}

impl Log {
    pub(crate) fn new(settings: &NodeSettings, run: Incarnation) -> Log {
        let state = LogState {
            backlog: Backlog::default(),
            history: History::new(ReplicationId::random(), Epoch::default()),
            custody: Custody::take_over(None, run, boot_id()),
            epoch: Epoch::default(),
            followers: BTreeMap::new(),
            syncs: SyncCounts::default(),
            transfer: None,
            outsiders_from: Offset::default(),
            syncing: 0,
            bytes_written: 0,
            part: Part::Follower,
            archive: Archive::default(),
            disk: None,
            last_follower: FollowerId::default(),
            policy: Policy::new(settings),
        };
        Log {
            state: Mutex::new(state),
            writer: Mutex::default(),
            commit: watch::Sender::default(),
            synced: watch::Sender::default(),
            progress: Notify::new(),
            unwritten: Notify::new(),
            disk_work: Condvar::new(),
            is_far_ahead: AtomicBool::new(false),
            data_folder: settings.dir.clone(),
        }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, LogState> {
        self.state.lock()
    }

    pub(crate) fn configure(&self, settings: &NodeSettings) {
        let state = &mut *self.state();
        state.policy = Policy::new(settings);
        self.progress.notify_waiters();
        self.advance_commit(state);
    }

    /// Returns where the log now ends. The caller holds the engine.
    pub(crate) fn append(&self, bytes: &[u8]) -> Offset {
        let state = &mut *self.state();
        if state.backlog.append(bytes) {
            self.trim_backlog(state);
        }
        if state.disk.is_some() {
            self.schedule_write(state);
        } else {
            state.wake_followers();
            self.advance_commit(state);
        }
        state.backlog.end()
    }

    pub(crate) fn report(&self, member: Member, keys: u64) -> NodeReport {
        let state = self.state();
        NodeReport {
            member,
            epoch: state.epoch,
            log_epoch: state.history.epoch,
            offset: state.backlog.end(),
            keys,
            priority: state.policy.priority,
            is_persistent: state.is_stored(),
            transfer: state.transfer,
        }
    }

    /// Waits until `is_enough` holds of what followers have acknowledged and what is synced.
    pub(crate) async fn progressed(&self, mut is_enough: impl FnMut() -> bool) {
        loop {
            let progress = self.progress.notified();
            if is_enough() {
                return;
            }
            progress.await;
        }
    }

    /// Goes on under a new id. Followers reconnect, which is how they learn it.
    pub(crate) fn fork(&self, id: ReplicationId) {
        let state = &mut *self.state();
        state.history.fork(id, state.backlog.end());
        state.cut_followers();
    }

    /// Makes the log a prefix of no other, so that only a snapshot can bring this node up to date.
    pub(crate) fn disown(&self) {
        let state = &mut *self.state();
        state.history = History::new(ReplicationId::random(), state.history.epoch);
        state.cut_followers();
    }

    /// Forgets the log and its files, and starts over at `mark`. The caller holds the engine.
    pub(crate) fn restart(&self, mark: &Mark) {
        let mut writer = self.writer.lock();
        let mut state = self.state();
        *writer = Writer::default();
        (state.history, state.backlog) = (mark.history.clone(), Backlog::starting_at(mark.offset));
        state.cut_followers();
        let files = (state.disk.take(), std::mem::take(&mut state.archive));
        self.synced.send_replace(Offset::default());
        self.commit.send_modify(|commit| commit.offset = Offset::default());
        self.advance_commit(&mut state);
        drop(state);
        drop(files);
    }

    /// Keeps in memory `repl-backlog-size`, and whatever is needed and is not on disk.
    fn trim_backlog(&self, state: &mut LogState) {
        let wished = state.wished_start();
        let followed = state.first_unarchived().map_or(wished, |needed| needed.min(wished));
        if spill::is_due(followed, wished) {
            self.disk_work.notify_one();
        }
        let kept = followed.max(Offset(wished.0.saturating_sub(MAX_UNSPILLED)));
        state.backlog.trim(state.disk.as_ref().map_or(kept, |disk| kept.min(disk.written)));
    }
}

impl LogState {
    /// The first offset from which the whole log can be read.
    pub(crate) fn start(&self) -> Offset {
        self.archive.reach_back(self.backlog.start())
    }

    pub(crate) fn has_in_sync_replica(&self) -> bool {
        self.in_sync_replicas() > Some(0)
    }

    /// `None` on any node but a cluster's master.
    pub(crate) fn in_sync_replicas(&self) -> Option<usize> {
        let Part::ShardMaster(in_sync) = &self.part else { return None };
        Some(in_sync.replica_count())
    }

    /// Where memory would begin if it held just `repl-backlog-size`.
    fn wished_start(&self) -> Offset {
        Offset(self.backlog.end().0.saturating_sub(self.policy.backlog_size))
    }

    /// A follower is sent only what the file has, so that it can resume after this node's crash.
    fn sendable(&self) -> Offset {
        self.disk.as_ref().map_or(self.backlog.end(), |disk| disk.written)
    }

    fn must_sync(&self) -> bool {
        self.part.must_sync(self.policy.fsync, self.policy.awaits_replicas)
    }

    fn stored(&self) -> Offset {
        self.disk.as_ref().map_or(self.backlog.end(), |disk| disk.stored(self.must_sync()))
    }
}

impl Policy {
    fn new(settings: &NodeSettings) -> Policy {
        let backlog_size = settings.repl_backlog_size.0;
        let max_lag = settings.repl_backlog_limit.0.max(backlog_size);
        Policy {
            fsync: settings.appendfsync,
            backlog_size,
            max_lag,
            awaits_replicas: settings.replica_ack == ReplicaAck::InSync,
            parallel_syncs: settings.parallel_syncs.get(),
            priority: settings.replica_priority,
        }
    }
}
