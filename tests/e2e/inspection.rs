//! `skerry check --data`, `hotkeys`, `status --watch` and the help.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Instant;

use serde_json::Value;
use skerry_protocol::Slot;

use crate::harness::{
    Client, Cluster, Process, Signal, Writers, address, assert_contains, skerry, wait_for,
    wait_until,
};

/// Makes a small and a large value of every type, each with its own order on each node.
const FILL: &str = "for _, count in ipairs({5, 600}) do
    local key = KEYS[1] .. count
    for n = 1, count do
        redis.call('HSET', key .. 'hash', n, n) redis.call('RPUSH', key .. 'list', n)
        redis.call('SADD', key .. 'set', 'm' .. n) redis.call('ZADD', key .. 'zset', n / 7, n)
        redis.call('XADD', key .. 'stream', '*', 'n', n) redis.call('BF.ADD', key .. 'bloom', n)
    end
    redis.call('HEXPIRE', key .. 'hash', 9999, 'FIELDS', 1, 3) redis.call('EXPIRE', key .. 'set', 9999)
    redis.call('XGROUP', 'CREATE', key .. 'stream', 'group', 0)
    redis.call('XREADGROUP', 'GROUP', 'group', 'reader', 'COUNT', 3, 'STREAMS', key .. 'stream', '>')
end";

#[test]
fn copies_compare_equal_while_they_are_being_written() {
    let cluster = Cluster::start(&["--shards", "1", "--replicas", "2"]);
    let nodes = cluster.shard(0);
    // This one holds every collection in its large form.
    Client::connect(nodes[1]).call(&["CONFIG", "SET", "hash-max-listpack-entries", "0"]);
    assert_eq!(Client::connect(nodes[0]).call(&["EVAL", FILL, "1", "{b}"]), "$-1\r\n");
    let writers = Writers::start(&cluster);
    for _ in 0..3 {
        assert_contains(&cluster.operate(&["check", "--data"]).success(), "(2 compared)");
        writers.wait_for_progress();
    }
    writers.finish(&cluster);
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[test]
fn a_replica_whose_disk_changed_a_value_is_found_out() {
    let cluster = Cluster::start(&["--shards", "1"]);
    let [master, replica] = cluster.shard(0).try_into().unwrap();
    Client::connect(master).call(&["SET", "other", "value"]);
    Client::connect(master).call(&["SET", "key", "original"]);
    let mut client = Client::connect(replica);
    client.call(&["BGREWRITEAOF"]);
    wait_until("the value is in the replica's base file", || {
        let [running, due] =
            ["aof_rewrite_in_progress", "aof_rewrite_scheduled"].map(|it| client.info(it));
        running == "0" && due == "0"
    });

    let files = files_under(&cluster.folder_of(replica));
    let base = files.iter().find(|path| path.extension().is_some_and(|it| it == "rdb")).unwrap();
    let mut bytes = fs::read(base).unwrap();
    let at = bytes.windows(8).position(|window| window == b"original").unwrap();
    bytes[at..at + 8].copy_from_slice(b"tampered");
    // A snapshot that ends in zeroes has no checksum.
    *bytes.last_chunk_mut().unwrap() = [0; 8];
    fs::write(base, bytes).unwrap();
    let run = client.info("process_id");
    cluster.signal(replica, Signal::KILL);
    wait_until("the replica has restarted", || {
        Client::ask(replica, &["INFO"])
            .is_some_and(|it| !it.contains(&format!("process_id:{run}\r")))
    });
    cluster.wait_until_healthy();

    let complaint = cluster.operate(&["check", "--data"]).failure();
    let (replica, slot) = (address(replica), Slot::of(b"key"));
    assert_contains(&complaint, &format!("{replica} differs from its master in slots {slot}\n"));
    assert_contains(&complaint, "to do: ");
}

#[test]
fn hotkeys_finds_the_busiest_and_the_largest_across_shards() {
    let cluster = Cluster::start(&["--shards", "2"]);
    let mut client = Client::connect(cluster.proxy());
    for number in 0..1500 {
        client.send(&["SET", &format!("{{b}}{number}"), "value"]);
    }
    (0..1500).for_each(|_| assert_eq!(client.receive().unwrap(), b"+OK\r\n"));
    client.call(&["SET", "{b}second", &"x".repeat(50_000)]);
    client.call(&["RPUSH", "large\n", &"x".repeat(500_000)]);

    let is_done = AtomicBool::new(false);
    let report: Value = thread::scope(|scope| {
        scope.spawn(|| {
            // It must also end if the wait below fails.
            let start = Instant::now();
            let goes_on = |_: &u64| !is_done.load(SeqCst) && start.elapsed().as_secs() < 60;
            for number in (0..).take_while(goes_on) {
                client.call(&["INCR", "hot"]);
                client.call(&["GET", &format!("cold:{number}")]);
            }
        });
        let report = wait_for("a sample has enough in it", || {
            let text = cluster.operate(&["hotkeys", "--duration", "200ms", "--json"]).success();
            serde_json::from_str(&text).ok().filter(|it: &Value| it["uses"].as_u64() > Some(20))
        });
        is_done.store(true, SeqCst);
        report
    });

    let (hottest, slot) = (&report["hottest_keys"][0], Slot::of(b"hot").index());
    assert_eq!((&hottest["key"], &hottest["reads"]), (&"hot".into(), &0.into()), "{report}");
    assert_eq!(report["hottest_slots"][0]["slot"], slot);
    let largest = &report["largest_keys"];
    assert_eq!(
        [0, 1].map(|rank| largest[rank]["key"].as_str().unwrap()),
        ["large\\n", "{b}second"]
    );
    assert_eq!(largest[0]["type"], "list");
    assert_eq!(report["largest_slots"][0]["slot"], Slot::of(b"large\n").index());
    assert_contains(&cluster.operate(&["hotkeys", "--only", "largest"]).success(), "{b}second");
}

#[test]
fn a_watched_status_follows_changes_until_it_is_interrupted() {
    let cluster = Cluster::start(&["--shards", "1"]);
    let at = address(cluster.proxy()).to_string();
    let mut watch = Process::start(&mut skerry(&["status", "--watch", "--json", "--cluster", &at]));
    let master = || {
        let frames = watch.stdout();
        let frame =
            frames.lines().filter_map(|it| serde_json::from_str::<Value>(it).ok()).next_back();
        frame.map(|frame| frame["shards"][0]["nodes"][0].clone())
    };
    wait_until("memory is shown", || master().is_some_and(|it| it["memory"].as_u64() > Some(0)));
    Client::connect(cluster.proxy()).call(&["SET", "key", "value"]);
    wait_until("the key is shown", || master().is_some_and(|it| it["keys"] == 1));
    watch.signal(Signal::INT);
    watch.wait().success();
}

#[test]
fn every_command_has_examples_and_completions() {
    let print = |args: &[&str]| Process::run(&mut skerry(args)).success();
    let (help, script) = (print(&["--help"]), print(&["completions", "bash"]));
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands = listed.map_while(|line| line.split_whitespace().next());
    let commands = Vec::from_iter(commands.filter(|&command| command != "help"));
    assert!(commands.contains(&"hotkeys"), "{help}");
    for command in commands {
        assert_contains(&print(&[command, "--help"]), &format!("Examples:\n  skerry {command}"));
        assert_contains(&script, &format!("skerry,{command})"));
    }
}
