//! Clients that wait for an element.

use std::thread;
use std::time::{Duration, Instant};

use super::{UPSETS, Upset, number, wait_for_blocked};
use crate::harness::{Cluster, assert_contains, wait_until};

/// A command that waits, the one that ends its wait, and its reply. `@` is a number that rises.
const WAITS: [[&str; 3]; 9] = [
    ["BLPOP {b}none {b}1 0", "RPUSH {b}1 x", "{b}1 x"],
    ["BRPOP {b}2 0", "EVAL return(redis.call('RPUSH',KEYS[1],'x')) 1 {b}2", "{b}2 x"],
    ["BLMOVE {b}3 {b}done LEFT RIGHT 0", "RPUSH {b}3 x", "x"],
    ["BRPOPLPUSH {b}4 {b}done 600", "RPUSH {b}4 x", "x"],
    ["BLMPOP 0 1 {b}5 LEFT COUNT 2", "RPUSH {b}5 x y", "{b}5 x y"],
    ["BZPOPMIN {b}6 0", "ZADD {b}6 1 x", "{b}6 x 1"],
    ["BZMPOP 0 1 {b}7 MAX", "ZADD {b}7 1 x", "{b}7 x 1"],
    ["XREAD BLOCK 0 STREAMS {b}8 $", "XADD {b}8 @-1 f x", "{b}8 @-1 f x"],
    ["XREADGROUP GROUP g c BLOCK 0 STREAMS {b}9 >", "XADD {b}9 @-1 f x", "{b}9 @-1 f x"],
];

#[test]
fn every_kind_of_wait_outlasts_failover_and_migration() {
    let cluster = Cluster::start(&["--shards", "2"]);
    let mut observer = cluster.plain_client();
    assert_eq!(observer.say("XGROUP CREATE {b}9 g $ MKSTREAM"), "OK");
    let mut waiters = WAITS.map(|_| cluster.plain_client());

    for (round, upset) in [None].into_iter().chain(UPSETS.map(Some)).enumerate() {
        let numbered = |line: &str| line.replace('@', &round.to_string());
        for (waiter, [wait, ..]) in waiters.iter_mut().zip(WAITS) {
            waiter.tell(wait);
            waiter.tell("ECHO behind");
        }
        wait_for_blocked(&mut observer, WAITS.len());
        upset.inspect(|&upset| cluster.upset(upset, "b"));

        let mut producer =
            if round % 2 == 0 { cluster.master_of("b") } else { cluster.plain_client() };
        for (waiter, [wait, end, reply]) in waiters.iter_mut().zip(WAITS) {
            assert!(!producer.say(&numbered(end)).starts_with('-'), "{end}");
            assert_eq!(waiter.hear(), numbered(reply), "{wait}");
            assert_eq!(waiter.hear(), "behind");
        }
        assert_eq!(observer.say("DEL {b}1 {b}2 {b}3 {b}4 {b}5 {b}6 {b}7"), "0");
        assert_eq!(number(&observer.say("LLEN {b}done")), 2 * (round as u64 + 1));
    }
}

#[test]
fn clients_are_served_in_the_order_in_which_they_came() {
    let cluster = Cluster::start(&["--shards", "2"]);
    let mut producer = cluster.plain_client();
    let mut workers = [(); 4].map(|()| cluster.plain_client());
    for upset in [None].into_iter().chain(UPSETS.map(Some)) {
        for (index, worker) in workers.iter_mut().rev().enumerate() {
            worker.tell("BLPOP b 0");
            wait_for_blocked(&mut producer, index + 1);
        }
        upset.inspect(|&upset| cluster.upset(upset, "b"));
        // Those who find nothing left keep their places.
        assert_eq!(producer.say("RPUSH b 1"), "1");
        assert_eq!(workers[3].hear(), "b 1");
        assert_eq!(producer.say("RPUSH b 2 3 4 5"), "4");
        assert_eq!(
            Vec::from_iter(workers[..3].iter_mut().map(|it| it.hear())),
            ["b 4", "b 3", "b 2"]
        );
        assert_eq!(producer.say("LPOP b 9"), "5");
    }
}

