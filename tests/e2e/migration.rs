//! Slots move whole, under load, and clients see nothing but a redirection.

use std::thread;

use skerry_protocol::Slot;

use crate::harness::{Client, Cluster, Node, Signal, Writers, assert_contains, wait_until};

const OK: &str = "+OK\r\n";
/// `{b}` is in this slot, which the first of two shards begins with.
const SLOT: &str = "3300";

fn start() -> (Cluster, [u16; 2], [u16; 2]) {
    assert_eq!(Slot::of(b"b").to_string(), SLOT);
    let cluster = Cluster::start(&["--shards", "2"]);
    let [source, target] = [0, 1].map(|shard| cluster.shard(shard).try_into().unwrap());
    (cluster, source, target)
}

fn migrate(cluster: &Cluster, slots: &str, to: &str) -> String {
    cluster.operate(&["migrate", "--slots", slots, "--to", to]).success()
}

fn call(client: &mut Client, line: &str) -> String {
    client.call(&line.split(' ').collect::<Vec<_>>())
}

#[test]
fn slots_go_back_and_forth_under_load() {
    let (cluster, ..) = start();
    let writers = Writers::start(&cluster);
    for (slots, to) in [("0-8191", "shard-2"), ("4000-12000", "shard-1")] {
        assert_contains(&migrate(&cluster, slots, to), "done");
        writers.wait_for_progress();
    }
    cluster.operate(&["rebalance"]).success();
    assert_contains(&cluster.operate(&["rebalance"]).success(), "nothing needs to move");
    cluster.wait_until_healthy();
    writers.finish(&cluster);
}

#[test]
fn every_type_arrives_as_it_was_and_outlasts_a_restart() {
    const FILL: &str = "for n = 1, tonumber(ARGV[1]) do
        local id = n .. '-1'
        redis.call('HSET', KEYS[1] .. 'hash', n, n) redis.call('RPUSH', KEYS[1] .. 'list', n)
        redis.call('SADD', KEYS[1] .. 'set', 'm' .. n) redis.call('ZADD', KEYS[1] .. 'zset', n / 7, n)
        redis.call('XADD', KEYS[1] .. 'stream', id, 'n', n) redis.call('APPEND', KEYS[1] .. 'text', ('x'):rep(200))
    end";
    let (mut cluster, [source, _], _) = start();
    let mut client = Client::connect(source);
    let mut reads = Vec::new();
    for (key, count) in [("{b}small-", "9"), ("{b}large-", "3000")] {
        client.call(&["EVAL", FILL, "1", key, count]);
        for write in [
            "HPEXPIREAT Khash 9999999999999 FIELDS 1 3",
            "PEXPIREAT Klist 99999999999999",
            "BF.ADD Kbloom item",
            "XGROUP CREATE Kstream group 0",
            "XREADGROUP GROUP group reader COUNT 6 STREAMS Kstream >",
            "XDEL Kstream 4-1",
            "XTRIM Kstream MINID 2",
        ] {
            assert!(
                !call(&mut client, &write.replace(" K", &format!(" {key}"))).starts_with('-'),
                "{write}"
            );
        }
        reads.extend(
            [
                "HMGET Khash 1 9 3000",
                "HLEN Khash",
                "HPEXPIRETIME Khash FIELDS 2 2 3",
                "LRANGE Klist 0 -1",
                "PEXPIRETIME Klist",
                "SORT_RO Kset ALPHA",
                "ZRANGE Kzset 0 -1 WITHSCORES",
                "GET Ktext",
                "BF.EXISTS Kbloom item",
                "XRANGE Kstream - +",
                "XINFO GROUPS Kstream",
                "XPENDING Kstream group",
            ]
            .map(|read| read.replace(" K", &format!(" {key}"))),
        );
    }
    client.call(&[
        "FUNCTION",
        "LOAD",
        "#!lua name=l\nredis.register_function('f', function() return 7 end)",
    ]);
    reads.extend(["FUNCTION LIST WITHCODE".into(), "DBSIZE".into()]);
    let digest = client.call(&["SCRIPT", "LOAD", "return 8"]);
    reads.push(format!("EVALSHA_RO {} 0", digest.lines().nth(1).unwrap()));
    let read_all = |port| {
        let mut client = Client::connect(port);
        client.call(&["READONLY"]);
        Vec::from_iter(reads.iter().map(|read| (read, call(&mut client, read))))
    };
    let before = read_all(source);

    migrate(&cluster, SLOT, "shard-2");
    cluster.up.signal(Signal::TERM);
    cluster.up.wait().success();
    cluster.start_again();
    for port in cluster.shard(1) {
        read_all(port).iter().zip(&before).for_each(|(after, before)| assert_eq!(after, before));
    }
    for port in cluster.shard(0) {
        assert_eq!(Client::connect(port).call(&["DBSIZE"]), ":0\r\n");
    }
}

