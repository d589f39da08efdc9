//! Reads go to replicas when that is asked for.

use super::{Proxy, number};
use crate::harness::{Client, Cluster, Signal, wait_until};

/// Whether a node serves any of a batch of reads.
#[track_caller]
fn reads_from(node: u16, client: &mut Client) -> bool {
    let mut node = Client::connect(node);
    let before = number(&node.info("keyspace_hits"));
    assert_eq!(client.pipeline(&["GET b", "MGET {b}none b", "STRLEN b"]), ["2", "nil 2", "1"]);
    number(&node.info("keyspace_hits")) > before
}

#[test]
fn reads_go_to_a_replica_on_request_and_to_the_master_when_there_is_none() {
    let cluster = Cluster::start(&["--shards", "2"]);
    let [master, replica] = cluster.shard(0).try_into().unwrap();
    let mut client = cluster.plain_client();
    assert_eq!(client.say("MSET a 1 b 2"), "OK");
    assert!(!reads_from(replica, &mut client));
    assert_eq!(client.say("READONLY"), "OK");
    wait_until("the replica is read", || reads_from(replica, &mut client));
    assert!(!reads_from(replica, &mut cluster.plain_client()));
    assert_eq!(client.say("READWRITE"), "OK");
    assert!(!reads_from(replica, &mut client));

    let proxy = Proxy::start(&cluster, &["--read-from", "replica"]);
    let mut client = proxy.client();
    wait_until("the replica is read", || reads_from(replica, &mut client));
    assert!(!reads_from(master, &mut client));
    assert_eq!(client.say("INCR {b}count"), "1");
    assert_eq!(client.pipeline(&["MULTI", "GET b", "INCR {b}count", "EXEC"])[3], "2 2");
    let mut insistent = proxy.client();
    assert_eq!(insistent.say("READWRITE"), "OK");
    assert!(!reads_from(replica, &mut insistent));

    cluster.signal(replica, Signal::KILL);
    assert!(reads_from(master, &mut client));
    cluster.wait_until_healthy();
    wait_until("the replica is read again", || {
        Client::ask(replica, &["PING"]).is_some() && reads_from(replica, &mut client)
    });

    cluster.migrate("3300", "shard-2");
    assert_eq!(client.say("GET b"), "2");
}
