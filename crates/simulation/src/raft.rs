//! The sentinels' Raft group, as one ordered log. The network and pauses make it slow, lossy or
//! unavailable, but it never goes back on what it has committed.

use std::rc::Rc;
use std::time::Duration;

use skerry_protocol::{ClusterId, Topology};
use skerry_sentinel::rules::change::{Change, Outcome, apply};

use crate::env::{Env, ms};
use crate::message::{Host, Message, Timer};
use crate::sabotage::Sabotage;

/// Stands for followers reconnecting, and being sent the latest topology.
const REFRESH_PERIOD: Duration = ms(300);

pub(crate) struct Raft {
    pub(crate) topology: Rc<Topology>,
    followers: Vec<Host>,
    /// The proposals that have changed a shard, other than registrations.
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
        let mut topology = Topology::clone(&self.topology);
        let is_applied = apply(&mut topology, &change) == Ok(Outcome::Applied);
        situation(&change, is_applied, &topology).inspect(|situation| env.reach(situation));
        if is_applied {
            env.note(format_args!("Raft commits version {}: {change}", topology.version));
            let shards = topology.shards.iter().filter(|it| !self.topology.shards.contains(it));
            for shard in shards.filter(|_| env.trace.is_some()).collect::<Vec<_>>() {
                let set: Vec<_> = shard.in_sync.iter().map(ToString::to_string).collect();
                let (name, epoch, master) = (&shard.name, shard.epoch, shard.master);
                env.note(format_args!("{name}: epoch {epoch}, master {master}, in sync {set:?}"));
            }
            if topology.shards != self.topology.shards && !matches!(change, Change::Register(_)) {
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
        _ => return None,
    })
}
