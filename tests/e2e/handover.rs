//! A planned failover loses nothing, and leaves no client in doubt.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::harness::{Client, Cluster, Signal, Writers, address, assert_contains, wait_until};

const OK: &str = "+OK\r\n";

/// Counts up on whichever node is the master, while `fail_over` runs. Every reply is either the
/// next number or a redirection.
fn count_through(cluster: &Cluster, fail_over: impl FnOnce()) {
    let (mut client, is_over) = (Client::connect(cluster.shard(0)[0]), AtomicBool::new(false));
    client.call(&["DEL", "count"]);
    thread::scope(|threads| {
        threads.spawn(|| {
            let mut count = 0;
            while !is_over.load(Ordering::Relaxed) {
                let reply = client.call(&["INCR", "count"]);
                if let Some(moved) = reply.strip_prefix("-MOVED ") {
                    client =
                        Client::connect(moved.trim().rsplit_once(':').unwrap().1.parse().unwrap());
                } else {
                    count += 1;
                    assert_eq!(reply, format!(":{count}\r\n"));
                }
            }
        });
        let _stop = Finally(|| is_over.store(true, Ordering::Relaxed));
        fail_over();
    });
}

struct Finally<F: Fn()>(F);

impl<F: Fn()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

#[test]
fn an_operator_or_a_replica_can_ask_for_one() {
    let cluster = Cluster::start(&["--shards", "1"]);
    let [first, second] = cluster.shard(0).try_into().unwrap();
    count_through(&cluster, || {
        for _ in 0..3 {
            let report = cluster.operate(&["failover", "shard-1"]).success();
            assert_contains(&report, &format!("{} is the master of shard-1", address(second)));
            cluster.wait_until_healthy();
            assert_eq!(Client::connect(first).call(&["CLUSTER", "FAILOVER"]), OK);
            assert_eq!(Client::connect(first).info("role"), "master");
            cluster.wait_until_healthy();
        }
    });
    assert_eq!(Client::connect(second).info("sync_full"), "0");
    assert_contains(&Client::connect(first).call(&["CLUSTER", "FAILOVER"]), "to a replica");
}

#[test]
fn a_master_that_is_asked_to_stop_hands_over_first() {
    let cluster = Cluster::start(&["--shards", "1"]);
    let ([master, replica], writers) =
        (cluster.shard(0).try_into().unwrap(), Writers::start(&cluster));
    cluster.signal(master, Signal::TERM);
    wait_until("the replica is promoted", || cluster.shard(0)[0] == replica);
    writers.wait_for_progress();
    writers.finish(&cluster);
    let log = cluster.folder_of(master).with_extension("log");
    wait_until("it says so", || {
        std::fs::read_to_string(&log).unwrap().contains("handed the shard over")
    });
}

#[test]
fn one_that_cannot_be_done_is_refused_with_the_reason() {
    let cluster = Cluster::start(&["--shards", "1", "--replicas", "0"]);
    assert_contains(&cluster.operate(&["failover", "shard-9"]).failure(), "only shard-1");
    assert_contains(&cluster.operate(&["failover", "shard-1"]).failure(), "no in-sync replica");
    assert_contains(&cluster.operate(&["failover", "shard-1", "--force"]).failure(), "first");
    assert_contains(
        &cluster.operate(&["failover", "shard-1", "--to", "a:1"]).failure(),
        "no node is at a:1",
    );
}

#[test]
fn replica_priority_chooses_the_successor() {
    let cluster = Cluster::start(&["--shards", "1", "--replicas", "3"]);
    let [master, never, usual, first] = cluster.shard(0).try_into().unwrap();
    for (port, priority) in [(master, "0"), (never, "0"), (first, "1")] {
        assert_eq!(
            Client::connect(port).call(&["CONFIG", "SET", "replica-priority", priority]),
            OK
        );
    }
    cluster.operate(&["failover", "shard-1"]).success();
    assert_eq!(cluster.shard(0)[0], first);
    cluster.wait_until_healthy();
    cluster.signal(first, Signal::KILL);
    wait_until("the willing replica is promoted", || cluster.shard(0)[0] == usual);
}

#[test]
fn a_client_of_an_unsharded_group_is_not_left_reading_from_a_replica() {
    let cluster = Cluster::start(&["--unsharded"]);
    let mut pooled = Client::connect(cluster.shard(0)[0]);
    assert_eq!(pooled.call(&["SET", "key", "old"]), OK);
    cluster.operate(&["failover", "mymaster"]).success();
    cluster.wait_until_healthy();
    assert_contains(&pooled.call(&["GET", "key"]), "-READONLY");
    assert_eq!(pooled.receive(), None);
}

#[test]
fn a_master_whose_engine_has_stalled_hands_over() {
    let cluster = Cluster::start(&["--shards", "1", "--engine-stall-timeout", "3"]);
    let [master, replica] = cluster.shard(0).try_into().unwrap();
    let mut client = Client::connect(master);
    client.send(&["EVAL", "while true do end", "0"]);
    wait_until("the replica is promoted", || cluster.shard(0)[0] == replica);
    cluster.signal(master, Signal::KILL);
}
