//! A connection's requests, made ready to run.
//!
//! Parsing, finding each command in the table, and hashing its key all need no engine, so an I/O
//! thread does them before it asks for one.

use skerry_protocol::Slot;
use skerry_protocol::command::{Command, CrossSlot, resolve};
use skerry_protocol::resp::{Args, ProtocolError, Requests};
use skerry_store::{Layout, Locator};

/// The most requests in one batch, so that one deep pipeline cannot starve other clients.
const MAX_REQUESTS: usize = 1024;

#[derive(Debug)]
pub struct Batch {
    /// Append input to it, but leave parsing and consuming to the batch.
    pub requests: Requests,
    layout: Layout,
    /// One for each ready request.
    pub(crate) plans: Vec<Plan>,
}

/// What is known about a request before it runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    /// `None` if the request does not resolve.
    pub(crate) command: Option<&'static Command>,
    /// The index of the first key, or 0 if there is none, and where that key belongs.
    pub(crate) key_at: u32,
    pub(crate) locator: Locator,
    pub(crate) crosses_slots: bool,
}

impl Batch {
    pub fn new(layout: Layout) -> Batch {
        Batch { requests: Requests::default(), layout, plans: Vec::new() }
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
        self.requests.parse(MAX_REQUESTS)?;
        let is =
            |args: &Args<'_>, name: &[u8]| args.len() == 1 && args[0].eq_ignore_ascii_case(name);
        let boundaries = self.requests.iter().rev().find(|a| is(a, b"multi") || is(a, b"exec"));
        let mut is_open = boundaries.is_some_and(|last| is(&last, b"multi"));
        while is_open {
            let ready = self.requests.len();
            self.requests.parse(ready + 1)?;
            if self.requests.len() == ready {
                return Ok(());
            }
            is_open = !is(&self.requests.get(ready), b"exec");
        }
        self.plan();
        Ok(())
    }

    /// Drops the oldest `count` requests.
    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.requests.consume(count);
        self.plans.drain(..count);
    }

    fn plan(&mut self) {
        self.plans.extend(self.requests.iter().map(|args| Plan::new(args, self.layout)));
    }
}

impl Plan {
    #[inline]
    pub(crate) fn new(args: Args<'_>, layout: Layout) -> Plan {
        let command = resolve(args).ok();
        let mut plan =
            Plan { command, key_at: 0, locator: Locator::default(), crosses_slots: false };
        let Some(command) = command else { return plan };
        let Some(key_at) = command.only_key().or_else(|| command.key_positions(args).next()) else {
            return plan;
        };
        let slot = match layout {
            Layout::Whole => Ok(None),
            Layout::BySlot => command.slot(args),
        };
        match slot {
            Ok(slot) => plan.locator = Locator::new(&args[key_at], slot.unwrap_or(Slot::FIRST)),
            Err(CrossSlot) => plan.crosses_slots = true,
        }
        plan.key_at = key_at as u32;
        plan
    }
}
