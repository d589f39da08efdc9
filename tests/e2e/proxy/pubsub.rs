//! Subscribers hear each message once, wherever it was published.

use super::Upset::KilledMaster;
use super::{UPSETS, sorted};
use crate::harness::{Client, Cluster, assert_contains, wait_until};

struct Listener {
    client: Client,
    /// The command that reaches it.
    publish: &'static str,
    /// What comes before the payload in its messages.
    heading: &'static str,
}

/// Every kind of subscriber to the channel `b`, in both protocols.
fn listeners(cluster: &Cluster) -> Vec<Listener> {
    let kinds = [
        ("SUBSCRIBE b", "PUBLISH", "message b "),
        ("PSUBSCRIBE [b]", "PUBLISH", "pmessage [b] b "),
        ("SSUBSCRIBE b", "SPUBLISH", "smessage b "),
    ];
    let mut listeners = Vec::new();
    for (subscribe, publish, heading) in kinds {
        for mut client in [cluster.plain_client(), cluster.resp3_client()] {
            assert_eq!(client.say(subscribe), format!("{} 1", subscribe.to_lowercase()));
            listeners.push(Listener { client, publish, heading });
        }
    }
    listeners
}

impl Listener {
    #[track_caller]
    fn payload(&mut self) -> String {
        let message = self.client.hear();
        message.strip_prefix(self.heading).unwrap_or_else(|| panic!("heard {message}")).to_owned()
    }
}

/// Publishes in every way, and checks that all of it arrives once, in each publisher's order.
fn broadcast(cluster: &Cluster, nodes: &[u16], listeners: &mut [Listener]) {
    const EACH: usize = 10;
    const SCRIPT: &str = "EVAL return(redis.call(ARGV[1],KEYS[1],ARGV[2])) 1 b";
    for publish in ["PUBLISH", "SPUBLISH"] {
        let plainly = format!("{publish} b");
        let mut publishers = vec![
            (cluster.plain_client(), plainly.clone()),
            (cluster.plain_client(), format!("{SCRIPT} {publish}")),
            (cluster.master_of("b"), plainly.clone()),
        ];
        if publish == "PUBLISH" {
            publishers.extend(nodes.iter().map(|&node| (Client::connect(node), plainly.clone())));
        }
        for (id, (publisher, command)) in publishers.iter_mut().enumerate() {
            let lines = Vec::from_iter((0..EACH).map(|n| format!("{command} {id}:{n}")));
            assert!(!publisher.pipeline(&lines).concat().contains('-'), "{command}");
        }
        for listener in listeners.iter_mut().filter(|listener| listener.publish == publish) {
            let mut seen = vec![0; publishers.len()];
            while seen.iter().any(|&count| count < EACH) {
                let payload = listener.payload();
                let id: usize = payload.split_once(':').expect(&payload).0.parse().unwrap();
                assert_eq!(payload, format!("{id}:{}", seen[id]));
                seen[id] += 1;
            }
        }
    }
}

/// What is published while the proxy subscribes again may be missed, but is never heard twice.
fn wait_until_heard(cluster: &Cluster, listeners: &mut [Listener]) {
    let (mut publisher, mut probes) = (cluster.master_of("b"), 0);
    wait_until("every subscriber hears again", || {
        probes += 1;
        publisher.pipeline(&["PUBLISH", "SPUBLISH"].map(|publish| format!("{publish} b {probes}")));
        listeners.iter_mut().all(|listener| listener.client.has_input())
    });
    for listener in listeners {
        let first: u32 = listener.payload().parse().unwrap();
        (first + 1..=probes).for_each(|probe| assert_eq!(listener.payload(), probe.to_string()));
    }
}

#[test]
fn each_message_is_heard_once_before_and_after_failover_and_migration() {
    let cluster = Cluster::start(&["--shards", "2"]);
    let mut listeners = listeners(&cluster);
    broadcast(&cluster, &[cluster.shard(0), cluster.shard(1)].concat(), &mut listeners);
    // The proxy listens on some node or other, so both shards lose a master: `b` goes to the
    // second, and `c` stays on the first.
    for (upset, key) in UPSETS.map(|upset| (upset, "b")).into_iter().chain([(KilledMaster, "c")]) {
        cluster.upset(upset, key);
        wait_until_heard(&cluster, &mut listeners);
        broadcast(&cluster, &[cluster.shard(0)[0], cluster.shard(1)[0]], &mut listeners);
    }
}

