//! No single failure loses an acknowledged write, or stops writes for long.
//!
//! Freezing `up` keeps a killed process dead, so that its return cannot be what frees the writers.

use crate::harness::{Client, Cluster, Signal, Writers, assert_contains, wait_until};

fn pair(cluster: &Cluster) -> [u16; 2] {
    cluster.shard(0).try_into().unwrap()
}

#[track_caller]
fn wait_for_promotion(cluster: &Cluster, replica: u16) {
    wait_until("the replica is promoted", || cluster.shard(0)[0] == replica);
}

#[track_caller]
fn assert_follows(replica: u16, master: u16) {
    let mut client = Client::connect(replica);
    assert_contains(&client.call(&["ROLE"]), &format!("slave\r\n$9\r\n127.0.0.1\r\n:{master}\r\n"));
    assert!(client.strings() == Client::connect(master).strings(), "their data differ");
}

#[test]
fn a_killed_master_loses_nothing_and_returns_as_a_replica() {
    let cluster = Cluster::start(&[]);
    let [master, replica] = pair(&cluster);
    let writers = Writers::start(&cluster);

    cluster.up.signal(Signal::STOP);
    cluster.signal(master, Signal::KILL);
    wait_for_promotion(&cluster, replica);
    writers.wait_for_progress();
    cluster.up.signal(Signal::CONT);
    cluster.wait_until_healthy();
    writers.wait_for_progress();

    writers.finish(&cluster);
    assert_follows(master, replica);
}

#[test]
fn a_frozen_master_loses_nothing_and_answers_nothing_on_waking() {
    let cluster = Cluster::start(&["--shards", "1", "--down-after-milliseconds", "1500"]);
    let [master, replica] = pair(&cluster);
    let writers = Writers::start(&cluster);
    let (mut late_writer, mut late_reader) = (Client::connect(master), Client::connect(master));
    assert_eq!(late_writer.call(&["SET", "contested", "old"]), "+OK\r\n");

    assert_eq!(late_reader.call(&["GET", "contested"]), "$3\r\nold\r\n");

    cluster.signal(master, Signal::STOP);
    wait_for_promotion(&cluster, replica);
    writers.wait_for_progress();
    assert_eq!(Client::connect(replica).call(&["SET", "contested", "new"]), "+OK\r\n");
    late_reader.send(&["GET", "contested"]);
    late_writer.send(&["SET", "contested", "late"]);
    cluster.signal(master, Signal::CONT);

    for mut late in [late_reader, late_writer] {
        let reply = late.receive().map(|reply| String::from_utf8(reply).unwrap());
        assert!(reply.as_ref().is_none_or(|reply| reply.starts_with('-')), "{reply:?}");
    }
    cluster.wait_until_healthy();
    writers.wait_for_progress();
    writers.finish(&cluster);
    assert_eq!(Client::connect(replica).call(&["GET", "contested"]), "$3\r\nnew\r\n");
    assert_follows(master, replica);
}

#[test]
fn a_killed_replica_does_not_stop_writes_and_catches_up() {
    let cluster = Cluster::start(&["--shards", "1"]);
    let [master, replica] = pair(&cluster);
    let writers = Writers::start(&cluster);

    cluster.up.signal(Signal::STOP);
    cluster.signal(replica, Signal::KILL);
    writers.wait_for_progress();
    cluster.up.signal(Signal::CONT);
    cluster.wait_until_healthy();

    writers.finish(&cluster);
    assert_follows(replica, master);
}

#[test]
fn two_sentinels_carry_on_after_their_leader_is_killed() {
    let cluster = Cluster::start(&["--shards", "1"]);
    let [master, replica] = pair(&cluster);
    let writers = Writers::start(&cluster);

    cluster.up.signal(Signal::STOP);
    cluster.signal(cluster.sentinel_leader(), Signal::KILL);
    writers.wait_for_progress();
    cluster.signal(master, Signal::KILL);
    wait_for_promotion(&cluster, replica);
    writers.wait_for_progress();

    writers.finish(&cluster);
}

#[test]
fn a_second_replica_follows_the_new_master_without_leaving_the_set() {
    // With this much patience, the new master would wait for a replica that it kept out.
    let flags = ["--shards", "1", "--replicas", "2", "--down-after-milliseconds", "600000"];
    let cluster = Cluster::start(&flags);
    let (master, writers) = (cluster.shard(0)[0], Writers::start(&cluster));

    cluster.signal(master, Signal::KILL);
    wait_until("a replica is promoted", || cluster.shard(0)[0] != master);
    writers.wait_for_progress();
    cluster.wait_until_healthy();

    writers.finish(&cluster);
    let nodes = cluster.shard(0);
    nodes[1..].iter().for_each(|&replica| assert_follows(replica, nodes[0]));
}
