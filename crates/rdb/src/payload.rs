//! One value on its own, as `DUMP` gives it and `RESTORE` takes it.
//!
//! ```text
//! type | value | version: 2 bytes | checksum: 8 bytes
//! ```

use skerry_store::{Body, Kind, Object, Packing};

use crate::format::checksum;
use crate::input::Input;
use crate::output::Output;
use crate::types::{self, Dialect};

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
    let (value_type, write) = types::writer(kind, body);
    let version: u16 = if value_type <= LAST_TYPE_OF_11 { 11 } else { 12 };
    let mut payload = Vec::new();
    let mut out = Output::new(&mut payload);
    out.byte(value_type);
    write(&mut out, body);
    out.raw(&version.to_le_bytes());
    out.finish().expect("writing to memory cannot fail");
    payload
}

/// The payload may come from any client. A collection that is returned is not spent.
pub fn restore(payload: &[u8], packing: &Packing) -> Result<(Kind, Object), PayloadError> {
    let (mut value, dialect) = open(payload).ok_or(PayloadError::Footer)?;
    let mut input = Input::new(&mut value);
    let read = input.byte().and_then(|it| types::read(it, dialect, &mut input, packing));
    match read {
        Ok(Some((kind, object))) if kind == Kind::String || !object.is_spent() => {
            Ok((kind, object))
        }
        _ => Err(PayloadError::Value),
    }
}

/// Checks the footer, and returns what comes before it.
fn open(payload: &[u8]) -> Option<(&[u8], Dialect)> {
    let (covered, stored) = payload.split_last_chunk()?;
    let (value, version) = covered.split_last_chunk()?;
    let dialect = match u16::from_le_bytes(*version) {
        ..=14 => Dialect::Redis,
        80 => Dialect::Valkey,
        _ => return None,
    };
    let mut computed = checksum();
    computed.update(covered);
    (computed.finalize() == u64::from_le_bytes(*stored)).then_some((value, dialect))
}
