//! What a command is given to work with.

use std::ops::Deref;

use skerry_protocol::command::{ClusterCommand, Command, ServerCommand};
use skerry_protocol::resp::{Args, Reply};
use skerry_protocol::{CommandError, Slot};
use skerry_store::{Key, Locator};

use crate::batch::Plan;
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
    locator: Locator,
}

impl<'a> Request<'a> {
    #[inline]
    pub(crate) fn new(args: Args<'a>, command: &'static Command, plan: &Plan) -> Request<'a> {
        Request { args, command, key_at: plan.key_at as usize, locator: plan.locator }
    }

    /// The argument at `index`, which the command table must list as a key.
    #[inline]
    pub(crate) fn key(&self, index: usize) -> Key<'a> {
        let bytes = self.args.at(index);
        // All of a request's keys are in one slot.
        let locate = || Locator::new(bytes, self.locator.slot());
        if index == self.key_at { self.locator } else { locate() }.key(bytes)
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
