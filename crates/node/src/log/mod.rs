//! The one log: the effect of every write, as RESP, at a byte offset.
//!
//! A master's log is what its engine did, and a replica's is a copy of its master's. Followers read
//! it at their own pace. On a cluster master, their acknowledgements decide what is *committed*,
//! and no reply leaves before all that preceded it is.

mod backlog;
mod history;
mod in_sync;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backlog::Backlog;
use history::History;
pub(crate) use in_sync::InSync;
use parking_lot::{Mutex, MutexGuard};
use skerry_net::cluster::InSyncChange;
use skerry_protocol::{Address, Epoch, Member, Offset, ReplicationId, Topology};
use tokio::sync::{Notify, watch};

use crate::NodeSettings;

pub(crate) struct Log {
    state: Mutex<LogState>,
    commit: watch::Sender<Position>,
    acknowledgements: Notify,
}

/// Counts the roles that this process has had. What was begun in one reign is void in the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reign(u64);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position {
    pub(crate) reign: Reign,
    pub(crate) offset: Offset,
}

pub(crate) struct LogState {
    pub(crate) backlog: Backlog,
    pub(crate) history: History,
    /// The epoch that this node has last acted on.
    pub(crate) epoch: Epoch,
    pub(crate) followers: BTreeMap<FollowerId, Follower>,
    pub(crate) syncs: SyncCounts,
    /// Set on a cluster master.
    in_sync: Option<InSync>,
    last_follower: FollowerId,
    /// How many bytes are kept at least, and at most.
    retention: [u64; 2],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FollowerId(u64);

pub(crate) struct Follower {
    pub(crate) address: Address,
    /// Set if it is a replica of this shard, and so may be in sync.
    pub(crate) member: Option<Member>,
    /// What it has last acknowledged, and when. `None` until it has loaded its snapshot.
    pub(crate) acknowledged: Option<(Offset, Instant)>,
    /// The first byte that it has not been sent.
    next: Offset,
    more: Arc<Notify>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SyncCounts {
    pub(crate) full: u64,
    pub(crate) partial: u64,
    pub(crate) partial_refused: u64,
}

impl Log {
    pub(crate) fn new(settings: &NodeSettings) -> Log {
        let state = LogState {
            backlog: Backlog::default(),
            history: History::new(ReplicationId::random()),
            epoch: Epoch::default(),
            followers: BTreeMap::new(),
            syncs: SyncCounts::default(),
            in_sync: None,
            last_follower: FollowerId::default(),
            retention: retention(settings),
        };
        Log {
            state: Mutex::new(state),
            commit: watch::Sender::default(),
            acknowledgements: Notify::new(),
        }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, LogState> {
        self.state.lock()
    }

    pub(crate) fn configure(&self, settings: &NodeSettings) {
        self.state().retention = retention(settings);
    }

    /// Returns where the log now ends. The caller holds the engine.
    pub(crate) fn append(&self, bytes: &[u8]) -> Offset {
        let state = &mut *self.state();
        state.backlog.append(bytes);
        let end = state.backlog.end();
        let [wished, bound] = state.retention.map(|size| Offset(end.0.saturating_sub(size)));
        let unsent =
            state.followers.values().map(|follower| follower.next).fold(wished, Offset::min);
        state.backlog.trim(unsent.max(bound));
        state.followers.values().for_each(|follower| follower.more.notify_one());
        self.advance_commit(state);
        end
    }

    /// Begins a new role. Followers are cut off, and those who wait for a commit are refused.
    /// The caller holds the engine.
    pub(crate) fn begin_reign(&self, epoch: Epoch, in_sync: Option<InSync>) -> Reign {
        let state = &mut *self.state();
        state.cut_followers();
        (state.epoch, state.in_sync) = (epoch, in_sync);
        let reign = Reign(self.commit.borrow().reign.0 + 1);
        self.commit.send_replace(Position { reign, offset: Offset::default() });
        reign
    }

    pub(crate) async fn reign_over(&self, reign: Reign) {
        let _ = self.commit.subscribe().wait_for(|commit| commit.reign != reign).await;
    }

    /// Waits until the log is committed up to `position`.
    #[inline]
    pub(crate) async fn committed(&self, position: Position) -> Result<(), &'static str> {
        let is_decided = |c: &Position| c.reign != position.reign || c.offset >= position.offset;
        let mut commit = *self.commit.borrow();
        if !is_decided(&commit) {
            commit = *self.commit.subscribe().wait_for(is_decided).await.expect("the log is alive");
        }
        (commit.reign == position.reign).then_some(()).ok_or("this node is no longer the master")
    }

