//! Client-side caches learn of every change to what they hold.
//!
//! Invalidations take their time, but a shard's keep their order. So to show that a key is not
//! reported, a test changes it and then another of its slot, and expects to hear of that one.

use std::thread;

use super::{UPSETS, number};
use crate::harness::{Client, Cluster};

#[track_caller]
fn tracker(cluster: &Cluster, options: &str) -> Client {
    let mut client = cluster.resp3_client();
    assert_eq!(client.say(format!("CLIENT TRACKING ON {options}").trim()), "OK");
    client
}

#[track_caller]
fn change(writer: &mut Client, keys: &[&str]) {
    keys.iter().for_each(|key| assert_eq!(writer.say(&format!("SET {key} 1")), "OK"));
}

/// Passes over the invalidations that come before the reply, since they are not about it.
#[track_caller]
fn read_b(cache: &mut Client) -> u64 {
    cache.tell("GET b");
    number(
        &std::iter::repeat_with(|| cache.hear()).find(|it| !it.starts_with("invalidate")).unwrap(),
    )
}

#[test]
fn each_mode_reports_its_keys_and_no_others() {
    let cluster = Cluster::start(&[]);
    let (mut writer, mut direct) = (cluster.plain_client(), cluster.master_of("b"));

    let mut cache = tracker(&cluster, "");
    assert_eq!(cache.pipeline(&["MGET a b", "HGETALL c"]), ["nil nil", ""]);
    change(&mut writer, &["{a}unread", "a"]);
    assert_eq!(cache.receive().unwrap(), b">2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\na\r\n");
    change(&mut direct, &["b"]);
    assert_eq!(cache.hear(), "invalidate b");
    assert_eq!(cache.pipeline(&["MULTI", "GET {b}queued", "EXEC"])[2], "nil");
    change(&mut direct, &["b", "{b}queued"]);
    assert_eq!(cache.hear(), "invalidate {b}queued");
    assert_eq!(writer.say("SET c 1"), "OK");
    assert_eq!(cache.hear(), "invalidate c");

    let mut cache = tracker(&cluster, "OPTIN");
    cache.pipeline(&["GET {b}1", "CLIENT CACHING YES", "GET {b}2", "GET {b}3"]);
    change(&mut writer, &["{b}1", "{b}3", "{b}2"]);
    assert_eq!(cache.hear(), "invalidate {b}2");

    let mut cache = tracker(&cluster, "OPTOUT");
    cache.pipeline(&["CLIENT CACHING NO", "GET {b}4", "GET {b}5"]);
    change(&mut writer, &["{b}4", "{b}5"]);
    assert_eq!(cache.hear(), "invalidate {b}5");

    let mut cache = tracker(&cluster, "NOLOOP");
    assert_eq!(cache.pipeline(&["MGET {b}6 {b}7", "SET {b}6 own"]), ["nil nil", "OK"]);
    change(&mut writer, &["{b}7"]);
    assert_eq!(cache.hear(), "invalidate {b}7");

    let mut cache = tracker(&cluster, "BCAST PREFIX {a}p PREFIX {b}p");
    change(&mut writer, &["{a}other", "{a}p1"]);
    assert_eq!(cache.hear(), "invalidate {a}p1");
    for _ in 0..2 {
        change(&mut direct, &["{b}p1"]);
        assert_eq!(cache.hear(), "invalidate {b}p1");
    }

    let (mut cache, mut listener) = (cluster.plain_client(), cluster.plain_client());
    let id = listener.say("CLIENT ID");
    listener.say("SUBSCRIBE __redis__:invalidate");
    assert_eq!(cache.say(&format!("CLIENT TRACKING ON REDIRECT {id}")), "OK");
    assert_eq!(cache.pipeline(&["CLIENT GETREDIR", "GET {b}8"]), [&id, "nil"]);
    change(&mut direct, &["{b}8"]);
    assert_eq!(listener.hear(), "message __redis__:invalidate {b}8");
    assert_eq!(writer.say("FLUSHALL"), "OK");
    assert_eq!(listener.hear(), "message __redis__:invalidate nil");
}

