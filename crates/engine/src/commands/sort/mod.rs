//! `SORT` and `SORT_RO`.
//!
//! Text is compared by its bytes, whatever the locale. A stored result is logged as its elements,
//! since a replica might order ties otherwise, or still have a key that has expired here.

mod options;
mod pattern;

use std::cmp::Ordering;
use std::ops::Range;

use options::Options;
use pattern::Pattern;
use skerry_protocol::command::{Command, CommandId, SortCommand};
use skerry_protocol::number::{parse_double, parse_integer};
use skerry_protocol::resp::Args;
use skerry_protocol::{CommandError, Slot};
use skerry_store::list::{End, ListMut, ListRef};
use skerry_store::set::SetRef;
use skerry_store::sorted_set::SortedSetRef;
use skerry_store::{Body, Key, Kind, Object};

use crate::changes::Event;
use crate::session::Caller;
use crate::{Context, Dataset, Outcome, Request};

/// The most elements in one logged command.
const LOGGED_TOGETHER: usize = 1024;
/// What a value counts for in the size of a result, besides its bytes.
const VALUE_OVERHEAD: usize = 8;

pub(super) fn run(command: SortCommand, cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let slot = cx.is_sharded().then(|| req.slot());
    let mut options = Options::parse(
        req.args,
        command == SortCommand::Sort,
        slot,
        cx.session.may_read_any_key(req),
    )?;
    let source = cx.db.read(req.key(1)).map(|_| req.key(1));
    let db = &*cx.db;
    let record = source.and_then(|key| db.raw().find(key));
    let (kind, body) = record.map_or((Kind::List, Body::EMPTY), |(_, r)| (r.kind(), r.body()));

    if kind == Kind::Set && options.by.is_none() {
        // A set has no order to keep or to reverse, and what is stored must not be left to chance.
        if options.destination.is_some() || cx.session.caller == Caller::Script {
            (options.by, options.is_alphabetic) = (Some(Pattern::Element), true);
        } else {
            options.is_descending = false;
        }
    }
    let mut copies = Vec::new();
    let elements = match (kind, options.by) {
        (Kind::List, None) => part_of_list(ListRef::new(body), &options),
        _ => arrange(elements(kind, body, &mut copies)?, &options, db)?,
    };
    let values = gather(&elements, &options, db, cx.services.limits.string_len)?;

    let Some(destination) = options.destination else {
        cx.reply.array(values.len());
        values.into_iter().for_each(|value| cx.reply.bulk_or_null(value));
        return Ok(());
    };
    let mut result = Object::empty();
    let mut list = ListMut::new(&mut result, &db.keyspace.packing);
    values.iter().for_each(|value| _ = list.push(End::Tail, value.unwrap_or_default()));
    cx.reply.count(values.len());
    store(cx.db, cx.db.key(destination), result);
    Ok(())
}

/// Whether a request is a `SORT` whose patterns may lead out of the slot of its key.
#[inline]
pub fn sort_leaves_slot(command: &Command, args: Args<'_>) -> bool {
    let CommandId::Sort(command) = command.id else { return false };
    let fault = |slot| Options::parse(args, command == SortCommand::Sort, slot, true).err();
    fault(Some(Slot::of(&args[1]))) != fault(None)
}

/// Takes no more of an unsorted list than is asked for.
fn part_of_list<'a>(list: ListRef<'a>, options: &Options<'_>) -> Vec<&'a [u8]> {
    let window = options.window(list.len());
    let start = if options.is_descending { list.len() - window.end } else { window.start };
    let mut elements: Vec<_> = list.iter_from(start).take(window.len()).collect();
    if options.is_descending {
        elements.reverse();
    }
    elements
}

/// Those that cannot be borrowed from the store are copied into `copies`.
fn elements<'a>(kind: Kind, body: Body<'a>, copies: &'a mut Vec<u8>) -> Outcome<Vec<&'a [u8]>> {
    let mut spans = Vec::new();
    let mut copy = |element: &[u8]| {
        spans.push(copies.len()..copies.len() + element.len());
        copies.extend_from_slice(element);
    };
    match kind {
        Kind::List => return Ok(ListRef::new(body).iter().collect()),
        Kind::Set => SetRef::new(body).for_each(copy),
        Kind::SortedSet => SortedSetRef::new(body).for_each(|member, _| copy(member)),
        _ => return Err(CommandError::WRONG_TYPE),
    }
    Ok(spans.into_iter().map(|span| &copies[span]).collect())
}

