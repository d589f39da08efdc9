//! Reading entries: by range, after an id, or as a member of a group.

use std::ops::Range;

use skerry_protocol::resp::{Args, OwnedArgs, Reply};
use skerry_protocol::{CommandError, excerpt};
use skerry_store::stream::{ConsumerId, Entries, Group, Pending, Stream, StreamId};
use skerry_store::{Kind, Time};

use super::visit::Visit;
use super::{id, limit_or_all, reply_each, reply_entries, reply_entry};
use crate::blocking::Wait;
use crate::parse::{integer, keyword, operand, timeout_millis};
use crate::{Context, Dataset, Outcome, Request};

pub(super) fn len(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    cx.reply.count(cx.db.stream(req.key(1))?.map_or(0, |stream| stream.entries.len()));
    Ok(())
}

pub(super) fn range(cx: &mut Context<'_>, req: &Request<'_>, is_reversed: bool) -> Outcome {
    let (start, end) = if is_reversed { (&req[3], &req[2]) } else { (&req[2], &req[3]) };
    let (start, end) = (id::parse_start(start)?, id::parse_end(end)?);
    let (mut count, mut options) = (usize::MAX, req.from(4));
    while let Some(option) = options.next() {
        if !option.eq_ignore_ascii_case(b"count") {
            return Err(CommandError::SYNTAX);
        }
        count = integer(operand(&mut options)?)?.max(0) as usize;
    }

    match cx.db.stream(req.key(1))? {
        None => cx.reply.array(0),
        Some(_) if count == 0 => cx.reply.null_array(),
        Some(Stream { entries, .. }) if is_reversed => {
            let found = entries.down_from(end).take_while(|entry| entry.id >= start);
            reply_entries(cx.reply, found.take(count));
        }
        Some(Stream { entries, .. }) => {
            let found = entries.up_from(start).take_while(|entry| entry.id <= end);
            reply_entries(cx.reply, found.take(count));
        }
    }
    Ok(())
}

pub(super) fn read(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let query = Query::parse(req, cx.db.now(), false)?;
    let has_replied =
        query.reply_streams(cx.reply, cx.services.limits.reply_len(), |reply, at| {
            let entries = cx.db.stream(req.key(at))?.map(|stream| &stream.entries);
            let last = entries.and_then(Entries::last).map(|entry| entry.id);
            let start = match query.id_of(at) {
                b"$" => None,
                b"+" => last,
                b">" => return Err(ONLY_FOR_GROUPS),
                after => id::parse(after)?.next(),
            };
            let start = start.filter(|&start| Some(start) <= last);
            let Some((entries, start)) = entries.zip(start) else { return Ok(false) };
            reply_key(reply, &req[at]);
            reply_entries(reply, entries.up_from(start).take(query.count));
            Ok(true)
        })?;
    if has_replied {
        return Ok(());
    }
    let Some(deadline) = query.deadline.filter(|_| cx.may_block()) else {
        cx.reply.null_array();
        return Ok(());
    };
    let pinned = pin_last_ids(cx.db, req, &query)?;
    query.block(cx, deadline, pinned.as_ref().map_or(req.args, OwnedArgs::args));
    Ok(())
}

const ONLY_FOR_GROUPS: CommandError = CommandError::new(
    "ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> \
     option.",
);

/// The request with each `$` replaced by what it means now, if it has any.
fn pin_last_ids(
    db: &mut Dataset,
    req: &Request<'_>,
    query: &Query<'_>,
) -> Outcome<Option<OwnedArgs>> {
    let mut ids = Vec::new();
    for at in query.keys.clone().filter(|&at| query.id_of(at) == b"$") {
        let last = db.peek_stream(req.key(at))?.map(|stream| stream.entries.history.last_id);
        ids.push((at + query.keys.len(), id::text(last.unwrap_or_default())));
    }
    Ok((!ids.is_empty()).then(|| {
        let mut args: Vec<&[u8]> = req.from(0).collect();
        ids.iter().for_each(|(at, id)| args[*at] = id);
        OwnedArgs::new(&args)
    }))
}

