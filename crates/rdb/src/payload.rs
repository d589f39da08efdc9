//! One value on its own, as `DUMP` gives it and `RESTORE` takes it.
//!
//! ```text
//! type | value | version: 2 bytes | checksum: 8 bytes
//! ```

use skerry_store::{Body, Kind, Object, Packing};

use crate::Flavor;
use crate::format::{checksum, opcode};
use crate::input::Input;
use crate::output::Output;
use crate::types::{self, WriteValue};
use crate::write::write_library;

/// The last type byte of version 11. Version 12 added those of hashes whose fields expire.
const LAST_TYPE_OF_11: u8 = 21;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PayloadError {
    #[error("the payload's version or checksum is wrong")]
    Footer,
    #[error("the payload's value is damaged, or of a type that Skerry does not have")]
    Value,
}

/// The payload states the oldest version that can hold the value, so that most servers take it.
pub fn dump(kind: Kind, body: Body<'_>) -> Vec<u8> {
    seal_value(types::writer(kind, body, Flavor::Redis), body)
}

fn seal_value((value_type, write): (u8, WriteValue), body: Body<'_>) -> Vec<u8> {
    let version: u16 = if value_type <= LAST_TYPE_OF_11 { 11 } else { 12 };
    seal(version, |out| {
        out.byte(value_type);
        write(out, body);
    })
}

/// Whether both Redis and Valkey take a payload.
pub fn is_portable(payload: &[u8]) -> bool {
    matches!(payload, [.., ..=11, 0, _, _, _, _, _, _, _, _])
}

/// The same value in a payload that is portable, and therefore lacks the deadlines of fields.
pub fn dump_portable(kind: Kind, body: Body<'_>) -> Vec<u8> {
    seal_value(types::portable_writer(kind, body), body)
}

/// A payload of function libraries, whose codes take the place of the type and the value.
pub fn dump_libraries<'a>(codes: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    seal(11, |out| codes.for_each(|code| write_library(out, code)))
}

fn seal(version: u16, write: impl FnOnce(&mut Output<'_>)) -> Vec<u8> {
    let mut payload = Vec::new();
    let mut out = Output::new(&mut payload);
    write(&mut out);
    out.raw(&version.to_le_bytes());
    out.finish().expect("writing to memory cannot fail");
    payload
}

/// The payload may come from any client. A collection that is returned is not spent.
pub fn restore(payload: &[u8], packing: &Packing) -> Result<(Kind, Object), PayloadError> {
    let (mut value, flavor) = open(payload).ok_or(PayloadError::Footer)?;
    let mut input = Input::new(&mut value);
    let read = input.byte().and_then(|it| types::read(it, flavor, &mut input, packing));
    match read {
        Ok((kind, object)) if kind == Kind::String || !object.is_spent() => Ok((kind, object)),
        _ => Err(PayloadError::Value),
    }
}

/// The code of each library, which has yet to be compiled.
pub fn restore_libraries(payload: &[u8]) -> Result<Vec<Vec<u8>>, PayloadError> {
    let (mut items, _) = open(payload).ok_or(PayloadError::Footer)?;
    let (len, mut input, mut codes) = (items.len() as u64, Input::new(&mut items), Vec::new());
    while input.offset() < len {
        match (input.byte(), input.owned_string()) {
            (Ok(opcode::FUNCTION), Ok(code)) => codes.push(code),
            _ => return Err(PayloadError::Value),
        }
    }
    Ok(codes)
}

/// Checks the footer, and returns what comes before it.
fn open(payload: &[u8]) -> Option<(&[u8], Flavor)> {
    let (covered, stored) = payload.split_last_chunk()?;
    let (value, version) = covered.split_last_chunk()?;
    let flavor = match u16::from_le_bytes(*version) {
        ..=14 => Flavor::Redis,
        80 => Flavor::Valkey,
        _ => return None,
    };
    let mut computed = checksum();
    computed.update(covered);
    (computed.finalize() == u64::from_le_bytes(*stored)).then_some((value, flavor))
}
