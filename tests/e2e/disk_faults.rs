//! A full or failing disk never yields an acknowledged write that is not stored.

use std::fs;

use tempfile::TempDir;

use crate::harness::{Client, Disk, Node, Signal, assert_contains, wait_until};

fn start(args: &[&str]) -> (Node, Disk, Client) {
    let folder = TempDir::new().unwrap();
    let disk = Disk::under(&folder);
    let node = Node::start_in(folder, &mut disk.node(args));
    let mut client = node.client();
    assert_eq!(client.call(&["SET", "before", "1"]), "+OK\r\n");
    (node, disk, client)
}

fn wait_until_writable(client: &mut Client) {
    wait_until("writes are taken again", || client.call(&["SET", "after", "1"]) == "+OK\r\n");
}

fn assert_survives_power_cut(mut node: Node, mut disk: Disk) {
    node.stop(Signal::KILL);
    disk.cut_power(&mut fastrand::Rng::with_seed(1));
    node.start_again(&[]);
    assert_eq!(node.client().call(&["EXISTS", "before", "after"]), ":2\r\n");
}

#[test]
fn a_write_that_cannot_be_stored_is_neither_acknowledged_nor_shown() {
    let (node, disk, mut writer) = start(&[]);
    disk.fail("write");
    writer.send(&["SET", "doubtful", "1"]);
    assert_eq!(writer.receive(), None);

    let mut client = node.client();
    assert_eq!(client.info("aof_last_write_status"), "err");
    for command in [&["SET", "refused", "1"][..], &["GET", "doubtful"], &["EVAL", "return 1", "0"]]
    {
        assert_contains(&client.call(command), "-MISCONF Errors writing to the AOF file: No space");
    }

    disk.fail("");
    wait_until_writable(&mut client);
    assert_eq!(client.call(&["EXISTS", "refused"]), ":0\r\n");
    assert_survives_power_cut(node, disk);
}

#[test]
fn after_a_failed_sync_the_file_is_written_afresh() {
    let (node, disk, mut writer) = start(&[]);
    let spoiled = node.folder.path().join("skerry-aof/1-1.aof");
    assert!(spoiled.exists());
    disk.fail("sync");
    writer.send(&["SET", "doubtful", "1"]);
    assert_eq!(writer.receive(), None);
    let mut client = node.client();
    assert_contains(
        &client.call(&["SET", "refused", "1"]),
        "-MISCONF Errors writing to the AOF file: a sync failed",
    );

    disk.fail("");
    wait_until_writable(&mut client);
    wait_until("the file that failed is gone", || !spoiled.exists());
    assert_survives_power_cut(node, disk);
}

#[test]
fn a_failed_snapshot_leaves_the_last_one_and_stops_writes_that_rely_on_it() {
    let (mut node, disk, mut client) = start(&["--appendonly", "no"]);
    assert_eq!(client.call(&["SAVE"]), "+OK\r\n");
    let dump = node.folder.path().join("dump.rdb");
    let saved = fs::read(&dump).unwrap();

    disk.fail("write");
    assert_contains(&client.call(&["SAVE"]), "dump.rdb: No space left on device");
    assert_eq!(client.info("rdb_last_bgsave_status"), "err");
    assert_contains(&client.call(&["SET", "refused", "1"]), "-MISCONF");
    assert_contains(&client.call(&["SHUTDOWN"]), "-ERR Errors trying to SHUTDOWN");
    assert_contains(
        &client.call(&["CONFIG", "SET", "appendonly", "yes"]),
        "No space left on device",
    );
    assert_contains(&client.call(&["CONFIG", "GET", "appendonly"]), "\r\nno\r\n");
    assert_eq!(client.call(&["GET", "before"]), "$1\r\n1\r\n");
    assert_eq!(fs::read(&dump).unwrap(), saved);
    node.process.assert_running();

    disk.fail("");
    assert_eq!(client.call(&["SAVE"]), "+OK\r\n");
    wait_until_writable(&mut client);
    assert_eq!(client.call(&["SAVE"]), "+OK\r\n");
    assert_survives_power_cut(node, disk);
}

#[test]
fn waitaof_and_save_make_a_write_last_under_any_policy() {
    for (command, reply) in
        [(&["WAITAOF", "1", "0", "0"][..], "*2\r\n:1\r\n:0\r\n"), (&["SAVE"], "+OK\r\n")]
    {
        let (node, disk, mut client) = start(&["--appendfsync", "no"]);
        assert_eq!(client.call(&["SET", "after", "1"]), "+OK\r\n");
        assert_eq!(client.call(command), reply);
        assert_survives_power_cut(node, disk);
    }
}
