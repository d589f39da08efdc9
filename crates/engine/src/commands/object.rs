//! `OBJECT` and `MEMORY`: how a value is held.

use skerry_protocol::number::parse_integer;
use skerry_store::{Body, Kind};

/// The longest string that Redis calls embedded.
const EMBEDDED: usize = 44;

/// The name that Redis has for the nearest thing to a value's form.
fn encoding(kind: Kind, body: Body<'_>) -> &'static str {
    match (kind, body) {
        (Kind::String, Body::Bytes(bytes)) if parse_integer(bytes).is_some() => "int",
        (Kind::String, Body::Bytes(bytes)) if bytes.len() <= EMBEDDED => "embstr",
        (Kind::String | Kind::Bloom, _) => "raw",
        (Kind::Stream, _) => "stream",
        (_, Body::Bytes(_)) => "listpack",
        (Kind::List, Body::Structure(_)) => "quicklist",
        (Kind::Set | Kind::Hash, Body::Structure(_)) => "hashtable",
        (Kind::SortedSet, Body::Structure(_)) => "skiplist",
    }
}
