//! Sentinel-aware clients, subscribers and scripts all follow a failover.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use redis::sentinel::Sentinel;
use redis::{Commands, FromRedisValue};
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{
    Client, Cluster, Ports, Process, Signal, address, assert_contains, skerry, wait_for, wait_until,
};

const OK: &str = "+OK\r\n";

fn sentinels(cluster: &Cluster) -> [u16; 3] {
    [101, 102, 103].map(|offset| cluster.proxy() + offset)
}

fn decode<T: FromRedisValue>(reply: &[u8]) -> T {
    redis::from_redis_value(redis::parse_redis_value(reply).unwrap()).unwrap()
}

fn entries(sentinel: u16, question: &[&str]) -> Vec<BTreeMap<String, String>> {
    decode(Client::connect(sentinel).call(&[&["SENTINEL"], question].concat()).as_bytes())
}

/// An address as events spell it.
fn words(port: u16) -> String {
    format!("127.0.0.1 {port}")
}

#[test]
fn a_real_client_follows_a_kill_and_every_sentinel_announces_it() {
    let cluster = Cluster::start(&["--unsharded"]);
    let [master, replica] = cluster.shard(0).try_into().unwrap();
    let urls = sentinels(&cluster).map(|port| format!("redis://{}", address(port)));
    let mut client = Sentinel::build(urls.to_vec()).unwrap();
    let () = client.master_for("mymaster", None).unwrap().set("key", "kept").unwrap();
    let mut reader = wait_for("a replica is offered", || client.replica_for("mymaster", None).ok());
    wait_until("it has the key", || reader.exists("key").unwrap());
    let subscribers = sentinels(&cluster).map(|port| {
        let mut subscriber = Client::connect(port);
        subscriber.call(&["SUBSCRIBE", "+switch-master"]);
        subscriber
    });

    cluster.signal(master, Signal::KILL);
    let switch = format!("mymaster {} {}", words(master), words(replica));
    for mut subscriber in subscribers {
        let message: Vec<String> = decode(&subscriber.receive().unwrap());
        assert_eq!(message, ["message", "+switch-master", &switch]);
    }
    let mut writer = wait_for("a master is offered", || client.master_for("mymaster", None).ok());
    assert_eq!(writer.get_connection_info().addr().to_string(), address(replica).to_string());
    assert_eq!(wait_for("it serves", || writer.get::<_, String>("key").ok()), "kept");
}

#[test]
fn any_sentinel_carries_out_a_failover_of_any_shard() {
    let cluster = Cluster::start(&["--shards", "2"]);
    let [mut master, mut replica] = cluster.shard(1).try_into().unwrap();
    for port in sentinels(&cluster) {
        let mut client = Client::connect(port);
        assert_contains(&client.call(&["HELLO", "3"]), "sentinel");
        client.call(&["PSUBSCRIBE", "+sw*"]);
        let mut operator = Client::connect(port);
        assert_eq!(operator.call(&["SENTINEL", "FAILOVER", "shard-2"]), OK);
        let found = operator.call(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "shard-2"]);
        assert_eq!(decode::<Vec<String>>(found.as_bytes()).join(" "), words(replica));
        let message = String::from_utf8(client.receive().unwrap()).unwrap();
        assert!(message.starts_with(">4\r\n$8\r\npmessage\r\n"), "{message}");
        assert_contains(&message, &format!("shard-2 {} {}", words(master), words(replica)));

        let masters = entries(port, &["MASTERS"]);
        assert_eq!(Vec::from_iter(masters.iter().map(|it| &it["name"])), ["shard-1", "shard-2"]);
        (master, replica) = (replica, master);
        cluster.wait_until_healthy();
    }
}

#[test]
fn what_is_frozen_does_not_look_usable() {
    let cluster = Cluster::start(&["--unsharded", "--down-after-milliseconds", "1000"]);
    let ([asked, others @ ..], replica) = (sentinels(&cluster), cluster.shard(0)[1]);
    let flags = |question| entries(asked, &[question, "mymaster"])[0]["flags"].clone();
    let quorum = || Client::connect(asked).call(&["SENTINEL", "CKQUORUM", "mymaster"]);
    wait_until("all are heard", || quorum().starts_with("+OK 3 ") && flags("REPLICAS") == "slave");

    cluster.signal(replica, Signal::STOP);
    wait_until("the replica is flagged", || flags("REPLICAS") == "s_down,slave");
    let failover = Client::connect(asked).call(&["SENTINEL", "FAILOVER", "mymaster"]);
    assert_contains(&failover, "-NOGOODSLAVE ");
    cluster.signal(replica, Signal::CONT);
    wait_until("the replica is offered again", || flags("SLAVES") == "slave");

    others.iter().for_each(|&port| cluster.signal(port, Signal::STOP));
    wait_until("the quorum is lost", || quorum().starts_with("-NOQUORUM 1 "));
    assert_eq!(flags("SENTINELS"), "s_down,sentinel");
    assert_eq!(entries(asked, &["MASTERS"])[0]["flags"], "master");
    others.iter().for_each(|&port| cluster.signal(port, Signal::CONT));
}

