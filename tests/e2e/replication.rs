//! Replicas hold what their master holds, and a broken link costs no second copy.

use crate::harness::{Client, Cluster, Node, Writers, wait_until};

/// How many full and how many partial synchronizations a master has served.
fn syncs(master: &mut Client) -> [u64; 2] {
    ["sync_full", "sync_partial_ok"].map(|field| master.info(field).parse().unwrap())
}

#[test]
fn a_broken_link_in_a_cluster_is_mended_by_a_partial_resync() {
    // With this much patience, writes go on only if the replica gets back in without being dropped.
    let cluster = Cluster::start(&["--shards", "1", "--down-after-milliseconds", "600000"]);
    let [mut master, mut replica] = [0, 1].map(|node| Client::connect(cluster.shard(0)[node]));
    let writers = Writers::start(&cluster);
    let [full, partial] = syncs(&mut master);

    assert_eq!(master.call(&["CLIENT", "KILL", "TYPE", "replica"]), ":1\r\n");
    wait_until("the replica reconnects", || syncs(&mut master) != [full, partial]);
    cluster.wait_until_healthy();
    writers.wait_for_progress();

    writers.finish(&cluster);
    assert_eq!(syncs(&mut master), [full, partial + 1]);
    assert!(replica.strings() == master.strings(), "their data differ");
}

#[test]
fn a_standalone_replica_copies_once_and_then_only_catches_up() {
    let nodes = [Node::start(&[]), Node::start(&[])];
    let [mut master, mut replica] = nodes.each_ref().map(Node::client);
    assert_eq!(master.call(&["SET", "before", "1"]), "+OK\r\n");
    let port = nodes[0].port().to_string();
    assert_eq!(replica.call(&["REPLICAOF", "127.0.0.1", &port]), "+OK\r\n");
    wait_until("the link is up", || replica.info("master_link_status") == "up");

    assert_eq!(master.call(&["CLIENT", "KILL", "TYPE", "replica"]), ":1\r\n");
    assert_eq!(master.call(&["SET", "during", "2"]), "+OK\r\n");
    assert_eq!(master.call(&["WAIT", "1", "0"]), ":1\r\n");

    assert_eq!(syncs(&mut master), [1, 1]);
    assert_eq!(replica.call(&["MGET", "before", "during"]), "*2\r\n$1\r\n1\r\n$1\r\n2\r\n");
}
