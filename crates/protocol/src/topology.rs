//! Who is in a cluster, which shard owns each slot, and who leads each shard.
//!
//! Sentinels hold the topology in Raft. Nodes, proxies and the command line only ever read copies.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    Address, Attempt, Catalog, ClusterId, Epoch, Incarnation, Migration, MigrationState, NodeId,
    Slot, SlotRange, Version,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topology {
    pub cluster: ClusterId,
    /// Rises with every change.
    pub version: Version,
    /// The client address of each sentinel.
    pub sentinels: Vec<Address>,
    /// Every node that has registered, whether or not it belongs to a shard.
    pub nodes: BTreeMap<NodeId, Node>,
    pub shards: Vec<Shard>,
    /// Those that are under way and the latest that are over, oldest first.
    pub migrations: Vec<Migration>,
    /// By the address of a node or a sentinel, where it is reached from outside its network.
    pub external: BTreeMap<Address, Address>,
    /// The nodes that an operator has removed. One stays in its shard for as long as it is in the
    /// in-sync set, and can never join again.
    pub removed: BTreeSet<NodeId>,
    #[serde(default)]
    pub catalog: Catalog,
}

/// Where a client is, which decides the addresses that it is given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Side {
    /// On the members' own network.
    #[default]
    Inside,
    /// Beyond it, as the host of a container network is.
    Outside,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// The run that registered last.
    pub incarnation: Incarnation,
    /// Where clients and replicas reach it.
    pub address: Address,
    /// A quorum of sentinels cannot reach it.
    pub down: bool,
}

/// One run of one node. Roles that vouch for data go to a run, never to a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Member {
    pub node: NodeId,
    pub incarnation: Incarnation,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub name: String,
    pub slots: Vec<SlotRange>,
    pub epoch: Epoch,
    pub master: Member,
    /// The shard's other nodes, in sync or not.
    pub replicas: BTreeSet<NodeId>,
    /// The members that hold every acknowledged write. The master is one, or the run that has
    /// inherited its log.
    pub in_sync: BTreeSet<Member>,
    pub in_sync_version: Version,
}

impl Topology {
    /// Where a client on `side` reaches the member at `address`.
    pub fn address_from<'a>(&'a self, side: Side, address: &'a Address) -> &'a Address {
        self.external.get(address).filter(|_| side == Side::Outside).unwrap_or(address)
    }

    /// The topology with every address as a client on `side` needs it.
    pub fn seen_from(&self, side: Side) -> Cow<'_, Topology> {
        if side == Side::Inside {
            return Cow::Borrowed(self);
        }
        let mut seen = Topology { external: BTreeMap::new(), ..self.clone() };
        let nodes = seen.nodes.values_mut().map(|node| &mut node.address);
        for address in nodes.chain(&mut seen.sentinels) {
            *address = self.address_from(side, address).clone();
        }
        Cow::Owned(seen)
    }

    pub fn shard(&self, name: &str) -> Option<&Shard> {
        self.shards.iter().find(|shard| shard.name == name)
    }

    /// The shard that `node` belongs to, as master or as replica.
    pub fn shard_of(&self, node: NodeId) -> Option<&Shard> {
        self.shards.iter().find(|shard| shard.nodes().any(|id| id == node))
    }

    pub fn owner(&self, slot: Slot) -> Option<&Shard> {
        self.shards.iter().find(|shard| shard.slots.iter().any(|range| range.contains(slot)))
    }

    /// The migration of which `attempt` is the current one.
    pub fn running(&self, attempt: Attempt) -> Option<&Migration> {
        self.migrations
            .iter()
            .find(|it| it.attempt == attempt && it.state == MigrationState::Running)
    }

    pub fn next_migration(&self) -> u64 {
        self.migrations.last().map_or(1, |last| last.attempt.migration + 1)
    }

    /// Whether `member` is its node's current run, and not found down.
    pub fn is_up(&self, member: Member) -> bool {
        self.nodes.get(&member.node).is_some_and(|n| !n.down && n.incarnation == member.incarnation)
    }

    /// Whether `node` is up and holds every write that its shard has acknowledged.
    pub fn is_in_sync(&self, shard: &Shard, node: NodeId) -> bool {
        shard.in_sync.iter().any(|&member| member.node == node && self.is_up(member))
    }
}

impl Shard {
    /// The name of the one shard of a cluster whose nodes are not sharded.
    pub const UNSHARDED: &str = "mymaster";

    /// The master, then the replicas.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        std::iter::once(self.master.node).chain(self.replicas.iter().copied())
    }

    pub fn in_sync_replicas(&self) -> impl Iterator<Item = Member> {
        self.in_sync.iter().copied().filter(|&member| member != self.master)
    }

    pub fn slot_count(&self) -> usize {
        self.slots.iter().map(|range| range.slots().len()).sum()
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.8}/{:.4}", self.node, self.incarnation)
    }
}
