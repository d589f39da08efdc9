//! Transactions, watches, scripts and functions.

use std::thread;

use super::{UPSETS, number};
use crate::harness::{Client, Cluster, assert_contains};

#[track_caller]
fn increment(client: &mut Client) -> String {
    let [multi, queued, exec] = client.pipeline(&["MULTI", "INCR b", "EXEC"]).try_into().unwrap();
    assert_eq!([multi, queued], ["OK", "QUEUED"]);
    exec
}

#[test]
fn a_watch_fails_when_its_key_changes_or_changes_hands() {
    let cluster = Cluster::start(&["--shards", "2"]);
    let (mut client, mut other) = (cluster.plain_client(), cluster.resp3_client());
    assert_eq!(client.say("WATCH b {b}twin"), "OK");
    assert_eq!(other.say("SET {b}unwatched 1"), "OK");
    assert_eq!(increment(&mut client), "1");

    assert_eq!([client.say("WATCH b"), other.say("WATCH b")], ["OK", "OK"]);
    assert_eq!(cluster.master_of("b").say("INCR b"), "2");
    assert_eq!([increment(&mut client), increment(&mut other)], ["nil", "nil"]);

    for forget in [&["UNWATCH"][..], &["MULTI", "DISCARD"], &["RESET"]] {
        assert_eq!(client.say("WATCH b"), "OK");
        assert_eq!(other.say("SET b 0"), "OK");
        client.pipeline(forget);
        assert_eq!(increment(&mut client), "1", "after {forget:?}");
    }
    assert_contains(&client.pipeline(&["MULTI", "INCR b", "INCR", "EXEC"])[3], "-EXECABORT");

    for upset in UPSETS {
        assert_eq!(client.pipeline(&["SET b 0", "WATCH b"]), ["OK", "OK"]);
        assert_eq!(other.pipeline(&["MULTI", "INCR b"]), ["OK", "QUEUED"]);
        cluster.upset(upset, "b");
        assert_eq!(increment(&mut client), "nil");
        // With nothing watched, it makes no difference where a transaction began.
        assert_eq!(other.say("EXEC"), "1");
        assert_eq!(client.say("WATCH b"), "OK");
        assert_eq!(increment(&mut client), "2");
    }
}

#[test]
fn clients_that_check_and_set_lose_no_update() {
    let cluster = Cluster::start(&["--shards", "2"]);
    assert_eq!(cluster.plain_client().say("SET b 0"), "OK");
    let add = || {
        let (mut client, mut added) = (cluster.plain_client(), 0);
        while added < 20 {
            let seen = number(&client.pipeline(&["WATCH b", "GET b"])[1]);
            match &*client.pipeline(&["MULTI", &format!("SET b {}", seen + 1), "EXEC"])[2] {
                "OK" => added += 1,
                refusal => assert_eq!(refusal, "nil"),
            }
        }
    };
    thread::scope(|scope| (0..6).for_each(|_| drop(scope.spawn(add))));
    assert_eq!(cluster.plain_client().say("GET b"), "120");
}

#[test]
fn a_script_or_function_that_was_sent_once_runs_on_any_master() {
    const LIBRARY: &str =
        "#!lua name=library\nredis.register_function('first', function(keys) return keys[1] end)";
    let cluster = Cluster::start(&["--shards", "2"]);
    let mut client = cluster.plain_client();
    let loaded = client.say("SCRIPT LOAD return'loaded'..KEYS[1]");
    assert_eq!(client.say("EVAL return'sent'..KEYS[1] 1 a"), "senta");
    let sent = client.say("EVAL return(redis.sha1hex(ARGV[1])) 0 return'sent'..KEYS[1]");
    assert_eq!(client.call(&["FUNCTION", "LOAD", LIBRARY]), "$7\r\nlibrary\r\n");

    let run_everywhere = || {
        let mut client = cluster.plain_client();
        for key in ["a", "b"] {
            let in_transaction = ["MULTI", &format!("EVALSHA {sent} 1 {key}"), "EXEC"];
            assert_eq!(client.pipeline(&in_transaction)[2], format!("sent{key}"));
            assert_eq!(client.say(&format!("EVALSHA {sent} 1 {key}")), format!("sent{key}"));
            assert_eq!(client.say(&format!("EVALSHA_RO {loaded} 1 {key}")), format!("loaded{key}"));
            assert_eq!(client.say(&format!("FCALL first 1 {key}")), key);
        }
        assert_eq!(client.say(&format!("SCRIPT EXISTS {loaded} {sent} unknown")), "1 1 0");
    };
    run_everywhere();
    for upset in UPSETS {
        cluster.upset(upset, "b");
        run_everywhere();
    }

    assert_eq!(client.pipeline(&["SCRIPT FLUSH", "FUNCTION DELETE library"]), ["OK", "OK"]);
    for key in ["a", "b", "c"] {
        assert_contains(&client.say(&format!("EVALSHA {sent} 1 {key}")), "-NOSCRIPT");
        assert_contains(&client.say(&format!("FCALL first 1 {key}")), "-ERR Function not found");
    }
}

#[test]
fn a_script_runs_once_whatever_its_error_and_may_be_loaded_by_its_own_transaction() {
    let cluster = Cluster::start(&["--shards", "2"]);
    let mut client = cluster.plain_client();
    let script = "redis.call('incr', KEYS[1]) return {err = 'SKERRY.ELSEWHERE'}";
    assert!(client.call(&["EVAL", script, "1", "a"]).starts_with("-ERR SKERRY.ELSEWHERE"));
    assert_eq!(client.say("GET a"), "1");

    let digest = "e0e1f9fabfc9d4800c877a703b823ac0578ff8db";
    client.say("MULTI");
    client.call(&["SCRIPT", "LOAD", "return 1"]);
    let replies = client.pipeline(&[&format!("EVALSHA {digest} 1 a"), "EXEC"]);
    assert_eq!(replies[1], format!("{digest} 1"));
}
