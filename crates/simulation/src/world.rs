//! One run: a cluster forms, suffers faults, is left in peace, and must recover.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use skerry_net::cluster::ShardPlan;
use skerry_protocol::{Member, SlotRange};
use skerry_sentinel::rules::change::Change;

use crate::checks::{Broken, Violation};
use crate::env::{Env, Envelope, Scenario, ms};
use crate::faults::Faults;
use crate::message::{Host, Message, Transfer};
use crate::moves;
use crate::node::Node;
use crate::raft::Raft;
use crate::sabotage::Sabotage;
use crate::sentinel::{SENTINELS, Sentinel};
use crate::workload::Workload;

const STORM: Duration = ms(2500);
/// The faults that began in the storm are over by then, so a wait that remains is for good.
const AFTERMATH: Duration = ms(4000);
const RECOVERY_LIMIT: Duration = ms(10_000);
/// How often the end of a phase is looked for.
const POLL_PERIOD: Duration = ms(50);

pub(crate) struct World {
    pub(crate) env: Env,
    pub(crate) nodes: Vec<Node>,
    /// Which of the nodes belong to each shard.
    pub(crate) machines: Vec<Range<usize>>,
    pub(crate) sentinels: Vec<Sentinel>,
    pub(crate) raft: Raft,
    pub(crate) workload: Workload,
    pub(crate) faults: Faults,
    is_stormy: bool,
    /// The hosts that are frozen, each with what has arrived meanwhile.
    paused: BTreeMap<Host, Vec<Envelope>>,
}

impl World {
    pub(crate) fn new(
        scenario: Scenario,
        seed: u64,
        sabotage: Option<Sabotage>,
        is_traced: bool,
    ) -> World {
        let mut env = Env::new(scenario, seed, sabotage, is_traced);
        let (mut nodes, mut machines) = (Vec::new(), Vec::new());
        let shards = match scenario {
            Scenario::Failover => 1 + usize::from(env.chance(0.1)),
            Scenario::Migration => 2 + usize::from(env.chance(0.25)),
        };
        for _ in 0..shards {
            let replicas = [0, 1, 1, 1, 1, 2, 2, 2, 3][env.rng.usize(..9)];
            let range = nodes.len()..nodes.len() + 1 + replicas;
            nodes.extend(range.clone().map(|index| Node::new(index, &mut env)));
            machines.push(range);
        }
        let fsync = env.fsync;
        env.note(format_args!("shards of nodes {machines:?}, with appendfsync {fsync:?}"));
        let followers = (0..nodes.len()).map(Host::Node).chain((0..SENTINELS).map(Host::Sentinel));
        World {
            sentinels: (0..SENTINELS).map(|index| Sentinel::new(index, &mut env)).collect(),
            raft: Raft::new(&mut env, followers.collect()),
            workload: Workload::new(&mut env),
            faults: Faults::new(&mut env),
            is_stormy: false,
            paused: BTreeMap::new(),
            env,
            nodes,
            machines,
        }
    }

    pub(crate) fn run(&mut self) -> Result<(), Violation> {
        self.reach("its nodes registered", |it| it.raft.topology.nodes.len() == it.nodes.len())?;
        self.raft.commit(&mut self.env, Change::Init(plans(&self.machines, &self.nodes)));
        if self.env.moves_slots {
            self.check_owners()?;
        }
        self.workload.rush(&mut self.env);
        let shards = 0..self.machines.len();
        self.reach("formed", |it| shards.clone().all(|shard| it.has_recovered(shard, ms(0))))?;

        self.is_stormy = true;
        self.faults.begin(&mut self.env);
        if self.env.moves_slots {
            moves::operate(&mut self.env, &self.raft.topology);
        }
        self.run_for(STORM)?;
        (self.is_stormy, self.env.mishaps) = (false, 0.0);
        if self.env.moves_slots {
            self.workload.write_mostly();
        }
        let calm = self.env.now;
        let must_wait = |it: &World, shard: usize| {
            it.env.now > calm + AFTERMATH && it.must_wait(&it.raft.topology.shards[shard])
        };
        self.reach("recovered", |it| {
            shards.clone().all(|shard| it.has_recovered(shard, calm) || must_wait(it, shard))
        })?;
        let is_waiting = shards.clone().any(|shard| must_wait(self, shard));
        if self.env.moves_slots && !is_waiting {
            self.reach("ended its migrations", World::have_migrations_ended)?;
        }
        self.env.reach(if is_waiting { "a wait by rule 10" } else { "a full recovery" });
        Ok(())
    }

