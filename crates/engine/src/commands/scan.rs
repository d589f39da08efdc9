//! Finding keys without knowing their names.

use skerry_protocol::command::Flags;
use skerry_protocol::resp::Reply;
use skerry_protocol::{CommandError, glob};
use skerry_store::{Cursor, Record};

use crate::parse::{integer, keyword, operand};
use crate::{Context, Outcome, Request};

/// How many expired keys `RANDOMKEY` draws before it settles for the first live one.
const MAX_DRAWS: usize = 32;

/// The arguments that all the `SCAN` commands share.
pub(super) struct Scan<'a> {
    pub(super) cursor: u64,
    pub(super) count: usize,
    pub(super) pattern: &'a [u8],
}

impl<'a> Scan<'a> {
    pub(super) fn cursor(arg: &[u8]) -> Outcome<u64> {
        str::from_utf8(arg)
            .ok()
            .and_then(|text| text.parse().ok())
            .ok_or("ERR invalid cursor".into())
    }

    /// `other` is given any further option, in lower case, and the arguments after it.
    pub(super) fn parse<I: Iterator<Item = &'a [u8]>>(
        cursor: u64,
        mut options: I,
        mut other: impl FnMut(&[u8], &mut I) -> Outcome,
    ) -> Outcome<Scan<'a>> {
        let mut scan = Scan { cursor, count: 10, pattern: b"*" };
        while let Some(option) = options.next() {
            match &*keyword(option) {
                b"match" => scan.pattern = operand(&mut options)?,
                b"count" => match integer(operand(&mut options)?)? {
                    ..1 => return Err(CommandError::SYNTAX),
                    count => scan.count = count as usize,
                },
                option => other(option, &mut options)?,
            }
        }
        Ok(scan)
    }

    pub(super) fn matches(&self, name: &[u8]) -> bool {
        glob::matches(self.pattern, name)
    }
}

/// For an option, in lower case, that this command does not have.
pub(super) fn unknown_option(option: &[u8]) -> CommandError {
    match option {
        b"novalues" => "ERR NOVALUES option can only be used in HSCAN".into(),
        _ => CommandError::SYNTAX,
    }
}

/// Replies with the cursor that `fill` returns, and the strings that it has added.
pub(super) fn reply_page(reply: &mut Reply, fill: impl FnOnce(&mut dyn FnMut(&[u8])) -> u64) {
    let (start, mut count) = (reply.bytes.len(), 0);
    let cursor = fill(&mut |string| {
        reply.bulk(string);
        count += 1;
    });
    let strings_len = reply.bytes.len() - start;
    reply.array(2);
    reply.bulk_integer(cursor);
    reply.array(count);
    reply.bytes[start..].rotate_left(strings_len);
}

pub(super) fn scan(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let mut kind = None;
    let scan = Scan::parse(Scan::cursor(&req[1])?, req.from(2), |option, rest| match option {
        b"type" => operand(rest).map(|name| kind = Some(name)),
        _ => Err(unknown_option(option)),
    })?;

    let (mut live, mut expired) = (Vec::new(), Vec::new());
    let is_wanted = |record: Record<'_>| {
        scan.matches(record.key())
            && kind.is_none_or(|kind| record.kind().name().as_bytes().eq_ignore_ascii_case(kind))
    };
    // A proxy takes the cursor on to the owner of the first slot that this node lacks.
    let (cursor, is_shared) = (Cursor::from(scan.cursor), cx.session.is_proxy && cx.is_sharded());
    let is_here = |slot| !is_shared || cx.services.duty.admits(Flags::READONLY, Some(slot), false);
    if !is_here(cursor.slot()) {
        return Err(CommandError::ELSEWHERE);
    }
    let next = cx.db.raw().scan_within(is_here, cursor, scan.count, |record| match record {
        _ if !is_wanted(record) => {}
        _ if cx.db.is_over(record.deadline()) => expired.push(record.key().to_vec()),
        _ => live.push(record.key()),
    });
    cx.reply.array(2);
    cx.reply.bulk_integer(next.map_or(0, u64::from));
    cx.reply.bulks(live);
    for name in expired {
        cx.db.find(cx.db.key(&name));
    }
    Ok(())
}

pub(super) fn keys(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let found =
        cx.db.raw().records().filter(|record| {
            glob::matches(&req[1], record.key()) && !cx.db.is_over(record.deadline())
        });
    cx.reply.counted(Reply::array, |reply| found.map(|record| reply.bulk(record.key())).count());
    Ok(())
}

pub(super) fn random_key(cx: &mut Context<'_>) -> Outcome {
    let (db, rng) = (&*cx.db, &mut cx.services.rng);
    let is_live = |record: &Record<'_>| !db.is_over(record.deadline());
    let drawn = std::iter::from_fn(|| db.raw().random(rng)).take(MAX_DRAWS).find(is_live);
    cx.reply.bulk_or_null(drawn.or_else(|| db.raw().records().find(is_live)).map(Record::key));
    Ok(())
}
