//! A backup holds each key once and each transaction whole or not at all. It goes into a cluster
//! of any shape, or is refused whole.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::{fs, thread};

use serde_json::Value;
use skerry_engine::across::Order;
use tempfile::TempDir;

use crate::harness::{
    Bank, Client, Cluster, Hand, Node, Process, Signal, assert_contains, skerry, wait_for,
    wait_until,
};

const KEYS: usize = 3000;
const LIBRARY: &str =
    "#!lua name=answers\nredis.register_function('ask', function() return 42 end)";

fn start(shards: &str) -> Cluster {
    Cluster::start(&["--shards", shards, "--replicas", "0"])
}

fn fill(port: u16, keys: usize) {
    let mut client = Client::connect(port);
    (0..keys).for_each(|n| client.send(&["SET", &format!("key:{n}"), &format!("{n:0100}")]));
    (0..keys).for_each(|_| assert_eq!(client.receive().unwrap(), b"+OK\r\n"));
}

fn strings(cluster: &Cluster, shards: usize) -> BTreeMap<String, String> {
    (0..shards).flat_map(|shard| Client::connect(cluster.shard(shard)[0]).strings()).collect()
}

fn on_masters(cluster: &Cluster, shards: usize, command: &[&str]) -> Vec<String> {
    (0..shards).map(|shard| Client::connect(cluster.shard(shard)[0]).call(command)).collect()
}

fn path(folder: &TempDir, name: &str) -> String {
    folder.path().join(name).to_str().unwrap().to_owned()
}

fn back_up(cluster: &Cluster, folder: &str) -> Value {
    serde_json::from_str(&cluster.operate(&["backup", folder, "--json"]).success()).unwrap()
}

fn start_backup(cluster: &Cluster, folder: &str) -> Process {
    let address = format!("127.0.0.1:{}", cluster.proxy());
    Process::start(&mut skerry(&["backup", folder, "--cluster", &address]))
}

fn restore(cluster: &Cluster, folder: &str) -> Client {
    cluster.operate(&["restore", folder, "--replace", "--yes"]).success();
    Client::connect(cluster.proxy())
}

#[test]
fn a_backup_goes_into_a_cluster_of_another_size() {
    let (source, folder) = (start("3"), TempDir::new().unwrap());
    let (mut client, backup) = (Client::connect(source.proxy()), path(&folder, "backup"));
    fill(source.proxy(), KEYS);
    let elements = Vec::from_iter((0..5000).map(|n| n.to_string()));
    let push = ["RPUSH", "list"].into_iter().chain(elements.iter().map(String::as_str));
    client.call(&Vec::from_iter(push));
    client.call(&["PEXPIREAT", "list", "99999999999999"]);
    client.call(&["HSETEX", "hash", "PXAT", "9999999999999", "FIELDS", "1", "field", "value"]);
    on_masters(&source, 3, &["FUNCTION", "LOAD", LIBRARY]);
    assert_eq!(back_up(&source, &backup)["keys"], KEYS + 2);
    assert_contains(&source.operate(&["backup", &backup]).failure(), "already holds a backup");

    for (target, shards) in [(start("2"), 2), (Cluster::start(&["--unsharded"]), 1)] {
        assert_contains(&target.operate(&["restore", &backup]).success(), "Restored 3,002 keys");
        assert_eq!(strings(&target, shards), strings(&source, 3));
        let mut restored = Client::connect(target.proxy());
        for read in ["LRANGE list 0 -1", "PEXPIRETIME list", "HPEXPIRETIME hash FIELDS 1 field"] {
            let read = Vec::from_iter(read.split(' '));
            assert_eq!(restored.call(&read), client.call(&read));
        }
        assert_eq!(on_masters(&target, shards, &["FCALL", "ask", "0"]), [":42\r\n"].repeat(shards));
    }
}

#[test]
fn backups_and_restores_have_each_key_once_while_slots_move() {
    let (cluster, folder, is_over) = (start("2"), TempDir::new().unwrap(), AtomicBool::new(false));
    fill(cluster.proxy(), KEYS);
    let before = strings(&cluster, 2);
    thread::scope(|scope| {
        scope.spawn(|| {
            for to in ["shard-2", "shard-1"].repeat(3) {
                let outcome = cluster.operate(&["migrate", "--slots", "0-5000", "--to", to]);
                is_over.fetch_or(!outcome.status.success(), SeqCst);
                outcome.success();
            }
            is_over.store(true, SeqCst);
        });
        for round in (0..).take_while(|&round| round == 0 || !is_over.load(SeqCst)) {
            let backup = path(&folder, &round.to_string());
            assert_eq!(back_up(&cluster, &backup)["keys"], KEYS);
            if round % 4 == 0 {
                restore(&cluster, &backup);
            }
        }
    });
    assert_eq!(strings(&cluster, 2), before);
}

#[test]
fn backups_under_transfers_and_moving_slots_have_the_exact_total() {
    let (cluster, folder) = (start("3"), TempDir::new().unwrap());
    let backups = Vec::from_iter((0..8).map(|round| path(&folder, &round.to_string())));
    Bank::run(&[cluster.proxy()], |_| {
        thread::scope(|scope| {
            let saver = scope.spawn(|| backups.iter().for_each(|it| _ = back_up(&cluster, it)));
            for to in ["shard-3", "shard-1"].iter().cycle().take_while(|_| !saver.is_finished()) {
                cluster.operate(&["migrate", "--slots", "0-2700", "--to", to]).success();
            }
        });
    });
    backups.iter().for_each(|backup| Bank::count(&mut restore(&cluster, backup)).unwrap());
}

