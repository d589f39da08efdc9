//! Taking members from either end.

use skerry_protocol::CommandError;
use skerry_protocol::resp::Reply;
use skerry_store::sorted_set::{Entries, SortedSetMut};
use skerry_store::{Found, Key, Kind};

use super::{End, Listing};
use crate::changes::Event;
use crate::commands::pop::{Ends, Pop};
use crate::{Context, Outcome, Request, parse};

const ENDS: Ends<End> = [("min", End::Min), ("max", End::Max)];

pub(super) fn from_one(cx: &mut Context<'_>, req: &Request<'_>, end: End) -> Outcome {
    if req.len() > 3 {
        return Err(CommandError::SYNTAX);
    }
    let count = req.get(2).map(parse::count).transpose()?;
    let listing = if count.is_some() { Listing::new(true, cx.reply) } else { Listing::Flat };
    let key = req.key(1);
    match (cx.db.find_as(key, Kind::SortedSet)?, count.unwrap_or(1)) {
        (None, _) | (_, 0) => cx.reply.array(0),
        (Some(found), count) => {
            take(cx, key, found, end, count, |reply, taken| listing.write_from(end, reply, taken));
        }
    }
    Ok(())
}

pub(super) fn blocking(cx: &mut Context<'_>, req: &Request<'_>, end: End) -> Outcome {
    from_first(cx, req, Pop::blocking(req, end, cx.db.now())?)
}

pub(super) fn multiple(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    from_first(cx, req, Pop::multiple(req, ENDS)?)
}

pub(super) fn blocking_multiple(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    from_first(cx, req, Pop::blocking_multiple(req, ENDS, cx.db.now())?)
}

fn from_first(cx: &mut Context<'_>, req: &Request<'_>, pop: Pop<End>) -> Outcome {
    let Some((key, found)) = pop.source(cx, req, Kind::SortedSet)? else { return Ok(()) };
    let command = if pop.end == End::Min { b"ZPOPMIN" } else { b"ZPOPMAX" };
    cx.reply.array(if pop.count.is_some() { 2 } else { 3 });
    cx.reply.bulk(key.bytes());
    if let Some(count) = pop.count {
        let taken = take(cx, key, found, pop.end, count, |reply, taken| {
            Listing::Pairs.write_from(pop.end, reply, taken);
        });
        cx.db.log(&[command, key.bytes(), itoa::Buffer::new().format(taken).as_bytes()]);
    } else {
        take(cx, key, found, pop.end, 1, |reply, taken| {
            taken.for_each(|entry| Listing::Flat.entry(reply, entry));
        });
        cx.db.log(&[command, key.bytes()]);
    }
    Ok(())
}

/// Shows `write` up to `count` entries at one end, removes them, and returns how many they were.
fn take(
    cx: &mut Context<'_>,
    key: Key<'_>,
    found: Found<'_>,
    end: End,
    count: usize,
    write: impl FnOnce(&mut Reply, Entries<'_>),
) -> usize {
    let taken = cx.db.modify_found(found, |object, packing| {
        let mut set = SortedSetMut::new(object, packing);
        let len = set.read().len();
        let count = count.min(len);
        let ranks = if end == End::Min { 0..count } else { len - count..len };
        write(cx.reply, set.read().range(ranks.clone()));
        set.remove_range(ranks);
        count
    });
    cx.db.changed(key, Event::SortedSet(if end == End::Min { "zpopmin" } else { "zpopmax" }));
    taken
}
