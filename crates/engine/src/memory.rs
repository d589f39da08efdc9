//! The memory limit, as commands meet it: room is made first, and without room whatever could use
//! more is refused.

use skerry_protocol::CommandError;
use skerry_protocol::command::{CommandId, Flags, TransactionCommand};
use skerry_store::{Keyspace, Order, Policy};

use crate::call::is_constant_time;
use crate::eviction::Room;
use crate::{Context, Host, Outcome, Request};

pub(crate) const OUT_OF_MEMORY: CommandError =
    CommandError::new("OOM command not allowed when used memory > 'maxmemory'.");

/// Tells how many bytes count against the limit. It is asked before every command.
pub type Gauge = fn(&Keyspace) -> usize;

#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryLimit {
    /// 0 for no limit.
    pub bytes: usize,
    /// With none, nothing is evicted.
    pub policy: Option<Policy>,
    pub samples: usize,
}

impl MemoryLimit {
    #[inline]
    pub(crate) fn order(&self) -> Option<Order> {
        self.policy.map(|policy| policy.order)
    }
}

impl Context<'_> {
    /// To be called when the limit or its policy has changed in the middle of a batch.
    pub fn review_memory_limit(&mut self) {
        self.db.stamp_for(&self.services.limits.memory);
    }

    /// Whether the request can run with no thought for the limit.
    #[inline(always)]
    pub(crate) fn has_room_for(&self, request: &Request<'_>) -> bool {
        let limit = self.services.limits.memory.bytes;
        limit == 0
            || is_constant_time(request.command) && self.used() + request.resp().len() <= limit
    }

    /// Evicts what the request needs evicted.
    pub(crate) fn make_room_for(&mut self, request: &Request<'_>) -> Room {
        let command = request.command;
        let incoming = if command.has(Flags::DENYOOM) { request.resp().len() } else { 0 };
        // A script does not say beforehand whether it will write.
        let may_grow = command.has(Flags::DENYOOM | Flags::MAY_REPLICATE)
            || self.session.transaction.is_some();
        self.services.make_room(self.db, incoming, may_grow)
    }

    /// Answers a request. If it leaves a value that is larger than the limit, that is the next to
    /// be evicted: otherwise every other key would go first, in vain.
    pub(crate) fn answer_within_limit(&mut self, request: &Request<'_>, host: &mut dyn Host) {
        self.answer(request, host);
        let MemoryLimit { bytes: limit @ 1.., policy: Some(policy), .. } =
            self.services.limits.memory
        else {
            return;
        };
        let is_unbounded = !is_constant_time(request.command)
            && request.command.has(Flags::DENYOOM | Flags::MAY_REPLICATE);
        // It is slow to measure a value, so that waits until the limit is clearly passed.
        if is_unbounded && self.used() > limit + limit / 64 {
            for position in request.command.key_positions(request.args) {
                if let Some((_, record)) = self.db.raw().find(request.key(position))
                    && record.memory_usage() > limit
                {
                    self.services.eviction.evictor.nominate(policy, self.db.selected, record);
                }
            }
        }
    }

    pub(crate) fn admit_growth(&mut self, request: &Request<'_>) -> Outcome {
        if !self.services.is_out_of_memory {
            return Ok(());
        }
        let flags = match (request.command.id, &self.session.transaction) {
            (CommandId::Transaction(TransactionCommand::Exec), Some(queued)) => queued.flags,
            _ => self.services.flags_of(request),
        };
        if flags.contains(Flags::DENYOOM) { Err(OUT_OF_MEMORY) } else { Ok(()) }
    }

    #[inline]
    fn used(&self) -> usize {
        (self.services.gauge)(&self.db.keyspace)
    }
}
