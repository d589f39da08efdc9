//! What both ends of a migration share. It mirrors `migration::follow_topology`.

use std::rc::Rc;

use skerry_node::rules::{Role, next_tenure};
use skerry_protocol::{Attempt, Epoch, Slot, SlotRange, SlotSet};

use super::export::Export;
use super::process::Process;
use crate::env::Env;
use crate::message::{Host, PRELOADED, Record};
use crate::sabotage::Sabotage;

/// What a master is doing about migrations. It ends with the reign.
#[derive(Default)]
pub(super) struct Moving {
    pub(super) export: Option<Export>,
    /// With the source's master, until the link ends.
    pub(super) import: Option<(Attempt, Option<Host>)>,
    pub(super) hold: Option<(Attempt, SlotSet)>,
}

impl Moving {
    pub(super) fn holds(&self, slot: Slot) -> bool {
        self.hold.as_ref().is_some_and(|(_, slots)| slots.contains(slot))
    }
}

impl Process {
    pub(super) fn follow_topology(&mut self, env: &mut Env) {
        let topology = self.topology.clone();
        let Role::Master(shard) = Role::of(self.me, &topology) else { return };
        let is_over = |attempt| topology.running(attempt).is_none();
        self.moving.export.take_if(|it| is_over(it.migration.attempt));
        self.moving.import.take_if(|it| is_over(it.0));
        self.moving.hold.take_if(|it| is_over(it.0) && !env.is(Sabotage::KeepHoldAfterAttempt));

        if self.epoch == Epoch(1) && self.keys.tenure.is_none() {
            for slot in shard.slots.iter().copied().flat_map(SlotRange::slots) {
                self.append(env, Record::Write(slot, PRELOADED));
            }
        }
        let is_importing = self.moving.import.is_some();
        if let Some(tenure) = next_tenure(self.keys.tenure.as_deref(), shard, is_importing) {
            for slot in self.keys.hidden() {
                if !tenure.owned.contains(slot) {
                    env.reach("an abandoned import");
                } else if self.reign == topology.version {
                    env.reach("an import that a successor completes");
                }
            }
            self.reign = topology.version;
            self.append(env, Record::Tenure(Rc::new(tenure)));
        }

        let mut running = topology.migrations.iter().filter(|it| !is_over(it.attempt));
        match running.find(|it| it.from == shard.name) {
            Some(migration) if self.moving.export.is_none() => self.begin_export(env, migration),
            _ => self.call_target(env),
        }
    }

    /// Whether nothing is left of any migration, hidden keys and held requests included.
    pub(super) fn is_settled(&self) -> bool {
        matches!(self.moving, Moving { export: None, import: None, hold: None })
            && self.held.is_empty()
            && self.keys.slots().all(|slot| self.keys.owns(slot))
    }
}
