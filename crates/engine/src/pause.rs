//! `CLIENT PAUSE`, and the host's own hold on writes.

use skerry_protocol::command::{Command, CommandId, Flags, TransactionCommand};
use skerry_store::Time;

use crate::Session;

/// Which commands the host holds back, for as long as it likes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    #[default]
    Nothing,
    /// Whatever may add to the log.
    Writes,
    Everything,
}

/// Until when each kind of command is held back.
#[derive(Debug, Default)]
pub(crate) struct Pause {
    /// The later of what clients and the host ask for.
    writes: Time,
    writes_by_clients: Time,
    everything_by_clients: Time,
    hold: Hold,
}

impl Pause {
    /// A pause is never shortened by another.
    pub(crate) fn extend(&mut self, until: Time, only_writes: bool) {
        self.writes_by_clients = self.writes_by_clients.max(until);
        if !only_writes {
            self.everything_by_clients = self.everything_by_clients.max(until);
        }
        self.set_hold(self.hold);
    }

    /// Ends what clients have asked for.
    pub(crate) fn lift(&mut self) {
        let hold = std::mem::take(self).hold;
        self.set_hold(hold);
    }

    pub(crate) fn set_hold(&mut self, hold: Hold) {
        self.hold = hold;
        self.writes = if hold == Hold::Nothing { self.writes_by_clients } else { Time::NEVER };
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
        let until = if changes_log || self.hold == Hold::Everything {
            self.writes
        } else {
            self.everything_by_clients
        };
        Some(until).filter(|&until| now < until)
    }
}
