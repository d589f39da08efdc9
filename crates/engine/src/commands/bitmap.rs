//! Reading, counting and combining the bits of strings.

use std::ops::Range;

use skerry_protocol::CommandError;
use skerry_protocol::command::BitmapCommand;
use skerry_protocol::number::parse_integer;
use skerry_store::bitmap::{self, Operation};
use skerry_store::{Kind, Object};

use super::bitfield;
use crate::changes::Event;
use crate::parse::{integer, keyword};
use crate::{Context, Outcome, Request};

pub(super) fn run(command: BitmapCommand, cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    use BitmapCommand::*;

    match command {
        GetBit => get_bit(cx, req),
        SetBit => set_bit(cx, req),
        BitCount => bit_count(cx, req),
        BitPos => bit_pos(cx, req),
        BitOp => bit_op(cx, req),
        BitField | BitFieldRo => bitfield::run(cx, req),
    }
}

fn get_bit(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let offset = OffsetLimit::of(cx).check(parse_integer(&req[2]))?;
    cx.reply.flag(bitmap::get(cx.db.string(req.key(1))?.unwrap_or_default(), offset));
    Ok(())
}

fn set_bit(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (key, offset) = (req.key(1), OffsetLimit::of(cx).check(parse_integer(&req[2]))?);
    let bit = match &req[3] {
        b"0" => false,
        b"1" => true,
        _ => return Err("ERR bit is not an integer or out of range".into()),
    };
    let found = cx.db.find_as(key, Kind::String)?;
    let (has_grown, old) = cx.db.edit_string(key, found, |bytes| {
        let before = (bitmap::grow_to(bytes, offset), bitmap::get(bytes, offset));
        bitmap::set(bytes, offset, bit);
        before
    });
    if has_grown || old != bit {
        cx.db.changed(key, Event::String("setbit"));
    }
    cx.reply.flag(old);
    Ok(())
}

fn bit_count(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    // Of the two commands that take a span, this one reports a bad end ahead of a bad unit.
    if req.len() == 5 {
        integer(&req[3])?;
    }
    let span = Span::parse(req, 2)?;
    let bytes = cx.db.string(req.key(1))?.unwrap_or_default();
    let is_backwards = span.start < 0 && span.end.is_some_and(|end| end < span.start);
    let bits = if is_backwards { 0..0 } else { span.bits_of(bytes) };
    cx.services.stopwatch.has_toiled = bits.end.saturating_sub(bits.start) > 1 << 20;
    let count = bitmap::count(bytes, bits);
    cx.reply.integer(count as i64);
    Ok(())
}

fn bit_pos(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let bit = match integer(&req[2])? {
        0 => false,
        1 => true,
        _ => return Err("ERR The bit argument must be 1 or 0.".into()),
    };
    let span = Span::parse(req, 3)?;
    let position = match cx.db.string(req.key(1))? {
        None => (!bit).then_some(0),
        Some(bytes) => {
            let bits = span.bits_of(bytes);
            // A search with no stated end runs on into the zeros that follow the string.
            let padding = (!bit && span.end.is_none() && !bits.is_empty()).then_some(bits.end);
            bitmap::position(bytes, bits, bit).or(padding)
        }
    };
    cx.reply.integer(position.map_or(-1, |position| position as i64));
    Ok(())
}

fn bit_op(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let operation = match &*keyword(&req[1]) {
        b"and" => Operation::And,
        b"or" => Operation::Or,
        b"xor" => Operation::Xor,
        b"not" if req.len() == 4 => Operation::Not,
        b"not" => return Err("ERR BITOP NOT must be called with a single source key.".into()),
        _ => return Err(CommandError::SYNTAX),
    };
    let records = cx.db.read_all((3..req.len()).map(|index| req.key(index)));
    let sources = records.into_iter().map(|record| match record {
        None => Ok(&[][..]),
        Some(record) if record.kind() == Kind::String => Ok(record.body().bytes()),
        Some(_) => Err(CommandError::WRONG_TYPE),
    });
    let result = bitmap::combine(operation, &sources.collect::<Outcome<Vec<_>>>()?);
    cx.reply.count(result.len());
    cx.db.store_result(req.key(2), Kind::String, Object::Bytes(result), Event::String("set"));
    Ok(())
}

/// The length of string within which a bit's offset must lie.
#[derive(Clone, Copy)]
pub(super) struct OffsetLimit(u64);

impl OffsetLimit {
    pub(super) fn of(cx: &Context<'_>) -> OffsetLimit {
        // A replica follows its master whatever its own limit is.
        OffsetLimit(if cx.db.is_verbatim() {
            u64::MAX
        } else {
            cx.services.limits.string_len as u64
        })
    }

    pub(super) fn check(self, offset: Option<i64>) -> Outcome<u64> {
        let offset = offset.and_then(|offset| u64::try_from(offset).ok());
        let offset = offset.filter(|offset| offset / 8 < self.0);
        offset.ok_or(CommandError::new("ERR bit offset is not an integer or out of range"))
    }
}

/// `[start [end [BYTE | BIT]]]`. Both ends are included, and negative ones count backwards.
struct Span {
    start: i64,
    end: Option<i64>,
    unit_bits: i64,
}

impl Span {
    fn parse(req: &Request<'_>, at: usize) -> Outcome<Span> {
        if req.len() > at + 3 {
            return Err(CommandError::SYNTAX);
        }
        let start = req.get(at).map_or(Ok(0), integer)?;
        let unit_bits = match req.get(at + 2).map(keyword).as_deref() {
            None | Some(b"byte") => 8,
            Some(b"bit") => 1,
            Some(_) => return Err(CommandError::SYNTAX),
        };
        Ok(Span { start, end: req.get(at + 1).map(integer).transpose()?, unit_bits })
    }

    /// An end before the string's start is moved up to it, so it takes in the first unit.
    fn bits_of(&self, bytes: &[u8]) -> Range<u64> {
        let len = bytes.len() as i64 * 8 / self.unit_bits;
        let from_start = |index: i64| if index < 0 { (index + len).max(0) } else { index };
        let end = from_start(self.end.unwrap_or(-1)).min(len - 1) + 1;
        let start = from_start(self.start).min(end);
        (start * self.unit_bits) as u64..(end * self.unit_bits) as u64
    }
}
