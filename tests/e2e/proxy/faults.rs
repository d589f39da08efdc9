//! Requests wait out a change of master. A read is tried again, and a write never runs twice.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use super::{Proxy, Stop, Upset, number, wait_for_blocked};
use crate::harness::{Client, Cluster, Signal, assert_contains, wait_until};

const CLIENTS: usize = 4;
const UNKNOWN: &str = "-ERR outcome unknown";

/// What a client may believe about a counter that only it changes.
#[derive(Clone, Copy, Default)]
struct Counter {
    known: u64,
    /// Increments since then that may or may not have run.
    in_doubt: u64,
}

impl Counter {
    #[track_caller]
    fn incremented(&mut self, reply: &str) {
        if reply.starts_with(UNKNOWN) {
            self.in_doubt += 1;
        } else if !reply.starts_with("-TRYAGAIN") {
            self.known += 1;
            self.read(reply);
        }
    }

    #[track_caller]
    fn read(&mut self, reply: &str) {
        let (least, seen) = (self.known, number(reply));
        assert!(seen >= least, "a write was lost: {seen} after {least}");
        assert!(seen <= least + self.in_doubt, "a write ran twice: {seen} after {least}");
        *self = Counter { known: seen, in_doubt: 0 };
    }
}

#[derive(Default)]
struct Load {
    batches: [AtomicUsize; CLIENTS],
    unknown_outcomes: AtomicUsize,
    stopping: AtomicBool,
}

impl Load {
    /// Increments and reads counters on every shard, in several ways, until told to stop.
    fn count(&self, id: usize, mut client: Client) {
        let keys = Vec::from_iter((0..12).map(|n| format!("{id}:{n}")));
        assert_eq!(client.say(&format!("MSET {} 0", keys.join(" 0 "))), "OK");
        // Each has its two increments at the same places from the end, and then a read.
        let steps: &[&str] = match id {
            0 => &["MULTI", "INCR @", "EXEC", "INCR @", "GET @"],
            1 => &["EVAL return(redis.call('INCR',KEYS[1])) 1 @", "INCR @", "GET @"],
            _ => &["INCR @", "INCR @", "GET @"],
        };
        let lines = keys.iter().flat_map(|key| steps.iter().map(|step| step.replace('@', key)));
        let lines = Vec::from_iter(lines.chain([format!("MGET {}", keys.join(" "))]));

        let mut counters = [Counter::default(); 12];
        while !self.stopping.load(SeqCst) {
            let replies = client.pipeline(&lines);
            for (counter, replies) in counters.iter_mut().zip(replies.chunks(steps.len())) {
                let [first, second, read] = replies.last_chunk().unwrap();
                counter.incremented(first);
                counter.incremented(second);
                counter.read(read);
            }
            let all = replies.last().unwrap();
            assert_eq!(*all, counters.map(|counter| counter.known.to_string()).join(" "));
            let unknown = replies.iter().filter(|reply| reply.starts_with(UNKNOWN)).count();
            self.unknown_outcomes.fetch_add(unknown, SeqCst);
            self.batches[id].fetch_add(1, SeqCst);
        }
    }

    #[track_caller]
    fn wait_for_progress(&self) {
        for batches in &self.batches {
            let goal = batches.load(SeqCst) + 3;
            wait_until("each client moves on", || {
                assert!(!self.stopping.load(SeqCst), "a client has failed");
                batches.load(SeqCst) >= goal
            });
        }
    }
}

#[test]
fn a_rebalance_and_a_killed_master_fail_no_read_and_repeat_no_write() {
    let (cluster, load) = (Cluster::start(&["--shards", "2"]), &Load::default());
    thread::scope(|scope| {
        let _stop = Stop(&load.stopping);
        for id in 0..CLIENTS {
            let client = if id == 3 { cluster.resp3_client() } else { cluster.plain_client() };
            scope.spawn(move || {
                let _stop = Stop(&load.stopping);
                load.count(id, client);
            });
        }
        load.wait_for_progress();
        cluster.migrate("0-7000", "shard-2");
        load.wait_for_progress();
        assert_contains(&cluster.operate(&["rebalance"]).success(), "done");
        load.wait_for_progress();
        cluster.upset(Upset::Handover, "0:0");
        load.wait_for_progress();
        assert_eq!(load.unknown_outcomes.load(SeqCst), 0, "planned changes leave no doubt");

        cluster.upset(Upset::KilledMaster, "0:0");
        load.wait_for_progress();
    });
}

