//! Settling pending entries: they are acknowledged, or claimed by another consumer.

use skerry_protocol::number::parse_integer;
use skerry_protocol::resp::Reply;
use skerry_protocol::{CommandError, excerpt};
use skerry_store::Time;
use skerry_store::stream::{Entry, Pending, Position, Stream, StreamId};

use super::group::no_key_or_group;
use super::visit::Visit;
use super::{id, reply_entry};
use crate::context::REPLY_TOO_LONG;
use crate::parse::{keyword, operand};
use crate::{Context, Outcome, Request};

pub(super) fn acknowledge(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let acknowledged = cx.db.modify_stream(req.key(1), |stream| {
        let Some(group) = stream.groups.get_mut(&req[2]) else { return Ok(0) };
        Ok(id::parse_all(req.from(3))?.filter(|&id| group.acknowledge(id)).count())
    })?;
    if let Some(1..) = acknowledged {
        cx.db.changed_silently();
    }
    cx.reply.count(acknowledged.unwrap_or(0));
    Ok(())
}

pub(super) fn claim(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (key, is_verbatim) = (req.key(1), cx.db.is_verbatim());
    let mut visit = Visit::new(cx.db, key, &req[2], &req[3]);
    let found = cx.db.modify_stream(key, |Stream { entries, groups }| {
        let group = groups.get_mut(&req[2]).ok_or_else(|| no_key_or_group(req))?;
        let min_idle = integer_for(&req[4], "min-idle-time", "XCLAIM")?;
        let ids: Vec<_> = req.from(5).map_while(|arg| id::parse(arg).ok()).collect();
        let terms = Terms::parse(req.from(5 + ids.len()), visit.now, is_verbatim)?;

        let owner = visit.begin(group);
        if terms.last_id > group.position.last_delivered {
            visit.move_to(group, Position { last_delivered: terms.last_id, ..group.position });
        }
        cx.reply.counted(Reply::array, |reply| {
            let mut claimed = 0;
            for id in ids {
                let Some(entry) = entries.get(id) else {
                    visit.abandon(group, id);
                    continue;
                };
                let deliveries = match group.pending().get(id) {
                    Some(old) if is_idle(old, min_idle, visit.now) => old.deliveries,
                    None if terms.is_forced => 1,
                    _ => continue,
                };
                let deliveries = terms.deliveries.unwrap_or(terms.form.count(deliveries));
                visit.hand_over(
                    group,
                    id,
                    Pending { owner, delivered: terms.delivered, deliveries },
                );
                terms.form.reply(reply, entry, cx.services.limits.reply_len());
                claimed += 1;
            }
            claimed
        });
        Ok(())
    })?;
    visit.declare(cx.db);
    found.ok_or_else(|| no_key_or_group(req))
}

/// How many pending entries `XAUTOCLAIM` may look at for each that it may return.
const EFFORT: usize = 10;

