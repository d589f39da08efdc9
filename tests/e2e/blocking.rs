//! Clients that wait for an element.

use std::time::{Duration, Instant};

use crate::harness::{Client, Cluster, Node, Signal, assert_contains, wait_until};

const FOREVER: &[&str] = &["BLPOP", "q", "0"];

#[track_caller]
fn wait_for_blocked(observer: &mut Client, count: usize) {
    wait_until("that many clients are blocked", || {
        observer.info("blocked_clients") == count.to_string()
    });
}

#[track_caller]
fn next_reply(client: &mut Client) -> String {
    String::from_utf8(client.receive().expect("the connection stays open")).unwrap()
}

fn popped(element: &str) -> String {
    format!("*2\r\n$1\r\nq\r\n${}\r\n{element}\r\n", element.len())
}

#[test]
fn clients_are_served_in_the_order_in_which_they_came() {
    let node = Node::start(&[]);
    let mut producer = node.client();
    let mut workers = [(); 3].map(|()| node.client());
    for (index, worker) in workers.iter_mut().rev().enumerate() {
        worker.send(FOREVER);
        wait_for_blocked(&mut producer, index + 1);
    }
    assert_eq!(producer.call(&["RPUSH", "q", "a", "b", "c", "d"]), ":4\r\n");
    assert_eq!(workers.each_mut().map(next_reply), ["c", "b", "a"].map(popped));
    assert_eq!(producer.call(&["LLEN", "q"]), ":1\r\n");
}

#[test]
fn a_wait_ends_at_its_timeout_and_no_sooner() {
    let node = Node::start(&[]);
    let (mut client, start) = (node.client(), Instant::now());
    assert_eq!(client.call(&["BLPOP", "q", "0.1"]), "*-1\r\n");
    // Deadlines are kept in whole milliseconds.
    assert!(start.elapsed() >= Duration::from_millis(99));
    assert_eq!(client.call(&["RPUSH", "q", "a"]), ":1\r\n");
    assert_eq!(client.call(&["LLEN", "q"]), ":1\r\n");
}

#[test]
fn a_client_that_leaves_while_blocked_takes_no_element() {
    let node = Node::start(&[]);
    let (mut producer, mut leaver) = (node.client(), node.client());
    leaver.send(FOREVER);
    wait_for_blocked(&mut producer, 1);
    // Its departure must be noticed even behind requests that are waiting their turn.
    leaver.send(FOREVER);
    drop(leaver);
    wait_for_blocked(&mut producer, 0);
    assert_eq!(producer.call(&["RPUSH", "q", "a"]), ":1\r\n");
    assert_eq!(producer.call(&["LPOP", "q"]), "$1\r\na\r\n");
}

#[test]
fn a_pipeline_stops_at_a_blocked_request_and_resumes_after_it() {
    let node = Node::start(&[]);
    let (mut producer, mut worker) = (node.client(), node.client());
    worker.send_bytes(b"INCR n\r\nBLPOP q 0\r\nINCR n\r\nBLPOP q 0.01\r\n");
    assert_eq!(next_reply(&mut worker), ":1\r\n");
    worker.send(&["INCR", "n"]);
    assert_eq!(producer.call(&["GET", "n"]), "$1\r\n1\r\n");

    producer.call(&["RPUSH", "q", "a"]);
    let replies = [(); 4].map(|()| next_reply(&mut worker));
    assert_eq!(replies.concat(), popped("a") + ":2\r\n*-1\r\n:3\r\n");
}

#[test]
fn a_master_that_becomes_a_replica_dismisses_its_blocked_clients() {
    let (node, successor) = (Node::start(&[]), Node::start(&[]));
    successor.client().call(&["RPUSH", "q", "a"]);
    let (mut operator, mut worker) = (node.client(), node.client());
    worker.send(FOREVER);
    wait_for_blocked(&mut operator, 1);

    operator.call(&["REPLICAOF", "127.0.0.1", &successor.port().to_string()]);
    assert_contains(&next_reply(&mut worker), "-UNBLOCKED");
    assert_eq!(worker.receive(), None);
    wait_until("the replica has the element", || operator.call(&["LLEN", "q"]) == ":1\r\n");
}

#[test]
fn a_deposed_master_hands_its_blocked_clients_nothing() {
    let cluster = Cluster::start(&["--shards", "1", "--down-after-milliseconds", "1500"]);
    let [master, replica] = cluster.shard(0).try_into().unwrap();
    let [mut late_producer, mut worker] = [master; 2].map(Client::connect);
    worker.send(FOREVER);
    wait_for_blocked(&mut late_producer, 1);

    cluster.signal(master, Signal::STOP);
    wait_until("the replica is promoted", || cluster.shard(0)[0] == replica);
    late_producer.send(&["RPUSH", "q", "never committed"]);
    cluster.signal(master, Signal::CONT);

    let reply = worker.receive().map(|reply| String::from_utf8(reply).unwrap());
    assert!(reply.as_ref().is_none_or(|reply| reply.starts_with('-')), "{reply:?}");
}

#[test]
fn a_sort_that_keeps_to_its_slot_can_feed_a_blocked_client() {
    let cluster = Cluster::start(&["--shards", "1"]);
    let [mut client, mut worker] = [cluster.shard(0)[0]; 2].map(Client::connect);
    worker.send(FOREVER);
    wait_for_blocked(&mut client, 1);
    client.call(&["RPUSH", "{q}ids", "1"]);
    client.call(&["SET", "{q}name:1", "a"]);

    for pattern in ["name:*", "{r}name:*", "{q*}", "*{q}"] {
        assert_contains(&client.call(&["SORT", "{q}ids", "BY", pattern]), "denied in Cluster mode");
    }
    assert_contains(&client.call(&["SORT", "{q}ids", "STORE", "r"]), "-CROSSSLOT");
    assert_eq!(client.call(&["SORT", "{q}ids", "GET", "{q}name:*", "STORE", "q"]), ":1\r\n");
    assert_eq!(next_reply(&mut worker), popped("a"));
}
