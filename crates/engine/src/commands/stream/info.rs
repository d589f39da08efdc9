//! `XINFO` and `XPENDING`: describing a stream, its groups and what they wait for.

use skerry_protocol::CommandError;
use skerry_protocol::resp::Reply;
use skerry_store::Time;
use skerry_store::stream::{Consumer, Entries, Entry, Group, Pending, Stream, StreamId};

use super::claim::is_idle;
use super::group::{no_group, no_key_or_group};
use super::{id, limit_or_all, reply_each, reply_entries, reply_entry};
use crate::commands::subcommand_syntax;
use crate::parse::{integer, keyword};
use crate::{Context, Dataset, Outcome, Request};

/// How much of each list `XINFO STREAM FULL` shows unless it is told.
const DEFAULT_COUNT: usize = 10;

pub(super) fn stream(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (Stream { entries, groups }, reply) = (subject(cx.db, req)?, &mut *cx.reply);
    let is = |at: usize, word: &[u8]| *keyword(&req[at]) == *word;
    let full_count = match req.len() {
        3 => None,
        4 if is(3, b"full") => Some(DEFAULT_COUNT),
        6 if is(3, b"full") && is(4, b"count") => match integer(&req[5])? {
            ..0 => Some(DEFAULT_COUNT),
            count => Some(limit_or_all(count)),
        },
        _ => return Err(subcommand_syntax(req)),
    };

    reply.map(if full_count.is_some() { 9 } else { 10 });
    reply.field("length").count(entries.len());
    // The chunks, and they with their directory.
    reply.field("radix-tree-keys").count(entries.chunks().len());
    reply.field("radix-tree-nodes").count(entries.chunks().len() + 1);
    reply.field("last-generated-id").bulk(id::text(entries.history.last_id));
    reply.field("max-deleted-entry-id").bulk(id::text(entries.history.max_deleted_id));
    reply.field("entries-added").integer(entries.history.added);
    reply.field("recorded-first-entry-id").bulk(id::text(entries.first_id()));
    if let Some(count) = full_count {
        reply_entries(reply.field("entries"), entries.up_from(StreamId::ZERO).take(count));
        reply.field("groups").array(groups.len());
        groups.iter().for_each(|(name, group)| full_group(reply, name, group, entries, count));
    } else {
        reply.field("groups").count(groups.len());
        entry_or_null(reply.field("first-entry"), entries.first());
        entry_or_null(reply.field("last-entry"), entries.last());
    }
    Ok(())
}

pub(super) fn groups(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (Stream { entries, groups }, reply) = (subject(cx.db, req)?, &mut *cx.reply);
    reply.array(groups.len());
    for (name, group) in groups {
        reply.map(6);
        reply.field("name").bulk(name);
        reply.field("consumers").count(group.consumers().len());
        reply.field("pending").count(group.pending().len());
        position(reply, group, entries);
    }
    Ok(())
}

pub(super) fn consumers(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (now, reply) = (cx.db.now(), &mut *cx.reply);
    let group = subject(cx.db, req)?.groups.get(&req[3]).ok_or_else(|| no_group(req))?;
    let since = |time: Time| now.0.saturating_sub(time.0).max(0);
    reply.array(group.consumers().len());
    for consumer in group.consumers() {
        reply.map(4);
        reply.field("name").bulk(consumer.name());
        reply.field("pending").count(consumer.pending_len());
        reply.field("idle").integer(since(consumer.seen));
        reply.field("inactive").integer(consumer.active.map_or(-1, since));
    }
    Ok(())
}

