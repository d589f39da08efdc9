//! Sets.

mod algebra;

use std::ops::ControlFlow;

use algebra::Operation;
use skerry_protocol::CommandError;
use skerry_protocol::command::SetCommand;
use skerry_protocol::resp::Reply;
use skerry_store::set::{SetMut, SetRef};
use skerry_store::{Body, Draw, Key, Kind};

use super::draw::{self, Drawn};
use super::scan::{self, Scan};
use crate::changes::Event;
use crate::{Context, Dataset, Outcome, Request, parse};

/// The most members that one `SREM` in the log names.
const MAX_LOGGED: usize = 1024;

pub(super) fn run(command: SetCommand, cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    use SetCommand::*;

    match command {
        SAdd => add(cx.db, req.key(1), req.from(2)).map(|added| cx.reply.count(added)),
        SRem => remove(cx.db, req.key(1), req.from(2)).map(|removed| cx.reply.count(removed)),
        SCard => read(cx.db, req.key(1)).map(|set| cx.reply.count(set.len())),
        SIsMember => read(cx.db, req.key(1)).map(|set| cx.reply.flag(set.contains(&req[2]))),
        SMembers => read(cx.db, req.key(1)).map(|set| reply_members(cx.reply, set)),
        SMIsMember => are_members(cx, req),
        SMove => move_member(cx.db, req).map(|is_moved| cx.reply.flag(is_moved)),
        SPop => pop(cx, req),
        SRandMember => random(cx, req),
        SScan => scan(cx, req),
        SInter => algebra::list(cx, req, Operation::Intersection),
        SUnion => algebra::list(cx, req, Operation::Union),
        SDiff => algebra::list(cx, req, Operation::Difference),
        SInterStore => algebra::store(cx, req, Operation::Intersection),
        SUnionStore => algebra::store(cx, req, Operation::Union),
        SDiffStore => algebra::store(cx, req, Operation::Difference),
        SInterCard => algebra::count_common(cx, req),
    }
}

/// A missing key is an empty set.
#[inline]
fn read<'a>(db: &'a mut Dataset, key: Key<'_>) -> Outcome<SetRef<'a>> {
    Ok(SetRef::new(db.body(key, Kind::Set)?.unwrap_or(Body::EMPTY)))
}

#[inline]
fn modify<R>(
    db: &mut Dataset,
    key: Key<'_>,
    change: impl FnOnce(&mut SetMut<'_>) -> R,
) -> Outcome<R> {
    db.modify_or_create(key, Kind::Set, |object, packing| change(&mut SetMut::new(object, packing)))
}

fn reply_members(reply: &mut Reply, set: SetRef<'_>) {
    reply.set(set.len());
    set.for_each(|member| reply.bulk(member));
}

fn add<'m>(
    db: &mut Dataset,
    key: Key<'_>,
    members: impl Iterator<Item = &'m [u8]>,
) -> Outcome<usize> {
    let added = modify(db, key, |set| members.filter(|member| set.insert(member)).count())?;
    if added > 0 {
        db.changed(key, Event::Set("sadd"));
    }
    Ok(added)
}

fn remove<'m>(
    db: &mut Dataset,
    key: Key<'_>,
    members: impl Iterator<Item = &'m [u8]>,
) -> Outcome<usize> {
    let removed = modify(db, key, |set| members.filter(|member| set.remove(member)).count())?;
    if removed > 0 {
        db.changed(key, Event::Set("srem"));
    }
    Ok(removed)
}

fn are_members(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let set = read(cx.db, req.key(1))?;
    cx.reply.array(req.len() - 2);
    req.from(2).for_each(|member| cx.reply.flag(set.contains(member)));
    Ok(())
}

fn move_member(db: &mut Dataset, req: &Request<'_>) -> Outcome<bool> {
    let (from, to) = (req.key(1), req.key(2));
    let Some(source) = db.find_as(from, Kind::Set)? else { return Ok(false) };
    if from.bytes() == to.bytes() {
        return Ok(SetRef::new(db.record_of(source).body()).contains(&req[3]));
    }
    db.find_as(to, Kind::Set)?;
    let is_moved = remove(db, from, req.from(3))? > 0;
    if is_moved {
        add(db, to, req.from(3))?;
    }
    Ok(is_moved)
}

/// The one argument that may follow the key.
fn optional_count<'a>(req: &Request<'a>) -> Outcome<Option<&'a [u8]>> {
    if req.len() > 3 { Err(CommandError::SYNTAX) } else { Ok(req.args.get(2)) }
}

fn pop(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (key, count) = (req.key(1), optional_count(req)?.map(parse::count).transpose()?);
    let Some(found) = cx.db.find_as(key, Kind::Set)? else {
        if count.is_some() {
            cx.reply.set(0)
        } else {
            cx.reply.null()
        }
        return Ok(());
    };
    let set = SetRef::new(cx.db.record_of(found).body());
    match count {
        Some(count) if count >= set.len() => {
            reply_members(cx.reply, set);
            cx.db.changed(key, Event::Set("spop"));
            super::key::delete_as_del(cx.db, found);
            return Ok(());
        }
        Some(0) => {
            cx.reply.set(0);
            return Ok(());
        }
        Some(count) => cx.reply.set(count),
        None => {}
    }

    let (is_logging, mut popped) = (cx.db.effects.is_recording(), Vec::new());
    cx.db.modify_found(found, |object, packing| {
        for _ in 0..count.unwrap_or(1) {
            SetMut::new(object, packing).pop(&mut cx.services.rng, |member| {
                cx.reply.bulk(member);
                popped.extend(is_logging.then(|| member.to_vec()));
            });
        }
    });
    cx.db.changed(key, Event::Set("spop"));
    for members in popped.chunks(MAX_LOGGED) {
        let args = [b"SREM", key.bytes()].into_iter().chain(members.iter().map(Vec::as_slice));
        cx.db.log(&args.collect::<Vec<_>>());
    }
    Ok(())
}

fn random(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let draw = optional_count(req)?.map(draw::parse).transpose()?;
    let (rng, limit) = (&mut cx.services.rng, cx.services.limits.string_len);
    let set = read(cx.db, req.key(1))?;
    if let Some(draw) = draw {
        return Drawn::reply(cx.reply, draw, limit, |drawn| {
            set.draw(draw, rng, |member| drawn.add(member))
        });
    }
    let drawn = set.draw(Draw::Distinct(1), rng, |member| {
        cx.reply.bulk(member);
        ControlFlow::Break(())
    });
    if drawn.is_continue() {
        cx.reply.null();
    }
    Ok(())
}

fn scan(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let cursor = Scan::cursor(&req[2])?;
    let set = read(cx.db, req.key(1))?;
    // The options of a missing key are not looked at.
    let options = req.from(if set.is_empty() { req.len() } else { 3 });
    let scan = Scan::parse(cursor, options, |option, _| Err(scan::unknown_option(option)))?;
    scan::reply_page(cx.reply, |add| {
        set.scan(scan.cursor, scan.count, |member| {
            if scan.matches(member) {
                add(member);
            }
        })
    });
    Ok(())
}
