//! A small cluster for the tests of the rules.

use skerry_net::cluster::{InSyncChange, NodeReport, Registration, ShardPlan};
use skerry_protocol::{
    Address, ClusterId, Epoch, Incarnation, Member, NodeId, Offset, SlotRange, Topology,
};

use super::change::{Change, Outcome, apply};
use super::current_run;
use super::failover::Answer;

pub(crate) const A: Member = first_run(1);
pub(crate) const B: Member = first_run(2);
pub(crate) const C: Member = first_run(3);
pub(crate) const SPARE: Member = first_run(4);

const fn first_run(node: u8) -> Member {
    Member { node: NodeId([node; 20]), incarnation: Incarnation([0; 20]) }
}

pub(crate) fn next_run(member: Member) -> Member {
    Member { incarnation: Incarnation(member.incarnation.0.map(|byte| byte + 1)), ..member }
}

pub(crate) fn address(member: Member) -> Address {
    Address::new("node", member.node.0[0].into())
}

pub(crate) fn found() -> Change {
    Change::Found { cluster: ClusterId([7; 20]), sentinels: vec![Address::new("sentinel", 1)] }
}

pub(crate) fn registration(member: Member, replaces: Option<Member>) -> Change {
    let replaces = replaces.map(|earlier| earlier.incarnation);
    Change::Register(Registration {
        member,
        address: address(member),
        external: None,
        replaces,
        inherits: vec![],
    })
}

/// `member` registers with all that `earlier` had.
pub(crate) fn inheritance(member: Member, earlier: Member) -> Change {
    let Change::Register(plain) = registration(member, Some(earlier)) else { unreachable!() };
    Change::Register(Registration { inherits: vec![earlier.incarnation], ..plain })
}

/// `member` registers at the address of `other`.
pub(crate) fn arrival_at(member: Member, other: Member) -> Change {
    let Change::Register(plain) = registration(member, None) else { unreachable!() };
    Change::Register(Registration { address: address(other), ..plain })
}

/// The answer of a run that keeps no files.
pub(crate) fn report(member: Member, offset: u64, keys: u64) -> (Member, Answer) {
    let (epoch, log_epoch, offset) = (Epoch(1), Epoch(offset.min(1)), Offset(offset));
    let report = NodeReport {
        member,
        epoch,
        log_epoch,
        offset,
        keys,
        priority: 100,
        is_persistent: false,
        transfer: None,
    };
    (member, Answer::Report(report))
}

pub(crate) fn plan() -> ShardPlan {
    let (name, slots) = ("shard-1".into(), vec![SlotRange::ALL]);
    ShardPlan { name, slots, master: A.node, replicas: vec![B.node, C.node] }
}

/// Four registered nodes, and no shards.
pub(crate) fn registered() -> Topology {
    let empty = Topology::default().after(found());
    [A, B, C, SPARE]
        .into_iter()
        .fold(empty, |topology, run| topology.after(registration(run, None)))
}

/// One shard, in which `A` is the master of `B` and `C`.
pub(crate) fn cluster(in_sync: &[Member]) -> Topology {
    let topology = registered().after(Change::Init(vec![plan()]));
    let change = in_sync_change(&topology, in_sync);
    topology.after(Change::InSync(change))
}

pub(crate) fn in_sync_change(topology: &Topology, members: &[Member]) -> InSyncChange {
    let shard = &topology.shards[0];
    let members = members.iter().copied().collect();
    InSyncChange {
        master: shard.master,
        epoch: shard.epoch,
        version: shard.in_sync_version,
        members,
    }
}

pub(crate) trait History: Sized {
    fn after(self, change: Change) -> Self;
    fn restarted(self, member: Member) -> Self;

    fn down(self, member: Member) -> Self {
        self.after(Change::Mark { member, down: true })
    }
}

impl History for Topology {
    #[track_caller]
    fn after(mut self, change: Change) -> Topology {
        assert_eq!(apply(&mut self, &change), Ok(Outcome::Applied), "{change}");
        self
    }

    fn restarted(self, member: Member) -> Topology {
        let earlier = current_run(&self, member.node);
        self.after(registration(next_run(member), earlier))
    }
}
