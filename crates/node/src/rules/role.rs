//! What the topology asks of one run of a node.

use skerry_protocol::{Epoch, Member, Shard, SlotSet, Tenure, Topology};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role<'a> {
    Master(&'a Shard),
    Replica(&'a Shard),
    /// It serves no data.
    None,
}

impl Role<'_> {
    pub fn of(me: Member, topology: &Topology) -> Role<'_> {
        let is_current =
            topology.nodes.get(&me.node).is_some_and(|n| n.incarnation == me.incarnation);
        match topology.shard_of(me.node).filter(|_| is_current) {
            Some(shard) if shard.master == me => Role::Master(shard),
            // Otherwise the master is an earlier run of this node, and the shard needs a new epoch.
            Some(shard) if shard.master.node != me.node => Role::Replica(shard),
            _ => Role::None,
        }
    }

    /// Whether this run is the master of `replica` in the `epoch` that its acknowledgements name.
    pub fn feeds(self, replica: Member, epoch: Epoch) -> bool {
        matches!(self, Role::Master(it) if it.epoch == epoch && it.replicas.contains(&replica.node))
    }
}

/// What the master of `shard` must log, if its log's `tenure` is out of date. An import that is no
/// longer under way has either become owned by now, or never will.
pub fn next_tenure(tenure: Option<&Tenure>, shard: &Shard, is_importing: bool) -> Option<Tenure> {
    let owned = SlotSet::new(&shard.slots);
    let is_current = |it: &Tenure| it.owned == owned && (is_importing || it.importing.is_empty());
    (!tenure.is_some_and(is_current)).then(|| Tenure { owned, importing: SlotSet::default() })
}
