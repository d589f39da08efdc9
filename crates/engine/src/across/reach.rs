//! Commands that may touch any slot: in a transaction's work on a shard, or on a scratch engine.

use std::time::Duration;

use skerry_protocol::command::{CommandId, Flags, PubSubCommand};
use skerry_protocol::{CommandError, Slot};

use super::Need;
use super::scratch::Known;
use super::undo::Undo;
use crate::commands::sort_leaves_slot;
use crate::{Context, Dataset, Host, Outcome, RESERVED_CHANNEL, Request};

const STRAYED: CommandError = CommandError::new("ERR the script needs other shards");

/// How far the running commands may range.
#[derive(Debug, Default)]
pub(crate) enum Reach {
    /// Each keeps to a slot, if there are slots.
    #[default]
    Slot,
    /// Where there is a script, nobody knows beforehand that the work keeps to this shard.
    Shard(Option<Box<Undo>>),
    Scratch(Box<Known>),
}

impl Reach {
    #[inline(always)]
    pub(crate) fn is_wide(&self) -> bool {
        !matches!(self, Reach::Slot)
    }

    /// Whether what is being done may be taken back, so that nobody must hear of it yet.
    #[inline]
    pub(crate) fn is_tentative(&self) -> bool {
        matches!(self, Reach::Shard(Some(_)))
    }

    /// Whether a rehearsal has passed its bounds. Nothing that it has done counts, so it just ends.
    pub(crate) fn must_stop(&mut self, now: Duration) -> bool {
        if let Reach::Scratch(known) = self { known.must_stop(now) } else { false }
    }

    /// Whether the running script is going to be run again, so that it need not go on.
    pub(crate) fn is_in_vain(&self) -> bool {
        match self {
            Reach::Slot | Reach::Shard(None) => false,
            Reach::Shard(Some(undo)) => undo.has_strayed,
            Reach::Scratch(known) => known.is_lacking(),
        }
    }
}

impl Dataset {
    /// For a key that no request has named, and that has been looked for in vain.
    #[inline]
    pub(crate) fn note_absence(&self, key: &[u8]) {
        if let Reach::Scratch(known) = &self.reach {
            known.require_key(key);
        }
    }
}

impl Context<'_> {
    #[cold]
    pub(crate) fn call_widely(&mut self, request: &Request<'_>, host: &mut dyn Host) -> Outcome {
        use PubSubCommand::{Publish, SPublish};

        if let CommandId::PubSub(command @ (Publish | SPublish)) = request.command.id
            && &request[1] != RESERVED_CHANNEL
            && self.hold_message(request, command == SPublish)?
        {
            return Ok(());
        }
        if self.db.reach.is_tentative() {
            self.keep_to_shard(request)?;
            self.db.save_for_undo(request);
        }
        let (mark, reply_start) = (self.db.effects.mark(), self.reply.bytes.len());
        let outcome = match self.db.reach {
            Reach::Scratch(_) => self.call_on_copies(request, host),
            _ => self.call_narrowly(request, host),
        };
        if self.must_split(request) {
            self.db.split_effects(mark, &self.reply.bytes[reply_start..]);
        }
        outcome
    }

    /// Answers a request to publish without doing so yet, if the work may come to nothing.
    fn hold_message(&mut self, request: &Request<'_>, is_sharded: bool) -> Outcome<bool> {
        let channel = &request[1];
        if self.db.reach.is_tentative() {
            self.keep_to_shard(request)?;
        }
        match &mut self.db.reach {
            Reach::Slot | Reach::Shard(None) => return Ok(false),
            Reach::Shard(Some(undo)) => {
                undo.hold_message(request);
                self.reply.count(self.services.subscriptions.audience(is_sharded, channel));
            }
            Reach::Scratch(known) => {
                self.reply
                    .count(known.audience(Need::Audience { is_sharded, channel: channel.into() }));
                self.db.effects.record(0, |log| log.extend_from_slice(request.resp()));
            }
        }
        Ok(true)
    }

    fn keep_to_shard(&mut self, request: &Request<'_>) -> Outcome {
        let (command, services) = (request.command, &*self.services);
        let is_here = |at| {
            let slot = Slot::of(&request[at]);
            services.duty.admits(Flags::empty(), Some(slot), false)
                && services.may_touch(slot, command)
        };
        let strays = command.is_about_every_key()
            || sort_leaves_slot(command, request.args)
            || !command.key_positions(request.args).all(is_here);
        let Reach::Shard(Some(undo)) = &mut self.db.reach else { return Ok(()) };
        // What is held back grows while a script runs, and only a scratch engine bounds that.
        let held_back = undo.message_bytes + self.db.changes.size();
        undo.has_strayed |= strays || held_back > services.limits.transaction_len;
        if undo.has_strayed { Err(STRAYED) } else { Ok(()) }
    }

    /// Whether the effects of a request are to be made of commands that each keep to a slot.
    fn must_split(&self, request: &Request<'_>) -> bool {
        let (command, args) = (request.command, request.args);
        let is_wanted = |at| match (&self.db.reach, &self.services.across.exporting) {
            (Reach::Scratch(known), _) => !known.is_stopped(),
            (_, exporting) => exporting.as_ref().is_some_and(|it| it.contains(Slot::of(&args[at]))),
        };
        command.has(Flags::WRITE)
            && command.key_positions(args).any(is_wanted)
            && command.slot(args).is_err()
    }
}
