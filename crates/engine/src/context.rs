//! What a command is given to work with.

use std::ops::Deref;
use std::time::Duration;

use skerry_access::Chore;
use skerry_protocol::command::{ClusterCommand, Command, Flags, ServerCommand};
use skerry_protocol::resp::{Args, Reply};
use skerry_protocol::{CommandError, Slot, SlotSet};
use skerry_store::{Hash, Key, Layout, Time};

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
    Bar, ClientId, ClientKind, Clients, Dataset, Duty, Flow, Gauge, KeyspaceEvents, MemoryLimit,
    Message, Session, Stats, Users,
};

/// A command either writes its reply, or returns an error having written and changed nothing.
pub type Outcome<T = ()> = Result<T, CommandError>;

/// The fields are borrowed apart, so a command can copy from `db` straight into `reply`.
pub struct Context<'a> {
    pub db: &'a mut Dataset,
    pub reply: &'a mut Reply,
    pub session: &'a mut Session,
    pub services: &'a mut Services,
}

/// Tells the time since the Unix epoch.
pub type Clock = Box<dyn Fn() -> Duration + Send>;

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

/// The settings that commands obey.
#[derive(Clone, Debug, Default)]
pub struct Limits {
    /// The longest that a command may make a string.
    pub string_len: usize,
    /// Which changes to keys are published.
    pub keyspace_events: KeyspaceEvents,
    /// The most keys that are remembered for client-side caches.
    pub tracked_keys: usize,
    /// The most bytes of requests that a transaction may queue.
    pub transaction_len: usize,
    /// How long a command must take to enter the slow log, and how many entries that keeps.
    pub slow_from: Option<Duration>,
    pub slowlog_len: usize,
    /// The most memory that scripts may use, and how long one runs before others are told so.
    pub script_memory: usize,
    pub busy_after: Duration,
    pub memory: MemoryLimit,
}

impl Limits {
    /// How much output may be waiting before a request that repeats values is given errors in their
    /// place. Without it, a short `MGET` or transaction could take any amount of memory.
    #[inline]
    pub(crate) fn reply_len(&self) -> usize {
        self.string_len.saturating_mul(4).max(MIN_REPLY_LEN)
    }
}

/// More than a connection keeps of earlier replies.
const MIN_REPLY_LEN: usize = 64 << 20;
pub(crate) const REPLY_TOO_LONG: &str = "ERR the reply is over four times proto-max-bulk-len";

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

/// A request that has resolved to a command. Dereferences to its arguments.
pub struct Request<'a> {
    pub args: Args<'a>,
    pub command: &'static Command,
    /// The index and the hash of its first key. The index is 0 if it has none.
    pub(crate) key_at: u32,
    pub(crate) hash: Hash,
    /// Its keys are in several slots.
    pub(crate) is_scattered: bool,
}

impl<'a> Request<'a> {
    /// The argument at `index`, which the command table must list as a key.
    #[inline(always)]
    pub(crate) fn key(&self, index: usize) -> Key<'a> {
        let bytes = self.args.at(index);
        if index == self.key_at as usize { self.hash.key(bytes) } else { self.later_key(bytes) }
    }

    /// Whether it has any key, and so a slot.
    #[inline]
    pub(crate) fn has_key(&self) -> bool {
        self.key_at != 0
    }

    #[inline]
    pub(crate) fn slot(&self) -> Slot {
        self.hash.slot()
    }

    fn later_key(&self, bytes: &'a [u8]) -> Key<'a> {
        let slot = if self.is_scattered { Slot::of(bytes) } else { self.hash.slot() };
        Hash::in_slot(bytes, slot).key(bytes)
    }
}

impl<'a> Deref for Request<'a> {
    type Target = Args<'a>;

    #[inline]
    fn deref(&self) -> &Args<'a> {
        &self.args
    }
}

/// The process around an engine.
pub trait Host {
    /// Runs a command that is about the process or the cluster, not about data.
    fn serve(&mut self, command: HostCommand, cx: &mut Context<'_>, args: Args<'_>) -> Outcome;

    /// The error for a request that the node's [`Duty`] does not admit. `slot` is that of its
    /// keys, on a sharded node.
    fn refuse(&self, duty: &Duty, slot: Option<Slot>) -> CommandError;

    /// Finishes an `ACL` command that needs a file or the sentinels.
    fn tend_users(&mut self, _: Chore, _: &mut Context<'_>) -> Outcome {
        Err("ERR there is nowhere to keep users".into())
    }

    /// A script is taking long on this thread, so whatever else it serves should move to another.
    fn step_aside(&mut self) {}
}

#[derive(Clone, Copy, Debug)]
pub enum HostCommand {
    Server(ServerCommand),
    Cluster(ClusterCommand),
}

/// Stands in for the host where only data is at stake: in a log, or in a request that had blocked.
pub(crate) struct NoHost;

impl Host for NoHost {
    fn serve(&mut self, _: HostCommand, _: &mut Context<'_>, _: Args<'_>) -> Outcome {
        Err("ERR this command has no place in a log".into())
    }

    fn refuse(&self, _: &Duty, _: Option<Slot>) -> CommandError {
        "ERR this node no longer serves the key".into()
    }
}
