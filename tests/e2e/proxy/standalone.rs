//! What the proxy says about itself, its settings and its clients.

use std::time::{Duration, Instant};

use redis::Commands;

use super::{number, wait_for_blocked};
use crate::harness::{Client, Cluster, address, assert_contains, wait_until};

#[test]
fn it_describes_one_standalone_server() {
    let cluster = Cluster::start(&[]);
    for (protocol, null) in [("2", "$-1\r\n"), ("3", "_\r\n")] {
        let url = format!("redis://{}/0?protocol={protocol}", address(cluster.proxy()));
        let mut connection = redis::Client::open(url).unwrap().get_connection().unwrap();
        let () = connection.set("b", protocol).unwrap();
        assert_eq!(connection.get::<_, String>("b").unwrap(), protocol);

        let mut client = cluster.plain_client();
        assert_contains(&client.say(&format!("HELLO {protocol}")), "mode standalone role master");
        assert_eq!(client.call(&["GET", "missing"]), null);
    }

    let mut client = cluster.plain_client();
    assert_eq!(client.info("cluster_enabled"), "0");
    assert_eq!(client.info("redis_mode"), "standalone");
    assert_eq!(client.info("role"), "master");
    assert_eq!(client.info("tcp_port"), cluster.proxy().to_string());

    let value = "x".repeat(8 << 20);
    assert_eq!(client.call(&["MSET", "a", &value, "b", &value, "c", &value]), "+OK\r\n");
    assert_eq!(client.say("EXPIRE a 1000"), "1");
    assert_contains(&client.info("db0"), "keys=3,expires=1,");
    assert!(number(&client.info("used_memory")) > 3 * value.len() as u64);

    assert_eq!(client.say("CONFIG GET cluster-enabled"), "cluster-enabled no");
    assert_eq!(client.say("CONFIG GET databases"), "databases 1");
    assert_eq!(client.say("CONFIG GET port"), format!("port {}", cluster.proxy()));
    assert_eq!(client.say("SELECT 0"), "OK");
    assert_contains(&client.say("SELECT 1"), "-ERR");

    let (get, expected) = ("CONFIG GET maxmemory-policy", "maxmemory-policy allkeys-lfu");
    assert_eq!(client.say("CONFIG SET maxmemory-policy allkeys-lfu"), "OK");
    assert_contains(&client.say("CONFIG SET maxmemory-policy nonsense"), "-ERR");
    assert_eq!(client.say(get), expected);
    for node in (0..3).flat_map(|shard| cluster.shard(shard)) {
        assert_eq!(Client::connect(node).say(get), expected);
    }
}

