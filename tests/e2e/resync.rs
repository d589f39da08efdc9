//! A replica resumes where it left off, whichever side has restarted and however far it lags.

use crate::harness::{Client, Cluster, Node, Signal, Writers, wait_until};

/// Memory holds almost nothing of the log, so resuming has to read the disk.
const NO_BACKLOG: [&str; 2] = ["--repl-backlog-size", "1"];

fn following(master: &Node) -> [String; 2] {
    ["--replicaof".to_owned(), format!("127.0.0.1 {}", master.port())]
}

fn start_replica(master: &Node, args: &[&str]) -> Node {
    let [flag, address] = following(master);
    let replica = Node::start(&[&[&*flag, &address], args].concat());
    wait_until_equal(master, &replica);
    replica
}

fn restart_replica(replica: &mut Node, master: &Node, args: &[&str]) {
    let [flag, address] = following(master);
    replica.start_again(&[&[&*flag, &address], args].concat());
}

/// Writes `count` values of 100 KB, and counts them in the key `count`.
fn write(node: &Node, count: usize) {
    let (mut client, value) = (node.client(), "v".repeat(100_000));
    for index in 0..count {
        assert_eq!(client.call(&["SET", &format!("key:{}", index % 5), &value]), "+OK\r\n");
        client.call(&["INCR", "count"]);
    }
}

#[track_caller]
fn wait_until_equal(master: &Node, replica: &Node) {
    let (mut master, mut replica) = (master.client(), replica.client());
    wait_until("the replica has caught up", || {
        replica.info("master_link_status") == "up"
            && replica.info("master_repl_offset") == master.info("master_repl_offset")
    });
    assert!(master.strings() == replica.strings(), "their data differ");
}

/// The full and the partial syncs that a master has served since it started.
fn syncs(port: u16) -> [u32; 2] {
    ["sync_full", "sync_partial_ok"].map(|it| Client::connect(port).info(it).parse().unwrap())
}

#[test]
fn a_killed_replica_resumes_from_the_masters_file() {
    let master = Node::start(&NO_BACKLOG);
    write(&master, 3);
    let mut replica = start_replica(&master, &[]);
    write(&master, 3);
    replica.stop(Signal::KILL);
    write(&master, 30);
    restart_replica(&mut replica, &master, &[]);
    wait_until_equal(&master, &replica);
    assert_eq!(syncs(master.port()), [1, 1]);
}

#[test]
fn a_replica_resumes_after_its_master_was_killed_twice() {
    let mut master = Node::start(&[]);
    let mut replica = start_replica(&master, &[]);
    write(&master, 3);
    replica.stop(Signal::KILL);
    for _ in 0..2 {
        write(&master, 3);
        master.stop(Signal::KILL);
        master.start_again(&[]);
    }
    restart_replica(&mut replica, &master, &[]);
    write(&master, 3);
    wait_until_equal(&master, &replica);
    assert_eq!(syncs(master.port()), [0, 1]);
}

#[test]
fn with_snapshots_alone_both_sides_resume_after_a_clean_stop() {
    let args = ["--appendonly", "no"];
    let mut master = Node::start(&args);
    let mut replica = start_replica(&master, &args);
    write(&master, 3);
    master.stop(Signal::TERM);
    replica.stop(Signal::TERM);
    master.start_again(&args);
    write(&master, 3);
    restart_replica(&mut replica, &master, &args);
    wait_until_equal(&master, &replica);
    assert_eq!(syncs(master.port()), [0, 1]);
}

#[test]
fn a_lagging_replica_is_fed_from_disk_not_from_memory() {
    for files in [["--appendonly", "no"], ["--auto-aof-rewrite-min-size", "1mb"]] {
        let master = Node::start(&[NO_BACKLOG, files].concat());
        let replica = start_replica(&master, &[]);
        let used = || master.client().info("used_memory").parse::<u64>().unwrap();
        let before = used();
        replica.process.signal(Signal::STOP);
        write(&master, 500);
        wait_until("the 50 MB are out of memory", || used() < before + 15_000_000);
        replica.process.signal(Signal::CONT);
        wait_until_equal(&master, &replica);
        assert_eq!(syncs(master.port()), [1, 0], "{files:?}");
    }
}

#[test]
fn a_chain_of_replicas_resumes_when_its_middle_restarts_or_is_promoted() {
    let master = Node::start(&[]);
    let mut middle = start_replica(&master, &[]);
    let last = start_replica(&middle, &[]);
    write(&master, 3);
    middle.stop(Signal::KILL);
    restart_replica(&mut middle, &master, &[]);
    write(&master, 3);
    wait_until_equal(&master, &last);

    assert_eq!(middle.client().call(&["REPLICAOF", "NO", "ONE"]), "+OK\r\n");
    write(&middle, 3);
    wait_until_equal(&middle, &last);
    assert_eq!(syncs(middle.port())[0], 0);
    assert_eq!(middle.client().call(&["WAITAOF", "1", "1", "0"]), "*2\r\n:1\r\n:1\r\n");
}

#[test]
fn a_full_sync_replaces_the_replicas_files_too() {
    let (master, mut replica) = (Node::start(&[]), Node::start(&[]));
    write(&master, 3);
    replica.client().call(&["SET", "stale", "1"]);
    replica.client().call(&["REPLICAOF", "127.0.0.1", &master.port().to_string()]);
    wait_until_equal(&master, &replica);
    write(&master, 3);
    assert_eq!(master.client().call(&["WAIT", "1", "0"]), ":1\r\n");
    replica.stop(Signal::KILL);
    replica.start_again(&[]);
    assert!(master.client().strings() == replica.client().strings(), "their data differ");
}

#[test]
fn a_killed_member_resumes_from_its_own_file() {
    let cluster = Cluster::start(&["--shards", "1"]);
    let [master, replica] = cluster.shard(0).try_into().unwrap();
    let (writers, killed) = (Writers::start(&cluster), cluster.pid(replica));
    let [full, partial] = syncs(master);
    cluster.signal(replica, Signal::KILL);
    wait_until("it has been restarted", || {
        cluster.pid(replica).is_some_and(|pid| Some(pid) != killed)
    });
    cluster.wait_until_healthy();
    writers.finish(&cluster);
    assert_eq!(syncs(master), [full, partial + 1]);
}