pub(super) fn read_group(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let query = Query::parse(req, cx.db.now(), true)?;
    let (name, consumer) = query.member.ok_or("ERR Missing GROUP option for XREADGROUP")?;
    let no_group = |at: usize| {
        let (key, group) = (excerpt(&req[at]), excerpt(name));
        CommandError::from(format!(
            "NOGROUP No such key '{key}' or consumer group '{group}' in XREADGROUP with GROUP option"
        ))
    };
    // A fault in a later stream must be found before an earlier one is changed.
    if query.keys.len() > 1 {
        for at in query.keys.clone() {
            let stream = cx.db.peek_stream(req.key(at))?;
            stream.and_then(|stream| stream.groups.get(name)).ok_or_else(|| no_group(at))?;
            history_start(query.id_of(at))?;
        }
    }

    let has_replied =
        query.reply_streams(cx.reply, cx.services.limits.reply_len(), |reply, at| {
            let key = req.key(at);
            let mut visit = Visit::new(cx.db, key, name, consumer);
            let has_replied = cx.db.modify_stream(key, |Stream { entries, groups }| {
                let group = groups.get_mut(name).ok_or_else(|| no_group(at))?;
                let history = history_start(query.id_of(at))?;
                let owner = visit.begin(group);
                let mut reader = Reader { entries, group, owner, visit: &mut visit, query: &query };
                let Some(start) = history.or_else(|| reader.unread_start()) else {
                    return Ok(false);
                };
                reply_key(reply, key.bytes());
                match history {
                    Some(_) => reader.redeliver(reply, start),
                    None => reader.deliver(reply, start),
                }
                Ok(true)
            })?;
            visit.declare(cx.db);
            has_replied.ok_or_else(|| no_group(at))
        })?;
    match query.deadline {
        _ if has_replied => {}
        Some(deadline) if cx.may_block() => query.block(cx, deadline, req.args),
        _ => cx.reply.null_array(),
    }
    Ok(())
}

/// Where to start in the consumer's pending list. `None` if it asks for new entries.
fn history_start(arg: &[u8]) -> Outcome<Option<StreamId>> {
    match arg {
        b">" => Ok(None),
        b"$" | b"+" => {
            let sign = excerpt(arg);
            Err(format!(
                "ERR The {sign} ID is meaningless in the context of XREADGROUP: you want to read the \
                 history of this consumer by specifying a proper ID, or use the > ID to get new \
                 messages. The {sign} ID would just return an empty result set."
            )
            .into())
        }
        // Redis takes the greatest id to mean `>`.
        after => Ok(id::parse(after)?.next()),
    }
}

/// A consumer, reading one stream.
struct Reader<'r, 'a> {
    entries: &'r Entries,
    group: &'r mut Group,
    owner: ConsumerId,
    visit: &'r mut Visit<'a>,
    query: &'r Query<'a>,
}

impl Reader<'_, '_> {
    fn unread_start(&self) -> Option<StreamId> {
        let last = self.entries.last()?.id;
        self.group.position.last_delivered.next().filter(|&start| start <= last)
    }

    fn deliver(&mut self, reply: &mut Reply, start: StreamId) {
        let pending = Pending { owner: self.owner, delivered: self.visit.now, deliveries: 1 };
        let mut position = self.group.position;
        reply_each(reply, self.entries.up_from(start).take(self.query.count), |reply, entry| {
            reply_entry(reply, entry);
            position.advance(entry.id, self.entries);
            if self.query.expects_ack {
                self.visit.hand_over(self.group, entry.id, pending);
            }
        });
        self.visit.move_to(self.group, position);
    }

    fn redeliver(&mut self, reply: &mut Reply, start: StreamId) {
        let owned = self.group.consumer(self.owner).pending_from(start);
        let ids: Vec<_> = owned.take(self.query.count).collect();
        reply.array(ids.len());
        for id in ids {
            if let Some((entry, old)) = self.entries.get(id).zip(self.group.pending().get(id)) {
                reply_entry(reply, entry);
                let (delivered, deliveries) = (self.visit.now, old.deliveries.saturating_add(1));
                self.visit.assign(self.group, id, Pending { delivered, deliveries, ..old });
            } else {
                reply.array(2);
                reply.bulk(id::text(id));
                reply.null_array();
            }
        }
    }
}

