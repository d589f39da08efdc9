//! Which shard has each slot, as of one topology.

use skerry_protocol::{Slot, SlotRange, Topology, Version};

/// Shards are numbered in order of name, which is the order in which they are locked.
#[derive(Debug, Default)]
pub struct Routes {
    pub(super) version: Version,
    /// Of those that have slots.
    names: Vec<String>,
    owners: Vec<Option<u16>>,
}

/// A shard's number.
pub(super) type Shard = usize;

impl Routes {
    pub fn of(topology: &Topology) -> Routes {
        let mut shards = Vec::from_iter(topology.shards.iter().filter(|it| !it.slots.is_empty()));
        shards.sort_unstable_by_key(|shard| &shard.name);
        let mut owners = vec![None; Slot::COUNT];
        for (shard, number) in shards.iter().zip(0..) {
            let slots = shard.slots.iter().flat_map(|range| range.slots());
            slots.for_each(|slot| owners[slot.index()] = Some(number));
        }
        let names = shards.iter().map(|shard| shard.name.clone()).collect();
        Routes { version: topology.version, names, owners }
    }

    pub(super) fn owner(&self, slot: Slot) -> Option<Shard> {
        self.owners.get(slot.index()).copied().flatten().map(Shard::from)
    }

    pub(super) fn name(&self, shard: Shard) -> &str {
        &self.names[shard]
    }

    pub(super) fn shards(&self) -> std::ops::Range<Shard> {
        0..self.names.len()
    }

    pub(super) fn assigned_slots(&self) -> impl Iterator<Item = Slot> {
        SlotRange::ALL.slots().filter(|&slot| self.owner(slot).is_some())
    }
}
