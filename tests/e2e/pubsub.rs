//! Messages and invalidations reach those who listen, wherever they are connected.

use std::thread;

use crate::harness::{Client, Cluster, Node, Signal, assert_contains, wait_until};

/// What arrives next, with spaces for its line ends.
#[track_caller]
fn next(client: &mut Client) -> String {
    String::from_utf8(client.receive().expect("the connection stays open"))
        .unwrap()
        .replace("\r\n", " ")
}

/// The payload of the next message.
#[track_caller]
fn payload(client: &mut Client) -> String {
    next(client).split_whitespace().last().unwrap().to_owned()
}

#[track_caller]
fn listener(port: u16, command: &str, name: &str) -> Client {
    let mut client = Client::connect(port);
    assert_contains(&client.call(&[command, name]), "subscribe");
    client
}

#[track_caller]
fn publish(client: &mut Client, command: &str, channel: &str, payload: &str) {
    let reply = client.call(&[command, channel, payload]);
    assert!(reply.starts_with(':'), "{reply}");
}

#[test]
fn a_message_from_any_node_reaches_every_node_once_and_in_order() {
    const EACH: usize = 200;
    let cluster = Cluster::start(&["--shards", "2", "--replicas", "2"]);
    let ports = [cluster.shard(0), cluster.shard(1)].concat();
    let listen = |&port| [listener(port, "SUBSCRIBE", "news"), listener(port, "PSUBSCRIBE", "*")];
    let mut listeners: Vec<_> = ports.iter().flat_map(listen).collect();

    thread::scope(|scope| {
        for (publisher, &port) in ports.iter().enumerate() {
            scope.spawn(move || {
                let mut client = Client::connect(port);
                (0..EACH)
                    .for_each(|n| client.send(&["PUBLISH", "news", &format!("{publisher}:{n}")]));
                (0..EACH).for_each(|_| assert_eq!(next(&mut client), ":2 "));
            });
        }
    });

    for listener in &mut listeners {
        let mut seen = vec![0; ports.len()];
        for _ in 0..EACH * ports.len() {
            let payload = payload(listener);
            let publisher: usize = payload.split_once(':').unwrap().0.parse().unwrap();
            assert_eq!(payload, format!("{publisher}:{}", seen[publisher]));
            seen[publisher] += 1;
        }
        assert_contains(&listener.call(&["PING"]), "pong");
    }
}

#[test]
fn a_broken_link_neither_loses_nor_repeats_a_message() {
    let cluster = Cluster::start(&["--shards", "2", "--replicas", "0"]);
    let [here, there] = [0, 1].map(|shard| cluster.shard(shard)[0]);
    let mut listener = listener(there, "SUBSCRIBE", "news");
    let [mut publisher, mut killer] = [here, there].map(Client::connect);

    for n in 0..100 {
        publish(&mut publisher, "PUBLISH", "news", &n.to_string());
        killer.call(&["CLIENT", "KILL", "TYPE", "normal"]);
    }
    (0..100).for_each(|n| assert_eq!(payload(&mut listener), n.to_string()));

    assert_contains(&killer.call(&["SKERRY.RELAY", "1000", "news", "forged"]), "only a member");
    assert_contains(&listener.call(&["PING"]), "pong");
}

#[test]
fn a_message_waits_for_its_commit_and_not_for_other_shards() {
    let cluster = Cluster::start(&["--shards", "2"]);
    let [[master, replica], [other_master, other_replica]]: [[u16; 2]; 2] =
        [0, 1].map(|shard| cluster.shard(shard).try_into().unwrap());
    let mut listener = listener(other_master, "SUBSCRIBE", "news");
    let [mut publisher, mut neighbour] = [master, other_master].map(Client::connect);
    let mut at_replica = Client::connect(replica);
    let offset = at_replica.info("slave_repl_offset");

    cluster.signal(replica, Signal::STOP);
    publisher.send(&["PUBLISH", "news", "held"]);
    for _ in 0..20 {
        publish(&mut neighbour, "PUBLISH", "news", "free");
        assert_eq!(payload(&mut listener), "free");
    }
    cluster.signal(replica, Signal::CONT);
    assert_eq!(next(&mut publisher), ":0 ");
    assert_eq!(payload(&mut listener), "held");
    assert_ne!(at_replica.info("slave_repl_offset"), offset);

    // More than a link may queue, while nothing drains it.
    cluster.signal(other_replica, Signal::STOP);
    let large = "x".repeat(1 << 20);
    (0..48).for_each(|_| publish(&mut publisher, "PUBLISH", "bulk", &large));
    cluster.signal(other_replica, Signal::CONT);
}

