//! Streams: their chunks, their history, and then their groups.
//!
//! Each of the format's versions adds fields to the one before. Skerry writes the third.

mod chunk;

use skerry_store::stream::{Entries, Group, History, IdMap, Pending, Position, Stream, StreamId};
use skerry_store::{Body, Object, Time};

use crate::Cause;
use crate::input::Input;
use crate::output::Output;

pub(super) const ORIGINAL: u8 = 15;
/// Adds the counts from which lag is worked out.
pub(super) const COUNTED: u8 = 19;
/// Adds when each consumer was last active.
pub(super) const TIMED: u8 = 21;
/// Redis 8 adds the ids by which it recognises a producer's repeats...
pub(super) const IDEMPOTENT: u8 = 26;
/// ...and then pending entries that no consumer owns.
pub(super) const RELEASING: u8 = 27;

/// In place of a count or a time that there is not.
const NONE: i64 = -1;
const BAD_PENDING: Cause = Cause::Damaged("a stream's pending list");

pub(super) fn write(out: &mut Output<'_>, body: Body<'_>) {
    let Stream { entries, groups } = Stream::of(body);
    out.length(entries.chunks().len() as u64);
    for chunk in entries.chunks() {
        out.string(&raw_id(chunk.base()));
        out.string(&chunk::to_listpack(chunk));
    }
    out.length(entries.len() as u64);
    let History { last_id, max_deleted_id, added } = entries.history;
    [last_id, entries.first_id(), max_deleted_id].into_iter().for_each(|id| write_id(out, id));
    out.length(added as u64);
    out.length(groups.len() as u64);
    for (name, group) in groups {
        out.string(name);
        write_group(out, group);
    }
}

fn write_group(out: &mut Output<'_>, group: &Group) {
    write_id(out, group.position.last_delivered);
    out.length(group.position.entries_read.unwrap_or(NONE) as u64);
    out.length(group.pending().len() as u64);
    for (id, pending) in group.pending().iter() {
        out.raw(&raw_id(id));
        out.raw(&pending.delivered.0.to_le_bytes());
        out.length(pending.deliveries as u64);
    }
    out.length(group.consumers().len() as u64);
    for consumer in group.consumers() {
        out.string(consumer.name());
        out.raw(&consumer.seen.0.to_le_bytes());
        out.raw(&consumer.active.map_or(NONE, |time| time.0).to_le_bytes());
        out.length(consumer.pending_len() as u64);
        consumer.pending().for_each(|id| out.raw(&raw_id(id)));
    }
}

/// `version` is the value's type byte.
pub(super) fn read(input: &mut Input<'_>, version: u8) -> Result<Object, Cause> {
    let mut stream = Stream { entries: read_entries(input, version)?, ..Stream::default() };
    for _ in 0..input.length()? {
        let name = input.owned_string()?;
        let group = read_group(input, version, &stream.entries)?;
        if stream.groups.insert(name.into(), group).is_some() {
            return Err(Cause::Damaged("a stream's list of groups"));
        }
    }
    if version >= IDEMPOTENT {
        // Two settings and two statistics lie around the producers, and mean nothing without any.
        _ = (input.length()?, input.length()?);
        if input.length()? > 0 {
            return Err(Cause::Unsupported("idempotent producers of streams (XADD IDMP)".into()));
        }
        _ = (input.length()?, input.length()?);
    }
    Ok(Object::large(stream))
}

fn read_entries(input: &mut Input<'_>, version: u8) -> Result<Entries, Cause> {
    let (mut entries, mut bytes) = (Entries::default(), Vec::new());
    let top = |entries: &Entries| entries.last().map(|entry| entry.id);
    for _ in 0..input.length()? {
        input.string(&mut bytes)?;
        let base = bytes[..].try_into().ok().map(id_from_raw);
        let base = base.filter(|&base| Some(base) > top(&entries)).ok_or(chunk::DAMAGED)?;
        input.string(&mut bytes)?;
        entries.restore(chunk::from_listpack(base, &bytes)?);
    }
    let (len, last_id) = (read_count(input)?, read_id(input)?);
    entries.history = History { last_id, max_deleted_id: StreamId::ZERO, added: len };
    if version >= COUNTED {
        let _first_id = read_id(input)?;
        entries.history.max_deleted_id = read_id(input)?;
        entries.history.added = read_count(input)?;
    }
    if len != entries.len() as i64 || entries.history.added < len || top(&entries) > Some(last_id) {
        return Err(Cause::Damaged("a stream's summary"));
    }
    Ok(entries)
}

fn read_group(input: &mut Input<'_>, version: u8, entries: &Entries) -> Result<Group, Cause> {
    let mut position = Position::at(read_id(input)?, entries);
    if version >= COUNTED {
        position.entries_read = match input.length()? as i64 {
            ..NONE => return Err(Cause::Damaged("a stream's count")),
            NONE => None,
            read => Some(read),
        };
    }
    let (mut group, mut unowned) = (Group::new(position), IdMap::default());
    for _ in 0..input.length()? {
        let id = id_from_raw(input.array()?);
        if unowned.insert(id, (read_time(input)?, read_count(input)?)).is_some() {
            return Err(BAD_PENDING);
        }
    }
    for _ in 0..input.length()? {
        let (name, seen) = (input.owned_string()?, read_time(input)?);
        let (owner, true) = group.enrol(&name, seen) else {
            return Err(Cause::Damaged("a stream's list of consumers"));
        };
        let active = if version >= TIMED { read_time(input)? } else { seen };
        group.consumer_mut(owner).active = (active.0 != NONE).then_some(active);
        for _ in 0..input.length()? {
            let id = id_from_raw(input.array()?);
            let (delivered, deliveries) = unowned.remove(id).ok_or(BAD_PENDING)?;
            group.assign(id, Pending { owner, delivered, deliveries });
        }
    }
    if version >= RELEASING && input.length()? > 0 {
        return Err(Cause::Unsupported("released entries of streams (XNACK)".into()));
    }
    if unowned.is_empty() { Ok(group) } else { Err(BAD_PENDING) }
}

fn write_id(out: &mut Output<'_>, id: StreamId) {
    out.length(id.ms);
    out.length(id.seq);
}

fn read_id(input: &mut Input<'_>) -> Result<StreamId, Cause> {
    Ok(StreamId { ms: input.length()?, seq: input.length()? })
}

fn raw_id(id: StreamId) -> [u8; 16] {
    u128::from(id).to_be_bytes()
}

fn id_from_raw(bytes: [u8; 16]) -> StreamId {
    u128::from_be_bytes(bytes).into()
}

fn read_time(input: &mut Input<'_>) -> Result<Time, Cause> {
    Ok(Time(i64::from_le_bytes(input.array()?)))
}

fn read_count(input: &mut Input<'_>) -> Result<i64, Cause> {
    input.length()?.try_into().map_err(|_| Cause::Damaged("a stream's count"))
}
