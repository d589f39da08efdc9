//! Arithmetic on strings that hold numbers.

use skerry_protocol::CommandError;
use skerry_store::Kind;

use super::long_double::LongDouble;
use super::string::replace;
use crate::changes::Event;
use crate::parse::integer;
use crate::{Context, Outcome, Request};

#[inline]
pub(super) fn add(cx: &mut Context<'_>, req: &Request<'_>, amount: i64) -> Outcome {
    let key = req.key(1);
    let old = cx.db.find_as(key, Kind::String)?;
    let before = old.map_or(Ok(0), |found| integer(cx.db.record_of(found).body().bytes()))?;
    let sum = before.checked_add(amount).ok_or(CommandError::OVERFLOW)?;
    replace(cx.db, key, old, itoa::Buffer::new().format(sum).as_bytes(), Event::String("incrby"));
    cx.reply.integer(sum);
    Ok(())
}

pub(super) fn subtract(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    add(cx, req, integer(&req[2])?.checked_neg().ok_or("ERR decrement would overflow")?)
}

pub(super) fn add_float(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let key = req.key(1);
    let old = cx.db.find_as(key, Kind::String)?;
    let before = old.map_or(&b"0"[..], |found| cx.db.record_of(found).body().bytes());
    let parse = |text| LongDouble::parse(text).ok_or(CommandError::NOT_A_FLOAT);
    let sum = parse(before)?.plus(parse(&req[2])?)?;
    replace(cx.db, key, old, sum.as_bytes(), Event::String("incrbyfloat"));
    // Another implementation of the log's reader might round differently.
    cx.db.log(&[b"SET", key.bytes(), sum.as_bytes(), b"KEEPTTL"]);
    cx.reply.bulk(sum);
    Ok(())
}
