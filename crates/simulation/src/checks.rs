//! The promises, each checked by itself. Those about data rest only on what clients have seen.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use skerry_protocol::{Shard, Slot, Version};

use crate::message::{Reply, Request, RequestId};
use crate::world::World;

const MAX_REDIRECTS: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Broken {
    /// A write that a reply has shown is gone.
    LostWrite,
    /// A deposed master has missed what its successor had already shown.
    StaleRead,
    DoubleWrite,
    TwoOwners,
    NoOwner,
    /// A replica has served a slot that had left it, or had not all arrived.
    MissingKeys,
    NoRecovery,
}

#[derive(Debug)]
pub(crate) struct Violation {
    pub(crate) broken: Broken,
    pub(crate) detail: String,
}

#[derive(Default)]
pub(crate) struct Ledger {
    keys: BTreeMap<Slot, Seen>,
    requests: Vec<Begun>,
    /// How much of a slot's list had been seen when a shard first came to own it.
    arrivals: BTreeMap<(Slot, usize), usize>,
}

/// The longest list that any reply has shown of a key.
#[derive(Default)]
struct Seen {
    list: Vec<RequestId>,
    reign: Version,
    /// When the latest write that has been acknowledged was begun.
    last_write: Duration,
}

struct Begun {
    at: Duration,
    /// How much of the list had been seen by then, and in which reign.
    floor: usize,
    reign: Version,
    redirects: u8,
}

impl Ledger {
    pub(crate) fn begin(&mut self, slot: Slot, at: Duration) -> RequestId {
        let seen = self.keys.entry(slot).or_default();
        self.requests.push(Begun { at, floor: seen.list.len(), reign: seen.reign, redirects: 0 });
        self.requests.len() - 1
    }

    pub(crate) fn may_redirect(&mut self, request: Request) -> bool {
        let redirects = &mut self.requests[request.id].redirects;
        *redirects += 1;
        *redirects <= MAX_REDIRECTS
    }

    pub(crate) fn check(&mut self, reply: &Reply) -> Result<(), Violation> {
        let Reply { request, list, reign } = reply;
        let (seen, begun) =
            (self.keys.entry(request.slot).or_default(), &self.requests[request.id]);
        let verdicts = [
            (Broken::StaleRead, is_stale(reply, begun)),
            (Broken::LostWrite, has_lost_write(list, seen, begun)),
            (Broken::DoubleWrite, has_double_write(list, seen)),
        ];
        if let Some((broken, _)) = verdicts.into_iter().find(|&(_, is_broken)| is_broken) {
            let (earlier, floor) = (&seen.list, begun.floor);
            let detail = format!(
                "{request:?} got {list:?}\nOthers got {earlier:?}, and {floor} of those before it began"
            );
            return Err(Violation { broken, detail });
        }
        if list.len() > seen.list.len() {
            (seen.list, seen.reign) = (list.clone(), *reign);
        }
        if request.is_write {
            seen.last_write = seen.last_write.max(begun.at);
        }
        Ok(())
    }

    pub(crate) fn note_owner(&mut self, slot: Slot, shard: usize) {
        let seen = self.keys.get(&slot).map_or(0, |it| it.list.len());
        self.arrivals.entry((slot, shard)).or_insert(seen);
    }

    /// A replica may be any distance behind, but never has less than its shard was given. Returns
    /// whether the slot has come from another shard.
    pub(crate) fn check_replica(
        &self,
        shard: usize,
        slot: Slot,
        list: &[RequestId],
    ) -> Result<bool, Violation> {
        match self.arrivals.get(&(slot, shard)) {
            Some(&given) if list.len() >= given.max(1) => Ok(given > 0),
            given => {
                let detail = format!("a replica has {list:?} in {slot}, of {given:?} at first");
                Err(Violation { broken: Broken::MissingKeys, detail })
            }
        }
    }

    fn has_written_since(&self, slot: Slot, time: Duration) -> bool {
        self.keys.get(&slot).is_some_and(|seen| seen.last_write > time)
    }
}

fn is_stale(reply: &Reply, begun: &Begun) -> bool {
    !reply.request.is_write && reply.list.len() < begun.floor && reply.reign < begun.reign
}

fn has_lost_write(list: &[RequestId], seen: &Seen, begun: &Begun) -> bool {
    list.len() < begun.floor || list.iter().zip(&seen.list).any(|(now, then)| now != then)
}

fn has_double_write(list: &[RequestId], seen: &Seen) -> bool {
    list.len() > seen.list.len() && list.iter().collect::<BTreeSet<_>>().len() < list.len()
}

impl World {
    /// Whether the shard's master knows that it is, and every machine's run is in the set.
    pub(crate) fn is_whole(&self, shard: usize) -> bool {
        let mut nodes = self.machines[shard].clone().map(|index| &self.nodes[index]);
        let (topology, shard) = (&self.raft.topology, &self.raft.topology.shards[shard]);
        nodes.clone().any(|node| node.leads(shard))
            && shard.in_sync.len() == nodes.len()
            && nodes.all(|it| it.member().is_some() && topology.is_in_sync(shard, it.id))
            && shard.in_sync.iter().all(|&member| self.is_alive(member))
    }

    /// Whether it is whole, and has taken a write to each of its keys since `calm`.
    pub(crate) fn has_recovered(&self, shard: usize, calm: Duration) -> bool {
        let topology = &self.raft.topology;
        let is_ours = |slot: &&Slot| topology.owner(**slot) == Some(&topology.shards[shard]);
        let mut slots = self.workload.slots.iter().filter(is_ours);
        self.is_whole(shard) && slots.all(|&it| self.workload.ledger.has_written_since(it, calm))
    }

    /// Rule 10. The leader gives a reason, and it is true that no copy is known to be complete: the
    /// disk of one member of the set has been wiped, and no other has kept its place.
    pub(crate) fn must_wait(&self, shard: &Shard) -> bool {
        self.sentinels.iter().any(|it| it.is_leader && it.waiting.contains_key(&shard.name))
            && shard.in_sync.iter().any(|member| self.faults.wiped.contains(&member.node))
            && !shard.in_sync.iter().any(|&member| self.is_alive(member))
    }
}
