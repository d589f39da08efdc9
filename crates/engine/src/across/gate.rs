//! Keeps ordinary requests off the slots that transactions have locked.

use skerry_protocol::command::{Command, CommandId, Flags, TransactionCommand};
use skerry_protocol::{CommandError, Slot};
use skerry_store::Time;

use super::locks::{STUCK_MILLIS, Turn};
use super::{Claim, Mode};
use crate::commands::is_never_queued;
use crate::{Context, Flow, Request, Services};

impl Services {
    /// Whether a command that cannot wait, as a script's cannot, finds the slot neither locked nor
    /// changing hands.
    #[inline]
    pub(crate) fn may_touch(&self, slot: Slot, command: &Command) -> bool {
        let is_free = self.across.locks.allows(slot, Mode::of(command.may_write()));
        (is_free || !self.duty.is_master())
            && self.held_slots.as_ref().is_none_or(|held| !held.contains(slot))
    }
}

impl Context<'_> {
    #[inline(always)]
    pub(crate) fn meets_lock(&self, request: &Request<'_>) -> bool {
        !self.services.across.locks.is_none_held() && self.obstructed_claim(request).is_some()
    }

    /// For a request that meets a lock: makes it wait, or else refuses it and returns `true`. A
    /// proxy's connection is shared, so it does not wait for a lock that is stuck.
    pub(crate) fn await_lock(&mut self, request: &Request<'_>) -> bool {
        let claim = self.obstructed_claim(request).expect("it meets a lock");
        let (locks, now) = (&mut self.services.across.locks, self.db.now());
        let until = match locks.obstructed_since(&claim).filter(|_| self.session.is_proxy) {
            Some(since) => Time(since.min(now).0 + STUCK_MILLIS),
            None => Time::NEVER,
        };
        if until <= now {
            locks.leave(Turn::Client(self.session.id));
            // Its watches stay, for the next try.
            self.session.transaction = None;
            self.reply.error(CommandError::ELSEWHERE.as_str());
            return true;
        }
        locks.enqueue(Turn::Client(self.session.id), claim);
        self.session.flow = Flow::Block(until);
        false
    }

    /// What the request would touch now, if a lock is in the way. A replica's locks are only kept
    /// for when it is promoted.
    #[inline(never)]
    fn obstructed_claim(&self, request: &Request<'_>) -> Option<Claim> {
        let (command, locks) = (request.command, &self.services.across.locks);
        let mode = Mode::of(command.may_write());
        let claim = match (&self.session.transaction, command.id) {
            _ if !self.services.duty.is_master() => return None,
            (Some(queued), CommandId::Transaction(TransactionCommand::Exec)) => {
                let mode = Mode::of(queued.flags.intersects(Flags::WRITE | Flags::MAY_REPLICATE));
                let watched = self.services.watches.keys_of(self.session.watcher);
                let watched = watched.iter().map(|(_, key)| Slot::of(key));
                match queued.is_about_every_key {
                    true => Claim::everything(mode),
                    false => Claim::new(mode, watched.chain(queued.slot.ok().flatten())),
                }
            }
            (Some(_), _) if !is_never_queued(command) || request.has_key() => return None,
            _ if command.is_about_every_key() => Claim::everything(mode),
            _ if !request.has_key() || locks.allows(request.slot(), mode) => return None,
            _ => Claim::new(mode, [request.slot()]),
        };
        (!locks.is_free(&claim)).then_some(claim)
    }
}
