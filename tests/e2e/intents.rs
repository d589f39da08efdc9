//! What shards do with the locks and intents of a transaction whose proxy goes no further.
//!
//! The keys `b` and `c` are in different slots of the first of two shards, and `a` is in the
//! second.

use std::fs;

use skerry_engine::across::Order;

use crate::harness::{Client, Cluster, Hand, Signal, assert_contains, wait_until};

const REFUSED: &str = "-SKERRY.ELSEWHERE";

fn start(shards: &str) -> Cluster {
    Cluster::start(&["--shards", shards, "--replicas", "0"])
}

fn master(cluster: &Cluster, shard: usize) -> Client {
    Client::connect(cluster.shard(shard)[0])
}

/// Returns a client whose read of `b` is waiting for the one intent that there is.
#[track_caller]
fn held_reader(cluster: &Cluster) -> Client {
    cluster.wait_until_healthy();
    let [mut reader, mut observer] = [(); 2].map(|()| master(cluster, 0));
    reader.tell("GET b");
    wait_until("the read waits", || {
        assert!(!reader.has_input(), "the read was answered with {}", reader.hear());
        observer.transactions() == [1, 1, 1]
    });
    assert_eq!(observer.say("GET c"), "nil");
    reader
}

#[test]
fn a_lock_with_no_intent_lapses_when_its_connection_closes_or_falls_silent() {
    let cluster = start("1");
    let (mut client, mut observer) = (master(&cluster, 0), master(&cluster, 0));
    let (mut closing, mut silent) = (cluster.hand(0, 1), cluster.hand(0, 2));
    closing.lock("b");
    client.tell("INCR b");
    wait_until("the write waits", || {
        closing.client.say("PING");
        observer.transactions() == [1, 1, 0]
    });
    drop(closing);
    assert_eq!(client.hear(), "1");

    silent.lock("b");
    assert_eq!(client.say("INCR b"), "2");
    assert_eq!(silent.prepare("SET b late", Hand::PAST), REFUSED);
    assert_eq!(silent.commit("SET b late", Hand::PAST, &[]), REFUSED);
    assert_eq!(client.say("GET b"), "2");
    assert_eq!(observer.transactions(), [0; 3]);
}

#[test]
fn shards_abort_what_was_not_decided_and_finish_what_was() {
    let cluster = start("2");
    let [mut first, mut second] = [0, 1].map(|shard| master(&cluster, shard));
    let prepare = |id| {
        let [mut decider, mut participant] = [0, 1].map(|shard| cluster.hand(shard, id));
        decider.lock("b");
        participant.lock("a");
        assert_eq!(participant.prepare("INCR a", Hand::PAST), "OK");
        (decider, participant)
    };

    // The decider's lock is kept alive, so only the participant's question can end it.
    let (mut decider, participant) = prepare(1);
    drop(participant);
    second.tell("GET a");
    wait_until("the read is answered", || {
        decider.client.say("PING");
        second.has_input()
    });
    assert_eq!(second.hear(), "nil");
    assert_eq!(decider.commit("INCR b", Hand::PAST, &["shard-2"]), REFUSED);
    assert_eq!(first.say("GET b"), "nil");

    let (mut decider, participant) = prepare(2);
    assert_eq!(decider.commit("INCR b", Hand::PAST, &["shard-2"]), "1");
    drop((decider, participant));
    assert_eq!(second.say("GET a"), "1");
    wait_until("the decision is forgotten", || first.transactions() == [0; 3]);
    assert_eq!(second.transactions(), [0; 3]);
    assert_eq!([first.say("GET b"), second.say("GET a")], ["1", "1"]);
}

#[test]
fn an_intent_holds_off_reads_through_restarts_a_full_sync_and_a_failover() {
    let mut cluster = Cluster::start(&["--shards", "1"]);
    let mut hand = cluster.hand(0, 1);
    hand.lock_after(&["SET b 1"], "b");
    assert_eq!(hand.prepare("INCR b", Hand::FUTURE), "OK");
    held_reader(&cluster);

    let restart = |cluster: &mut Cluster, meanwhile: &dyn Fn()| {
        cluster.up.signal(Signal::TERM);
        cluster.up.wait().success();
        meanwhile();
        cluster.start_again();
        held_reader(cluster);
    };
    restart(&mut cluster, &|| {});

    // From here on the intent is only in snapshots.
    let nodes = cluster.shard(0);
    for mut node in nodes.iter().map(|&port| Client::connect(port)) {
        let before = node.info("aof_rewrites");
        assert_contains(&node.say("BGREWRITEAOF"), "rewriting");
        wait_until("the file is rewritten", || {
            node.info("aof_rewrites") != before && node.info("aof_rewrite_in_progress") == "0"
        });
    }
    let replica = cluster.folder_of(nodes[1]);
    restart(&mut cluster, &|| {
        fs::remove_dir_all(replica.join("skerry-aof")).unwrap();
        fs::remove_file(replica.join("dump.rdb")).unwrap();
    });
    assert_eq!(cluster.shard(0), nodes);
    assert_ne!(master(&cluster, 0).info("sync_full"), "0");

    cluster.signal(nodes[0], Signal::KILL);
    wait_until("the replica is promoted", || cluster.shard(0)[0] == nodes[1]);
    let (mut reader, mut hand) = (held_reader(&cluster), cluster.hand(0, 1));
    assert_eq!(hand.order(&Order::Finish), "2");
    assert_eq!(reader.hear(), "2");
    assert_eq!(hand.order(&Order::Finish), "UNKNOWN");
    cluster.operate(&["check", "--data"]).success();
}

#[test]
fn a_key_does_not_expire_under_a_lock() {
    let cluster = start("1");
    let (mut hand, mut observer) = (cluster.hand(0, 1), master(&cluster, 0));
    hand.lock_after(&["SET b 5 PX 200", "SET c 5 PX 400"], "b");
    assert_eq!(hand.prepare("INCR b", Hand::FUTURE), "OK");
    wait_until("the later key has expired", || observer.info("expired_keys") != "0");
    assert_eq!(observer.say("EXISTS c"), "0");
    assert_eq!(observer.info("expired_keys"), "1");
    assert_eq!(hand.order(&Order::Finish), "6");
    wait_until("the earlier has too", || observer.info("expired_keys") == "2");
}

#[test]
fn a_want_of_memory_neither_evicts_a_locked_key_nor_refuses_a_finish() {
    let cluster = start("1");
    let (mut hand, mut observer) = (cluster.hand(0, 1), master(&cluster, 0));
    hand.lock_after(&["SET b kept", "SET c evicted"], "b");
    assert_eq!(hand.prepare("APPEND b !", Hand::FUTURE), "OK");
    assert_eq!(observer.say("CONFIG SET maxmemory-policy allkeys-random maxmemory 1"), "OK");
    wait_until("the other key is evicted", || observer.say("EXISTS c") == "0");
    assert_contains(&observer.say("SET c more"), "-OOM");
    assert_eq!(observer.info("evicted_keys"), "1");

    assert_eq!(observer.say("CONFIG SET maxmemory-policy noeviction"), "OK");
    assert_eq!(hand.order(&Order::Finish), "5");
    assert_eq!(observer.say("GET b"), "kept!");
}
