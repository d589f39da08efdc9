//! `cjson`: JSON, and the settings that shape it.

mod decode;
mod encode;

use std::ops::RangeInclusive;

use mlua::{IntoLuaMulti, Lua, MultiValue, Result, Value};

use super::{Arguments, MAX_DEPTH, Module, with_run};

#[derive(Clone, Copy)]
pub(super) struct Settings {
    encode_max_depth: usize,
    decode_max_depth: usize,
    precision: usize,
    /// An array is too sparse if its last index is over `sparse_safe`, and over `sparse_ratio`
    /// times the number of its values. It is then an error, unless it is to become an object.
    sparse_becomes_object: bool,
    sparse_ratio: usize,
    sparse_safe: usize,
    /// These two are about infinities and NaN, which JSON lacks.
    encode_invalid_numbers: InvalidNumbers,
    decode_invalid_numbers: bool,
    keep_buffer: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum InvalidNumbers {
    Refused,
    Written,
    Null,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            encode_max_depth: MAX_DEPTH,
            decode_max_depth: MAX_DEPTH,
            precision: 14,
            sparse_becomes_object: false,
            sparse_ratio: 2,
            sparse_safe: 10,
            encode_invalid_numbers: InvalidNumbers::Refused,
            decode_invalid_numbers: true,
            keep_buffer: true,
        }
    }
}

const ANY: usize = i32::MAX as usize;

pub(super) fn define(module: &Module<'_>) -> Result<()> {
    module
        .constant("null", Value::NULL)?
        .function("encode", |lua, args| encode::encode(lua, only(&args)?, settings()))?
        .function("decode", |lua, args| {
            only(&args)?;
            decode::decode(lua, &args.string(lua, 0)?, settings())
        })?;
    setter(module, "encode_max_depth", |it, call| call.size(0, 1..=ANY, &mut it.encode_max_depth))?;
    setter(module, "decode_max_depth", |it, call| call.size(0, 1..=ANY, &mut it.decode_max_depth))?;
    setter(module, "encode_number_precision", |it, call| call.size(0, 1..=14, &mut it.precision))?;
    setter(module, "encode_keep_buffer", |it, call| call.switch(&mut it.keep_buffer))?;
    setter(module, "decode_invalid_numbers", |it, call| {
        call.switch(&mut it.decode_invalid_numbers)
    })?;
    setter(module, "encode_sparse_array", |it, call| {
        let converts = call.switch(&mut it.sparse_becomes_object)?;
        let ratio = call.size(1, 0..=ANY, &mut it.sparse_ratio)?;
        Ok((converts, ratio, call.size(2, 0..=ANY, &mut it.sparse_safe)?))
    })?;
    setter(module, "encode_invalid_numbers", |it, call| {
        let choice = &mut it.encode_invalid_numbers;
        let is_null = match call.args.first() {
            None | Some(Value::Nil) => *choice == InvalidNumbers::Null,
            Some(value) => value.as_string().is_some_and(|word| word == "null"),
        };
        if is_null {
            *choice = InvalidNumbers::Null;
            return call.lua.pack("null");
        }
        let is_on = call.switch(&mut (*choice == InvalidNumbers::Written))?;
        *choice = if is_on { InvalidNumbers::Written } else { InvalidNumbers::Refused };
        Ok(Value::Boolean(is_on))
    })
}

fn settings() -> Settings {
    with_run(|run| run.state.libraries.json)
}

fn only(args: &Arguments) -> Result<&Value> {
    if let [value] = &args[..] { Ok(value) } else { args.refuse(0, "expected 1 argument") }
}

/// Defines a function that changes the settings that it is given values for, and returns them all.
fn setter<R: IntoLuaMulti + 'static>(
    module: &Module<'_>,
    name: &'static str,
    change: fn(&mut Settings, Setting<'_>) -> Result<R>,
) -> Result<()> {
    let body = move |lua: &Lua, args: Arguments| -> Result<MultiValue> {
        let mut changed = settings();
        let values = change(&mut changed, Setting { lua, args: &args })?;
        with_run(|run| run.state.libraries.json = changed);
        values.into_lua_multi(lua)
    };
    module.function(name, body).map(drop)
}

struct Setting<'a> {
    lua: &'a Lua,
    args: &'a Arguments,
}

impl Setting<'_> {
    fn size(&self, index: usize, range: RangeInclusive<usize>, it: &mut usize) -> Result<usize> {
        let size = self.args.integer_or(self.lua, index, *it as i64)? as usize;
        if !range.contains(&size) {
            let why = format!("expected integer between {} and {}", range.start(), range.end());
            return self.args.refuse(index, &why);
        }
        *it = size;
        Ok(size)
    }

    fn switch(&self, it: &mut bool) -> Result<bool> {
        match self.args.first() {
            None | Some(Value::Nil) => {}
            Some(&Value::Boolean(is_on)) => *it = is_on,
            Some(Value::String(word)) if word == "on" || word == "off" => *it = word == "on",
            Some(_) => return self.args.refuse(0, "invalid option"),
        }
        Ok(*it)
    }
}
