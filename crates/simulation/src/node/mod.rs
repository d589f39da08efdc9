//! A machine that runs a node: what outlives the process, and the ways in which that can end.

mod disk;
mod export;
mod import;
mod keys;
mod master;
mod moving;
mod process;
mod replica;

use std::time::Duration;

use disk::Disk;
use process::Process;
use skerry_node::rules::Part;
use skerry_protocol::{Member, NodeId, Shard, Slot};

use crate::env::{DOWN_AFTER, Env};
use crate::message::{Host, Message, OnLink, Refusal};
use crate::sabotage::Sabotage;
use crate::sentinel::SENTINELS;

pub(crate) struct Node {
    index: usize,
    pub(crate) id: NodeId,
    priority: u32,
    clock: Clock,
    boot: u64,
    is_powered: bool,
    /// A process holds it while it runs.
    disk: Disk,
    process: Option<Process>,
    /// How a process that has been asked to stop will end, and for how long.
    stop: Option<(Ending, Duration)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Kill,
    /// It hands over, syncs and exits, and the machine is rebooted.
    Stop,
    PowerCut,
    WipeLog,
    WipeFolder,
}

/// What a master does with a request for a slot.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Stance {
    Serves,
    Holds,
    Redirects,
}

#[derive(Clone, Copy)]
struct Clock {
    /// From 950 to 1050, which is about as far apart as the margin of a lease allows.
    per_mille: u32,
    uncounted: Duration,
}

impl Clock {
    fn read(self, env: &Env) -> Duration {
        env.now.saturating_sub(self.uncounted) * self.per_mille / 1000
    }
}

impl Node {
    pub(crate) fn new(index: usize, env: &mut Env) -> Node {
        env.after(Host::Node(index), Duration::ZERO, Message::Start);
        let per_mille = [950, 1050, env.rng.u32(950..=1050)][env.rng.usize(..3)];
        Node {
            index,
            id: NodeId(env.id()),
            priority: [100, 100, 50][env.rng.usize(..3)],
            clock: Clock { per_mille, uncounted: Duration::ZERO },
            boot: 0,
            is_powered: true,
            disk: Disk::default(),
            process: None,
            stop: None,
        }
    }

    /// The run that is alive.
    pub(crate) fn member(&self) -> Option<Member> {
        self.process.as_ref().map(|process| process.me)
    }

    pub(crate) fn leads(&self, shard: &Shard) -> bool {
        self.process.as_ref().is_some_and(|it| {
            (it.me, it.epoch) == (shard.master, shard.epoch)
                && matches!(it.part, Part::ShardMaster(_))
        })
    }

    pub(crate) fn stance(&self, slot: Slot) -> Stance {
        match &self.process {
            Some(it) if it.moving.holds(slot) => Stance::Holds,
            Some(it) if it.keys.owns(slot) => Stance::Serves,
            _ => Stance::Redirects,
        }
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.process.as_ref().is_some_and(Process::is_settled)
    }

    pub(crate) fn handle(&mut self, env: &mut Env, from: Host, message: Message) {
        let host = Host::Node(self.index);
        match (&mut self.process, message) {
            (None, Message::Start) => {
                self.is_powered = true;
                self.process = Some(Process::start(self, env));
            }
            (Some(process), message) => {
                process.handle(env, from, message);
                if let Some((ending, downtime)) = self.stop.filter(|_| process.has_stepped_down()) {
                    self.exit(env, ending, downtime);
                }
            }
            (None, _) if !self.is_powered => {}
            (None, Message::Probe(token)) => env.send(host, from, Message::Answer(token, None)),
            (None, Message::Drain(token, _)) => env.send(host, from, Message::Drained(token)),
            (None, Message::Link(link, message)) => refuse(env, host, from, link, &message),
            (None, Message::Export(attempt, _)) => {
                env.stream(host, from, Message::Imported(attempt, Err(Refusal::Closed)));
            }
            (None, _) => {}
        }
    }

    /// Ends the process, which starts again after `downtime`.
    pub(crate) fn end(&mut self, env: &mut Env, ending: Ending, downtime: Duration) {
        match &mut self.process {
            Some(process) if ending == Ending::Stop => {
                self.stop = Some((ending, downtime));
                process.step_down(env, 2 * DOWN_AFTER);
            }
            None if matches!(ending, Ending::Kill | Ending::Stop) => {}
            _ => self.exit(env, ending, downtime),
        }
    }

    pub(crate) fn suspend(&mut self, env: &Env, time: Duration) {
        if let Some(process) = &mut self.process
            && env.is(Sabotage::StopClockWhenSuspended)
        {
            process.clock.uncounted += time;
        }
    }

    /// Breaks a replica's connection to its master, or a source's to its target.
    pub(crate) fn reset_link(&mut self, env: &mut Env) {
        if let Some(process) = &mut self.process {
            process.redial_later(env);
            process.reset_export_link(env);
        }
    }

    fn exit(&mut self, env: &mut Env, ending: Ending, downtime: Duration) {
        let host = Host::Node(self.index);
        (self.stop, self.is_powered) = (None, ending != Ending::PowerCut);
        if let Some(mut process) = self.process.take() {
            env.note(format_args!("{host:?} ends by {ending:?}"));
            if ending == Ending::Stop {
                process.close();
            }
            if self.is_powered {
                process.hang_up(env);
                (0..SENTINELS).for_each(|it| env.send(host, Host::Sentinel(it), Message::Refused));
            }
            self.disk = process.disk;
            env.after(host, downtime, Message::Start);
        }
        match ending {
            Ending::Kill => {}
            Ending::Stop | Ending::PowerCut => {
                self.boot += u64::from(!env.is(Sabotage::IgnoreBootId));
                if self.disk.lose_power(&mut env.rng) {
                    env.reach("a lost log tail");
                }
            }
            Ending::WipeLog => self.disk = Disk::default(),
            Ending::WipeFolder => (self.disk, self.id) = (Disk::default(), NodeId(env.id())),
        }
    }
}

/// What a kernel does with a message for a connection that it does not know.
fn refuse(env: &mut Env, host: Host, peer: Host, link: u64, message: &OnLink) {
    if !matches!(message, OnLink::Closed) {
        env.stream(host, peer, Message::Link(link, OnLink::Closed));
    }
}
