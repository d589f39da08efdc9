//! One run of a node: its log and its role. It mirrors `membership`, `log` and `replication::role`.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use skerry_net::cluster::{FailoverRequest, InSyncChange, NodeReport, Registration};
use skerry_node::rules::{Custody, Grant, History, InSync, Part, Role};
use skerry_protocol::{
    Address, Attempt, Epoch, Incarnation, Member, Offset, ReplicationId, Topology, Version,
};
use skerry_sentinel::rules::change::Change;

use super::disk::Disk;
use super::keys::Keys;
use super::master::{Follower, Waiter};
use super::moving::Moving;
use super::replica::Upstream;
use super::{Clock, Node, refuse};
use crate::env::{Env, ms};
use crate::message::{Host, Message, OnLink, Record, Refusal, Request, Timer, Token};
use crate::sabotage::Sabotage;
use crate::sentinel::SENTINELS;

/// How often a master reviews its set. All else that is periodic is a multiple of it.
const TICK: Duration = ms(50);

pub(super) struct Process {
    pub(super) host: Host,
    pub(super) me: Member,
    /// Tells its timers from those of earlier runs.
    run: Token,
    ticks: u64,
    priority: u32,
    pub(super) clock: Clock,
    /// Until the topology shows that it has been accepted.
    registration: Option<Registration>,
    pub(super) topology: Rc<Topology>,
    /// The epoch that it is to leave before it exits.
    leaving: Option<Epoch>,

    pub(super) disk: Disk,
    pub(super) log: Vec<Record>,
    pub(super) keys: Keys,
    pub(super) history: History,
    pub(super) custody: Custody,
    is_syncing: bool,
    is_turn_due: bool,

    pub(super) epoch: Epoch,
    /// The topology that gave it its role, or last changed its slots.
    pub(super) reign: Version,
    pub(super) part: Part,
    pub(super) commit: Offset,
    pub(super) grant: Grant,
    pub(super) upstream: Option<Upstream>,
    /// Whether the master of this reign has vouched for a replica's data.
    pub(super) is_readable: bool,
    pub(super) followers: BTreeMap<Token, Follower>,
    /// The change to the set that it has last asked for.
    pub(super) requested: Option<InSyncChange>,
    /// What is to be done once each offset is committed.
    pub(super) waiting: VecDeque<(Offset, Waiter)>,
    /// How many handovers are holding requests back, and those requests.
    pub(super) holds: usize,
    pub(super) held: Vec<Request>,

    pub(super) moving: Moving,
    /// The sources that have called about attempts which this node has yet to hear of.
    pub(super) callers: Vec<(Attempt, Host)>,
}

impl Process {
    pub(super) fn start(node: &mut Node, env: &mut Env) -> Process {
        let run = if env.is(Sabotage::ReuseIncarnation) { node.id.0 } else { env.id() };
        let me = Member { node: node.id, incarnation: Incarnation(run) };
        let disk = std::mem::take(&mut node.disk);
        let (history, earlier) = disk.note().cloned().unzip();
        let custody = Custody::take_over(earlier, me.incarnation, Some(node.boot.to_string()));
        let (address, inherits) = (Address::new("node", node.index as u16), custody.inherited());
        let forgets_grant = env.is(Sabotage::ForgetGrantOnRestart);
        let mut process = Process {
            host: Host::Node(node.index),
            me,
            run: env.token(),
            ticks: 0,
            priority: node.priority,
            clock: node.clock,
            registration: Some(Registration {
                member: me,
                address,
                external: None,
                replaces: None,
                inherits: inherits.to_vec(),
            }),
            topology: Rc::default(),
            leaving: None,
            log: disk.log.clone(),
            keys: Keys::load(env, &disk.log),
            disk,
            history: history.unwrap_or_else(|| History::new(ReplicationId(env.id()), Epoch(0))),
            custody,
            is_syncing: false,
            is_turn_due: false,
            epoch: Epoch(0),
            reign: Version(0),
            part: Part::Follower,
            commit: Offset(0),
            grant: if forgets_grant { Grant::RELEASED } else { Grant::at(node.clock.read(env)) },
            upstream: None,
            is_readable: false,
            followers: BTreeMap::new(),
            requested: None,
            waiting: VecDeque::new(),
            holds: 0,
            held: Vec::new(),
            moving: Moving::default(),
            callers: Vec::new(),
        };
        env.note(format_args!("{:?} starts as {me} at offset {}", process.host, process.end()));
        process.flush();
        process.tick(env);
        process
    }