#[test]
fn counts_are_of_the_real_subscribers() {
    let cluster = Cluster::start(&[]);
    let (mut client, listeners) = (cluster.plain_client(), listeners(&cluster));
    let mut another = cluster.plain_client();
    another.tell("SUBSCRIBE a b");
    assert_eq!([another.hear(), another.hear()], ["subscribe a 1", "subscribe b 2"]);
    assert_contains(&another.say("GET a"), "-ERR Can't execute 'get'");

    assert_eq!(sorted(&client.say("PUBSUB CHANNELS")), ["a", "b"]);
    assert_eq!(client.say("PUBSUB CHANNELS [ac]"), "a");
    assert_eq!(client.say("PUBSUB NUMSUB a b c"), "a 1 b 3 c 0");
    assert_eq!(client.say("PUBSUB NUMPAT"), "1");
    assert_eq!(client.say("PUBSUB SHARDCHANNELS"), "b");
    assert_eq!(client.say("PUBSUB SHARDNUMSUB a b"), "a 0 b 2");
    assert_eq!(client.pipeline(&["PUBLISH b x", "SPUBLISH b x", "PUBLISH c x"]), ["5", "2", "0"]);
    assert_eq!(another.hear(), "message b x");

    assert_eq!(another.say("UNSUBSCRIBE b"), "unsubscribe b 1");
    assert_eq!(client.pipeline(&["PUBLISH b y", "PUBLISH a z"]), ["4", "1"]);
    assert_eq!(another.hear(), "message a z");
    assert_eq!(another.pipeline(&["UNSUBSCRIBE", "GET a"]), ["unsubscribe a 0", "nil"]);

    drop(listeners);
    wait_until("nobody is left", || {
        client.pipeline(&["PUBLISH b x", "SPUBLISH b x", "PUBSUB CHANNELS"]) == ["0", "0", ""]
    });
}

#[test]
fn a_subscription_holds_from_the_moment_it_is_confirmed() {
    let cluster = Cluster::start(&["--shards", "2", "--replicas", "0"]);
    let (mut client, mut master) = (cluster.resp3_client(), cluster.master_of("b"));
    for round in 0..50 {
        for s in ["", "s"] {
            let channel = format!("{{b}}{}", round % 2);
            assert_eq!(
                client.say(&format!("{s}subscribe {channel}")),
                format!("{s}subscribe {channel} 1")
            );
            master.say(&format!("{s}publish {channel} {round}"));
            assert_eq!(client.hear(), format!("{s}message {channel} {round}"));
            assert_eq!(client.say("GET a"), "nil");
            assert_eq!(
                client.say(&format!("{s}unsubscribe")),
                format!("{s}unsubscribe {channel} 0")
            );
        }
    }
}

#[test]
fn keyspace_events_come_once_from_every_shard() {
    let cluster = Cluster::start(&["--shards", "2"]);
    let (mut client, mut listener) = (cluster.plain_client(), cluster.plain_client());
    assert_eq!(client.say("CONFIG SET notify-keyspace-events KEA"), "OK");
    listener.tell("SUBSCRIBE __keyevent@0__:set __keyevent@0__:expired");
    listener.tell("PSUBSCRIBE __keyspace@0__:{b}watched");
    (0..3).for_each(|_| assert_contains(&listener.hear(), "subscribe"));

    for upset in [None].into_iter().chain(UPSETS.map(Some)) {
        if let Some(upset) = upset {
            cluster.upset(upset, "b");
            wait_until("events flow again", || {
                assert_eq!(client.say("SET {b}probe 1"), "OK");
                listener.has_input()
            });
            assert_eq!(client.say("SET {b}last 1"), "OK");
            while listener.hear() != "message __keyevent@0__:set {b}last" {}
        }
        for key in ["a", "b", "c"] {
            assert_eq!(client.say(&format!("SET {key} 1 PX 1")), "OK");
            assert_eq!(listener.hear(), format!("message __keyevent@0__:set {key}"));
            assert_eq!(listener.hear(), format!("message __keyevent@0__:expired {key}"));
        }
        cluster.master_of("b").say("LPUSH {b}watched x");
        assert_contains(&listener.hear(), "__keyspace@0__:{b}watched lpush");
    }
}

#[test]
fn no_message_is_lost_or_repeated_while_its_channel_moves() {
    let cluster = Cluster::start(&["--shards", "2"]);
    let (mut listeners, mut publisher, mut n) = (listeners(&cluster), cluster.plain_client(), 0);
    cluster.while_moving("b", || {
        n += 1;
        let counts = publisher.pipeline(&[format!("PUBLISH b {n}"), format!("SPUBLISH b {n}")]);
        assert_eq!(counts, ["4", "2"]);
        listeners.iter_mut().for_each(|listener| assert_eq!(listener.payload(), n.to_string()));
    });
}