pub(super) fn auto_claim(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let min_idle = integer_for(&req[4], "min-idle-time", "XAUTOCLAIM")?;
    let start = id::parse_start(&req[5])?;
    let (mut count, mut form, mut options) = (100, Form::Entries, req.from(6));
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"count" => match parse_integer(operand(&mut options)?) {
                Some(asked) if (1..=i64::MAX / 16).contains(&asked) => count = asked as usize,
                _ => return Err("ERR COUNT must be > 0".into()),
            },
            b"justid" => form = Form::Ids,
            _ => return Err(CommandError::SYNTAX),
        }
    }

    let key = req.key(1);
    let mut visit = Visit::new(cx.db, key, &req[2], &req[3]);
    let found = cx.db.modify_stream(key, |Stream { entries, groups }| {
        let group = groups.get_mut(&req[2]).ok_or_else(|| no_key_or_group(req))?;
        let (owner, now) = (visit.begin(group), visit.now);
        let (mut claimed, mut gone, mut cursor) = (Vec::new(), Vec::new(), StreamId::ZERO);
        for (seen, (id, old)) in group.pending().up_from(start).enumerate() {
            if seen == count * EFFORT || claimed.len() + gone.len() == count {
                cursor = id;
                break;
            }
            match entries.get(id) {
                Some(entry) if is_idle(old, min_idle, now) => claimed.push((entry, old.deliveries)),
                Some(_) => {}
                None => gone.push(id),
            }
        }

        cx.reply.array(3);
        cx.reply.bulk(id::text(cursor));
        cx.reply.array(claimed.len());
        for (entry, deliveries) in claimed {
            let pending = Pending { owner, delivered: now, deliveries: form.count(deliveries) };
            visit.hand_over(group, entry.id, pending);
            form.reply(cx.reply, entry, cx.services.limits.reply_len());
        }
        gone.iter().for_each(|&id| visit.abandon(group, id));
        cx.reply.bulks(gone.into_iter().map(id::text));
        Ok(())
    })?;
    visit.declare(cx.db);
    found.ok_or_else(|| no_key_or_group(req))
}

/// With no minimum, even an entry delivered by a clock that ran ahead is idle enough.
pub(super) fn is_idle(pending: Pending, min_idle: i64, now: Time) -> bool {
    min_idle <= 0 || pending.idle(now) >= min_idle
}

/// What a claim returns.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Entries,
    /// This does not count as a delivery.
    Ids,
}

impl Form {
    fn count(self, deliveries: i64) -> i64 {
        deliveries.saturating_add((self == Form::Entries).into())
    }

    fn reply(self, reply: &mut Reply, entry: Entry<'_>, limit: usize) {
        match self {
            Form::Entries if reply.bytes.len() > limit => reply.error(REPLY_TOO_LONG),
            Form::Entries => reply_entry(reply, entry),
            Form::Ids => reply.bulk(id::text(entry.id)),
        }
    }
}

/// The options of `XCLAIM`.
struct Terms {
    delivered: Time,
    deliveries: Option<i64>,
    last_id: StreamId,
    /// Whether an entry that is not pending is claimed too.
    is_forced: bool,
    form: Form,
}

impl Terms {
    fn parse<'a>(
        mut options: impl Iterator<Item = &'a [u8]>,
        now: Time,
        is_verbatim: bool,
    ) -> Outcome<Terms> {
        let (mut time, mut deliveries, mut last_id) = (now.0, -1, StreamId::ZERO);
        let (mut is_forced, mut form) = (false, Form::Entries);
        while let Some(option) = options.next() {
            let unknown = || format!("ERR Unrecognized XCLAIM option '{}'", excerpt(option));
            let mut value = || options.next().ok_or_else(unknown);
            match &*keyword(option) {
                b"force" => is_forced = true,
                b"justid" => form = Form::Ids,
                b"idle" => {
                    time = now.0.saturating_sub(integer_for(value()?, "IDLE option", "XCLAIM")?)
                }
                b"time" => time = integer_for(value()?, "TIME option", "XCLAIM")?,
                b"retrycount" => deliveries = integer_for(value()?, "RETRYCOUNT option", "XCLAIM")?,
                b"lastid" => last_id = id::parse(value()?)?,
                _ => return Err(unknown().into()),
            }
        }
        // A time in the future comes from a client's clock, which is no reason to refuse it, or
        // from a master's, which is the one that counts.
        let is_credible = time >= 0 && (time <= now.0 || is_verbatim);
        let delivered = if is_credible { Time(time) } else { now };
        let deliveries = (deliveries >= 0).then_some(deliveries);
        Ok(Terms { delivered, deliveries, last_id, is_forced, form })
    }
}

fn integer_for(arg: &[u8], what: &str, command: &str) -> Outcome<i64> {
    parse_integer(arg).ok_or_else(|| format!("ERR Invalid {what} argument for {command}").into())
}
