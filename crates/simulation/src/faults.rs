//! Breaks things, but only as far as Skerry promises to lose nothing.
//!
//! - Kills, clean stops, pauses, partitions and failovers come at any time, on any number of nodes.
//! - So do power cuts under `appendfsync always`, and on a shard of one node.
//! - Any other power cut, and any wiped disk, is the *one* failure that a shard survives. The next
//!   comes only once every node has been in the set again.

use std::collections::BTreeSet;
use std::time::Duration;

use skerry_net::cluster::FailoverRequest;
use skerry_node::rules::Fsync;
use skerry_protocol::NodeId;

use crate::env::{Cut, Env, ms};
use crate::message::{Host, Message, Timer};
use crate::node::Ending;
use crate::sentinel::SENTINELS;
use crate::world::World;

const LONGEST: Duration = ms(2000);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    End(Ending),
    EndShard(Ending),
    Pause,
    StallDisk,
    /// One way, between a node and any other host.
    Cut,
    /// Between a node and all others, in one direction or both.
    Isolate,
    /// Sentinels find a node's port closed, while its peers and clients still reach it.
    Firewall,
    ResetLink,
    FailOver,
    Elect,
    RestartSentinel,
    PauseSentinel,
    PauseRaft,
    RepeatProposal,
}

const ALL: [Fault; 20] = [
    Fault::End(Ending::Kill),
    Fault::End(Ending::Stop),
    Fault::End(Ending::PowerCut),
    Fault::End(Ending::WipeLog),
    Fault::End(Ending::WipeFolder),
    Fault::EndShard(Ending::Kill),
    Fault::EndShard(Ending::Stop),
    Fault::EndShard(Ending::PowerCut),
    Fault::Pause,
    Fault::StallDisk,
    Fault::Cut,
    Fault::Isolate,
    Fault::Firewall,
    Fault::ResetLink,
    Fault::FailOver,
    Fault::Elect,
    Fault::RestartSentinel,
    Fault::PauseSentinel,
    Fault::PauseRaft,
    Fault::RepeatProposal,
];

pub(crate) struct Faults {
    /// Each run has only a few kinds, since rare sequences of those then come up more often.
    pub(crate) kinds: Vec<Fault>,
    /// The chance that a change of topology is followed at once by a fault.
    ambushes: f64,
    /// The shards that have had their one failure.
    damaged: BTreeSet<usize>,
    /// The nodes that have lost their logs since their shards were last whole.
    pub(crate) wiped: BTreeSet<NodeId>,
}

impl Faults {
    pub(crate) fn new(env: &mut Env) -> Faults {
        let kinds = (0..env.rng.usize(2..8)).map(|_| ALL[env.rng.usize(..ALL.len())]).collect();
        let ambushes = [0.0, 0.2, 0.4][env.rng.usize(..3)];
        Faults { kinds, ambushes, damaged: BTreeSet::new(), wiped: BTreeSet::new() }
    }

    pub(crate) fn begin(&self, env: &mut Env) {
        env.mishaps = [0.0, 0.01, 0.1][env.rng.usize(..3)];
        env.timer(Host::Faults, 0, ms(100), Timer::Tick);
    }

    pub(crate) fn ambush(&self, env: &mut Env) {
        if env.chance(self.ambushes) {
            let delay = env.any_scale(ms(50));
            env.timer(Host::Faults, 0, delay, Timer::Turn);
        }
    }
}