pub(super) fn pending(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (min_idle, at) = match req.len() {
        3 => {
            pending_summary(cx.reply, group_of(cx.db, req)?);
            return Ok(());
        }
        6..=9 if req[3].eq_ignore_ascii_case(b"idle") => (integer(&req[4])?, 5),
        6..=9 => (0, 3),
        _ => return Err(CommandError::SYNTAX),
    };
    let count = integer(req.get(at + 2).ok_or(CommandError::SYNTAX)?)?.max(0) as usize;
    let (start, end) = (id::parse_start(&req[at])?, id::parse_end(&req[at + 1])?);

    let now = cx.db.now();
    let group = group_of(cx.db, req)?;
    let listed: &mut dyn Iterator<Item = _> = match req.get(at + 3).map(|n| group.find_consumer(n))
    {
        None => &mut group.pending().up_from(start),
        Some(Some(consumer)) => &mut owned_by(group, group.consumer(consumer), start),
        Some(None) => &mut std::iter::empty(),
    };
    let listed = listed.take_while(|&(id, _)| id <= end);
    let listed = listed.filter(|&(_, pending)| is_idle(pending, min_idle, now));
    reply_each(cx.reply, listed.take(count), |reply, (id, pending)| {
        reply.array(4);
        reply.bulk(id::text(id));
        reply.bulk(group.consumer(pending.owner).name());
        reply.integer(pending.idle(now).max(0));
        reply.integer(pending.deliveries);
    });
    Ok(())
}

fn subject<'d>(db: &'d mut Dataset, req: &Request<'_>) -> Outcome<&'d Stream> {
    db.stream(req.key(2))?.ok_or(CommandError::NO_SUCH_KEY)
}

fn group_of<'d>(db: &'d mut Dataset, req: &Request<'_>) -> Outcome<&'d Group> {
    let group = db.stream(req.key(1))?.and_then(|stream| stream.groups.get(&req[2]));
    group.ok_or_else(|| no_key_or_group(req))
}

fn pending_summary(reply: &mut Reply, group: &Group) {
    let pending = group.pending();
    reply.array(4);
    reply.count(pending.len());
    for end in [pending.iter().next(), pending.iter().next_back()] {
        reply.bulk_or_null(end.map(|(id, _)| id::text(id)));
    }
    if pending.is_empty() {
        return reply.null_array();
    }
    reply_each(reply, group.consumers().filter(|it| it.pending_len() > 0), |reply, consumer| {
        reply.array(2);
        reply.bulk(consumer.name());
        reply.bulk_integer(consumer.pending_len());
    });
}

fn full_group(reply: &mut Reply, name: &[u8], group: &Group, entries: &Entries, count: usize) {
    reply.map(7);
    reply.field("name").bulk(name);
    position(reply, group, entries);
    reply.field("pel-count").count(group.pending().len());
    reply_each(reply.field("pending"), group.pending().iter().take(count), |reply, (id, it)| {
        reply.array(4);
        reply.bulk(id::text(id));
        reply.bulk(group.consumer(it.owner).name());
        reply.integer(it.delivered.0);
        reply.integer(it.deliveries);
    });
    reply.field("consumers").array(group.consumers().len());
    for consumer in group.consumers() {
        reply.map(5);
        reply.field("name").bulk(consumer.name());
        reply.field("seen-time").integer(consumer.seen.0);
        reply.field("active-time").integer(consumer.active.map_or(-1, |time| time.0));
        reply.field("pel-count").count(consumer.pending_len());
        let owned = owned_by(group, consumer, StreamId::ZERO).take(count);
        reply_each(reply.field("pending"), owned, |reply, (id, it)| {
            reply.array(3);
            reply.bulk(id::text(id));
            reply.integer(it.delivered.0);
            reply.integer(it.deliveries);
        });
    }
}

/// Three fields of a map.
fn position(reply: &mut Reply, group: &Group, entries: &Entries) {
    let position = group.position;
    reply.field("last-delivered-id").bulk(id::text(position.last_delivered));
    for (name, count) in [("entries-read", position.entries_read), ("lag", position.lag(entries))] {
        match count {
            Some(count) => reply.field(name).integer(count),
            None => reply.field(name).null(),
        }
    }
}

fn owned_by<'g>(
    group: &'g Group,
    consumer: &'g Consumer,
    start: StreamId,
) -> impl Iterator<Item = (StreamId, Pending)> {
    let find = |id| group.pending().get(id).expect("a group lists what its consumers have");
    consumer.pending_from(start).map(move |id| (id, find(id)))
}

fn entry_or_null(reply: &mut Reply, entry: Option<Entry<'_>>) {
    match entry {
        Some(entry) => reply_entry(reply, entry),
        None => reply.null(),
    }
}
