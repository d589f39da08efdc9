//! `OBJECT` and `MEMORY`: how a value is held.

use skerry_protocol::CommandError;
use skerry_protocol::command::{ObjectCommand, reply_help};
use skerry_protocol::number::parse_integer;
use skerry_store::list::ListRef;
use skerry_store::set::SetRef;
use skerry_store::{Body, Kind};

use crate::parse::{integer, keyword, operand};
use crate::{Context, Outcome, Request};

const NO_FREQUENCY: CommandError = CommandError::new(
    "ERR An LFU maxmemory policy is not selected, access frequency not tracked. Please note that \
     when switching between policies at runtime LRU and LFU data will take some time to adjust.",
);
const NO_IDLE_TIME: CommandError = CommandError::new(
    "ERR An LFU maxmemory policy is selected, idle time not tracked. Please note that when \
     switching between policies at runtime LRU and LFU data will take some time to adjust.",
);

/// The longest string that Redis calls embedded.
const EMBEDDED: usize = 44;

pub(super) fn run(command: ObjectCommand, cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    use ObjectCommand::*;

    let (now, counting) = (cx.db.now(), cx.db.counting());
    let record = req.has_key().then(|| cx.db.inspect(req.key(2))).flatten();
    match (command, record) {
        (Object | Help, _) => reply_help(&req[0], cx.reply),
        (_, None) => cx.reply.null(),
        (Encoding, Some(record)) => cx.reply.bulk(encoding(record.kind(), record.body())),
        (IdleTime, Some(_)) if counting.is_some() => return Err(NO_IDLE_TIME),
        (IdleTime, Some(record)) => {
            cx.reply.integer(record.access().map_or(0, |it| it.idle_seconds(now)).into());
        }
        (RefCount, Some(_)) => cx.reply.integer(1),
        (Freq, Some(record)) => {
            let (access, counting) = (record.access(), counting.ok_or(NO_FREQUENCY)?);
            cx.reply.integer(access.map_or(0, |it| it.frequency(now, counting)).into());
        }
    }
    Ok(())
}

pub(super) fn memory_usage(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let mut options = req.from(3);
    while let Some(option) = options.next() {
        if &*keyword(option) != b"samples" || integer(operand(&mut options)?)? < 0 {
            return Err(CommandError::SYNTAX);
        }
    }
    match cx.db.find(req.key(2)) {
        Some(found) => cx.reply.count(cx.db.record_of(found).memory_usage()),
        None => cx.reply.null(),
    }
    Ok(())
}

/// The name that Redis has for the nearest thing to a value's form.
fn encoding(kind: Kind, body: Body<'_>) -> &'static str {
    match (kind, body) {
        (Kind::String, Body::Bytes(bytes)) if parse_integer(bytes).is_some() => "int",
        (Kind::String, Body::Bytes(bytes)) if bytes.len() <= EMBEDDED => "embstr",
        (Kind::String | Kind::Bloom, _) => "raw",
        (Kind::Set, _) => SetRef::new(body).encoding(),
        (Kind::Stream, _) => "stream",
        (_, Body::Bytes(_)) => "listpack",
        (Kind::List, _) if ListRef::new(body).has_outgrown_packing() => "quicklist",
        (Kind::List, _) => "listpack",
        (Kind::Hash, Body::Structure(_)) => "hashtable",
        (Kind::SortedSet, Body::Structure(_)) => "skiplist",
    }
}
