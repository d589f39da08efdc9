//! A connection's requests, made ready to run.
//!
//! Parsing, finding each command in the table, and hashing its key all need no engine, so an I/O
//! thread does them before it asks for one.

use skerry_protocol::command::{Command, CommandId, CrossSlot, Flags, find, resolve};
use skerry_protocol::resp::{Args, ProtocolError, RequestLimits, Requests};
use skerry_protocol::{CommandError, Slot};
use skerry_store::{Hash, Layout};

use crate::{Dataset, Outcome, Request};

/// The most requests in one batch, so that one deep pipeline cannot starve other clients.
const MAX_REQUESTS: usize = 1024;

#[derive(Debug)]
pub struct Batch {
    /// Append input to it, but leave parsing and consuming to the batch.
    pub requests: Requests,
    layout: Layout,
    /// One of each for every ready request. The hash is that of its first key, if it has one.
    plans: Vec<Plan>,
    hashes: Vec<Hash>,
    /// The part of a log that has been parsed ends between `MULTI` and `EXEC`.
    in_transaction: bool,
}

/// What is known about a request before it runs.
#[derive(Clone, Copy, Debug, Default)]
struct Plan {
    /// `None` if the request does not resolve, or its keys cross slots.
    command: Option<&'static Command>,
    /// The index of the first key, or 0 if there is none.
    key_at: usize,
}

impl Batch {
    pub fn new(layout: Layout) -> Batch {
        Batch {
            requests: Requests::default(),
            layout,
            plans: Vec::new(),
            hashes: Vec::new(),
            in_transaction: false,
        }
    }

    /// For requests that a master has accepted already, and that are not this node's to refuse.
    pub fn for_log(layout: Layout) -> Batch {
        let mut batch = Batch::new(layout);
        batch.requests.set_limits(RequestLimits::NONE);
        batch
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.plans.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.plans.is_empty()
    }

    /// Fills an empty batch from the input. An error comes only after all that precedes it has run.
    pub fn fill(&mut self) -> Result<(), ProtocolError> {
        if !self.is_empty() {
            return Ok(());
        }
        let parsed = self.requests.parse(MAX_REQUESTS);
        self.plan();
        if self.is_empty() { parsed } else { Ok(()) }
    }

    /// Fills an empty batch from a master's log. It stays empty rather than end inside a
    /// transaction.
    pub fn fill_from_log(&mut self) -> Result<(), ProtocolError> {
        let is =
            |args: Args<'_>, name: &[u8]| args.len() == 1 && args[0].eq_ignore_ascii_case(name);
        if !self.in_transaction {
            self.requests.parse(MAX_REQUESTS)?;
            let bound = self.requests.iter().rfind(|&args| is(args, b"multi") || is(args, b"exec"));
            self.in_transaction = bound.is_some_and(|last| is(last, b"multi"));
        }
        while self.in_transaction {
            let ready = self.requests.len();
            self.requests.parse(ready + 1)?;
            if self.requests.len() == ready {
                return Ok(());
            }
            self.in_transaction = !is(self.requests.get(ready), b"exec");
        }
        self.plan();
        Ok(())
    }

    /// Whether the reply to any request may tell of the data, or of a write to it.
    #[inline]
    pub fn is_about_data(&self) -> bool {
        let touching = Flags::WRITE | Flags::READONLY | Flags::MAY_REPLICATE;
        self.plans.iter().any(|plan| {
            plan.key_at != 0
                || plan.command.is_some_and(|command| {
                    command.flags.intersects(touching)
                        || matches!(command.id, CommandId::Transaction(_) | CommandId::Script(_))
                })
        })
    }

    /// The command and the slot of each request, where it has them.
    pub fn targets(&self) -> impl Iterator<Item = (Option<&'static Command>, Option<Slot>)> {
        let plans = self.plans.iter().zip(&self.hashes);
        plans.map(|(plan, hash)| (plan.command, (plan.key_at != 0).then(|| hash.slot())))
    }

    /// The command of the request at `index`, unless that is faulty.
    #[inline]
    pub fn command(&self, index: usize) -> Option<&'static Command> {
        self.plans[index].command
    }

    /// Where each request's first key belongs.
    #[inline]
    pub fn hashes(&self) -> &[Hash] {
        &self.hashes
    }

    /// Drops the oldest `count` requests.
    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.requests.consume(count);
        self.plans.drain(..count);
        self.hashes.drain(..count);
    }

    /// The request at `index`, unless it has a [`Batch::fault`].
    #[inline(always)]
    pub(crate) fn request(&self, index: usize) -> Option<Request<'_>> {
        let Plan { command, key_at } = self.plans[index];
        Some(Request::new(self.requests.get(index), command?, key_at, self.hashes[index]))
    }

    /// Why the request at `index` cannot run.
    #[cold]
    pub(crate) fn fault(&self, index: usize) -> CommandError {
        fault(self.requests.get(index))
    }

    fn plan(&mut self) {
        for index in 0..self.requests.len() {
            let (plan, hash) = plan(self.requests.get(index), self.layout).unwrap_or_default();
            self.plans.push(plan);
            self.hashes.push(hash);
        }
    }
}

impl<'a> Request<'a> {
    /// For a request that is not part of a batch.
    pub(crate) fn resolve(args: Args<'a>, db: &Dataset) -> Outcome<Request<'a>> {
        match plan(args, db.keyspace.layout()) {
            Some((Plan { command: Some(command), key_at }, hash)) => {
                Ok(Request::new(args, command, key_at, hash))
            }
            _ => Err(fault(args)),
        }
    }
}

fn fault(args: Args<'_>) -> CommandError {
    resolve(args).map_or_else(|error| error.to_string(), |_| CrossSlot.to_string()).into()
}

#[inline(always)]
fn plan(args: Args<'_>, layout: Layout) -> Option<(Plan, Hash)> {
    let command = find(args)?;
    let (key_at, hash) = match command.only_key() {
        Some(key_at) => (key_at, layout.key(args.get(key_at)?).hash()),
        None => locate_several(command, args, layout)?,
    };
    Some((Plan { command: Some(command), key_at }, hash))
}

/// The index and the hash of the first key. `None` if the keys cross slots.
#[inline(never)]
fn locate_several(command: &Command, args: Args<'_>, layout: Layout) -> Option<(usize, Hash)> {
    let Some(key_at) = command.key_positions(args).next() else { return Some(Default::default()) };
    let is_together = layout == Layout::Whole || command.slot(args).is_ok();
    is_together.then(|| (key_at, layout.key(&args[key_at]).hash()))
}
