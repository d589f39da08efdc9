//! The one log: the effect of every write, as RESP, at a byte offset.
//!
//! A master's log is what its engine did, and a replica's is a copy of its master's. Its end is in
//! memory. The append-only file and followers each read it at their own pace, and how far they have
//! got decides what is *committed*. No reply leaves a master before all that preceded it is.
//!
//! Locks are taken in this order: the engine, the writer, the state.

mod archive;
mod backlog;
mod disk;
mod followers;
mod reserve;
mod spill;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use archive::Archive;
use backlog::Backlog;
use disk::{Disk, Writer};
pub(crate) use disk::{Fault, Note};
use followers::Follower;
pub(crate) use followers::{Acknowledgement, FollowerId, SyncCounts};
use parking_lot::{Condvar, Mutex, MutexGuard};
use skerry_net::cluster::{InSyncChange, NodeReport, Transfer};
use skerry_protocol::{Epoch, Incarnation, Member, Offset, ReplicationId, Topology};
use tokio::sync::{Notify, watch};

use crate::NodeSettings;
use crate::aof::Mark;
use crate::clock::{boot_id, uptime};
use crate::persistence::Fsync;
use crate::rules::{Custody, History, InSync, Lease, Part};
use crate::settings::ReplicaAck;

/// How far memory may outgrow `repl-backlog-size` while followers' share is being moved to disk.
const MAX_UNSPILLED: u64 = 256 << 20;

/// Past this, commands wait before they run. Each connection also waits for its own last batch.
const MAX_UNCOMMITTED: u64 = 64 << 20;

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
    /// Whether over [`MAX_UNCOMMITTED`] is uncommitted.
    is_far_ahead: AtomicBool,
    data_folder: PathBuf,
}

/// Counts the roles that this process has had. What was begun in one reign is void in the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reign(u64);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position {
    pub(crate) reign: Reign,
    pub(crate) offset: Offset,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Commit {
    reign: Reign,
    offset: Offset,
    /// The disk has failed, so there is no telling when more will be.
    is_stuck: bool,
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

    /// Begins a new role. Followers are cut off, and those who wait for a commit are refused.
    /// The caller holds the engine.
    pub(crate) fn begin_reign(&self, epoch: Epoch, part: Part) -> Reign {
        let state = &mut *self.state();
        state.cut_followers();
        (state.epoch, state.part) = (epoch, part);
        let reign = Reign(self.commit.borrow().reign.0 + 1);
        self.commit.send_replace(Commit { reign, ..Commit::default() });
        self.advance_commit(state);
        self.unwritten.notify_one();
        reign
    }

    pub(crate) fn reign(&self) -> Reign {
        self.commit.borrow().reign
    }

    /// Whether so much is uncommitted that no more should be added.
    #[inline]
    pub(crate) fn is_far_ahead(&self) -> bool {
        self.is_far_ahead.load(Ordering::Relaxed)
    }

    /// Waits until it is not, or until commands would be refused anyway.
    pub(crate) async fn caught_up(&self) {
        let _ = self.commit.subscribe().wait_for(|it| it.is_stuck || !self.is_far_ahead()).await;
    }

    /// For a read that has just been executed. The caller holds the engine.
    #[inline]
    pub(crate) fn check_lease(&self) -> Lease {
        let LogState { part, backlog, policy, .. } = &mut *self.state();
        match part {
            Part::ShardMaster(in_sync) if policy.awaits_replicas => {
                in_sync.check_lease(uptime(), backlog.end())
            }
            _ => Lease::Held,
        }
    }

    /// Changes what a cluster master's rules know. `None` on any other node.
    pub(crate) fn with_in_sync<R>(&self, change: impl FnOnce(&mut InSync) -> R) -> Option<R> {
        let state = &mut *self.state();
        let Part::ShardMaster(in_sync) = &mut state.part else { return None };
        let result = change(in_sync);
        self.advance_commit(state);
        Some(result)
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

    pub(crate) async fn reign_over(&self, reign: Reign) {
        let _ = self.commit.subscribe().wait_for(|commit| commit.reign != reign).await;
    }

    /// Waits until the log is committed up to `position`.
    #[inline]
    pub(crate) async fn committed(&self, position: Position) -> Result<(), &'static str> {
        let verdict = |commit: &Commit| match commit {
            _ if commit.reign != position.reign => Some(Err("this node is no longer the master")),
            _ if commit.offset >= position.offset => Some(Ok(())),
            _ => commit.is_stuck.then_some(Err("its writes cannot be stored")),
        };
        if let Some(verdict) = verdict(&self.commit.borrow()) {
            return verdict;
        }
        let mut commits = self.commit.subscribe();
        let commit = commits.wait_for(|commit| verdict(commit).is_some()).await;
        verdict(&commit.expect("the log is alive")).expect("it was awaited")
    }

    pub(crate) fn commit_offset(&self) -> Offset {
        self.commit.borrow().offset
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

    /// On a cluster master, brings the in-sync rules up to date with the topology and the time.
    /// Returns the change that the sentinels are to be asked for.
    pub(crate) fn review_in_sync(
        &self,
        topology: &Topology,
        me: Member,
        elapsed: Duration,
        patience: Duration,
    ) -> Option<InSyncChange> {
        let state = &mut *self.state();
        let sendable = state.sendable();
        let (Part::ShardMaster(in_sync), Some(shard)) =
            (&mut state.part, topology.shard_of(me.node))
        else {
            return None;
        };
        in_sync.observe(shard);
        in_sync.dismiss(&topology.removed);
        let is_up =
            |member: Member| topology.is_up(member) && shard.replicas.contains(&member.node);
        in_sync.review(sendable, elapsed, patience, is_up);
        self.advance_commit(state);
        let Part::ShardMaster(in_sync) = &state.part else { return None };
        in_sync.request(state.stored())
    }

    /// Also asks for a sync, if that is what the commit waits for.
    fn advance_commit(&self, state: &mut LogState) {
        let must_sync = state.must_sync();
        let stored = match &mut state.disk {
            Some(disk) => {
                if must_sync && disk.want_synced(disk.written) {
                    self.disk_work.notify_one();
                }
                disk.stored(must_sync)
            }
            None => state.backlog.end(),
        };
        let offset = match &state.part {
            Part::ShardMaster(in_sync) if state.policy.awaits_replicas => in_sync.committed(stored),
            _ => stored,
        };
        let is_far_ahead = state.backlog.end().0.saturating_sub(offset.0) > MAX_UNCOMMITTED;
        self.is_far_ahead.store(is_far_ahead, Ordering::Relaxed);
        let (is_stuck, old) = (state.is_stuck(), *self.commit.borrow());
        let new = Commit { offset: offset.max(old.offset), is_stuck, ..old };
        if new != old {
            self.commit.send_replace(new);
        }
    }

    /// Keeps in memory `repl-backlog-size`, and whatever is needed and is not on disk.
    fn trim_backlog(&self, state: &mut LogState) {
        let wished = Offset(state.backlog.end().0.saturating_sub(state.policy.backlog_size));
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
