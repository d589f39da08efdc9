//! What a command is given to work with.

use std::ops::Deref;
use std::time::Duration;

use skerry_access::Chore;
use skerry_protocol::command::{ClusterCommand, Command, ServerCommand};
use skerry_protocol::resp::{Args, Reply};
use skerry_protocol::{CommandError, Slot};
use skerry_store::{Hash, Key};

use crate::{Dataset, Duty, KeyspaceEvents, MemoryLimit, Services, Session};

/// A command either writes its reply, or returns an error having written and changed nothing.
pub type Outcome<T = ()> = Result<T, CommandError>;

/// The fields are borrowed apart, so a command can copy from `db` straight into `reply`.
pub struct Context<'a> {
    pub db: &'a mut Dataset,
    pub reply: &'a mut Reply,
    pub session: &'a mut Session,
    pub services: &'a mut Services,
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

/// No reply is cut short below this. It is more than a connection keeps of earlier replies.
pub const MIN_REPLY_LEN: usize = 64 << 20;
pub(crate) const REPLY_TOO_LONG: &str = "ERR the reply is over four times proto-max-bulk-len";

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
