//! How far the log is committed, and the waits for that.

use std::sync::atomic::Ordering;
use std::time::Duration;

use skerry_net::cluster::InSyncChange;
use skerry_protocol::{Epoch, Member, Offset, Topology};

use super::{Log, LogState};
use crate::clock::uptime;
use crate::rules::{InSync, Lease, Part};

/// Past this, commands wait before they run. Each connection also waits for its own last batch.
const MAX_UNCOMMITTED: u64 = 64 << 20;

/// Counts the roles that this process has had. What was begun in one reign is void in the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reign(u64);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position {
    pub(crate) reign: Reign,
    pub(crate) offset: Offset,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Commit {
    pub(super) reign: Reign,
    pub(super) offset: Offset,
    /// The disk has failed, so there is no telling when more will be.
    is_stuck: bool,
}

/// Why a wait for the commit has ended without it.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Uncommitted {
    #[error("this node is no longer the master")]
    ReignOver,
    #[error("its writes cannot be stored")]
    Stuck,
}

impl Log {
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

    pub(crate) async fn reign_over(&self, reign: Reign) {
        let _ = self.commit.subscribe().wait_for(|commit| commit.reign != reign).await;
    }

    /// Waits until the log is committed up to `position`.
    #[inline]
    pub(crate) async fn committed(&self, position: Position) -> Result<(), Uncommitted> {
        let verdict = |commit: &Commit| match commit {
            _ if commit.reign != position.reign => Some(Err(Uncommitted::ReignOver)),
            _ if commit.offset >= position.offset => Some(Ok(())),
            _ => commit.is_stuck.then_some(Err(Uncommitted::Stuck)),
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
    pub(super) fn advance_commit(&self, state: &mut LogState) {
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
}
