//! Adding entries and removing them.
//!
//! A replica's chunks need not be cut where its master's are, so an approximate trim is logged as
//! the length that it left.

use skerry_protocol::CommandError;
use skerry_store::stream::{Entries, Retain, Stream, StreamId};
use skerry_store::{Kind, Object, Packing};

use super::id::{self, NewId};
use super::limit_or_all;
use crate::changes::Event;
use crate::parse::{integer, keyword, operand};
use crate::{Context, Dataset, Outcome, Request};

pub(super) fn add(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (mut options, mut may_create, mut at) = (TrimOptions::default(), true, 2);
    let wanted = loop {
        let Some(arg) = req.get(at) else { break NewId::Any };
        if arg == b"*" {
            break NewId::Any;
        } else if let Some(taken) = options.take(req, at)? {
            at += taken;
        } else if arg.eq_ignore_ascii_case(b"nomkstream") {
            (may_create, at) = (false, at + 1);
        } else {
            break NewId::parse(arg)?;
        }
    };
    options.check(cx.db, false)?;
    let (key, fields) = (req.key(1), req.pairs_from(at + 1));
    if fields.len() == 0 || !req.from(at + 1).len().is_multiple_of(2) {
        return Err(CommandError::wrong_arity("xadd"));
    }
    if wanted == NewId::Exactly(StreamId::ZERO) {
        return Err("ERR The ID specified in XADD must be greater than 0-0".into());
    }
    if req.from(at + 1).map(<[u8]>::len).sum::<usize>() > Entries::MAX_ENTRY_BYTES {
        return Err("ERR Elements are too large to be stored".into());
    }

    let now = cx.db.now().0 as u64;
    // This cannot fail on a new stream, so an error leaves no key behind.
    let append = |object: &mut Object, packing: &Packing| -> Outcome<_> {
        let entries = &mut Stream::of_mut(object).entries;
        let id = wanted.after(entries.history.last_id, now)?;
        entries.append(id, fields, packing);
        Ok((id, options.apply(entries, packing), entries.len()))
    };
    let appended = if may_create {
        Some(cx.db.modify_or_create(key, Kind::Stream, append)?)
    } else {
        cx.db.modify(key, Kind::Stream, append)?
    };
    let Some((id, trimmed, len)) = appended.transpose()? else {
        cx.reply.null();
        return Ok(());
    };

    let id = id::text(id);
    cx.reply.bulk(&id);
    cx.db.changed(key, Event::Stream("xadd"));
    if trimmed > 0 {
        cx.db.changed(key, Event::Stream("xtrim"));
    }
    let is_verbatim = matches!(wanted, NewId::Exactly(_)) && !options.is_approximate;
    if !is_verbatim && cx.db.effects.is_recording() {
        let (mut effect, mut digits) = (Vec::with_capacity(req.len() + 1), itoa::Buffer::new());
        effect.extend([b"XADD", key.bytes()]);
        if trimmed > 0 {
            effect.extend([&b"MAXLEN"[..], b"=", digits.format(len).as_bytes()]);
        }
        effect.push(&id);
        req.from(at + 1).for_each(|arg| effect.push(arg));
        cx.db.log(&effect);
    }
    Ok(())
}

pub(super) fn trim(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (key, mut options, mut at) = (req.key(1), TrimOptions::default(), 2);
    while at < req.len() {
        at += options.take(req, at)?.ok_or(CommandError::SYNTAX)?;
    }
    options.check(cx.db, true)?;

    let outcome = cx.db.modify(key, Kind::Stream, |object, packing| {
        let entries = &mut Stream::of_mut(object).entries;
        (options.apply(entries, packing), entries.len())
    })?;
    let (trimmed, len) = outcome.unwrap_or_default();
    if trimmed > 0 {
        cx.db.changed(key, Event::Stream("xtrim"));
        if options.is_approximate {
            let mut digits = itoa::Buffer::new();
            cx.db.log(&[b"XTRIM", key.bytes(), b"MAXLEN", b"=", digits.format(len).as_bytes()]);
        }
    }
    cx.reply.count(trimmed);
    Ok(())
}

pub(super) fn delete(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let key = req.key(1);
    let deleted = cx.db.modify_stream(key, |stream| {
        Ok(id::parse_all(req.from(2))?.filter(|&id| stream.entries.delete(id)).count())
    })?;
    if let Some(1..) = deleted {
        cx.db.changed(key, Event::Stream("xdel"));
    }
    cx.reply.count(deleted.unwrap_or(0));
    Ok(())
}

