//! Replies as Lua values, and Lua values as replies.
//!
//! Tables are read raw, so no code of the script's runs once it has returned.

use mlua::{IntoLua, Lua, LuaString, Result, Table, Value};
use skerry_protocol::number::parse_integer;
use skerry_protocol::resp::{Item, Protocol, Reply};

use super::libs::{MAX_DEPTH, fail, number_of};
use super::vm::{Raised, Vm};
use crate::Stats;

/// A reply may have this many values, however few tables they come from.
const FREE_VALUES: usize = 1 << 20;

/// The keys that make a table something other than an array. Making them once saves each
/// conversion a look-up in Lua's table of strings.
#[derive(Clone)]
pub(super) struct Fields {
    pub(super) err: LuaString,
    pub(super) ok: LuaString,
    is_counted: LuaString,
    double: LuaString,
    big_number: LuaString,
    verbatim_string: LuaString,
    map: LuaString,
    set: LuaString,
}

impl Fields {
    pub(super) fn new(lua: &Lua) -> Result<Fields> {
        Ok(Fields {
            err: lua.create_string("err")?,
            ok: lua.create_string("ok")?,
            is_counted: lua.create_string("ignore_error_stats_update")?,
            double: lua.create_string("double")?,
            big_number: lua.create_string("big_number")?,
            verbatim_string: lua.create_string("verbatim_string")?,
            map: lua.create_string("map")?,
            set: lua.create_string("set")?,
        })
    }

    /// A command's error, which has been counted.
    pub(super) fn error(&self, lua: &Lua, text: &[u8]) -> Result<Value> {
        let fields = [
            (&self.err, Value::String(lua.create_string(text)?)),
            (&self.is_counted, Value::Boolean(true)),
        ];
        lua.create_table_from(fields).map(Value::Table)
    }

    /// The error that a table stands for, if it does.
    pub(super) fn error_in(&self, table: &Table) -> Result<Option<Raised>> {
        let Value::String(text) = table.raw_get(&self.err)? else { return Ok(None) };
        let is_counted = table.raw_get(&self.is_counted)?;
        Ok(Some(Raised { text: text.as_bytes().to_vec(), is_counted }))
    }

    /// Takes one of the engine's own replies from the front of `input`.
    pub(super) fn read_reply(&self, lua: &Lua, input: &mut &[u8]) -> Result<Value> {
        let item = Item::read(input).ok().flatten().expect("a command writes a whole reply");
        *input = &input[item.len..];
        let Some(content) = item.content else {
            return Ok(if item.kind == b'_' { Value::Nil } else { Value::Boolean(false) });
        };
        let text = LuaString::wrap;
        match item.kind {
            b'$' => text(content).into_lua(lua),
            b':' => Ok(Value::Number(parse_integer(content).unwrap_or_default() as f64)),
            b'#' => Ok(Value::Boolean(content == b"t")),
            b'+' => tagged(lua, &self.ok, text(content)),
            b'-' | b'!' => tagged(lua, &self.err, text(content)),
            b'(' => tagged(lua, &self.big_number, text(content)),
            b',' => tagged(lua, &self.double, String::from_utf8_lossy(content).parse::<f64>().ok()),
            b'=' => {
                let parts = [("format", text(&content[..3])), ("string", text(&content[4..]))];
                tagged(lua, &self.verbatim_string, lua.create_table_from(parts)?)
            }
            b'%' => {
                let pairs = item.followers as usize / 2;
                let map = lua.create_table_with_capacity(0, pairs)?;
                for _ in 0..pairs {
                    map.raw_set(self.read_reply(lua, input)?, self.read_reply(lua, input)?)?;
                }
                tagged(lua, &self.map, map)
            }
            b'~' => {
                let set = lua.create_table_with_capacity(0, item.followers as usize)?;
                for _ in 0..item.followers {
                    set.raw_set(self.read_reply(lua, input)?, true)?;
                }
                tagged(lua, &self.set, set)
            }
            _ => {
                let array = lua.create_table_with_capacity(item.followers as usize, 0)?;
                for index in 1..=item.followers as usize {
                    array.raw_seti(index, self.read_reply(lua, input)?)?;
                }
                Ok(Value::Table(array))
            }
        }
    }
}

/// A table with one field.
pub(super) fn tagged(lua: &Lua, field: &LuaString, value: impl IntoLua) -> Result<Value> {
    lua.create_table_from([(field, value)]).map(Value::Table)
}

