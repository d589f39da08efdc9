//! Commands on keys of any type.

use skerry_protocol::CommandError;
use skerry_protocol::command::KeyCommand;
use skerry_store::{Found, Key, Layout};

use super::expiry::{self, When};
use super::{database, dump, scan};
use crate::changes::Event;
use crate::parse::{keyword, operand};
use crate::{Context, Dataset, Outcome, Request};

const SAME_KEY: CommandError = CommandError::new("ERR source and destination objects are the same");

pub(super) fn run(command: KeyCommand, cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    use KeyCommand::*;

    match command {
        Del | Unlink => {
            count_keys(cx, req, |db, key| db.find(key).map(|f| delete(db, f)).is_some())
        }
        Exists => count_keys(cx, req, |db, key| db.inspect(key).is_some()),
        Touch => touch(cx, req),
        Type => type_of(cx, req),
        Rename => rename(cx, req, true).map(|_| cx.reply.ok()),
        RenameNx => rename(cx, req, false).map(|renamed| cx.reply.flag(renamed)),
        Copy => copy(cx, req).map(|copied| cx.reply.flag(copied)),
        Move => move_to_db(cx, req).map(|moved| cx.reply.flag(moved)),
        Dump => dump::dump(cx, req),
        Restore => dump::restore(cx, req),
        Expire => expiry::expire(cx, req, When::InSeconds),
        PExpire => expiry::expire(cx, req, When::InMillis),
        ExpireAt => expiry::expire(cx, req, When::AtSeconds),
        PExpireAt => expiry::expire(cx, req, When::AtMillis),
        Ttl => expiry::tell(cx, req, When::InSeconds),
        PTtl => expiry::tell(cx, req, When::InMillis),
        ExpireTime => expiry::tell(cx, req, When::AtSeconds),
        PExpireTime => expiry::tell(cx, req, When::AtMillis),
        Persist => expiry::persist(cx, req),
        Scan => scan::scan(cx, req),
        Keys => scan::keys(cx, req),
        RandomKey => scan::random_key(cx),
        DbSize => database::size(cx),
        FlushDb => database::flush(cx, req, cx.db.selected..cx.db.selected + 1),
        FlushAll => database::flush(cx, req, 0..cx.db.keyspace.dbs().len()),
        SwapDb => database::swap(cx, req),
    }
}

pub(super) fn delete(db: &mut Dataset, found: Found<'_>) {
    db.remove(found);
    db.changed(found.key, Event::Generic("del"));
}

/// Deletes a key, and logs the running command as `DEL`.
pub(super) fn delete_as_del(db: &mut Dataset, found: Found<'_>) {
    delete(db, found);
    db.log(&[b"DEL", found.key.bytes()]);
}

/// Replies with the number of keys for which `test` holds.
fn count_keys(
    cx: &mut Context<'_>,
    req: &Request<'_>,
    test: impl Fn(&mut Dataset, Key<'_>) -> bool,
) -> Outcome {
    let mut count = 0;
    cx.db.for_each_key(req, 1..req.len(), |db, key, _| count += usize::from(test(db, key)));
    cx.reply.count(count);
    Ok(())
}

fn touch(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let was_touching = cx.db.set_touching(true);
    count_keys(cx, req, |db, key| db.read(key).is_some())?;
    cx.db.set_touching(was_touching);
    Ok(())
}

fn type_of(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    cx.reply.status(cx.db.inspect(req.key(1)).map_or("none", |record| record.kind().name()));
    Ok(())
}

fn rename(cx: &mut Context<'_>, req: &Request<'_>, may_replace: bool) -> Outcome<bool> {
    let (from, to) = (req.key(1), req.key(2));
    let is_taken = cx.db.find(to).is_some();
    let found = cx.db.find(from).ok_or(CommandError::NO_SUCH_KEY)?;
    if from.bytes() == to.bytes() || is_taken && !may_replace {
        return Ok(false);
    }
    transfer(cx.db, found, cx.db.selected, to, ["rename_from", "rename_to"]);
    Ok(true)
}

fn move_to_db(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome<bool> {
    if cx.db.keyspace.layout() == Layout::BySlot {
        return Err("ERR MOVE is not allowed in cluster mode".into());
    }
    let (key, target) = (req.key(1), database::index(cx.db, &req[2])?);
    if target == cx.db.selected {
        return Err(SAME_KEY);
    }
    let is_taken = cx.db.within(target, |db| db.find(key).is_some());
    let Some(found) = cx.db.find(key).filter(|_| !is_taken) else { return Ok(false) };
    transfer(cx.db, found, target, key, ["move_from", "move_to"]);
    Ok(true)
}

/// Moves a value and its deadline to the key `to` of database `target`.
fn transfer(
    db: &mut Dataset,
    from: Found<'_>,
    target: usize,
    to: Key<'_>,
    events: [&'static str; 2],
) {
    let (kind, deadline) = (db.record_of(from).kind(), db.record_of(from).deadline());
    let access = db.next_access(Some(from));
    let value = db.take(from);
    db.within(target, |db| {
        let old = db.find(to);
        db.put_whole(to, old, kind, value, deadline);
        db.set_access(to, access);
    });
    db.changed(from.key, Event::Generic(events[0]));
    db.within(target, |db| db.changed(to, Event::Generic(events[1])));
}

fn copy(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome<bool> {
    let (mut target, mut may_replace, mut options) = (cx.db.selected, false, req.from(3));
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"replace" => may_replace = true,
            b"db" => target = database::index(cx.db, operand(&mut options)?)?,
            _ => return Err(CommandError::SYNTAX),
        }
    }
    let (from, to) = (req.key(1), req.key(2));
    if target == cx.db.selected && from.bytes() == to.bytes() {
        return Err(SAME_KEY);
    }
    let Some(source) = cx.db.read(from) else { return Ok(false) };
    let (kind, deadline, value) = (source.kind(), source.deadline(), source.to_object());
    Ok(cx.db.within(target, |db| {
        let old = db.find(to);
        let is_allowed = may_replace || old.is_none();
        if is_allowed {
            db.put_whole(to, old, kind, value, deadline);
            db.changed(to, Event::Generic("copy_to"));
        }
        is_allowed
    }))
}
