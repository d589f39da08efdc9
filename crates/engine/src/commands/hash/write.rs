//! Writing and removing a hash's fields.

use std::iter::once;

use arrayvec::ArrayVec;
use skerry_protocol::CommandError;
use skerry_protocol::number::parse_integer;
use skerry_store::hash::{HashMut, HashRef};
use skerry_store::{Key, Kind, Time};

use super::deadlines::Fate;
use crate::changes::Event;
use crate::commands::long_double::LongDouble;
use crate::parse::integer;
use crate::{Context, Dataset, Outcome, Request};

/// Lets `change` work on the hash, which starts out empty if the key is missing. It may touch only
/// the `named` fields, none of which is then past its deadline.
#[inline]
pub(super) fn modify<'f, R>(
    db: &mut Dataset,
    key: Key<'_>,
    named: impl Iterator<Item = &'f [u8]>,
    change: impl FnOnce(&mut HashMut<'_>) -> R,
) -> Outcome<R> {
    let mut found = db.find_as(key, Kind::Hash)?;
    if db.is_over(found.map(|found| HashRef::new(db.record_of(found).body()).next_deadline())) {
        db.expire_fields(key, named);
        found = db.find(key);
    }
    Ok(db.modify_or_create_found(key, found, Kind::Hash, |object, packing| {
        change(&mut HashMut::new(object, packing))
    }))
}

/// Returns how many fields are new.
pub(super) fn set(db: &mut Dataset, req: &Request<'_>) -> Outcome<usize> {
    if !req.len().is_multiple_of(2) {
        return Err(CommandError::wrong_arity(req.command.name));
    }
    let (key, pairs) = (req.key(1), req.pairs_from(2));
    let added = modify(db, key, pairs.clone().map(|(field, _)| field), |hash| {
        hash.prepare_for(pairs.len());
        pairs.filter(|(field, value)| hash.insert(field, value, None)).count()
    })?;
    db.changed(key, Event::Hash("hset"));
    Ok(added)
}

pub(super) fn set_nx(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (key, field, mut is_new) = (req.key(1), &req[2], false);
    modify(cx.db, key, once(field), |hash| {
        hash.update(field, |old| {
            is_new = old.is_none();
            is_new.then_some((&req[3], None))
        });
    })?;
    if is_new {
        cx.db.changed(key, Event::Hash("hset"));
    }
    cx.reply.flag(is_new);
    Ok(())
}

pub(super) fn delete(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (key, fields) = (req.key(1), req.from(2));
    let removed =
        modify(cx.db, key, fields.clone(), |hash| fields.filter(|it| hash.remove(it)).count())?;
    if removed > 0 {
        cx.db.changed(key, Event::Hash("hdel"));
    }
    cx.reply.count(removed);
    Ok(())
}

pub(super) fn add(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (amount, mut sum) = (integer(&req[3])?, 0);
    rewrite(cx.db, req, Event::Hash("hincrby"), |old| {
        let before = parse_integer(old).ok_or("ERR hash value is not an integer")?;
        sum = before.checked_add(amount).ok_or(CommandError::OVERFLOW)?;
        Ok(itoa::Buffer::new().format(sum).bytes().collect::<ArrayVec<u8, 20>>())
    })?;
    cx.reply.integer(sum);
    Ok(())
}

pub(super) fn add_float(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let amount = LongDouble::parse(&req[3]).ok_or(CommandError::NOT_A_FLOAT)?;
    if !amount.is_finite() {
        return Err("ERR value is NaN or Infinity".into());
    }
    let mut sum = String::new();
    let deadline = rewrite(cx.db, req, Event::Hash("hincrbyfloat"), |old| {
        sum = LongDouble::parse(old).ok_or("ERR hash value is not a float")?.plus(amount)?;
        Ok(sum.clone())
    })?;
    // Another implementation of the log's reader might round differently.
    cx.db.log(&[b"HSET", &req[1], &req[2], sum.as_bytes()]);
    if let Some(deadline) = deadline {
        Fate::Expire(deadline).log(cx.db, req.key(1), &[&req[2]]);
    }
    cx.reply.bulk(sum);
    Ok(())
}

/// Replaces the number in a request's field, or zero if that is missing, with what `compute` makes
/// of it. Returns the field's deadline, which stays.
#[inline]
fn rewrite<V: AsRef<[u8]>>(
    db: &mut Dataset,
    req: &Request<'_>,
    event: Event,
    compute: impl FnOnce(&[u8]) -> Outcome<V>,
) -> Outcome<Option<Time>> {
    let (key, field, mut outcome) = (req.key(1), &req[2], Ok(None));
    modify(db, key, once(field), |hash| {
        hash.update(field, |old| {
            let (before, deadline) = old.unwrap_or((b"0", None));
            outcome = Ok(deadline);
            Some((compute(before).map_err(|error| outcome = Err(error)).ok()?, deadline))
        });
    })?;
    outcome.inspect(|_| db.changed(key, event))
}
