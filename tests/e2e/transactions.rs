//! Transactions on the nodes of a cluster.

use crate::harness::{Client, Cluster, Signal, assert_contains, wait_until};

fn transact(client: &mut Client, commands: &[&str]) -> String {
    assert_eq!(client.call(&["MULTI"]), "+OK\r\n");
    for command in commands {
        client.call(&command.split(' ').collect::<Vec<_>>());
    }
    client.call(&["EXEC"])
}

#[test]
fn a_transaction_keeps_to_one_slot_of_its_node() {
    let cluster = Cluster::start(&["--shards", "2"]);
    // `b` and `c` are in two slots of the first shard, and `a` is on the second.
    let mut client = Client::connect(cluster.shard(0)[0]);

    assert_contains(&transact(&mut client, &["INCR b", "INCR c"]), "-CROSSSLOT");
    assert_contains(&transact(&mut client, &["INCR b", "INCR a"]), "-EXECABORT");
    assert_eq!(transact(&mut client, &["INCR b", "INCR {b}2"]), "*2\r\n:1\r\n:1\r\n");
}

#[test]
fn every_type_written_in_a_transaction_survives_its_master() {
    let cluster = Cluster::start(&["--shards", "1"]);
    let [master, replica] = cluster.shard(0).try_into().unwrap();
    let writes = [
        "RPUSH {t}list a b",
        "SADD {t}set a b c",
        "SPOP {t}set 2",
        "HSETEX {t}hash EX 1000 FIELDS 1 a b",
        "ZADD {t}zset 1.5 a",
        "XADD {t}stream * a b",
        "BF.ADD {t}bloom a",
    ];
    let reads = [
        "LRANGE {t}list 0 -1",
        "SMEMBERS {t}set",
        "HPEXPIRETIME {t}hash FIELDS 1 a",
        "ZSCORE {t}zset a",
        "XRANGE {t}stream - +",
        "BF.EXISTS {t}bloom a",
    ];
    let mut client = Client::connect(master);
    assert!(!transact(&mut client, &writes).contains("\n-"));
    let expected = transact(&mut client, &reads);
    assert!(expected.starts_with("*6\r\n*2\r\n"), "{expected}");

    cluster.signal(master, Signal::KILL);
    let mut client = Client::connect(replica);
    wait_until("the replica is promoted", || client.info("role") == "master");
    assert_eq!(transact(&mut client, &reads), expected);
}