/// The arguments of `XREAD` or `XREADGROUP`.
struct Query<'a> {
    args: Args<'a>,
    /// The indexes of the keys. Their ids follow them.
    keys: Range<usize>,
    count: usize,
    deadline: Option<Time>,
    /// The group and the consumer.
    member: Option<(&'a [u8], &'a [u8])>,
    expects_ack: bool,
}

impl<'a> Query<'a> {
    fn parse(req: &Request<'a>, now: Time, is_for_group: bool) -> Outcome<Query<'a>> {
        let (mut count, mut deadline, mut member, mut expects_ack) = (0, None, None, true);
        let only_for_group = |option| -> Outcome {
            if is_for_group {
                return Ok(());
            }
            let rest = "option is only supported by XREADGROUP. You called XREAD instead.";
            Err(format!("ERR The {option} {rest}").into())
        };
        let mut rest = req.from(1);
        loop {
            match &*keyword(operand(&mut rest)?) {
                b"count" => count = integer(operand(&mut rest)?)?,
                b"block" => deadline = Some(timeout_millis(operand(&mut rest)?, now)?),
                b"group" => {
                    member = Some((operand(&mut rest)?, operand(&mut rest)?));
                    only_for_group("GROUP")?;
                }
                b"noack" => {
                    only_for_group("NOACK")?;
                    expects_ack = false;
                }
                b"streams" if rest.len() > 0 => break,
                _ => return Err(CommandError::SYNTAX),
            }
        }
        if !rest.len().is_multiple_of(2) {
            let (name, sign) = (req.command.name, if is_for_group { '>' } else { '$' });
            return Err(format!(
                "ERR Unbalanced '{name}' list of streams: for each stream key an ID or '{sign}' \
                 must be specified."
            )
            .into());
        }
        let keys = req.len() - rest.len()..req.len() - rest.len() / 2;
        Ok(Query {
            args: req.args,
            keys,
            count: limit_or_all(count),
            deadline,
            member,
            expects_ack,
        })
    }

    /// The id that goes with the key at this index.
    fn id_of(&self, key_at: usize) -> &'a [u8] {
        self.args.at(key_at + self.keys.len())
    }

    /// Calls `serve` with the index of each key, to write that stream's part and say whether it had
    /// one. If none had, or after an error, no reply is left. Returns whether one is.
    #[inline]
    fn reply_streams(
        &self,
        reply: &mut Reply,
        limit: usize,
        mut serve: impl FnMut(&mut Reply, usize) -> Outcome<bool>,
    ) -> Outcome<bool> {
        let (start, mut served) = (reply.bytes.len(), Ok(0));
        reply.counted(if reply.is_resp3() { Reply::map } else { Reply::array }, |reply| {
            // The streams that do not fit are left for the next call.
            let mut serve = |at| Ok(reply.bytes.len() - start <= limit && serve(reply, at)?);
            served = self.keys.clone().map(|at| serve(at).map(usize::from)).sum::<Outcome<usize>>();
            *served.as_ref().unwrap_or(&0)
        });
        if !matches!(served, Ok(1..)) {
            reply.bytes.truncate(start);
        }
        served.map(|streams| streams > 0)
    }

    fn block(&self, cx: &mut Context<'_>, deadline: Time, request: Args<'_>) {
        let keys = self.keys.clone().map(|at| self.args.at(at));
        // A consumer is told when its group goes. A plain reader waits for the key to come back.
        let minds_removal = self.member.is_some();
        cx.block(Wait { keys, kind: Kind::Stream, minds_removal, deadline, request });
    }
}

/// Begins one stream's part of a reply. Its entries follow.
fn reply_key(reply: &mut Reply, key: &[u8]) {
    if !reply.is_resp3() {
        reply.array(2);
    }
    reply.bulk(key);
}
