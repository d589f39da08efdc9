//! `skerry status` and `skerry check` tell the truth about a cluster.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{
    Client, Cluster, Node, Ports, Process, Signal, address, assert_contains, skerry, wait_until,
};

#[test]
fn status_shows_shards_roles_keys_and_sentinels() {
    let cluster = Cluster::start(&[]);
    assert_eq!(Client::connect(cluster.proxy()).call(&["SET", "foo", "1"]), "+OK\r\n");
    wait_until("both copies of the key are counted", || {
        let nodes = &cluster.status()["shards"][2]["nodes"];
        nodes[0]["keys"] == 1 && nodes[1]["keys"] == 1 && nodes[1]["lag"] == 0
    });

    let status = cluster.status();
    let shard = &status["shards"][2];
    assert_eq!((&shard["name"], &shard["slots"]), (&json!("shard-3"), &json!(["10923-16383"])));
    assert_eq!(shard["nodes"][0]["role"], "master");
    assert_eq!(shard["nodes"][1]["state"], "in-sync");
    assert_eq!(status["sentinels"].as_array().unwrap().len(), 3);

    let text = cluster.operate(&["status"]).success();
    for part in ["shard-1", "0-5460", "master", "replica", "in sync", "leader", "follower"] {
        assert_contains(&text, part);
    }
}

#[test]
fn any_member_can_be_asked() {
    let cluster = Cluster::start(&["--shards", "1"]);
    for port in [cluster.proxy(), cluster.shard(0)[1], cluster.sentinel_leader()] {
        let mut check = skerry(&["check", "--json", "--cluster", &address(port).to_string()]);
        let verdict: Value = serde_json::from_str(&Process::run(&mut check).success()).unwrap();
        assert_eq!(verdict, json!({"healthy": true, "problems": [], "warnings": []}));
    }
}

#[test]
fn check_fails_for_a_silent_member_before_the_sentinels_give_up_on_it() {
    let cluster = Cluster::start(&["--shards", "1"]);
    for (port, role) in cluster.shard(0).into_iter().zip(["master", "replica"]) {
        cluster.signal(port, Signal::STOP);
        let complaint = cluster.operate(&["check"]).failure();
        assert_contains(&complaint, &format!("{role} {} does not answer", address(port)));
        cluster.signal(port, Signal::CONT);
        cluster.wait_until_healthy();
    }
}

#[test]
fn a_shard_with_no_one_to_promote_is_shown_as_down_with_the_reason() {
    let cluster = Cluster::start(&["--shards", "2", "--replicas", "0"]);
    cluster.up.signal(Signal::STOP);
    cluster.signal(cluster.shard(1)[0], Signal::KILL);
    wait_until("status gives a reason", || cluster.status()["shards"][1]["waiting"].is_string());

    let status = cluster.status();
    let reason = status["shards"][1]["waiting"].as_str().unwrap();
    assert_contains(&cluster.operate(&["status"]).success(), reason);
    let complaint = cluster.operate(&["check"]).failure();
    assert_contains(&complaint, "shard-2 is not serving");
    assert!(!complaint.contains("shard-1"), "{complaint}");
}

#[test]
fn an_address_with_no_cluster_behind_it_is_named() {
    let ports = Ports::claim();
    let nowhere = address(ports.first).to_string();
    for command in ["status", "check"] {
        let outcome = Process::run(&mut skerry(&[command, "--cluster", &nowhere]));
        assert_contains(&outcome.failure(), &nowhere);
    }
}

#[test]
fn a_standalone_node_is_told_from_a_cluster_with_or_without_a_secret() {
    let (node, folder) = (Node::start(&[]), TempDir::new().unwrap());
    let entry = address(node.port()).to_string();
    for args in [&["hotkeys"][..], &["backup", "monday"]] {
        let mut command = skerry(args);
        command.args(["--cluster", &entry]).current_dir(&folder);
        assert_contains(&Process::run(&mut command).failure(), "a standalone server");
        assert_contains(&Process::run(command.env_clear()).failure(), "a standalone server");
    }
}
