//! A connection's requests, made ready to run.
//!
//! Parsing, finding each command in the table, and hashing its key all need no engine, so an I/O
//! thread does them before it asks for one.

use skerry_protocol::command::{
    Command, CommandId, CrossSlot, Flags, GeoCommand, SortedSetCommand, find, resolve,
};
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
    /// Whether the keys of a request may be in several slots.
    is_wide: bool,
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
    key_at: u32,
    /// Its keys are in several slots.
    is_scattered: bool,
}

impl Batch {
    pub fn new(layout: Layout) -> Batch {
        Batch {
            requests: Requests::default(),
            layout,
            is_wide: false,
            plans: Vec::new(),
            hashes: Vec::new(),
            in_transaction: false,
        }
    }

    /// For requests that a master has accepted already, and that are not this node's to refuse.
    pub fn for_log(layout: Layout) -> Batch {
        let mut batch = Batch { is_wide: true, ..Batch::new(layout) };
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
        use CommandId::{Across, Script, Transaction};

        let touching = Flags::WRITE | Flags::READONLY | Flags::MAY_REPLICATE;
        self.plans.iter().any(|plan| {
            plan.key_at != 0
                || plan.command.is_some_and(|command| {
                    command.flags.intersects(touching)
                        || matches!(command.id, Transaction(_) | Script(_) | Across(_))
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
        self.plans[index].request(self.requests.get(index), self.hashes[index])
    }

    /// To be called before each request runs, in turn.
    #[inline(always)]
    pub(crate) fn look_ahead(&self, db: &Dataset, index: usize) {
        db.raw().look_ahead(&self.hashes, index, |index| self.likely_member(index));
    }

    fn likely_member(&self, index: usize) -> Option<&[u8]> {
        let args = self.requests.get(index);
        match self.plans[index].command?.id {
            CommandId::SortedSet(SortedSetCommand::ZAdd | SortedSetCommand::ZIncrBy)
            | CommandId::Geo(GeoCommand::GeoAdd) => args.get(args.len() - 1),
            _ => args.get(2),
        }
    }

    /// Why the request at `index` cannot run.
    #[cold]
    pub(crate) fn fault(&self, index: usize) -> CommandError {
        fault(self.requests.get(index))
    }

    fn plan(&mut self) {
        for index in 0..self.requests.len() {
            let (plan, hash) =
                plan(self.requests.get(index), self.layout, self.is_wide).unwrap_or_default();
            self.plans.push(plan);
            self.hashes.push(hash);
        }
    }
}

impl<'a> Request<'a> {
    /// For a request that is not part of a batch.
    pub(crate) fn resolve(args: Args<'a>, db: &Dataset) -> Outcome<Request<'a>> {
        let planned = plan(args, db.keyspace.layout(), db.reach.is_wide());
        planned.and_then(|(plan, hash)| plan.request(args, hash)).ok_or_else(|| fault(args))
    }
}

impl Plan {
    #[inline(always)]
    fn request(self, args: Args<'_>, hash: Hash) -> Option<Request<'_>> {
        let Plan { command, key_at, is_scattered } = self;
        Some(Request { args, command: command?, key_at, is_scattered, hash })
    }
}

fn fault(args: Args<'_>) -> CommandError {
    resolve(args).map_or_else(|error| error.to_string(), |_| CrossSlot.to_string()).into()
}

#[inline(always)]
fn plan(args: Args<'_>, layout: Layout, is_wide: bool) -> Option<(Plan, Hash)> {
    let command = find(args)?;
    let Some(key_at) = command.only_key() else {
        return plan_several(command, args, layout, is_wide);
    };
    let plan = Plan { command: Some(command), key_at: key_at as u32, is_scattered: false };
    Some((plan, layout.key(args.get(key_at)?).hash()))
}

#[inline(never)]
fn plan_several(
    command: &'static Command,
    args: Args<'_>,
    layout: Layout,
    is_wide: bool,
) -> Option<(Plan, Hash)> {
    let first = command.key_positions(args).next();
    let is_scattered = layout == Layout::BySlot && command.slot(args).is_err();
    let plan = Plan { command: Some(command), key_at: first.unwrap_or(0) as u32, is_scattered };
    let hash = first.map(|at| layout.key(&args[at]).hash()).unwrap_or_default();
    (is_wide || !is_scattered).then_some((plan, hash))
}
