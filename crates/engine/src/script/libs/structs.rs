//! `struct`: numbers and strings laid out as C lays them out.

use mlua::{Lua, LuaString, MultiValue, Result, Value};

use super::{Arguments, MAX_RESULTS, Module, Output, fail, number_of};

const MAX_INTEGER_SIZE: usize = 32;

pub(super) fn define(module: &Module<'_>) -> Result<()> {
    module.function("pack", pack)?.function("unpack", unpack)?.function("size", size).map(drop)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// As many bytes as the field's size. With a size of 0, the data decides.
    Bytes,
    /// Ends with a zero byte.
    Terminated,
}

/// Reads a format, one field at a time.
struct Format<'a> {
    rest: &'a [u8],
    is_big_endian: bool,
    alignment: usize,
}

impl Format<'_> {
    fn new(rest: &[u8]) -> Format<'_> {
        Format { rest, is_big_endian: false, alignment: 1 }
    }

    /// The next field's kind and size, and the padding before it if it comes at `offset`.
    fn next(&mut self, args: &Arguments, offset: usize) -> Result<Option<(Kind, usize, usize)>> {
        while let Some(&option) = self.rest.split_off_first() {
            let integer = if option.is_ascii_lowercase() { Kind::Signed } else { Kind::Unsigned };
            let (kind, size) = match option {
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' | b'T' => (integer, 8),
                b'i' | b'I' => match self.number(4)? {
                    size @ ..=MAX_INTEGER_SIZE => (integer, size),
                    size => {
                        return fail(format!(
                            "integral size {size} is larger than limit of {MAX_INTEGER_SIZE}"
                        ));
                    }
                },
                b'f' => (Kind::Float, 4),
                b'd' => (Kind::Float, 8),
                b'x' => (Kind::Padding, 1),
                b'c' => return Ok(Some((Kind::Bytes, self.number(1)?, 0))),
                b's' => (Kind::Terminated, 0),
                _ => {
                    self.apply(args, option)?;
                    continue;
                }
            };
            let mask = size.min(self.alignment).saturating_sub(1);
            return Ok(Some((kind, size, (mask + 1 - (offset & mask)) & mask)));
        }
        Ok(None)
    }

    fn apply(&mut self, args: &Arguments, option: u8) -> Result<()> {
        match option {
            b' ' => {}
            b'<' | b'>' => self.is_big_endian = option == b'>',
            b'!' => self.alignment = self.number(8)?,
            _ => return args.refuse(0, &format!("invalid format option '{}'", option as char)),
        }
        if !self.alignment.is_power_of_two() {
            return fail(format!("alignment {} is not a power of 2", self.alignment));
        }
        Ok(())
    }

    fn number(&mut self, default: usize) -> Result<usize> {
        let len = self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let digits = String::from_utf8_lossy(self.rest.split_off(..len).unwrap_or_default());
        match digits.parse::<i32>() {
            Ok(number) => Ok(number as usize),
            Err(_) if len == 0 => Ok(default),
            Err(_) => fail("integral size overflow"),
        }
    }

    /// Converts between little-endian order and the format's.
    fn order(&self, bytes: &mut [u8]) {
        if self.is_big_endian {
            bytes.reverse();
        }
    }
}

fn pack(lua: &Lua, args: Arguments) -> Result<LuaString> {
    let text = args.string(lua, 0)?;
    let (mut format, mut out, mut index) = (Format::new(&text), Output::new(), 0);
    while let Some((kind, size, padding)) = format.next(&args, out.bytes.len())? {
        let mut bytes = [0; MAX_INTEGER_SIZE];
        out.put(&bytes[..padding])?;
        index += usize::from(kind != Kind::Padding);
        match kind {
            Kind::Padding => {}
            Kind::Signed | Kind::Unsigned => {
                let number = args.number(lua, index)?;
                let number = if number < 0.0 { number as i64 as u64 } else { number as u64 };
                bytes[..8].copy_from_slice(&number.to_le_bytes());
            }
            Kind::Float if size == 4 => {
                bytes[..4].copy_from_slice(&(args.number(lua, index)? as f32).to_le_bytes());
            }
            Kind::Float => bytes[..8].copy_from_slice(&args.number(lua, index)?.to_le_bytes()),
            Kind::Bytes | Kind::Terminated => {
                let string = args.string(lua, index)?;
                match string.get(..if size == 0 { string.len() } else { size }) {
                    Some(part) => out.put(part)?,
                    None => return args.refuse(index, "string too short"),
                }
                out.put(&bytes[..usize::from(kind == Kind::Terminated)])?;
                continue;
            }
        }
        format.order(&mut bytes[..size]);
        out.put(&bytes[..size])?;
    }
    lua.create_string(out.bytes)
}

/// Returns the values, and then where the next would begin.
fn unpack(lua: &Lua, args: Arguments) -> Result<MultiValue> {
    let (text, data) = (args.string(lua, 0)?, args.string(lua, 1)?);
    let start @ 1.. = args.integer_or(lua, 2, 1)? else {
        return args.refuse(2, "offset must be 1 or greater");
    };
    let (mut format, mut offset) = (Format::new(&text), start as usize - 1);
    let mut values = MultiValue::new();
    while let Some((kind, mut size, padding)) = format.next(&args, offset)? {
        offset += padding;
        if kind == Kind::Bytes && size == 0 {
            let Some(stated) = values.pop_back().as_ref().and_then(number_of) else {
                return fail("format 'c0' needs a previous size");
            };
            size = if stated < 0.0 { usize::MAX } else { stated as usize };
        }
        let Some(rest) = data.get(offset..).filter(|rest| rest.len() >= size) else {
            return args.refuse(1, "data string too short");
        };
        offset += size;
        values.push_back(match kind {
            Kind::Padding => continue,
            Kind::Bytes => Value::String(lua.create_string(&rest[..size])?),
            Kind::Terminated => {
                let Some(len) = rest.iter().position(|&byte| byte == 0) else {
                    return fail("unfinished string in data");
                };
                offset += len + 1;
                Value::String(lua.create_string(&rest[..len])?)
            }
            _ => Value::Number(read_number(&format, kind, &rest[..size])),
        });
        if values.len() > MAX_RESULTS {
            return fail("stack overflow (too many results)");
        }
    }
    values.push_back(Value::Number(offset as f64 + 1.0));
    Ok(values)
}

fn read_number(format: &Format<'_>, kind: Kind, field: &[u8]) -> f64 {
    let mut bytes = [0; MAX_INTEGER_SIZE];
    bytes[..field.len()].copy_from_slice(field);
    format.order(&mut bytes[..field.len()]);
    let bits = u64::from_le_bytes(*bytes.first_chunk().expect("it is longer than that"));
    let unused = 64 - 8 * field.len().clamp(1, 8);
    match kind {
        Kind::Signed => ((bits << unused) as i64 >> unused) as f64,
        Kind::Float if field.len() == 4 => f32::from_bits(bits as u32).into(),
        Kind::Float => f64::from_bits(bits),
        _ => bits as f64,
    }
}

fn size(lua: &Lua, args: Arguments) -> Result<usize> {
    let text = args.string(lua, 0)?;
    let (mut format, mut total) = (Format::new(&text), 0);
    while let Some(field) = format.next(&args, total)? {
        match field {
            (Kind::Terminated, ..) => return args.refuse(0, "option 's' has no fixed size"),
            (Kind::Bytes, 0, _) => return args.refuse(0, "option 'c0' has no fixed size"),
            (_, size, padding) => total += padding + size,
        }
    }
    Ok(total)
}
