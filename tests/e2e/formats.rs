//! Every release opens the files that earlier ones stored, of which `tests/formats` has a set.
//!
//! A set is never made again, and what is expected of it never changes. A new format gets a new
//! set: `NEW_FORMATS=v2 cargo test --workspace --test e2e make_a_new_set -- --ignored`

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::{env, fs};

use skerry_engine::across::Order;
use tempfile::TempDir;

use crate::harness::{
    Client, Cluster, Hand, Node, Process, Signal, address, assert_contains, skerry, wait_for,
    wait_until,
};

/// The commands that make a value, those that read it, and their replies. `@` is its key, and
/// `LONG` is too long to be packed. The deadlines are in the year 2286.
const VALUES: [(&str, &str, &str); 17] = [
    ("SET @ hello PXAT 9999999999999", "GET @; PEXPIRETIME @", "hello; 9999999999999"),
    ("SET @ -70000; INCR @", "GET @; TTL @", "-69999; -1"),
    ("SET @ LONG; SETBIT @ 6 1; SETBIT @ 6 0", "GET @", "LONG"),
    ("RPUSH @ a 1 -300", "LRANGE @ 0 -1", "a 1 -300"),
    ("RPUSH @ a b c d e LONG g h i; LPOP @", "LRANGE @ 0 -1", "b c d e LONG g h i"),
    ("SADD @ 70000 -1 2", "SORT @", "-1 2 70000"),
    ("SADD @ b a 1", "SORT @ ALPHA", "1 a b"),
    ("SADD @ a LONG", "SORT @ ALPHA", "a LONG"),
    ("HSET @ a 1 b two", "HLEN @; HMGET @ a b", "2; 1 two"),
    ("HSET @ a 1 b LONG", "HLEN @; HMGET @ a b", "2; 1 LONG"),
    (
        "HSET @ a 1 b 2; HPEXPIREAT @ 9999999999998 FIELDS 1 a",
        "HMGET @ a b; HPEXPIRETIME @ FIELDS 2 a b",
        "1 2; 9999999999998 -1",
    ),
    (
        "HSET @ a 1 b LONG; HPEXPIREAT @ 9999999999997 FIELDS 1 b; PEXPIREAT @ 9999999999999",
        "HMGET @ a b; HPEXPIRETIME @ FIELDS 2 a b; PEXPIRETIME @",
        "1 LONG; -1 9999999999997; 9999999999999",
    ),
    ("ZADD @ 1 a 2.5 b -inf c", "ZRANGE @ 0 -1 WITHSCORES", "c -inf a 1 b 2.5"),
    ("ZADD @ 0.25 a inf LONG", "ZRANGE @ 0 -1 WITHSCORES", "a 0.25 LONG inf"),
    (
        "XADD @ 1-1 f v; XADD @ 1-2 f w; XADD @ 2-0 g 1 h 2; XADD @ 3-0 f x; XGROUP CREATE @ g 0; \
         XREADGROUP GROUP g ann COUNT 3 STREAMS @ >; XCLAIM @ g bob 0 2-0; XACK @ g 1-2; XDEL @ 1-2",
        "XRANGE @ - +; XPENDING @ g; XREADGROUP GROUP g ann STREAMS @ >",
        "1-1 f v 2-0 g 1 h 2 3-0 f x; 2 1-1 2-0 ann 1 bob 1; @ 3-0 f x",
    ),
    (
        "BF.RESERVE @ 0.001 2; BF.MADD @ a b c d e",
        "BF.MEXISTS @ a b c d e z; BF.CARD @",
        "1 1 1 1 1 0; 5",
    ),
    ("PFADD @ a b c", "PFADD @ a b c; PFCOUNT @", "0; 3"),
];

/// So that short lists and streams have several chunks.
const SMALL_CHUNKS: [&str; 2] = ["--list-max-listpack-size=4", "--stream-node-max-entries=2"];

/// A lone sentinel cannot change its address. No other test uses these ports or their gRPC ports.
const SENTINEL: u16 = 9990;
const MASTERS: [u16; 2] = [9991, 9992];
const TURN: u16 = 9993;

