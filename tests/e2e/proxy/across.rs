//! Commands, transactions and scripts whose keys are on several shards.

use super::{Proxy, UPSETS, number, sorted, wait_for_blocked};
use crate::harness::{Client, Cluster, assert_contains};

const UNREPLICATED: &[&str] = &["--replicas", "0"];
/// With `b`, these are on the first of three shards, in slots of their own.
const BESIDE_B: [&str; 2] = ["f", "j"];

impl Client {
    /// `rest` is the number of keys, the keys and the arguments.
    #[track_caller]
    fn eval(&mut self, script: &str, rest: &str) -> String {
        self.send(&Vec::from_iter(["EVAL", script].into_iter().chain(rest.split(' '))));
        self.hear()
    }

    #[track_caller]
    fn exec(&mut self, lines: &[&str]) -> String {
        self.pipeline(&[&["MULTI"], lines, &["EXEC"]].concat()).pop().unwrap()
    }

    /// Adds 2,000 elements of 100 bytes, which end with their numbers.
    fn fill(&mut self, command: &str) {
        let element = |n| {
            if command.starts_with('Z') { format!("{n} {n:0100}") } else { format!("{n:0100}") }
        };
        let elements = Vec::from_iter((0..2000).map(element)).join(" ");
        assert_eq!(self.say(&format!("{command} {elements}")), "2000");
    }
}

#[test]
fn a_node_still_refuses_what_the_proxy_does_across_slots() {
    let cluster = Cluster::start(UNREPLICATED);
    let (mut client, mut node) = (cluster.plain_client(), cluster.master_of("b"));
    assert_eq!(BESIDE_B.map(|key| cluster.shard_of(key)), [0, 0]);
    assert_eq!(
        client.pipeline(&["MSETNX a 1 b 2 f 3", "MSETNX c 1 b 2", "MGET a b c f"]),
        ["1", "0", "1 2 nil 3"]
    );
    assert_contains(&node.say("MGET b f"), "-CROSSSLOT");
    assert_contains(&node.exec(&["GET b", "GET f"]), "-CROSSSLOT");
    assert_eq!(
        client.exec(&["INCR a", "DBSIZE", "RENAME b c", "FLUSHALL", "INCR c", "KEYS *"]),
        "2 3 OK OK 1 c"
    );
}

#[test]
fn a_watch_on_one_shard_guards_a_write_on_another() {
    let cluster = Cluster::start(UNREPLICATED);
    let (mut client, mut other) = (cluster.plain_client(), cluster.plain_client());
    assert_eq!([client.say("WATCH a b"), other.say("SET c 1")], ["OK", "OK"]);
    assert_eq!(client.exec(&["INCR c"]), "2");
    for key in ["a", "b"] {
        assert_eq!([client.say("WATCH a b"), other.say(&format!("INCR {key}"))], ["OK", "1"]);
        assert_eq!(client.exec(&["INCR c"]), "nil");
    }
    assert_eq!(client.exec(&["INCR c", "INCR a"]), "3 2");
}