#[test]
fn mistakes_and_excess_get_clear_errors() {
    let (ports, folder) = (Ports::claim(), TempDir::new().unwrap());
    let sentinel = |more: &[&str]| {
        let mut command = skerry(&["sentinel", "--port", &ports.first.to_string()]);
        command.args(more).arg("--dir").arg(folder.path());
        command
    };
    let refusal = Process::run(&mut sentinel(&["--notification-script", "/"])).failure();
    assert_contains(&refusal, "\"/\" cannot be executed");
    let process = Process::start(&mut sentinel(&["--maxclients", "3"]));
    wait_until("it listens", || process.stderr().contains("has started"));

    let [mut client, mut garbled, mut greedy, mut extra] =
        [(); 4].map(|()| Client::connect(ports.first));
    assert_eq!(extra.receive().unwrap(), b"-ERR max number of clients reached\r\n");
    wait_until("it knows its users", || !client.call(&["ROLE"]).starts_with("-LOADING"));
    for (request, answer) in [
        ("GET key", "-ERR unknown command 'GET'"),
        ("SENTINEL MASTER", "wrong number of arguments for 'sentinel|master'"),
        ("SENTINEL SLAVES other", "-ERR No such master with that name"),
        ("SENTINEL SET mymaster notification-script /bin/sh", "`skerry sentinel --help`"),
        ("SENTINEL HELP", "+GET-MASTER-ADDR-BY-NAME name"),
        ("COMMAND DOCS sentinel", "sentinel|failover"),
        ("COMMAND INFO get", "*1\r\n$-1\r\n"),
        ("CLIENT PAUSE 1", "does not support 'client|pause'"),
        ("CLIENT SETNAME me", OK),
        ("CLIENT LIST", " name=me "),
        ("INFO", "connected_clients:3"),
        (&format!("SUBSCRIBE {}", "x".repeat(300)), "of up to 256 bytes"),
        ("SUBSCRIBE a", ":1\r\n"),
        ("ROLE", "Can't execute 'role'"),
        ("RESET", "+RESET"),
        ("PING", "+PONG"),
    ] {
        assert_contains(&client.call(&Vec::from_iter(request.split(' '))), answer);
    }
    garbled.send_bytes(b"*1\r\n+PING\r\n");
    assert_eq!(garbled.receive().unwrap(), b"-ERR Protocol error: expected '$', got '+'\r\n");
    greedy.send_bytes(b"*1\r\n$1000000\r\n");
    assert_eq!(greedy.receive().unwrap(), b"-ERR Protocol error: invalid bulk length\r\n");
    assert_eq!((garbled.receive(), greedy.receive()), (None, None));
}

#[test]
fn the_history_outlives_its_leader_and_scripts_hear_each_event_once() {
    let folder = TempDir::new().unwrap();
    let script = folder.path().join("a script");
    // Its status asks for a retry, which is not due before the test is over.
    let text = "#!/bin/sh\nIFS='|'\necho \"$*\" >> \"$0.log\"\ntest \"$1\" != +odown\n";
    fs::write(&script, text).unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let script = script.to_str().unwrap();
    let mut cluster = Cluster::start(&[
        "--unsharded",
        &format!("--notification-script={script}"),
        &format!("--client-reconfig-script={script}"),
    ]);
    let runs = |line: &str| {
        let log = fs::read_to_string(format!("{script}.log")).unwrap_or_default();
        log.lines().filter(|it| it.replace("|leader|", "|observer|") == line).count()
    };
    let reconfigured =
        |from, to| runs(&format!("mymaster|observer|start|127.0.0.1|{from}|127.0.0.1|{to}"));

    let ([first, second], leader) =
        (cluster.shard(0).try_into().unwrap(), cluster.sentinel_leader());
    cluster.signal(first, Signal::KILL);
    let switch = format!("+switch-master|mymaster {} {}", words(first), words(second));
    wait_until("each sentinel tells", || (runs(&switch), reconfigured(first, second)) == (3, 3));
    wait_until("a retry is pending", || {
        let pending = Client::connect(leader).call(&["SENTINEL", "PENDING-SCRIPTS"]);
        pending.contains("+odown") && pending.contains("scheduled")
    });
    cluster.wait_until_healthy();

    let events = |cluster: &Cluster| cluster.status()["events"].as_array().unwrap().clone();
    let before = events(&cluster);
    let find = |kind: &str| before.iter().find(|event| event["kind"] == kind).unwrap();
    let [down, promoted]: [&Value; 2] = ["master-down", "promoted"].map(find);
    assert_eq!((&down["address"], &down["shard"]), (&promoted["master"], &promoted["shard"]));
    assert_eq!(promoted["address"], address(second).to_string());
    assert_contains(&cluster.operate(&["status"]).success(), promoted["text"].as_str().unwrap());

    let old = cluster.pid(leader);
    cluster.signal(leader, Signal::KILL);
    wait_until("it is back", || {
        cluster.pid(leader).is_some_and(|pid| Some(pid) != old)
            && cluster.status()["warnings"][0].is_null()
    });
    assert!(events(&cluster).starts_with(&before));
    cluster.operate(&["failover", "mymaster"]).success();
    wait_until("each sentinel tells again", || reconfigured(second, first) == 3);
    assert_eq!((runs(&switch), reconfigured(first, second)), (3, 3));

    cluster.up.signal(Signal::TERM);
    cluster.up.wait();
    cluster.start_again();
    assert!(events(&cluster).starts_with(&before));
}
