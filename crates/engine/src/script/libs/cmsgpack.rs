//! `cmsgpack`: MessagePack.

use mlua::{Lua, LuaString, MultiValue, Result, Table, Value};

use super::{Arguments, MAX_DEPTH, MAX_RESULTS, Module, Output, array_shape, fail};
use crate::script::convert::truncate;

/// A table nested more deeply is packed as nil, which is also how a cycle ends.
const MAX_PACKED_DEPTH: usize = 16;

const NIL: u8 = 0xc0;
const FALSE: u8 = 0xc2;
const TRUE: u8 = 0xc3;
const FLOAT_32: u8 = 0xca;
const FLOAT_64: u8 = 0xcb;
/// Each of these is followed by the markers for twice the width, and twice that again.
const BINARY_8: u8 = 0xc4;
const UNSIGNED_8: u8 = 0xcc;
const SIGNED_8: u8 = 0xd0;
const STRING_8: u8 = 0xd9;
const ARRAY_16: u8 = 0xdc;
const MAP_16: u8 = 0xde;
/// The low bits of these hold a length.
const SHORT_MAP: u8 = 0x80;
const SHORT_ARRAY: u8 = 0x90;
const SHORT_STRING: u8 = 0xa0;

pub(super) fn define(module: &Module<'_>) -> Result<()> {
    module
        .function("pack", pack)?
        .function("unpack", |lua, args| Ok(unpack(lua, &args, i64::MAX, 0)?.1))?
        .function("unpack_one", |lua, args| unpack(lua, &args, 1, args.integer_or(lua, 1, 0)?))?
        .function("unpack_limit", |lua, args| {
            unpack(lua, &args, args.integer(lua, 1)?, args.integer_or(lua, 2, 0)?)
        })
        .map(drop)
}

fn pack(lua: &Lua, args: Arguments) -> Result<LuaString> {
    if args.is_empty() {
        return fail("bad argument #0 to 'pack' (MessagePack pack needs input.)");
    }
    let mut packer = Packer(Output::new());
    args.iter().try_for_each(|value| packer.value(value, 0))?;
    lua.create_string(packer.0.bytes)
}

struct Packer(Output);

impl Packer {
    fn value(&mut self, value: &Value, depth: usize) -> Result<()> {
        match *value {
            Value::Boolean(value) => self.0.put([if value { TRUE } else { FALSE }]),
            Value::Integer(number) => self.integer(number),
            Value::Number(number) if truncate(number) as f64 == number => {
                self.integer(number as i64)
            }
            Value::Number(number) if f64::from(number as f32) == number => {
                self.marked(FLOAT_32, (number as f32).to_bits().into(), 4)
            }
            Value::Number(number) => self.marked(FLOAT_64, number.to_bits(), 8),
            Value::String(ref text) => {
                let text = text.as_bytes();
                match text.len() {
                    len @ ..32 => self.0.put([SHORT_STRING | len as u8])?,
                    len => self.unsigned(STRING_8, 1, len as u64)?,
                }
                self.0.put(text)
            }
            Value::Table(ref table) if depth < MAX_PACKED_DEPTH => self.table(table, depth + 1),
            _ => self.0.put([NIL]),
        }
    }

    fn table(&mut self, table: &Table, depth: usize) -> Result<()> {
        if let Some((len, _)) = array_shape(table)?.filter(|(count, greatest)| count == greatest) {
            self.header(SHORT_ARRAY, ARRAY_16, len)?;
            return (1..=len).try_for_each(|index| self.value(&table.raw_get(index)?, depth));
        }
        self.header(SHORT_MAP, MAP_16, table.pairs::<Value, Value>().count())?;
        table
            .for_each(|key, value| self.value(&key, depth).and_then(|()| self.value(&value, depth)))
    }

    fn header(&mut self, short: u8, long: u8, len: usize) -> Result<()> {
        if len < 16 { self.0.put([short | len as u8]) } else { self.unsigned(long, 2, len as u64) }
    }

    fn integer(&mut self, number: i64) -> Result<()> {
        match number {
            -32..128 => self.0.put([number as u8]),
            128.. => self.unsigned(UNSIGNED_8, 1, number as u64),
            _ => {
                let width = (65 - number.leading_ones()).div_ceil(8).next_power_of_two();
                self.marked(SIGNED_8 + width.ilog2() as u8, number as u64, width)
            }
        }
    }

