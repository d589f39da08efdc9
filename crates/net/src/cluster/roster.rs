//! Changes to which nodes and shards a cluster has, and their protobuf forms.

use serde::{Deserialize, Serialize};
use skerry_protocol::{Member, NodeId};
use tonic::{Result, Status};

use super::wire::proto::roster_change::{Addition, Change};
use super::wire::{decode_all, encode_all, malformed, parse, proto};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RosterChange {
    /// Seats runs that the sender has found empty. With a `master` they are a new shard, which has
    /// no slots.
    Add { shard: String, master: Option<Member>, replicas: Vec<Member> },
    /// A replica, or a node in no shard.
    RemoveNode(NodeId),
    /// A shard that has no slots, with its nodes. A name may be used again, and a node's id cannot.
    RemoveShardOf(NodeId),
}

impl From<RosterChange> for proto::RosterChange {
    fn from(change: RosterChange) -> Self {
        let change = match change {
            RosterChange::Add { shard, master, replicas } => Change::Add(Addition {
                shard,
                master: master.as_ref().map(Into::into),
                replicas: encode_all(&replicas),
            }),
            RosterChange::RemoveNode(node) => Change::RemoveNode(node.to_string()),
            RosterChange::RemoveShardOf(node) => Change::RemoveShardOf(node.to_string()),
        };
        Self { change: Some(change) }
    }
}

impl TryFrom<proto::RosterChange> for RosterChange {
    type Error = Status;

    fn try_from(message: proto::RosterChange) -> Result<Self> {
        Ok(match message.change.ok_or_else(|| malformed("it has no change"))? {
            Change::Add(Addition { shard, master, replicas }) => Self::Add {
                shard,
                master: master.map(TryInto::try_into).transpose()?,
                replicas: decode_all(replicas)?,
            },
            Change::RemoveNode(node) => Self::RemoveNode(parse(&node)?),
            Change::RemoveShardOf(node) => Self::RemoveShardOf(parse(&node)?),
        })
    }
}
