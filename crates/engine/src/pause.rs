//! `CLIENT PAUSE`.

use skerry_protocol::command::{Command, CommandId, Flags, TransactionCommand};
use skerry_store::Time;

use crate::Session;

/// Until when each kind of command is held back.
#[derive(Debug, Default)]
pub(crate) struct Pause {
    writes: Time,
    everything: Time,
}

impl Pause {
    /// A pause is never shortened by another.
    pub(crate) fn extend(&mut self, until: Time, only_writes: bool) {
        self.writes = self.writes.max(until);
        if !only_writes {
            self.everything = self.everything.max(until);
        }
    }

    #[inline]
    pub(crate) fn is_on(&self, now: Time) -> bool {
        now < self.writes
    }

    /// Until when this command must wait, if it must.
    pub(crate) fn holds(&self, command: &Command, session: &Session, now: Time) -> Option<Time> {
        let changes_log = match (command.id, &session.transaction) {
            (CommandId::Transaction(TransactionCommand::Exec), Some(transaction)) => {
                transaction.flags
            }
            _ => command.flags,
        }
        .intersects(Flags::WRITE | Flags::MAY_REPLICATE);
        Some(if changes_log { self.writes } else { self.everything }).filter(|&until| now < until)
    }
}
