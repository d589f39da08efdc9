//! Lists. A pop that could have waited is logged as the plain pop that it turned out to be.

use std::iter::once;

use skerry_protocol::CommandError;
use skerry_protocol::command::ListCommand;
use skerry_protocol::number::parse_integer;
use skerry_protocol::resp::Reply;
use skerry_store::list::{End, ListMut, ListRef};
use skerry_store::{Body, Found, Key, Kind, Object, Packing, Time};

use super::pop::{self, Ends, Pop};
use crate::blocking::Wait;
use crate::changes::Event;
use crate::parse::{self, index_range, integer, keyword, operand, timeout_seconds};
use crate::{Context, Dataset, Outcome, Request};

const ENDS: Ends<End> = [("left", End::Head), ("right", End::Tail)];

pub(super) fn run(command: ListCommand, cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    use End::{Head, Tail};
    use ListCommand::*;

    let now = cx.db.now();
    let ends = || Outcome::Ok([pop::end(&req[3], ENDS)?, pop::end(&req[4], ENDS)?]);
    match command {
        LPush => push(cx, req, Head, true),
        RPush => push(cx, req, Tail, true),
        LPushX => push(cx, req, Head, false),
        RPushX => push(cx, req, Tail, false),
        LPop => pop(cx, req, Head),
        RPop => pop(cx, req, Tail),
        BLPop => pop_first(cx, req, Pop::blocking(req, Head, now)?),
        BRPop => pop_first(cx, req, Pop::blocking(req, Tail, now)?),
        LMPop => pop_first(cx, req, Pop::multiple(req, ENDS)?),
        BLMPop => pop_first(cx, req, Pop::blocking_multiple(req, ENDS, now)?),
        LMove => transfer(cx, req, ends()?, None),
        RPopLPush => transfer(cx, req, [Tail, Head], None),
        BLMove => transfer(cx, req, ends()?, Some(timeout_seconds(&req[5], now)?)),
        BRPopLPush => transfer(cx, req, [Tail, Head], Some(timeout_seconds(&req[3], now)?)),
        LLen => len(cx, req),
        LIndex => index(cx, req),
        LRange => range(cx, req),
        LPos => position(cx, req),
        LSet => set(cx, req),
        LInsert => insert(cx, req),
        LRem => remove(cx, req),
        LTrim => trim(cx, req),
    }
}

fn push(cx: &mut Context<'_>, req: &Request<'_>, end: End, creates: bool) -> Outcome {
    let key = req.key(1);
    let push = editing(|list| req.from(2).fold(0, |_, element| list.push(end, element)));
    let len = if creates {
        cx.db.modify_or_create(key, Kind::List, push)?
    } else {
        cx.db.modify(key, Kind::List, push)?.unwrap_or(0)
    };
    if len > 0 {
        changed(cx.db, key, push_event(end), req.len() - 2);
    }
    cx.reply.count(len);
    Ok(())
}

fn pop(cx: &mut Context<'_>, req: &Request<'_>, end: End) -> Outcome {
    if req.len() > 3 {
        return Err(CommandError::wrong_arity(req.command.name));
    }
    let count = req.get(2).map(parse::count).transpose()?;
    match (cx.db.find_as(req.key(1), Kind::List)?, count) {
        (None, None) => cx.reply.null(),
        (None, Some(_)) => cx.reply.null_array(),
        (Some(_), Some(0)) => cx.reply.array(0),
        (Some(found), _) => _ = take(cx, found, end, count),
    }
    Ok(())
}

fn pop_first(cx: &mut Context<'_>, req: &Request<'_>, pop: Pop<End>) -> Outcome {
    let Some((key, found)) = pop.source(cx, req, Kind::List)? else { return Ok(()) };
    cx.reply.array(2);
    cx.reply.bulk(key.bytes());
    let taken = take(cx, found, pop.end, pop.count);
    let name = if pop.end == End::Head { b"LPOP" } else { b"RPOP" };
    match pop.count {
        None => cx.db.log(&[name, key.bytes()]),
        Some(_) => cx.db.log(&[name, key.bytes(), itoa::Buffer::new().format(taken).as_bytes()]),
    }
    Ok(())
}

/// Pops into the reply: an array of up to `count` elements, or else a bare one. Returns how many.
#[inline]
fn take(cx: &mut Context<'_>, found: Found<'_>, end: End, count: Option<usize>) -> usize {
    let take = editing(|list| {
        let count = count.map(|count| count.min(list.read().len()));
        count.inspect(|&count| cx.reply.array(count));
        let count = count.unwrap_or(1);
        list.pop(end, count, |element| cx.reply.bulk(element));
        count
    });
    let taken = cx.db.modify_found(found, take);
    changed(cx.db, found.key, pop_event(end), taken);
    taken
}

