use skerry_net::cluster::NodeReport;
use skerry_protocol::{Incarnation, Member, Node, Offset, SlotRange, Topology, Version};

use super::*;

const MASTER: Member = Member { node: NodeId([1; 20]), incarnation: Incarnation([1; 20]) };
const REPLICA: Member = Member { node: NodeId([2; 20]), incarnation: Incarnation([2; 20]) };

fn healthy() -> Status {
    let node = |member: Member, host| {
        let address = Address::new(host, 1);
        (member.node, Node { incarnation: member.incarnation, address, down: false })
    };
    let report = |member: Member, offset| {
        (
            member.node,
            NodeReport {
                member,
                epoch: Epoch(2),
                log_epoch: Epoch(2),
                offset: Offset(offset),
                keys: 7,
                priority: 100,
                is_persistent: true,
                transfer: None,
            },
        )
    };
    let shard = Shard {
        name: "one".to_owned(),
        slots: vec![SlotRange::ALL],
        epoch: Epoch(2),
        master: MASTER,
        replicas: [REPLICA.node].into(),
        in_sync: [MASTER, REPLICA].into(),
        in_sync_version: Version(1),
    };
    let nodes = [node(MASTER, "m"), node(REPLICA, "r")].into();
    let sentinel = SentinelStatus { address: Address::new("s", 1), reachable: true, leader: true };
    Status {
        topology: Topology { nodes, shards: vec![shard], ..Topology::default() },
        sentinels: vec![sentinel],
        reports: [report(MASTER, 100), report(REPLICA, 70)].into(),
        waiting: BTreeMap::new(),
        events: Vec::new(),
    }
}

fn verdict_after(change: impl FnOnce(&mut Status)) -> Verdict {
    let mut status = healthy();
    change(&mut status);
    Health::judge(&status, &Failures::new()).verdict
}

fn restart(status: &mut Status, member: Member) {
    status.topology.nodes.get_mut(&member.node).unwrap().incarnation = Incarnation([9; 20]);
}

#[test]
fn a_replica_that_is_in_sync_may_still_show_lag() {
    let health = Health::judge(&healthy(), &Failures::new());
    assert!(health.verdict.healthy);
    let nodes = Vec::from_iter(health.shards[0].nodes.iter().map(|node| (node.state, node.lag)));
    assert_eq!(nodes, [(State::Serving, None), (State::InSync, Some(30))]);
}

#[test]
fn a_direct_failure_outweighs_the_word_of_the_sentinels() {
    let failures = [(MASTER.node, "does not answer".to_owned())].into();
    let problems = Health::judge(&healthy(), &failures).verdict.problems;
    assert_eq!(problems, ["one is not serving: master m:1 does not answer"]);
}

#[test]
fn a_role_does_not_pass_to_a_restarted_node() {
    let verdict = verdict_after(|status| restart(status, REPLICA));
    assert_eq!(verdict.problems, ["one: replica r:1 is not in sync"]);

    let verdict = verdict_after(|status| {
        restart(status, MASTER);
        status.waiting.insert("one".to_owned(), "no quorum".to_owned());
    });
    let expected = "one is not serving: master m:1 has restarted, and lost its role; no quorum";
    assert_eq!(verdict.problems, [expected]);
}

#[test]
fn a_shard_is_not_serving_until_its_nodes_reach_its_epoch() {
    let verdict = verdict_after(|status| status.topology.shards[0].epoch = Epoch(3));
    assert_eq!((verdict.healthy, verdict.problems.len()), (false, 2));
}

#[test]
fn a_cluster_that_has_no_shards_is_not_healthy() {
    let verdict = verdict_after(|status| status.topology.shards.clear());
    assert_eq!(verdict.problems, ["16384 slots belong to no shard"]);
}

#[test]
fn trouble_among_the_sentinels_is_only_a_warning() {
    let verdict = verdict_after(|status| {
        status.sentinels[0].reachable = false;
        status.sentinels[0].leader = false;
    });
    assert_eq!((verdict.healthy, verdict.warnings.len()), (true, 2));
}
