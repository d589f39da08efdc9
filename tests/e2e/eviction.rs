//! `maxmemory`, against the real allocator.

use std::ops::Range;

use crate::harness::{Client, Node, assert_contains, wait_until};

const MB: usize = 1 << 20;
const OK: &str = "+OK\r\n";

fn start(limit: &str, policy: &str) -> Node {
    let memory = ["--maxmemory", limit, "--maxmemory-policy", policy];
    Node::start(&[&memory[..], &["--appendonly", "no", "--save", ""]].concat())
}

/// Sets a key for each number, none of which may be refused.
#[track_caller]
fn fill(client: &mut Client, numbers: Range<usize>, size: usize, options: &[&str]) {
    let value = "v".repeat(size);
    for batch in numbers.collect::<Vec<_>>().chunks(100) {
        for number in batch {
            client.send(&[&["SET", &format!("key:{number}"), &value], options].concat());
        }
        batch.iter().for_each(|_| assert_eq!(client.receive().unwrap(), OK.as_bytes()));
    }
}

fn figure(client: &mut Client, field: &str) -> usize {
    client.info(field).parse().unwrap()
}

fn keys(client: &mut Client) -> usize {
    client.call(&["DBSIZE"])[1..].trim_end().parse().unwrap()
}

/// The memory that counts against the limit, from one `INFO`.
fn counted(client: &mut Client) -> usize {
    let info = client.call(&["INFO", "memory"]);
    let field = |name| info.lines().find_map(|line| line.strip_prefix(name)?.parse::<usize>().ok());
    field("used_memory:").unwrap() - field("mem_not_counted_for_evict:").unwrap()
}

fn set_limit(client: &mut Client, bytes: usize) {
    assert_eq!(client.call(&["CONFIG", "SET", "maxmemory", &bytes.to_string()]), OK);
}

/// `INFO` itself takes a little.
fn wait_until_within(client: &mut Client, limit: usize) {
    wait_until("memory is within the limit", || counted(client) <= limit + 8192);
}

#[test]
fn every_policy_keeps_to_a_limit_just_above_what_an_empty_node_uses() {
    let all_keys = ["allkeys-lru", "allkeys-lfu", "allkeys-random"];
    let volatile = ["volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl"];
    for policy in all_keys.into_iter().chain(volatile) {
        let node = start("0", policy);
        let mut client = node.client();
        let limit = figure(&mut client, "used_memory") + 100_000;
        set_limit(&mut client, limit);
        fill(&mut client, 0..5000, 50, &["EX", "1000"]);

        // The last write may have grown a segment by more than one slice of eviction undoes.
        wait_until_within(&mut client, limit);
        set_limit(&mut client, 0);
        let held = keys(&mut client);
        assert!((400..1500).contains(&held), "{policy} held {held} keys");
        assert_eq!(figure(&mut client, "evicted_keys"), 5000 - held);
        assert_eq!(client.info("maxmemory_policy"), policy);
    }
}

#[test]
fn small_requests_that_allocate_much_are_each_checked() {
    let node = start("20mb", "volatile-lru");
    let mut client = node.client();
    let requests = (0..100).map(|number| format!("SETRANGE {number} 2000000 x\r\n"));
    client.send_bytes(requests.collect::<String>().as_bytes());
    let stored = (0..100).filter(|_| client.receive().unwrap().starts_with(b":")).count();
    assert!((8..=11).contains(&stored), "{stored} were stored");

    assert_contains(&client.call(&["SET", "a", "1"]), "-OOM");
    client.send_bytes(b"FLUSHALL\r\nSET a 1\r\n");
    assert_eq!([(); 2].map(|()| client.receive().unwrap()), [OK.as_bytes(); 2]);
}

#[test]
fn lowering_the_limit_evicts_no_more_than_it_takes_and_serves_meanwhile() {
    let node = start("0", "allkeys-lru");
    let mut client = node.client();
    fill(&mut client, 0..60_000, 100, &[]);
    let limit = counted(&mut client) / 2;
    set_limit(&mut client, limit);
    assert_eq!(client.call(&["SET", "a", "1"]), OK);
    wait_until_within(&mut client, limit);
    let held = keys(&mut client);
    assert!((22_000..31_000).contains(&held), "{held} keys are left");

    set_limit(&mut client, 1);
    wait_until("the node has evicted everything unasked", || keys(&mut client) == 0);
    assert_contains(&client.call(&["SET", "a", "1"]), "-OOM");
}

#[test]
fn a_value_that_is_freed_late_costs_no_other_keys() {
    let node = start("0", "volatile-ttl");
    let mut client = node.client();
    let grow = "for i = 1, 5000 do redis.call('rpush', 'huge', ARGV[1]) end";
    client.call(&["EVAL", grow, "0", &"v".repeat(4000)]);
    fill(&mut client, 0..3, 100, &["EX", "2000"]);
    client.call(&["EXPIRE", "huge", "1000"]);
    set_limit(&mut client, 8 * MB);
    fill(&mut client, 3..1000, 100, &["EX", "2000"]);
    assert_eq!((keys(&mut client), figure(&mut client, "evicted_keys")), (1000, 1));
}

#[test]
fn a_value_larger_than_the_limit_costs_no_other_keys() {
    let node = start("8mb", "allkeys-lru");
    let mut client = node.client();
    fill(&mut client, 0..5000, 100, &[]);
    assert_contains(&client.call(&["SET", "huge", &"v".repeat(10 * MB)]), "-OOM");
    assert_eq!(client.call(&["SETBIT", "huge", "400000000", "1"]), ":0\r\n");
    fill(&mut client, 5000..6000, 100, &[]);
    assert_eq!((keys(&mut client), figure(&mut client, "evicted_keys")), (6000, 1));
}

#[test]
fn a_replica_follows_its_master_s_evictions_and_its_backlog_causes_none() {
    let (master, replica) = (start("3mb", "allkeys-lru"), start("1", "allkeys-random"));
    let (mut client, mut follower) = (master.client(), replica.client());
    fill(&mut client, 0..4000, 1000, &[]);
    let held_alone = keys(&mut client);

    follower.call(&["REPLICAOF", "127.0.0.1", &master.port().to_string()]);
    wait_until("the replica has synced", || follower.info("master_link_status") == "up");
    fill(&mut client, 4000..14_000, 1000, &[]);
    let held = keys(&mut client);
    assert!(held > held_alone * 3 / 4, "{held} keys with a replica, and {held_alone} without");

    set_limit(&mut client, 0);
    assert_eq!(client.call(&["WAIT", "1", "0"]), ":1\r\n");
    assert_eq!(follower.strings(), client.strings());
    assert_eq!(figure(&mut follower, "evicted_keys"), 0);
}

#[test]
fn past_maxmemory_only_what_could_use_more_is_refused() {
    let node = start("30mb", "noeviction");
    let (mut client, value) = (node.client(), "v".repeat(MB));
    let stored =
        (0..100).take_while(|n| client.call(&["SET", &n.to_string(), &value]) == OK).count();
    assert!((10..30).contains(&stored), "{stored} MiB were stored");

    client.call(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_contains(&client.call(&["EVAL", "return redis.call('set', 'a', 1)", "0"]), "-OOM");
    assert_eq!(client.call(&["DEL", "0"]), ":1\r\n");
    client.call(&["CONFIG", "SET", "maxmemory", "0"]);
    assert_eq!(client.call(&["SET", "a", "1"]), OK);
}