/// `LMOVE` and its relatives. Those that may wait have a `deadline`.
fn transfer(
    cx: &mut Context<'_>,
    req: &Request<'_>,
    [from, to]: [End; 2],
    deadline: Option<Time>,
) -> Outcome {
    let (source, target) = (req.key(1), req.key(2));
    let Some(found) = cx.db.find_as(source, Kind::List)? else {
        match deadline.filter(|_| cx.may_block()) {
            Some(deadline) => {
                let (keys, kind) = (once(source.bytes()), Kind::List);
                cx.block(Wait { keys, kind, minds_removal: false, deadline, request: req.args });
            }
            None => cx.reply.null(),
        }
        return Ok(());
    };

    // The copy in the reply is the one that is pushed, which saves making another.
    let element = ListRef::new(cx.db.record_of(found).body()).peek(from);
    let (element, reply_start) = (element.expect("no list is empty"), cx.reply.bytes.len());
    cx.reply.bulk(element);
    let element_end = cx.reply.bytes.len() - b"\r\n".len();
    let element = &cx.reply.bytes[element_end - element.len()..element_end];

    // A list that is its own target is never empty meanwhile, so it keeps its deadline. Nor does
    // it grow meanwhile, which might change its form.
    let is_rotation = source.bytes() == target.bytes();
    let push = editing(|list| {
        list.discard(from, is_rotation.into());
        list.push(to, element)
    });
    if let Err(error) = cx.db.modify_or_create(target, Kind::List, push) {
        cx.reply.bytes.truncate(reply_start);
        return Err(error);
    }
    // Redis counts a move as one change.
    changed(cx.db, target, push_event(to), 0);
    if !is_rotation {
        cx.db.modify(source, Kind::List, editing(|list| list.discard(from, 1)))?;
    }
    changed(cx.db, source, pop_event(from), 1);

    match (deadline, req.len()) {
        (None, _) => {}
        (Some(_), 4) => cx.db.log(&[b"RPOPLPUSH", &req[1], &req[2]]),
        (Some(_), _) => cx.db.log(&[b"LMOVE", &req[1], &req[2], &req[3], &req[4]]),
    }
    Ok(())
}

fn len(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    cx.reply.count(read(cx.db, req)?.len());
    Ok(())
}

fn index(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let list = read(cx.db, req)?;
    let index = if list.is_empty() { None } else { existing_index(&req[2], list.len())? };
    cx.reply.bulk_or_null(index.and_then(|index| list.iter_from(index).next()));
    Ok(())
}

fn range(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (start, stop) = (integer(&req[2])?, integer(&req[3])?);
    let list = read(cx.db, req)?;
    let range = index_range(start, stop, list.len());
    cx.reply.array(range.len());
    list.iter_from(range.start).take(range.len()).for_each(|element| cx.reply.bulk(element));
    Ok(())
}

fn position(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let limit = |arg, error| {
        let limit = parse_integer(arg).and_then(|limit| usize::try_from(limit).ok());
        limit.map(zero_as_all).ok_or(CommandError::new(error))
    };
    let (mut end, mut rank, mut count, mut reach) = (End::Head, 1, None, usize::MAX);
    let mut options = req.from(3);
    while let Some(option) = options.next() {
        let value = operand(&mut options)?;
        match &keyword(option)[..] {
            b"rank" => (end, rank) = counted_from_an_end(value)?,
            b"count" => count = Some(limit(value, "ERR COUNT can't be negative")?),
            b"maxlen" => reach = limit(value, "ERR MAXLEN can't be negative")?,
            _ => return Err(CommandError::SYNTAX),
        }
        if rank == 0 {
            return Err(ZERO_RANK);
        }
    }

    let (list, wanted) = (read(cx.db, req)?, &req[2]);
    let (mut elements, len) = (list.iter(), list.len());
    let indexes = (0..len.min(reach)).filter_map(|step| match end {
        End::Head => (elements.next() == Some(wanted)).then_some(step),
        End::Tail => (elements.next_back() == Some(wanted)).then_some(len - 1 - step),
    });
    let mut indexes = indexes.skip(rank - 1);
    match count {
        Some(count) => cx.reply.counted(Reply::array, |reply| {
            indexes.take(count).inspect(|&index| reply.count(index)).count()
        }),
        None => match indexes.next() {
            Some(index) => cx.reply.count(index),
            None => cx.reply.null(),
        },
    }
    Ok(())
}

