//! What members and sentinels tell each other, besides the topology, and its protobuf forms.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use skerry_protocol::{
    Address, Epoch, Incarnation, Member, NodeId, Offset, SlotRange, Topology, Version,
};

use super::Event;
use super::wire::{decode_all, encode_all, parse, parse_all, proto, render_all, required};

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

impl From<&NodeReport> for proto::NodeReport {
    fn from(report: &NodeReport) -> Self {
        Self {
            member: Some((&report.member).into()),
            epoch: report.epoch.0,
            log_epoch: report.log_epoch.0,
            offset: report.offset.0,
            keys: report.keys,
            priority: report.priority,
            is_persistent: report.is_persistent,
            transfer: report.transfer.map(Into::into),
        }
    }
}

impl TryFrom<proto::NodeReport> for NodeReport {
    type Error = tonic::Status;

    fn try_from(report: proto::NodeReport) -> tonic::Result<Self> {
        Ok(Self {
            member: required(report.member, "member")?,
            epoch: Epoch(report.epoch),
            log_epoch: Epoch(report.log_epoch),
            offset: Offset(report.offset),
            keys: report.keys,
            priority: report.priority,
            is_persistent: report.is_persistent,
            transfer: report.transfer.map(TryInto::try_into).transpose()?,
        })
    }
}

impl From<Exposure> for proto::Exposure {
    fn from(Exposure { address, external }: Exposure) -> Self {
        Self { address: address.into(), external: external.map(String::from) }
    }
}

impl TryFrom<proto::Exposure> for Exposure {
    type Error = tonic::Status;

    fn try_from(proto::Exposure { address, external }: proto::Exposure) -> tonic::Result<Self> {
        Ok(Self {
            address: parse(&address)?,
            external: external.as_deref().map(parse).transpose()?,
        })
    }
}

impl From<&Registration> for proto::Registration {
    fn from(registration: &Registration) -> Self {
        Self {
            member: Some((&registration.member).into()),
            address: registration.address.to_string(),
            external: registration.external.clone().map(String::from),
            replaces: registration.replaces.map(String::from),
            inherits: render_all(&registration.inherits),
        }
    }
}

impl TryFrom<proto::Registration> for Registration {
    type Error = tonic::Status;

    fn try_from(registration: proto::Registration) -> tonic::Result<Self> {
        Ok(Self {
            member: required(registration.member, "member")?,
            address: parse(&registration.address)?,
            external: registration.external.as_deref().map(parse).transpose()?,
            replaces: registration.replaces.as_deref().map(parse).transpose()?,
            inherits: parse_all(&registration.inherits)?,
        })
    }
}

impl From<&FailoverRequest> for proto::FailoverRequest {
    fn from(request: &FailoverRequest) -> Self {
        Self {
            shard: request.shard.clone(),
            epoch: request.epoch.0,
            successor: request.successor.map(String::from),
            force: request.force,
        }
    }
}

impl TryFrom<proto::FailoverRequest> for FailoverRequest {
    type Error = tonic::Status;

    fn try_from(request: proto::FailoverRequest) -> tonic::Result<Self> {
        Ok(Self {
            shard: request.shard,
            epoch: Epoch(request.epoch),
            successor: request.successor.as_deref().map(parse).transpose()?,
            force: request.force,
        })
    }
}

impl From<&InSyncChange> for proto::InSyncChange {
    fn from(change: &InSyncChange) -> Self {
        Self {
            master: Some((&change.master).into()),
            epoch: change.epoch.0,
            version: change.version.0,
            members: encode_all(&change.members),
        }
    }
}

impl TryFrom<proto::InSyncChange> for InSyncChange {
    type Error = tonic::Status;

    fn try_from(change: proto::InSyncChange) -> tonic::Result<Self> {
        Ok(Self {
            master: required(change.master, "master")?,
            epoch: Epoch(change.epoch),
            version: Version(change.version),
            members: decode_all(change.members)?,
        })
    }
}

impl From<&ShardPlan> for proto::ShardPlan {
    fn from(plan: &ShardPlan) -> Self {
        Self {
            name: plan.name.clone(),
            slots: encode_all(&plan.slots),
            master: plan.master.to_string(),
            replicas: render_all(&plan.replicas),
        }
    }
}

impl TryFrom<proto::ShardPlan> for ShardPlan {
    type Error = tonic::Status;

    fn try_from(plan: proto::ShardPlan) -> tonic::Result<Self> {
        Ok(Self {
            name: plan.name,
            slots: decode_all(plan.slots)?,
            master: parse(&plan.master)?,
            replicas: parse_all(&plan.replicas)?,
        })
    }
}

impl From<View> for proto::View {
    fn from(view: View) -> Self {
        Self {
            topology: Some((&view.topology).into()),
            leader: view.leader,
            reports: encode_all(view.reports.values()),
            waiting: view.waiting,
            events: encode_all(view.events),
        }
    }
}

impl TryFrom<proto::View> for View {
    type Error = tonic::Status;

    fn try_from(view: proto::View) -> tonic::Result<Self> {
        let reports: Vec<NodeReport> = decode_all(view.reports)?;
        Ok(Self {
            topology: required(view.topology, "topology")?,
            leader: view.leader,
            reports: reports.into_iter().map(|report| (report.member.node, report)).collect(),
            waiting: view.waiting,
            events: decode_all(view.events)?,
        })
    }
}
