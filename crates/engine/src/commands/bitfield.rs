//! `BITFIELD`: integers of any width, at any bit of a string.

use skerry_protocol::CommandError;
use skerry_protocol::command::Flags;
use skerry_protocol::number::parse_integer;
use skerry_store::{Kind, bitmap};

use super::bitmap::OffsetLimit;
use crate::changes::Event;
use crate::parse::{integer, keyword, operand};
use crate::{Context, Outcome, Request};

pub(super) fn run(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    // The steps are parsed once to check them all and again to run them, so none is stored.
    let (key, limit) = (req.key(1), OffsetLimit::of(cx));
    let steps = || Steps { args: req.from(2), overflow: Overflow::Wrap, limit };
    let (mut count, mut last_written) = (0, None);
    for step in steps() {
        let Step { field, write } = step?;
        count += 1;
        last_written = last_written.max(write.map(|_| field.last_bit()));
    }

    let Some(last_written) = last_written else {
        let bytes = cx.db.string(key)?.unwrap_or_default();
        cx.reply.array(count);
        steps().flatten().for_each(|step| cx.reply.integer(step.field.get(bytes)));
        return Ok(());
    };
    if !req.command.has(Flags::WRITE) {
        return Err("ERR BITFIELD_RO only supports the GET subcommand".into());
    }
    let found = cx.db.find_as(key, Kind::String)?;
    cx.reply.array(count);
    let has_changed = cx.db.edit_string(key, found, |bytes| {
        let mut has_changed = bitmap::grow_to(bytes, last_written);
        for Step { field, write } in steps().flatten() {
            let old = field.get(bytes);
            let Some(write) = write else {
                cx.reply.integer(old);
                continue;
            };
            let Some(new) = write.result(field, old) else {
                cx.reply.null();
                continue;
            };
            bitmap::set_field(bytes, field.offset, field.width, new as u64);
            has_changed |= new != old;
            cx.reply.integer(if write.is_increment { new } else { old });
        }
        has_changed
    });
    if has_changed {
        cx.db.changed(key, Event::String("setbit"));
    }
    Ok(())
}

struct Step {
    field: Field,
    /// `None` for a `GET`.
    write: Option<Write>,
}

#[derive(Clone, Copy)]
struct Field {
    offset: u64,
    /// Up to 64 bits if signed, and 63 if not, so that every value is an `i64`.
    width: u32,
    is_signed: bool,
}

impl Field {
    /// `encoding` is like `u8` or `i16`. An offset after a `#` counts in fields of that width.
    fn parse(encoding: &[u8], offset: &[u8], limit: OffsetLimit) -> Outcome<Field> {
        let (is_signed, width) = match encoding.split_first().map(|(s, n)| (s, parse_integer(n))) {
            Some((b'i', Some(width @ 1..=64))) => (true, width),
            Some((b'u', Some(width @ 1..=63))) => (false, width),
            _ => {
                return Err("ERR Invalid bitfield type. Use something like i16 u8. \
                            Note that u64 is not supported but i64 is."
                    .into());
            }
        };
        let offset = match offset {
            [b'#', index @ ..] => parse_integer(index).and_then(|index| index.checked_mul(width)),
            _ => parse_integer(offset),
        };
        Ok(Field { offset: limit.check(offset)?, width: width as u32, is_signed })
    }

    fn get(self, bytes: &[u8]) -> i64 {
        self.wrap(bitmap::get_field(bytes, self.offset, self.width))
    }

    /// The value of the field whose bits are the low ones of `bits`.
    fn wrap(self, bits: u64) -> i64 {
        let spare = u64::BITS - self.width;
        let raised = bits << spare;
        if self.is_signed { raised as i64 >> spare } else { (raised >> spare) as i64 }
    }

    fn bounds(self) -> (i64, i64) {
        let max = i64::MAX >> (63 + u32::from(self.is_signed) - self.width);
        (if self.is_signed { !max } else { 0 }, max)
    }

    fn last_bit(self) -> u64 {
        self.offset + u64::from(self.width) - 1
    }
}

#[derive(Clone, Copy)]
struct Write {
    operand: i64,
    is_increment: bool,
    overflow: Overflow,
}

#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

impl Write {
    /// The field's new value, unless it overflows and is to fail.
    fn result(self, field: Field, old: i64) -> Option<i64> {
        let (min, max) = field.bounds();
        // Redis takes some negative values to set for huge ones: any, if the field is unsigned, and
        // otherwise those whose distance from the maximum overflows.
        let seems_huge =
            !field.is_signed || field.width < 64 && max.checked_sub(self.operand).is_none();
        let exact = match (self.is_increment, seems_huge) {
            (true, _) => i128::from(old) + i128::from(self.operand),
            (false, true) => i128::from(self.operand as u64),
            (false, false) => i128::from(self.operand),
        };
        let saturated = exact.clamp(min.into(), max.into());
        match self.overflow {
            Overflow::Wrap => Some(field.wrap(exact as u64)),
            Overflow::Saturate => Some(saturated as i64),
            Overflow::Fail => (saturated == exact).then_some(exact as i64),
        }
    }
}

/// Parses the arguments after the key.
struct Steps<I> {
    args: I,
    overflow: Overflow,
    limit: OffsetLimit,
}

impl<'a, I: Iterator<Item = &'a [u8]>> Steps<I> {
    fn parse(&mut self) -> Outcome<Option<Step>> {
        while let Some(word) = self.args.next() {
            let is_increment = match &*keyword(word) {
                b"get" => None,
                b"set" => Some(false),
                b"incrby" => Some(true),
                b"overflow" => {
                    self.overflow = match &*keyword(operand(&mut self.args)?) {
                        b"wrap" => Overflow::Wrap,
                        b"sat" => Overflow::Saturate,
                        b"fail" => Overflow::Fail,
                        _ => return Err("ERR Invalid OVERFLOW type specified".into()),
                    };
                    continue;
                }
                _ => return Err(CommandError::SYNTAX),
            };
            // A missing argument is reported ahead of a bad one.
            let (encoding, offset) = (operand(&mut self.args)?, operand(&mut self.args)?);
            let number = is_increment.map(|_| operand(&mut self.args)).transpose()?;
            let field = Field::parse(encoding, offset, self.limit)?;
            let write = number.map(integer).transpose()?.zip(is_increment).map(
                |(operand, is_increment)| Write { operand, is_increment, overflow: self.overflow },
            );
            return Ok(Some(Step { field, write }));
        }
        Ok(None)
    }
}

impl<'a, I: Iterator<Item = &'a [u8]>> Iterator for Steps<I> {
    type Item = Outcome<Step>;

    fn next(&mut self) -> Option<Outcome<Step>> {
        self.parse().transpose()
    }
}
