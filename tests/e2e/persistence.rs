//! Snapshots, the append-only file, and what a start makes of them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::{Client, Cluster, Node, Signal, Writers, assert_contains, wait_until};

const OK: &str = "+OK\r\n";
const NO_LOG: [&str; 2] = ["--appendonly", "no"];
const SEGMENT: &str = "skerry-aof/1-1.aof";

fn set(client: &mut Client, key: &str) {
    assert_eq!(client.call(&["SET", key, "value"]), OK);
}

fn keys(node: &Node) -> String {
    node.client().strings().into_keys().collect::<Vec<_>>().join(" ")
}

/// Every file under `folder` but the lock, with its bytes.
fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let contents = |path: PathBuf| match fs::read(&path) {
        Ok(bytes) => [(path, bytes)].into(),
        Err(_) => files(&path),
    };
    paths.filter(|path| !path.ends_with("skerry.lock")).flat_map(contents).collect()
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn flip_within(path: &Path, text: &str) {
    edit(path, |bytes| {
        let at = bytes.windows(text.len()).position(|window| window == text.as_bytes());
        bytes[at.unwrap()] ^= 1;
    });
}

/// A node that was killed after it had written each of these keys.
fn killed_after(keys: &[&str]) -> Node {
    let mut node = Node::start(&[]);
    keys.iter().for_each(|key| set(&mut node.client(), key));
    node.stop(Signal::KILL);
    node
}

#[test]
fn databases_functions_and_deadlines_come_back_from_either_file() {
    const LIBRARY: &str = "#!lua name=l\nredis.register_function('f', function() return 7 end)";
    for (args, signal) in [(&[][..], Signal::KILL), (&NO_LOG, Signal::TERM)] {
        let mut node = Node::start(args);
        let mut client = node.client();
        client.call(&["FUNCTION", "LOAD", LIBRARY]);
        client.call(&["SELECT", "3"]);
        client.call(&["SET", "lasting", "1", "PXAT", "99999999999999"]);
        client.call(&["SET", "brief", "1", "PX", "1"]);
        node.stop(signal);

        node.start_again(args);
        let mut client = node.client();
        assert_eq!(client.call(&["FCALL", "f", "0"]), ":7\r\n");
        client.call(&["SELECT", "3"]);
        assert_eq!(client.call(&["PEXPIRETIME", "lasting"]), ":99999999999999\r\n");
        assert_eq!(client.call(&["EXISTS", "brief"]), ":0\r\n");
    }
}

#[test]
fn any_save_rule_that_is_met_saves() {
    let mut node = Node::start(&["--appendonly", "no", "--save", "3600 1 1 2"]);
    let mut client = node.client();
    set(&mut client, "a");
    set(&mut client, "b");
    wait_until("it has saved", || client.info("rdb_changes_since_last_save") == "0");
    assert_eq!(client.call(&["LASTSAVE"]), format!(":{}\r\n", client.info("rdb_last_save_time")));
    set(&mut client, "unsaved");
    node.stop(Signal::KILL);
    node.start_again(&NO_LOG);
    assert_eq!(keys(&node), "a b");
}

#[test]
fn bgsave_holds_none_of_the_writes_that_follow_it() {
    let mut node = Node::start(&["--appendonly", "no", "--save", ""]);
    let mut client = node.client();
    client.send_bytes(b"SET old 1\r\nBGSAVE\r\nFLUSHALL\r\nSET new 1\r\n");
    let replies = [(); 4].map(|()| String::from_utf8(client.receive().unwrap()).unwrap());
    assert_eq!(replies[1], "+Background saving started\r\n");
    wait_until("it has saved", || client.info("rdb_bgsave_in_progress") == "0");
    client.send(&["SHUTDOWN", "NOSAVE"]);
    node.process.wait().success();
    node.start_again(&NO_LOG);
    assert_eq!(keys(&node), "old");
}

#[test]
fn shutdown_saves_if_there_are_rules_or_it_is_told_to() {
    for (rules, command, kept) in [
        ("60 1", &["SHUTDOWN"][..], "a"),
        ("", &["SHUTDOWN"], ""),
        ("", &["SHUTDOWN", "SAVE"], "a"),
    ] {
        let mut node = Node::start(&["--appendonly", "no", "--save", rules]);
        let mut client = node.client();
        set(&mut client, "a");
        client.send(command);
        assert_eq!(client.receive(), None);
        node.process.wait().success();
        node.start_again(&NO_LOG);
        assert_eq!(keys(&node), kept, "{rules:?} {command:?}");
    }
}

#[test]
fn the_file_is_rewritten_as_it_grows() {
    let mut node = Node::start(&["--auto-aof-rewrite-min-size", "100kb"]);
    let (mut client, value) = (node.client(), "v".repeat(10_000));
    for _ in 0..200 {
        client.call(&["SET", "big", &value]);
        client.call(&["INCR", "count"]);
    }
    wait_until("the file is small", || {
        client.info("aof_current_size").parse::<u32>().unwrap() < 102_400
    });
    node.stop(Signal::KILL);
    assert!(files(node.folder.path()).values().map(Vec::len).sum::<usize>() < 110_000);
    node.start_again(&[]);
    assert_eq!(node.client().call(&["GET", "count"]), "$3\r\n200\r\n");
}

#[test]
fn turning_appendonly_on_or_off_between_starts_loses_nothing() {
    let mut node = killed_after(&["a"]);
    node.start_again(&["--appendonly", "no", "--save", ""]);
    node.stop(Signal::KILL);
    node.start_again(&NO_LOG);
    set(&mut node.client(), "b");
    node.stop(Signal::TERM);
    node.start_again(&[]);
    set(&mut node.client(), "c");
    node.stop(Signal::KILL);
    node.start_again(&NO_LOG);
    assert_eq!(keys(&node), "a b c");
}

