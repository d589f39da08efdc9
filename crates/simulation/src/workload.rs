//! Clients. They send requests without waiting for earlier ones, and repeat only what is
//! redirected.

use std::time::Duration;

use skerry_protocol::{Slot, SlotRange, Topology, Version};

use crate::checks::{Ledger, Violation};
use crate::env::{Env, ms};
use crate::message::{Host, Message, Request, Timer};
use crate::moves;

/// For how long after a fault or a change of topology clients are at their busiest.
const RUSH: Duration = ms(120);
const QUIET_PERIOD: Duration = ms(120);

pub(crate) struct Workload {
    /// Those that have a key, whichever shards own them.
    pub(crate) slots: Vec<Slot>,
    pub(crate) ledger: Ledger,
    write_share: f64,
    /// The chance that a write, and that a read, goes to whichever node a stale client has in mind.
    strays: [f64; 2],
    rush_period: Duration,
    rush_ends: Duration,
    /// Tells the current timer from those that a rush has overtaken.
    pace: u64,
    last_reign: Version,
}

impl Workload {
    pub(crate) fn new(env: &mut Env) -> Workload {
        Workload {
            slots: if env.moves_slots {
                moves::slots()
            } else {
                SlotRange::divide(2).map(|range| range.first).collect()
            },
            ledger: Ledger::default(),
            write_share: [0.2, 0.5, 0.8][env.rng.usize(..3)],
            strays: [[0.0, 0.3][env.rng.usize(..2)], [0.3, 0.9][env.rng.usize(..2)]],
            rush_period: ms([4, 10, 30, 100][env.rng.usize(..4)]),
            rush_ends: Duration::ZERO,
            pace: 0,
            last_reign: Version(0),
        }
    }

    /// Recovery is judged by a write to every key, which must not be left to luck.
    pub(crate) fn write_mostly(&mut self) {
        self.write_share = 0.8;
    }

    pub(crate) fn rush(&mut self, env: &mut Env) {
        (self.rush_ends, self.pace) = (env.now + RUSH, env.token());
        self.schedule(env);
    }

    pub(crate) fn handle(
        &mut self,
        env: &mut Env,
        message: Message,
        topology: &Topology,
    ) -> Result<(), Violation> {
        match message {
            Message::Reply(reply) => {
                self.ledger.check(&reply)?;
                if reply.request.is_write && reply.reign > self.last_reign {
                    self.last_reign = reply.reign;
                    self.read_everywhere(env, reply.request.slot, topology);
                }
            }
            Message::Moved(request, master) if self.ledger.may_redirect(request) => {
                if request.is_write {
                    env.reach("a redirected write");
                }
                env.stream(Host::Clients, master, Message::Request(request));
            }
            Message::Timer(pace, _) if pace == self.pace => {
                self.issue(env, topology);
                self.schedule(env);
            }
            _ => {}
        }
        Ok(())
    }

    fn issue(&mut self, env: &mut Env, topology: &Topology) {
        let slot = self.slots[env.rng.usize(..self.slots.len())];
        let is_write = env.chance(self.write_share);
        let request = self.begin(env, slot, is_write);
        let shard = if env.moves_slots && env.chance(0.3) {
            &topology.shards[env.rng.usize(..topology.shards.len())]
        } else {
            topology.owner(slot).expect("every slot has an owner")
        };
        let is_stray = env.chance(self.strays[usize::from(!is_write)]);
        let stray = env.rng.choice(&shard.replicas).filter(|_| is_stray);
        let node = &topology.nodes[stray.unwrap_or(&shard.master.node)];
        env.stream(Host::Clients, Host::at(&node.address), Message::Request(request));
    }

    /// A read is likeliest to be stale just after a new master's first write.
    fn read_everywhere(&mut self, env: &mut Env, slot: Slot, topology: &Topology) {
        for node in topology.nodes.values() {
            let request = self.begin(env, slot, false);
            env.stream(Host::Clients, Host::at(&node.address), Message::Request(request));
        }
    }

    fn begin(&mut self, env: &mut Env, slot: Slot, is_write: bool) -> Request {
        let accepts_stale = env.moves_slots && !is_write && env.rng.bool();
        Request { id: self.ledger.begin(slot, env.now), slot, is_write, accepts_stale }
    }

    fn schedule(&self, env: &mut Env) {
        let delay =
            env.up_to(if env.now < self.rush_ends { self.rush_period } else { QUIET_PERIOD });
        env.timer(Host::Clients, self.pace, delay, Timer::Tick);
    }
}
