//! The Raft state machine: what each committed change does to the topology.
//!
//! A change names the state that its proposer saw, and is ignored if that has moved on, so
//! proposals may be late or repeated. The topology's version rises exactly when it changes.

use std::fmt;

use serde::{Deserialize, Serialize};
use skerry_net::cluster::{
    Exposure, InSyncChange, MigrationChange, Registration, RosterChange, ShardPlan,
};
use skerry_protocol::{
    Address, Amendment, ClusterId, Epoch, Member, Node, NodeId, Shard, Topology, Version,
};

use super::{heir_of, is_superseded, migration, plan, roster};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// Gives the topology its first version.
    Found {
        cluster: ClusterId,
        sentinels: Vec<Address>,
    },
    /// Lists the sentinels anew, after Raft's own membership has changed.
    Regroup {
        sentinels: Vec<Address>,
    },
    Register(Registration),
    Expose(Exposure),
    Init(Vec<ShardPlan>),
    InSync(InSyncChange),
    Migration(MigrationChange),
    Roster(RosterChange),
    Amend(Amendment),
    /// Records that a quorum of sentinels can, or cannot, reach a run.
    Mark {
        member: Member,
        down: bool,
    },
    /// Replaces a master that is gone with a member of its in-sync set.
    Promote(Succession),
    /// The same, though the master may be up.
    HandOver(Succession),
    /// Gives a shard whose master is gone to a node that may lack acknowledged writes.
    Force(Succession),
    /// Gives the seat of a replica that is gone to the new node at its address.
    Replace {
        gone: NodeId,
        heir: NodeId,
    },
    /// Starts a shard again from the longest log, after every member of its in-sync set has
    /// restarted.
    Recover(Succession),
    /// Starts a shard again, empty, after every member of a set that keeps no files has restarted.
    StartAfresh(Succession),
}

/// A new master for a shard, chosen when it was at `epoch` and its set at `in_sync_version`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Succession {
    pub shard: String,
    pub epoch: Epoch,
    pub in_sync_version: Version,
    pub successor: Member,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Applied,
    /// It was overtaken by another change, or had been applied before.
    Ignored,
}

/// Why a change is wrong in itself, rather than late.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

/// Leaves `topology` untouched unless the outcome is `Applied`.
pub fn apply(topology: &mut Topology, change: &Change) -> Result<Outcome, Refusal> {
    let founded = topology.version > Version(0);
    let applied = match change {
        Change::Found { .. } if founded => false,
        Change::Found { cluster, sentinels } => {
            (topology.cluster, topology.sentinels) = (*cluster, sentinels.clone());
            true
        }
        _ if !founded => false,
        Change::Regroup { sentinels } => regroup(topology, sentinels),
        Change::Register(registration) => {
            roster::admit(topology, registration.member.node)?;
            register(topology, registration)
        }
        Change::Expose(Exposure { address, external }) => {
            topology.sentinels.contains(address) && expose(topology, address, external.as_ref())
        }
        Change::Init(plans) => {
            topology.shards = plan::first_shards(topology, plans).map_err(Refusal)?;
            true
        }
        Change::InSync(change) => change_in_sync(topology, change)?,
        Change::Migration(change) => migration::apply(topology, change)?,
        Change::Roster(change) => roster::apply(topology, change)?,
        Change::Amend(amendment) => {
            topology.catalog.amend(amendment).map_err(|full| Refusal(full.to_string()))?
        }
        Change::Mark { member, down } => mark(topology, *member, *down),
        Change::Promote(succession) => {
            is_vacant(topology, succession) && promote(topology, succession)
        }
        Change::HandOver(succession) => promote(topology, succession),
        Change::Force(succession) => {
            is_vacant(topology, succession) && restart(topology, succession)
        }
        Change::Replace { gone, heir } => replace(topology, *gone, *heir),
        Change::Recover(succession) => {
            is_all_suspect(topology, succession) && recover(topology, succession)
        }
        Change::StartAfresh(succession) => {
            is_all_suspect(topology, succession) && restart(topology, succession)
        }
    };
    if !applied {
        return Ok(Outcome::Ignored);
    }
    roster::review(topology);
    migration::review(topology);
    topology.version = topology.version.next();
    Ok(Outcome::Applied)
}

fn regroup(topology: &mut Topology, sentinels: &[Address]) -> bool {
    let before = std::mem::replace(&mut topology.sentinels, sentinels.to_vec());
    topology.external.retain(|address, _| sentinels.contains(address) || !before.contains(address));
    before != sentinels
}

