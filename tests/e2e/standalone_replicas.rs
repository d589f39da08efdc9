//! `REPLICAOF`, between nodes that have no sentinels.

use crate::harness::{Client, Node, Signal, assert_contains, wait_until};

fn follow(replica: &Node, master: &Node) -> Client {
    let mut client = replica.client();
    assert_eq!(client.call(&["REPLICAOF", "127.0.0.1", &master.port().to_string()]), "+OK\r\n");
    client
}

fn wait_for_link(replica: &mut Client) {
    wait_until("the link is up", || replica.info("master_link_status") == "up");
}

fn wait_for_copy(master: &mut Client, replica: &mut Client) {
    wait_for_link(replica);
    let position =
        |node: &mut Client| [node.info("master_replid"), node.info("master_repl_offset")];
    wait_until("the replica has caught up", || position(master) == position(replica));
    assert!(master.strings() == replica.strings());
}

#[test]
fn writes_made_during_a_full_sync_reach_the_replica_exactly_once() {
    let (master, replica) = (Node::start(&[]), Node::start(&[]));
    let mut writer = master.client();
    let add_one_to_each = |writer: &mut Client| {
        let commands: String = (0..5000).map(|n| format!("INCR {n}\r\n")).collect();
        writer.send_bytes(commands.as_bytes());
        (0..5000).for_each(|_| assert_eq!(writer.receive().unwrap()[0], b':'));
    };
    add_one_to_each(&mut writer);
    replica.client().call(&["SET", "stale", "1"]);

    let mut reader = follow(&replica, &master);
    wait_until("the replica has synced", || {
        add_one_to_each(&mut writer);
        reader.info("master_link_status") == "up"
    });
    wait_for_copy(&mut writer, &mut reader);
    assert_contains(&reader.call(&["SET", "a", "1"]), "-READONLY");
}

#[test]
fn wait_counts_the_replicas_that_hold_a_write() {
    let (master, replica) = (Node::start(&[]), Node::start(&[]));
    let mut client = master.client();
    wait_for_link(&mut follow(&replica, &master));
    client.call(&["SET", "a", "1"]);
    assert_eq!(client.call(&["WAIT", "1", "0"]), ":1\r\n");
    assert_contains(&client.call(&["ROLE"]), &replica.port().to_string());

    replica.process.signal(Signal::STOP);
    client.send_bytes(b"SET a 2\r\nWAIT 1 50\r\nGET a\r\n");
    let replies = [(); 3].map(|()| client.receive().unwrap()).concat();
    replica.process.signal(Signal::CONT);
    assert_eq!(replies, b"+OK\r\n:0\r\n$1\r\n2\r\n");
}

#[test]
fn wait_ends_when_its_node_stops_being_a_master() {
    let (node, other) = (Node::start(&[]), Node::start(&[]));
    let mut client = node.client();
    client.send(&["WAIT", "1", "0"]);
    wait_until("it waits", || node.client().call(&["CLIENT", "LIST"]).contains("cmd=wait"));
    follow(&node, &other);
    assert!(client.receive().unwrap().starts_with(b"-UNBLOCKED"));
}

#[test]
fn swapping_roles_needs_no_snapshot_unless_the_old_master_has_diverged() {
    let (first, second) = (Node::start(&[]), Node::start(&[]));
    let (mut a, mut b) = (first.client(), follow(&second, &first));
    a.call(&["SET", "shared", "1"]);
    wait_for_copy(&mut a, &mut b);

    b.call(&["REPLICAOF", "NO", "ONE"]);
    b.call(&["SET", "later", "2"]);
    wait_for_copy(&mut b, &mut follow(&first, &second));
    assert_eq!([b.info("sync_full"), b.info("sync_partial_ok")], ["0", "1"]);

    a.call(&["REPLICAOF", "NO", "ONE"]);
    b.call(&["SET", "diverged", "3"]);
    wait_for_copy(&mut a, &mut follow(&second, &first));
    assert_eq!(b.call(&["GET", "diverged"]), "$-1\r\n");
}

#[test]
fn a_chained_replica_follows_the_selected_database() {
    let [top, middle, bottom] = [(); 3].map(|()| Node::start(&[]));
    let mut writer = top.client();
    wait_for_link(&mut follow(&middle, &top));
    writer.call(&["SELECT", "5"]);
    writer.call(&["SET", "before", "1"]);
    assert_eq!(writer.call(&["WAIT", "1", "0"]), ":1\r\n");

    let mut reader = follow(&bottom, &middle);
    wait_for_link(&mut reader);
    writer.call(&["SET", "after", "2"]);
    reader.call(&["SELECT", "5"]);
    wait_for_copy(&mut writer, &mut reader);
}

#[test]
fn a_replica_that_the_backlog_no_longer_reaches_syncs_in_full() {
    let (master, replica) =
        (Node::start(&["--repl-backlog-size", "1kb", "--appendonly", "no"]), Node::start(&[]));
    let (mut writer, mut reader) = (master.client(), follow(&replica, &master));
    wait_for_link(&mut reader);

    replica.process.signal(Signal::STOP);
    assert_eq!(writer.call(&["CLIENT", "KILL", "TYPE", "replica"]), ":1\r\n");
    wait_until("the link is gone", || writer.info("connected_slaves") == "0");
    writer.call(&["SET", "large", &"v".repeat(300_000)]);
    replica.process.signal(Signal::CONT);

    wait_for_copy(&mut writer, &mut reader);
    assert_eq!([writer.info("sync_full"), writer.info("sync_partial_err")], ["2", "1"]);
}
