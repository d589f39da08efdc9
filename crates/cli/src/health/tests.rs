use skerry_net::cluster::NodeReport;
use skerry_protocol::{
    Attempt, Incarnation, Member, MigrationState, Node, Offset, SlotRange, Topology, Version,
};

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

#[test]
fn every_complaint_comes_with_what_to_do() {
    let verdict = verdict_after(|status| {
        status.topology.nodes.values_mut().for_each(|node| node.down = true);
        status.waiting.insert("one".to_owned(), "no candidate".to_owned());
        status.sentinels[0].reachable = false;
    });
    let complaints = verdict.problems.iter().chain(&verdict.warnings);
    let commands = complaints.map(|it| verdict.remedies[it].split('`').nth(1).unwrap());
    assert_eq!(
        Vec::from_iter(commands),
        ["skerry failover one --force", "skerry remove-node r:1", "skerry remove-sentinel s:1"]
    );
}

#[test]
fn status_draws_the_slots_and_the_progress_of_a_migration() {
    let mut status = healthy();
    let attempt = Attempt { migration: 4, number: 1 };
    let (slots, from, to) = ("0-99".parse().unwrap(), "one".into(), "two".into());
    let (state, epochs) = (MigrationState::Running, Default::default());
    let migration = Migration { attempt, slots, from, to, state, epochs, setback: None };
    status.topology.migrations.push(migration);
    status.topology.shards[0].slots = "0-1100".parse::<SlotSet>().unwrap().ranges();
    status.reports.get_mut(&MASTER.node).unwrap().transfer =
        Some(Transfer { attempt, keys: 2000, keys_sent: 500, bytes_sent: 1024 });
    let text = crate::status::describe_health(&Health::judge(&status, &Failures::new()));
    for part in ["[##+.............................]", "25% of 2,000 keys, 1.00 KiB sent"] {
        assert!(text.contains(part), "{text}");
    }
}