#[test]
fn only_what_has_to_be_fetched_counts_against_the_limit() {
    let cluster = Cluster::start(UNREPLICATED);
    let proxy = Proxy::start(&cluster, &["--cross-shard-fetch-limit", "100kb"]);
    let mut client = proxy.client();
    for command in ["RPUSH a", "RPUSH c", "SADD b", "SADD f", "SADD {a}set", "ZADD {a}scores"] {
        client.fill(command);
    }
    let element = |n| format!("{n:0100}");
    assert_eq!(
        client.exec(&["LMOVE a c LEFT RIGHT", "LMOVE a c LEFT LEFT", "LLEN c"]),
        format!("{} {} 2002", element(0), element(1))
    );
    assert_eq!(
        client.say("LMPOP 2 j a RIGHT COUNT 2"),
        format!("a {} {}", element(1999), element(1998))
    );
    assert_eq!(client.say("BZPOPMAX j {a}scores 0"), format!("{{a}}scores {} 1999", element(1999)));
    assert_eq!(client.say(&format!("SMOVE {{a}}set b {}", element(7))), "1");
    assert_eq!(client.exec(&["SADD b more", "RPUSH a more", "SCARD {a}set"]), "1 1997 1999");
    assert_eq!(client.say("SINTERSTORE j b f"), "2000");

    for refused in [
        "SUNIONSTORE j b {a}set",
        "RENAME a j",
        "EVAL return(1) 2 a b",
        "LMPOP 2 a j LEFT COUNT 2000",
        "EVAL redis.call('SETBIT',KEYS[1],2^24,1) 2 {a}bits {c}none",
    ] {
        let reply = client.say(refused);
        assert_contains(&reply, "cross-shard-fetch-limit");
        assert_contains(&reply, "hash tag");
    }
    assert_contains(&client.exec(&["DEL c", "SINTER b {a}set"]), "-EXECABORT");
    assert_eq!(client.pipeline(&["SCARD j", "LLEN a", "LLEN c"]), ["2000", "1997", "2002"]);
}

