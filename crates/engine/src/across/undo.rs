//! Takes back the work of a script that turns out to need other shards.
//!
//! Each key is copied before its first change. The copy of a large collection shares its chunks, so
//! it costs a directory. Changes are announced, and messages published, only once the work stands.

use ahash::HashMap;
use skerry_protocol::command::Flags;
use skerry_protocol::resp::OwnedArgs;
use skerry_store::{Access, Body, Content, Kind, Object, Record, Time};

use super::Reach;
use crate::effects::Mark;
use crate::{Context, Dataset, Host, Request};

#[derive(Debug)]
pub(crate) struct Undo {
    effects: Mark,
    /// `None` for a key that did not exist.
    saved: HashMap<Vec<u8>, Option<Saved>>,
    pub(super) messages: Vec<OwnedArgs>,
    pub(super) has_strayed: bool,
}

/// A key's value, apart from any keyspace.
#[derive(Clone, Debug)]
pub(super) struct Saved {
    pub(super) kind: Kind,
    pub(super) value: Object,
    pub(super) deadline: Option<Time>,
    pub(super) access: Access,
}

impl Dataset {
    pub(super) fn begin_undo(&self) -> Undo {
        let effects = self.effects.mark();
        Undo { effects, saved: HashMap::default(), messages: Vec::new(), has_strayed: false }
    }

    pub(super) fn save_for_undo(&mut self, request: &Request<'_>) {
        let (command, now) = (request.command, self.now());
        let Reach::Shard(Some(undo)) = &mut self.reach else { return };
        // A script changes keys only through its commands.
        let may_write = command.has(Flags::WRITE)
            || command.flags.contains(Flags::READONLY | Flags::MAY_REPLICATE);
        // Even a read removes what has expired.
        let may_expire = |record: Record<'_>| {
            record.deadline().is_some_and(|deadline| deadline.has_passed(now))
                || matches!(record.body(), Body::Structure(it) if it.next_deadline().has_passed(now))
        };
        for key in command.key_positions(request.args).map(|at| request.key(at)) {
            let record = self.keyspace[self.selected].find(key).map(|(_, record)| record);
            if (may_write || record.is_some_and(may_expire))
                && !undo.saved.contains_key(key.bytes())
            {
                let saved = record.map(|record| Saved {
                    kind: record.kind(),
                    value: record.to_object(),
                    deadline: record.deadline(),
                    access: record.access().unwrap_or_default(),
                });
                undo.saved.insert(key.bytes().to_vec(), saved);
            }
        }
    }

    /// Sets a key without logging or announcing that.
    pub(super) fn reinstate(&mut self, name: &[u8], saved: Option<Saved>) {
        let (key, db) = (self.key(name), &mut self.keyspace[self.selected]);
        match (saved, db.find(key).map(|(found, _)| found)) {
            (Some(Saved { kind, value, deadline, access }), old) => {
                db.put(key, old, kind, Content::Object(value), deadline, access);
            }
            (None, Some(found)) => db.remove(found),
            (None, None) => {}
        }
    }
}

impl Context<'_> {
    /// Lets the work stand, or takes it back if it has strayed. Returns whether it stands.
    pub(super) fn end_undo(&mut self, undo: Undo, host: &mut dyn Host) -> bool {
        if undo.has_strayed {
            undo.saved.into_iter().for_each(|(name, saved)| self.db.reinstate(&name, saved));
            self.db.effects.take_since(undo.effects);
            self.db.changes.clear();
            return false;
        }
        self.services.announce_changes(self.db, Some(self.session.author));
        let end = self.reply.bytes.len();
        for message in &undo.messages {
            let request =
                Request::resolve(message.args(), self.db).expect("it has resolved before");
            self.call(&request, host).expect("only the reserved channel is refused");
        }
        self.reply.bytes.truncate(end);
        true
    }
}
