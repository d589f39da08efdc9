//! Setting, reading and clearing the deadlines of fields.
//!
//! All of it is logged as `HSET`, `HDEL`, `HPEXPIREAT` and `HPERSIST`, which Redis 7.4 has too.

use std::ops::Range;

use skerry_protocol::resp::Reply;
use skerry_store::hash::HashMut;
use skerry_store::{Key, Kind, Time};

use super::options::{Expire, Lifetime, Options, only_fields};
use super::read::{self, read};
use super::write::modify;
use crate::changes::Event;
use crate::commands::expiry::When;
use crate::{Context, Dataset, Outcome, Request};

/// What these commands reply for a field that is missing, and for one with no deadline.
const NO_FIELD: i64 = -2;
const NO_DEADLINE: i64 = -1;

/// What a command does to the fields that it names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Expire(Time),
    Persist,
    Remove,
}

impl Fate {
    /// A deadline that is not in the future removes the field.
    fn at(db: &Dataset, deadline: Time) -> Fate {
        if db.is_too_late(deadline) { Fate::Remove } else { Fate::Expire(deadline) }
    }

    /// Shows `answer` each field's value and deadline, for it to reply and to say whether the field
    /// is to meet this fate.
    fn deal<'f>(
        self,
        cx: &mut Context<'_>,
        key: Key<'_>,
        fields: impl ExactSizeIterator<Item = &'f [u8]> + Clone,
        mut answer: impl FnMut(&mut Reply, Option<(&[u8], Option<Time>)>) -> bool,
    ) -> Outcome {
        let mut affected = Vec::new();
        modify(cx.db, key, fields.clone(), |hash| {
            cx.reply.array(fields.len());
            for field in fields {
                if answer(cx.reply, hash.get(field)) {
                    affected.push(field);
                    match self {
                        Fate::Expire(deadline) => hash.set_deadline(field, Some(deadline)),
                        Fate::Persist => hash.set_deadline(field, None),
                        Fate::Remove => _ = hash.remove(field),
                    }
                }
            }
        })?;
        self.declare(cx.db, key, &affected);
        Ok(())
    }

    fn declare(self, db: &mut Dataset, key: Key<'_>, fields: &[&[u8]]) {
        let event = match self {
            Fate::Expire(_) => "hexpire",
            Fate::Persist => "hpersist",
            Fate::Remove => "hdel",
        };
        if !fields.is_empty() {
            db.changed(key, Event::Hash(event));
            self.log(db, key, fields);
        }
    }

    pub(crate) fn log(self, db: &mut Dataset, key: Key<'_>, fields: &[&[u8]]) {
        if !db.effects.is_recording() {
            return;
        }
        let (mut time, mut count) = (itoa::Buffer::new(), itoa::Buffer::new());
        let (key, count) = (key.bytes(), count.format(fields.len()).as_bytes());
        let head: &[&[u8]] = match self {
            Fate::Expire(Time(at)) => {
                &[b"HPEXPIREAT", key, time.format(at).as_bytes(), b"FIELDS", count]
            }
            Fate::Persist => &[b"HPERSIST", key, b"FIELDS", count],
            Fate::Remove => &[b"HDEL", key],
        };
        db.log(&[head, fields].concat());
    }
}

pub(super) fn expire(cx: &mut Context<'_>, req: &Request<'_>, when: When) -> Outcome {
    let Expire { deadline, conditions, fields } =
        after_type_check(Expire::parse(req, when, cx.db), cx.db, req)?;
    let fate = Fate::at(cx.db, deadline);
    fate.deal(cx, req.key(1), arguments(req, fields), |reply, old| {
        let code = match old {
            None => NO_FIELD,
            Some((_, old)) if !conditions.allow(old, deadline) => 0,
            Some(_) if fate == Fate::Remove => 2,
            Some(_) => 1,
        };
        reply.integer(code);
        code > 0
    })
}

