//! The rules by which a master decides what is committed, and whom it waits for.
//!
//! Sentinels may promote any member of the shard's in-sync set. So the master must never commit
//! what a member of the set lacks, and since it learns of changes late, it errs on the side of
//! waiting: for a replica that is about to be proposed, and for one whose removal is not yet known
//! to have been decided.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use skerry_net::cluster::InSyncChange;
use skerry_protocol::{Epoch, Member, Offset, Shard, Version};

/// How far behind a replica may be for the master to start waiting for it.
const NEARLY_CAUGHT_UP: u64 = 1 << 20;

#[derive(Debug)]
pub(crate) struct InSync {
    master: Member,
    epoch: Epoch,
    /// The set as the sentinels were last known to have it.
    members: BTreeSet<Member>,
    version: Version,
    /// Asked for in place of `members`, with no outcome yet.
    proposed: Option<BTreeSet<Member>>,
    replicas: BTreeMap<Member, Replica>,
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
}

impl InSync {
    /// For the master of `shard`, in its present epoch.
    pub(crate) fn new(shard: &Shard) -> InSync {
        InSync {
            master: shard.master,
            epoch: shard.epoch,
            members: shard.in_sync.clone(),
            version: shard.in_sync_version,
            proposed: None,
            replicas: shard.in_sync_replicas().map(|member| (member, Replica::default())).collect(),
        }
    }

    /// How much of a log that ends at `end` is held by every replica that could be promoted.
    pub(super) fn committed(&self, end: Offset) -> Offset {
        let awaited = self.replicas.iter().filter(|(member, replica)| self.awaits(member, replica));
        awaited.map(|(_, replica)| replica.acknowledged).fold(end, Offset::min)
    }

    /// Whether the sentinels may have a set with no replica in it, so that this node's disk is all
    /// that a promise can rest on.
    pub(super) fn may_be_alone(&self) -> bool {
        self.members.len() == 1 || self.proposed.as_ref().is_some_and(|set| set.len() == 1)
    }

    pub(super) fn link(&mut self, member: Member) {
        self.replicas.entry(member).or_default().links += 1;
    }

    pub(super) fn unlink(&mut self, member: Member) {
        self.replicas.entry(member).and_modify(|replica| replica.links -= 1);
    }

    pub(super) fn acknowledge(&mut self, member: Member, offset: Offset) {
        self.replicas.entry(member).and_modify(|r| r.acknowledged = r.acknowledged.max(offset));
    }

    /// Takes in a copy of the shard, which may be older than the last.
    pub(super) fn observe(&mut self, shard: &Shard) {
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
    pub(crate) fn pending(&self) -> Option<InSyncChange> {
        let (master, epoch, version) = (self.master, self.epoch, self.version);
        Some(InSyncChange { master, epoch, version, members: self.proposed.clone()? })
    }

    /// Notes that `elapsed` has passed, and proposes a change if one is due and none is pending.
    /// `is_up` is the sentinels' opinion of a member.
    pub(super) fn review(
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
            let is_lost = !keeps_up && (replica.late_by >= patience || !is_up(member));

            if self.members.contains(&member) {
                wanted.extend((!is_lost).then_some(member));
            } else if is_lost || !is_up(member) {
                replica.joining_at = None;
            } else if keeps_up && replica.joining_at.is_none() {
                let is_close = end.0 - replica.acknowledged.0 <= NEARLY_CAUGHT_UP;
                replica.joining_at = is_close.then_some(end);
            }
            // All that was committed without it lies before `joining_at`.
            wanted.extend(
                replica.joining_at.filter(|&at| replica.acknowledged >= at).map(|_| member),
            );
        }
        if self.proposed.is_none() && wanted != self.members {
            self.proposed = Some(wanted);
        }
        let mut replicas = std::mem::take(&mut self.replicas);
        replicas.retain(|member, replica| replica.links > 0 || self.awaits(member, replica));
        self.replicas = replicas;
    }

    fn awaits(&self, member: &Member, replica: &Replica) -> bool {
        self.members.contains(member)
            || self.proposed.as_ref().is_some_and(|proposed| proposed.contains(member))
            || replica.joining_at.is_some()
    }
}

#[cfg(test)]
mod tests {
    use skerry_protocol::{Incarnation, NodeId};

    use super::*;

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

    /// A master with the given set, and a replica that has acknowledged offset 10.
    fn master(members: &[Member]) -> InSync {
        let mut rules = InSync::new(&shard(members, 1));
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
        assert_eq!(InSync::new(&shard(&[MASTER, REPLICA], 1)).committed(Offset(50)), Offset(0));
        assert_eq!(InSync::new(&shard(&[MASTER], 1)).committed(Offset(50)), Offset(50));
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
    fn an_old_copy_of_the_shard_changes_nothing() {
        let mut rules = master(&[MASTER, REPLICA]);
        rules.observe(&shard(&[MASTER], 1));
        rules.observe(&Shard { epoch: Epoch(4), ..shard(&[MASTER], 9) });
        assert_eq!(rules.committed(Offset(20)), Offset(10));
    }
}
