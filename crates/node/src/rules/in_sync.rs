//! The rules by which a master decides what is committed, and whom it waits for.
//!
//! Sentinels may promote any member of the shard's in-sync set. So the master must never commit
//! what a member of the set lacks, and since it learns of changes late, it errs on the side of
//! waiting: for a replica that is about to be proposed, and for one whose removal is not yet known
//! to have been decided.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use skerry_net::cluster::InSyncChange;
use skerry_protocol::{Epoch, Member, NodeId, Offset, Shard, Version};

use super::lease::{Grant, Lease, Probes};

/// How far behind a replica may be for the master to start waiting for it.
const NEARLY_CAUGHT_UP: u64 = 1 << 20;

#[derive(Debug)]
pub struct InSync {
    master: Member,
    epoch: Epoch,
    /// The set as the sentinels were last known to have it.
    members: BTreeSet<Member>,
    version: Version,
    /// Asked for in place of `members`, with no outcome yet.
    proposed: Option<BTreeSet<Member>>,
    /// Where the log ended when that was proposed.
    proposed_at: Offset,
    replicas: BTreeMap<Member, Replica>,
    /// Set for as long as the last master may be answering reads, on a lease from this node.
    granted: Option<Grant>,
    probes: Probes,
}

#[derive(Debug, Default)]
struct Replica {
    acknowledged: Offset,
    /// The connections on which it has acknowledged something. A new one may overlap a dead one.
    links: usize,
    /// Where the log ended when the master began to wait for it, if it is not yet a member.
    joining_at: Option<Offset>,
    /// An offset that it has yet to acknowledge, and for how long it has failed to.
    owed: Offset,
    late_by: Duration,
    /// It has to start again from a snapshot, which is not worth waiting for.
    needs_snapshot: bool,
    /// An operator has removed its node.
    is_dismissed: bool,
    lease_ends: Duration,
}

impl InSync {
    /// For the master of `shard`, in its present epoch. `granted` is the last lease that it gave.
    pub fn new(shard: &Shard, granted: Grant) -> InSync {
        InSync {
            master: shard.master,
            epoch: shard.epoch,
            members: shard.in_sync.clone(),
            version: shard.in_sync_version,
            proposed: None,
            proposed_at: Offset::default(),
            replicas: shard.in_sync_replicas().map(|member| (member, Replica::default())).collect(),
            granted: Some(granted),
            probes: Probes::default(),
        }
    }

    /// How much of a log that ends at `end` is held by every replica that could be promoted.
    pub fn committed(&self, end: Offset) -> Offset {
        let end = if self.granted.is_some() { Offset::default() } else { end };
        self.awaited().map(|replica| replica.acknowledged).fold(end, Offset::min)
    }

    /// Nothing is committed until this has found that the last master's lease is over. Returns how
    /// much longer that lasts.
    pub fn wait_out_grant(&mut self, now: Duration) -> Option<Duration> {
        self.granted = self.granted.filter(|grant| now < grant.ends());
        self.granted.map(|grant| grant.ends() - now)
    }

    /// For a read that has just been executed, on a log that ends at `end`.
    #[inline]
    pub fn check_lease(&mut self, now: Duration, end: Offset) -> Lease {
        match self.awaited().map(|replica| replica.lease_ends).min() {
            Some(ends) => self.probes.check(ends, now, end),
            // No other node can be promoted.
            None => Lease::Held,
        }
    }

    pub fn release_leases(&mut self) {
        self.probes = Probes::default();
        self.replicas.values_mut().for_each(|replica| replica.lease_ends = Duration::ZERO);
    }

    /// How many replicas are in the set.
    pub fn replica_count(&self) -> usize {
        self.members.len() - 1
    }

    /// Whether the sentinels may have a set with no replica in it, so that this node's disk is all
    /// that a promise can rest on.
    pub fn may_be_alone(&self) -> bool {
        self.members.len() == 1 || self.proposed.as_ref().is_some_and(|set| set.len() == 1)
    }

