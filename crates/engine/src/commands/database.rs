//! Commands on whole databases.

use std::ops::Range;

use skerry_protocol::CommandError;
use skerry_store::Layout;

use crate::parse::{integer, is_flush_mode};
use crate::{Context, Dataset, Outcome, Request};

/// An argument that names a database.
pub(super) fn index(db: &Dataset, arg: &[u8]) -> Outcome<usize> {
    let index = i32::try_from(integer(arg)?)
        .map_err(|_| "ERR value is out of range, value must between -2147483648 and 2147483647")?;
    let index = usize::try_from(index).ok().filter(|&index| index < db.keyspace.dbs().len());
    index.ok_or("ERR DB index is out of range".into())
}

pub(super) fn select(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    if cx.db.keyspace.layout() == Layout::BySlot && integer(&req[1])? != 0 {
        return Err("ERR SELECT is not allowed in cluster mode".into());
    }
    cx.db.selected = index(cx.db, &req[1])?;
    cx.reply.ok();
    Ok(())
}

pub(super) fn size(cx: &mut Context<'_>) -> Outcome {
    cx.reply.count(cx.db.raw().len());
    Ok(())
}

/// Either mode empties the databases at once and frees their memory in the background.
pub(super) fn flush(cx: &mut Context<'_>, req: &Request<'_>, dbs: Range<usize>) -> Outcome {
    if req.len() > 2 || req.get(1).is_some_and(|mode| !is_flush_mode(mode)) {
        return Err(CommandError::SYNTAX);
    }
    let keys = cx.db.keyspace.key_count();
    cx.db.has_flushed_all |= dbs.len() == cx.db.keyspace.dbs().len();
    for db in dbs {
        cx.services.announce_replacement(cx.db, db, None);
        cx.db.keyspace.flush(db);
    }
    cx.services.invalidate_everything();
    cx.db.changed_wholesale(keys - cx.db.keyspace.key_count());
    cx.reply.ok();
    Ok(())
}

pub(super) fn swap(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    if cx.db.keyspace.layout() == Layout::BySlot {
        return Err("ERR SWAPDB is not allowed in cluster mode".into());
    }
    for (at, error) in [(1, "ERR invalid first DB index"), (2, "ERR invalid second DB index")] {
        integer(&req[at]).ok().and_then(|index| i32::try_from(index).ok()).ok_or(error)?;
    }
    let (first, second) = (index(cx.db, &req[1])?, index(cx.db, &req[2])?);
    for (db, successor) in
        [(first, second), (second, first)].into_iter().filter(|_| first != second)
    {
        cx.services.announce_replacement(cx.db, db, Some(&cx.db.keyspace[successor]));
    }
    cx.db.keyspace.swap(first, second);
    cx.services.invalidate_everything();
    cx.db.changed_wholesale(0);
    cx.reply.ok();
    Ok(())
}
