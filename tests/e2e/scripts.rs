//! Scripts that take long, and scripts among several nodes.

use crate::harness::{Client, Cluster, Node, assert_contains, wait_until};

const SPIN: &str = "while true do end";

fn impatient_node() -> Node {
    Node::start(&["--busy-reply-threshold", "10"])
}

/// Sends a request that does not end, and waits until others are told so.
fn occupy(node: &Node, request: &[&str]) -> Client {
    let mut client = node.client();
    client.send(request);
    wait_until("the node is busy", || node.client().call(&["PING"]).starts_with("-BUSY"));
    client
}

fn next_reply(client: &mut Client) -> String {
    String::from_utf8(client.receive().unwrap()).unwrap()
}

fn library(name: &str, body: &str) -> String {
    format!("#!lua name={name}\nredis.register_function('{name}', function() {body} end)")
}

#[test]
fn a_script_that_has_not_written_can_be_killed_wherever_it_spins() {
    let node = impatient_node();
    for script in [
        SPIN,
        "while true do pcall(function() while true do redis.call('ping') end end) end",
        "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
        "string.find(('a'):rep(1000), ('a*'):rep(30) .. 'b')",
    ] {
        let mut runner = occupy(&node, &["EVAL", script, "0"]);
        let mut killer = node.client();
        assert_contains(&killer.call(&["HELLO", "3"]), "%7");
        assert_contains(&killer.call(&["FUNCTION", "KILL"]), "-BUSY");
        assert_eq!(killer.call(&["SCRIPT", "KILL"]), "+OK\r\n");
        assert_contains(&next_reply(&mut runner), "killed by user");
        assert_eq!(killer.call(&["GET", "key"]), "_\r\n");
        assert_eq!(runner.call(&["EVAL", "return 1", "0"]), ":1\r\n");
    }
}

#[test]
fn only_a_shutdown_ends_a_script_that_has_written() {
    let node = impatient_node();
    let mut runner = occupy(&node, &["EVAL", &format!("redis.call('set', 'a', 1) {SPIN}"), "0"]);
    let mut other = node.client();
    assert_contains(&other.call(&["SCRIPT", "KILL"]), "-UNKILLABLE");
    assert_contains(&other.call(&["SHUTDOWN"]), "-BUSY");
    other.send(&["SHUTDOWN", "NOSAVE"]);
    assert_eq!(runner.receive(), None);
}

#[test]
fn no_part_of_a_transaction_that_met_a_busy_script_runs() {
    let node = impatient_node();
    let [mut early, mut late, mut hasty] = [(); 3].map(|()| node.client());
    for client in [&mut early, &mut hasty] {
        client.call(&["MULTI"]);
        assert_eq!(client.call(&["INCR", "n"]), "+QUEUED\r\n");
    }
    let mut runner = occupy(&node, &["EVAL", SPIN, "0"]);
    assert_eq!(late.call(&["MULTI"]), "+OK\r\n");
    for client in [&mut early, &mut late] {
        assert_contains(&client.call(&["INCR", "n"]), "-BUSY");
    }
    assert_contains(&hasty.call(&["EXEC"]), "-EXECABORT Transaction discarded because of: BUSY");

    node.client().call(&["SCRIPT", "KILL"]);
    next_reply(&mut runner);
    for client in [&mut early, &mut late] {
        assert_eq!(client.call(&["INCR", "n"]), "+QUEUED\r\n");
        assert_contains(&client.call(&["EXEC"]), "-EXECABORT");
    }
    assert_eq!(hasty.call(&["EXISTS", "n"]), ":0\r\n");
}

#[test]
fn a_function_that_spins_can_be_seen_and_stopped() {
    let node = impatient_node();
    let mut client = node.client();
    assert_contains(
        &client.call(&["FUNCTION", "LOAD", &format!("#!lua name=a\n{SPIN}")]),
        "timeout",
    );
    client.call(&["FUNCTION", "LOAD", &library("spin", SPIN)]);

    let mut runner = occupy(&node, &["FCALL", "spin", "0"]);
    assert_contains(&client.call(&["FUNCTION", "STATS"]), "name\r\n$4\r\nspin\r\n");
    assert_eq!(client.call(&["FUNCTION", "KILL"]), "+OK\r\n");
    assert_contains(&next_reply(&mut runner), "killed by user");
}

#[test]
fn a_full_sync_replaces_a_replicas_libraries() {
    let nodes = [Node::start(&[]), Node::start(&[])];
    let [mut master, mut replica] = nodes.each_ref().map(Node::client);
    master.call(&["FUNCTION", "LOAD", &library("kept", "return 1")]);
    replica.call(&["FUNCTION", "LOAD", &library("stale", "return 2")]);

    replica.call(&["REPLICAOF", "127.0.0.1", &nodes[0].port().to_string()]);
    wait_until("the link is up", || replica.info("master_link_status") == "up");
    replica.call(&["REPLICAOF", "NO", "ONE"]);
    assert_eq!(replica.call(&["FCALL", "kept", "0"]), ":1\r\n");
    assert_contains(&replica.call(&["FCALL", "stale", "0"]), "Function not found");
}

#[test]
fn a_script_keeps_to_the_slots_of_its_node() {
    let cluster = Cluster::start(&["--shards", "2"]);
    // `b` and `c` are in two slots of the first shard, and `a` is on the second.
    let mut client = Client::connect(cluster.shard(0)[0]);
    let mut count = |shebang: &str, declared: &str, used: &str| {
        let script = format!("{shebang}\nreturn redis.call('incr', ARGV[1])");
        client.call(&["EVAL", &script, "1", declared, used])
    };

    assert_contains(&count("", "a", "a"), "-MOVED");
    assert_contains(&count("", "b", "a"), "non local key");
    assert_eq!(count("", "b", "c"), ":1\r\n");
    assert_contains(&count("#!lua", "b", "c"), "do not hash to the same slot");
    assert_eq!(count("#!lua flags=allow-cross-slot-keys", "b", "c"), ":2\r\n");
    assert_contains(&count("#!lua flags=no-cluster", "b", "b"), "'no-cluster' flag");
}
