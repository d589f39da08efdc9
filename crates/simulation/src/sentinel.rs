//! A sentinel. It mirrors `watcher`, `gossip`, `leader` and `handover`.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use skerry_net::cluster::{FailoverRequest, NodeReport};
use skerry_protocol::{Epoch, Member, Shard, Topology};
use skerry_sentinel::rules::change::{Change, Succession};
use skerry_sentinel::rules::detector::{self, Detector, Event};
use skerry_sentinel::rules::evidence::Evidence;
use skerry_sentinel::rules::failover::{self, Answer, Answers, Wait};
use skerry_sentinel::rules::{SentinelId, current_run, manual};

use crate::env::{DOWN_AFTER, Env, ms};
use crate::message::{Host, Message, Timer, Token};
use crate::sabotage::Sabotage;

pub(crate) const SENTINELS: usize = 3;
const DRAIN_TIMEOUT: Duration = ms(1000);
const TICKS_PER_GOSSIP: u32 = 4;

pub(crate) struct Sentinel {
    index: usize,
    /// A deposed leader may not know it yet, so there can be several.
    pub(crate) is_leader: bool,
    /// Why each shard that has no master is given none.
    pub(crate) waiting: BTreeMap<String, Wait>,
    runs: u64,
    ticks: u32,
    /// Only distances from it matter.
    origin: Instant,
    topology: Rc<Topology>,
    detectors: BTreeMap<Member, Detector>,
    evidence: Evidence,
    searches: BTreeMap<Token, Search>,
    /// The handovers that wait for their masters.
    draining: BTreeMap<Token, Change>,
}

/// A look for a shard's next master. It is decided on the topology that it began with.
struct Search {
    topology: Rc<Topology>,
    shard: Shard,
    request: Option<FailoverRequest>,
    unheard: Vec<Member>,
    answers: Answers,
}

impl Sentinel {
    pub(crate) fn new(index: usize, env: &mut Env) -> Sentinel {
        let phase = env.up_to(detector::tick(DOWN_AFTER));
        env.timer(Host::Sentinel(index), 0, phase, Timer::Tick);
        Sentinel::run(index, 0)
    }

    pub(crate) fn restart(&mut self) {
        *self = Sentinel { is_leader: self.is_leader, ..Sentinel::run(self.index, self.runs + 1) };
    }

    fn run(index: usize, runs: u64) -> Sentinel {
        Sentinel {
            index,
            is_leader: index == 0,
            waiting: BTreeMap::new(),
            runs,
            ticks: 0,
            origin: Instant::now(),
            topology: Rc::default(),
            detectors: BTreeMap::new(),
            evidence: Evidence::new(index as SentinelId, runs),
            searches: BTreeMap::new(),
            draining: BTreeMap::new(),
        }
    }

    pub(crate) fn handle(&mut self, env: &mut Env, from: Host, message: Message) {
        let (now, mut has_news, mut is_due) = (self.origin + env.now, false, false);
        match message {
            Message::Heartbeat(report) => {
                has_news = self.observe(Event::Heard, |member, _| member == report.member);
            }
            Message::Refused => {
                has_news = self.observe(Event::Refused, |it, known| Host::of(it, known) == from);
            }
            Message::Gossip(observations) => {
                observations.into_iter().for_each(|it| has_news |= self.evidence.hear(it, now));
            }
            Message::Timer(_, Timer::Tick) => {
                env.timer(self.host(), 0, detector::tick(DOWN_AFTER), Timer::Tick);
                (self.ticks, is_due) = (self.ticks + 1, true);
                has_news = self.observe(Event::Tick, |_, _| true)
                    || self.ticks.is_multiple_of(TICKS_PER_GOSSIP);
            }
            Message::Topology(topology) if topology.version > self.topology.version => {
                self.watch(topology);
                is_due = true;
            }
            Message::FailOver(request) if self.is_leader => self.fail_over(env, request),
            Message::Answer(token, report) => self.take_answer(env, token, from, report),
            Message::Drained(token) | Message::Timer(token, _) => self.conclude(env, token),
            _ => {}
        }
        if has_news {
            for peer in (0..SENTINELS).filter(|&peer| peer != self.index) {
                env.send(
                    self.host(),
                    Host::Sentinel(peer),
                    Message::Gossip(self.evidence.tell(now)),
                );
            }
        }
        if self.is_leader && (has_news || is_due) {
            self.lead(env, now);
        }
    }

    fn host(&self) -> Host {
        Host::Sentinel(self.index)
    }

    fn watch(&mut self, topology: Rc<Topology>) {
        let runs = topology.nodes.keys().filter_map(|&node| current_run(&topology, node));
        let runs: BTreeSet<_> = runs.collect();
        for (member, _) in self.detectors.extract_if(.., |member, _| !runs.contains(member)) {
            self.evidence.judge(member, None);
        }
        runs.into_iter().for_each(|member| _ = self.detectors.entry(member).or_default());
        self.topology = topology;
    }

    /// Returns whether a verdict has changed.
    fn observe(&mut self, event: Event, concerns: impl Fn(Member, &Topology) -> bool) -> bool {
        let detectors = self.detectors.iter_mut().filter(|(it, _)| concerns(**it, &self.topology));
        detectors.fold(false, |has_news, (&member, detector)| {
            self.evidence.judge(member, detector.observe(event)) | has_news
        })
    }