const ZERO_RANK: CommandError = CommandError::new(
    "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... \
     or use negative to start from the end of the list",
);

fn set(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let found = cx.db.find_as(req.key(1), Kind::List)?.ok_or(CommandError::NO_SUCH_KEY)?;
    let len = ListRef::new(cx.db.record_of(found).body()).len();
    let index = existing_index(&req[2], len)?.ok_or("ERR index out of range")?;
    cx.db.modify_found(found, editing(|list| list.set(index, &req[3])));
    changed(cx.db, found.key, "lset", 1);
    cx.reply.ok();
    Ok(())
}

fn insert(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let offset = match &keyword(&req[2])[..] {
        b"before" => 0,
        b"after" => 1,
        _ => return Err(CommandError::SYNTAX),
    };
    let (key, pivot) = (req.key(1), &req[3]);
    let insert = editing(|list| {
        let index = list.read().iter().position(|element| element == pivot)?;
        list.insert(index + offset, &req[4]);
        Some(list.read().len())
    });
    match cx.db.modify(key, Kind::List, insert)? {
        None => cx.reply.count(0),
        Some(None) => cx.reply.integer(-1),
        Some(Some(len)) => {
            changed(cx.db, key, "linsert", 1);
            cx.reply.count(len);
        }
    }
    Ok(())
}

fn remove(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (key, (end, most)) = (req.key(1), counted_from_an_end(&req[2])?);
    let remove = editing(|list| list.remove(&req[3], end, zero_as_all(most)));
    let removed = cx.db.modify(key, Kind::List, remove)?.unwrap_or(0);
    if removed > 0 {
        changed(cx.db, key, "lrem", removed);
    }
    cx.reply.count(removed);
    Ok(())
}

fn trim(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (key, start, stop) = (req.key(1), integer(&req[2])?, integer(&req[3])?);
    let trim = editing(|list| {
        let len = list.read().len();
        let kept = index_range(start, stop, len);
        list.discard(End::Tail, len - kept.end);
        list.discard(End::Head, kept.start);
        len - kept.len()
    });
    // Even a trim that removes nothing is an event, as in Redis.
    if let Some(removed) = cx.db.modify(key, Kind::List, trim)? {
        cx.services.stopwatch.has_toiled = removed > 1000;
        changed(cx.db, key, "ltrim", removed);
    }
    cx.reply.ok();
    Ok(())
}

/// The request's list, which is empty if its key is missing.
#[inline]
fn read<'d>(db: &'d mut Dataset, req: &Request<'_>) -> Outcome<ListRef<'d>> {
    Ok(ListRef::new(db.body(req.key(1), Kind::List)?.unwrap_or(Body::EMPTY)))
}

#[inline]
fn editing<R>(edit: impl FnOnce(&mut ListMut<'_>) -> R) -> impl FnOnce(&mut Object, &Packing) -> R {
    |object, packing| edit(&mut ListMut::new(object, packing))
}

/// `INFO` counts a change for each element.
#[inline]
fn changed(db: &mut Dataset, key: Key<'_>, event: &'static str, elements: usize) {
    let before = db.stats.changes;
    db.changed(key, Event::List(event));
    db.stats.changes = before + elements as u64;
}

fn push_event(end: End) -> &'static str {
    if end == End::Head { "lpush" } else { "rpush" }
}

fn pop_event(end: End) -> &'static str {
    if end == End::Head { "lpop" } else { "rpop" }
}

fn existing_index(arg: &[u8], len: usize) -> Outcome<Option<usize>> {
    let index = integer(arg)?;
    let index = if index < 0 { index + len as i64 } else { index };
    Ok(usize::try_from(index).ok().filter(|&index| index < len))
}

/// A number whose sign says from which end it counts.
fn counted_from_an_end(arg: &[u8]) -> Outcome<(End, usize)> {
    match integer(arg)? {
        i64::MIN => {
            let max = i64::MAX;
            Err(format!("ERR value is out of range, value must between -{max} and {max}").into())
        }
        count @ ..0 => Ok((End::Tail, -count as usize)),
        count => Ok((End::Head, count as usize)),
    }
}

fn zero_as_all(limit: usize) -> usize {
    if limit == 0 { usize::MAX } else { limit }
}