pub(super) fn tell(cx: &mut Context<'_>, req: &Request<'_>, when: When) -> Outcome {
    let fields = arguments(req, after_type_check(only_fields(req), cx.db, req)?);
    let now = cx.db.now();
    read(cx.db, req.key(1), fields.clone(), |live| {
        cx.reply.array(fields.len());
        for field in fields {
            cx.reply.integer(match live.get(field) {
                None => NO_FIELD,
                Some((_, None)) => NO_DEADLINE,
                Some((_, Some(deadline))) => when.express_rounding_up(deadline, now),
            });
        }
    })
}

pub(super) fn persist(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let fields = arguments(req, after_type_check(only_fields(req), cx.db, req)?);
    Fate::Persist.deal(cx, req.key(1), fields, |reply, old| {
        let code = old.map_or(NO_FIELD, |(_, deadline)| deadline.map_or(NO_DEADLINE, |_| 1));
        reply.integer(code);
        code > 0
    })
}

pub(super) fn get_del(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let fields = after_type_check(only_fields(req), cx.db, req)?;
    get_and(Fate::Remove, cx, req, fields)
}

pub(super) fn get_ex(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let Options { lifetime, fields, .. } =
        after_type_check(Options::parse(req, false, cx.db), cx.db, req)?;
    match lifetime.unwrap_or(Lifetime::Keep) {
        Lifetime::Until(deadline) => get_and(Fate::at(cx.db, deadline), cx, req, fields),
        Lifetime::Forever => get_and(Fate::Persist, cx, req, fields),
        Lifetime::Keep => read::several(cx, req.key(1), arguments(req, fields)),
    }
}

pub(super) fn set_ex(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let Options { lifetime, must_exist, fields: span } = Options::parse(req, true, cx.db)?;
    let (key, pairs) = (req.key(1), req.pairs_from(span.start).take(span.len() / 2));
    let fields = pairs.clone().map(|(field, _)| field);
    let deadline = if let Some(Lifetime::Until(at)) = lifetime { Some(at) } else { None };

    let mut kept = Vec::new();
    let is_written = modify(cx.db, key, fields.clone(), |hash| {
        if must_exist.is_some_and(|must| fields.clone().any(|it| hash.get(it).is_some() != must)) {
            return false;
        }
        hash.prepare_for(pairs.len());
        for (field, value) in pairs {
            hash.update(field, |old| {
                let old = old.and_then(|(_, at)| at).filter(|_| lifetime == Some(Lifetime::Keep));
                kept.extend(old.map(|at| (field, at)));
                Some((value, deadline.or(old)))
            });
        }
        true
    })?;
    cx.reply.flag(is_written);
    if !is_written {
        return Ok(());
    }

    cx.db.changed(key, Event::Hash("hset"));
    if cx.db.effects.is_recording() {
        let args = [b"HSET", key.bytes()].into_iter().chain(arguments(req, span));
        cx.db.log(&args.collect::<Vec<_>>());
    }
    kept.into_iter().for_each(|(field, at)| Fate::Expire(at).log(cx.db, key, &[field]));
    if let Some(deadline) = deadline {
        let (fate, fields) = (Fate::at(cx.db, deadline), fields.collect::<Vec<_>>());
        if fate == Fate::Remove {
            cx.db.modify(key, Kind::Hash, |object, packing| {
                fields.iter().for_each(|field| _ = HashMut::new(object, packing).remove(field));
            })?;
        }
        fate.declare(cx.db, key, &fields);
    }
    Ok(())
}

fn get_and(fate: Fate, cx: &mut Context<'_>, req: &Request<'_>, fields: Range<usize>) -> Outcome {
    fate.deal(cx, req.key(1), arguments(req, fields), |reply, old| {
        reply.bulk_or_null(old.map(|(value, _)| value));
        old.is_some_and(|(_, deadline)| fate != Fate::Persist || deadline.is_some())
    })
}

/// A key of the wrong type is reported ahead of a mistake in the arguments.
fn after_type_check<T>(parsed: Outcome<T>, db: &mut Dataset, req: &Request<'_>) -> Outcome<T> {
    parsed.map_err(|mistake| db.find_as(req.key(1), Kind::Hash).err().unwrap_or(mistake))
}

fn arguments<'a>(
    req: &Request<'a>,
    span: Range<usize>,
) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone + use<'a> {
    req.args.from(span.start).take(span.len())
}