/// Orders the elements, and keeps those that `LIMIT` selects.
fn arrange<'a>(
    mut elements: Vec<&'a [u8]>,
    options: &Options<'_>,
    db: &'a Dataset,
) -> Outcome<Vec<&'a [u8]>> {
    let window = options.window(elements.len());
    let Some(by) = options.by else {
        if options.is_descending {
            elements.reverse();
        }
        return Ok(elements[window].to_vec());
    };
    let directed = |order: Ordering| if options.is_descending { order.reverse() } else { order };
    let mut name = Vec::new();
    let weights = elements.iter().map(|element| by.follow(element, db, &mut name));

    if options.is_alphabetic {
        // Elements of equal weight stay in their order.
        let mut rows: Vec<_> = weights.zip(0..).collect();
        let rows = sorted(&mut rows, window, |a, b| directed(a.0.cmp(&b.0)).then(a.1.cmp(&b.1)));
        Ok(rows.iter().map(|&(_, index): &(_, usize)| elements[index]).collect())
    } else {
        let rows = weights.zip(&elements).map(|(weight, &it)| Some((score(weight)?, it)));
        let mut rows: Vec<_> = rows
            .collect::<Option<_>>()
            .ok_or("ERR One or more scores can't be converted into double")?;
        let compare = |a: &(f64, _), b: &(f64, _)| a.partial_cmp(b).expect("no score is NaN");
        let rows = sorted(&mut rows, window, |a, b| directed(compare(a, b)));
        Ok(rows.iter().map(|&(_, element)| element).collect())
    }
}

/// A missing weight counts as zero.
fn score(weight: Option<&[u8]>) -> Option<f64> {
    let Some(text) = weight else { return Some(0.0) };
    parse_integer(text).map(|whole| whole as f64).or_else(|| parse_double(text))
}

/// The rows that a full sort would put in `window`. The others cost only linear time.
fn sorted<T>(rows: &mut [T], window: Range<usize>, compare: impl Fn(&T, &T) -> Ordering) -> &[T] {
    if window.is_empty() {
        return &[];
    }
    if window.end < rows.len() {
        rows.select_nth_unstable_by(window.end, &compare);
    }
    if window.start > 0 {
        rows[..window.end].select_nth_unstable_by(window.start, &compare);
    }
    let rows = &mut rows[window];
    rows.sort_unstable_by(compare);
    rows
}

/// Follows each `GET` from each element. That can multiply the data, so what it adds to the
/// elements themselves is held to `budget` bytes.
fn gather<'a>(
    elements: &[&'a [u8]],
    options: &Options<'_>,
    db: &'a Dataset,
    mut budget: usize,
) -> Outcome<Vec<Option<&'a [u8]>>> {
    let (mut values, mut name) = (Vec::with_capacity(elements.len()), Vec::new());
    for element in elements {
        budget = budget.saturating_add(element.len() + VALUE_OVERHEAD);
        for pattern in &options.get {
            let value = pattern.follow(element, db, &mut name);
            budget = budget
                .checked_sub(value.map_or(0, <[u8]>::len) + VALUE_OVERHEAD)
                .ok_or("ERR the result of SORT would exceed proto-max-bulk-len")?;
            values.push(value);
        }
    }
    Ok(values)
}

fn store(db: &mut Dataset, key: Key<'_>, result: Object) {
    if db.find(key).is_some() {
        db.log(&[b"DEL", key.bytes()]);
    }
    if db.effects.is_recording() {
        let mut elements = ListRef::new(result.body()).iter().peekable();
        while elements.peek().is_some() {
            let mut command: Vec<&[u8]> = vec![b"RPUSH", key.bytes()];
            command.extend(elements.by_ref().take(LOGGED_TOGETHER));
            db.log(&command);
        }
    }
    db.store_result(key, Kind::List, result, Event::List("sortstore"));
}
