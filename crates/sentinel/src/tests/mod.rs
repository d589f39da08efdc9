//! Three real sentinels, over real sockets, with pretend nodes.

mod group;
mod harness;

use std::thread;

use futures_util::future::join_all;
use openraft::storage::RaftLogReader;
use skerry_net::cluster::{Error, InSyncChange, Sentinels, ShardPlan};
use skerry_protocol::{ClusterId, Epoch, Incarnation, Member, NodeId, Version};
use tokio::sync::oneshot;

use self::harness::{Group, Node, eventually, followed, trust};
use crate::raft::{ENTRIES_PER_SNAPSHOT, SNAPSHOT_CHUNK_BYTES, Store};

#[tokio::test]
async fn sentinels_found_one_cluster_that_any_of_them_leads_to() {
    let group = Group::founded().await;
    let cluster = group.until(|_| true).await.topology.cluster;
    for address in group.addresses() {
        let (client, topology) = Sentinels::discover(&address, &trust().dialer).await.unwrap();
        assert_eq!((topology.cluster, topology.sentinels), (cluster, group.addresses()));
        client.status().await.unwrap();
    }
}

#[tokio::test]
async fn a_member_of_another_cluster_is_refused_with_the_reason() {
    let (group, node) = (Group::founded().await, Node::new());
    let stranger =
        Sentinels::new(&group.addresses(), Some(ClusterId([0xab; 20])), &trust().dialer).unwrap();
    let error = stranger.register(node.registration()).await.unwrap_err();
    assert!(matches!(&error, Error::ForeignCluster(why) if why.contains("abababab")), "{error}");
}

#[tokio::test]
async fn shards_are_made_only_once() {
    let group = Group::founded().await;
    let [(master, _replica)] = group.shards().await;
    let master = master.member().node;
    let plan = ShardPlan { name: "again".into(), slots: vec![], master, replicas: vec![] };
    let error = group.client.init(vec![plan]).await.unwrap_err();
    assert!(matches!(&error, Error::Refused(why) if why.contains("already has")), "{error}");
}

#[tokio::test]
async fn killed_masters_are_replaced_where_that_is_safe_and_status_explains_the_rest() {
    let group = Group::founded().await;
    let mut shards = group.shards::<3>().await;
    group.put_in_sync(&shards[1].1).await;
    group.put_in_sync(&shards[2].1).await;
    shards.iter_mut().for_each(|(master, _)| master.kill());

    followed(&group.client, |t| (1..3).all(|i| t.shards[i].master == shards[i].1.member())).await;
    let awaited = format!("waiting for {}", shards[0].0.address());
    let status =
        group.until(|s| s.waiting.get("shard-1").is_some_and(|w| w.contains(&awaited))).await;
    assert_eq!(status.topology.shards[0].master, shards[0].0.member());
    assert_eq!(status.waiting.len(), 1);
}

#[tokio::test]
async fn a_frozen_master_is_replaced_and_wakes_as_a_replica() {
    let group = Group::founded().await;
    let [(master, replica)] = group.shards().await;
    group.put_in_sync(&replica).await;
    let (old_master, report) = (master.member(), master.report.clone());
    let (thaw, thawed) = oneshot::channel::<()>();
    thread::spawn(move || {
        let _frozen = report.lock();
        let _ = thawed.blocking_recv();
    });

    followed(&group.client, |t| t.shards[0].master == replica.member() && !t.is_up(old_master))
        .await;
    drop(thaw);
    let topology =
        followed(&group.client, |t| t.shards[0].epoch > Epoch(1) && t.is_up(old_master)).await;
    assert_eq!(topology.shards[0].replicas, [old_master.node].into());
}

#[tokio::test]
async fn another_node_at_the_same_address_does_not_keep_a_master_alive() {
    let group = Group::founded().await;
    let [(master, replica)] = group.shards().await;
    group.put_in_sync(&replica).await;
    master.report.lock().member.node = NodeId::random();
    followed(&group.client, |t| t.shards[0].master == replica.member()).await;
}