/// The ids of open transactions, with a key that the first shard has written and one that the
/// second intends to. One is in the snapshots, and one in the logs.
const TRANSACTIONS: [(u128, &str, &str); 2] = [(1, "b", "a"), (2, "c", "d")];

#[test]
fn a_nodes_append_only_folder_opens() {
    let folder = copy_of("v1/standalone");
    fs::remove_file(folder.path().join("dump.rdb")).unwrap();
    check_standalone(folder);
}

#[test]
fn a_nodes_snapshot_opens() {
    let folder = copy_of("v1/standalone");
    fs::remove_dir_all(folder.path().join("skerry-aof")).unwrap();
    check_standalone(folder);
}

#[test]
fn a_backup_is_restored() {
    let (cluster, backup) = (Cluster::start(&["--unsharded"]), copy_of("v1/backup"));
    cluster.operate(&["restore", backup.path().to_str().unwrap()]).success();
    check_values(&mut Client::connect(cluster.proxy()), "base");
}

#[test]
fn a_cluster_starts_with_its_slots_users_and_open_transactions() {
    let folder = copy_of("v1/cluster");
    let members = Members::start(folder.path());
    wait_until("the cluster is whole", || operate(&["check"]).wait().status.success());
    let [mut first, mut second] = MASTERS.map(Client::connect);
    assert_eq!([first.transactions(), second.transactions()], [[0, 0, 2], [2, 0, 2]]);
    for (id, written, intended) in TRANSACTIONS {
        assert_eq!(Hand::reach(MASTERS[0], 0, id).order(&Order::Outcome), "OK");
        assert_eq!(Hand::reach(MASTERS[1], 1, id).order(&Order::Finish), "OK");
        assert_eq!(first.say(&format!("GET {written}")), "paid");
        assert_eq!(second.say(&format!("GET {intended}")), "paid");
    }
    check_values(&mut first, "base");
    check_values(&mut first, "log");

    // The empty key is in slot 0.
    assert_eq!(first.say("GET "), format!("-MOVED 0 {}", address(MASTERS[1])));
    assert_eq!(second.say("GET "), "moved");
    assert_eq!(second.say("AUTH ann throwaway"), "OK");
    assert_eq!(second.say("GET a"), "paid");
    assert_contains(&second.say("GET d"), "-NOPERM");
    drop(members);
}

#[test]
#[ignore = "it writes into the repository"]
fn make_a_new_set() {
    let set = stored(&env::var("NEW_FORMATS").expect("NEW_FORMATS names the set"));
    fs::create_dir_all(stored("")).unwrap();
    fs::create_dir(&set).expect("a set is never made again");
    make_standalone(&set);
    make_cluster(&set);
}

fn make_standalone(set: &Path) {
    let mut node = Node::start(&SMALL_CHUNKS);
    let mut client = node.client();
    write_values(&mut client, "base");
    run(&mut client, "SELECT 3; SET k three");
    rewrite(&mut client);
    run(&mut client, "MULTI; APPEND k !; SELECT 15; SET k fifteen; EXEC; SELECT 0");
    write_values(&mut client, "log");
    run(&mut client, "CONFIG SET hll-sparse-max-bytes 0; PFADD dense a b c");
    node.stop(Signal::TERM).success();
    copy(node.folder.path(), &set.join("standalone"));
}

fn check_standalone(folder: TempDir) {
    let node = Node::start_in(folder, &mut skerry(&["node"]));
    let mut client = node.client();
    check_values(&mut client, "base");
    check_values(&mut client, "log");
    assert_eq!(run(&mut client, "DBSIZE; PFADD dense a b c; PFCOUNT dense"), "35; 0; 3");
    assert_eq!(run(&mut client, "SELECT 3; GET k; SELECT 15; GET k"), "OK; three!; OK; fifteen");
}

