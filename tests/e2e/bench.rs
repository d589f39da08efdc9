//! `skerry bench` counts what the servers did, keeps to its own keys, and never hangs.

use std::process::Command;

use serde_json::Value;

use crate::harness::{
    Client, Cluster, Node, Ports, Process, Signal, address, assert_contains, skerry, wait_until,
};

const BRIEFLY: [&str; 2] = ["--duration", "0.1"];

fn bench(port: u16, args: &[&str]) -> Command {
    let mut command = skerry(&["bench", "--cluster", &address(port).to_string()]);
    command.args(["--keys", "300", "--connections", "6", "--warmup", "0"]).args(args);
    command
}

#[track_caller]
fn report(port: u16, args: &[&str]) -> Value {
    let output = Process::run(bench(port, args).args(BRIEFLY).arg("--json")).success();
    serde_json::from_str(&output).unwrap()
}

/// The sum of all the counters that a server holds.
fn total(port: u16) -> u64 {
    let count = |reply: &String| reply.lines().nth(1).unwrap().parse::<u64>().unwrap();
    Client::connect(port).strings().values().map(count).sum()
}

#[test]
fn the_operations_reported_are_the_operations_performed() {
    let node = Node::start(&[]);
    let report = report(node.port(), &["--command", "INCR {key}", "-P", "7", "--threads", "2"]);
    assert_ne!(report["operations"], 0);
    assert_eq!(report["operations"], total(node.port()));
    assert!(report["latency_us"]["p50"].as_f64().unwrap() > 0.0);
    assert_eq!(report["server_cpu"]["processes"], 1);
}

#[test]
fn a_transaction_counts_as_one_operation() {
    let node = Node::start(&[]);
    let steps = ["--multi", "--command", "INCR {tag}:a", "--command", "INCR {tag}:b", "-P", "3"];
    let operations = report(node.port(), &steps)["operations"].as_u64().unwrap();
    assert_ne!(operations, 0);
    assert_eq!(2 * operations, total(node.port()));
}

#[test]
fn presets_find_their_keys_and_leave_other_keys_alone() {
    let node = Node::start(&[]);
    node.client().call(&["SET", "precious", "1"]);
    for preset in ["get", "incr", "mget", "set-ex", "mixed"] {
        let report = report(node.port(), &[preset, "--resp3"]);
        assert_eq!(report["misses"], 0, "{preset}");
    }

    let mut strings = node.client().strings();
    assert_eq!(strings.remove("precious").unwrap(), "$1\r\n1\r\n");
    assert_eq!(strings.len(), 3 * 300);
    assert!(strings.keys().all(|key| key.starts_with("bench:") && key.len() == 16));
}

#[test]
fn each_master_of_a_cluster_gets_its_own_keys_and_replicas_are_measured_too() {
    let cluster = Cluster::start(&[]);
    let masters = [0, 1, 2].map(|shard| cluster.shard(shard)[0]);
    let report = report(masters[0], &["--command", "INCR {key}", "--pipeline", "4"]);

    assert_eq!(report["masters"], 3);
    assert_eq!(report["server_cpu"]["processes"], 6);
    let totals = masters.map(total);
    assert!(!totals.contains(&0), "{totals:?}");
    assert_eq!(report["operations"], totals.iter().sum::<u64>());
}

#[test]
fn a_key_that_the_template_spells_goes_to_its_own_master() {
    let cluster = Cluster::start(&[]);
    let masters = [0, 1, 2].map(|shard| cluster.shard(shard)[0]);
    let mut operations = 0;
    for args in [
        &["--command", "INCR hits"][..],
        &["--command", "INCR hits", "--multi"],
        &["--command", "INCR hits", "--command", "INCR of:{key}", "--pipeline", "4"],
    ] {
        let done = report(masters[0], args)["operations"].as_u64().unwrap();
        assert_ne!(done, 0, "{args:?}");
        operations += done;
    }
    assert_eq!(operations, masters.map(total).iter().sum::<u64>());
}

#[test]
fn pipelines_larger_than_the_socket_buffers_get_through() {
    let node = Node::start(&[]);
    let echo = ["--command", "ECHO {value}", "--value-size", "300000", "--pipeline", "50"];
    let operations = report(node.port(), &echo)["operations"].as_u64().unwrap();
    assert!(operations > 0 && operations.is_multiple_of(50), "{operations}");
}

#[test]
fn error_replies_are_shown_and_are_not_counted_as_work() {
    let node = Node::start(&[]);
    let args = ["--preload", "SET {key} text", "--command", "INCR {key}", "--json"];
    let outcome = Process::run(bench(node.port(), &args).args(BRIEFLY));

    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!(report["operations"], 0);
    assert_ne!(report["errors"], 0);
    assert_contains(&outcome.failure(), "such as: ERR value is not an integer");
}

#[test]
fn a_server_that_dies_or_stalls_ends_the_run_with_its_address() {
    for (signal, timeout, before, after) in [
        (Signal::KILL, "600", "lost a connection to ", ""),
        (Signal::STOP, "2", "", " did not answer within 2s"),
    ] {
        let node = Node::start(&[]);
        let args = ["--command", "INCR {key}", "--duration", "600", "--timeout", timeout];
        let mut run = Process::start(&mut bench(node.port(), &args));
        wait_until("the load arrives", || node.client().call(&["DBSIZE"]) != ":0\r\n");

        node.process.signal(signal);
        let complaint = run.wait().failure();
        assert_contains(&complaint, &format!("{before}{}{after}", address(node.port())));
    }
}

#[test]
fn an_absent_server_is_named() {
    let ports = Ports::claim();
    let complaint = Process::run(&mut bench(ports.first, &[])).failure();
    assert_contains(&complaint, &format!("cannot connect to {}", address(ports.first)));
}
