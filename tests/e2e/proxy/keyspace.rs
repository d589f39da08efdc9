//! Commands about keys of many shards, or about all keys.

use std::collections::BTreeSet;

use super::{UPSETS, sorted};
use crate::harness::{Client, Cluster};

#[test]
fn commands_are_split_or_sent_to_every_shard() {
    let cluster = Cluster::start(&[]);
    let mut client = cluster.plain_client();
    assert_eq!(client.say("RANDOMKEY"), "nil");
    assert_eq!(client.say("MSET a 0 b 2 c 3 d 4 a 1"), "OK");
    assert_eq!(cluster.master_of("c").say("GET c"), "3");
    assert_eq!(client.say("MGET c missing a b a"), "3 nil 1 2 1");
    assert_eq!(client.pipeline(&["EXISTS a b a missing", "TOUCH a c missing"]), ["3", "2"]);
    assert_eq!(client.say("DBSIZE"), "4");
    assert_eq!(sorted(&client.say("KEYS [a-c]")), ["a", "b", "c"]);
    assert_eq!(BTreeSet::from_iter(client.pipeline(&["RANDOMKEY"; 300])).len(), 4);
    // Each shard has one replica, and a write is as safe as its shard.
    assert_eq!(client.say("WAIT 1 0"), "1");
    assert_eq!(client.say("WAIT 2 10"), "1");
    assert_eq!(client.say("WAITAOF 1 1 0"), "1 1");

    assert_eq!(client.pipeline(&["DEL a b a", "UNLINK d b", "DBSIZE"]), ["2", "1", "1"]);
    assert_eq!(client.pipeline(&["RANDOMKEY"; 20]), ["c"; 20]);
    for flush in ["FLUSHALL", "FLUSHDB ASYNC"] {
        let replies = client.pipeline(&["MSET a 1 b 2 c 3", flush, "SET b 4", "MGET a b c"]);
        assert_eq!(replies, ["OK", "OK", "OK", "nil 4 nil"]);
    }
}

/// A scan in progress. `command` has `@` for the cursor.
struct Scan {
    command: &'static str,
    cursor: String,
    found: Vec<String>,
}

impl Scan {
    fn new(command: &'static str) -> Scan {
        Scan { command, cursor: "0".to_owned(), found: Vec::new() }
    }

    /// Goes on until it has that many names. Returns whether there is more to scan.
    #[track_caller]
    fn collect(&mut self, client: &mut Client, count: usize) -> bool {
        for _ in 0..10_000 {
            let reply = client.say(&self.command.replace('@', &self.cursor));
            let mut words = reply.split(' ').map(String::from);
            self.cursor = words.next().unwrap();
            assert!(self.cursor.parse::<u64>().is_ok(), "{}: {reply}", self.command);
            self.found.extend(words.filter(|word| word.starts_with("name")));
            if self.cursor == "0" || self.found.len() >= count {
                return self.cursor != "0";
            }
        }
        panic!("{} does not end", self.command);
    }
}

#[test]
fn a_scan_misses_nothing_through_failovers_and_migrations() {
    const NAMES: usize = 1500;
    let cluster = Cluster::start(&["--shards", "2"]);
    let mut client = cluster.plain_client();
    let names = BTreeSet::from_iter((0..NAMES).map(|n| format!("name{n}")));
    for fill in ["SET @ 1", "HSET {b}hash @ 1", "SADD {b}set @", "ZADD {b}zset 1 @"] {
        client.pipeline(&Vec::from_iter(names.iter().map(|name| fill.replace('@', name))));
    }
    let commands = [
        "SCAN @ COUNT 40",
        "SCAN @ COUNT 40 MATCH name* TYPE string",
        "HSCAN {b}hash @ COUNT 40",
        "SSCAN {b}set @ COUNT 40",
        "ZSCAN {b}zset @ COUNT 40",
    ];
    for mut scan in commands.map(Scan::new) {
        assert!(!scan.collect(&mut client, usize::MAX));
        scan.found.sort();
        assert!(scan.found.iter().eq(&names), "{} finds each name once", scan.command);
    }

    let mut scan_across = |upset: &dyn Fn()| {
        // The upset finds some scans in the first shard, and some in the second.
        let mut scans = Vec::new();
        for share in [NAMES / 5, NAMES * 4 / 5] {
            for mut scan in commands.map(Scan::new) {
                assert!(scan.collect(&mut client, share), "{} is not over yet", scan.command);
                scans.push(scan);
            }
        }
        upset();
        // A cursor is good on any connection.
        client = cluster.resp3_client();
        for mut scan in scans {
            scan.collect(&mut client, usize::MAX);
            let found = BTreeSet::from_iter(scan.found);
            assert_eq!(names.difference(&found).count(), 0, "names missed by {}", scan.command);
        }
    };
    scan_across(&|| cluster.migrate("12000-16383", "shard-1"));
    scan_across(&|| cluster.migrate("0-3000", "shard-2"));
    for upset in UPSETS {
        scan_across(&|| cluster.upset(upset, "b"));
    }
}

#[test]
fn a_key_that_is_moving_is_counted_once() {
    let cluster = Cluster::start(&["--shards", "2"]);
    let mut client = cluster.plain_client();
    cluster.while_moving("b", || {
        let lines = ["FLUSHALL", "EXISTS a b", "MSET a 1 b 2", "DBSIZE", "KEYS b"];
        assert_eq!(client.pipeline(&lines), ["OK", "0", "OK", "2", "b"]);
    });
    assert_eq!(client.say("MSET namea 1 name{b} 2"), "OK");
    cluster.while_moving("b", || {
        let mut scan = Scan::new("SCAN @ COUNT 1");
        scan.collect(&mut client, usize::MAX);
        assert_eq!(BTreeSet::from_iter(scan.found).len(), 2);
    });
}