fn make_cluster(set: &Path) {
    let folder = TempDir::new().unwrap();
    let members = Members::start(folder.path());
    operate(&["init", "--shards", "2", "--replicas", "0"]).wait().success();
    let [mut first, mut second] = MASTERS.map(Client::connect);
    run(&mut first, "ACL SETUSER ann on >throwaway ~a +get; SET  moved");
    write_values(&mut first, "base");
    operate(&["backup", set.join("backup").to_str().unwrap()]).wait().success();

    let leave_open = |(id, written, intended): (u128, &str, &str)| {
        let [mut decider, mut participant] = [0, 1].map(|it| Hand::reach(MASTERS[it], it, id));
        participant.lock(intended);
        assert_eq!(participant.prepare(&format!("SET {intended} paid"), Hand::FUTURE), "OK");
        decider.lock(written);
        let work = format!("SET {written} paid");
        assert_eq!(decider.commit(&work, Hand::FUTURE, &["shard-2"]), "OK");
    };
    leave_open(TRANSACTIONS[0]);
    [&mut first, &mut second].into_iter().for_each(rewrite);
    operate(&["migrate", "--slots", "0-9", "--to", "shard-2"]).wait().success();
    write_values(&mut first, "log");
    leave_open(TRANSACTIONS[1]);
    drop(members);
    copy(folder.path(), &set.join("cluster"));
}

/// A sentinel and the masters of two shards.
struct Members {
    _processes: Vec<Process>,
    /// Keeps another run of the tests from the ports.
    _turn: TcpListener,
}

impl Members {
    fn start(folder: &Path) -> Members {
        let turn = wait_for("the ports are free", || TcpListener::bind(address(TURN)).ok());
        let start = |name: &str, port: u16, args: &[&str]| {
            let mut command = skerry(args);
            command.arg(format!("--port={port}")).arg("--down-after-milliseconds=10000");
            command.arg(format!("--sentinels={}", address(SENTINEL)));
            Process::start(command.arg("--dir").arg(folder.join(name)))
        };
        let node = [&["node", "--cluster-enabled=yes", "--save="][..], &SMALL_CHUNKS].concat();
        let processes = vec![
            start("node-1", MASTERS[0], &node),
            start("node-2", MASTERS[1], &node),
            start("sentinel", SENTINEL, &["sentinel"]),
        ];
        Members { _processes: processes, _turn: turn }
    }
}

fn operate(args: &[&str]) -> Process {
    Process::start(skerry(args).arg(format!("--cluster={}", address(SENTINEL))))
}

/// Writes a key for each of the values, all in the first shard, and a function named `batch`.
fn write_values(client: &mut Client, batch: &str) {
    for (index, (writes, ..)) in VALUES.iter().enumerate() {
        run(client, &spelled(writes, batch, index));
    }
    let code = format!("redis.register_function('{batch}', function() return 42 end)");
    let reply = client.call(&["FUNCTION", "LOAD", &format!("#!lua name={batch}\n{code}")]);
    assert!(reply.starts_with('$'), "{reply}");
}

fn check_values(client: &mut Client, batch: &str) {
    for (index, (_, reads, replies)) in VALUES.iter().enumerate() {
        let [reads, replies] = [reads, replies].map(|text| spelled(text, batch, index));
        assert_eq!(run(client, &reads), replies, "{reads}");
    }
    assert_eq!(client.say(&format!("FCALL {batch} 0")), "42");
}

fn spelled(text: &str, batch: &str, index: usize) -> String {
    text.replace('@', &format!("{{f}}{batch}{index}")).replace("LONG", &"x".repeat(70))
}

/// Commands that must succeed and their replies, both parted by semicolons.
#[track_caller]
fn run(client: &mut Client, commands: &str) -> String {
    let replies = client.pipeline(&Vec::from_iter(commands.split("; ")));
    let is_error = |reply: &String| matches!(reply.as_bytes(), [b'-', b'A'..=b'Z', ..]);
    assert!(!replies.iter().any(is_error), "{commands}: {replies:?}");
    replies.join("; ")
}

fn rewrite(client: &mut Client) {
    let before = client.info("aof_rewrites");
    run(client, "BGREWRITEAOF");
    wait_until("the file is rewritten", || {
        client.info("aof_rewrites") != before && client.info("aof_rewrite_in_progress") == "0"
    });
}

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/formats").join(name)
}

fn copy_of(name: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    copy(&stored(name), folder.path());
    folder
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy(&from, &to);
        } else if !from.ends_with("skerry.lock") {
            fs::copy(from, to).unwrap();
        }
    }
}
