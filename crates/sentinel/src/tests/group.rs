//! Sentinels that lose their disks, their addresses or their peers.

use std::thread;

use openraft::storage::RaftLogReader;
use skerry_net::cluster::{Error, Sentinels};

use super::harness::{Group, Node, eventually, followed, trust};
use crate::SentinelSettings;
use crate::raft::Store;

#[tokio::test]
async fn each_sentinel_in_turn_loses_its_disk_and_rejoins_under_a_new_id() {
    let mut group = Group::founded().await;
    let [(mut master, replica)] = group.shards().await;
    group.put_in_sync(&replica).await;
    let cluster = group.whole().await.topology.cluster;
    for index in 0..3 {
        group.wipe(index);
        group.start(index);
        let topology = group.whole().await.topology;
        assert_eq!((topology.cluster, topology.sentinels), (cluster, group.addresses()));
    }

    // Two are a majority only if the old ids are gone, and the new ones vote and gossip.
    let leader = group.leader().await;
    group.kill(leader);
    master.kill();
    followed(&group.client, |t| t.shards[0].master == replica.member()).await;
}

#[tokio::test]
async fn two_empty_sentinels_neither_found_a_cluster_nor_make_a_majority() {
    let mut group = Group::founded().await;
    (0..2).for_each(|index| group.wipe(index));
    (0..2).for_each(|index| group.start(index));

    let error = group.client.register(Node::new().registration()).await.unwrap_err();
    assert!(matches!(error, Error::Unavailable(_)), "{error}");
    let error = Sentinels::discover(&group.addresses()[0], &trust().dialer).await.err().unwrap();
    assert!(error.to_string().ends_with("it has not joined a cluster yet"), "{error}");
}

#[tokio::test]
async fn a_removal_that_would_lose_the_majority_is_refused() {
    let mut group = Group::founded().await;
    let addresses = group.addresses();
    group.kill(2);
    let refusal = eventually(async || match group.client.remove_sentinel(&addresses[1]).await {
        Err(Error::Refused(why)) => Ok(why),
        other => Err(other),
    });
    assert!(refusal.await.ends_with(&format!("bring back or remove {}", addresses[2])));
    assert_eq!(group.until(|_| true).await.topology.sentinels, addresses);

    let topology = eventually(async || group.client.remove_sentinel(&addresses[2]).await).await;
    assert_eq!(topology.sentinels, addresses[..2]);
}

#[tokio::test]
async fn a_sentinel_that_is_cut_off_raises_no_term_to_come_back_with() {
    let mut group = Group::founded().await;
    let lone = (group.leader().await + 1) % 3;
    let vote = async |group: &Group| {
        Store::open(group.folders[lone].path()).unwrap().0.read_vote().await.unwrap().unwrap()
    };
    group.kill(lone);
    (0..3).for_each(|index| group.kill(index));
    let before = vote(&group).await;

    group.start(lone);
    // A change is given up on only after several elections could have been held.
    group.client.register(Node::new().registration()).await.unwrap_err();
    group.kill(lone);
    assert_eq!(vote(&group).await, before);
}

#[tokio::test]
async fn a_data_folder_does_not_move_without_the_group_and_is_left_whole() {
    let mut group = Group::founded().await;
    (0..3).for_each(|index| group.kill(index));
    let settings = SentinelSettings { dir: group.settings(0).dir, ..group.settings(1) };
    let run = thread::spawn(|| {
        crate::run_until(settings, trust(), Vec::new(), std::future::pending(), None)
    });
    let error = run.join().unwrap().unwrap_err().to_string();
    assert!(error.contains(&format!("the sentinel at {}", group.addresses()[0])), "{error}");

    (0..2).for_each(|index| group.start(index));
    group.leader().await;
}