impl World {
    pub(crate) fn strike(&mut self, message: &Message) {
        let env = &mut self.env;
        if matches!(message, Message::Timer(_, Timer::Tick)) {
            let delay = if env.rng.bool() { env.up_to(ms(1000)) } else { env.any_scale(ms(200)) };
            env.timer(Host::Faults, 0, delay, Timer::Tick);
        }
        let fault = self.faults.kinds[env.rng.usize(..self.faults.kinds.len())];
        let (index, topology) = (env.rng.usize(..self.machines.len()), self.raft.topology.clone());
        let (shard, machines) = (&topology.shards[index], self.machines[index].clone());
        let machine = match Host::of(shard.master, &topology) {
            Host::Node(master) if env.chance(0.4) => master,
            _ => env.rng.usize(machines.clone()),
        };
        let (node, sentinel) = (Host::Node(machine), env.rng.usize(..SENTINELS));
        let time = if env.rng.bool() { env.up_to(LONGEST) } else { env.any_scale(LONGEST) };
        env.note(format_args!("FAULT {fault:?}: {node:?} or Sentinel({sentinel}), for {time:?}"));
        let control = (0..SENTINELS).map(Host::Sentinel).chain([Host::Raft]);
        let peers = if env.moves_slots { 0..self.nodes.len() } else { machines.clone() };
        let others = peers.map(Host::Node).chain(control.clone());
        let others: Vec<_> = others.filter(|&other| other != node).collect();
        let until = env.now + time;
        let both_ways = |other, refuses| {
            [(node, other), (other, node)].map(|(from, to)| Cut { from, to, until, refuses })
        };
        match fault {
            Fault::End(ending) => self.end(index, machine, ending, time),
            Fault::EndShard(ending) => {
                for machine in machines {
                    let time = self.env.up_to(time);
                    self.end(index, machine, ending, time);
                }
            }
            Fault::Pause => {
                if self.pause(node, time) {
                    self.nodes[machine].suspend(&self.env, time);
                }
            }
            Fault::StallDisk => _ = env.stalls.insert(node, until),
            Fault::Cut => {
                let other = others[env.rng.usize(..others.len())];
                env.cuts.extend(both_ways(other, false).into_iter().nth(env.rng.usize(..2)));
            }
            Fault::Isolate => {
                let (skipped, taken) = [(0, 1), (1, 1), (0, 2)][env.rng.usize(..3)];
                for other in others {
                    env.cuts.extend(both_ways(other, false).into_iter().skip(skipped).take(taken));
                }
            }
            Fault::Firewall => {
                for other in control {
                    env.stream(node, other, Message::Refused);
                    env.cuts.extend(both_ways(other, true));
                }
            }
            Fault::ResetLink => self.nodes[machine].reset_link(env),
            Fault::FailOver => {
                let successor = env.rng.bool().then_some(self.nodes[machine].id);
                let (shard, epoch) = (shard.name.clone(), shard.epoch);
                let request = FailoverRequest { shard, epoch, successor, force: false };
                for sentinel in (0..SENTINELS).map(Host::Sentinel) {
                    env.send(Host::Clients, sentinel, Message::FailOver(request.clone()));
                }
            }
            Fault::Elect => {
                self.sentinels.iter_mut().for_each(|it| it.is_leader &= env.rng.bool());
                self.sentinels[sentinel].is_leader = true;
            }
            Fault::RestartSentinel => self.sentinels[sentinel].restart(),
            Fault::PauseSentinel => _ = self.pause(Host::Sentinel(sentinel), time),
            Fault::RepeatProposal => self.raft.repeat(env),
            Fault::PauseRaft => _ = self.pause(Host::Raft, time),
        }
        self.workload.rush(&mut self.env);
    }

    fn end(&mut self, shard: usize, machine: usize, ending: Ending, downtime: Duration) {
        if self.is_whole(shard) && self.faults.damaged.remove(&shard) {
            let nodes = &self.nodes[self.machines[shard].clone()];
            self.faults.wiped.retain(|&id| nodes.iter().all(|node| node.id != id));
        }
        let is_wipe = matches!(ending, Ending::WipeLog | Ending::WipeFolder);
        let is_synced = self.env.fsync == Fsync::Always || self.machines[shard].len() == 1;
        let is_damage = is_wipe || ending == Ending::PowerCut && !is_synced;
        if is_damage && !self.faults.damaged.insert(shard) {
            return;
        }
        self.faults.wiped.extend(is_wipe.then_some(self.nodes[machine].id));
        self.nodes[machine].end(&mut self.env, ending, downtime);
    }
}
