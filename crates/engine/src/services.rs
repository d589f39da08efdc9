//! All that commands share besides the data: the clients, the node's role, and the clock.

use std::time::Duration;

use skerry_protocol::SlotSet;
use skerry_protocol::command::Flags;
use skerry_store::{Layout, Time};

use crate::across::Across;
use crate::blocking::Blocking;
use crate::eviction::Eviction;
use crate::monitors::Monitors;
use crate::pause::{Hold, Pause};
use crate::script::Scripts;
use crate::slowlog::SlowLog;
use crate::stats::Stopwatch;
use crate::subscriptions::{Subscriptions, Topic};
use crate::tracking::Tracking;
use crate::watches::Watches;
use crate::{
    Bar, ClientId, ClientKind, Clients, Dataset, Duty, Flow, Gauge, Limits, Message, Outcome,
    Stats, Users,
};

/// The engine's state besides its data.
pub struct Services {
    pub clients: Clients,
    pub stats: Stats,
    pub duty: Duty,
    pub bar: Option<Bar>,
    pub limits: Limits,
    pub gauge: Gauge,
    pub users: Users,
    /// No room could be made before the running request began.
    pub(crate) is_out_of_memory: bool,
    /// Set on a cluster member: what has been published here, until the host takes it to relay.
    pub outbox: Option<Vec<Message>>,
    pub(crate) across: Across,
    /// The mark in the log at which a snapshot is to begin.
    pub(crate) awaited_mark: Option<Vec<u8>>,
    pub(crate) blocking: Blocking,
    pub(crate) clock: Clock,
    pub(crate) eviction: Eviction,
    /// Set while slots change hands.
    pub(crate) held_slots: Option<SlotSet>,
    pub(crate) monitors: Monitors,
    pub(crate) pause: Pause,
    pub(crate) rng: fastrand::Rng,
    pub(crate) scripts: Scripts,
    pub(crate) slowlog: SlowLog,
    pub(crate) stopwatch: Stopwatch,
    pub(crate) subscriptions: Subscriptions,
    pub(crate) tracking: Tracking,
    pub(crate) watches: Watches,
}

/// Tells the time since the Unix epoch.
pub type Clock = Box<dyn Fn() -> Duration + Send>;

impl Services {
    pub(crate) fn new(duty: Duty, limits: Limits, clock: Clock) -> Services {
        Services {
            clients: Clients::default(),
            stats: Stats::default(),
            duty,
            bar: None,
            limits,
            gauge: |_| 0,
            users: Users::default(),
            is_out_of_memory: false,
            outbox: None,
            across: Across::default(),
            awaited_mark: None,
            blocking: Blocking::default(),
            clock,
            eviction: Eviction::default(),
            held_slots: None,
            monitors: Monitors::default(),
            pause: Pause::default(),
            rng: fastrand::Rng::new(),
            scripts: Scripts::default(),
            slowlog: SlowLog::default(),
            stopwatch: Stopwatch::default(),
            subscriptions: Subscriptions::default(),
            tracking: Tracking::default(),
            watches: Watches::default(),
        }
    }

    pub fn set_hold(&mut self, hold: Hold) {
        self.pause.set_hold(hold);
        self.wake_paused();
    }

    pub(crate) fn wake_paused(&self) {
        let waiting = self.clients.sessions().filter(|s| matches!(s.flow, Flow::Block(_)));
        waiting.for_each(|session| self.clients.ring(session.id));
    }

    /// Whether this node is a member of a sharded cluster.
    pub(crate) fn is_of_a_shard(&self, db: &Dataset) -> bool {
        self.outbox.is_some() && db.keyspace.layout() == Layout::BySlot
    }

    /// Whether this node may now add to its log.
    #[inline]
    pub(crate) fn may_log(&self, now: Time) -> bool {
        self.duty.is_master() && !self.pause.is_on(now) && self.pass(Flags::MAY_REPLICATE).is_ok()
    }

    /// Whether a command with these flags gets past the bar.
    #[inline(always)]
    pub(crate) fn pass(&self, flags: Flags) -> Outcome {
        match &self.bar {
            Some(bar) if bar.flags.intersects(flags) => Err(bar.error.clone()),
            _ => Ok(()),
        }
    }

    /// Ends all that a client has standing, as it leaves or sends `RESET`.
    pub(crate) fn forget(&mut self, client: ClientId) {
        self.blocking.remove(client);
        self.monitors.remove(&client);
        self.subscriptions.remove(client);
        self.tracking.stop(client);
        self.watches.unwatch(client.number);
    }

    /// How many clients wait or watch, and on how many keys, under the names that `INFO` uses.
    pub fn client_counts(&self) -> Vec<(&'static str, usize)> {
        let held =
            self.clients.sessions().filter(|s| matches!(s.flow, Flow::Block(_) | Flow::Pause));
        vec![
            ("blocked_clients", held.filter(|s| s.kind == ClientKind::Normal).count()),
            ("total_blocking_keys", self.blocking.key_count()),
            ("total_blocking_keys_on_nokey", self.blocking.keys_minding_removal()),
            ("tracking_clients", self.tracking.client_count()),
            ("pubsub_clients", self.subscriptions.client_count()),
            ("watching_clients", self.watches.client_count()),
            ("total_watched_keys", self.watches.key_count()),
        ]
    }

    /// How many channels, patterns, keys and prefixes clients listen to, likewise.
    pub fn topic_counts(&self) -> impl Iterator<Item = (&'static str, usize)> {
        let topics = [
            ("pubsub_channels", Topic::Channel),
            ("pubsub_patterns", Topic::Pattern),
            ("pubsubshard_channels", Topic::ShardChannel),
        ];
        let counts = topics.map(|(name, topic)| (name, self.subscriptions.names(topic).len()));
        counts.into_iter().chain(self.tracking.counts())
    }

    pub fn now(&self) -> Time {
        Time((self.clock)().as_millis() as i64)
    }

    /// Reads the clock, and settles the time of the commands that have run untimed.
    #[inline]
    pub(crate) fn read_clock(&mut self) -> Duration {
        let time = (self.clock)();
        self.stopwatch.read(time, &mut self.stats);
        time
    }

    /// The time now, as nearly as the last reading gives it.
    pub(crate) fn start_timing(&mut self) -> Duration {
        self.stop_timing();
        self.stopwatch.last_reading()
    }

    #[inline]
    pub(crate) fn stop_timing(&mut self) {
        if self.stopwatch.skipped() > 0 {
            self.read_clock();
        }
    }
}