#[test]
fn an_invalidation_never_overtakes_the_reply_that_it_makes_stale() {
    const LAST: u64 = 500;
    let cluster = Cluster::start(&["--shards", "2", "--replicas", "0"]);
    let (mut cache, mut writer) = (tracker(&cluster, ""), cluster.master_of("b"));
    assert_eq!(writer.say("SET b 0"), "OK");
    thread::scope(|scope| {
        scope.spawn(|| (0..LAST).for_each(|_| drop(writer.say("INCR b"))));
        while read_b(&mut cache) != LAST {
            assert_eq!(cache.hear(), "invalidate b");
        }
    });
}

#[test]
fn a_cache_is_emptied_when_its_keys_change_hands_and_tracks_them_again() {
    /// What comes next, apart from further orders to empty the cache.
    fn news(cache: &mut Client) -> String {
        std::iter::repeat_with(|| cache.hear()).find(|it| it != "invalidate nil").unwrap()
    }

    let cluster = Cluster::start(&["--shards", "2"]);
    let (mut reader, mut broadcast) = (tracker(&cluster, ""), tracker(&cluster, "BCAST"));
    for upset in UPSETS {
        let key = format!("{{b}}{upset:?}");
        let read = |cache: &mut Client| {
            cache.tell(&format!("GET {key}"));
            assert_eq!(news(cache), "nil");
        };
        read(&mut reader);
        read(&mut broadcast);
        cluster.upset(upset, "b");
        for cache in [&mut reader, &mut broadcast] {
            assert_eq!(cache.hear(), "invalidate nil");
            read(cache);
        }
        change(&mut cluster.master_of("b"), &[&key]);
        for cache in [&mut reader, &mut broadcast] {
            let heard = cache.hear();
            // Either leaves nothing stale. The proxy may not have settled yet.
            assert!(heard == format!("invalidate {key}") || heard == "invalidate nil", "{heard}");
        }

        let fresh = format!("{key}fresh");
        for cache in [&mut reader, &mut broadcast] {
            cache.tell(&format!("EXISTS {fresh}"));
            while cache.hear() != "0" {}
        }
        change(&mut cluster.master_of("b"), &[&fresh]);
        for cache in [&mut reader, &mut broadcast] {
            while news(cache) != format!("invalidate {fresh}") {}
        }
    }
}

#[test]
fn a_value_read_beside_the_clients_own_write_is_still_invalidated() {
    let cluster = Cluster::start(&["--shards", "2"]);
    let mut writer = cluster.plain_client();

    let mut cache = tracker(&cluster, "");
    assert_eq!(cache.pipeline(&["MULTI", "GET a", "SET a 5", "EXEC"])[3], "nil OK");
    assert_eq!(cache.hear(), "invalidate a");

    let mut cache = tracker(&cluster, "NOLOOP");
    for requests in [&["SET b 5", "GET b"][..], &["MULTI", "SET b 5", "GET b", "EXEC"]] {
        cache.say("GET b");
        assert!(cache.pipeline(requests).last().unwrap().ends_with('5'));
        change(&mut writer, &["b"]);
        assert_eq!(cache.hear(), "invalidate b");
    }
}

#[test]
fn no_change_goes_unreported_while_its_key_moves() {
    let cluster = Cluster::start(&["--shards", "2"]);
    let mut caches = [tracker(&cluster, ""), tracker(&cluster, "BCAST")];
    let (mut writer, mut count) = (cluster.plain_client(), 0);
    assert_eq!(writer.say("SET b 0"), "OK");
    cluster.while_moving("b", || {
        caches.iter_mut().for_each(|cache| assert_eq!(read_b(cache), count));
        count = number(&writer.say("INCR b"));
        caches.iter_mut().for_each(|cache| assert!(cache.hear().starts_with("invalidate")));
    });
}
