//! The sentinels' Raft group, as one ordered log. The network and pauses make it slow, lossy or
//! unavailable, but it never goes back on what it has committed.

use std::rc::Rc;
use std::time::Duration;

use skerry_net::cluster::{AttemptOutcome, MigrationChange};
use skerry_protocol::{ClusterId, Migration, MigrationState, Topology};
use skerry_sentinel::rules::change::{Change, Outcome, apply};

use crate::env::{Env, ms};
use crate::message::{Host, Message, Timer};
use crate::moves;
use crate::sabotage::Sabotage;

/// Stands for followers reconnecting, and being sent the latest topology.
const REFRESH_PERIOD: Duration = ms(300);

pub(crate) struct Raft {
    pub(crate) topology: Rc<Topology>,
    followers: Vec<Host>,
    /// The proposals that have changed a shard or a migration, other than registrations.
    past: Vec<Change>,
}

impl Raft {
    pub(crate) fn new(env: &mut Env, followers: Vec<Host>) -> Raft {
        let mut raft = Raft { topology: Rc::default(), followers, past: Vec::new() };
        raft.commit(env, Change::Found { cluster: ClusterId::default(), sentinels: Vec::new() });
        env.timer(Host::Raft, 0, REFRESH_PERIOD, Timer::Tick);
        raft
    }

    pub(crate) fn handle(&mut self, env: &mut Env, from: Host, message: Message) {
        if let Message::Propose(change) = message {
            if !self.commit(env, change) {
                env.send(Host::Raft, from, Message::Topology(self.topology.clone()));
            }
        } else if let Message::Timer(..) = message {
            env.timer(Host::Raft, 0, REFRESH_PERIOD, Timer::Tick);
            self.publish(env);
        }
    }

    /// Returns whether the change has had an effect.
    pub(crate) fn commit(&mut self, env: &mut Env, mut change: Change) -> bool {
        if let Change::InSync(change) = &mut change
            && let Some(shard) = self.topology.shard_of(change.master.node)
            && env.is(Sabotage::IgnoreSetVersion)
        {
            change.version = shard.in_sync_version;
        }
        if let Change::Migration(MigrationChange::End(attempt, _)) = &mut change
            && env.is(Sabotage::IgnoreAttemptNumber)
        {
            let mut attempts = self.topology.migrations.iter().map(|it| it.attempt);
            *attempt = attempts.rfind(|it| it.migration == attempt.migration).unwrap_or(*attempt);
        }
        let mut topology = Topology::clone(&self.topology);
        let is_applied = apply(&mut topology, &change) == Ok(Outcome::Applied);
        situation(&change, is_applied, &topology).inspect(|situation| env.reach(situation));
        if is_applied {
            if env.moves_slots {
                self.follow_migrations(env, &change, &mut topology);
            }
            env.note(format_args!("Raft commits version {}: {change}", topology.version));
            let shards = topology.shards.iter().filter(|it| !self.topology.shards.contains(it));
            for shard in shards.filter(|_| env.trace.is_some()).collect::<Vec<_>>() {
                let set: Vec<_> = shard.in_sync.iter().map(ToString::to_string).collect();
                let (name, epoch, master) = (&shard.name, shard.epoch, shard.master);
                env.note(format_args!("{name}: epoch {epoch}, master {master}, in sync {set:?}"));
            }
            let is_notable =
                topology.shards != self.topology.shards || matches!(change, Change::Migration(_));
            if is_notable && !matches!(change, Change::Register(_)) {
                self.past.push(change);
            }
            self.topology = Rc::new(topology);
            self.publish(env);
        }
        is_applied
    }

    /// A copy of an old proposal arrives, however late.
    pub(crate) fn repeat(&self, env: &mut Env) {
        if let Some(change) = env.rng.choice(&self.past) {
            env.send(Host::Sentinel(0), Host::Raft, Message::Propose(change.clone()));
        }
    }

    fn follow_migrations(&self, env: &mut Env, change: &Change, next: &mut Topology) {
        if let Change::Init(_) = change {
            moves::drop_other_slots(next);
        }
        for (old, new) in self.topology.migrations.iter().zip(&mut next.migrations) {
            match old.state {
                MigrationState::Queued => env.reach("a queued migration"),
                MigrationState::Running if old.epochs != new.epochs => {
                    let is_source = old.epochs[0] != new.epochs[0];
                    env.reach(if is_source {
                        "a source's failover"
                    } else {
                        "a target's failover"
                    });
                    if env.is(Sabotage::KeepAttemptAcrossEpochs) {
                        new.attempt = old.attempt;
                    }
                }
                _ => {}
            }
        }
    }

    fn publish(&self, env: &mut Env) {
        for &follower in &self.followers {
            env.send(Host::Raft, follower, Message::Topology(self.topology.clone()));
        }
    }
}

fn situation(change: &Change, is_applied: bool, topology: &Topology) -> Option<&'static str> {
    Some(match (change, is_applied) {
        (Change::Promote(_), true) => "a promotion",
        (Change::Promote(_), false) => "a late promotion",
        (Change::HandOver(_), true) => "a handover",
        (Change::Recover(_), true) => "a recovery from suspects",
        (Change::Replace { .. }, true) => "a replaced node",
        (Change::InSync(change), true) if change.members.len() == 1 => "a master left alone",
        (Change::InSync(_), false) => "a late change of the set",
        (Change::Register(it), true)
            if topology.shards.iter().any(|shard| shard.in_sync.contains(&it.member)) =>
        {
            "an inherited place"
        }
        (Change::Migration(MigrationChange::Cancel(_)), true) => "a cancelled migration",
        (Change::Migration(MigrationChange::End(attempt, outcome)), _) => {
            let is_done =
                |it: &Migration| it.attempt == *attempt && it.state == MigrationState::Done;
            match (outcome, is_applied) {
                (AttemptOutcome::Moved, true) if attempt.number > 1 => "a move at a later attempt",
                (AttemptOutcome::Moved, true) => "a move",
                (AttemptOutcome::Moved, false) if topology.migrations.iter().any(is_done) => {
                    "a repeated change of owner"
                }
                (AttemptOutcome::Moved, false) => "an overtaken change of owner",
                (AttemptOutcome::Retry(_), true) => "a failed attempt",
                (AttemptOutcome::GiveUp(_), true) => "a target without room",
                _ => return None,
            }
        }
        _ => return None,
    })
}
