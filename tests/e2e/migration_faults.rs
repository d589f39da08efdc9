//! Whoever dies at whichever step of a migration, it finishes unaided, and each slot has one owner.
//!
//! Freezing the member that a step waits for keeps the migration at that step.

use serde_json::Value;

use crate::harness::{Client, Cluster, Process, Signal, Writers, address, skerry, wait_until};

/// The slot of `{b}`, among others that the writers use.
const SLOTS: &str = "3000-3999";
/// More than an import may have uncommitted.
const BALLAST: usize = 1_500_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    /// The source waits for the target to answer.
    Connecting,
    /// The target has some of the snapshot.
    Copying,
    /// Both hold the slots, and the target is committing the last of them.
    Sealing,
    /// The source is asking the sentinels to change the owner.
    Deciding,
    /// They have, and the source has yet to hear.
    Announcing,
}

#[derive(Clone, Copy, Debug)]
enum Victim {
    Source,
    Target,
    Leader,
    Command,
}

fn migration(cluster: &Cluster) -> Value {
    let all: Value =
        serde_json::from_str(&cluster.operate(&["migrate", "status", "--json"]).stdout)
            .unwrap_or_default();
    all.as_array().and_then(|all| all.last().cloned()).unwrap_or_default()
}

fn kill_at_each_step(victim: Victim) {
    use Step::*;

    let cluster = Cluster::start(&["--shards", "2"]);
    let writers = Writers::start(&cluster);
    for (round, step) in
        [Connecting, Copying, Sealing, Deciding, Announcing].into_iter().enumerate()
    {
        let [[source, _], [target, target_replica]] =
            [round % 2, 1 - round % 2].map(|shard| cluster.shard(shard).try_into().unwrap());
        let (value, leader) = (
            "v".repeat(if step == Copying { BALLAST } else { round + 1 }),
            cluster.sentinel_leader(),
        );
        assert_eq!(Client::connect(source).call(&["SET", "{b}key", &value]), "+OK\r\n");
        let mut onlooker = Client::connect(target);

        let mut frozen = Vec::new();
        let mut freeze = |port| {
            cluster.signal(port, Signal::STOP);
            frozen.push(port);
        };
        if step == Connecting {
            onlooker.call(&["CLIENT", "PAUSE", "600000", "WRITE"]);
        } else {
            freeze(target_replica);
        }
        let (to, entry) =
            (format!("shard-{}", 2 - round % 2), address(cluster.proxy()).to_string());
        let command = Process::start(&mut skerry(&[
            "migrate",
            "--slots",
            SLOTS,
            "--to",
            &to,
            "--cluster",
            &entry,
        ]));
        wait_until("it has begun", || migration(&cluster)["attempt"]["migration"] == round + 1);
        if step != Connecting {
            wait_until("the import has begun", || onlooker.info("migration_importing") == "1");
        }
        if matches!(step, Sealing | Deciding | Announcing) {
            wait_until("the slots are held", || onlooker.info("migration_holding") == "1");
        }
        if matches!(step, Deciding | Announcing) {
            freeze(leader);
            cluster.signal(target_replica, Signal::CONT);
            wait_until("the source has asked", || {
                Client::connect(source).info("migration_deciding") == "1"
                    || migration(&cluster)["state"] == "done"
            });
        }
        if step == Announcing {
            freeze(source);
            cluster.signal(leader, Signal::CONT);
        }

        match victim {
            Victim::Source => cluster.signal(source, Signal::KILL),
            Victim::Target => cluster.signal(target, Signal::KILL),
            Victim::Leader => cluster.signal(leader, Signal::KILL),
            Victim::Command => command.signal(Signal::KILL),
        }
        for pid in frozen.into_iter().filter_map(|port| cluster.pid(port)) {
            // The victim may be among them.
            let _ = rustix::process::kill_process(pid, Signal::CONT);
        }

        Client::ask(target, &["CLIENT", "UNPAUSE"]);

        wait_until("the migration is done", || migration(&cluster)["state"] == "done");
        wait_until("all are back", || {
            let outcome = cluster.operate(&["check"]);
            outcome.status.success() && !outcome.stdout.contains("warning")
        });
        let [old, new] = [round % 2, 1 - round % 2].map(|shard| cluster.shard(shard)[0]);
        let found = Client::connect(new).call(&["GET", "{b}key"]);
        assert!(found == format!("${}\r\n{value}\r\n", value.len()), "{step:?}: {found:.60}");
        let redirection = format!("-MOVED 3300 {}\r\n", address(new));
        assert_eq!(Client::connect(old).call(&["GET", "{b}key"]), redirection, "{step:?}");
        assert_eq!(Client::connect(old).call(&["CLUSTER", "COUNTKEYSINSLOT", "3300"]), ":0\r\n");
        writers.wait_for_progress();
    }
    writers.finish(&cluster);
}

#[test]
fn the_source_dies() {
    kill_at_each_step(Victim::Source);
}

#[test]
fn the_target_dies() {
    kill_at_each_step(Victim::Target);
}

#[test]
fn the_sentinels_leader_dies() {
    kill_at_each_step(Victim::Leader);
}

#[test]
fn the_command_dies() {
    kill_at_each_step(Victim::Command);
}