#[test]
fn a_backup_waits_for_a_half_finished_transaction_and_lets_other_shards_write() {
    let (cluster, folder) = (start("2"), TempDir::new().unwrap());
    let [mut decider, mut participant] = [0, 1].map(|shard| cluster.hand(shard, 1));
    participant.lock("a");
    assert_eq!(participant.prepare("SET a paid", Hand::FUTURE), "OK");
    decider.lock("b");
    assert_eq!(decider.commit("SET b paid", Hand::FUTURE, &["shard-2"]), "OK");

    let backup = path(&folder, "backup");
    let mut process = start_backup(&cluster, &backup);
    wait_until("the backup waits", || {
        process.assert_running();
        participant.client.transactions() == [1, 1, 1]
    });
    assert_eq!(decider.client.say("SET c meanwhile"), "OK");
    assert_eq!(participant.order(&Order::Finish), "OK");
    process.wait().success();
    assert_eq!(restore(&cluster, &backup).say("MGET a b c"), "paid paid meanwhile");
}

#[test]
fn a_backup_starts_over_when_a_master_dies_while_sending() {
    let (cluster, folder) = (Cluster::start(&["--shards", "2"]), TempDir::new().unwrap());
    let (mut client, victim) = (Client::connect(cluster.proxy()), cluster.shard(1)[0]);
    assert_eq!(client.say("MSET a early b early"), "OK");
    // It does not compress, and half of it is more than the kernel buffers for a connection.
    let mut ballast = vec![0; 24 << 20];
    fastrand::Rng::with_seed(1).fill(&mut ballast);
    client.send(&[&b"SET"[..], b"{a}ballast", &ballast]);
    assert_eq!(client.hear(), "OK");

    let mut names = (0..).map(|round| path(&folder, &round.to_string()));
    let (mut process, backup) = wait_for("a backup is frozen early in its download", || {
        let backup = names.next()?;
        let (mut process, file) =
            (start_backup(&cluster, &backup), format!("{backup}/shard-2.rdb"));
        wait_until("the download has begun", || Path::new(&file).exists());
        (!process.has_exited()).then(|| process.signal(Signal::STOP))?;
        (fs::metadata(file).unwrap().len() < ballast.len() as u64 / 2).then_some((process, backup))
    });
    assert_eq!(client.say("MSET a late b late"), "OK");
    cluster.signal(victim, Signal::KILL);
    process.signal(Signal::CONT);
    process.wait().success();
    assert_eq!(fs::read_dir(&backup).unwrap().count(), 3);
    assert_eq!(restore(&cluster, &backup).say("MGET a b"), "late late");
}

#[test]
fn a_restore_that_cannot_succeed_changes_nothing() {
    let (cluster, folder) = (start("2"), TempDir::new().unwrap());
    let backup = path(&folder, "backup");
    fill(cluster.proxy(), KEYS);
    back_up(&cluster, &backup);
    let refuses = |args: &[&str], reason| {
        assert_contains(&cluster.operate(&[&["restore"], args].concat()).failure(), reason);
    };
    refuses(&[&backup], "already holds 3,000 keys");
    refuses(&[&backup, "--replace"], "add --yes");
    assert_eq!(strings(&cluster, 2).len(), KEYS);
    on_masters(&cluster, 2, &["FLUSHALL"]);

    let (file, manifest) = (format!("{backup}/shard-2.rdb"), format!("{backup}/manifest.json"));
    refuses(&[&file, &file], "is also in");
    refuses(&[&path(&folder, "")], "not a finished backup");

    let node = Node::start(&[]);
    let mut other = node.client();
    for command in [&["SELECT", "3"][..], &["SET", "elsewhere", "1"], &["SAVE"]] {
        other.call(command);
    }
    let dir = other.call(&["CONFIG", "GET", "dir"]);
    let dump = format!("{}/dump.rdb", dir.lines().last().unwrap());
    refuses(&[&backup, &dump], "database 3 has keys, such as \"elsewhere\"");

    let mut master = Client::connect(cluster.shard(1)[0]);
    master.call(&["CONFIG", "SET", "maxmemory", "100kb"]);
    refuses(&[&backup], "shard-2 has no room");
    master.call(&["CONFIG", "SET", "maxmemory", "0"]);

    let mut bytes = fs::read(&file).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&file, bytes).unwrap();
    refuses(&[&backup], "its checksum is not the one in the manifest");
    refuses(&[&file], "fails its checksum");
    let text = fs::read_to_string(&manifest).unwrap();
    fs::write(&manifest, text.replace("shard-2.rdb", "shard-1.rdb")).unwrap();
    refuses(&[&backup], "manifest.json: it fails its checksum");
    assert_eq!(on_masters(&cluster, 2, &["DBSIZE"]), [":0\r\n"; 2]);
}

#[test]
fn an_interrupted_backup_leaves_nothing() {
    let (cluster, folder) = (start("2"), TempDir::new().unwrap());
    let backup = path(&folder, "backup");
    fill(cluster.proxy(), 10 * KEYS);
    let mut process = start_backup(&cluster, &backup);
    wait_until("the backup has begun", || Path::new(&backup).exists());
    process.signal(Signal::INT);
    let outcome = process.wait();
    let left = fs::read_dir(&backup).unwrap().count();
    // It may have won the race, and then it is whole.
    assert_eq!(left, if outcome.status.success() { 3 } else { 0 }, "{}", outcome.stderr);
}