    pub fn link(&mut self, member: Member) {
        let replica = self.replicas.entry(member).or_default();
        (replica.links, replica.needs_snapshot) = (replica.links + 1, false);
    }

    /// Notes that a replica cannot resume from where its log ends.
    pub fn give_up_on(&mut self, member: Member) {
        self.replicas.entry(member).and_modify(|replica| replica.needs_snapshot = true);
    }

    /// Has the next review drop the replicas on these nodes, however well they keep up.
    pub fn dismiss(&mut self, nodes: &BTreeSet<NodeId>) {
        for (member, replica) in &mut self.replicas {
            replica.is_dismissed = nodes.contains(&member.node);
        }
    }

    pub fn unlink(&mut self, member: Member) {
        self.replicas.entry(member).and_modify(|replica| replica.links -= 1);
    }

    pub fn acknowledge(&mut self, member: Member, offset: Offset) {
        if let Some(replica) = self.replicas.get_mut(&member) {
            replica.acknowledged = replica.acknowledged.max(offset);
            replica.lease_ends = replica.lease_ends.max(self.probes.granted_by(offset));
        }
    }

    /// Takes in a copy of the shard, which may be older than the last.
    pub fn observe(&mut self, shard: &Shard) {
        if shard.epoch == self.epoch && shard.in_sync_version > self.version {
            (self.members, self.version) = (shard.in_sync.clone(), shard.in_sync_version);
            // A proposal names the version that it replaces, so it can no longer take effect.
            self.proposed = None;
            for member in shard.in_sync_replicas() {
                self.replicas.entry(member).or_default().joining_at = None;
            }
        }
    }

    /// The change that has been proposed and has no outcome yet.
    pub fn pending(&self) -> Option<InSyncChange> {
        let (master, epoch, version) = (self.master, self.epoch, self.version);
        Some(InSyncChange { master, epoch, version, members: self.proposed.clone()? })
    }

    /// The pending change, once it may be sent. What was committed on the word of a replica must be
    /// `stored` as a lone master stores it before the sentinels forget that replica.
    pub fn request(&self, stored: Offset) -> Option<InSyncChange> {
        self.pending().filter(|change| change.members.len() > 1 || stored >= self.proposed_at)
    }

    /// Notes that `elapsed` has passed, and proposes a change if one is due and none is pending.
    /// `is_up` is the sentinels' opinion of a member.
    pub fn review(
        &mut self,
        end: Offset,
        elapsed: Duration,
        patience: Duration,
        is_up: impl Fn(Member) -> bool,
    ) {
        let mut wanted = BTreeSet::from([self.master]);
        for (&member, replica) in &mut self.replicas {
            let keeps_up = replica.links > 0 && replica.acknowledged >= replica.owed;
            if keeps_up {
                (replica.owed, replica.late_by) = (end, Duration::ZERO);
            } else {
                replica.late_by += elapsed;
            }
            // The sentinels have already been patient with one that they find down.
            let is_lost = replica.is_dismissed
                || !keeps_up
                    && (replica.late_by >= patience || replica.needs_snapshot || !is_up(member));

            if self.members.contains(&member) {
                wanted.extend((!is_lost).then_some(member));
            } else if is_lost || !is_up(member) {
                replica.joining_at = None;
            } else if keeps_up && replica.joining_at.is_none() {
                // A snapshot may be ahead of the master's file.
                let is_close = end.0.saturating_sub(replica.acknowledged.0) <= NEARLY_CAUGHT_UP;
                replica.joining_at = is_close.then_some(end);
            }
            // All that was committed without it lies before `joining_at`.
            wanted.extend(
                replica.joining_at.filter(|&at| replica.acknowledged >= at).map(|_| member),
            );
        }
        if self.proposed.is_none() && wanted != self.members {
            (self.proposed, self.proposed_at) = (Some(wanted), end);
        }
        let mut replicas = std::mem::take(&mut self.replicas);
        replicas.retain(|member, replica| replica.links > 0 || self.awaits(member, replica));
        self.replicas = replicas;
    }

