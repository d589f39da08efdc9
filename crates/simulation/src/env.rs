//! Time, chance and the network: all that the simulated processes share.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};
use std::time::Duration;

use fastrand::Rng;
use skerry_node::rules::Fsync;

use crate::message::{Host, Message, Timer, Token};
use crate::sabotage::Sabotage;

/// The default of `down-after-milliseconds`.
pub(crate) const DOWN_AFTER: Duration = ms(500);

pub(crate) const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scenario {
    /// Slots stay where they are, and logs say nothing of them.
    Failover,
    Migration,
}

pub(crate) struct Env {
    pub(crate) moves_slots: bool,
    pub(crate) now: Duration,
    pub(crate) rng: Rng,
    pub(crate) fsync: Fsync,
    /// The longest that a sync takes.
    pub(crate) sync_time: Duration,
    /// The chance that a message is very late, and also that it is lost, and that it is repeated.
    pub(crate) mishaps: f64,
    /// Until when the disk of each of these hosts finishes no sync.
    pub(crate) stalls: BTreeMap<Host, Duration>,
    pub(crate) cuts: Vec<Cut>,
    pub(crate) sabotage: Option<Sabotage>,
    /// The situations that this run has been in.
    pub(crate) reached: BTreeSet<&'static str>,
    pub(crate) trace: Option<String>,
    latency: Duration,
    queue: BTreeMap<(Duration, Token), Box<Envelope>>,
    /// When the last message of each stream arrives.
    streams: BTreeMap<(Host, Host), Duration>,
    last_token: Token,
}

pub(crate) struct Envelope {
    pub(crate) from: Host,
    pub(crate) to: Host,
    pub(crate) message: Message,
}

/// One direction of a partition.
pub(crate) struct Cut {
    pub(crate) from: Host,
    pub(crate) to: Host,
    pub(crate) until: Duration,
    /// A firewall refuses connections, so a node that is alive is taken for dead at once.
    pub(crate) refuses: bool,
}

impl Env {
    pub(crate) fn new(
        scenario: Scenario,
        seed: u64,
        sabotage: Option<Sabotage>,
        is_traced: bool,
    ) -> Env {
        let mut rng = Rng::with_seed(seed);
        Env {
            moves_slots: scenario == Scenario::Migration,
            now: Duration::ZERO,
            fsync: if rng.u8(..3) == 0 { Fsync::Always } else { Fsync::Auto },
            sync_time: ms([1, 10, 100][rng.usize(..3)]),
            latency: ms([1, 1, 5][rng.usize(..3)]),
            rng,
            mishaps: 0.0,
            stalls: BTreeMap::new(),
            cuts: Vec::new(),
            sabotage,
            reached: BTreeSet::new(),
            trace: is_traced.then(String::new),
            queue: BTreeMap::new(),
            streams: BTreeMap::new(),
            last_token: 0,
        }
    }

    /// Moves time on to the next event.
    pub(crate) fn next(&mut self) -> Envelope {
        let ((at, _), envelope) = self.queue.pop_first().expect("clocks never stop ticking");
        self.now = at;
        *envelope
    }

    pub(crate) fn is(&self, sabotage: Sabotage) -> bool {
        self.sabotage == Some(sabotage)
    }

    pub(crate) fn reach(&mut self, situation: &'static str) {
        self.reached.insert(situation);
    }

    pub(crate) fn note(&mut self, line: fmt::Arguments<'_>) {
        if let Some(trace) = &mut self.trace {
            writeln!(trace, "{:10.3} ms  {line}", self.now.as_secs_f64() * 1e3).unwrap();
        }
    }

    pub(crate) fn token(&mut self) -> Token {
        self.last_token += 1;
        self.last_token
    }

    pub(crate) fn id(&mut self) -> [u8; 20] {
        std::array::from_fn(|_| self.rng.u8(..))
    }

    pub(crate) fn chance(&mut self, probability: f64) -> bool {
        self.rng.f64() < probability
    }

    pub(crate) fn up_to(&mut self, longest: Duration) -> Duration {
        Duration::from_nanos(self.rng.u64(1..=longest.as_nanos() as u64))
    }

    /// From about a thousandth of `longest` up to it, each order of magnitude being as likely.
    pub(crate) fn any_scale(&mut self, longest: Duration) -> Duration {
        let limit = longest / (1 << self.rng.u32(..9));
        self.up_to(limit)
    }

    pub(crate) fn timer(&mut self, host: Host, owner: Token, delay: Duration, timer: Timer) {
        self.after(host, delay, Message::Timer(owner, timer));
    }

    pub(crate) fn after(&mut self, host: Host, delay: Duration, message: Message) {
        self.deliver_at(self.now + delay, Envelope { from: host, to: host, message });
    }

    /// As a call on a connection of its own: it may be late, overtaken, lost or repeated.
    pub(crate) fn send(&mut self, from: Host, to: Host, message: Message) {
        if self.cuts_between(from, to).any(|cut| cut.refuses) {
            let message = match message {
                Message::Probe(token) => Message::Answer(token, None),
                Message::Drain(token, _) => Message::Drained(token),
                _ => return,
            };
            return self
                .deliver_at(self.now + self.latency, Envelope { from: to, to: from, message });
        }
        if self.chance(self.mishaps) {
            let at = self.arrival(from, to) + self.any_scale(ms(2000));
            self.deliver_at(at, Envelope { from, to, message: message.clone() });
        }
        let is_cut = self.cuts_between(from, to).next().is_some();
        if !self.chance(if is_cut { 0.5 } else { self.mishaps }) {
            let at = self.arrival(from, to);
            self.deliver_at(at, Envelope { from, to, message });
        }
    }

    /// As on a TCP connection: it may be late, but it arrives once and in order.
    pub(crate) fn stream(&mut self, from: Host, to: Host, message: Message) {
        let at = self.arrival(from, to);
        let at = *self.streams.entry((from, to)).and_modify(|it| *it = at.max(*it)).or_insert(at);
        self.deliver_at(at, Envelope { from, to, message });
    }

    fn arrival(&mut self, from: Host, to: Host) -> Duration {
        let open = self.cuts_between(from, to).map(|cut| cut.until).fold(self.now, Duration::max);
        let delay = if self.chance(self.mishaps) { ms(1000) } else { self.latency };
        open + self.any_scale(delay)
    }

    fn cuts_between(&self, from: Host, to: Host) -> impl Iterator<Item = &Cut> {
        self.cuts.iter().filter(move |cut| cut.until > self.now && (cut.from, cut.to) == (from, to))
    }

    fn deliver_at(&mut self, at: Duration, envelope: Envelope) {
        let token = self.token();
        self.queue.insert((at, token), Box::new(envelope));
    }
}
