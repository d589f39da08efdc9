//! What a command is given to work with.

use std::ops::Deref;

use skerry_protocol::command::{ClusterCommand, Command, ServerCommand};
use skerry_protocol::resp::{Args, Reply};
use skerry_protocol::{CommandError, Slot};
use skerry_store::{Hash, Key};

use crate::{Clients, Dataset, Duty, Session, Stats};

/// A command either writes its reply, or returns an error having written and changed nothing.
pub type Outcome<T = ()> = Result<T, CommandError>;

/// The fields are borrowed apart, so a command can copy from `db` straight into `reply`.
pub struct Context<'a> {
    pub db: &'a mut Dataset,
    pub reply: &'a mut Reply,
    pub session: &'a mut Session,
    pub services: &'a mut Services,
}

/// The engine's state besides its data.
pub struct Services {
    pub clients: Clients,
    pub stats: Stats,
    pub duty: Duty,
    pub limits: Limits,
    pub(crate) rng: fastrand::Rng,
}

/// The settings that commands obey.
#[derive(Clone, Debug)]
pub struct Limits {
    /// The longest that a command may make a string.
    pub string_len: usize,
}

/// A request that has resolved to a command. Dereferences to its arguments.
pub struct Request<'a> {
    pub args: Args<'a>,
    pub command: &'static Command,
    key_at: usize,
    hash: Hash,
}

impl<'a> Request<'a> {
    #[inline]
    pub(crate) fn new(
        args: Args<'a>,
        command: &'static Command,
        key_at: usize,
        hash: Hash,
    ) -> Request<'a> {
        Request { args, command, key_at, hash }
    }

    /// The argument at `index`, which the command table must list as a key.
    #[inline(always)]
    pub(crate) fn key(&self, index: usize) -> Key<'a> {
        let bytes = self.args.at(index);
        if index == self.key_at { self.hash.key(bytes) } else { self.later_key(bytes) }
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
        // All of a request's keys are in one slot.
        Hash::in_slot(bytes, self.hash.slot()).key(bytes)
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
}

#[derive(Clone, Copy, Debug)]
pub enum HostCommand {
    Server(ServerCommand),
    Cluster(ClusterCommand),
}
