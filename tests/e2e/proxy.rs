//! A client that knows nothing of clusters reaches every key through the proxy.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;

use redis::Commands;

use crate::harness::{Client, Cluster, Signal, address, assert_contains, wait_until};

/// Sends every command before reading any reply.
fn pipeline(client: &mut Client, commands: &[[&str; 2]]) -> Vec<String> {
    client.send_bytes(
        &commands
            .iter()
            .flat_map(|command| redis::cmd(command[0]).arg(command[1]).get_packed_command())
            .collect::<Vec<_>>(),
    );
    let receive = |_| String::from_utf8(client.receive().expect("the proxy answers")).unwrap();
    commands.iter().map(receive).collect()
}

/// The number in a reply to `INCR` or to `GET`.
#[track_caller]
fn number(reply: &str) -> u64 {
    let number = reply.lines().last().and_then(|line| line.trim_start_matches(':').parse().ok());
    number.unwrap_or_else(|| panic!("expected a number, got {reply:?}"))
}

#[test]
fn many_pipelining_clients_each_see_their_own_commands_in_order() {
    let cluster = Cluster::start(&[]);
    let proxy = cluster.proxy();
    let work = move |id: u64| {
        let mut client = Client::connect(proxy);
        client.call(&["HELLO", if id.is_multiple_of(2) { "2" } else { "3" }]);
        // No two counters ever hold the same number, so a stray reply cannot pass for the right one.
        let keys: Vec<_> = (0..20).map(|n| format!("{id}:{n}")).collect();
        let mut counts: Vec<_> = (0..20).map(|n| (id * 20 + n) << 20).collect();
        for (key, count) in keys.iter().zip(&counts) {
            assert_eq!(client.call(&["SET", key, &count.to_string()]), "+OK\r\n");
        }
        let mut random = fastrand::Rng::with_seed(id);
        for depth in [1, 16, 64, 500] {
            let mut step = || {
                let (key, writes) = (random.usize(..20), random.u8(..4) > 0);
                counts[key] += u64::from(writes);
                ([if writes { "INCR" } else { "GET" }, &keys[key]], counts[key])
            };
            let (commands, expected): (Vec<_>, Vec<_>) = (0..depth).map(|_| step()).unzip();
            let replies = pipeline(&mut client, &commands);
            assert_eq!(replies.iter().map(|reply| number(reply)).collect::<Vec<_>>(), expected);
        }
    };
    thread::scope(|scope| (0..24).for_each(|id| drop(scope.spawn(move || work(id)))));

    for shard in 0..3 {
        assert!(!Client::connect(cluster.shard(shard)[0]).strings().is_empty());
    }
}

#[test]
fn a_standalone_client_connects_unchanged_in_either_protocol() {
    let cluster = Cluster::start(&[]);
    for (protocol, null) in [("2", "$-1\r\n"), ("3", "_\r\n")] {
        let url = format!("redis://{}/0?protocol={protocol}", address(cluster.proxy()));
        let mut connection = redis::Client::open(url).unwrap().get_connection().unwrap();
        let () = connection.set("greeting", protocol).unwrap();
        assert_eq!(connection.get::<_, String>("greeting").unwrap(), protocol);

        let mut client = Client::connect(cluster.proxy());
        assert_contains(&client.call(&["HELLO", protocol]), "standalone");
        assert_eq!(client.call(&["GET", "missing"]), null);
        assert_eq!(client.info("cluster_enabled"), "0");
        assert_contains(&client.call(&["MGET", "a", "b"]), "-CROSSSLOT");
        assert_contains(&client.call(&["FLUSHALL"]), "the proxy does not route 'flushall'");
    }
}

#[test]
fn an_unsharded_group_takes_keys_of_any_slots_together() {
    let cluster = Cluster::start(&["--unsharded"]);
    let mut client = Client::connect(cluster.proxy());
    assert_eq!(client.call(&["MSET", "a", "1", "b", "2"]), "+OK\r\n");
    assert_eq!(client.call(&["MGET", "a", "b"]), "*2\r\n$1\r\n1\r\n$1\r\n2\r\n");
}

#[test]
fn malformed_input_closes_only_its_own_connection() {
    let cluster = Cluster::start(&["--shards", "1"]);
    let (mut bad, mut good) = (Client::connect(cluster.proxy()), Client::connect(cluster.proxy()));

    bad.send_bytes(b"INCR n\r\n*2\r\n$4\r\nINCR\r\n$1\r\nnnn\r\nINCR n\r\n");
    assert_eq!(bad.receive().unwrap(), b":1\r\n");
    assert!(bad.receive().unwrap().starts_with(b"-ERR Protocol error"));
    assert_eq!(bad.receive(), None);
    assert_eq!(good.call(&["INCR", "n"]), ":2\r\n");
}

/// What a client may believe about a counter that only it changes.
#[derive(Clone, Copy, Default)]
struct Counter {
    known: u64,
    /// Increments since then that may or may not have run.
    in_doubt: u64,
}

impl Counter {
    #[track_caller]
    fn observe(&mut self, command: &str, reply: &str) {
        if command == "INCR" && reply.starts_with("-ERR outcome unknown") {
            self.in_doubt += 1;
        } else if command == "GET" || !reply.starts_with("-TRYAGAIN") {
            let (least, seen) = (self.known + u64::from(command == "INCR"), number(reply));
            assert!(seen >= least, "a write was lost: {seen} after {least}");
            assert!(seen <= least + self.in_doubt, "a write ran twice: {seen} after {least}");
            *self = Counter { known: seen, in_doubt: 0 };
        }
    }
}

/// Increments and reads counters on every shard until told to stop.
fn count(proxy: u16, id: usize, batches: &AtomicUsize, stopping: &AtomicBool) {
    let mut client = Client::connect(proxy);
    let keys: Vec<_> = (0..12).map(|n| format!("{id}:{n}")).collect();
    for key in &keys {
        assert_eq!(client.call(&["SET", key, "0"]), "+OK\r\n");
    }
    let steps = ["INCR", "INCR", "GET"];
    let commands: Vec<_> = keys.iter().flat_map(|key| steps.map(|step| [step, key])).collect();
    let mut counters = [Counter::default(); 12];
    while !stopping.load(SeqCst) {
        for (index, reply) in pipeline(&mut client, &commands).iter().enumerate() {
            counters[index / steps.len()].observe(commands[index][0], reply);
        }
        batches.fetch_add(1, SeqCst);
    }
}

#[test]
fn a_killed_master_fails_no_read_and_repeats_no_write() {
    let cluster = Cluster::start(&["--shards", "2"]);
    let [master, replica] = cluster.shard(0).try_into().unwrap();
    let (proxy, stopping) = (cluster.proxy(), Arc::new(AtomicBool::new(false)));
    let spawn = |id| {
        let (batches, stopping) = (Arc::new(AtomicUsize::new(0)), stopping.clone());
        (batches.clone(), thread::spawn(move || count(proxy, id, &batches, &stopping)))
    };
    let clients: Vec<_> = (0..4).map(spawn).collect();
    let wait_for_progress = || {
        for (batches, thread) in &clients {
            let goal = batches.load(SeqCst) + 5;
            wait_until("each client moves on", || {
                batches.load(SeqCst) >= goal || thread.is_finished()
            });
        }
    };

    wait_for_progress();
    cluster.signal(master, Signal::KILL);
    wait_until("the replica is promoted", || cluster.shard(0)[0] == replica);
    wait_for_progress();

    stopping.store(true, SeqCst);
    clients.into_iter().for_each(|(_, thread)| thread.join().unwrap());
}