#[test]
fn a_sharded_channel_lives_in_its_shard_and_a_deposed_master_gives_it_up() {
    let cluster = Cluster::start(&["--shards", "2", "--down-after-milliseconds", "2000"]);
    let [master, replica] = cluster.shard(0).try_into().unwrap();
    // This name is in slot 3300.
    let (channel, moved) = ("b", format!("-MOVED 3300 127.0.0.1:{master}\r\n"));
    let mut stranger = Client::connect(cluster.shard(1)[0]);
    assert_eq!(stranger.call(&["SSUBSCRIBE", channel]), moved);
    assert_eq!(stranger.call(&["SPUBLISH", channel, "lost"]), moved);
    assert_eq!(Client::connect(replica).call(&["SPUBLISH", channel, "lost"]), moved);

    let [mut at_master, mut at_replica] =
        [master, replica].map(|port| listener(port, "SSUBSCRIBE", channel));
    let mut everything = listener(replica, "PSUBSCRIBE", "*");
    publish(&mut Client::connect(master), "SPUBLISH", channel, "first");
    assert_eq!([&mut at_master, &mut at_replica].map(payload), ["first"; 2]);

    cluster.signal(master, Signal::STOP);
    wait_until("the replica is promoted", || Client::connect(replica).info("role") == "master");
    cluster.signal(master, Signal::CONT);
    assert_eq!(next(&mut at_master), "*3 $12 sunsubscribe $1 b :0 ");
    assert_eq!(at_master.call(&["PING"]), "+PONG\r\n");
    publish(&mut Client::connect(replica), "SPUBLISH", channel, "second");
    assert_eq!(payload(&mut at_replica), "second");
    assert_contains(&everything.call(&["PING"]), "pong");
}

#[test]
fn a_subscriber_that_does_not_read_is_dropped_and_the_others_are_served() {
    let node = Node::start(&[]);
    let [_idle, mut keen] = [(); 2].map(|()| listener(node.port(), "SUBSCRIBE", "news"));
    let (mut publisher, large) = (node.client(), "x".repeat(1 << 20));

    let dropped_after = (0..200).position(|_| {
        let receivers = publisher.call(&["PUBLISH", "news", &large]);
        assert!(keen.receive().unwrap().len() > large.len());
        receivers == ":1\r\n"
    });
    assert!(dropped_after.is_some_and(|megabytes| megabytes >= 64), "{dropped_after:?}");
    assert_eq!(publisher.info("pubsub_clients"), "1");
}

#[test]
fn an_idle_client_hears_of_writes_and_of_expiry() {
    let node = Node::start(&[]);
    let (mut cache, mut writer) = (node.client(), node.client());
    let mut events = listener(node.port(), "SUBSCRIBE", "__keyevent@0__:expired");
    assert_eq!(writer.call(&["CONFIG", "SET", "notify-keyspace-events", "Ex"]), "+OK\r\n");
    cache.call(&["HELLO", "3"]);
    assert_eq!(cache.call(&["CLIENT", "TRACKING", "ON"]), "+OK\r\n");

    cache.call(&["GET", "k"]);
    assert_eq!(writer.info("tracking_total_keys"), "1");
    writer.call(&["SET", "k", "v"]);
    assert_eq!(next(&mut cache), ">2 $10 invalidate *1 $1 k ");

    // The transaction leaves the key no time to expire before it is read.
    cache.send_bytes(b"MULTI\r\nPEXPIRE k 20\r\nGET k\r\nEXEC\r\n");
    assert_eq!([(); 4].map(|()| next(&mut cache))[3], "*2 :1 $1 v ");
    assert_eq!(next(&mut cache), ">2 $10 invalidate *1 $1 k ");
    assert_eq!(payload(&mut events), "k");
}
