//! What has happened in a cluster, as the sentinels record it.

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use serde::de::{IntoDeserializer, value};
use serde::{Deserialize, Serialize};
use skerry_protocol::{Address, Epoch};

use super::wire::{parse, proto};

/// Displays as a sentence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// Counts from 1 without gaps, and is the same on every sentinel.
    pub number: u64,
    /// When the leader proposed the change, by its own clock.
    pub unix_ms: u64,
    pub kind: EventKind,
    /// The node or sentinel that it happened to. After a change of master, the new one.
    pub address: Option<Address>,
    pub shard: Option<String>,
    /// The shard's epoch afterwards.
    pub epoch: Option<Epoch>,
    /// Where the shard's master was before.
    pub master: Option<Address>,
    /// Of a migration: which it is, and why it failed or began again.
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EventKind {
    Founded,
    SentinelAdded,
    SentinelRemoved,
    ShardCreated,
    MasterDown,
    MasterBack,
    MasterRestarted,
    NodeRegistered,
    /// These three are about a replica, or a node in no shard.
    NodeDown,
    NodeBack,
    NodeRestarted,
    /// A node has taken the seat of the one that had its address.
    NodeReplaced,
    /// A replica is up and holds every acknowledged write.
    InSync,
    /// A replica no longer does, though it has not been found down.
    OutOfSync,
    /// A replica has succeeded a master that was gone.
    Promoted,
    HandedOver,
    Forced,
    Recovered,
    StartedAfresh,
    ReplicaAdded,
    NodeRemoved,
    ShardRemoved,
    MigrationStarted,
    /// An attempt was given up, and another has begun.
    MigrationRetried,
    MigrationDone,
    MigrationCancelled,
    MigrationFailed,
}

impl EventKind {
    /// Whether it gives a shard a master, and so begins an epoch.
    pub fn is_succession(self) -> bool {
        use EventKind::*;
        matches!(self, Promoted | HandedOver | Forced | Recovered | StartedAfresh)
    }
}

/// This machine's clock, in the unit of [`Event::unix_ms`].
pub fn unix_ms_now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use EventKind::*;

        let at = self.address.as_ref().map(Address::to_string).unwrap_or_default();
        let shard = self.shard.as_deref().unwrap_or_default();
        let place = match self.kind {
            MasterDown | MasterBack | MasterRestarted => format!("master of {shard}"),
            _ if self.shard.is_some() => format!("replica in {shard}"),
            _ => "in no shard".to_owned(),
        };
        let epoch = self.epoch.unwrap_or(Epoch(0));
        let detail = self.detail.as_deref().unwrap_or_default();
        match self.kind {
            Founded => write!(f, "founded the cluster"),
            SentinelAdded => write!(f, "sentinel {at} has joined"),
            SentinelRemoved => write!(f, "sentinel {at} has left"),
            ShardCreated => write!(f, "created {shard}, with {at} as its master"),
            ShardRemoved => write!(f, "removed {shard}"),
            ReplicaAdded => write!(f, "added {at} to {shard}, as a replica"),
            NodeRemoved => write!(f, "removed {at}"),
            MigrationStarted => write!(f, "started {detail}"),
            MigrationRetried => write!(f, "retrying {detail}"),
            MigrationDone => write!(f, "finished {detail}"),
            MigrationCancelled => write!(f, "cancelled {detail}"),
            MigrationFailed => write!(f, "gave up {detail}"),
            NodeRegistered => write!(f, "{at} has registered"),
            MasterDown | NodeDown => write!(f, "{at} ({place}) is down"),
            MasterBack | NodeBack => write!(f, "{at} ({place}) is back"),
            MasterRestarted | NodeRestarted => write!(f, "{at} ({place}) has restarted"),
            NodeReplaced => write!(f, "the new node at {at} takes the seat of the old"),
            InSync => write!(f, "{at} ({place}) is in sync"),
            OutOfSync => write!(f, "{at} ({place}) is no longer in sync"),
            Promoted => write!(f, "promoted {at} to master of {shard}, in epoch {epoch}"),
            HandedOver => write!(f, "{shard} was handed over to {at}, in epoch {epoch}"),
            Forced => write!(
                f,
                "{at} was forced on {shard} as its master, in epoch {epoch}: \
                 writes may have been lost"
            ),
            Recovered => write!(f, "{shard} goes on from the log of {at}, in epoch {epoch}"),
            StartedAfresh => write!(
                f,
                "{shard} lost its data when all of its copies restarted: \
                 it starts empty on {at}, in epoch {epoch}"
            ),
        }
    }
}

/// As in JSON: `master-down`.
impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for EventKind {
    type Err = value::Error;

    fn from_str(name: &str) -> Result<EventKind, value::Error> {
        EventKind::deserialize(name.into_deserializer())
    }
}

impl From<Event> for proto::Event {
    fn from(event: Event) -> Self {
        Self {
            number: event.number,
            unix_ms: event.unix_ms,
            kind: event.kind.to_string(),
            address: event.address.map(String::from),
            shard: event.shard,
            epoch: event.epoch.map(|epoch| epoch.0),
            master: event.master.map(String::from),
            detail: event.detail,
        }
    }
}

impl TryFrom<proto::Event> for Event {
    type Error = tonic::Status;

    fn try_from(event: proto::Event) -> tonic::Result<Self> {
        Ok(Self {
            number: event.number,
            unix_ms: event.unix_ms,
            kind: parse(&event.kind)?,
            address: event.address.as_deref().map(parse).transpose()?,
            shard: event.shard,
            epoch: event.epoch.map(Epoch),
            master: event.master.as_deref().map(parse).transpose()?,
            detail: event.detail,
        })
    }
}
