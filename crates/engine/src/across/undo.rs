//! Takes back the work of a script that turns out to need other shards.
//!
//! Each key is copied before its first change. The copy of a large collection shares its chunks, so
//! it costs a directory. Of a large string, only what is overwritten is kept. Changes are
//! announced, and messages published, only once the work stands.

use std::ops::Range;

use ahash::HashSet;
use skerry_protocol::command::{BitmapCommand, CommandId, Flags, StringCommand};
use skerry_protocol::resp::OwnedArgs;
use skerry_store::{Access, Body, Content, Keep, Kind, Object, Record, Time};

use super::Reach;
use crate::effects::Mark;
use crate::parse::{count, keyword};
use crate::{Context, Dataset, Host, Request};

const LARGE_STRING: usize = 16 << 10;

#[derive(Debug)]
pub(crate) struct Undo {
    effects: Mark,
    /// Oldest first.
    steps: Vec<(Vec<u8>, Former)>,
    /// The keys that have been saved whole, so that what comes after does not matter.
    saved: HashSet<Vec<u8>>,
    messages: Vec<OwnedArgs>,
    pub(super) message_bytes: usize,
    pub(super) has_strayed: bool,
}

#[derive(Debug)]
enum Former {
    /// `None` for a key that did not exist.
    Whole(Option<Saved>),
    /// The length of a string, and what it had at some offsets.
    Pieces(usize, Vec<(usize, Vec<u8>)>),
}

/// A key's value, apart from any keyspace.
#[derive(Clone, Debug)]
pub(super) struct Saved {
    pub(super) kind: Kind,
    pub(super) value: Object,
    pub(super) deadline: Option<Time>,
    pub(super) access: Access,
}

impl Undo {
    pub(super) fn hold_message(&mut self, request: &Request<'_>) {
        self.message_bytes += size_of::<OwnedArgs>() + request.resp().len();
        self.messages.push(request.args.to_owned());
    }
}

impl Saved {
    fn of(record: Record<'_>) -> Saved {
        let (kind, value, access) = (record.kind(), record.to_object(), record.access());
        Saved { kind, value, deadline: record.deadline(), access: access.unwrap_or_default() }
    }
}

/// The bytes of a string that a request may overwrite, if it does nothing else but lengthen it.
fn overwritten_by(request: &Request<'_>) -> Option<Vec<Range<usize>>> {
    // No field is wider than 64 bits.
    let around_bit = |bit: usize| bit / 8..bit / 8 + 9;
    match request.command.id {
        CommandId::String(StringCommand::Append) => Some(Vec::new()),
        CommandId::String(StringCommand::SetRange) => {
            let start = count(&request[2]).ok()?;
            Some(Vec::from_iter(Some(start..start + request[3].len())))
        }
        CommandId::Bitmap(BitmapCommand::SetBit) => {
            Some(vec![around_bit(count(&request[2]).ok()?)])
        }
        CommandId::Bitmap(BitmapCommand::BitField) => {
            let writes = |at: &usize| matches!(&*keyword(&request[*at]), b"set" | b"incrby");
            let bit = |at| match request.get(at + 2)?.strip_prefix(b"#") {
                Some(index) => {
                    count(index).ok()?.checked_mul(count(request[at + 1].get(1..)?).ok()?)
                }
                None => count(&request[at + 2]).ok(),
            };
            (2..request.len()).filter(writes).map(|at| bit(at).map(around_bit)).collect()
        }
        _ => None,
    }
}

impl Dataset {
    pub(super) fn begin_undo(&self) -> Undo {
        let effects = self.effects.mark();
        Undo {
            effects,
            steps: Vec::new(),
            saved: HashSet::default(),
            messages: Vec::new(),
            message_bytes: 0,
            has_strayed: false,
        }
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
            let is_expiring = record.is_some_and(may_expire);
            if !(may_write || is_expiring) || undo.saved.contains(key.bytes()) {
                continue;
            }
            let string = record.filter(|it| it.kind() == Kind::String && !is_expiring);
            let string = string.map(|it| it.body().bytes()).filter(|it| it.len() >= LARGE_STRING);
            let former = match string.and_then(|it| Some((it, overwritten_by(request)?))) {
                Some((string, ranges)) => {
                    let piece = |Range { start, end }: Range<usize>| {
                        Some((start, string.get(start..end.min(string.len()))?.to_vec()))
                    };
                    Former::Pieces(string.len(), ranges.into_iter().filter_map(piece).collect())
                }
                None => {
                    undo.saved.insert(key.bytes().to_vec());
                    Former::Whole(record.map(Saved::of))
                }
            };
            undo.steps.push((key.bytes().to_vec(), former));
        }
    }

    fn take_back(&mut self, name: &[u8], former: Former) {
        match former {
            Former::Whole(saved) => self.reinstate(name, saved),
            Former::Pieces(len, pieces) => {
                let (found, _) = self.raw().find(self.key(name)).expect("it has only been edited");
                self.edit(found, |object| {
                    let string = object.bytes_mut();
                    string.truncate(len);
                    for (at, piece) in pieces {
                        string[at..][..piece.len()].copy_from_slice(&piece);
                    }
                    ((), Keep::Yes)
                });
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
            undo.steps
                .into_iter()
                .rev()
                .for_each(|(name, former)| self.db.take_back(&name, former));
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
