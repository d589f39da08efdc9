//! Finding keys without knowing their names.

use skerry_protocol::resp::Reply;
use skerry_protocol::{CommandError, glob};
use skerry_store::Record;

use crate::parse::{integer, keyword, operand};
use crate::{Context, Outcome, Request};

/// How many expired keys `RANDOMKEY` draws before it settles for the first live one.
const MAX_DRAWS: usize = 32;

pub(super) fn scan(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let cursor = str::from_utf8(&req[1]).ok().and_then(|text| text.parse::<u64>().ok());
    let cursor = cursor.ok_or("ERR invalid cursor")?;
    let (mut pattern, mut kind, mut count, mut options) = (&b"*"[..], None, 10, req.from(2));
    while let Some(option) = options.next() {
        match (&*keyword(option), operand(&mut options)?) {
            (b"match", value) => pattern = value,
            (b"type", value) => kind = Some(value),
            (b"count", value) => match integer(value)? {
                ..1 => return Err(CommandError::SYNTAX),
                value => count = value as usize,
            },
            _ => return Err(CommandError::SYNTAX),
        }
    }

    let (mut live, mut expired) = (Vec::new(), Vec::new());
    let is_wanted = |record: Record<'_>| {
        glob::matches(pattern, record.key())
            && kind.is_none_or(|kind| record.kind().name().as_bytes().eq_ignore_ascii_case(kind))
    };
    let next = cx.db.raw().scan(cursor.into(), count, |record| match record {
        _ if !is_wanted(record) => {}
        _ if cx.db.is_over(record.deadline()) => expired.push(record.key().to_vec()),
        _ => live.push(record.key()),
    });
    cx.reply.array(2);
    cx.reply.bulk_integer(next.map_or(0, u64::from));
    cx.reply.bulks(live);
    for name in expired {
        cx.db.find(cx.db.keyspace.layout().key(&name));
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
