//! What is refused while the node uses more than `maxmemory`: whatever could make it use more.

use skerry_protocol::CommandError;
use skerry_protocol::command::{Command, CommandId, ConnectionCommand, Flags, TransactionCommand};

use crate::{Context, Outcome};

pub(crate) const OUT_OF_MEMORY: CommandError =
    CommandError::new("OOM command not allowed when used memory > 'maxmemory'.");

impl Context<'_> {
    pub(crate) fn admit_growth(&self, command: &Command) -> Outcome {
        use ConnectionCommand::{Quit, Reset};
        use TransactionCommand::{Discard, Exec};

        let may_grow = match (command.id, &self.session.transaction) {
            (_, None) => command.has(Flags::DENYOOM),
            (CommandId::Transaction(Exec), Some(queued)) => queued.flags.contains(Flags::DENYOOM),
            (CommandId::Transaction(Discard) | CommandId::Connection(Quit | Reset), _) => false,
            // Queueing it would take memory.
            _ => true,
        };
        if may_grow && self.services.is_out_of_memory { Err(OUT_OF_MEMORY) } else { Ok(()) }
    }
}
