//! One client or shard that misbehaves costs bounded memory, and holds up no other.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{Proxy, number};
use crate::harness::{Cluster, Signal, address, wait_until};

const MIB: usize = 1 << 20;
/// What each test would have the proxy hold, if it had no bounds.
const FLOOD: usize = 192 * MIB;

fn start() -> (Cluster, Proxy) {
    let cluster = Cluster::start(&["--shards", "2", "--replicas", "0", "--appendonly", "no"]);
    let limits = "--client-reply-buffer-limit 16mb --client-query-buffer-limit 16mb \
        --shard-timeout 30000";
    let proxy = Proxy::start(&cluster, &Vec::from_iter(limits.split(' ')));
    (cluster, proxy)
}

#[track_caller]
fn assert_memory_stayed_bounded(proxy: &Proxy) {
    let status = fs::read_to_string(format!("/proc/{}/status", proxy.process.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak = number(peak.trim_end_matches("kB").trim()) as usize * 1024;
    assert!(peak < FLOOD * 2 / 3, "the proxy grew to {} MiB", peak / MIB);
}

#[test]
fn a_client_that_does_not_read_holds_up_only_itself() {
    let (_cluster, proxy) = start();
    let (mut slow, mut other) = (proxy.client(), proxy.client());
    let value = "x".repeat(MIB / 16);
    assert_eq!(other.say(&format!("SET b {value}")), "OK");

    let count = FLOOD / value.len();
    slow.send_bytes("GET b\r\n".repeat(count).as_bytes());
    for round in 1..=300 {
        assert_eq!(other.pipeline(&["INCR {b}count", "GET b"]), [&*round.to_string(), &value]);
    }
    for _ in 0..count {
        let reply = slow.hear();
        assert!(reply == value, "{reply:.100}");
    }
    assert_memory_stayed_bounded(&proxy);
}

#[test]
fn a_subscriber_that_does_not_read_is_dropped_and_the_others_miss_nothing() {
    let (_cluster, proxy) = start();
    let [mut silent, mut keen, mut publisher] = [(); 3].map(|()| proxy.client());
    for subscriber in [&mut silent, &mut keen] {
        assert_eq!(subscriber.say("SUBSCRIBE news"), "subscribe news 1");
    }
    let text = "x".repeat(MIB / 2);
    for n in 0..FLOOD / text.len() {
        assert!(publisher.call(&["PUBLISH", "news", &format!("{n}{text}")]).starts_with(':'));
        assert!(keen.hear() == format!("message news {n}{text}"));
    }
    wait_until("one is left", || publisher.say("PUBSUB NUMSUB news") == "news 1");
    assert_memory_stayed_bounded(&proxy);
}

#[test]
fn a_reply_too_large_to_hold_is_an_error_for_its_client_alone() {
    let (cluster, proxy) = start();
    let (mut greedy, mut other) = (proxy.client(), proxy.client());
    let huge = cluster.master_of("b").say(&format!("SETRANGE b {} x", FLOOD - 1));
    assert_eq!(huge, FLOOD.to_string());

    for read in ["GET b", "MGET a b"] {
        greedy.tell(read);
        (0..20).for_each(|_| assert_eq!(other.say("STRLEN b"), huge));
        let reply = greedy.hear();
        assert!(
            reply.contains("-ERR") && reply.contains("client-reply-buffer-limit"),
            "{reply:.100}"
        );
        assert_eq!(greedy.say("STRLEN b"), huge);
    }
    assert_memory_stayed_bounded(&proxy);
}

#[test]
fn a_frozen_shard_holds_up_only_the_clients_that_need_it() {
    let (cluster, proxy) = start();
    let (mut waiting, mut other, frozen) = (proxy.client(), proxy.client(), cluster.shard(0)[0]);
    assert_eq!(other.say("MSET a 0 b 0"), "OK");
    cluster.signal(frozen, Signal::STOP);
    waiting.tell("INCR b");

    let mut flood = TcpStream::connect(address(proxy.port)).unwrap();
    flood.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
    let request = redis::cmd("SET").arg("{b}flood").arg("x".repeat(MIB / 16)).get_packed_command();
    let is_held_back = (0..FLOOD / request.len()).any(|_| flood.write_all(&request).is_err());
    let served = other.pipeline(&["INCR a"; 100]);
    let pong = proxy.client().say("PING");
    cluster.signal(frozen, Signal::CONT);

    assert!(is_held_back, "the proxy took in the whole flood");
    assert_eq!([&served[99], &pong], ["100", "PONG"]);
    assert_eq!(waiting.hear(), "1");
    assert_memory_stayed_bounded(&proxy);
}

#[test]
fn ten_thousand_clients_are_held_and_each_is_served() {
    const CLIENTS: usize = 10_000;
    let maximum = getrlimit(Resource::Nofile).maximum;
    assert!(maximum.is_none_or(|files| files > 12_000), "raise `ulimit -Hn` above 12000");
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();

    let (cluster, proxy) = start();
    let mut clients = Vec::from_iter((0..CLIENTS).map(|_| proxy.client()));
    for (id, client) in clients.iter_mut().enumerate() {
        client.tell(&format!("INCRBY {id} {id}"));
    }
    for (id, client) in clients.iter_mut().enumerate() {
        assert_eq!(client.hear(), id.to_string());
    }
    assert_eq!(clients[0].info("connected_clients"), CLIENTS.to_string());
    assert_eq!(clients[0].say("DBSIZE"), CLIENTS.to_string());
    assert!(number(&cluster.master_of("b").info("connected_clients")) < 50, "links are shared");
}
