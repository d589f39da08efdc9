//! What sentinels decide, as plain functions of state, event and time.
//!
//! Evidence flows one way. A [`detector`] turns a node's heartbeats into a verdict, [`evidence`]
//! gathers the verdicts of all sentinels, [`failover`] turns those into proposals, and [`change`]
//! says what a committed proposal does. Only that last step is trusted with safety: it checks each
//! proposal against the topology as it is by then, however stale the evidence behind it was.

pub(crate) mod change;
pub(crate) mod detector;
pub(crate) mod election;
pub(crate) mod evidence;
pub(crate) mod failover;
#[cfg(test)]
pub(crate) mod fixtures;
mod plan;

use skerry_protocol::{Member, NodeId, Topology};

/// Names a sentinel for as long as its data folder lives. It is the sentinel's id in Raft.
pub(crate) type SentinelId = u64;

/// The run of `node` that registered last.
pub(crate) fn current_run(topology: &Topology, node: NodeId) -> Option<Member> {
    topology.nodes.get(&node).map(|known| Member { node, incarnation: known.incarnation })
}

/// Whether a later run has taken over `member`'s node, so that all it held is gone.
fn is_superseded(topology: &Topology, member: Member) -> bool {
    current_run(topology, member.node) != Some(member)
}
