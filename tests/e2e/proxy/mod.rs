//! To a client that knows nothing of clusters, the proxy is one Redis.
//!
//! The keys `b`, `c` and `a` belong to the first, second and third of three shards. Of two
//! shards, the first has `b` and the second has `a`.

mod across;
mod blocking;
mod faults;
mod keyspace;
#[cfg(target_os = "linux")]
mod limits;
mod ordering;
mod pubsub;
mod redirect;
mod replicas;
mod standalone;
mod tracking;
mod transactions;
mod transfers;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use skerry_protocol::Slot;

use crate::harness::{Client, Cluster, Process, Signal, address, skerry, wait_for, wait_until};

/// The ways in which a key comes to be served by another process.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Upset {
    Migration,
    Handover,
    KilledMaster,
}

/// The kill is last, so that no test waits for its victim to return.
const UPSETS: [Upset; 3] = [Upset::Migration, Upset::Handover, Upset::KilledMaster];

/// A proxy with settings of its own, beside the one that `up` runs.
struct Proxy {
    port: u16,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "it only has to stay alive"))]
    process: Process,
}

impl Proxy {
    fn start(cluster: &Cluster, args: &[&str]) -> Proxy {
        let (port, seed) = (cluster.proxy() + 90, address(cluster.proxy() + 101).to_string());
        let mut command = skerry(&["proxy", "--port", &port.to_string(), "--cluster", &seed]);
        let mut process = Process::start(command.args(args));
        wait_until("the proxy reaches every shard", || {
            process.assert_running();
            Client::ask(port, &["DBSIZE"]).is_some_and(|reply| reply.starts_with(':'))
        });
        Proxy { port, process }
    }

    fn client(&self) -> Client {
        Client::connect(self.port)
    }
}

impl Cluster {
    fn plain_client(&self) -> Client {
        Client::connect(self.proxy())
    }

    #[track_caller]
    fn resp3_client(&self) -> Client {
        let mut client = self.plain_client();
        assert!(client.call(&["HELLO", "3"]).starts_with('%'));
        client
    }

    /// The index of the shard that serves `key`, in a cluster of two or three.
    fn shard_of(&self, key: &str) -> usize {
        let serves = |&shard: &usize| {
            Client::ask(self.shard(shard)[0], &["EXISTS", key])
                .is_some_and(|it| it.starts_with(':'))
        };
        let count = self.status()["shards"].as_array().unwrap().len();
        wait_for("a master serves the key", || (0..count).find(serves))
    }

    /// A connection that goes round the proxy.
    fn master_of(&self, key: &str) -> Client {
        Client::connect(self.shard(self.shard_of(key))[0])
    }

    /// Returns once `key` is with another process. It moves between the first two shards.
    fn upset(&self, upset: Upset, key: &str) {
        // Shown only if the test fails.
        println!("{upset:?} of {key}");
        self.wait_until_healthy();
        let shard = self.shard_of(key);
        let master = self.shard(shard)[0];
        match upset {
            Upset::Migration => {
                let to = if shard == 0 { "shard-2" } else { "shard-1" };
                self.migrate(&Slot::of(key.as_bytes()).to_string(), to);
                return;
            }
            Upset::Handover => {
                self.operate(&["failover", &format!("shard-{}", shard + 1)]).success();
            }
            Upset::KilledMaster => self.signal(master, Signal::KILL),
        }
        wait_until("the replica is promoted", || self.shard(shard)[0] != master);
    }

    /// Repeats `work` for as long as `key` takes to move away, change master, and move back.
    fn while_moving(&self, key: &str, mut work: impl FnMut()) {
        let upsets = [Upset::Migration, Upset::Handover, Upset::Migration];
        thread::scope(|scope| {
            let operator = scope.spawn(|| upsets.iter().for_each(|&upset| self.upset(upset, key)));
            while !operator.is_finished() {
                work();
            }
        });
    }

    fn migrate(&self, slots: &str, to: &str) {
        self.operate(&["migrate", "--slots", slots, "--to", to]).success();
    }
}

/// Raises its flag when dropped, so that a test's threads stop even if it fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[track_caller]
fn number(reply: &str) -> u64 {
    reply.parse().unwrap_or_else(|_| panic!("expected a number, got {reply:?}"))
}

/// The words of a reply whose order means nothing.
fn sorted(reply: &str) -> Vec<String> {
    let mut words = Vec::from_iter(reply.split_whitespace().map(String::from));
    words.sort();
    words
}

#[track_caller]
fn wait_for_blocked(observer: &mut Client, count: usize) {
    wait_until("that many clients are blocked", || {
        observer.info("blocked_clients") == count.to_string()
    });
}