    fn lead(&mut self, env: &mut Env, now: Instant) {
        let (topology, voters) = (self.topology.clone(), (0..SENTINELS as SentinelId).collect());
        for (member, down) in failover::marks(&topology, &self.evidence, &voters, now) {
            self.propose(env, Change::Mark { member, down });
        }
        for (gone, heir) in failover::replacements(&topology) {
            self.propose(env, Change::Replace { gone, heir });
        }
        self.waiting.retain(|name, _| failover::masterless(&topology).any(|it| it.name == *name));
        for shard in failover::masterless(&topology) {
            if !self.searches.values().any(|it| it.shard.name == shard.name && it.request.is_none())
            {
                self.search(env, shard, failover::to_probe(&topology, shard), None);
            }
        }
    }

    fn fail_over(&mut self, env: &mut Env, request: FailoverRequest) {
        let topology = self.topology.clone();
        if let Some(shard) = topology.shard(&request.shard).filter(|it| it.epoch <= request.epoch) {
            self.search(env, shard, manual::to_probe(&topology, shard, &request), Some(request));
        }
    }

    fn search(
        &mut self,
        env: &mut Env,
        shard: &Shard,
        unheard: Vec<Member>,
        request: Option<FailoverRequest>,
    ) {
        let (token, topology, shard) = (env.token(), self.topology.clone(), shard.clone());
        for &member in &unheard {
            env.send(self.host(), Host::of(member, &topology), Message::Probe(token));
        }
        let patience = if unheard.is_empty() { Duration::ZERO } else { DOWN_AFTER };
        env.timer(self.host(), token, patience, Timer::GiveUp);
        let answers = Answers::new();
        self.searches.insert(token, Search { topology, shard, request, unheard, answers });
    }

    fn take_answer(&mut self, env: &mut Env, token: Token, from: Host, report: Option<NodeReport>) {
        let Some(Search { topology, unheard, answers, .. }) = self.searches.get_mut(&token) else {
            return;
        };
        for member in unheard.extract_if(.., |member| Host::of(*member, topology) == from) {
            let report = report.filter(|report| report.member == member);
            answers.insert(member, report.map_or(Answer::Absent, Answer::Report));
        }
        if unheard.is_empty() {
            self.conclude(env, token);
        }
    }

    /// Ends the search or the drain that `token` names.
    fn conclude(&mut self, env: &mut Env, token: Token) {
        if let Some(change) = self.draining.remove(&token) {
            return self.propose(env, change);
        }
        let Some(mut search) = self.searches.remove(&token) else { return };
        let Search { topology, shard, request, answers, .. } = &search;
        if let Some(request) = request {
            if let Ok(change) = manual::decide(topology, shard, request, answers) {
                let (token, master) = (env.token(), Host::of(shard.master, topology));
                env.send(self.host(), master, Message::Drain(token, shard.epoch));
                let patience = if topology.is_up(shard.master) { DRAIN_TIMEOUT } else { ms(0) };
                env.timer(self.host(), token, patience, Timer::GiveUp);
                self.draining.insert(token, change);
            }
            return;
        }
        match search.decide(env) {
            Ok(change) => {
                self.waiting.remove(&search.shard.name);
                self.propose(env, change);
            }
            Err(wait) => {
                env.note(format_args!("{} has no master: {wait}", search.shard.name));
                self.waiting.insert(search.shard.name, wait);
            }
        }
    }

    fn propose(&self, env: &mut Env, change: Change) {
        env.send(self.host(), Host::Raft, Message::Propose(change));
    }
}

impl Search {
    /// All but the call to [`failover::successor`] is sabotage.
    fn decide(&mut self, env: &Env) -> Result<Change, Wait> {
        let Search { topology, shard, answers, .. } = self;
        for answer in answers.values_mut() {
            let Answer::Report(report) = answer else { continue };
            match env.sabotage {
                Some(Sabotage::RecoverByOffsetAlone) => {
                    report.log_epoch = report.log_epoch.min(Epoch(1));
                }
                Some(Sabotage::LetWipedDiskWin) => (report.is_persistent, report.keys) = (false, 0),
                _ => {}
            }
        }
        let decision = failover::successor(topology, shard, answers);
        let runs = shard.nodes().filter_map(|node| current_run(topology, node));
        let mut outsiders = runs.filter(|&it| topology.is_up(it) && !shard.in_sync.contains(&it));
        let is_suspect = |run: &Member| shard.in_sync.iter().any(|old| old.node == run.node);
        let outsider = outsiders.find(|it| is_suspect(it) == env.is(Sabotage::RecoverWithoutAll));
        match (env.sabotage, &decision, outsider) {
            (Some(Sabotage::PromoteOutsider), Ok(Change::Promote(_)), Some(outsider))
            | (
                Some(Sabotage::ForceUnasked | Sabotage::RecoverWithoutAll),
                Err(_),
                Some(outsider),
            ) => Ok(Change::Force(Succession::new(shard, outsider))),
            (Some(Sabotage::ForgetSuspects), Ok(Change::Recover(succession)), _) => {
                Ok(Change::Force(succession.clone()))
            }
            _ => decision,
        }
    }
}
