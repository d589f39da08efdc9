//! Probes, metrics and logs, as an orchestrator, Prometheus and an operator see them.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;
use skerry_protocol::Address;

use crate::harness::{
    Client, Cluster, Node, Ports, Signal, address, assert_contains, wait_for, wait_until,
};

const ALERTS: &str = include_str!("../../deploy/prometheus/alerts.yml");
const MANUAL: &str = include_str!("../../docs/monitoring.md");

/// An HTTP port.
#[derive(Clone, Copy)]
struct Web(u16);

impl Web {
    /// That of the member whose client port this is.
    fn of(member: u16) -> Web {
        Web(member + Address::GRPC_PORT_OFFSET)
    }

    /// The status and the body, or status 0 if nothing answers.
    fn get_with(self, path: &str, headers: &str) -> (u16, String) {
        let exchange = || {
            let (mut stream, mut response) =
                (TcpStream::connect(address(self.0)).ok()?, String::new());
            stream
                .write_all(format!("GET {path} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes())
                .ok()?;
            stream.read_to_string(&mut response).ok()?;
            let (head, body) = response.split_once("\r\n\r\n")?;
            Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
        };
        exchange().unwrap_or_default()
    }

    fn get(self, path: &str) -> (u16, String) {
        self.get_with(path, "Host: localhost")
    }

    fn metric(self, series: &str) -> Option<f64> {
        let text = self.get("/metrics").1;
        text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    #[track_caller]
    fn wait_until_metric(self, series: &str, value: f64) {
        wait_until(&format!("{series} is {value}"), || self.metric(series) == Some(value));
    }

    #[track_caller]
    fn wait_until_readiness(self, status: u16) {
        wait_until(&format!("/readyz gives {status}"), || self.get("/readyz").0 == status);
    }
}

/// The proxy, a master, its replica and the sentinels of a cluster with one shard.
fn members(cluster: &Cluster) -> [u16; 6] {
    [0, 1, 2, 101, 102, 103].map(|offset| cluster.proxy() + offset)
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names = words.filter(|word| word.starts_with("skerry_") || word.starts_with("process_"));
    names.map(|name| name.trim_end_matches("_bucket")).collect()
}

#[test]
fn the_manual_lists_every_metric_and_the_alerts_name_no_other() {
    let cluster = Cluster::start(&["--shards", "1"]);
    let mut scraped = String::new();
    for web in members(&cluster).map(Web::of) {
        assert_eq!(web.get("/livez"), (200, "alive\n".into()));
        web.wait_until_readiness(200);
        scraped += &web.get("/metrics").1;
    }
    let declarations = Vec::from_iter(scraped.lines().filter(|line| line.starts_with("# TYPE")));
    let declarations = declarations.join("\n");
    let served = metric_names(&declarations);
    assert_eq!(metric_names(MANUAL), served);
    let alerted = metric_names(ALERTS);
    assert!(!alerted.is_empty() && alerted.is_subset(&served), "{:?}", &alerted - &served);
}

#[test]
fn metrics_follow_commands_and_errors() {
    let cluster = Cluster::start(&["--shards", "1"]);
    let [proxy, master, ..] = members(&cluster).map(Web::of);
    let mut client = Client::connect(cluster.proxy());
    for index in 0..500 {
        assert_eq!(client.call(&["SET", &format!("key:{index}"), "text"]), "+OK\r\n");
    }
    assert_contains(&client.call(&["LPOP", "key:0"]), "WRONGTYPE");

    for web in [proxy, master] {
        assert_eq!(web.metric(r#"skerry_commands_total{command="set"}"#), Some(500.0));
    }
    assert_eq!(master.metric(r#"skerry_errors_total{code="WRONGTYPE"}"#), Some(1.0));
    assert_eq!(master.metric("skerry_keys"), Some(500.0));
    assert_eq!(master.metric("skerry_in_sync_replicas"), Some(1.0));
    assert!(master.metric("skerry_batch_duration_seconds_count") > Some(0.0));
    assert!(proxy.metric("skerry_proxy_batch_duration_seconds_count") > Some(0.0));
}

#[test]
fn a_failover_shows_in_every_roles_metrics_and_reads_as_a_story() {
    let cluster = Cluster::start(&["--shards", "1", "--log-format", "json"]);
    let [proxy, master, replica, sentinel, ..] = members(&cluster);
    let records = || {
        let read =
            |port| fs::read_to_string(cluster.folder_of(port).with_extension("log")).unwrap();
        let logs = members(&cluster).map(read).concat();
        Vec::from_iter(logs.lines().map(|line| serde_json::from_str::<Value>(line).expect(line)))
    };
    assert_eq!(Web::of(replica).metric("skerry_master"), Some(0.0));

    // A write that is waiting for the frozen master when it dies may or may not have run.
    cluster.signal(master, Signal::STOP);
    let (mut client, mut reader) = (Client::connect(proxy), Client::connect(proxy));
    client.send(&["SET", "key", "value"]);
    reader.send(&["LLEN", "list"]);
    Web::of(proxy).wait_until_metric(r#"skerry_commands_total{command="llen"}"#, 1.0);
    Web::of(proxy).wait_until_metric(r#"skerry_commands_total{command="set"}"#, 1.0);
    cluster.signal(master, Signal::KILL);
    assert_contains(&String::from_utf8(client.receive().unwrap()).unwrap(), "outcome unknown");
    reader.receive().expect("a read is answered");
    assert!(Web::of(proxy).metric("skerry_proxy_retries_total") > Some(0.0));

    Web::of(proxy).wait_until_metric(r#"skerry_proxy_failures_total{kind="outcome-unknown"}"#, 1.0);
    Web::of(sentinel).wait_until_metric(r#"skerry_failovers_total{kind="promoted"}"#, 1.0);
    Web::of(replica).wait_until_metric("skerry_master", 1.0);
    Web::of(master).wait_until_readiness(200);
    assert_eq!(Web::of(master).metric(r#"skerry_epoch{shard="shard-1"}"#), Some(2.0));

    let story = wait_for("the story has its end", || {
        let mut events = records();
        events.retain(|it| it["event"] == "master-down" || it["epoch"] == 2);
        events.sort_by_key(|it| it["time"].to_string());
        (events.last()?["event"] == "in-sync").then_some(events)
    });
    let told = Vec::from_iter(story.iter().map(|it| it["event"].as_str().unwrap()));
    assert_eq!(told, ["master-down", "promoted", "node-restarted", "in-sync"]);
    assert_eq!(story[0]["level"], "warn");
    assert_eq!(story[1]["address"], address(replica).to_string());
}

#[test]
fn a_sentinel_without_a_majority_is_alive_but_not_ready() {
    let cluster = Cluster::start(&["--shards", "1"]);
    let leader = cluster.sentinel_leader();
    let others = Vec::from_iter(members(&cluster).into_iter().skip(3).filter(|&it| it != leader));
    let web = Web::of(leader);
    web.wait_until_readiness(200);
    others.iter().for_each(|&port| cluster.signal(port, Signal::STOP));
    web.wait_until_readiness(503);
    web.wait_until_metric("skerry_raft_leader", 0.0);
    assert_eq!(web.get("/livez").0, 200);
    let log = || fs::read_to_string(cluster.folder_of(leader).with_extension("log")).unwrap();
    wait_until("its log says so", || log().contains("no leader among the 1 of 3 sentinels"));
    others.iter().for_each(|&port| cluster.signal(port, Signal::CONT));
    web.wait_until_readiness(200);
}

#[test]
fn a_script_that_never_ends_delays_no_probe_and_no_scrape() {
    let ports = Ports::claim();
    let (web, port) = (Web(ports.first), ports.first.to_string());
    let node = Node::start(&["--http-port", &port, "--busy-reply-threshold", "50"]);
    let mut client = node.client();
    client.call(&["SET", "key", "value"]);
    web.wait_until_readiness(200);
    web.wait_until_metric("skerry_keys", 1.0);

    client.send(&["EVAL", "while true do end", "0"]);
    web.wait_until_readiness(503);
    assert_eq!(web.get("/livez").0, 200);
    assert_eq!(web.metric("skerry_engine_busy"), Some(1.0));
    assert_eq!(web.metric("skerry_keys"), Some(1.0));

    assert_eq!(node.client().call(&["SCRIPT", "KILL"]), "+OK\r\n");
    web.wait_until_readiness(200);
    web.wait_until_metric("skerry_engine_busy", 0.0);
}

#[test]
fn a_json_log_stays_json_through_a_clients_text_and_a_failed_start() {
    let mut node = Node::start(&["--log-format", "json"]);
    let text = r#""} {"level":"error","message":"forged"#;
    node.client().call(&["EVAL", "redis.log(redis.LOG_WARNING, ARGV[1])", "0", text]);
    let log = node.stop(Signal::TERM).stderr
        + &node.refusal_to_start(&["--log-format", "json", "--http-port", "0"]);

    let records = log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line));
    let complaints = records.filter(|it| it["level"] != "info");
    let complaints =
        Vec::from_iter(complaints.map(|it| it["message"].as_str().unwrap().to_owned()));
    assert_eq!(complaints[0], format!("script: {text}"));
    assert_contains(&complaints[1], "`http-port` cannot be 0");
}

#[test]
fn with_no_password_a_foreign_host_name_is_refused() {
    let cluster = Cluster::start(&["--shards", "1", "--http-hosts", "skerry.example"]);
    for web in members(&cluster).map(Web::of) {
        assert_eq!(web.get_with("/metrics", "Host: rebound.example").0, 421);
        assert_eq!(web.get_with("/metrics", "Host: skerry.example:80").0, 200);
        assert_eq!(web.get_with("/livez", "Host: rebound.example").0, 200);
    }
}

#[test]
fn a_password_set_at_run_time_closes_every_role_but_for_its_probes() {
    let cluster = Cluster::start(&["--shards", "1"]);
    let mut client = Client::connect(cluster.proxy());
    assert_eq!(client.call(&["ACL", "SETUSER", "watcher", "on", ">pw", "+info"]), "+OK\r\n");
    assert_eq!(client.call(&["ACL", "SETUSER", "default", ">other"]), "+OK\r\n");
    // `watcher:pw` and `watcher:no`.
    let [right, wrong] = ["d2F0Y2hlcjpwdw==", "d2F0Y2hlcjpubw=="]
        .map(|token| format!("Host: any.example\r\nAuthorization: Basic {token}"));
    for web in members(&cluster).map(Web::of) {
        wait_until("a password is needed", || web.get("/metrics").0 == 401);
        assert_eq!(web.get_with("/metrics", &wrong).0, 401);
        assert_eq!(web.get_with("/metrics", &right).0, 200);
        assert_eq!(web.get("/livez").0, 200);
        web.wait_until_readiness(200);
    }
}
