//! `bit`: operations on the low 32 bits of numbers, with signed results.

use mlua::{Lua, Result};

use super::{Arguments, Module};

pub(super) fn define(module: &Module<'_>) -> Result<()> {
    let unary = |name, apply: fn(i32) -> i32| {
        module.function(name, move |lua, args| bits(lua, &args, 0).map(apply))
    };
    let folding = |name, apply: fn(i32, i32) -> i32| {
        module.function(name, move |lua, args| {
            let next = |result, index| Ok(apply(result, bits(lua, &args, index)?));
            (1..args.len()).try_fold(bits(lua, &args, 0)?, next)
        })
    };
    let shifting = |name, apply: fn(i32, u32) -> i32| {
        module.function(name, move |lua, args| {
            Ok(apply(bits(lua, &args, 0)?, bits(lua, &args, 1)? as u32 % 32))
        })
    };
    unary("tobit", |x| x)?;
    unary("bnot", |x| !x)?;
    unary("bswap", i32::swap_bytes)?;
    folding("band", |x, y| x & y)?;
    folding("bor", |x, y| x | y)?;
    folding("bxor", |x, y| x ^ y)?;
    shifting("lshift", |x, by| x << by)?;
    shifting("rshift", |x, by| (x as u32 >> by) as i32)?;
    shifting("arshift", |x, by| x >> by)?;
    shifting("rol", i32::rotate_left)?;
    shifting("ror", i32::rotate_right)?;
    module.function("tohex", to_hex).map(drop)
}

/// Adding 2^52 + 2^51 rounds a number, and leaves it in the low bits of the mantissa.
fn bits(lua: &Lua, args: &Arguments, index: usize) -> Result<i32> {
    Ok((args.number(lua, index)? + (3u64 << 51) as f64).to_bits() as i32)
}

/// A negative number of digits asks for upper case.
fn to_hex(lua: &Lua, args: Arguments) -> Result<String> {
    let number = bits(lua, &args, 0)?;
    let digits = if args.len() > 1 { bits(lua, &args, 1)? } else { 8 };
    let mut hex = if digits < 0 { format!("{number:08X}") } else { format!("{number:08x}") };
    Ok(hex.split_off(8 - digits.unsigned_abs().min(8) as usize))
}