    pub(crate) fn shard_of(&self, node: usize) -> usize {
        self.machines.iter().position(|it| it.contains(&node)).expect("every node is in a shard")
    }

    pub(crate) fn is_alive(&self, member: Member) -> bool {
        self.nodes.iter().any(|node| node.member() == Some(member))
    }

    /// Returns whether the host was not paused already.
    pub(crate) fn pause(&mut self, host: Host, time: Duration) -> bool {
        let is_news = !self.paused.contains_key(&host);
        if is_news {
            self.paused.insert(host, Vec::new());
            self.env.after(host, time, Message::Resume);
        }
        is_news
    }

    fn reach(&mut self, goal: &str, is_met: impl Fn(&World) -> bool) -> Result<(), Violation> {
        let deadline = self.env.now + RECOVERY_LIMIT;
        while !is_met(self) {
            if self.env.now > deadline {
                let detail = format!("the cluster never has {goal}: {:?}", self.raft.topology);
                return Err(Violation { broken: Broken::NoRecovery, detail });
            }
            self.run_for(POLL_PERIOD)?;
        }
        Ok(())
    }

    fn run_for(&mut self, time: Duration) -> Result<(), Violation> {
        let end = self.env.now + time;
        while self.env.now < end {
            let envelope = self.env.next();
            if let Message::Resume = envelope.message {
                // Any socket may be read first, and each request has one of its own.
                let mut inbox = self.paused.remove(&envelope.to).expect("it was paused");
                let mut ranks = BTreeMap::new();
                inbox.sort_by_cached_key(|it| match (it.from, self.env.rng.u8(..)) {
                    (Host::Clients, rank) => rank,
                    (sender, rank) => *ranks.entry(sender).or_insert(rank),
                });
                inbox.into_iter().try_for_each(|envelope| self.deliver(envelope))?;
            } else if let Some(inbox) = self.paused.get_mut(&envelope.to) {
                inbox.push(envelope);
            } else {
                self.deliver(envelope)?;
            }
        }
        Ok(())
    }

    fn deliver(&mut self, Envelope { from, to, message }: Envelope) -> Result<(), Violation> {
        let env = &mut self.env;
        match &message {
            Message::Heartbeat(_) | Message::Gossip(_) | Message::Timer(..) => {}
            Message::Topology(it) => env.note(format_args!("{to:?} gets version {}", it.version)),
            _ => env.note(format_args!("{from:?} -> {to:?}: {message:?}")),
        }
        if let (Host::Node(node), Message::ReplicaReply(slot, list)) = (from, &message) {
            if self.workload.ledger.check_replica(self.shard_of(node), *slot, list)? {
                self.env.reach("a replica's read of a slot that has moved");
            }
            return Ok(());
        }
        match to {
            Host::Node(index) => {
                if self.is_stormy && matches!(message, Message::Export(_, Transfer::Seal)) {
                    self.workload.rush(env);
                    self.faults.ambush(env);
                }
                self.nodes[index].handle(env, from, message);
                if env.moves_slots {
                    self.check_master(index)?;
                }
            }
            Host::Sentinel(index) => self.sentinels[index].handle(env, from, message),
            Host::Clients => self.workload.handle(env, message, &self.raft.topology)?,
            Host::Raft => {
                let before = self.raft.topology.clone();
                self.raft.handle(env, from, message);
                if self.is_stormy && before.shards != self.raft.topology.shards {
                    self.workload.rush(env);
                    self.faults.ambush(env);
                }
                if env.moves_slots && before.version != self.raft.topology.version {
                    self.check_owners()?;
                }
            }
            Host::Operator if self.is_stormy => moves::operate(env, &self.raft.topology),
            Host::Faults if self.is_stormy => self.strike(&message),
            Host::Operator | Host::Faults => {}
        }
        Ok(())
    }
}

fn plans(machines: &[Range<usize>], nodes: &[Node]) -> Vec<ShardPlan> {
    let shards = machines.iter().zip(SlotRange::divide(machines.len())).zip(1..);
    let plans = shards.map(|((machines, slots), number)| ShardPlan {
        name: format!("shard-{number}"),
        slots: vec![slots],
        master: nodes[machines.start].id,
        replicas: machines.clone().skip(1).map(|index| nodes[index].id).collect(),
    });
    plans.collect()
}
