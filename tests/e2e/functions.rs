//! A function library is set once for a whole cluster.

use std::os::unix::fs::PermissionsExt;

use crate::harness::{Client, Cluster, Signal, assert_contains, wait_until};

fn library(result: u32) -> String {
    format!("#!lua name=lib\nredis.register_function('f', function() return {result} end)")
}

/// Waits until each node of the first two shards has `code`, or no library.
#[track_caller]
fn wait_for_everywhere(cluster: &Cluster, code: Option<&str>) {
    for port in [cluster.shard(0), cluster.shard(1)].concat() {
        wait_until("a node has the library", || {
            Client::ask(port, &["FUNCTION", "LIST", "WITHCODE"])
                .is_some_and(|listed| code.map_or(listed == "*0\r\n", |code| listed.contains(code)))
        });
    }
}

#[test]
fn a_change_on_one_master_reaches_every_node_and_may_be_repeated_on_the_others() {
    let cluster = Cluster::start(&["--shards", "2"]);
    let [mut first, mut second] = [0, 1].map(|shard| Client::connect(cluster.shard(shard)[0]));
    cluster.wait_until_healthy();
    let syncs = [first.info("sync_full"), second.info("sync_full")];
    let load = ["FUNCTION", "LOAD", &library(1)];
    assert_contains(&first.call(&load), "$3\r\nlib");
    wait_for_everywhere(&cluster, Some(&library(1)));
    assert_contains(&second.call(&load), "$3\r\nlib");
    assert_contains(&second.call(&load), "already exists");

    assert_eq!(second.say("FUNCTION DELETE lib"), "OK");
    wait_for_everywhere(&cluster, None);
    assert_eq!(first.say("FUNCTION DELETE lib"), "OK");
    assert_contains(&first.say("FUNCTION DELETE lib"), "Library not found");

    let huge = format!("{}\n--{}", library(1), "x".repeat(1 << 20));
    assert_contains(&first.call(&["FUNCTION", "LOAD", &huge]), "libraries 1 MiB");
    // A replica that could not apply any of this would have synced in full again.
    wait_for_everywhere(&cluster, None);
    cluster.wait_until_healthy();
    assert_eq!([first.info("sync_full"), second.info("sync_full")], syncs);
}

#[test]
fn a_shard_that_was_down_catches_up() {
    let cluster = Cluster::start(&["--shards", "2", "--replicas", "0"]);
    let (mut first, second) = (Client::connect(cluster.shard(0)[0]), cluster.shard(1)[0]);
    first.call(&["FUNCTION", "LOAD", &library(1)]);
    wait_for_everywhere(&cluster, Some(&library(1)));
    cluster.signal(second, Signal::KILL);
    assert_contains(&first.call(&["FUNCTION", "LOAD", "REPLACE", &library(2)]), "lib");
    wait_for_everywhere(&cluster, Some(&library(2)));
}

#[test]
fn a_change_is_judged_by_the_newest_catalog() {
    let cluster = Cluster::start(&["--shards", "2", "--replicas", "0"]);
    let [mut first, mut second] = [0, 1].map(|shard| Client::connect(cluster.shard(shard)[0]));
    let mut proxied = Client::connect(cluster.proxy());
    for round in 0..10 {
        assert_eq!(proxied.pipeline(&["ACL SETUSER ann on", "ACL DELUSER ann"]), ["OK", "1"]);
        assert_contains(&first.call(&["FUNCTION", "LOAD", "REPLACE", &library(round)]), "lib");
        assert_eq!(second.say("FUNCTION FLUSH"), "OK");
        wait_for_everywhere(&cluster, None);
    }
    let store = cluster.folder_of(cluster.sentinel_leader()).join("sentinel.redb");
    assert_eq!(store.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}
