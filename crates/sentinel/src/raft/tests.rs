//! The store keeps openraft's contract, and keeps it across a crash.

use std::fs;

use futures_util::stream;
use openraft::storage::{
    IOFlushed, RaftLogReader, RaftLogStorage, RaftSnapshotBuilder, RaftStateMachine,
};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{EntryPayload, StorageError};
use redb::Durability;
use skerry_protocol::{ClusterId, Version};
use tempfile::{TempDir, tempdir};

use super::store::{FILE, FORMAT, Record};
use super::*;
use crate::rules::change::Change;
use crate::rules::fixtures::{A, B, found, registration};

struct InNewFolder;

impl StoreBuilder<Types, Store, StateMachine, TempDir> for InNewFolder {
    async fn build(&self) -> Result<(TempDir, Store, StateMachine), StorageError<Types>> {
        let (folder, store, _) = new_store();
        Ok((folder, store.clone(), StateMachine::open(store).unwrap().0))
    }
}

fn new_store() -> (TempDir, Store, Identity) {
    let folder = tempdir().unwrap();
    let (store, identity) = Store::open(folder.path()).unwrap();
    (folder, store, identity)
}

/// Opens a copy of the file as it is now, while still open: what a killed process leaves.
fn after_crash(folder: &TempDir) -> (TempDir, Store, Identity) {
    let copy = tempdir().unwrap();
    fs::copy(folder.path().join(FILE), copy.path().join(FILE)).unwrap();
    let (store, identity) = Store::open(copy.path()).unwrap();
    (copy, store, identity)
}

fn log_id(index: u64) -> LogIdOf<Types> {
    openraft::testing::log_id::<Types>(1, 1, index)
}

fn entry(index: u64, change: Change) -> EntryOf<Types> {
    EntryOf::<Types> {
        log_id: log_id(index),
        payload: EntryPayload::Normal(Proposal { change, unix_ms: index }),
    }
}

async fn apply(machine: &mut StateMachine, index: u64, change: Change) {
    machine.apply(stream::iter([Ok((entry(index, change), None))])).await.unwrap();
}

#[tokio::test]
async fn the_store_passes_the_openraft_suite() {
    Suite::test_all(InNewFolder).await.unwrap();
}

#[tokio::test]
async fn a_sentinel_keeps_its_id_and_its_first_cluster() {
    let (folder, store, first) = new_store();
    let cluster = ClusterId([1; 20]);
    assert_eq!(store.join(cluster).await.unwrap(), cluster);
    assert_eq!(store.join(ClusterId([2; 20])).await.unwrap(), cluster);
    assert_eq!(after_crash(&folder).2, Identity { id: first.id, run: 2, cluster: Some(cluster) });
    assert_ne!(new_store().2.id, first.id);
}

#[tokio::test]
async fn each_write_to_the_log_survives_a_crash() {
    let (folder, mut store, _) = new_store();
    let surviving_indexes = async || {
        let (_copy, mut store, _) = after_crash(&folder);
        let entries = store.try_get_log_entries(..).await.unwrap();
        entries.iter().map(|entry| entry.log_id.index).collect::<Vec<_>>()
    };

    let vote = VoteOf::<Types>::new(3, 7);
    store.save_vote(&vote).await.unwrap();
    assert_eq!(after_crash(&folder).1.read_vote().await.unwrap(), Some(vote));

    store.append((0..4).map(|index| entry(index, found())), IOFlushed::noop()).await.unwrap();
    assert_eq!(surviving_indexes().await, [0, 1, 2, 3]);
    store.truncate_after(Some(log_id(2))).await.unwrap();
    assert_eq!(surviving_indexes().await, [0, 1, 2]);
    store.purge(log_id(2)).await.unwrap();
    assert!(surviving_indexes().await.is_empty());
    assert_eq!(after_crash(&folder).1.get_log_state().await.unwrap().last_log_id, Some(log_id(2)));
}

#[tokio::test]
async fn a_start_resumes_from_the_newest_snapshot_even_if_an_older_finished_later() {
    let (folder, store, _) = new_store();
    let (mut machine, _) = StateMachine::open(store).unwrap();
    apply(&mut machine, 1, found()).await;
    let mut slow = machine.get_snapshot_builder().await;
    apply(&mut machine, 2, registration(A, None)).await;
    machine.get_snapshot_builder().await.build_snapshot().await.unwrap();
    slow.build_snapshot().await.unwrap();
    apply(&mut machine, 3, registration(B, None)).await;

    let (_copy, store, _) = after_crash(&folder);
    let (mut machine, topology) = StateMachine::open(store).unwrap();
    assert_eq!(machine.applied_state().await.unwrap().0, Some(log_id(2)));
    let topology = topology.borrow().clone().unwrap();
    assert_eq!((topology.version, topology.is_up(A)), (Version(2), true));
    let history = machine.history().borrow().clone();
    assert_eq!(Vec::from_iter(history.after(0).map(|event| event.unix_ms)), [1, 2]);
}

#[tokio::test]
async fn a_file_that_cannot_be_understood_is_refused_and_named() {
    let (folder, store, _) = new_store();
    let refusal = || format!("{:#}", Store::open(folder.path()).err().unwrap());
    store.write(Durability::Immediate, |t| Record::Format.put(t, &(FORMAT + 1))).await.unwrap();
    drop(store);
    assert!(refusal().contains("sentinel.redb: it is in format 2"), "{}", refusal());

    fs::write(folder.path().join(FILE), "not a database").unwrap();
    assert!(refusal().contains("sentinel.redb: "), "{}", refusal());
}