#[test]
fn a_script_that_reaches_for_other_shards_runs_as_if_once() {
    const ENQUEUE: &str = "
        local id = redis.call('INCR', KEYS[1])
        redis.call('PUBLISH', 'news', id)
        redis.call('HSET', 'job:' .. id, 'due', redis.call('TIME')[2])
        redis.call('SADD', 'jobs', 'job:' .. id)
        return id";
    let cluster = Cluster::start(&["--notify-keyspace-events", "K$"]);
    let (mut client, mut listener) = (cluster.plain_client(), cluster.plain_client());
    for channel in ["news", "__keyspace@0__:b"] {
        assert_contains(&listener.say(&format!("SUBSCRIBE {channel}")), "subscribe");
    }
    for id in 1..=20 {
        assert_eq!(number(&client.eval(ENQUEUE, "1 b")), id);
        let heard = sorted(&[listener.hear(), listener.hear()].join(" "));
        assert_eq!(heard, sorted(&format!("message news {id} message __keyspace@0__:b incrby")));
    }
    let count_due = "
        local count = 0
        for _, job in ipairs(redis.call('SMEMBERS', 'jobs')) do
            count = count + math.min(1, #redis.call('HGET', job, 'due'))
        end
        return {count, #redis.call('KEYS', 'job:*'), redis.call('DBSIZE'), redis.call('PUBLISH', 'news', 'end')}";
    assert_eq!(client.eval(count_due, "0"), "20 20 22 1");
    assert_eq!(listener.hear(), "message news end");
    assert_eq!(client.eval("return redis.call('DBSIZE')", "1 {b}tagged"), "22");
    cluster.operate(&["check", "--data"]).success();
}

#[test]
fn what_a_script_did_to_a_large_string_before_it_strayed_is_taken_back() {
    const EDIT: &str = "
        local key = KEYS[1] .. ''
        local old = {redis.call('SETBIT', key, 15, 0), redis.call('BITFIELD', key, 'INCRBY', 'u8', '#2', 1),
            redis.call('GETRANGE', key, 3, 4), redis.call('SETRANGE', key, 3, 'xy'), redis.call('APPEND', key, '!')}
        if ARGV[1] == 'whole' then redis.call('SET', key, 'gone') end
        return {old, redis.call('INCR', 'a')}";
    let cluster = Cluster::start(UNREPLICATED);
    let mut client = cluster.plain_client();
    for (turn, way, start) in [(1, "pieces", "a`bxy"), (2, "whole", "gone")] {
        assert_eq!(client.say(&format!("SET b {}", "a".repeat(20_000))), "OK");
        assert_eq!(client.eval(EDIT, &format!("1 b {way}")), format!("1 98 aa 20000 20001 {turn}"));
        assert_eq!(client.say("GETRANGE b 0 4"), start);
    }
}

#[test]
fn pipelined_scripts_keep_their_order_wherever_they_reach() {
    let cluster = Cluster::start(UNREPLICATED);
    let (mut client, mut expected) = (cluster.plain_client(), Vec::new());
    let digest = cluster.master_of("b").say("SCRIPT LOAD return(redis.call('APPEND',ARGV[1],'s'))");
    let mut lines = Vec::new();
    for round in 0..10 {
        lines.extend([format!("EVALSHA {digest} 1 b a"), "APPEND a p".to_owned()]);
        expected.extend([2 * round + 1, 2 * round + 2].map(|len| len.to_string()));
    }
    assert_eq!(client.pipeline(&lines), expected);
}

#[test]
fn a_script_across_shards_is_held_to_its_user_and_to_its_time() {
    let cluster = Cluster::start(UNREPLICATED);
    let proxy = Proxy::start(&cluster, &["--shard-timeout", "1000"]);
    let (mut client, mut other) = (proxy.client(), proxy.client());
    assert_eq!(
        client.pipeline(&["SET c secret", "ACL SETUSER clerk on >word ~a ~b +@all"]),
        ["OK", "OK"]
    );
    assert_eq!(other.say("AUTH clerk word"), "OK");
    for keys in ["1 b", "2 a b"] {
        assert_contains(
            &other.eval("return redis.call('GET', 'c')", keys),
            "ACL failure in script",
        );
    }
    assert_contains(&other.say("SORT a BY nosort GET *"), "ACL permissions");

    let endless = "redis.call('SET', KEYS[1], 1) while true do pcall(function() end) end";
    assert_contains(&client.eval(endless, "2 a b"), "ran for longer than shard-timeout");
    assert_eq!(client.eval("return redis.call('MSETNX', KEYS[1], 1, KEYS[2], 2)", "2 a b"), "1");
}

#[test]
fn a_wait_for_keys_on_several_shards_outlasts_their_changing_hands() {
    let cluster = Cluster::start(&["--shards", "2"]);
    let mut client = cluster.plain_client();
    let [mut popper, mut mover, mut reader] = [(); 3].map(|()| cluster.resp3_client());
    for (upset, id) in UPSETS.into_iter().zip(1..) {
        popper.tell("BLPOP {a}none a 0");
        mover.tell("BLMOVE b a LEFT LEFT 0");
        reader.tell("XREAD BLOCK 0 STREAMS {a}events {b}events $ $");
        wait_for_blocked(&mut client, 3);
        cluster.upset(upset, "b");
        assert_eq!(client.say("RPUSH b job"), "1");
        assert_eq!([mover.hear(), popper.hear()], ["job", "a job"]);
        assert_eq!(client.say(&format!("XADD {{b}}events {id}-0 at {id}")), format!("{id}-0"));
        assert_eq!(reader.hear(), format!("{{b}}events {id}-0 at {id}"));
    }
    assert_eq!(popper.say("BRPOP a b 0.01"), "nil");
}

#[test]
fn moves_between_the_slots_of_one_shard_are_carried_along_by_a_migration() {
    let cluster = Cluster::start(&["--shards", "2"]);
    let mut client = cluster.plain_client();
    client.fill("RPUSH b");
    let mut turns = 0;
    cluster.while_moving("b", || {
        let moved = client.say("LMOVE b f LEFT RIGHT");
        assert_eq!(number(&moved), turns % 2000);
        assert_eq!(client.pipeline(&["RENAME f j", "RPOPLPUSH j f"]), ["OK", &moved]);
        assert_eq!(client.say("LMOVE f b LEFT RIGHT"), moved);
        turns += 1;
    });
    assert_eq!(client.pipeline(&["LLEN b", "DBSIZE"]), ["2000", "1"]);
    cluster.wait_until_healthy();
    cluster.operate(&["check", "--data"]).success();
}

#[test]
fn a_script_across_shards_is_timed_from_its_own_start() {
    let cluster = Cluster::start(UNREPLICATED);
    // It lasts long enough to be asked how long it has run.
    let script = "for i = 1, 1e7 do end return redis.call('MSET', KEYS[1], 1, KEYS[2], 2)";
    assert_eq!(cluster.plain_client().eval(script, "2 a b"), "OK");
}

#[test]
fn a_script_across_shards_may_nest_as_deeply_as_on_a_node() {
    let cluster = Cluster::start(UNREPLICATED);
    let script = "redis.call('mget', unpack(KEYS)) return #cjson.encode(cjson.decode(ARGV[1]))";
    let nested = format!("{}1{}", r#"{"a":"#.repeat(1000), "}".repeat(1000));
    let reply = Client::connect(cluster.proxy()).call(&["EVAL", script, "2", "a", "b", &nested]);
    assert_eq!(reply, format!(":{}\r\n", nested.len()));
}

#[test]
fn work_in_the_proxy_goes_by_the_settings_of_the_shards() {
    let cluster = Cluster::start(UNREPLICATED);
    let mut client = cluster.plain_client();
    let settings = "CONFIG SET proto-max-bulk-len 1mb zset-max-listpack-entries 1";
    assert_eq!(["a", "b"].map(|key| cluster.master_of(key).say(settings)), ["OK", "OK"]);
    let pad = "redis.call('SET', KEYS[1], 1) return redis.call('SETRANGE', KEYS[2], 2e6, 'x')";
    assert_contains(&client.eval(pad, "2 a b"), "string exceeds maximum allowed size");
    let fill = "redis.call('ZADD', KEYS[2], 1, 'x', 2, 'y')
        return redis.call('OBJECT', 'ENCODING', KEYS[2])";
    assert_eq!(client.eval(fill, "2 a b"), "skiplist");
}

#[test]
fn what_has_run_in_the_proxy_is_stored_to_the_letter() {
    let cluster = Cluster::start(&[]);
    let mut client = cluster.plain_client();
    client.pipeline(&["XADD a 1-0 f v", "XADD a 2-0 f v", "XGROUP CREATE a g 1 ENTRIESREAD 2"]);
    let read = "redis.call('XREADGROUP', 'GROUP', 'g', 'c', 'STREAMS', KEYS[1], '>') return 1";
    assert_eq!(client.eval(read, "2 a b"), "1");
    assert_contains(&client.say("XINFO GROUPS a"), "entries-read 3");

    let long = "m".repeat(100);
    client.pipeline(&[format!("ZADD b 1 {long} -0 zero"), format!("ZREM b {long}")]);
    assert_eq!(client.pipeline(&["RENAME b c", "ZMPOP 2 b c MIN"]), ["OK", "c zero -0"]);
    cluster.operate(&["check", "--data"]).success();
}

#[test]
fn pipelined_calls_of_one_command_each_get_their_own_outcome() {
    let cluster = Cluster::start(UNREPLICATED);
    let mut client = cluster.plain_client();
    let lines = ["MSET a 1 b 1", "MSET b 2 c", "MSET b 3 c 3", "MGET a b", "MGET c b a"];
    let wrong = "-ERR wrong number of arguments for 'mset' command";
    assert_eq!(client.pipeline(&lines), ["OK", wrong, "OK", "1 3", "3 3 1"]);
    assert_eq!(client.pipeline(&["DEL a b", "DEL b c", "DEL c a"]), ["2", "1", "0"]);

    // The refusal of one is not the others'.
    assert_eq!(cluster.master_of("a").say("CONFIG SET maxmemory 1"), "OK");
    let replies = client.pipeline(&["MSET b 4 c 4", "MSET a 5 b 5", "MSET c 6 {b}x 6"]);
    assert_eq!([&replies[0], &replies[1][..4], &replies[2]], ["OK", "-OOM", "OK"]);
    assert_eq!(client.say("MGET a b c"), "nil 4 6");
}
