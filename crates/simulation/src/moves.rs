//! The operator who starts and cancels migrations, and the promises about who owns a slot.

use std::time::Duration;

use skerry_net::cluster::{MigrationChange, Move};
use skerry_protocol::{Shard, Slot, SlotRange, SlotSet, Topology};
use skerry_sentinel::rules::change::Change;

use crate::checks::{Broken, Violation};
use crate::env::{Env, ms};
use crate::message::{Host, Message, Timer};
use crate::node::{Node, Stance};
use crate::world::World;

const OPERATOR_PERIOD: Duration = ms(500);
const MAX_UNFINISHED: usize = 2;

/// The only slots of a cluster that moves them, since sets of thousands would take most of the
/// time. Each of up to three shards begins with some.
pub(crate) fn slots() -> Vec<Slot> {
    SlotRange::divide(3).map(|range| range.first).collect()
}

pub(crate) fn drop_other_slots(topology: &mut Topology) {
    for shard in &mut topology.shards {
        let kept = slots().into_iter().filter(|&slot| owns(shard, slot));
        shard.slots = kept.map(|slot| SlotRange { first: slot, last: slot }).collect();
    }
}

/// Starts or cancels a migration, and comes back later.
pub(crate) fn operate(env: &mut Env, topology: &Topology) {
    let delay = env.up_to(OPERATOR_PERIOD);
    env.timer(Host::Operator, 0, delay, Timer::Tick);
    let unfinished = Vec::from_iter(topology.migrations.iter().filter(|it| !it.is_over()));
    let is_free = |slot: &Slot| unfinished.iter().all(|it| !it.slots.contains(*slot));
    let free = Vec::from_iter(slots().into_iter().filter(is_free));
    let change = match (env.rng.choice(&unfinished), env.rng.choice(&free)) {
        (Some(it), _) if env.chance(0.25) => MigrationChange::Cancel(vec![it.attempt.migration]),
        (_, Some(&slot)) if unfinished.len() < MAX_UNFINISHED => {
            let from = topology.owner(slot).expect("every slot has an owner");
            let others = Vec::from_iter(topology.shards.iter().filter(|it| it.name != from.name));
            let to = others[env.rng.usize(..others.len())].name.clone();
            let slots = free.iter().copied().filter(|&it| owns(from, it));
            let slots = SlotSet::from_iter(slots.filter(|&it| it == slot || env.chance(0.3)));
            let moves = vec![Move { slots, from: from.name.clone(), to }];
            MigrationChange::Start { first: topology.next_migration(), moves }
        }
        _ => return,
    };
    env.send(Host::Operator, Host::Raft, Message::Propose(Change::Migration(change)));
}

fn owns(shard: &Shard, slot: Slot) -> bool {
    shard.slots.iter().any(|range| range.contains(slot))
}

impl World {
    /// After a change of topology: each slot is in one shard, and every master agrees.
    pub(crate) fn check_owners(&mut self) -> Result<(), Violation> {
        let shards = &self.raft.topology.shards;
        for &slot in self.workload.slots.iter().filter(|_| !shards.is_empty()) {
            let owners = Vec::from_iter((0..shards.len()).filter(|&it| owns(&shards[it], slot)));
            let [owner] = owners[..] else {
                let broken = if owners.is_empty() { Broken::NoOwner } else { Broken::TwoOwners };
                return Err(Violation { broken, detail: format!("shards {owners:?} own {slot}") });
            };
            self.workload.ledger.note_owner(slot, owner);
        }
        (0..self.nodes.len()).try_for_each(|node| self.check_master(node))
    }

    /// However late its news is, a shard's master serves no slot that Raft has given away, and
    /// turns away no client of one that Raft has given to it. Deposed masters are judged by their
    /// replies alone.
    pub(crate) fn check_master(&self, index: usize) -> Result<(), Violation> {
        let (node, shard) =
            (&self.nodes[index], self.raft.topology.shards.get(self.shard_of(index)));
        let Some(shard) = shard.filter(|it| node.leads(it)) else { return Ok(()) };
        for &slot in &self.workload.slots {
            let stance = node.stance(slot);
            let broken = match (stance, owns(shard, slot)) {
                (Stance::Serves, false) => Broken::TwoOwners,
                (Stance::Redirects, true) => Broken::NoOwner,
                _ => continue,
            };
            let detail = format!("Node({index}) {stance:?} {slot}, and has {:?}", shard.slots);
            return Err(Violation { broken, detail });
        }
        Ok(())
    }

    pub(crate) fn have_migrations_ended(&self) -> bool {
        self.raft.topology.migrations.iter().all(|it| it.is_over())
            && self.nodes.iter().all(Node::is_settled)
    }
}
