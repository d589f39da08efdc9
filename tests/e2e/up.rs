//! `skerry up` starts a whole cluster, keeps it running, and takes all of it down again.

use std::fs;
use std::net::TcpListener;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::harness::{
    Client, Cluster, Outcome, Ports, Process, Signal, address, assert_contains, skerry, wait_until,
};

fn run_up(folder: &TempDir, args: &[&str]) -> Outcome {
    Process::run(skerry(&["up"]).args(args).arg("--dir").arg(folder.path()))
}

#[test]
fn ready_means_that_everything_serves() {
    let cluster = Cluster::start(&["--repl-backlog-size", "2mb"]);
    let mut proxy = Client::connect(cluster.proxy());
    for key in ["a", "b", "c"] {
        assert_eq!(proxy.call(&["INCR", key]), ":1\r\n");
    }
    cluster.operate(&["check"]).success();

    let first = cluster.proxy();
    for port in (first..=first + 6).chain(first + 101..=first + 103) {
        assert_contains(&cluster.up.stdout(), &address(port).to_string());
    }
    assert_eq!(cluster.shard(0), [first + 1, first + 4]);
    let setting = Client::connect(first + 6).call(&["CONFIG", "GET", "repl-backlog-size"]);
    assert_contains(&setting, "2097152");
}

#[test]
fn an_unsharded_group_takes_keys_of_any_slots_together() {
    let cluster = Cluster::start(&["--unsharded", "--replicas", "2"]);
    assert_eq!(cluster.status()["shards"][0]["name"], "mymaster");
    let nodes = cluster.shard(0);
    assert_eq!(nodes.len(), 3);
    assert_eq!(Client::connect(nodes[0]).call(&["MSET", "a", "1", "b", "2"]), "+OK\r\n");
    assert_eq!(Client::connect(cluster.proxy()).call(&["GET", "b"]), "$1\r\n2\r\n");
}

#[test]
fn a_dead_process_is_restarted_after_two_seconds() {
    let cluster = Cluster::start(&["--shards", "1"]);
    let victims = [cluster.proxy(), cluster.sentinel_leader()];
    let before = victims.map(|port| cluster.pid(port));
    let killed_at = Instant::now();
    victims.iter().for_each(|&port| cluster.signal(port, Signal::KILL));

    for (port, before) in victims.into_iter().zip(before) {
        wait_until("it runs again", || cluster.pid(port).is_some_and(|pid| Some(pid) != before));
        assert!(killed_at.elapsed() >= Duration::from_secs(2));
    }
    wait_until("every sentinel is back", || cluster.status()["warnings"][0].is_null());
    assert_eq!(Client::connect(cluster.proxy()).call(&["INCR", "a"]), ":1\r\n");
}

#[test]
fn a_request_to_stop_ends_every_process_first() {
    for signal in [Signal::INT, Signal::TERM] {
        let mut cluster = Cluster::start(&["--shards", "1"]);
        cluster.signal(cluster.shard(0)[1], Signal::STOP);
        cluster.up.signal(signal);
        let output = cluster.up.wait().success();
        assert!(output.ends_with("stopping\nstopped\n"), "{output}");
        assert!(cluster.ports.are_free());
        assert_eq!(cluster.pid(cluster.proxy()), None);
    }
}

#[test]
fn no_process_outlives_a_killed_up() {
    let cluster = Cluster::start(&["--shards", "1"]);
    cluster.up.signal(Signal::KILL);
    wait_until("every process has gone", || cluster.ports.are_free());
}

#[test]
fn a_second_start_finds_the_same_cluster_and_refuses_another_layout() {
    let mut cluster = Cluster::start(&["--shards", "2"]);
    let before = cluster.status();
    cluster.up.signal(Signal::TERM);
    cluster.up.wait().success();

    let complaint = run_up(&cluster.folder, &["--shards", "3"]).failure();
    assert_contains(&complaint, "--shards 2");
    assert_contains(&complaint, cluster.folder.path().to_str().unwrap());

    cluster.start_again();
    let after = cluster.status();
    assert_eq!(after["cluster"], before["cluster"]);
    assert_eq!(after["shards"][1]["slots"], before["shards"][1]["slots"]);
    assert_eq!(Client::connect(cluster.proxy()).call(&["SET", "a", "1"]), "+OK\r\n");
}

#[test]
fn a_child_that_cannot_start_stops_everything_with_its_own_message() {
    let (ports, folder) = (Ports::claim(), TempDir::new().unwrap());
    fs::write(folder.path().join("node-2"), "a file where a folder belongs").unwrap();
    let complaint = run_up(&folder, &["--port", &ports.first.to_string()]).failure();
    assert_contains(&complaint, "node-2 did not start");
    assert_contains(&complaint, "cannot write to the data folder");
    assert!(ports.are_free());
}

#[test]
fn a_busy_grpc_port_is_found_before_the_folder_is_tied_to_it() {
    let (ports, folder) = (Ports::claim(), TempDir::new().unwrap());
    let busy = address(ports.first + 10_102);
    let _squatter = TcpListener::bind(busy).unwrap();
    let complaint = run_up(&folder, &["--port", &ports.first.to_string()]).failure();
    assert_contains(&complaint, &format!("cannot listen on {busy}"));
    assert!(!folder.path().join("layout.json").exists());
}

#[test]
fn a_setting_that_up_decides_is_refused() {
    let (ports, folder) = (Ports::claim(), TempDir::new().unwrap());
    let args = ["--port", &ports.first.to_string(), "--cluster-enabled", "no"];
    assert_contains(&run_up(&folder, &args).failure(), "`cluster-enabled` on the command line");
}