pub(super) fn set_id(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let too_small = |what| format!("ERR The ID specified in XSETID is smaller than {what}").into();
    let (key, last_id) = (req.key(1), id::parse(&req[2])?);
    let (mut added, mut max_deleted_id, mut options) = (None, StreamId::ZERO, req.from(3));
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"entriesadded" => match integer(operand(&mut options)?)? {
                ..0 => return Err("ERR entries_added must be positive".into()),
                count => added = Some(count),
            },
            b"maxdeletedid" => {
                max_deleted_id = id::parse(operand(&mut options)?)?;
                if last_id < max_deleted_id {
                    return Err(too_small("the provided max_deleted_entry_id"));
                }
            }
            _ => return Err(CommandError::SYNTAX),
        }
    }

    let set = |Stream { entries, .. }: &mut Stream| {
        if last_id < entries.history.max_deleted_id {
            return Err(too_small("current max_deleted_entry_id"));
        }
        if entries.last().is_some_and(|last| last_id < last.id) {
            return Err(too_small("the target stream top item"));
        }
        if added.is_some_and(|added| added < entries.len() as i64) {
            let error = "ERR The entries_added specified in XSETID is smaller than the target stream length";
            return Err(error.into());
        }
        let history = &mut entries.history;
        (history.last_id, history.added) = (last_id, added.unwrap_or(history.added));
        if max_deleted_id != StreamId::ZERO {
            history.max_deleted_id = max_deleted_id;
        }
        Ok(())
    };
    cx.db.modify_stream(key, set)?.ok_or(CommandError::NO_SUCH_KEY)?;
    cx.db.changed(key, Event::StreamState("xsetid"));
    cx.reply.ok();
    Ok(())
}

/// The options that `XADD` and `XTRIM` share.
#[derive(Default)]
struct TrimOptions {
    retain: Option<Retain>,
    is_approximate: bool,
    limit: Option<i64>,
}

impl TrimOptions {
    /// Takes the option at `at`, if it is one of these, and returns how many arguments it has.
    fn take(&mut self, req: &Request<'_>, at: usize) -> Outcome<Option<usize>> {
        let (option, Some(next)) = (keyword(&req[at]), req.get(at + 1)) else { return Ok(None) };
        let not_negative = |arg, name| match integer(arg)? {
            ..0 => Err(CommandError::from(format!("ERR The {name} argument must be >= 0."))),
            number => Ok(number),
        };
        match &*option {
            b"limit" => {
                self.limit = Some(not_negative(next, "LIMIT")?);
                Ok(Some(2))
            }
            b"maxlen" | b"minid" if self.retain.is_some() => {
                Err(syntax("MAXLEN and MINID options at the same time are not compatible"))
            }
            strategy @ (b"maxlen" | b"minid") => {
                let after_sign = req.get(at + 2).filter(|_| matches!(next, b"~" | b"="));
                let threshold = after_sign.unwrap_or(next);
                self.is_approximate = next == b"~";
                self.retain = Some(match strategy {
                    b"maxlen" => Retain::Newest(not_negative(threshold, "MAXLEN")? as usize),
                    _ => Retain::From(id::parse(threshold)?),
                });
                Ok(Some(if after_sign.is_some() { 3 } else { 2 }))
            }
            _ => Ok(None),
        }
    }

    #[inline]
    fn check(&self, db: &Dataset, must_trim: bool) -> Outcome {
        match (self.retain, self.limit) {
            (None, Some(1..)) => {
                Err(syntax("LIMIT cannot be used without specifying a trimming strategy"))
            }
            (None, _) if must_trim => Err(syntax("XTRIM must be called with a trimming strategy")),
            // Redis leaves the limit in the commands that it has made exact for its replicas.
            (_, Some(_)) if !self.is_approximate && !db.is_verbatim() => {
                Err(syntax("LIMIT cannot be used without the special ~ option"))
            }
            _ => Ok(()),
        }
    }

    /// Returns how many entries it has removed.
    #[inline]
    fn apply(&self, entries: &mut Entries, packing: &Packing) -> usize {
        let hundred_chunks = || match packing.stream_node_entries {
            0 => 10_000,
            per_chunk => per_chunk.min(10_000) * 100,
        };
        match self.retain {
            None => 0,
            Some(retain) if self.is_approximate => {
                entries.trim_chunks(retain, self.limit.map_or_else(hundred_chunks, limit_or_all))
            }
            Some(retain) => entries.trim(retain),
        }
    }
}

fn syntax(detail: &str) -> CommandError {
    format!("ERR syntax error, {detail}").into()
}
