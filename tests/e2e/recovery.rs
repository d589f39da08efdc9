//! What a shard does when it has lost more than its master.
//!
//! Freezing `up` keeps a killed process dead.

use std::fs;

use crate::harness::{
    Client, Cluster, Node, Signal, address, assert_contains, wait_for, wait_until,
};

const OK: &str = "+OK\r\n";

fn start(args: &[&str]) -> (Cluster, u16, u16) {
    let cluster = Cluster::start(&[&["--shards", "1"], args].concat());
    let [master, replica] = cluster.shard(0).try_into().unwrap();
    assert_eq!(Client::connect(master).call(&["SET", "key", "value"]), OK);
    (cluster, master, replica)
}

/// Kills the members together, so that none learns of another's death.
fn kill(cluster: &Cluster, ports: &[u16]) {
    cluster.up.signal(Signal::STOP);
    ports.iter().for_each(|&port| cluster.signal(port, Signal::STOP));
    ports.iter().for_each(|&port| cluster.signal(port, Signal::KILL));
}

fn wait_for_reply(port: u16, command: &[&str], expected: &str) {
    wait_until(&format!("{command:?} gets {expected:?}"), || {
        Client::ask(port, command).is_some_and(|reply| reply.starts_with(expected))
    });
}

#[test]
fn a_master_that_comes_back_wiped_loses_to_its_replica_and_is_refilled() {
    for whole_folder in [false, true] {
        let (cluster, master, replica) = start(&[]);
        kill(&cluster, &[master, replica]);
        let folder = cluster.folder_of(master);
        fs::remove_dir_all(if whole_folder { folder } else { folder.join("skerry-aof") }).unwrap();
        cluster.up.signal(Signal::CONT);

        wait_for_reply(replica, &["GET", "key"], "$5\r\nvalue");
        cluster.wait_until_healthy();
        assert_eq!(cluster.shard(0), [replica, master]);
        assert_eq!(Client::connect(master).strings().len(), 1);
    }
}

#[test]
fn with_no_safe_candidate_the_shard_waits_until_it_is_forced() {
    let (cluster, master, replica) = start(&[]);
    kill(&cluster, &[replica]);
    assert_eq!(Client::connect(master).call(&["SET", "alone", "1"]), OK);
    kill(&cluster, &[master]);
    fs::remove_dir_all(cluster.folder_of(master).join("skerry-aof")).unwrap();
    cluster.up.signal(Signal::CONT);

    wait_until("status says why", || {
        cluster.operate(&["status"]).stdout.contains("may lack acknowledged writes")
            || cluster.operate(&["status"]).stdout.contains("without its log")
    });
    assert_contains(&cluster.operate(&["failover", "shard-1"]).failure(), "--force");
    assert_contains(&cluster.operate(&["failover", "shard-1", "--force"]).failure(), "--yes");
    let to = address(replica).to_string();
    wait_for("it is forced", || {
        cluster
            .operate(&["failover", "shard-1", "--force", "--yes", "--to", &to])
            .status
            .success()
            .then_some(())
    });
    wait_for_reply(replica, &["GET", "key"], "$5\r\nvalue");
    cluster.wait_until_healthy();
}

#[test]
fn with_no_files_a_master_that_restarts_does_not_empty_its_replica() {
    let (cluster, master, replica) = start(&["--appendonly", "no", "--save", ""]);
    cluster.signal(replica, Signal::STOP);
    cluster.signal(master, Signal::KILL);
    wait_for_reply(master, &["GET", "key"], "-CLUSTERDOWN");
    cluster.signal(replica, Signal::CONT);
    wait_for_reply(replica, &["GET", "key"], "$5\r\nvalue");
}

#[test]
fn min_replicas_to_write_refuses_a_lone_master() {
    let (cluster, master, replica) = start(&[]);
    let mut client = Client::connect(master);
    assert_eq!(client.call(&["CONFIG", "SET", "min-replicas-to-write", "1"]), OK);
    assert_eq!(client.call(&["SET", "key", "value"]), OK);
    kill(&cluster, &[replica]);
    wait_for_reply(master, &["SET", "key", "value"], "-NOREPLICAS ");
    assert_contains(
        &client.call(&["EVAL", "return redis.call('DEL', KEYS[1])", "1", "key"]),
        "NOREPLICAS",
    );
    assert_eq!(client.call(&["GET", "key"]), "$5\r\nvalue\r\n");
    cluster.up.signal(Signal::CONT);
    wait_for_reply(master, &["SET", "key", "value"], OK);
}

#[test]
fn with_asynchronous_replicas_a_master_waits_for_none() {
    let (cluster, master, replica) =
        start(&["--replica-ack", "async", "--down-after-milliseconds", "600000"]);
    cluster.signal(replica, Signal::STOP);
    let mut client = Client::connect(master);
    assert_eq!(client.call(&["SET", "key", "newer"]), OK);
    assert_eq!(client.call(&["GET", "key"]), "$5\r\nnewer\r\n");
}

#[test]
fn parallel_syncs_bounds_the_replicas_that_load_at_once() {
    let master = Node::start(&[]);
    let mut stuck = master.client();
    assert_eq!(stuck.call(&["REPLCONF", "capa", "eof"]), OK);
    assert_contains(&stuck.call(&["PSYNC", "?", "-1"]), "+FULLRESYNC");
    let replica = Node::start(&["--replicaof", &format!("127.0.0.1 {}", master.port())]);
    let mut client = master.client();
    wait_until("it has asked", || {
        client.call(&["INFO", "commandstats"]).contains("cmdstat_psync:calls=2")
    });
    assert_eq!(client.info("sync_full"), "1");

    assert_eq!(client.call(&["CONFIG", "SET", "parallel-syncs", "2"]), OK);
    wait_until("it has synced", || replica.client().info("master_link_status") == "up");
}
