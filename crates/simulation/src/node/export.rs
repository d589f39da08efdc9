//! The source's end of a migration. It mirrors `migration::export`.

use std::time::Duration;

use skerry_net::cluster::{AttemptOutcome, MigrationChange};
use skerry_protocol::{Attempt, Migration, Offset, Slot};
use skerry_sentinel::rules::change::Change;

use super::master::Waiter;
use super::process::Process;
use crate::env::{Env, ms};
use crate::message::{Host, Message, Record, Refusal, RequestId, Timer, Transfer};
use crate::sabotage::Sabotage;

const HELD_PATIENCE: Duration = ms(1000);
const PAUSE_STEP: Duration = ms(100);
const LONGEST_PAUSE: Duration = ms(5000);
/// The longest between two parts of a snapshot.
const PART_TIME: Duration = ms(150);

pub(super) struct Export {
    pub(super) migration: Migration,
    target: Option<Host>,
    /// How much of the log the snapshot and the tail cover.
    read: usize,
    stage: Stage,
}

enum Stage {
    Pausing,
    AwaitingTarget,
    Calling,
    /// With what is left to send. A list goes in several parts, as a large key does.
    Snapshot(Vec<(Slot, RequestId)>),
    CatchingUp,
    Sealing,
    Committing,
    Ending(AttemptOutcome),
}

impl Process {
    pub(super) fn begin_export(&mut self, env: &mut Env, migration: &Migration) {
        let (attempt, migration) = (migration.attempt, migration.clone());
        self.moving.export =
            Some(Export { migration, target: None, read: 0, stage: Stage::Pausing });
        let pause = LONGEST_PAUSE.min(PAUSE_STEP * (attempt.number - 1));
        self.after(env, pause, Timer::Export(attempt));
    }

    pub(super) fn call_target(&mut self, env: &mut Env) {
        let Some(export @ Export { stage: Stage::AwaitingTarget, .. }) = &mut self.moving.export
        else {
            return;
        };
        let master = self.topology.shard(&export.migration.to).expect("shards stay").master;
        if self.topology.is_up(master) {
            (export.target, export.stage) =
                (Some(Host::of(master, &self.topology)), Stage::Calling);
            export.send(env, self.host, Transfer::Begin);
        }
    }

    /// A pause is over, or the next part of the snapshot is ready.
    pub(super) fn continue_export(&mut self, env: &mut Env, attempt: Attempt) {
        let Some(export) = current(&mut self.moving.export, attempt) else { return };
        match &mut export.stage {
            Stage::Pausing => {
                export.stage = Stage::AwaitingTarget;
                self.call_target(env);
            }
            Stage::Snapshot(left) if left.is_empty() => {
                export.stage = Stage::CatchingUp;
                export.forward(env, self.host, &self.log, Transfer::CatchUp);
            }
            Stage::Snapshot(left) => {
                let part = left.drain(..env.rng.usize(1..=left.len())).collect();
                export.send(env, self.host, Transfer::Writes(part));
                let delay = env.any_scale(PART_TIME);
                self.after(env, delay, Timer::Export(attempt));
            }
            _ => {}
        }
    }