    pub(super) fn handle(&mut self, env: &mut Env, from: Host, message: Message) {
        match message {
            Message::Request(request) => self.execute(env, request),
            Message::Link(link, message) => self.receive(env, from, link, message),
            Message::Export(attempt, transfer) => self.import(env, from, attempt, transfer),
            Message::Imported(attempt, answer) => self.hear_target(env, attempt, answer),
            Message::Topology(topology) => self.obey(env, topology),
            Message::Probe(token) => {
                env.send(self.host, from, Message::Answer(token, Some(self.report())));
            }
            Message::Drain(token, epoch) => self.drain(env, from, token, epoch),
            Message::Timer(run, timer) if run == self.run => self.on_timer(env, timer),
            _ => {}
        }
        self.advance_commit(env);
    }

    pub(super) fn step_down(&mut self, env: &mut Env, patience: Duration) {
        let has_replica = self.in_sync().is_some_and(|it| it.replica_count() > 0);
        self.leaving = Some(self.epoch);
        if let Some(shard) = self.topology.shard_of(self.me.node).filter(|_| has_replica) {
            let (shard, epoch) = (shard.name.clone(), self.epoch);
            let request = FailoverRequest { shard, epoch, successor: None, force: false };
            self.tell_sentinels(env, &Message::FailOver(request));
        }
        self.after(env, if has_replica { patience } else { Duration::ZERO }, Timer::GiveUp);
    }

    pub(super) fn has_stepped_down(&self) -> bool {
        self.leaving != Some(self.epoch)
    }

    pub(super) fn close(&mut self) {
        self.custody.is_closed = true;
        self.flush();
    }

    pub(super) fn hang_up(&mut self, env: &mut Env) {
        let upstream = self.upstream.take().and_then(|it| Some((it.link?, it.host)));
        let followers = std::mem::take(&mut self.followers).into_iter();
        for (link, peer) in followers.map(|(link, it)| (link, it.host)).chain(upstream) {
            env.stream(self.host, peer, Message::Link(link, OnLink::Closed));
        }
        if let Some((attempt, Some(source))) = self.moving.import {
            self.answer_source(env, source, attempt, Err(Refusal::Closed));
        }
    }

    pub(super) fn append(&mut self, env: &Env, record: Record) {
        self.keys.apply(env, &record);
        self.log.push(record);
    }

    pub(super) fn end(&self) -> Offset {
        Offset(self.log.len() as u64)
    }

    pub(super) fn in_sync(&mut self) -> Option<&mut InSync> {
        if let Part::ShardMaster(in_sync) = &mut self.part { Some(in_sync) } else { None }
    }

    pub(super) fn after(&self, env: &mut Env, delay: Duration, timer: Timer) {
        env.timer(self.host, self.run, delay, timer);
    }

    pub(super) fn write_out(&mut self) {
        self.disk.write(&self.log, &self.history, &self.custody);
    }

    /// How much of the log counts as stored here.
    pub(super) fn stored(&self, env: &Env) -> Offset {
        if self.must_sync(env) { self.disk.synced() } else { self.disk.written() }
    }

    fn must_sync(&self, env: &Env) -> bool {
        self.part.must_sync(env.fsync, !env.is(Sabotage::SkipLoneSync))
    }

    fn flush(&mut self) {
        self.write_out();
        self.disk.sync(self.disk.writes);
    }

    fn begin_sync(&mut self, env: &mut Env) {
        if self.disk.written() > self.disk.synced() && !self.is_syncing {
            self.is_syncing = true;
            let stall = env.stalls.get(&self.host).map(|until| until.saturating_sub(env.now));
            let time = stall.unwrap_or_default() + env.up_to(env.sync_time);
            self.after(env, time, Timer::Synced(self.disk.writes));
        }
    }

    fn advance_commit(&mut self, env: &mut Env) {
        if self.must_sync(env) {
            self.begin_sync(env);
        }
        self.commit = self.commit.max(self.committed(env));
        let has_answers = self.waiting.front().is_some_and(|&(at, _)| at <= self.commit);
        if (has_answers || self.end() > self.disk.written()) && !self.is_turn_due {
            // A pause or a crash can come between a command and its reply.
            self.is_turn_due = true;
            let delay = env.any_scale(ms(4));
            self.after(env, delay, Timer::Turn);
        }
    }

    fn on_timer(&mut self, env: &mut Env, timer: Timer) {
        match timer {
            Timer::Tick => self.tick(env),
            Timer::Turn => {
                self.is_turn_due = false;
                self.write_out();
                self.feed_followers(env);
                self.answer_committed(env);
            }
            Timer::Synced(writes) => {
                self.is_syncing = false;
                self.disk.sync(writes);
                self.request_change(env);
                self.acknowledge(env);
            }
            Timer::Redial => self.dial(env),
            Timer::GrantOver => self.wait_out_grant(env),
            Timer::HoldOver => self.end_hold(env),
            Timer::GiveUp => self.leaving = None,
            Timer::Export(attempt) => self.continue_export(env, attempt),
            Timer::HeldTooLong(attempt) => self.lose_patience(env, attempt),
            Timer::NoNews(attempt) => self.turn_away_caller(env, attempt),
        }
    }