#[test]
fn client_commands_are_about_its_own_clients() {
    let cluster = Cluster::start(&["--shards", "2", "--replicas", "0"]);
    let (mut operator, mut client) = (cluster.plain_client(), cluster.plain_client());
    let id = client.say("CLIENT ID");
    assert_ne!(operator.say("CLIENT ID"), id);
    assert_eq!(client.say("CLIENT SETNAME worker"), "OK");
    assert_eq!(client.say("CLIENT GETNAME"), "worker");
    assert_eq!(operator.say("CLIENT GETNAME"), "nil");
    assert_contains(&client.say("CLIENT INFO"), &format!("id={id} "));
    assert_contains(&operator.say(&format!("CLIENT LIST ID {id}")), " name=worker ");
    wait_until("only these two are listed", || operator.say("CLIENT LIST").lines().count() == 2);
    assert_eq!(operator.info("connected_clients"), "2");

    let silent = ["CLIENT REPLY OFF", "INCR a", "MSET b 1 c 1", "CLIENT REPLY ON"];
    silent.iter().for_each(|line| client.tell(line));
    assert_eq!(client.hear(), "OK");
    ["CLIENT REPLY SKIP", "INCR a"].iter().for_each(|line| client.tell(line));
    assert_eq!(client.say("MGET a b"), "2 1");

    for (how, reply) in [("TIMEOUT", "nil"), ("ERROR", "-UNBLOCKED")] {
        client.tell("BLPOP queue 0");
        wait_for_blocked(&mut operator, 1);
        assert_eq!(operator.say(&format!("CLIENT UNBLOCK {id} {how}")), "1");
        assert_contains(&client.hear(), reply);
    }
    assert_eq!(operator.say(&format!("CLIENT UNBLOCK {id}")), "0");

    assert_eq!(operator.say("CLIENT PAUSE 60000 WRITE"), "OK");
    client.tell("INCR a");
    (0..20).for_each(|_| assert_eq!(operator.say("GET a"), "2"));
    assert_eq!(cluster.master_of("b").say("INCR b"), "2");
    assert_eq!(operator.say("CLIENT UNPAUSE"), "OK");
    assert_eq!(client.hear(), "3");
    let start = Instant::now();
    assert_eq!(operator.say("CLIENT PAUSE 200 ALL"), "OK");
    assert_eq!(client.say("GET a"), "3");
    assert!(start.elapsed() >= Duration::from_millis(199));

    assert_eq!(client.say("CLIENT NO-TOUCH ON"), "OK");
    wait_until("the key grows idle", || operator.say("OBJECT IDLETIME a") != "0");
    assert_eq!(client.say("GET a"), "3");
    assert_ne!(operator.say("OBJECT IDLETIME a"), "0");
    wait_until("another client's read counts", || {
        operator.pipeline(&["GET a", "OBJECT IDLETIME a"]) == ["3", "0"]
    });

    assert_eq!(operator.say(&format!("CLIENT KILL ID {id}")), "1");
    assert_eq!(client.receive(), None);
    assert_eq!(operator.say("CLIENT KILL TYPE normal"), "0");
    assert_eq!(operator.say("MGET a b"), "3 2");
}

#[test]
fn a_monitor_sees_the_requests_of_this_proxy() {
    let cluster = Cluster::start(&["--shards", "2", "--replicas", "0"]);
    let (mut monitor, mut client) = (cluster.plain_client(), cluster.plain_client());
    let mut direct = cluster.master_of("b");
    assert_eq!(monitor.say("MONITOR"), "OK");
    assert_eq!(direct.say("SET b unseen"), "OK");
    assert_eq!(client.pipeline(&["SET a 1", "MGET a b"]), ["OK", "1 unseen"]);
    assert_contains(&monitor.hear(), r#"] "SET" "a" "1""#);
    assert_contains(&monitor.hear(), r#"] "MGET" "a" "b""#);
}

#[test]
fn an_unsharded_group_has_databases_and_no_slots() {
    let cluster = Cluster::start(&["--unsharded"]);
    let (mut first, mut last) = (cluster.plain_client(), cluster.plain_client());
    assert_eq!(first.say("CONFIG GET databases"), "databases 16");
    assert_eq!(last.say("SELECT 15"), "OK");
    assert_contains(&last.say("SELECT 16"), "-ERR DB index is out of range");

    assert_eq!(first.say("MSETNX a 1 b 2"), "1");
    assert_eq!(last.pipeline(&["MGET a b", "SET a 15", "RENAME a c"]), ["nil nil", "OK", "OK"]);
    assert_eq!(first.say("MOVE b 15"), "1");
    assert_eq!(last.pipeline(&["MULTI", "INCR b", "INCR c", "DBSIZE", "EXEC"])[4], "3 16 2");
    assert_eq!(
        first.pipeline(&["MULTI", "GET a", "SELECT 15", "GET c", "EXEC", "GET b", "SELECT 0"])[4..],
        ["1 OK 16", "3", "OK"]
    );

    last.tell("BLPOP x y 0");
    wait_for_blocked(&mut first, 1);
    assert_eq!(first.say("RPUSH y elsewhere"), "1");
    let master = cluster.shard(0)[0];
    cluster.operate(&["failover", "mymaster"]).success();
    assert_ne!(cluster.shard(0)[0], master);
    assert_eq!(first.pipeline(&["GET a", "SELECT 15", "RPUSH y here"]), ["1", "OK", "1"]);
    assert_eq!(last.hear(), "y here");
    assert_eq!(last.pipeline(&["FLUSHDB", "DBSIZE", "RESET", "DBSIZE"]), ["OK", "0", "RESET", "2"]);
}