fn register(topology: &mut Topology, registration: &Registration) -> bool {
    let Registration { member, address, external, replaces, inherits } = registration;
    let node = Node { incarnation: member.incarnation, address: address.clone(), down: false };
    if let Some(known) = topology.nodes.get(&member.node) {
        let entitled = [Some(member.incarnation), *replaces].contains(&Some(known.incarnation));
        if !entitled || *known == node {
            return false;
        }
    }
    if let Some(Node { address: left, .. }) = topology.nodes.insert(member.node, node)
        && topology.nodes.values().all(|node| node.address != left)
    {
        topology.external.remove(&left);
    }
    expose(topology, address, external.as_ref());
    // Any other earlier run stays in the set as a suspect: awaited, and never promoted.
    let is_inherited =
        |old: &Member| old.node == member.node && inherits.contains(&old.incarnation);
    for shard in &mut topology.shards {
        if shard.in_sync.extract_if(.., is_inherited).count() > 0 {
            shard.in_sync.insert(*member);
            shard.in_sync_version = shard.in_sync_version.next();
        }
    }
    true
}

fn expose(topology: &mut Topology, address: &Address, external: Option<&Address>) -> bool {
    let before = match external {
        Some(external) => topology.external.insert(address.clone(), external.clone()),
        None => topology.external.remove(address),
    };
    before.as_ref() != external
}

fn change_in_sync(topology: &mut Topology, change: &InSyncChange) -> Result<bool, Refusal> {
    // A dead master's last request could only drop the replicas that are about to succeed it.
    if is_superseded(topology, change.master) {
        return Ok(false);
    }
    let named = (change.master, change.epoch, change.version);
    let mut shards = topology.shards.iter_mut();
    let Some(shard) = shards.find(|s| (s.master, s.epoch, s.in_sync_version) == named) else {
        return Ok(false);
    };
    if let Some(stranger) = change.members.iter().find(|m| shard.nodes().all(|id| id != m.node)) {
        return Err(Refusal(format!("node {} is not in {}", stranger.node, shard.name)));
    }
    shard.in_sync = change.members.iter().copied().chain([shard.master]).collect();
    // Even if the set is the same: that is how a master cancels a request whose fate it lost.
    shard.in_sync_version = shard.in_sync_version.next();
    Ok(true)
}

fn mark(topology: &mut Topology, member: Member, down: bool) -> bool {
    match topology.nodes.get_mut(&member.node) {
        Some(node) if node.incarnation == member.incarnation && node.down != down => {
            node.down = down;
            true
        }
        _ => false,
    }
}

fn promote(topology: &mut Topology, succession: &Succession) -> bool {
    let Some(shard) = unchanged_shard(topology, succession) else { return false };
    // Any other replica may lack an acknowledged write, however fresh it looks.
    if !shard.in_sync_replicas().any(|member| member == succession.successor) {
        return false;
    }
    begin_epoch(shard, succession.successor);
    true
}

/// The longest log may not be synced yet. So the other suspects stay in the set, and would have to
/// be heard again, until the new master drops them.
fn recover(topology: &mut Topology, succession: &Succession) -> bool {
    let Some(shard) = unchanged_shard(topology, succession) else { return false };
    let successor = succession.successor;
    if shard.nodes().all(|node| node != successor.node) {
        return false;
    }
    begin_epoch(shard, successor);
    shard.in_sync.retain(|member| member.node != successor.node);
    shard.in_sync.insert(successor);
    shard.in_sync_version = shard.in_sync_version.next();
    true
}

/// Makes the successor's log the shard's, whatever others hold.
fn restart(topology: &mut Topology, succession: &Succession) -> bool {
    let successor = succession.successor;
    let is_replaced = |&node: &NodeId| heir_of(topology, node) == Some(successor.node);
    let gone = topology.shard(&succession.shard).and_then(|it| it.nodes().find(is_replaced));
    let Some(shard) = unchanged_shard(topology, succession) else { return false };
    if gone.is_none() && shard.nodes().all(|node| node != successor.node) {
        return false;
    }
    begin_epoch(shard, successor);
    shard.in_sync = [successor].into();
    shard.in_sync_version = shard.in_sync_version.next();
    if let Some(gone) = gone {
        shard.replicas.remove(&gone);
        topology.nodes.remove(&gone);
    }
    true
}

fn replace(topology: &mut Topology, gone: NodeId, heir: NodeId) -> bool {
    if !super::failover::replacements(topology).any(|pair| pair == (gone, heir)) {
        return false;
    }
    for shard in &mut topology.shards {
        if shard.replicas.remove(&gone) {
            shard.replicas.insert(heir);
        }
    }
    topology.nodes.remove(&gone);
    true
}

fn is_all_suspect(topology: &Topology, succession: &Succession) -> bool {
    let shard = topology.shard(&succession.shard);
    shard.is_some_and(|shard| shard.in_sync.iter().all(|&it| is_superseded(topology, it)))
}

