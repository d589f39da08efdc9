//! `CLIENT PAUSE`, and the host's own hold on writes.

use skerry_protocol::command::{Command, CommandId, Flags, TransactionCommand};
use skerry_store::Time;

use crate::Session;

/// Until when each kind of command is held back.
#[derive(Debug, Default)]
pub(crate) struct Pause {
    /// [`Time::NEVER`] while the host holds them.
    writes: Time,
    writes_by_clients: Time,
    everything: Time,
}

impl Pause {
    /// A pause is never shortened by another.
    pub(crate) fn extend(&mut self, until: Time, only_writes: bool) {
        self.writes_by_clients = self.writes_by_clients.max(until.min(Time(Time::NEVER.0 - 1)));
        self.hold(self.is_held());
        if !only_writes {
            self.everything = self.everything.max(until);
        }
    }

    /// Ends what clients have asked for.
    pub(crate) fn lift(&mut self) {
        let is_held = self.is_held();
        *self = Pause::default();
        self.hold(is_held);
    }

    pub(crate) fn hold(&mut self, is_held: bool) {
        self.writes = if is_held { Time::NEVER } else { self.writes_by_clients };
    }

    pub(crate) fn is_held(&self) -> bool {
        self.writes == Time::NEVER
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
