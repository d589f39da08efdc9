//! Which shard has each slot, as of one topology.

use std::collections::BTreeMap;

use skerry_protocol::{Slot, SlotSet, Topology, Version};

/// Shards are numbered in order of name, which is the order in which they are locked.
#[derive(Debug, Default)]
pub struct Routes {
    pub(super) version: Version,
    /// Of those that have slots.
    names: Vec<String>,
    /// By slot. Empty until there is a topology.
    owners: Vec<Option<u16>>,
    assigned: SlotSet,
}

/// A shard's number.
pub(crate) type Shard = usize;

impl Routes {
    pub fn of(topology: &Topology) -> Routes {
        let shards = Routes::numbered(topology);
        let mut owners = vec![None; Slot::COUNT];
        for (shard, number) in shards.iter().zip(0..) {
            let slots = shard.slots.iter().flat_map(|range| range.slots());
            slots.for_each(|slot| owners[slot.index()] = Some(number));
        }
        let names = shards.iter().map(|shard| shard.name.clone()).collect();
        let ranges = shards.iter().flat_map(|shard| &shard.slots);
        let assigned = ranges.flat_map(|range| range.slots()).collect();
        Routes { version: topology.version, names, owners, assigned }
    }

    /// The shards that have slots, each at the index that is its number.
    pub(crate) fn numbered(topology: &Topology) -> Vec<&skerry_protocol::Shard> {
        let mut shards = Vec::from_iter(topology.shards.iter().filter(|it| !it.slots.is_empty()));
        shards.sort_by_key(|shard| &shard.name);
        shards
    }

    #[inline]
    pub(crate) fn owner(&self, slot: Slot) -> Option<Shard> {
        self.owners.get(slot.index()).copied().flatten().map(Shard::from)
    }

    /// `None` if some slot has no shard.
    pub(super) fn group(
        &self,
        slots: impl Iterator<Item = Slot>,
    ) -> Option<BTreeMap<Shard, Vec<Slot>>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for slot in slots {
            groups.entry(self.owner(slot)?).or_default().push(slot);
        }
        Some(groups)
    }

    pub(super) fn name(&self, shard: Shard) -> &str {
        &self.names[shard]
    }

    pub(super) fn shards(&self) -> std::ops::Range<Shard> {
        0..self.names.len()
    }

    pub(crate) fn assigned_slots(&self) -> &SlotSet {
        &self.assigned
    }
}
