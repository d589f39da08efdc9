//! What members and sentinels tell each other, besides the topology.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use skerry_protocol::{
    Address, Epoch, Incarnation, Member, NodeId, Offset, SlotRange, Topology, Version,
};

use super::Event;

/// A node's account of itself, sent as its heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct NodeReport {
    pub member: Member,
    /// The newest epoch that it has acted on, or 0 if it has no role yet.
    pub epoch: Epoch,
    /// The epoch in which its log ends, or 0 if it has never held a shard's log.
    pub log_epoch: Epoch,
    pub offset: Offset,
    pub keys: u64,
    /// Its `replica-priority`: the lowest is promoted first, but 0 never.
    pub priority: u32,
    /// Whether it has an append-only file.
    pub is_persistent: bool,
    /// Set while it is the source of a migration.
    pub transfer: Option<super::Transfer>,
}

/// Makes `member` the current run of its node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub member: Member,
    pub address: Address,
    /// Where it is reached from outside its network.
    pub external: Option<Address>,
    /// The run that the sender found on record. Incarnations have no order, so this is what keeps
    /// a dead run's delayed request from displacing its successor.
    pub replaces: Option<Incarnation>,
    /// Earlier runs whose logs it holds whole, and whose place in the in-sync set it may keep.
    pub inherits: Vec<Incarnation>,
}

/// Where the sentinel at `address` is reached from outside its network, if anywhere.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exposure {
    pub address: Address,
    pub external: Option<Address>,
}

/// Asks that a shard's `epoch` end. Asking again is safe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FailoverRequest {
    pub shard: String,
    pub epoch: Epoch,
    pub successor: Option<NodeId>,
    /// Accept a loss if the master is down and no node is in sync.
    pub force: bool,
}

/// Replaces a shard's in-sync set, if `master`, `epoch` and `version` are all still current.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InSyncChange {
    pub master: Member,
    pub epoch: Epoch,
    /// The version of the set being replaced.
    pub version: Version,
    /// The whole new set, the master included.
    pub members: BTreeSet<Member>,
}

/// A shard to be made from registered nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardPlan {
    pub name: String,
    pub slots: Vec<SlotRange>,
    pub master: NodeId,
    pub replicas: Vec<NodeId>,
}

/// The cluster as the leader sees it or, with no leader, as the best-informed sentinel does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Status {
    pub topology: Topology,
    pub sentinels: Vec<SentinelStatus>,
    /// The last report from each node's current run, if that has been heard from.
    pub reports: BTreeMap<NodeId, NodeReport>,
    /// By shard name, why each shard that has lost its master has no new one yet.
    pub waiting: BTreeMap<String, String>,
    /// The latest events, oldest first.
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SentinelStatus {
    pub address: Address,
    /// Whether it answered, as a working member of the group.
    pub reachable: bool,
    pub leader: bool,
}

/// One sentinel's part of a [`Status`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    pub topology: Topology,
    pub leader: bool,
    pub reports: BTreeMap<NodeId, NodeReport>,
    pub waiting: BTreeMap<String, String>,
    pub events: Vec<Event>,
}