    fn awaited(&self) -> impl Iterator<Item = &Replica> {
        let replicas = self.replicas.iter();
        replicas
            .filter(|(member, replica)| self.awaits(member, replica))
            .map(|(_, replica)| replica)
    }

    fn awaits(&self, member: &Member, replica: &Replica) -> bool {
        self.members.contains(member)
            || self.proposed.as_ref().is_some_and(|proposed| proposed.contains(member))
            || replica.joining_at.is_some()
    }
}

#[cfg(test)]
mod tests {
    use skerry_protocol::Incarnation;

    use super::*;
    use crate::rules::LEASE;

    const MASTER: Member = member(1);
    const REPLICA: Member = member(2);
    const PATIENCE: Duration = Duration::from_millis(500);
    const TICK: Duration = Duration::from_millis(50);

    const fn member(number: u8) -> Member {
        Member { node: NodeId([number; 20]), incarnation: Incarnation([number; 20]) }
    }

    fn shard(members: &[Member], version: u64) -> Shard {
        Shard {
            name: "shard-1".into(),
            slots: Vec::new(),
            epoch: Epoch(3),
            master: MASTER,
            replicas: [REPLICA.node].into(),
            in_sync: members.iter().copied().collect(),
            in_sync_version: Version(version),
        }
    }

    fn promoted(members: &[Member]) -> InSync {
        let mut rules = InSync::new(&shard(members, 1), Grant::RELEASED);
        rules.wait_out_grant(Duration::ZERO);
        rules
    }

    /// A master with the given set, and a replica that has acknowledged offset 10.
    fn master(members: &[Member]) -> InSync {
        let mut rules = promoted(members);
        rules.link(REPLICA);
        rules.acknowledge(REPLICA, Offset(10));
        rules
    }

    fn tick(rules: &mut InSync, end: u64, is_up: bool) -> Option<Vec<Member>> {
        rules.review(Offset(end), TICK, PATIENCE, |_| is_up);
        rules.pending().map(|change| change.members.into_iter().collect())
    }

    #[test]
    fn a_new_master_commits_nothing_until_the_set_acknowledges() {
        assert_eq!(promoted(&[MASTER, REPLICA]).committed(Offset(50)), Offset(0));
        assert_eq!(promoted(&[MASTER]).committed(Offset(50)), Offset(50));
    }

    #[test]
    fn a_dismissed_replica_is_dropped_though_it_keeps_up_and_awaited_until_then() {
        let mut rules = master(&[MASTER, REPLICA]);
        rules.dismiss(&[REPLICA.node].into());
        assert_eq!(tick(&mut rules, 10, true), Some(vec![MASTER]));
        assert_eq!(rules.committed(Offset(20)), Offset(10));
        rules.observe(&shard(&[MASTER], 2));
        assert_eq!(tick(&mut rules, 10, true), None);
        assert_eq!(rules.committed(Offset(20)), Offset(20));
    }

    #[test]
    fn a_silent_replica_is_awaited_until_its_removal_is_decided() {
        let mut rules = master(&[MASTER, REPLICA]);
        let proposals: Vec<_> = (0..11).map(|_| tick(&mut rules, 20, true)).collect();
        assert_eq!(proposals[9..], [None, Some(vec![MASTER])]);
        assert_eq!(rules.committed(Offset(20)), Offset(10));

        rules.observe(&shard(&[MASTER], 2));
        assert_eq!(rules.committed(Offset(20)), Offset(20));
    }

    #[test]
    fn a_replica_that_is_down_is_given_up_at_once_unless_it_still_acknowledges() {
        let mut rules = master(&[MASTER, REPLICA]);
        assert_eq!(tick(&mut rules, 10, false), None);
        rules.unlink(REPLICA);
        assert_eq!(tick(&mut rules, 10, false), Some(vec![MASTER]));
    }

