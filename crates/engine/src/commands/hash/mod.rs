//! Hashes. `dataset::field_expiry` says what becomes of fields that are past their deadline.

mod deadlines;
mod options;
mod read;
mod write;

pub(super) use deadlines::Fate;
use skerry_protocol::command::HashCommand;

use super::expiry::When;
use crate::{Context, Outcome, Request};

pub(super) fn run(command: HashCommand, cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    use HashCommand::*;

    match command {
        HGet => read::one(cx, req, |reply, value| reply.bulk_or_null(value)),
        HExists => read::one(cx, req, |reply, value| reply.flag(value.is_some())),
        HStrLen => read::one(cx, req, |reply, value| reply.count(value.map_or(0, <[u8]>::len))),
        HMGet => read::several(cx, req.key(1), req.from(2)),
        HLen => read::len(cx, req),
        HGetAll => read::all(cx, req),
        HKeys => read::column(cx, req, |entry| entry.field),
        HVals => read::column(cx, req, |entry| entry.value),
        HRandField => read::random(cx, req),
        HScan => read::scan(cx, req),
        HSet => write::set(cx.db, req).map(|added| cx.reply.count(added)),
        HMSet => write::set(cx.db, req).map(|_| cx.reply.ok()),
        HSetNx => write::set_nx(cx, req),
        HDel => write::delete(cx, req),
        HIncrBy => write::add(cx, req),
        HIncrByFloat => write::add_float(cx, req),
        HExpire => deadlines::expire(cx, req, When::InSeconds),
        HPExpire => deadlines::expire(cx, req, When::InMillis),
        HExpireAt => deadlines::expire(cx, req, When::AtSeconds),
        HPExpireAt => deadlines::expire(cx, req, When::AtMillis),
        HTtl => deadlines::tell(cx, req, When::InSeconds),
        HPTtl => deadlines::tell(cx, req, When::InMillis),
        HExpireTime => deadlines::tell(cx, req, When::AtSeconds),
        HPExpireTime => deadlines::tell(cx, req, When::AtMillis),
        HPersist => deadlines::persist(cx, req),
        HGetDel => deadlines::get_del(cx, req),
        HGetEx => deadlines::get_ex(cx, req),
        HSetEx => deadlines::set_ex(cx, req),
    }
}