#[tokio::test]
async fn a_master_is_replaced_when_the_leader_dies_with_it() {
    let mut group = Group::founded().await;
    let [(mut master, replica)] = group.shards().await;
    group.put_in_sync(&replica).await;
    let leader = group.leader().await;
    group.kill(leader);
    master.kill();

    followed(&group.client, |t| t.shards[0].master == replica.member()).await;
    assert!(!group.until(|_| true).await.sentinels[leader].reachable);
}

#[tokio::test]
async fn a_lone_sentinel_gives_a_status_but_claims_no_lead() {
    let mut group = Group::founded().await;
    let leader = group.leader().await;
    (0..3).filter(|&index| index != leader).for_each(|index| group.kill(index));
    let status = group.until(|status| status.sentinels.iter().all(|s| !s.leader)).await;
    assert!(status.sentinels[leader].reachable);
}

#[tokio::test]
async fn a_restarted_cluster_keeps_its_shards_and_starts_them_empty() {
    let mut group = Group::founded().await;
    let [(mut master, mut replica)] = group.shards().await;
    group.put_in_sync(&replica).await;
    let before = group.until(|_| true).await.topology;

    (0..3).for_each(|index| group.kill(index));
    master.restart();
    replica.restart();
    (0..3).for_each(|index| group.start(index));
    replica.register(&group).await;
    master.register(&group).await;

    let after =
        followed(&group.client, |t| t.shards.iter().any(|s| s.master == master.member())).await;
    assert_eq!((after.cluster, &after.shards[0].slots), (before.cluster, &before.shards[0].slots));
    assert_eq!(after.shards[0].in_sync, [master.member()].into());
}

#[tokio::test]
async fn an_empty_master_waits_for_the_last_copy_to_be_given_up() {
    let group = Group::founded().await;
    let [(mut master, mut replica)] = group.shards().await;
    replica.report.lock().keys = 42;
    master.restart();
    master.register(&group).await;
    group.until(|status| status.waiting.values().any(|why| why.contains("42 keys"))).await;

    replica.restart();
    replica.register(&group).await;
    followed(&group.client, |t| t.shards[0].master == master.member()).await;
}

#[tokio::test]
async fn a_sentinel_that_missed_purged_entries_catches_up_from_a_snapshot_in_chunks() {
    let mut group = Group::founded().await;
    let absent = (group.leader().await + 1) % 3;
    group.kill(absent);
    let node = Node::new();
    node.register(&group).await;
    let name = "n".repeat(SNAPSHOT_CHUNK_BYTES);
    let plan = ShardPlan { name, slots: vec![], master: node.member().node, replicas: vec![] };
    group.client.init(vec![plan]).await.unwrap();
    // A change that is ignored still takes an entry.
    let master = Member { node: NodeId([1; 20]), incarnation: Incarnation([1; 20]) };
    let filler = InSyncChange { master, epoch: Epoch(1), version: Version(1), members: [].into() };
    for _ in 0..ENTRIES_PER_SNAPSHOT / 32 + 2 {
        let send = async || group.client.change_in_sync(filler.clone()).await;
        join_all((0..32).map(|_| eventually(send))).await;
    }

    let has_shard = async |address| {
        eventually(async || match Sentinels::discover(address, &trust().dialer).await {
            Ok((_, topology)) if topology.shard_of(node.member().node).is_some() => Ok(()),
            other => Err(other.err()),
        })
        .await
    };
    let address = &group.addresses()[absent];
    group.start(absent);
    has_shard(address).await;

    // So does a newcomer, for which the log's beginning is gone too.
    group.wipe(absent);
    group.start(absent);
    group.whole().await;
    has_shard(address).await;
    group.kill(absent);
    let (mut store, _) = Store::open(group.folders[absent].path()).unwrap();
    assert!(store.try_get_log_entries(..1).await.unwrap().is_empty());
}
