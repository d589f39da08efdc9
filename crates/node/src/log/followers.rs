//! Those who read the log over a replication link, and what they have acknowledged.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use skerry_protocol::{Address, Member, Offset, ReplicationId};
use tokio::sync::Notify;
use tokio::task::{spawn_blocking, yield_now};

use super::{Log, LogState, Part};
use crate::aof::Segment;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FollowerId(u64);

pub(crate) struct Follower {
    is_replica: bool,
    pub(crate) address: Address,
    /// Set if it is a replica of this shard, and so may be in sync.
    pub(crate) member: Option<Member>,
    /// What it has last acknowledged, and when. `None` until it has loaded its snapshot.
    pub(crate) acknowledged: Option<(Offset, Instant)>,
    /// What it has said is synced to its append-only file.
    synced: Option<Offset>,
    /// The first byte that it has not been sent.
    next: Offset,
    more: Arc<Notify>,
}

/// What a replica says of its copy of the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Acknowledgement {
    pub(crate) stored: Offset,
    pub(crate) synced: Option<Offset>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SyncCounts {
    pub(crate) full: u64,
    pub(crate) partial: u64,
    pub(crate) partial_refused: u64,
}

/// One of the `parallel-syncs` places, until it is dropped.
pub(crate) struct SyncPlace<'a>(&'a Log);

impl Drop for SyncPlace<'_> {
    fn drop(&mut self) {
        self.0.state().syncing -= 1;
        self.0.progress.notify_waiters();
    }
}

/// Where a follower's next bytes are.
enum Next {
    Copied,
    OnDisk(Arc<Segment>, Offset),
    Awaited { more: Arc<Notify>, is_gathered: bool },
}

impl Log {
    /// Puts in `out` the next bytes for a follower, about `most` at most, once there are any.
    pub(crate) async fn read(&self, id: FollowerId, out: &mut Vec<u8>, most: u64) -> Result<()> {
        out.clear();
        loop {
            let next = self.state().next_for(id, out, most)?;
            match next {
                Next::Copied => return Ok(()),
                Next::OnDisk(segment, from) => {
                    let read = spawn_blocking(move || segment.read(from)).await?;
                    *out = read.context("cannot read the log from disk")?;
                    self.state().follower(id)?.next.0 += out.len() as u64;
                    return Ok(());
                }
                Next::Awaited { more, is_gathered } => {
                    more.notified().await;
                    if !is_gathered {
                        // Let every connection that is ready add its writes, to share a round trip.
                        yield_now().await;
                    }
                }
            }
        }
    }

    pub(crate) fn acknowledge(&self, id: FollowerId, acknowledgement: Acknowledgement) {
        let state = &mut *self.state();
        let Some(follower) = state.followers.get_mut(&id) else { return };
        let offset = acknowledgement.stored.min(follower.next);
        follower.synced = follower.synced.max(acknowledgement.synced);
        let is_first = follower.acknowledged.replace((offset, Instant::now())).is_none();
        if let (Some(member), Part::ShardMaster(in_sync)) = (follower.member, &mut state.part) {
            if is_first {
                in_sync.link(member);
            }
            in_sync.acknowledge(member, offset);
            self.advance_commit(state);
        }
        self.progress.notify_waiters();
    }

    pub(crate) fn remove_follower(&self, id: FollowerId) {
        let state = &mut *self.state();
        if let Some(Follower { member: Some(member), acknowledged: Some(_), .. }) =
            state.followers.remove(&id)
            && let Part::ShardMaster(in_sync) = &mut state.part
        {
            in_sync.unlink(member);
        }
        self.progress.notify_waiters();
    }

    /// The number of followers that have acknowledged `offset`.
    pub(crate) fn count_holding(&self, offset: Offset) -> usize {
        let holds =
            |follower: &&Follower| follower.acknowledged.is_some_and(|(at, _)| at >= offset);
        self.state().followers.values().filter(holds).count()
    }

    /// The number that `min-replicas-to-write` counts.
    pub(crate) fn count_healthy(&self, max_lag: Duration) -> usize {
        let state = self.state();
        let is_fresh = |it: &&Follower| {
            it.acknowledged.is_some_and(|(_, at)| at.elapsed().as_secs() <= max_lag.as_secs())
        };
        match &state.part {
            Part::ShardMaster(in_sync) => in_sync.replica_count(),
            _ => state.followers.values().filter(is_fresh).count(),
        }
    }