#[test]
fn waiting_clients_are_redirected_once_and_replicas_never_say_nil() {
    let (cluster, [source, source_replica], [target, target_replica]) = start();
    let [mut client, mut blocked, mut subscriber, mut watcher] = [source; 4].map(Client::connect);
    assert_eq!(client.call(&["SET", "{b}key", "value"]), OK);
    assert_eq!(watcher.call(&["WATCH", "{b}key"]), OK);
    subscriber.call(&["SSUBSCRIBE", "{b}channel"]);
    blocked.send(&["BLPOP", "{b}list", "0"]);
    wait_until("it is blocked", || client.info("blocked_clients") == "1");

    thread::scope(|threads| {
        let moves = threads.spawn(|| {
            ["shard-2", "shard-1", "shard-2", "shard-1"].map(|to| migrate(&cluster, SLOT, to))
        });
        let mut readers = [source_replica, target_replica].map(Client::connect);
        readers.iter_mut().for_each(|reader| _ = reader.call(&["READONLY"]));
        while !moves.is_finished() {
            for reply in readers.each_mut().map(|reader| reader.call(&["GET", "{b}key"])) {
                assert!(reply == "$5\r\nvalue\r\n" || reply.starts_with("-MOVED"), "{reply}");
            }
        }
    });
    assert_eq!(
        blocked.receive().unwrap(),
        format!("-MOVED {SLOT} 127.0.0.1:{target}\r\n").as_bytes()
    );
    assert_eq!(blocked.call(&["PING"]), "+PONG\r\n");
    assert_contains(&String::from_utf8(subscriber.receive().unwrap()).unwrap(), "sunsubscribe");
    watcher.call(&["MULTI"]);
    assert_eq!(watcher.call(&["EXEC"]), "*-1\r\n");
}

#[test]
fn keys_on_their_way_are_hidden_and_a_cancelled_move_leaves_none() {
    let (cluster, [source, _], [target, target_replica]) = start();
    let (mut from, mut to) = (Client::connect(source), Client::connect(target));
    assert_eq!(from.call(&["SET", "{b}key", "value"]), OK);
    // The target then takes the keys in, but can never commit them.
    cluster.signal(target_replica, Signal::STOP);
    cluster.operate(&["migrate", "--slots", SLOT, "--to", "shard-2", "--no-wait"]).success();
    wait_until("the key has arrived", || {
        to.call(&["INFO", "commandstats"]).contains("cmdstat_set:")
    });
    assert!(!to.call(&["INFO", "keyspace"]).contains("db0"));

    assert_contains(&cluster.operate(&["migrate", "cancel"]).success(), "cancelled");
    cluster.signal(target_replica, Signal::CONT);
    assert_eq!(from.call(&["DEL", "{b}key"]), ":1\r\n");
    migrate(&cluster, SLOT, "shard-2");
    assert_eq!(to.call(&["EXISTS", "{b}key"]), ":0\r\n");
}

#[test]
fn a_move_that_cannot_work_is_refused_before_anything_changes() {
    let (cluster, [source, _], [target, _]) = start();
    assert_eq!(
        Client::connect(source).call(&["SETRANGE", "{b}key", "20000000", "x"]),
        ":20000001\r\n"
    );
    assert_eq!(Client::connect(target).call(&["CONFIG", "SET", "maxmemory", "15mb"]), OK);
    for (slots, to, cause) in [
        ("9-5", "shard-2", "\"9-5\" is not a slot or a rising range"),
        ("16384", "shard-2", "the last slot is 16383"),
        ("1", "shard-9", "only shard-1, shard-2"),
        (SLOT, "shard-2", "shard-2 has no room"),
    ] {
        assert_contains(
            &cluster.operate(&["migrate", "--slots", slots, "--to", to]).failure(),
            cause,
        );
    }
    assert_contains(&cluster.operate(&["migrate", "status"]).success(), "no migrations");
    assert_contains(
        &Client::connect(source).call(&["CLUSTER", "SETSLOT", "1", "STABLE"]),
        "skerry migrate",
    );
}

#[test]
fn a_follower_from_outside_the_cluster_is_not_left_with_keys_that_have_gone() {
    let (cluster, [source, _], _) = start();
    assert_eq!(Client::connect(source).call(&["RPUSH", "{b}list", "once"]), ":1\r\n");
    let follower = Node::start(&["--replicaof", &format!("127.0.0.1 {source}")]);
    let wait_for_length = |expected: &str| {
        wait_until("the follower agrees", || {
            follower.client().call(&["LLEN", "{b}list"]) == expected
        });
    };
    wait_for_length(":1\r\n");
    migrate(&cluster, SLOT, "shard-2");
    wait_for_length(":0\r\n");
    migrate(&cluster, SLOT, "shard-1");
    wait_for_length(":1\r\n");
}
