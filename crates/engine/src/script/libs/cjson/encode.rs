//! Lua values as JSON.

use mlua::{Lua, LuaString, Result, Table, Value};

use super::{InvalidNumbers, Settings};
use crate::script::libs::{MAX_DEPTH, Output, array_shape, fail, number_of, type_name};

pub(super) fn encode(lua: &Lua, value: &Value, settings: Settings) -> Result<LuaString> {
    let mut encoder = Encoder { out: Output::new(), settings };
    encoder.value(value, 0)?;
    lua.create_string(encoder.out.bytes)
}

struct Encoder {
    out: Output,
    settings: Settings,
}

impl Encoder {
    fn value(&mut self, value: &Value, depth: usize) -> Result<()> {
        match value {
            Value::String(text) => self.string(&text.as_bytes()),
            Value::Boolean(value) => self.out.put(if *value { "true" } else { "false" }),
            Value::Table(table) => self.table(table, depth + 1),
            _ if value.is_nil() || value.is_null() => self.out.put("null"),
            _ => match number_of(value) {
                Some(number) => self.number(number),
                None => refuse(type_name(value), "type not supported"),
            },
        }
    }

    fn table(&mut self, table: &Table, depth: usize) -> Result<()> {
        if depth > self.settings.encode_max_depth.min(MAX_DEPTH) {
            return fail(format!("Cannot serialise, excessive nesting ({depth})"));
        }
        if let Some(len) = self.array_len(table)? {
            for index in 1..=len {
                self.out.put(if index == 1 { "[" } else { "," })?;
                self.value(&table.raw_get(index)?, depth)?;
            }
            return self.out.put("]");
        }
        self.out.put("{")?;
        let mut separator = "";
        table.for_each(|key, value| {
            self.out.put(std::mem::replace(&mut separator, ","))?;
            self.key(&key)?;
            self.value(&value, depth)
        })?;
        self.out.put("}")
    }

    /// An empty table is an object.
    fn array_len(&self, table: &Table) -> Result<Option<usize>> {
        let Some((count @ 1.., len)) = array_shape(table)? else { return Ok(None) };
        let Settings { sparse_ratio, sparse_safe, sparse_becomes_object, .. } = self.settings;
        match sparse_ratio > 0 && len > sparse_safe.max(count * sparse_ratio) {
            false => Ok(Some(len)),
            true if sparse_becomes_object => Ok(None),
            true => refuse("table", "excessively sparse array"),
        }
    }

    fn key(&mut self, key: &Value) -> Result<()> {
        match (key, number_of(key)) {
            (Value::String(text), _) => self.string(&text.as_bytes())?,
            (_, Some(number)) => {
                self.out.put("\"")?;
                self.number(number)?;
                self.out.put("\"")?;
            }
            _ => return refuse(type_name(key), "table key must be a number or string"),
        }
        self.out.put(":")
    }

    fn string(&mut self, mut rest: &[u8]) -> Result<()> {
        let is_special = |byte: &u8| matches!(byte, ..0x20 | b'"' | b'\\' | b'/' | 0x7f);
        self.out.put("\"")?;
        while let Some(at) = rest.iter().position(is_special) {
            self.out.put(&rest[..at])?;
            match rest[at] {
                0x08 => self.out.put("\\b"),
                0x0c => self.out.put("\\f"),
                b'\n' => self.out.put("\\n"),
                b'\r' => self.out.put("\\r"),
                b'\t' => self.out.put("\\t"),
                byte @ (b'"' | b'\\' | b'/') => self.out.put([b'\\', byte]),
                byte => self.out.put(format!("\\u{byte:04x}")),
            }?;
            rest = &rest[at + 1..];
        }
        self.out.put(rest)?;
        self.out.put("\"")
    }

    fn number(&mut self, number: f64) -> Result<()> {
        let (precision, whole) = (self.settings.precision, number as i64);
        let is_whole = (whole as f64).to_bits() == number.to_bits();
        if is_whole && whole.unsigned_abs() < 10u64.pow(precision as u32) {
            return self.out.put(itoa::Buffer::new().format(whole));
        }
        match self.settings.encode_invalid_numbers {
            _ if number.is_finite() => self.out.put(rounded(number, precision)),
            InvalidNumbers::Refused => refuse("number", "must not be NaN or Inf"),
            InvalidNumbers::Written => self.out.put(number.to_string().to_lowercase()),
            InvalidNumbers::Null => self.out.put("null"),
        }
    }
}

/// A finite number, as C's `%g` writes it.
fn rounded(number: f64, digits: usize) -> String {
    let trimmed = |text: &str| match text.contains('.') {
        true => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => text.to_owned(),
    };
    let scientific = format!("{number:.*e}", digits - 1);
    let (mantissa, exponent) = scientific.split_once('e').expect("`{:e}` writes an exponent");
    let exponent: i32 = exponent.parse().expect("`{:e}` writes a decimal exponent");
    if (-4..digits as i32).contains(&exponent) {
        trimmed(&format!("{number:.*}", (digits as i32 - 1 - exponent) as usize))
    } else {
        format!("{}e{exponent:+03}", trimmed(mantissa))
    }
}

fn refuse<T>(type_name: &str, why: &str) -> Result<T> {
    fail(format!("Cannot serialise {type_name}: {why}"))
}