    #[test]
    fn the_last_replica_is_dropped_only_once_the_log_is_synced() {
        let mut rules = master(&[MASTER, REPLICA]);
        rules.unlink(REPLICA);
        tick(&mut rules, 10, false);
        assert!(rules.may_be_alone());
        assert_eq!(rules.request(Offset(9)), None);
        assert_eq!(rules.request(Offset(10)).map(|change| change.members), Some([MASTER].into()));
    }

    #[test]
    fn a_replica_whose_snapshot_is_ahead_of_the_file_joins() {
        assert_eq!(tick(&mut master(&[MASTER]), 9, true), Some(vec![MASTER, REPLICA]));
    }

    #[test]
    fn a_replica_is_awaited_before_it_is_proposed() {
        let mut rules = master(&[MASTER]);
        assert_eq!(rules.committed(Offset(20)), Offset(20));
        assert_eq!(tick(&mut rules, 20, true), None);
        assert_eq!(rules.committed(Offset(30)), Offset(10));

        rules.acknowledge(REPLICA, Offset(19));
        assert_eq!(tick(&mut rules, 30, true), None);
        rules.acknowledge(REPLICA, Offset(20));
        assert_eq!(tick(&mut rules, 30, true), Some(vec![MASTER, REPLICA]));
    }

    #[test]
    fn a_proposed_replica_is_awaited_even_if_it_dies_before_the_outcome() {
        let mut rules = master(&[MASTER]);
        assert_eq!(tick(&mut rules, 10, true), Some(vec![MASTER, REPLICA]));
        rules.unlink(REPLICA);
        assert_eq!(tick(&mut rules, 30, false), Some(vec![MASTER, REPLICA]));
        assert_eq!(rules.committed(Offset(30)), Offset(10));
    }

    #[test]
    fn a_replica_far_behind_does_not_hold_up_writes() {
        let mut rules = master(&[MASTER]);
        assert_eq!(tick(&mut rules, 50 << 20, true), None);
        assert_eq!(rules.committed(Offset(50 << 20)), Offset(50 << 20));
    }

    #[test]
    fn a_new_master_commits_nothing_while_the_old_one_may_hold_its_lease() {
        let mut rules = InSync::new(&shard(&[MASTER], 1), Grant::at(Duration::ZERO));
        assert!(rules.wait_out_grant(LEASE).is_some());
        assert_eq!(rules.committed(Offset(50)), Offset(0));
        assert_eq!(rules.wait_out_grant(2 * LEASE), None);
        assert_eq!(rules.committed(Offset(50)), Offset(50));
    }

    #[test]
    fn a_lease_runs_from_before_its_request_was_sent() {
        let (mut rules, asked) = (master(&[MASTER, REPLICA]), Duration::from_secs(1));
        assert_eq!(rules.check_lease(asked, Offset(10)), Lease::Lapsed);
        rules.acknowledge(REPLICA, Offset(10));
        assert_eq!(rules.check_lease(asked, Offset(11)), Lease::Lapsed);
        rules.acknowledge(REPLICA, Offset(11));
        let checks =
            [1, 5, 6, 8].map(|eighths| rules.check_lease(asked + LEASE * eighths / 8, Offset(11)));
        assert_eq!(checks, [Lease::Held, Lease::Waning, Lease::Held, Lease::Lapsed]);
    }

    #[test]
    fn a_lone_master_needs_no_lease_until_a_replica_is_joining() {
        let mut rules = master(&[MASTER]);
        assert_eq!(rules.check_lease(PATIENCE, Offset(10)), Lease::Held);
        tick(&mut rules, 20, true);
        assert_eq!(rules.check_lease(PATIENCE, Offset(20)), Lease::Lapsed);
    }

    #[test]
    fn an_old_copy_of_the_shard_changes_nothing() {
        let mut rules = master(&[MASTER, REPLICA]);
        rules.observe(&shard(&[MASTER], 1));
        rules.observe(&Shard { epoch: Epoch(4), ..shard(&[MASTER], 9) });
        assert_eq!(rules.committed(Offset(20)), Offset(10));
    }
}
