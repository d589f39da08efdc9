//! In redirect mode, the proxy is a fixed address at which cluster clients learn the topology.

use redis::cluster::ClusterClientBuilder;
use redis::{Commands, ProtocolVersion};

use super::{Proxy, UPSETS};
use crate::harness::{Client, Cluster, address, assert_contains, wait_until};

#[test]
fn it_describes_the_cluster_and_names_the_owner_of_each_key() {
    let cluster = Cluster::start(&["--shards", "2"]);
    let proxy = Proxy::start(&cluster, &["--mode", "redirect"]);
    let (mut client, mut node) = (proxy.client(), cluster.master_of("b"));
    assert_contains(&client.say("HELLO 2"), "mode cluster");
    assert_eq!(client.info("cluster_enabled"), "1");
    assert_eq!(client.say("CLUSTER KEYSLOT b"), "3300");
    assert_contains(&client.say("CLUSTER INFO"), "cluster_state:ok");
    assert_eq!(client.call(&["CLUSTER", "SLOTS"]), node.call(&["CLUSTER", "SLOTS"]));
    assert_contains(&client.say("CLUSTER SHARDS"), "slots 0 8191 nodes");

    let (id, nodes) = (client.say("CLUSTER MYID"), client.say("CLUSTER NODES"));
    assert_eq!(nodes.lines().count(), 5, "{nodes}");
    let myself = nodes.lines().find(|line| line.contains("myself")).expect(&nodes);
    assert!(myself.starts_with(&format!("{id} {}@", address(proxy.port))), "{myself}");
    assert!(myself.ends_with(" connected"), "it has no slots: {myself}");

    for protocol in [ProtocolVersion::RESP2, ProtocolVersion::RESP3] {
        let seeded = ClusterClientBuilder::new([format!("redis://{}", address(proxy.port))]);
        let mut connection =
            seeded.use_protocol(protocol).build().unwrap().get_connection().unwrap();
        for key in ["a", "b"] {
            assert_eq!(connection.set(key, key), Ok(()));
            assert_eq!(connection.get(key), Ok(key.to_owned()));
        }
    }
    assert_eq!(client.pipeline(&["PING", "DBSIZE"]), ["PONG", "2"]);

    let moved = || format!("-MOVED 3300 {}", address(cluster.shard(cluster.shard_of("b"))[0]));
    for line in ["GET b", "SET b changed", "BLPOP b 0", "WATCH b", "EVAL return(1) 1 b"] {
        assert_eq!(client.say(line), moved(), "{line}");
    }
    for upset in UPSETS {
        cluster.upset(upset, "b");
        wait_until("the new owner is named", || client.say("GET b") == moved());
    }
    assert_eq!(Client::connect(cluster.proxy()).say("GET b"), "b");
}