#[test]
fn turning_appendonly_on_or_off_live_loses_nothing() {
    let mut node = Node::start(&["--appendonly", "no", "--save", ""]);
    for (key, setting, kept) in [("a", "yes", "a"), ("b", "no", "a b")] {
        let mut client = node.client();
        set(&mut client, key);
        assert_eq!(client.call(&["CONFIG", "SET", "appendonly", setting]), OK);
        assert_eq!(node.folder.path().join("skerry-aof").exists(), setting == "yes");
        node.stop(Signal::KILL);
        node.start_again(&[]);
        assert_eq!(keys(&node), kept);
    }
}

#[test]
fn a_torn_end_is_cut_off_with_a_warning() {
    let mut node = killed_after(&["a", "b"]);
    edit(&node.folder.path().join(SEGMENT), |bytes| bytes.truncate(bytes.len() - 3));
    node.start_again(&[]);
    assert_contains(&node.process.stderr(), "1-1.aof has a torn end");
    set(&mut node.client(), "c");
    node.stop(Signal::KILL);
    node.start_again(&[]);
    assert_eq!(keys(&node), "a c");
}

#[test]
fn damage_stops_the_start_until_the_rest_is_given_up() {
    let mut node = killed_after(&["first", "second", "third"]);
    flip_within(&node.folder.path().join(SEGMENT), "second");
    let before = files(node.folder.path());
    let refusal = node.refusal_to_start(&[]);
    assert_contains(&refusal, "1-1.aof: the record at byte");
    assert!(files(node.folder.path()) == before);

    let place = refusal.split("`--truncate-log-at ").nth(1).unwrap().split('`').next().unwrap();
    node.start_again(&["--truncate-log-at", place]);
    node.stop(Signal::KILL);
    node.start_again(&[]);
    assert_eq!(keys(&node), "first");
    assert!(node.folder.path().join("1-1.aof.damaged").exists());
}

#[test]
fn a_file_that_is_damaged_or_missing_is_named() {
    let missing = |path: &Path| fs::remove_file(path).unwrap();
    let spoil: fn(&Path) =
        |path| edit(path, |bytes| *bytes.iter_mut().nth_back(3).unwrap() ^= 0x40);
    for name in ["1-1.rdb", "1-1.aof", "manifest.json"] {
        for harm in [missing, spoil] {
            let mut node = killed_after(&["a"]);
            harm(&node.folder.path().join("skerry-aof").join(name));
            let before = files(node.folder.path());
            assert_contains(&node.refusal_to_start(&[]), name);
            assert!(files(node.folder.path()) == before);
        }
    }
}

#[test]
fn a_snapshot_from_elsewhere_is_not_passed_over() {
    let mut other = Node::start(&[]);
    set(&mut other.client(), "theirs");
    other.stop(Signal::TERM);
    let bring = |node: &Node| {
        fs::copy(other.folder.path().join("dump.rdb"), node.folder.path().join("dump.rdb"))
    };

    let mut unused = killed_after(&[]);
    bring(&unused).unwrap();
    unused.start_again(&[]);
    assert_eq!(keys(&unused), "theirs");

    let mut used = killed_after(&["ours"]);
    bring(&used).unwrap();
    assert_contains(&used.refusal_to_start(&[]), "dump.rdb has appeared or changed");
    fs::remove_dir_all(used.folder.path().join("skerry-aof")).unwrap();
    used.start_again(&[]);
    assert_eq!(keys(&used), "theirs");
}

#[test]
fn a_cluster_finds_its_data_again_however_it_stopped() {
    let mut cluster = Cluster::start(&["--shards", "2"]);
    let writers = Writers::start(&cluster);
    cluster.up.signal(Signal::TERM);
    cluster.up.wait().success();
    cluster.start_again();
    writers.wait_for_progress();

    let nodes = [0, 1].map(|shard| cluster.shard(shard)).concat();
    nodes.iter().for_each(|&node| cluster.signal(node, Signal::STOP));
    nodes.iter().for_each(|&node| cluster.signal(node, Signal::KILL));
    writers.wait_for_progress();
    cluster.wait_until_healthy();
    writers.finish(&cluster);
}

#[test]
fn flushall_is_saved_at_once_where_snapshots_are_all_there_is() {
    let mut node = Node::start(&NO_LOG);
    let mut client = node.client();
    set(&mut client, "a");
    assert_eq!([client.call(&["SAVE"]), client.call(&["FLUSHALL"])], [OK; 2]);
    wait_until("it has saved", || client.info("rdb_changes_since_last_save") == "0");
    node.stop(Signal::KILL);
    node.start_again(&NO_LOG);
    assert_eq!(keys(&node), "");
}

#[test]
fn a_shutdown_that_waits_for_a_replica_can_be_aborted() {
    let master = Node::start(&["--shutdown-timeout", "600"]);
    let replica = Node::start(&["--replicaof", &format!("127.0.0.1 {}", master.port())]);
    let (mut client, mut stopper) = (master.client(), master.client());
    assert_eq!(client.call(&["WAIT", "1", "0"]), ":1\r\n");
    replica.process.signal(Signal::STOP);
    set(&mut client, "a");
    stopper.send(&["SHUTDOWN"]);
    wait_until("it is aborted", || client.call(&["SHUTDOWN", "ABORT"]) == OK);
    assert!(stopper.receive().unwrap().starts_with(b"-ERR Errors trying to SHUTDOWN"));
    set(&mut client, "b");
}