#[test]
fn a_wait_ends_at_its_timeout_or_when_its_client_leaves() {
    let cluster = Cluster::start(&["--shards", "2"]);
    let (mut client, mut producer) = (cluster.plain_client(), cluster.plain_client());
    for wait in ["BLPOP b 0.1", "BZPOPMAX b 0.1", "XREAD BLOCK 100 STREAMS b $"] {
        let start = Instant::now();
        assert_eq!(client.call(&Vec::from_iter(wait.split(' '))), "*-1\r\n");
        assert!(start.elapsed() >= Duration::from_millis(99), "{wait}");
    }
    assert_eq!(cluster.resp3_client().call(&["BLPOP", "b", "0.01"]), "_\r\n");
    assert_contains(&client.say("BLPOP b -1"), "-ERR timeout is negative");
    assert_contains(&client.pipeline(&["SET a text", "BLPOP a 0"])[1], "-WRONGTYPE");
    assert_eq!(client.pipeline(&["MULTI", "BLPOP b 0", "EXEC"])[2], "nil");

    // Changes that bring nothing must not start the wait afresh.
    thread::scope(|scope| {
        let waiter = scope.spawn(|| client.say("BLPOP b 0.3"));
        wait_until("the wait is over", || {
            producer.pipeline(&["MULTI", "RPUSH b x", "DEL b", "EXEC"]);
            waiter.is_finished()
        });
        assert_eq!(waiter.join().unwrap(), "nil");
    });

    let start = Instant::now();
    client.tell("BLPOP b 1");
    cluster.upset(Upset::Migration, "b");
    assert_eq!(client.hear(), "nil");
    assert!(start.elapsed() >= Duration::from_millis(999));

    let mut leaver = cluster.plain_client();
    leaver.tell("BLPOP b 0");
    leaver.tell("PING");
    wait_for_blocked(&mut producer, 1);
    client.tell("BLPOP b 0");
    wait_for_blocked(&mut producer, 2);
    drop(leaver);
    wait_for_blocked(&mut producer, 1);
    assert_eq!(producer.say("RPUSH b first second"), "2");
    assert_eq!(client.hear(), "b first");
    assert_eq!(producer.say("LPOP b 9"), "second");
}

#[test]
fn each_element_reaches_one_worker_while_its_queue_moves() {
    const WORKERS: usize = 8;
    let cluster = Cluster::start(&["--shards", "2"]);
    let work = || {
        let mut worker = cluster.plain_client();
        let jobs = std::iter::repeat_with(|| worker.say("BLPOP b 0"));
        Vec::from_iter(jobs.take_while(|job| job != "b end").map(|job| number(&job[2..])))
    };
    thread::scope(|scope| {
        let workers = [(); WORKERS].map(|()| scope.spawn(work));
        let (mut producer, mut pushed) = (cluster.plain_client(), 0);
        cluster.while_moving("b", || {
            number(&producer.say(&format!("RPUSH b {pushed}")));
            pushed += 1;
        });
        producer.pipeline(&["RPUSH b end"; WORKERS]);

        let mut done = workers.map(|worker| worker.join().unwrap()).concat();
        done.sort();
        assert_eq!(done, Vec::from_iter(0..pushed));
    });
}

#[test]
fn a_stream_reader_misses_no_entry_while_its_stream_moves() {
    let cluster = Cluster::start(&["--shards", "2"]);
    let (mut producer, mut reader, mut id) = (cluster.plain_client(), cluster.plain_client(), 0);
    cluster.while_moving("b", || {
        id += 1;
        reader.tell("XREAD BLOCK 0 STREAMS b $");
        wait_for_blocked(&mut producer, 1);
        assert_eq!(producer.say(&format!("XADD b {id}-1 f x")), format!("{id}-1"));
        assert_eq!(reader.hear(), format!("b {id}-1 f x"));
    });
}