    pub(super) fn hear_target(
        &mut self,
        env: &mut Env,
        attempt: Attempt,
        answer: Result<(), Refusal>,
    ) {
        let Some(export) = current(&mut self.moving.export, attempt) else { return };
        match (&export.stage, answer) {
            (Stage::Committing | Stage::Ending(_), _) => {}
            (_, Err(Refusal::NoRoom)) => self.fail(env, AttemptOutcome::GiveUp("no room".into())),
            (_, Err(Refusal::Closed)) => self.fail(env, AttemptOutcome::Retry("no link".into())),
            (Stage::Calling, Ok(())) => {
                let slots = self.keys.slots().filter(|&it| export.migration.slots.contains(it));
                let writes =
                    slots.flat_map(|it| self.keys.list(it).into_iter().map(move |id| (it, id)));
                (export.stage, export.read) = (Stage::Snapshot(writes.collect()), self.log.len());
                self.continue_export(env, attempt);
            }
            (Stage::CatchingUp, Ok(())) if env.chance(0.3) => {
                export.forward(env, self.host, &self.log, Transfer::CatchUp);
            }
            (Stage::CatchingUp, Ok(())) => {
                export.stage = Stage::Sealing;
                export.forward(env, self.host, &self.log, Transfer::Seal);
                if !env.is(Sabotage::SkipSourceHold) {
                    self.moving.hold = Some((attempt, export.migration.slots.clone()));
                }
                // Safety must not depend on how long it waits.
                let patience =
                    if env.chance(0.2) { env.any_scale(HELD_PATIENCE) } else { HELD_PATIENCE };
                self.after(env, patience, Timer::HeldTooLong(attempt));
            }
            (Stage::Sealing, Ok(())) => {
                export.stage = Stage::Committing;
                if env.is(Sabotage::SkipSourceCommit) {
                    return self.finish_export(env, attempt);
                }
                let end = Offset(export.read as u64);
                self.waiting.push_back((end, Waiter::Exported(attempt)));
            }
            (Stage::Pausing | Stage::AwaitingTarget | Stage::Snapshot(_), Ok(())) => {}
        }
    }

    /// All that was logged before the hold is committed.
    pub(super) fn finish_export(&mut self, env: &mut Env, attempt: Attempt) {
        if let Some(Export { stage: stage @ Stage::Committing, .. }) =
            current(&mut self.moving.export, attempt)
        {
            *stage = Stage::Ending(AttemptOutcome::Moved);
            self.propose_end(env);
        }
    }

    pub(super) fn lose_patience(&mut self, env: &mut Env, attempt: Attempt) {
        match current(&mut self.moving.export, attempt).map(|it| &it.stage) {
            Some(Stage::Sealing | Stage::Committing) => {
                env.reach("a hold that is given up");
                self.fail(env, AttemptOutcome::Retry("too slow".into()));
            }
            Some(Stage::Ending(AttemptOutcome::Moved)) => {
                env.reach("a hold that outlasts its patience");
                if env.is(Sabotage::ReleaseHoldUndecided) {
                    self.moving.hold = None;
                }
            }
            _ => {}
        }
    }

    pub(super) fn reset_export_link(&mut self, env: &mut Env) {
        if let Some(Export { migration, target: Some(target), .. }) = &self.moving.export {
            let refusal = Message::Imported(migration.attempt, Err(Refusal::Closed));
            env.stream(*target, self.host, refusal);
        }
    }

    pub(super) fn propose_end(&self, env: &mut Env) {
        if let Some(Export { migration, stage: Stage::Ending(outcome), .. }) = &self.moving.export {
            let end = MigrationChange::End(migration.attempt, outcome.clone());
            env.send(self.host, Host::Raft, Message::Propose(Change::Migration(end)));
        }
    }

    /// The change of owner was never asked for, so it cannot happen.
    fn fail(&mut self, env: &mut Env, outcome: AttemptOutcome) {
        self.moving.export.as_mut().expect("it is exporting").stage = Stage::Ending(outcome);
        self.moving.hold = None;
        self.release_held(env);
        self.propose_end(env);
    }
}

impl Export {
    /// Sends the slots' writes from the rest of the log, and then `question`.
    fn forward(&mut self, env: &mut Env, host: Host, log: &[Record], question: Transfer) {
        let unread = &log[std::mem::replace(&mut self.read, log.len())..];
        let writes = Vec::from_iter(unread.iter().filter_map(|record| match *record {
            Record::Write(slot, id) if self.migration.slots.contains(slot) => Some((slot, id)),
            _ => None,
        }));
        if !writes.is_empty() && !env.is(Sabotage::SkipTail) {
            env.reach("writes after the snapshot");
            self.send(env, host, Transfer::Writes(writes));
        }
        self.send(env, host, question);
    }

    fn send(&self, env: &mut Env, host: Host, transfer: Transfer) {
        let target = self.target.expect("it has called the target");
        env.stream(host, target, Message::Export(self.migration.attempt, transfer));
    }
}

fn current(export: &mut Option<Export>, attempt: Attempt) -> Option<&mut Export> {
    export.as_mut().filter(|it| it.migration.attempt == attempt)
}
