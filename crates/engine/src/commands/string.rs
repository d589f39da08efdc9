//! Reading and writing strings.

use skerry_protocol::CommandError;
use skerry_protocol::command::StringCommand;
use skerry_store::{Content, Found, Keep, Key, Kind, Object, Time};

use super::expiry::{self, When};
use super::{counter, lcs};
use crate::changes::Event;
use crate::parse::{integer, keyword, operand};
use crate::{Context, Dataset, Outcome, Request};

pub(super) fn run(command: StringCommand, cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    use StringCommand::*;

    match command {
        Get => get(cx, req),
        Set => set(cx, req),
        SetNx => set_nx(cx, req),
        SetEx => set_ex(cx, req, When::InSeconds),
        PSetEx => set_ex(cx, req, When::InMillis),
        GetSet => get_set(cx, req),
        GetDel => get_del(cx, req),
        GetEx => get_ex(cx, req),
        MGet => mget(cx, req),
        MSet => mset(cx, req),
        MSetNx => mset_nx(cx, req),
        Append => append(cx, req),
        StrLen => str_len(cx, req),
        GetRange | SubStr => get_range(cx, req),
        SetRange => set_range(cx, req),
        Incr => counter::add(cx, req, 1),
        Decr => counter::add(cx, req, -1),
        IncrBy => counter::add(cx, req, integer(&req[2])?),
        DecrBy => counter::subtract(cx, req),
        IncrByFloat => counter::add_float(cx, req),
        Lcs => lcs::run(cx, req),
    }
}

#[inline(always)]
pub(super) fn get(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    cx.reply.bulk_or_null(cx.db.string(req.key(1))?);
    Ok(())
}

#[inline(always)]
pub(super) fn set(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    if req.len() > 3 {
        return set_with_options(cx, req);
    }
    overwrite(cx.db, req.key(1), &req[2]);
    cx.reply.ok();
    Ok(())
}

fn set_with_options(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (mut must_exist, mut returns_old, mut lifetime) = (None, false, Lifetime::Unstated);
    let mut options = req.from(3);
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"nx" if must_exist != Some(true) => must_exist = Some(false),
            b"xx" if must_exist != Some(false) => must_exist = Some(true),
            b"get" => returns_old = true,
            b"keepttl" => lifetime.state(Lifetime::Keep)?,
            other => lifetime.state_deadline(other, &mut options)?,
        }
    }
    let deadline = lifetime.deadline(cx.db.now(), req)?;

    let (key, value) = (req.key(1), &req[2]);
    if returns_old {
        get(cx, req)?;
    }
    let old = cx.db.find(key);
    if must_exist.is_some_and(|must_exist| must_exist != old.is_some()) {
        if !returns_old {
            cx.reply.null();
        }
        return Ok(());
    }
    match (deadline, lifetime) {
        (Some(deadline), _) => store_until(cx.db, key, old, value, deadline),
        (None, Lifetime::Keep) => replace(cx.db, key, old, value, Event::String("set")),
        (None, _) => store(cx.db, key, old, value, None),
    }
    if !returns_old {
        cx.reply.ok();
    }
    Ok(())
}

fn set_nx(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let key = req.key(1);
    let is_free = cx.db.find(key).is_none();
    if is_free {
        store(cx.db, key, None, &req[2], None);
    }
    cx.reply.flag(is_free);
    Ok(())
}

fn set_ex(cx: &mut Context<'_>, req: &Request<'_>, when: When) -> Outcome {
    let (key, deadline) = (req.key(1), when.positive_deadline(&req[2], cx.db.now(), req)?);
    let old = cx.db.find(key);
    store_until(cx.db, key, old, &req[3], deadline);
    cx.reply.ok();
    Ok(())
}

fn get_set(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    get(cx, req)?;
    overwrite(cx.db, req.key(1), &req[2]);
    cx.db.log(&[b"SET", &req[1], &req[2]]);
    Ok(())
}

fn get_del(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    get(cx, req)?;
    if let Some(found) = cx.db.find(req.key(1)) {
        super::key::delete_as_del(cx.db, found);
    }
    Ok(())
}

fn get_ex(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (mut lifetime, mut options) = (Lifetime::Unstated, req.from(2));
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"persist" => lifetime.state(Lifetime::Forever)?,
            other => lifetime.state_deadline(other, &mut options)?,
        }
    }
    // A missing key and a wrong type are both reported ahead of a bad time.
    let Some(found) = cx.db.find_as(req.key(1), Kind::String)? else { return get(cx, req) };
    let deadline = lifetime.deadline(cx.db.now(), req)?;
    get(cx, req)?;
    if let Some(deadline) = deadline {
        expiry::set_deadline(cx.db, found, deadline);
    } else if lifetime == Lifetime::Forever && expiry::clear_deadline(cx.db, found) {
        cx.db.log(&[b"PERSIST", &req[1]]);
    }
    Ok(())
}

fn mget(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    cx.reply.array(req.len() - 1);
    let limit = cx.services.limits.reply_len();
    cx.db.for_each_key(req, 1..req.len(), |db, key, _| {
        super::reply_value(cx.reply, db.string(key).unwrap_or(None), limit);
    });
    Ok(())
}

fn mset(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    cx.db.for_each_key(req, pairs(req)?, |db, key, at| overwrite(db, key, &req[at + 1]));
    cx.reply.ok();
    Ok(())
}

fn mset_nx(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let are_free = pairs(req)?.all(|at| cx.db.find(req.key(at)).is_none());
    if are_free {
        cx.db.for_each_key(req, pairs(req)?, |db, key, at| overwrite(db, key, &req[at + 1]));
    }
    cx.reply.flag(are_free);
    Ok(())
}

