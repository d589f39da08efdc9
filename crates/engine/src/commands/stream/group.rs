//! `XGROUP`: making, moving and removing groups and their consumers.

use skerry_protocol::{CommandError, excerpt};
use skerry_store::Kind;
use skerry_store::stream::{Entries, Group, Position, Stream};

use super::id;
use super::visit::log_position;
use crate::changes::Event;
use crate::commands::subcommand_syntax;
use crate::parse::{integer, keyword};
use crate::{Context, Dataset, Outcome, Request};

const NO_STREAM: CommandError = CommandError::new(
    "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use \
     the MKSTREAM option to create an empty stream automatically.",
);

pub(super) fn create(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (key, (entries_read, makes_stream)) = (req.key(2), options(req, true)?);
    let is_new = cx.db.peek_stream(key)?.is_none();
    if is_new && !makes_stream {
        return Err(NO_STREAM);
    }
    if req.len() > 8 {
        return Err(subcommand_syntax(req));
    }
    let start = (&req[4] != b"$").then(|| id::parse(&req[4])).transpose()?;
    cx.db.modify_or_create(key, Kind::Stream, |object, _| -> Outcome {
        let Stream { entries, groups } = Stream::of_mut(object);
        if groups.contains_key(&req[3]) {
            return Err("BUSYGROUP Consumer Group name already exists".into());
        }
        let position = Position {
            last_delivered: start.unwrap_or(entries.history.last_id),
            entries_read: entries_read.map(|read| read.min(entries.history.added)),
        };
        groups.insert(req[3].into(), Group::new(position));
        Ok(())
    })??;
    let class = if is_new { Event::Stream } else { Event::StreamState };
    cx.db.changed(key, class("xgroup-create"));
    cx.reply.ok();
    Ok(())
}

pub(super) fn set_id(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let ((entries_read, _), is_verbatim) = (options(req, false)?, cx.db.is_verbatim());
    let position = modify_group(cx.db, req, |group, entries| {
        if req.len() > 7 {
            return Err(subcommand_syntax(req));
        }
        let last_delivered = match &req[4] {
            b"$" => entries.history.last_id,
            id => id::parse_with_extremes(id)?,
        };
        // A count that started too high passes the stream's own as the group reads.
        let most = if is_verbatim { i64::MAX } else { entries.history.added };
        let entries_read = entries_read.map(|read| read.min(most));
        group.position = Position { last_delivered, entries_read };
        Ok(group.position)
    })?;
    cx.db.changed(req.key(2), Event::StreamState("xgroup-setid"));
    log_position(cx.db, &req[2], &req[3], position);
    cx.reply.ok();
    Ok(())
}

pub(super) fn destroy(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let remove = |stream: &mut Stream| Ok(stream.groups.remove(&req[3]).is_some());
    let existed = cx.db.modify_stream(req.key(2), remove)?.ok_or(NO_STREAM)?;
    if existed {
        cx.db.changed(req.key(2), Event::StreamState("xgroup-destroy"));
    }
    cx.reply.flag(existed);
    Ok(())
}

pub(super) fn create_consumer(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let now = cx.db.now();
    let (_, is_new) = modify_group(cx.db, req, |group, _| Ok(group.enrol(&req[4], now)))?;
    if is_new {
        cx.db.changed(req.key(2), Event::StreamState("xgroup-createconsumer"));
    }
    cx.reply.flag(is_new);
    Ok(())
}

pub(super) fn delete_consumer(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let pending = modify_group(cx.db, req, |group, _| Ok(group.dismiss(&req[4])))?;
    if pending.is_some() {
        cx.db.changed(req.key(2), Event::StreamState("xgroup-delconsumer"));
    }
    cx.reply.count(pending.unwrap_or(0));
    Ok(())
}

/// For a subcommand of `XGROUP` or `XINFO`.
pub(super) fn no_group(req: &Request<'_>) -> CommandError {
    let (key, group) = (excerpt(&req[2]), excerpt(&req[3]));
    format!("NOGROUP No such consumer group '{group}' for key name '{key}'").into()
}

/// For a command that begins with a key and a group.
pub(super) fn no_key_or_group(req: &Request<'_>) -> CommandError {
    let (key, group) = (excerpt(&req[1]), excerpt(&req[2]));
    format!("NOGROUP No such key '{key}' or consumer group '{group}'").into()
}

fn modify_group<R>(
    db: &mut Dataset,
    req: &Request<'_>,
    modify: impl FnOnce(&mut Group, &Entries) -> Outcome<R>,
) -> Outcome<R> {
    db.modify_stream(req.key(2), |Stream { entries, groups }| {
        modify(groups.get_mut(&req[3]).ok_or_else(|| no_group(req))?, entries)
    })?
    .ok_or(NO_STREAM)
}

/// Returns `ENTRIESREAD`, and whether there is `MKSTREAM`.
fn options(req: &Request<'_>, is_creating: bool) -> Outcome<(Option<i64>, bool)> {
    let (mut entries_read, mut makes_stream, mut options) = (None, false, req.from(5));
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"mkstream" if is_creating => makes_stream = true,
            b"entriesread" => {
                entries_read = match integer(options.next().ok_or_else(|| subcommand_syntax(req))?)?
                {
                    ..-1 => return Err("ERR value for ENTRIESREAD must be positive or -1".into()),
                    -1 => None,
                    read => Some(read),
                }
            }
            _ => return Err(subcommand_syntax(req)),
        }
    }
    Ok((entries_read, makes_stream))
}
