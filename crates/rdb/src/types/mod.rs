//! How each type of value is written and read, one file for each.

mod bloom;
mod hash;
mod list;
mod set;
mod sorted_set;
mod stream;

pub use hash::LATEST_FIELD_DEADLINE;
use skerry_store::{Body, Kind, Object, Packing};

use crate::input::Input;
use crate::output::Output;
use crate::{Cause, Flavor};

/// The type byte of a string.
pub(crate) const STRING: u8 = 0;
/// That of Redis 8.8's arrays.
const ARRAY: u8 = 28;

/// Writes what follows a value's type byte and key.
pub(crate) type WriteValue = fn(&mut Output<'_>, Body<'_>);

/// The type byte to write a value under, and the function that writes it.
#[inline]
pub(crate) fn writer(kind: Kind, body: Body<'_>, flavor: Flavor) -> (u8, WriteValue) {
    match kind {
        Kind::String => (STRING, |out, body| out.string(body.bytes())),
        Kind::List => (list::PLAIN, list::write),
        Kind::Stream => (stream::TIMED, stream::write),
        Kind::SortedSet => (sorted_set::BINARY_SCORES, sorted_set::write),
        Kind::Bloom => (bloom::MODULE, bloom::write),
        Kind::Hash => hash::writer(body, flavor),
        Kind::Set => (set::PLAIN, set::write),
    }
}

/// The same within version 11, which leaves out the deadlines of fields.
pub(crate) fn portable_writer(kind: Kind, body: Body<'_>) -> (u8, WriteValue) {
    match kind {
        Kind::Hash => (hash::PLAIN, hash::write_plain),
        _ => writer(kind, body, Flavor::Redis),
    }
}

/// Reads what follows a value's type byte and key.
///
/// The input may come from any client, through `RESTORE`: whatever is returned is well formed.
pub(crate) fn read(
    value_type: u8,
    flavor: Flavor,
    input: &mut Input<'_>,
    packing: &Packing,
) -> Result<(Kind, Object), Cause> {
    Ok(match (value_type, flavor) {
        (STRING, _) => (Kind::String, Object::Bytes(input.owned_string()?)),
        (list::PLAIN | list::ZIPLIST | list::ZIPLISTS | list::NODES, _) => {
            (Kind::List, list::read(value_type, input, packing)?)
        }
        (stream::ORIGINAL | stream::COUNTED | stream::TIMED, _)
        | (stream::IDEMPOTENT | stream::RELEASING, Flavor::Redis) => {
            (Kind::Stream, stream::read(input, value_type)?)
        }
        (sorted_set::TEXT_SCORES | sorted_set::BINARY_SCORES, _)
        | (sorted_set::ZIPLIST | sorted_set::LISTPACK, _) => {
            (Kind::SortedSet, sorted_set::read(value_type, input, packing)?)
        }
        (bloom::MODULE, _) => (Kind::Bloom, bloom::read(input)?),
        (hash::PLAIN | hash::ZIPMAP | hash::ZIPLIST | hash::LISTPACK, _)
        | (hash::EXPIRING | hash::EXPIRING_LISTPACK, Flavor::Redis)
        | (hash::VALKEY_EXPIRING, Flavor::Valkey) => {
            (Kind::Hash, hash::read(value_type, input, packing)?)
        }
        (set::PLAIN | set::INTSET | set::LISTPACK, _) => {
            (Kind::Set, set::read(value_type, input, packing)?)
        }
        (ARRAY, Flavor::Redis) => return Err(Cause::Unsupported("arrays (ARSET)".into())),
        _ => return Err(Cause::Unsupported(format!("values of RDB type {value_type}").into())),
    })
}