    /// Waits until fewer than `parallel-syncs` replicas are syncing in full.
    pub(crate) async fn take_sync_place(&self) -> SyncPlace<'_> {
        self.progressed(|| {
            let mut state = self.state();
            let is_free = state.syncing < state.policy.parallel_syncs;
            state.syncing += usize::from(is_free);
            is_free
        })
        .await;
        SyncPlace(self)
    }

    /// The number that have it synced to disk.
    pub(crate) fn count_synced(&self, offset: Offset) -> usize {
        self.state().followers.values().filter(|follower| follower.synced >= Some(offset)).count()
    }
}

impl LogState {
    /// Whether a follower whose log of history `id` ends at `end` can go on from there.
    pub(crate) fn can_resume(&self, id: ReplicationId, end: Offset, is_member: bool) -> bool {
        self.history.includes(id, end)
            && (is_member || end >= self.outsiders_from)
            && (self.start()..=self.backlog.end()).contains(&end)
            && self.backlog.end().0 - end.0 <= self.policy.max_lag
    }

    /// Starts keeping the log from `next` on for a follower.
    pub(crate) fn add_follower(
        &mut self,
        address: Address,
        member: Option<Member>,
        next: Offset,
    ) -> FollowerId {
        if let Some(member) = member {
            self.cut_old_links(member);
        }
        self.last_follower.0 += 1;
        let more = Arc::default();
        let follower = Follower {
            is_replica: true,
            address,
            member,
            acknowledged: None,
            synced: None,
            next,
            more,
        };
        self.followers.insert(self.last_follower, follower);
        self.last_follower
    }

    /// A link that a partition has broken may look alive from here, and would be counted twice.
    fn cut_old_links(&mut self, member: Member) {
        for (_, old) in self.followers.extract_if(.., |_, old| old.member == Some(member)) {
            old.more.notify_one();
            if let (Some(_), Part::ShardMaster(in_sync)) = (old.acknowledged, &mut self.part) {
                in_sync.unlink(member);
            }
        }
    }

    /// Followers that are not members do not act on a change of slots. After one that drops keys,
    /// only a snapshot makes them right.
    pub(crate) fn cut_outsiders(&mut self) {
        self.outsiders_from = self.backlog.end();
        let outsiders = self.followers.extract_if(.., |_, it| it.is_replica && it.member.is_none());
        outsiders.for_each(|(_, outsider)| outsider.more.notify_one());
    }

    /// The same for this node's own use.
    pub(crate) fn add_reader(&mut self, next: Offset) -> FollowerId {
        let id = self.add_follower(Address::new("", 0), None, next);
        self.followers.entry(id).and_modify(|follower| follower.is_replica = false);
        id
    }

    pub(crate) fn replicas(&self) -> impl Iterator<Item = &Follower> {
        self.followers.values().filter(|follower| follower.is_replica)
    }

    /// How many bytes a follower has not acknowledged, once it has loaded its snapshot.
    pub(crate) fn lag_of(&self, follower: &Follower) -> Option<u64> {
        follower.acknowledged.map(|(offset, _)| self.backlog.end().0.saturating_sub(offset.0))
    }

    /// The first offset that a follower needs and only memory has.
    pub(super) fn first_unarchived(&self) -> Option<Offset> {
        let needs = self.needs().map(|next| self.archive.reach_from(next));
        needs.filter(|&needed| needed >= self.backlog.start()).min()
    }

    /// The next offset for each follower that does not lag by too much.
    pub(super) fn needs(&self) -> impl Iterator<Item = Offset> {
        let limit = Offset(self.backlog.end().0.saturating_sub(self.policy.max_lag));
        self.followers.values().map(|follower| follower.next).filter(move |&next| next >= limit)
    }

    pub(super) fn wake_followers(&self) {
        self.followers.values().for_each(|follower| follower.more.notify_one());
    }

    pub(super) fn cut_followers(&mut self) {
        self.wake_followers();
        self.followers.clear();
    }

    fn follower(&mut self, id: FollowerId) -> Result<&mut Follower> {
        self.followers
            .get_mut(&id)
            .context("this node's history has changed, or the link was replaced")
    }

    fn next_for(&mut self, id: FollowerId, out: &mut Vec<u8>, most: u64) -> Result<Next> {
        let (from, end) = (self.follower(id)?.next, self.sendable());
        if from >= end {
            let more = self.follower(id)?.more.clone();
            return Ok(Next::Awaited { more, is_gathered: self.disk.is_some() });
        }
        ensure!(end.0 - from.0 <= self.policy.max_lag, "it lags by more than repl-backlog-limit");
        if from < self.backlog.start() {
            let Some(segment) = self.archive.holding(from) else {
                bail!("it lags by more than could be kept on disk");
            };
            return Ok(Next::OnDisk(segment.clone(), from));
        }
        let until = end.min(Offset(from.0 + most));
        self.backlog.copy(from, until, out)?;
        self.follower(id)?.next = until;
        Ok(Next::Copied)
    }
}
