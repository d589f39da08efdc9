//! The `redis` crate works against a cluster unchanged.

use redis::cluster::cluster_pipe;
use redis::{Commands, ProtocolVersion};

use crate::harness::{Client, Cluster};

#[test]
fn a_cluster_client_reaches_every_shard_in_both_protocols() {
    let cluster = Cluster::start(&[]);
    let keys: Vec<_> = (0..100).map(|number| format!("key:{number}")).collect();
    for (round, protocol) in [(1, ProtocolVersion::RESP2), (2, ProtocolVersion::RESP3)] {
        let mut connection = cluster.connect(protocol);
        let mut reads = cluster_pipe();
        for key in &keys {
            assert_eq!(connection.incr(key, 1), Ok(round));
            reads.get(key);
        }
        assert_eq!(reads.query(&mut connection), Ok(vec![round; keys.len()]));
        assert_eq!(connection.get("absent"), Ok(None::<String>));
        assert_eq!(redis::cmd("DBSIZE").query(&mut connection), Ok(keys.len()));
    }
    for shard in 0..3 {
        assert_ne!(Client::connect(cluster.shard(shard)[0]).call(&["DBSIZE"]), ":0\r\n");
    }
}

#[test]
fn a_node_sends_clients_to_the_owner_of_a_slot() {
    let cluster = Cluster::start(&[]);
    let (first, third) = (cluster.shard(0), cluster.shard(2));
    let moved = format!("-MOVED 12182 127.0.0.1:{}\r\n", third[0]);
    for stranger in [first[0], third[1]] {
        assert_eq!(Client::connect(stranger).call(&["SET", "foo", "1"]), moved);
    }

    let mut owner = Client::connect(third[0]);
    assert_eq!(owner.call(&["MSET", "foo", "1", "{foo}.twin", "2"]), "+OK\r\n");
    assert_eq!(
        owner.call(&["MGET", "foo", "a"]),
        "-CROSSSLOT Keys in request don't hash to the same slot\r\n"
    );
}