#[test]
fn of_the_requests_that_a_master_dies_with_only_reads_are_sent_again() {
    let cluster = Cluster::start(&["--shards", "2"]);
    let master = cluster.shard(0)[0];
    let [mut writer, mut transactor, mut reader, mut bystander] =
        [(); 4].map(|()| cluster.plain_client());
    assert_eq!(writer.say("MSET a 1 b 2"), "OK");
    assert_eq!(transactor.pipeline(&["MULTI", "INCR b"]), ["OK", "QUEUED"]);

    cluster.signal(master, Signal::STOP);
    writer.tell("INCR b");
    transactor.tell("EXEC");
    reader.tell("MGET a b");
    // The other shard is not held up, and by now the proxy has sent the rest on.
    (0..50).for_each(|_| assert_eq!(bystander.say("GET a"), "1"));
    cluster.signal(master, Signal::KILL);

    assert_contains(&writer.hear(), UNKNOWN);
    assert_contains(&transactor.hear(), UNKNOWN);
    assert_eq!(reader.hear(), "1 2");
    assert_eq!(writer.say("INCR b"), "3");
    assert_eq!(transactor.say("INCR b"), "4");
}

#[test]
fn a_silent_shard_is_waited_for_until_the_timeout_and_its_late_replies_go_to_nobody() {
    let cluster = Cluster::start(&["--shards", "2", "--replicas", "0"]);
    let proxy = Proxy::start(&cluster, &["--shard-timeout", "1000"]);
    let (master, mut reader, mut writer) = (cluster.shard(0)[0], proxy.client(), proxy.client());
    assert_eq!(writer.say("MSET b old {b}other other {b}count 0"), "OK");

    cluster.signal(master, Signal::STOP);
    let start = Instant::now();
    writer.tell("INCR {b}count");
    let (read, waited) = (reader.say("GET b"), start.elapsed());
    let written = writer.hear();
    cluster.signal(master, Signal::CONT);

    assert!(read.starts_with('-') && waited >= Duration::from_secs(1), "{read} after {waited:?}");
    assert_contains(&written, UNKNOWN);
    assert_eq!(reader.say("GET {b}other"), "other");
    assert!(number(&writer.say("GET {b}count")) <= 1);
}

#[test]
fn a_command_for_every_master_does_not_hang_on_one_that_has_no_successor() {
    let cluster = Cluster::start(&["--shards", "2", "--replicas", "0"]);
    let (mut client, master) = (cluster.plain_client(), cluster.shard(0)[0]);
    number(&client.say("LASTSAVE"));
    cluster.signal(master, Signal::STOP);
    assert!(client.say("LASTSAVE").contains("did not answer (it is down)"));
}

#[test]
fn every_kind_of_client_leaves_a_master_that_freezes_and_never_closes_a_connection() {
    let cluster = Cluster::start(&["--shards", "2", "--down-after-milliseconds", "2000"]);
    let proxy = Proxy::start(&cluster, &["--shard-timeout", "30000"]);
    let [mut client, mut worker, mut watcher, mut cache, mut listener, mut shard_listener] =
        [(); 6].map(|()| proxy.client());
    assert_eq!(client.say("MSET a 1 b 2"), "OK");
    worker.tell("BLPOP {b}queue 0");
    wait_for_blocked(&mut client, 1);
    assert_eq!(watcher.say("WATCH b"), "OK");
    assert_eq!(cache.pipeline(&["HELLO 3", "CLIENT TRACKING ON", "GET b"])[2], "2");
    assert_eq!(listener.say("SUBSCRIBE b"), "subscribe b 1");
    assert_eq!(shard_listener.say("SSUBSCRIBE b"), "ssubscribe b 1");

    let frozen = cluster.shard(0)[0];
    cluster.signal(frozen, Signal::STOP);
    assert_eq!(client.pipeline(&["GET b", "MGET a b", "DBSIZE"]), ["2", "1 2", "2"]);
    assert_eq!(client.say("RPUSH {b}queue job"), "1");
    assert_eq!(worker.hear(), "{b}queue job");
    assert_eq!(watcher.pipeline(&["MULTI", "INCR b", "EXEC"])[2], "nil");
    assert_eq!(cache.hear(), "invalidate nil");
    for (listener, publish) in [(&mut listener, "PUBLISH"), (&mut shard_listener, "SPUBLISH")] {
        wait_until("the subscriber hears again", || {
            number(&client.say(&format!("{publish} b news")));
            listener.has_input()
        });
        assert_contains(&listener.hear(), "message b news");
    }
    cluster.signal(frozen, Signal::CONT);
}