    fn tick(&mut self, env: &mut Env) {
        self.after(env, TICK, Timer::Tick);
        self.register(env);
        if self.ticks.is_multiple_of(2) {
            self.tell_sentinels(env, &Message::Heartbeat(self.report()));
            if !env.is(Sabotage::ProposeEndOnce) {
                self.propose_end(env);
            }
        }
        self.ticks += 1;
        if self.ticks.is_multiple_of(10) {
            // A request with no outcome is sent again.
            self.requested = None;
        }
        if self.ticks.is_multiple_of(20) {
            self.begin_sync(env);
            self.check_upstream(env);
            self.ping_replicas();
        }
        self.review(env, TICK);
    }

    fn register(&self, env: &mut Env) {
        if let Some(registration) = self.registration.clone() {
            env.send(self.host, Host::Raft, Message::Propose(Change::Register(registration)));
        }
    }

    fn tell_sentinels(&self, env: &mut Env, message: &Message) {
        (0..SENTINELS).for_each(|it| env.send(self.host, Host::Sentinel(it), message.clone()));
    }

    fn report(&self) -> NodeReport {
        NodeReport {
            member: self.me,
            epoch: self.epoch,
            log_epoch: self.history.epoch,
            offset: self.end(),
            // Only whether there are any matters.
            keys: (self.keys.slots().count() > self.keys.hidden().count()).into(),
            priority: self.priority,
            is_persistent: true,
            transfer: None,
        }
    }

    fn obey(&mut self, env: &mut Env, topology: Rc<Topology>) {
        if topology.version <= self.topology.version {
            return;
        }
        self.topology = topology.clone();
        let known = topology.nodes.get(&self.me.node).map(|node| node.incarnation);
        self.registration.take_if(|_| known == Some(self.me.incarnation));
        if let Some(registration) = self.registration.as_mut().filter(|it| it.replaces != known) {
            registration.replaces = known;
            self.register(env);
        }
        match Role::of(self.me, &topology) {
            Role::Master(shard) | Role::Replica(shard) if shard.epoch == self.epoch => {}
            Role::Master(shard) => {
                let grant = if env.is(Sabotage::SkipGrant) { Grant::RELEASED } else { self.grant };
                self.begin_reign(env, shard.epoch, Part::ShardMaster(InSync::new(shard, grant)));
                self.open_epoch(env);
            }
            Role::Replica(shard) => {
                self.begin_reign(env, shard.epoch, Part::Follower);
                self.upstream = Some(Upstream::new(Host::of(shard.master, &topology)));
                self.dial(env);
            }
            Role::None if self.epoch == Epoch(0) => {}
            Role::None => self.begin_reign(env, Epoch(0), Part::Follower),
        }
        if env.moves_slots {
            self.follow_topology(env);
            self.admit_callers(env);
        }
        self.release_held(env);
        self.review(env, Duration::ZERO);
    }

    fn begin_reign(&mut self, env: &mut Env, epoch: Epoch, part: Part) {
        if env.is(Sabotage::AcknowledgeOldMaster) {
            self.upstream = None;
        }
        self.hang_up(env);
        self.abandon_waiting(env);
        (self.epoch, self.part, self.reign) = (epoch, part, self.topology.version);
        (self.commit, self.holds) = (Offset(0), 0);
        (self.moving, self.is_readable) = (Moving::default(), false);
    }

    fn receive(&mut self, env: &mut Env, from: Host, link: Token, message: OnLink) {
        let is_upstream = self.upstream.as_ref().is_some_and(|it| it.link == Some(link));
        match message {
            OnLink::Psync { replica, epoch, resume }
                if Role::of(self.me, &self.topology).feeds(replica, epoch) =>
            {
                self.add_follower(env, link, from, replica, resume);
            }
            _ if is_upstream => self.follow(env, message),
            OnLink::Ack(offset) if self.followers.contains_key(&link) => {
                self.take_acknowledgement(env, link, offset);
            }
            OnLink::Closed => self.remove_follower(link),
            OnLink::Log(start, records) if env.is(Sabotage::AcknowledgeOldMaster) => {
                let end = Offset(start.0 + records.len() as u64);
                env.stream(self.host, from, Message::Link(link, OnLink::Ack(end)));
            }
            message => refuse(env, self.host, from, link, &message),
        }
    }
}
