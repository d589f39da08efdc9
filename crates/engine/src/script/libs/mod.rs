//! The libraries that Redis gives its scripts, and what it takes to write one in Rust.

mod bit;
mod cjson;
mod cmsgpack;
mod random;
mod structs;

use std::ops::Deref;

use mlua::{
    BorrowedBytes, Error, Function, IntoLua, IntoLuaMulti, Lua, MultiValue, Result, Table, Value,
};

use super::convert::truncate;
use super::run::with_run;

/// How deeply tables may nest in whatever walks them by recursion.
pub(super) const MAX_DEPTH: usize = 1000;
/// The most values that one call returns, as in Lua 5.1.
const MAX_RESULTS: usize = 8000;

/// What a script can set in the libraries. It ends with the script, so the next one is unaffected.
#[derive(Default)]
pub(super) struct LibraryState {
    json: cjson::Settings,
    random: Option<random::Generator>,
}

pub(super) fn define(lua: &Lua, natives: &Table) -> Result<()> {
    bit::define(&Module::new(lua, natives, "bit")?)?;
    cjson::define(&Module::new(lua, natives, "cjson")?)?;
    cmsgpack::define(&Module::new(lua, natives, "cmsgpack")?)?;
    random::define(&Module::new(lua, natives, "math")?)?;
    structs::define(&Module::new(lua, natives, "struct")?)
}

/// A table that is being filled for the prelude.
pub(super) struct Module<'a> {
    lua: &'a Lua,
    table: Table,
}

impl<'a> Module<'a> {
    pub(super) fn new(lua: &'a Lua, natives: &Table, name: &str) -> Result<Module<'a>> {
        let table = lua.create_table()?;
        natives.set(name, &table)?;
        Ok(Module { lua, table })
    }

    pub(super) fn constant(&self, name: &str, value: impl IntoLua) -> Result<&Self> {
        self.table.set(name, value).map(|()| self)
    }

    pub(super) fn function<R: IntoLuaMulti>(
        &self,
        name: &'static str,
        body: impl Fn(&Lua, Arguments) -> Result<R> + 'static,
    ) -> Result<&Self> {
        self.constant(name, native(self.lua, name, body)?)
    }
}

/// A function that returns whether it succeeded before its results, for the prelude to unwrap.
pub(super) fn native<R: IntoLuaMulti>(
    lua: &Lua,
    function: &'static str,
    body: impl Fn(&Lua, Arguments) -> Result<R> + 'static,
) -> Result<Function> {
    lua.create_function(move |lua, values: MultiValue| {
        match body(lua, Arguments { function, values: values.into_vec() }) {
            Ok(results) => (true, results).into_lua_multi(lua),
            Err(Error::RuntimeError(why)) => {
                (false, why.split("\nstack traceback:").next()).into_lua_multi(lua)
            }
            Err(error) => Err(error),
        }
    })
}

/// A complaint that the script can catch.
pub(super) fn fail<T>(why: impl Into<String>) -> Result<T> {
    Err(Error::RuntimeError(why.into()))
}

/// A call's arguments, with Lua's coercions and its errors. They count from 0.
pub(super) struct Arguments {
    function: &'static str,
    values: Vec<Value>,
}

impl Arguments {
    pub(super) fn string(&self, lua: &Lua, index: usize) -> Result<BorrowedBytes> {
        let text = self.get(index).map(|value| text_of(lua, value)).transpose()?.flatten();
        text.map_or_else(|| self.mistyped(index, "string"), Ok)
    }

    pub(super) fn integer(&self, lua: &Lua, index: usize) -> Result<i64> {
        self.number(lua, index).map(truncate)
    }

    fn number(&self, lua: &Lua, index: usize) -> Result<f64> {
        let number = match self.get(index) {
            Some(text @ Value::String(_)) => lua.coerce_number(text.clone())?,
            value => value.and_then(number_of),
        };
        number.map_or_else(|| self.mistyped(index, "number"), Ok)
    }

    fn integer_or(&self, lua: &Lua, index: usize, default: i64) -> Result<i64> {
        if self.is_given(index) { self.integer(lua, index) } else { Ok(default) }
    }

    fn is_given(&self, index: usize) -> bool {
        self.get(index).is_some_and(|value| !value.is_nil())
    }

    fn mistyped<T>(&self, index: usize, expected: &str) -> Result<T> {
        let found = self.get(index).map_or("no value", type_name);
        self.refuse(index, &format!("{expected} expected, got {found}"))
    }

    fn refuse<T>(&self, index: usize, why: &str) -> Result<T> {
        fail(format!("bad argument #{} to '{}' ({why})", index + 1, self.function))
    }
}

impl Deref for Arguments {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        &self.values
    }
}

/// Lua has one kind of number, which `mlua` shows as two.
#[inline]
pub(super) fn number_of(value: &Value) -> Option<f64> {
    match *value {
        Value::Integer(number) => Some(number as f64),
        Value::Number(number) => Some(number),
        _ => None,
    }
}

/// A string, or a number written as one.
pub(super) fn text_of(lua: &Lua, value: &Value) -> Result<Option<BorrowedBytes>> {
    Ok(lua.coerce_string(value.clone())?.map(|text| text.as_bytes()))
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Integer(_) => "number",
        Value::LightUserData(_) => "userdata",
        other => other.type_name(),
    }
}

/// If every key of a table is a positive integer: how many there are, and the greatest.
fn array_shape(table: &Table) -> Result<Option<(usize, usize)>> {
    let (mut count, mut greatest) = (0, 0);
    for pair in table.pairs::<Value, Value>() {
        let (Value::Integer(index @ 1..), _) = pair? else { return Ok(None) };
        (count, greatest) = (count + 1, greatest.max(index as usize));
    }
    Ok(Some((count, greatest)))
}

/// Lua cannot interrupt Rust, so a long output looks at the time by itself.
const BYTES_BETWEEN_TICKS: usize = 64 * 1024;

/// A string being built outside the interpreter, and so outside its count of memory.
struct Output {
    bytes: Vec<u8>,
    limit: usize,
}

impl Output {
    fn new() -> Output {
        Output { bytes: Vec::new(), limit: with_run(|run| run.cx.services.limits.script_memory) }
    }

    #[inline]
    fn put(&mut self, bytes: impl AsRef<[u8]>) -> Result<()> {
        if self.bytes.len() + bytes.as_ref().len() > self.limit {
            return Err(Error::MemoryError(String::new()));
        }
        let steps = |len: usize| len / BYTES_BETWEEN_TICKS;
        if steps(self.bytes.len()) != steps(self.bytes.len() + bytes.as_ref().len())
            && super::run::on_tick()
        {
            return Err(Error::runtime("the script was stopped"));
        }
        self.bytes.extend_from_slice(bytes.as_ref());
        Ok(())
    }
}
