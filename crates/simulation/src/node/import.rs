//! The target's end of a migration. It mirrors `migration::import`.

use std::rc::Rc;
use std::time::Duration;

use skerry_protocol::{Attempt, SlotSet, Tenure};

use super::master::Waiter;
use super::process::Process;
use crate::env::{Env, ms};
use crate::message::{Host, Message, Record, Refusal, Timer, Transfer};
use crate::sabotage::Sabotage;

const NEWS_TIMEOUT: Duration = ms(2000);
/// The chance that there is no memory for a batch of writes.
const NO_ROOM: f64 = 0.01;

impl Process {
    pub(super) fn import(&mut self, env: &mut Env, source: Host, attempt: Attempt, it: Transfer) {
        match it {
            Transfer::Begin => {
                self.callers.push((attempt, source));
                self.after(env, NEWS_TIMEOUT, Timer::NoNews(attempt));
                self.admit_callers(env);
            }
            _ if self.moving.import != Some((attempt, Some(source))) => {
                self.answer_source(env, source, attempt, Err(Refusal::Closed));
            }
            Transfer::Writes(_) if env.chance(NO_ROOM) => {
                // The link ends, but the import stays until the attempt is over.
                self.moving.import = Some((attempt, None));
                self.answer_source(env, source, attempt, Err(Refusal::NoRoom));
            }
            Transfer::Writes(writes) => {
                writes.into_iter().for_each(|(slot, id)| self.append(env, Record::Write(slot, id)));
            }
            Transfer::CatchUp => self.answer_source(env, source, attempt, Ok(())),
            Transfer::Seal => {
                if !env.is(Sabotage::SkipTargetHold) {
                    let migration = self.topology.running(attempt).expect("it is importing");
                    self.moving.hold = Some((attempt, migration.slots.clone()));
                }
                if env.is(Sabotage::SealUncommitted) {
                    return self.answer_source(env, source, attempt, Ok(()));
                }
                self.waiting.push_back((self.end(), Waiter::Sealed(source, attempt)));
            }
        }
    }

    /// Begins the imports that this node has now heard of from the sentinels too.
    pub(super) fn admit_callers(&mut self, env: &mut Env) {
        let topology = self.topology.clone();
        for (attempt, source) in std::mem::take(&mut self.callers) {
            let Some(migration) = topology.running(attempt) else {
                self.callers.push((attempt, source));
                continue;
            };
            let shard = topology.shard(&migration.to).expect("shards stay");
            if shard.master != self.me || self.moving.import.is_some_and(|it| it.0 == attempt) {
                self.answer_source(env, source, attempt, Err(Refusal::Closed));
                continue;
            }
            self.moving.import = Some((attempt, Some(source)));
            let (owned, importing) = (SlotSet::new(&shard.slots), migration.slots.clone());
            self.append(env, Record::Tenure(Rc::new(Tenure { owned, importing })));
            self.answer_source(env, source, attempt, Ok(()));
        }
    }

    pub(super) fn turn_away_caller(&mut self, env: &mut Env, attempt: Attempt) {
        if let Some(at) = self.callers.iter().position(|it| it.0 == attempt) {
            let (_, source) = self.callers.remove(at);
            self.answer_source(env, source, attempt, Err(Refusal::Closed));
        }
    }

    pub(super) fn answer_source(
        &self,
        env: &mut Env,
        source: Host,
        attempt: Attempt,
        answer: Result<(), Refusal>,
    ) {
        env.stream(self.host, source, Message::Imported(attempt, answer));
    }
}
