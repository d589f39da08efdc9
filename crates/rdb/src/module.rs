//! What Redis's modules write: an id that spells a name, and then fields, each with a tag.

use crate::Cause;
use crate::input::Input;

/// What comes before each field.
pub(crate) mod tag {
    pub(crate) const END: u64 = 0;
    pub(crate) const SIGNED: u64 = 1;
    pub(crate) const UNSIGNED: u64 = 2;
    pub(crate) const FLOAT: u64 = 3;
    pub(crate) const DOUBLE: u64 = 4;
    pub(crate) const STRING: u64 = 5;
}

/// An id has six bits for each of nine characters, and then ten for a version.
const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

pub(crate) const fn id(name: &[u8; 9], version: u64) -> u64 {
    let (mut id, mut at) = (0, 0);
    while at < name.len() {
        let mut digit = 0;
        while ALPHABET[digit] != name[at] {
            digit += 1;
        }
        (id, at) = (id << 6 | digit as u64, at + 1);
    }
    id << 10 | version
}

fn name(id: u64) -> String {
    (0..9).rev().map(|at| char::from(ALPHABET[(id >> (10 + 6 * at)) as usize % 64])).collect()
}

/// The refusal of a module's value.
pub(crate) fn unsupported(id: u64) -> Cause {
    let name = name(id);
    let feature = match &*name {
        "vectorset" => "vector sets",
        "ReJSON-RL" => "JSON documents",
        "TSDB-TYPE" => "time series",
        "MBbloom--" => "RedisBloom's format of Bloom filters",
        _ => "this module's values",
    };
    Cause::Unsupported(format!("{feature} (module type {name})").into())
}

/// Reads past what a module has saved apart from any key, and returns the name that it used.
pub(crate) fn skip_aux(input: &mut Input<'_>) -> Result<String, Cause> {
    let (id, mut string) = (input.length()?, Vec::new());
    loop {
        match input.length()? {
            tag::END => return Ok(name(id)),
            tag::SIGNED | tag::UNSIGNED => _ = input.length()?,
            tag::FLOAT => _ = input.array::<4>()?,
            tag::DOUBLE => _ = input.array::<8>()?,
            tag::STRING => input.string(&mut string)?,
            _ => return Err(Cause::Damaged("a module's data")),
        }
    }
}