    /// Goes on under a new id. Followers reconnect, which is how they learn it.
    pub(crate) fn fork(&self, id: ReplicationId) {
        let state = &mut *self.state();
        state.history.fork(id, state.backlog.end());
        state.cut_followers();
    }

    /// Forgets the log, and starts over at `offset` of history `id`.
    pub(crate) fn restart(&self, id: ReplicationId, offset: Offset) {
        let state = &mut *self.state();
        (state.history, state.backlog) = (History::new(id), Backlog::starting_at(offset));
        state.cut_followers();
    }

    /// Copies to `out` the next bytes for a follower, up to about `most`, once there are any.
    pub(crate) async fn read(
        &self,
        id: FollowerId,
        out: &mut Vec<u8>,
        most: usize,
    ) -> Result<(), &'static str> {
        out.clear();
        loop {
            let more = {
                let state = &mut *self.state();
                let follower =
                    state.followers.get_mut(&id).ok_or("this node's history has changed")?;
                if !state.backlog.reaches(follower.next) {
                    return Err("it lags by more than repl-backlog-limit");
                }
                for piece in state.backlog.pieces_from(follower.next) {
                    out.extend_from_slice(piece);
                    if out.len() >= most {
                        break;
                    }
                }
                follower.next.0 += out.len() as u64;
                if !out.is_empty() {
                    return Ok(());
                }
                follower.more.clone()
            };
            more.notified().await;
            // Let every connection that is ready add its writes, so that they share a round trip.
            tokio::task::yield_now().await;
        }
    }

    pub(crate) fn acknowledge(&self, id: FollowerId, offset: Offset) {
        let state = &mut *self.state();
        let Some(follower) = state.followers.get_mut(&id) else { return };
        let offset = offset.min(follower.next);
        let is_first = follower.acknowledged.replace((offset, Instant::now())).is_none();
        if let (Some(member), Some(in_sync)) = (follower.member, &mut state.in_sync) {
            if is_first {
                in_sync.link(member);
            }
            in_sync.acknowledge(member, offset);
            self.advance_commit(state);
        }
        self.acknowledgements.notify_waiters();
    }

    pub(crate) fn remove_follower(&self, id: FollowerId) {
        let state = &mut *self.state();
        if let Some(Follower { member: Some(member), acknowledged: Some(_), .. }) =
            state.followers.remove(&id)
            && let Some(in_sync) = &mut state.in_sync
        {
            in_sync.unlink(member);
        }
    }

    /// The number of followers that have acknowledged `offset`.
    pub(crate) fn count_holding(&self, offset: Offset) -> usize {
        let holds =
            |follower: &&Follower| follower.acknowledged.is_some_and(|(at, _)| at >= offset);
        self.state().followers.values().filter(holds).count()
    }

    /// Waits until `count` followers have acknowledged `offset`.
    pub(crate) async fn held_by(&self, count: usize, offset: Offset) {
        loop {
            let acknowledged = self.acknowledgements.notified();
            if self.count_holding(offset) >= count {
                return;
            }
            acknowledged.await;
        }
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
        let (in_sync, shard) = (state.in_sync.as_mut()?, topology.shard_of(me.node)?);
        in_sync.observe(shard);
        let is_up =
            |member: Member| topology.is_up(member) && shard.replicas.contains(&member.node);
        in_sync.review(state.backlog.end(), elapsed, patience, is_up);
        let pending = in_sync.pending();
        self.advance_commit(state);
        pending
    }

    fn advance_commit(&self, state: &LogState) {
        let Some(in_sync) = &state.in_sync else { return };
        let offset = in_sync.committed(state.backlog.end());
        if offset > self.commit.borrow().offset {
            self.commit.send_modify(|commit| commit.offset = offset);
        }
    }
}

impl LogState {
    /// Whether a follower whose log of history `id` ends at `end` can go on from there.
    pub(crate) fn can_resume(&self, id: ReplicationId, end: Offset) -> bool {
        self.history.includes(id, end) && self.backlog.reaches(end)
    }

    /// Starts keeping the log from `next` on for a follower.
    pub(crate) fn add_follower(
        &mut self,
        address: Address,
        member: Option<Member>,
        next: Offset,
    ) -> FollowerId {
        self.last_follower.0 += 1;
        let follower = Follower { address, member, acknowledged: None, next, more: Arc::default() };
        self.followers.insert(self.last_follower, follower);
        self.last_follower
    }

    fn cut_followers(&mut self) {
        std::mem::take(&mut self.followers)
            .values()
            .for_each(|follower| follower.more.notify_one());
    }
}

fn retention(settings: &NodeSettings) -> [u64; 2] {
    let size = settings.repl_backlog_size.0;
    [size, settings.repl_backlog_limit.0.max(size)]
}