/// Writes what a script has returned.
pub(super) struct ReplyWriter<'a> {
    vm: &'a Vm,
    reply: &'a mut Reply,
    stats: &'a mut Stats,
    /// The one that the script has chosen, which decides what a boolean means.
    script_protocol: Protocol,
    /// Where the reply must end. A few tables that share each other can spell an endless one.
    end: usize,
    values: usize,
}

impl<'a> ReplyWriter<'a> {
    pub(super) fn new(
        vm: &'a Vm,
        reply: &'a mut Reply,
        stats: &'a mut Stats,
        script_protocol: Protocol,
        room: usize,
    ) -> ReplyWriter<'a> {
        let end = reply.bytes.len().saturating_add(room);
        ReplyWriter { vm, reply, stats, script_protocol, end, values: 0 }
    }

    /// Returns whether the reply is an error. After a failure it has written nothing.
    pub(super) fn write_all(mut self, value: &Value) -> std::result::Result<bool, Raised> {
        let start = self.reply.bytes.len();
        match self.write(value, 0) {
            Ok(()) => Ok(self.reply.bytes[start] == b'-'),
            Err(error) => {
                self.reply.bytes.truncate(start);
                Err(self.vm.raised(Value::Error(error.into())))
            }
        }
    }

    fn write(&mut self, value: &Value, depth: usize) -> Result<()> {
        self.values += 1;
        // Nothing can interrupt this, so it is held to what the script could build without sharing.
        if self.values > FREE_VALUES && self.values > self.vm.lua.used_memory() / 8 {
            return fail("the script's reply repeats its tables too many times");
        }
        match *value {
            Value::String(ref text) => self.reply.bulk(text.as_bytes()),
            Value::Integer(number) => self.reply.integer(truncate(number as f64)),
            Value::Number(number) => self.reply.integer(truncate(number)),
            Value::Boolean(value) if self.script_protocol == Protocol::Resp3 => {
                self.reply.boolean(value);
            }
            Value::Boolean(true) => self.reply.integer(1),
            Value::Table(_) if depth >= MAX_DEPTH => {
                self.reply.error("ERR reached lua stack limit")
            }
            Value::Table(ref table) => self.write_table(table, depth + 1)?,
            _ => self.reply.null(),
        }
        if self.reply.bytes.len() > self.end {
            return fail("the script's reply is larger than lua-memory-limit");
        }
        Ok(())
    }

    fn write_table(&mut self, table: &Table, depth: usize) -> Result<()> {
        if self.write_scalar(table)? {
            return Ok(());
        }
        let (fields, start, mut len) = (&self.vm.fields, self.reply.bytes.len(), 0);
        let mut write = |value: &Value| {
            len += 1;
            self.write(value, depth)
        };
        let header: fn(&mut Reply, usize) = if let Value::Table(map) = table.raw_get(&fields.map)? {
            map.for_each(|key, value| write(&key).and_then(|()| write(&value)))?;
            |reply, len| reply.map(len / 2)
        } else if let Value::Table(set) = table.raw_get(&fields.set)? {
            set.for_each(|member, _: Value| write(&member))?;
            Reply::set
        } else {
            table.sequence_values().try_for_each(|value| write(&value?))?;
            Reply::array
        };
        self.reply.insert_header(start, header, len);
        Ok(())
    }

    /// Returns whether the table stands for a scalar.
    fn write_scalar(&mut self, table: &Table) -> Result<bool> {
        let fields = &self.vm.fields;
        if let Some(Raised { text, is_counted }) = fields.error_in(table)? {
            self.reply.error(&text);
            if !is_counted {
                self.stats.count_error(&String::from_utf8_lossy(&text));
            }
        } else if let Value::String(text) = table.raw_get(&fields.ok)? {
            self.reply.status(text.as_bytes());
        } else if let Some(number) = number_of(&table.raw_get(&fields.double)?) {
            self.reply.double(number);
        } else if let Value::String(digits) = table.raw_get(&fields.big_number)? {
            self.reply.big_number(&digits.as_bytes());
        } else if let Value::Table(parts) = table.raw_get(&fields.verbatim_string)?
            && let Value::String(format) = parts.raw_get("format")?
            && let Value::String(text) = parts.raw_get("string")?
        {
            let format = format.as_bytes();
            let format = std::array::from_fn(|at| format.get(at).copied().unwrap_or(b' '));
            self.reply.verbatim(format, &text.as_bytes());
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}

/// As C converts on x86-64, where whatever does not fit becomes the least integer.
pub(super) fn truncate(number: f64) -> i64 {
    if number < i64::MAX as f64 { number as i64 } else { i64::MIN }
}
