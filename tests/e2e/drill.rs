//! `skerry drill` tells the truth, breaks only what it should, and puts it back.

use serde_json::Value;

use crate::harness::{
    Client, Cluster, Process, Signal, address, assert_contains, skerry, wait_until,
};

const OK: &str = "+OK\r\n";

fn start_drill(cluster: &Cluster, args: &[&str]) -> Process {
    let target = address(cluster.proxy()).to_string();
    Process::start(skerry(&["drill", "--yes", "--cluster", &target]).args(args))
}

fn is_frozen(cluster: &Cluster, port: u16) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{}/status", cluster.pid(port).unwrap()));
    status.unwrap().contains("State:\tT")
}

#[test]
fn killing_the_chosen_master_and_the_leader_loses_nothing_and_leaves_nothing() {
    let cluster = Cluster::start(&["--shards", "2"]);
    let (other, [master, replica]) = (cluster.shard(0), cluster.shard(1).try_into().unwrap());
    let victims = [master, cluster.sentinel_leader()].map(|port| (port, cluster.pid(port)));
    let spared = cluster.pid(other[0]);
    assert_eq!(Client::connect(master).call(&["SET", "a", "mine"]), OK);

    let args = ["drill", "shard-2", "--with-leader", "--rounds", "2", "--yes", "--json"];
    let report: Value = serde_json::from_str(&cluster.operate(&args).success()).unwrap();
    assert_eq!(report["passed"], true);
    assert_eq!([&report["lost_writes"], &report["stale_reads"]], [0, 0]);
    assert_eq!(report["rounds"].as_array().unwrap().len(), 2);
    let round = &report["rounds"][0];
    assert_eq!(round["old_master"], address(master).to_string());
    assert_eq!(round["new_master"], address(replica).to_string());
    let figure = |name: &str| round[name].as_f64().unwrap();
    assert!(figure("acknowledged_writes") >= 400.0 && figure("reads") > 0.0, "{round}");
    assert!(
        0.0 < figure("detection_ms") && figure("detection_ms") < figure("outage_ms"),
        "{round}"
    );

    cluster.operate(&["check"]).success();
    assert!(victims.into_iter().all(|(port, before)| cluster.pid(port) != before));
    assert_eq!(cluster.pid(other[0]), spared);
    let keys = Client::connect(cluster.shard(1)[0]).strings().into_keys();
    assert_eq!(Vec::from_iter(keys), ["a"]);
}

#[test]
fn a_frozen_master_of_an_unsharded_group_is_thawed() {
    let cluster = Cluster::start(&["--unsharded", "--down-after-milliseconds", "1500"]);
    let [master, replica] = cluster.shard(0).try_into().unwrap();
    let before = cluster.pid(master);
    let report = cluster.operate(&["drill", "--fault", "freeze", "--yes"]).success();
    assert_contains(&report, "\nok: 0 of ");
    assert_eq!(cluster.shard(0), [replica, master]);
    assert_eq!(cluster.pid(master), before);
    cluster.operate(&["check"]).success();
}

#[test]
fn a_loss_is_reported_and_fails_the_drill() {
    let cluster = Cluster::start(&["--shards", "1", "--replica-ack", "async"]);
    let [master, replica] = cluster.shard(0).try_into().unwrap();
    let (mut admin, before) = (Client::connect(master), cluster.pid(master));
    // The drill is held between finding the cluster healthy and loading it.
    assert_eq!(admin.call(&["CLIENT", "PAUSE", "60000", "WRITE"]), OK);
    let mut drill = start_drill(&cluster, &["--json"]);
    wait_until("the round begins", || drill.stderr().contains("round 1"));
    drill.signal(Signal::STOP);
    assert_eq!(admin.call(&["CLIENT", "UNPAUSE"]), OK);
    cluster.leave_behind(replica, &mut admin);
    cluster.up.signal(Signal::STOP);
    drill.signal(Signal::CONT);

    assert_eq!(admin.receive(), None, "the drill kills the master");
    cluster.signal(replica, Signal::CONT);
    wait_until("the replica is promoted", || cluster.shard(0)[0] == replica);
    cluster.up.signal(Signal::CONT);
    let outcome = drill.wait();
    assert_eq!(outcome.status.code(), Some(1), "{outcome:#?}");
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!(report["passed"], false);
    assert!(report["lost_writes"].as_u64().unwrap() >= 200, "{report}");
    assert_ne!(cluster.pid(master), before);
}

#[test]
fn a_drill_that_is_interrupted_or_gives_up_undoes_its_fault() {
    let cluster = Cluster::start(&["--shards", "1", "--down-after-milliseconds", "600000"]);
    let master = cluster.shard(0)[0];
    for signal in [Some(Signal::INT), Some(Signal::HUP), None] {
        let timeout = if signal.is_some() { "60" } else { "5" };
        let mut drill = start_drill(&cluster, &["--fault", "freeze", "--timeout", timeout]);
        wait_until("the master is frozen", || is_frozen(&cluster, master));
        signal.inspect(|&signal| drill.signal(signal));
        let reason =
            if signal.is_some() { "interrupted" } else { "until the master is found down" };
        assert_contains(&drill.wait().failure(), reason);
        assert!(!is_frozen(&cluster, master));
        assert_eq!(Client::connect(master).call(&["DBSIZE"]), ":0\r\n");
    }
}

#[test]
fn nothing_is_broken_without_consent_or_without_a_way_to_survive_it() {
    let cluster = Cluster::start(&["--shards", "1"]);
    let [master, replica] = cluster.shard(0).try_into().unwrap();
    let before = cluster.pid(master).unwrap();
    let refusal = |args: &[&str]| cluster.operate(&[&["drill"], args].concat()).failure();

    let question = refusal(&[]);
    assert_contains(&question, &format!("kill the master {} (process {before})", address(master)));
    assert_contains(&question, "add --yes");
    assert_contains(&refusal(&["shard-9", "--yes"]), "only shard-1");
    assert_contains(&refusal(&["--fault", "partition", "--yes"]), "only a container");
    cluster.up.signal(Signal::STOP);
    cluster.signal(replica, Signal::KILL);
    assert_contains(&refusal(&["--yes"]), "needs a healthy cluster");
    assert_eq!(Client::connect(master).info("process_id"), before.to_string());

    let lone = Cluster::start(&["--shards", "1", "--replicas", "0"]);
    assert_contains(&lone.operate(&["drill", "--yes"]).failure(), "no in-sync replica");
}