    /// In the narrowest form of a family, whose first has this marker and width.
    fn unsigned(&mut self, first: u8, least_width: u32, number: u64) -> Result<()> {
        let width = (64 - number.leading_zeros()).div_ceil(8).next_power_of_two().max(least_width);
        self.marked(first + (width / least_width).ilog2() as u8, number, width)
    }

    fn marked(&mut self, marker: u8, bits: u64, width: u32) -> Result<()> {
        self.0.put([marker])?;
        self.0.put(&bits.to_be_bytes()[8 - width as usize..])
    }
}

/// Returns where the next value begins, or -1 at the end, and up to `limit` values.
fn unpack(lua: &Lua, args: &Arguments, limit: i64, offset: i64) -> Result<(i64, MultiValue)> {
    let data = args.string(lua, 0)?;
    if offset < 0 || limit < 0 {
        return fail(format!(
            "Invalid request to unpack with offset of {offset} and limit of {limit}."
        ));
    }
    let Some(rest) = data.get(offset as usize..) else {
        return fail(format!("Start offset {offset} greater than input length {}.", data.len()));
    };
    let (mut unpacker, mut values) = (Unpacker { lua, rest }, MultiValue::new());
    while !unpacker.rest.is_empty() && (values.len() as i64) < limit {
        if values.len() == MAX_RESULTS {
            return fail("too many return values at once; use unpack_one or unpack_limit instead.");
        }
        values.push_back(unpacker.value(0)?);
    }
    let left = unpacker.rest.len();
    Ok((if left == 0 { -1 } else { (data.len() - left) as i64 }, values))
}

struct Unpacker<'a> {
    lua: &'a Lua,
    rest: &'a [u8],
}

impl<'a> Unpacker<'a> {
    fn value(&mut self, depth: usize) -> Result<Value> {
        if depth > MAX_DEPTH {
            return fail("Too many nested tables in input.");
        }
        let marker = self.take(1)?[0];
        let (is_map, len) = match marker {
            SHORT_MAP..SHORT_STRING => (marker < SHORT_ARRAY, u64::from(marker & 0xf)),
            ARRAY_16..0xe0 => (marker >= MAP_16, self.unsigned(2 << (marker & 1))?),
            _ => return self.scalar(marker),
        };
        let table = self.lua.create_table()?;
        for index in 1..=len {
            let key = if is_map { self.value(depth + 1)? } else { Value::Number(index as f64) };
            table.raw_set(key, self.value(depth + 1)?)?;
        }
        Ok(Value::Table(table))
    }

    fn scalar(&mut self, marker: u8) -> Result<Value> {
        let width = |first: u8| 1 << (marker - first);
        let len = match marker {
            SHORT_STRING..NIL => u64::from(marker - SHORT_STRING),
            BINARY_8..0xc7 => self.unsigned(width(BINARY_8))?,
            STRING_8..ARRAY_16 => self.unsigned(width(STRING_8))?,
            NIL => return Ok(Value::Nil),
            FALSE | TRUE => return Ok(Value::Boolean(marker == TRUE)),
            _ => return self.number(marker).map(Value::Number),
        };
        self.lua.create_string(self.take(len as usize)?).map(Value::String)
    }

    fn number(&mut self, marker: u8) -> Result<f64> {
        Ok(match marker {
            ..SHORT_MAP | 0xe0.. => (marker as i8).into(),
            FLOAT_32 => f32::from_bits(self.unsigned(4)? as u32).into(),
            FLOAT_64 => f64::from_bits(self.unsigned(8)?),
            UNSIGNED_8..SIGNED_8 => self.unsigned(1 << (marker - UNSIGNED_8))? as f64,
            SIGNED_8..0xd4 => {
                let width = 1 << (marker - SIGNED_8);
                let unused = 64 - 8 * width;
                ((self.unsigned(width)? << unused) as i64 >> unused) as f64
            }
            _ => return fail("Bad data format in input."),
        })
    }

    fn unsigned(&mut self, width: usize) -> Result<u64> {
        Ok(self.take(width)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..len).map_or_else(|| fail("Missing bytes in input."), Ok)
    }
}
