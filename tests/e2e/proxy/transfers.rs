//! Transfers between shards keep the total, and run once or never, whatever dies or moves.
//!
//! A fault is repeated until it is known to have caught a transaction between its phases.

use std::fs;
use std::ops::RangeInclusive;

use super::Proxy;
use crate::harness::{Bank, Client, Cluster, Signal, wait_until};

impl Cluster {
    /// Those of three shards with a replica each.
    fn node_ports(&self) -> RangeInclusive<u16> {
        self.proxy() + 1..=self.proxy() + 6
    }

    /// How often masters have had to settle what a proxy had left in their logs.
    fn settlements(&self) -> usize {
        let log = |port| fs::read_to_string(self.folder_of(port).with_extension("log")).unwrap();
        self.node_ports().map(|port| log(port).matches("that their proxy had left").count()).sum()
    }

    /// Freezes a proxy at a moment when the last shard seems to have an intent of its.
    fn freeze_in_mid_transaction(&self, proxy: &Proxy) {
        let mut master = Client::connect(self.shard(2)[0]);
        wait_until("the proxy is caught with an open transaction", || {
            proxy.process.signal(Signal::STOP);
            // The other proxy's intents come and go.
            let is_caught = (0..30).all(|_| master.transactions()[2] > 0);
            if !is_caught {
                proxy.process.signal(Signal::CONT);
            }
            is_caught
        });
    }

    /// Kills a master at a moment when its successor has a transaction to take over.
    fn kill_in_mid_transaction(&self, shard: usize) {
        let nodes = self.shard(shard);
        let (master, mut replica) = (nodes[0], Client::connect(nodes[1]));
        wait_until("the master is caught with an open transaction", || {
            self.signal(master, Signal::STOP);
            let [.., logged] = replica.transactions();
            self.signal(master, if logged > 0 { Signal::KILL } else { Signal::CONT });
            logged > 0
        });
    }

    fn assert_nothing_is_left(&self) {
        self.wait_until_healthy();
        for port in self.node_ports() {
            let mut node = Client::connect(port);
            wait_until("no transaction is left", || node.transactions() == [0; 3]);
        }
        self.operate(&["check", "--data"]).success();
    }
}

#[test]
fn transfers_outlive_frozen_and_killed_proxies() {
    let cluster = Cluster::start(&[]);
    let mut victim = Proxy::start(&cluster, &[]);
    let (both, survivor) = ([cluster.proxy(), victim.port], [cluster.proxy()]);
    Bank::run(&both, |bank| {
        for signal in [Signal::STOP, Signal::KILL] {
            let before = cluster.settlements();
            wait_until("the shards have had to settle a transaction", || {
                cluster.freeze_in_mid_transaction(&victim);
                victim.process.signal(signal);
                bank.wait_for_progress(&survivor);
                let is_caught = cluster.settlements() > before;
                if signal == Signal::STOP {
                    victim.process.signal(Signal::CONT);
                } else {
                    victim.process.wait();
                    victim = Proxy::start(&cluster, &[]);
                }
                bank.wait_for_progress(&both);
                is_caught
            });
        }
    });
    cluster.assert_nothing_is_left();
}

#[test]
fn transfers_outlive_killed_masters_and_moving_slots() {
    let cluster = Cluster::start(&[]);
    let mut second = Proxy::start(&cluster, &[]);
    let both = [cluster.proxy(), second.port];
    Bank::run(&both, |bank| {
        // The first shard only ever decides, and the last only ever has intents.
        for shard in [0, 2] {
            cluster.kill_in_mid_transaction(shard);
            bank.wait_for_progress(&both);
        }
        for (slots, to) in [("0-2700", "shard-3"), ("13000-16383", "shard-1")] {
            cluster.migrate(slots, to);
            bank.wait_for_progress(&both);
        }
        cluster.operate(&["failover", "shard-2"]).success();
        bank.wait_for_progress(&both);

        // An intent loses its proxy and its master at once.
        cluster.wait_until_healthy();
        cluster.freeze_in_mid_transaction(&second);
        cluster.signal(cluster.shard(2)[0], Signal::KILL);
        second.process.signal(Signal::KILL);
        second.process.wait();
        second = Proxy::start(&cluster, &[]);
    });
    cluster.assert_nothing_is_left();
}