fn is_vacant(topology: &Topology, succession: &Succession) -> bool {
    topology.shard(&succession.shard).is_some_and(|shard| !topology.is_up(shard.master))
}

/// Finds the shard, if it is as the leader saw it and the successor is still up.
fn unchanged_shard<'a>(
    topology: &'a mut Topology,
    succession: &Succession,
) -> Option<&'a mut Shard> {
    let Succession { shard: name, epoch, in_sync_version, successor } = succession;
    let is_up = topology.is_up(*successor);
    topology.shards.iter_mut().find(|shard| {
        is_up
            && (&shard.name, &shard.epoch, &shard.in_sync_version) == (name, epoch, in_sync_version)
    })
}

fn begin_epoch(shard: &mut Shard, master: Member) {
    shard.replicas.insert(shard.master.node);
    shard.replicas.remove(&master.node);
    shard.master = master;
    shard.epoch = shard.epoch.next();
}

impl Succession {
    pub fn new(shard: &Shard, successor: Member) -> Succession {
        let (epoch, in_sync_version) = (shard.epoch, shard.in_sync_version);
        Succession { shard: shard.name.clone(), epoch, in_sync_version, successor }
    }
}

/// For openraft's diagnostics.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::fixtures::*;

    #[track_caller]
    fn assert_ignored(topology: &Topology, change: Change) {
        let mut after = topology.clone();
        assert_eq!(apply(&mut after, &change), Ok(Outcome::Ignored));
        assert_eq!(&after, topology);
    }

    fn promotion(topology: &Topology, successor: Member) -> Change {
        Change::Promote(Succession::new(&topology.shards[0], successor))
    }

    fn fresh_start(topology: &Topology, successor: Member) -> Change {
        Change::StartAfresh(Succession::new(&topology.shards[0], successor))
    }

    #[test]
    fn suspects_stay_in_the_set_until_the_master_that_recovers_drops_them() {
        let topology = cluster(&[A, B]).restarted(A).restarted(B);
        let succession = Succession::new(&topology.shards[0], next_run(B));
        let shard = &topology.after(Change::Recover(succession)).shards[0];
        assert_eq!((shard.master, &shard.in_sync), (next_run(B), &[A, next_run(B)].into()));
    }

    #[test]
    fn a_cluster_is_founded_once_and_before_anything_else() {
        assert_ignored(&Topology::default(), registration(A, None));
        let rival = Change::Found { cluster: ClusterId([8; 20]), sentinels: vec![] };
        assert_ignored(&registered(), rival);
    }

    #[test]
    fn a_late_registration_does_not_displace_a_newer_run() {
        let (second, third) = (next_run(A), next_run(next_run(A)));
        let topology = registered().after(registration(third, Some(A)));
        assert_ignored(&topology, registration(A, None));
        // This run died before its request was ever seen.
        assert_ignored(&topology, registration(second, Some(A)));
        assert_ignored(&topology, registration(third, Some(A)));
    }

    #[test]
    fn an_external_address_lasts_as_long_as_the_run_that_gave_it() {
        let Change::Register(plain) = registration(next_run(A), Some(A)) else { unreachable!() };
        let (address, outer) = (Address::new("moved", 1), Address::new("outer", 2));
        let exposed =
            Registration { address: address.clone(), external: Some(outer.clone()), ..plain };
        let topology = registered().after(Change::Register(exposed));
        assert_eq!(topology.external, [(address.clone(), outer)].into());

        assert_ignored(&topology, Change::Expose(Exposure { address, external: None }));
        let back = registration(next_run(next_run(A)), Some(next_run(A)));
        assert_eq!(topology.after(back).external, [].into());
    }

    #[test]
    fn registering_clears_a_down_mark() {
        assert!(registered().down(A).after(registration(A, None)).is_up(A));
        assert!(registered().down(A).restarted(A).is_up(next_run(A)));
    }

    #[test]
    fn a_verdict_on_one_run_does_not_touch_the_next() {
        assert_ignored(&registered().restarted(A), Change::Mark { member: A, down: true });
    }

    #[test]
    fn an_in_sync_change_raises_the_version_even_if_the_set_is_the_same() {
        let before = cluster(&[A, B]);
        let after = before.clone().after(Change::InSync(in_sync_change(&before, &[A, B])));
        assert_eq!(after.shards[0].in_sync, [A, B].into());
        assert_eq!(after.shards[0].in_sync_version, before.shards[0].in_sync_version.next());
        assert_eq!(after.version, before.version.next());
    }

    #[test]
    fn an_in_sync_change_needs_the_current_master_epoch_and_version() {
        let topology = cluster(&[A, B]);
        let valid = || in_sync_change(&topology, &[A]);
        assert_ignored(&topology, Change::InSync(InSyncChange { master: B, ..valid() }));
        assert_ignored(&topology, Change::InSync(InSyncChange { epoch: Epoch(2), ..valid() }));
        assert_ignored(&topology, Change::InSync(InSyncChange { version: Version(1), ..valid() }));
        assert_ignored(&topology.clone().restarted(A), Change::InSync(valid()));
    }

    #[test]
    fn the_in_sync_set_has_its_master_and_no_outsider() {
        assert_eq!(cluster(&[B]).shards[0].in_sync, [A, B].into());
        let mut topology = cluster(&[A]);
        let change = Change::InSync(in_sync_change(&topology, &[A, SPARE]));
        assert!(apply(&mut topology, &change).unwrap_err().0.ends_with("is not in shard-1"));
        assert_eq!(topology, cluster(&[A]));
    }

    #[test]
    fn a_promotion_begins_an_epoch_and_leaves_the_set_as_it_was() {
        for before in [cluster(&[A, B]).down(A), cluster(&[A, B]).restarted(A)] {
            let after = before.clone().after(promotion(&before, B));
            let (epoch, replicas) = (Epoch(2), [A.node, C.node].into());
            assert_eq!(
                after.shards,
                [Shard { epoch, master: B, replicas, ..before.shards[0].clone() }]
            );
        }
    }

    #[test]
    fn only_a_live_member_of_the_in_sync_set_is_promoted() {
        let topology = cluster(&[A, B]).down(A);
        assert_ignored(&topology, promotion(&topology, C));
        assert_ignored(&topology.clone().down(B), promotion(&topology, B));
        assert_ignored(&topology.clone().restarted(B), promotion(&topology, B));
        assert_ignored(&topology.clone().restarted(B), promotion(&topology, next_run(B)));
    }

    #[test]
    fn a_run_that_holds_its_whole_log_keeps_its_place_in_the_set() {
        let topology = cluster(&[A, B]).down(A).after(inheritance(next_run(B), B));
        assert_eq!(topology.shards[0].in_sync, [A, next_run(B)].into());
        topology.clone().after(promotion(&topology, next_run(B)));

        let topology = cluster(&[A]).after(inheritance(next_run(B), B));
        assert_eq!(topology.shards[0].in_sync, [A].into());
    }

    #[test]
    fn a_master_that_restarts_with_its_whole_log_needs_a_new_epoch() {
        let topology = cluster(&[A]).after(inheritance(next_run(A), A));
        assert_eq!(topology.shards[0].master, A);
        let after = topology.clone().after(promotion(&topology, next_run(A)));
        assert_eq!((after.shards[0].epoch, after.shards[0].master), (Epoch(2), next_run(A)));
        assert_eq!(after.shards[0].replicas, [B.node, C.node].into());
    }

    #[test]
    fn a_new_node_takes_the_seat_at_its_address_once_that_is_out_of_the_set() {
        let replacement = || Change::Replace { gone: B.node, heir: SPARE.node };
        assert_ignored(&cluster(&[A, B]).down(B).after(arrival_at(SPARE, B)), replacement());
        assert_ignored(&cluster(&[A]).after(arrival_at(SPARE, B)), replacement());
        let after = cluster(&[A]).down(B).after(arrival_at(SPARE, B)).after(replacement());
        assert_eq!(after.shards[0].replicas, [C.node, SPARE.node].into());
    }

    #[test]
    fn a_promotion_that_was_overtaken_is_ignored() {
        let seen = cluster(&[A, B, C]).down(A);
        for overtaker in [
            Change::InSync(in_sync_change(&seen, &[A, B])),
            Change::Mark { member: A, down: false },
        ] {
            assert_ignored(&seen.clone().after(overtaker), promotion(&seen, B));
        }
        assert_ignored(&seen.clone().after(promotion(&seen, C)).down(C), promotion(&seen, B));
    }

    #[test]
    fn a_shard_starts_afresh_only_when_all_of_its_set_have_restarted() {
        let one_left = cluster(&[A, B]).restarted(A).down(B);
        assert_ignored(&one_left, fresh_start(&one_left, next_run(A)));

        let none_left = one_left.restarted(B);
        assert_ignored(&none_left, fresh_start(&none_left, SPARE));
        let after = none_left.clone().after(fresh_start(&none_left, next_run(A)));
        let shard = &after.shards[0];
        assert_eq!((shard.epoch, shard.master), (Epoch(2), next_run(A)));
        assert_eq!(shard.in_sync, [next_run(A)].into());
        assert_eq!(shard.replicas, [B.node, C.node].into());
    }
}
