//! One node, on the wire: pipelines, bad input, and the commands that concern the process.

use std::collections::BTreeSet;
use std::thread;

use crate::harness::{Node, assert_contains, wait_until};

#[test]
fn malformed_input_gets_its_error_after_the_earlier_replies_and_then_a_hang_up() {
    let node = Node::start(&[]);
    let mut client = node.client();
    client.send_bytes(b"SET a 1\r\n*1\r\n$-5\r\nSET a 2\r\n");

    assert_eq!(client.receive().unwrap(), b"+OK\r\n");
    assert_eq!(client.receive().unwrap(), b"-ERR Protocol error: invalid bulk length\r\n");
    assert_eq!(client.receive(), None);
    assert_eq!(node.client().call(&["GET", "a"]), "$1\r\n1\r\n");
}

#[test]
fn declared_lengths_take_no_memory() {
    let node = Node::start(&[]);
    let mut clients: Vec<_> = (0..20).map(|_| node.client()).collect();
    for client in &mut clients {
        client.send_bytes(b"PING\r\n*2000000000\r\n$500000000\r\nabc");
        assert_eq!(client.receive().unwrap(), b"+PONG\r\n");
    }
    let used: u64 = node.client().info("used_memory").parse().unwrap();
    assert!(used < 50 << 20, "{used} bytes are in use");
}

#[test]
fn a_client_may_send_a_long_pipeline_before_it_reads_anything() {
    let node = Node::start(&[]);
    let (mut client, value) = (node.client(), "v".repeat(100_000));
    // Far more, in both directions, than sockets and the node's output buffer hold.
    for _ in 0..600 {
        client.send(&["ECHO", &value]);
    }
    for _ in 0..600 {
        assert_eq!(client.receive().unwrap().len(), value.len() + 11);
    }
}

#[test]
fn commands_are_atomic_across_io_threads() {
    let node = Node::start(&["--io-threads", "3"]);
    thread::scope(|scope| {
        for mut client in (0..6).map(|_| node.client()) {
            scope.spawn(move || {
                client.send_bytes(&b"INCR n\r\n".repeat(3000));
                let counts =
                    (0..3000).map(|_| String::from_utf8(client.receive().unwrap()).unwrap());
                assert!(counts.map(|n| n[1..].trim().parse::<u32>().unwrap()).is_sorted());
            });
        }
    });
    assert_eq!(node.client().call(&["GET", "n"]), "$5\r\n18000\r\n");
}

#[test]
fn keys_expire_without_being_asked_for() {
    let node = Node::start(&[]);
    let mut client = node.client();
    (0..2000).for_each(|n| client.send(&["SET", &n.to_string(), "v", "PX", "50"]));
    (0..2000).for_each(|_| assert_eq!(client.receive().unwrap(), b"+OK\r\n"));
    wait_until("all have expired", || client.info("expired_keys") == "2000");
    assert_eq!(client.call(&["DBSIZE"]), ":0\r\n");
}

#[test]
fn config_set_takes_effect_whole_or_not_at_all() {
    let node = Node::start(&[]);
    let (mut admin, mut client) = (node.client(), node.client());
    let refused = admin.call(&["CONFIG", "SET", "proto-max-bulk-len", "1mb", "port", "1"]);
    assert_contains(&refused, "argument 'port') - can't set immutable config");
    assert_contains(&admin.call(&["CONFIG", "GET", "PROTO-max-*"]), "536870912");
    assert_contains(&admin.call(&["CONFIG", "SET", "proto-max-bulk-len", "1"]), "must be between");

    assert_eq!(admin.call(&["CONFIG", "SET", "proto-max-bulk-len", "1mb"]), "+OK\r\n");
    assert_contains(&client.call(&["SETRANGE", "a", "1048576", "x"]), "exceeds maximum");
    client.send_bytes(b"*1\r\n$1048577\r\n");
    assert_eq!(client.receive().unwrap(), b"-ERR Protocol error: invalid bulk length\r\n");
}

#[test]
fn a_killed_client_is_disconnected_while_idle() {
    let node = Node::start(&[]);
    let mut victim = node.client();
    let id = victim.call(&["CLIENT", "ID"]);
    assert_eq!(node.client().call(&["CLIENT", "KILL", "ID", id[1..].trim()]), ":1\r\n");
    assert_eq!(victim.receive(), None);
}

#[test]
fn clients_are_served_while_a_great_many_keys_expire_at_once() {
    const KEYS: usize = 100_000;
    let node = Node::start(&[]);
    let mut client = node.client();
    // A pause keeps them all until the same moment, however long they take to write.
    let writes: String = (0..KEYS).map(|n| format!("SET {n} v PX 1\r\n")).collect();
    client.send_bytes(format!("MULTI\r\n{writes}CLIENT PAUSE 600000 WRITE\r\nEXEC\r\n").as_bytes());
    (0..KEYS + 3).for_each(|_| drop(client.receive().unwrap()));
    assert_eq!(client.call(&["DBSIZE"]), format!(":{KEYS}\r\n"));

    client.call(&["CLIENT", "UNPAUSE"]);
    let sizes = std::iter::repeat_with(|| client.call(&["DBSIZE"]));
    let seen: BTreeSet<_> = sizes.take_while(|size| size != ":0\r\n").collect();
    assert!(seen.len() > 2, "no reply came while they were being removed: {seen:?}");
}