/// The index of each key that is followed by its value.
fn pairs(req: &Request<'_>) -> Outcome<impl Iterator<Item = usize> + Clone + use<>> {
    if req.len().is_multiple_of(2) {
        return Err(CommandError::wrong_arity(req.command.name));
    }
    Ok((1..req.len()).step_by(2))
}

fn append(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let old = cx.db.find_as(req.key(1), Kind::String)?;
    let end = old.map_or(0, |found| cx.db.record_of(found).body().bytes().len());
    write_at(cx, req.key(1), old, end, &req[2], Event::String("append"))
}

fn str_len(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    cx.reply.count(cx.db.string(req.key(1))?.map_or(0, <[u8]>::len));
    Ok(())
}

fn get_range(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (start, end) = (integer(&req[2])?, integer(&req[3])?);
    let value = cx.db.string(req.key(1))?.unwrap_or_default();
    let is_backwards = end < start && start < 0;
    let index = |at: i64| if at < 0 { (at + value.len() as i64).max(0) } else { at } as usize;
    let range = index(start)..value.len().min(index(end) + 1);
    cx.reply.bulk(value.get(range).filter(|_| !is_backwards).unwrap_or_default());
    Ok(())
}

fn set_range(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let offset = usize::try_from(integer(&req[2])?).map_err(|_| "ERR offset is out of range")?;
    let old = cx.db.find_as(req.key(1), Kind::String)?;
    if req[3].is_empty() {
        cx.reply.count(old.map_or(0, |found| cx.db.record_of(found).body().bytes().len()));
        return Ok(());
    }
    write_at(cx, req.key(1), old, offset, &req[3], Event::String("setrange"))
}

/// Writes `bytes` at `offset`, padding up to there with zeros, and replies with the new length.
fn write_at(
    cx: &mut Context<'_>,
    key: Key<'_>,
    old: Option<Found<'_>>,
    offset: usize,
    bytes: &[u8],
    event: Event,
) -> Outcome {
    let end = offset + bytes.len();
    cx.check_string_len(end)?;
    let len = cx.db.edit_string(key, old, |value| {
        value.resize(end.max(value.len()), 0);
        value[offset..end].copy_from_slice(bytes);
        value.len()
    });
    cx.db.changed(key, event);
    cx.reply.count(len);
    Ok(())
}

impl Context<'_> {
    pub(super) fn check_string_len(&self, len: usize) -> Outcome {
        // A replica follows its master whatever its own limit is.
        if len > self.services.limits.string_len && !self.db.is_verbatim() {
            return Err("ERR string exceeds maximum allowed size (proto-max-bulk-len)".into());
        }
        Ok(())
    }
}

impl Dataset {
    /// Changes a string in place. A missing one starts out empty.
    pub(super) fn edit_string<R>(
        &mut self,
        key: Key<'_>,
        old: Option<Found<'_>>,
        edit: impl FnOnce(&mut Vec<u8>) -> R,
    ) -> R {
        if let Some(found) = old {
            return self.edit(found, |object| (edit(object.bytes_mut()), Keep::Yes));
        }
        let mut value = Vec::new();
        let result = edit(&mut value);
        self.put(key, None, Kind::String, Content::Object(Object::Bytes(value)), None);
        result
    }
}

#[inline(always)]
fn overwrite(db: &mut Dataset, key: Key<'_>, value: &[u8]) {
    let old = db.find(key);
    store(db, key, old, value, None);
}

#[inline(always)]
fn store(
    db: &mut Dataset,
    key: Key<'_>,
    old: Option<Found<'_>>,
    value: &[u8],
    until: Option<Time>,
) {
    db.put(key, old, Kind::String, Content::Bytes(value), until);
    db.changed(key, Event::String("set"));
}

fn store_until(db: &mut Dataset, key: Key<'_>, old: Option<Found<'_>>, value: &[u8], until: Time) {
    if db.is_too_late(until) {
        return old.into_iter().for_each(|found| super::key::delete_as_del(db, found));
    }
    store(db, key, old, value, Some(until));
    db.changed(key, Event::Generic("expire"));
    db.log(&[b"SET", key.bytes(), value, b"PXAT", itoa::Buffer::new().format(until.0).as_bytes()]);
}

/// Stores a value and keeps the key's deadline.
#[inline(always)]
pub(super) fn replace(
    db: &mut Dataset,
    key: Key<'_>,
    old: Option<Found<'_>>,
    value: &[u8],
    event: Event,
) {
    let deadline = old.and_then(|found| db.record_of(found).deadline());
    db.put(key, old, Kind::String, Content::Bytes(value), deadline);
    db.changed(key, event);
}

/// What a command's options say about how long a key is to live.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lifetime<'a> {
    Unstated,
    Keep,
    Forever,
    Until(When, &'a [u8]),
}

impl<'a> Lifetime<'a> {
    /// An option may be repeated, but not contradicted.
    fn state(&mut self, new: Lifetime<'a>) -> Outcome {
        match (std::mem::replace(self, new), new) {
            (Lifetime::Unstated, _) => Ok(()),
            (Lifetime::Until(old, _), Lifetime::Until(new, _)) if old == new => Ok(()),
            (old, new) if old == new => Ok(()),
            _ => Err(CommandError::SYNTAX),
        }
    }

    fn state_deadline(
        &mut self,
        option: &[u8],
        rest: &mut impl Iterator<Item = &'a [u8]>,
    ) -> Outcome {
        let when = When::from_option(option).ok_or(CommandError::SYNTAX)?;
        self.state(Lifetime::Until(when, operand(rest)?))
    }

    fn deadline(self, now: Time, req: &Request<'_>) -> Outcome<Option<Time>> {
        let Lifetime::Until(when, amount) = self else { return Ok(None) };
        when.positive_deadline(amount, now, req).map(Some)
    }
}
