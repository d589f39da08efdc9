//! What sentinels decide, as plain functions of state, event and time.
//!
//! Evidence flows one way. A [`detector`] turns a node's heartbeats into a verdict, [`evidence`]
//! gathers the verdicts of all sentinels, [`failover`] turns those into proposals, and [`change`]
//! says what a committed proposal does. Only that last step is trusted with safety: it checks each
//! proposal against the topology as it is by then, however stale the evidence behind it was.

pub mod change;
pub mod detector;
pub(crate) mod election;
pub mod evidence;
pub mod failover;
#[cfg(test)]
pub(crate) mod fixtures;
pub(crate) mod group;
pub mod manual;
mod migration;
mod plan;
mod roster;

use skerry_protocol::{Member, NodeId, Topology};

/// Names a sentinel for as long as its data folder lives. It is the sentinel's id in Raft.
pub type SentinelId = u64;

/// The run of `node` that registered last.
pub fn current_run(topology: &Topology, node: NodeId) -> Option<Member> {
    topology.nodes.get(&node).map(|known| Member { node, incarnation: known.incarnation })
}

/// A spare node that answers at the address of one that is down: the same seat, on a new disk.
fn heir_of(topology: &Topology, node: NodeId) -> Option<NodeId> {
    let gone = topology.nodes.get(&node).filter(|known| known.down)?;
    let mut there = topology.nodes.iter().filter(|(_, it)| !it.down && it.address == gone.address);
    there.find(|&(&id, _)| topology.shard_of(id).is_none()).map(|(&id, _)| id)
}

/// Whether a later run has taken over `member`'s node.
fn is_superseded(topology: &Topology, member: Member) -> bool {
    current_run(topology, member.node) != Some(member)
}

/// Fails with the text of the first fault whose condition holds.
fn first_of<const N: usize>(faults: [(bool, String); N]) -> Result<(), String> {
    faults.into_iter().find(|fault| fault.0).map_or(Ok(()), |fault| Err(fault.1))
}
