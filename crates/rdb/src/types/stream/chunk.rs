//! One chunk of a stream, as a listpack.
//!
//! ```text
//! live | deleted | n | name × n | 0 | entry | entry | ...
//! entry:  flags | ms | seq | value × n | elements             if it has the chunk's names
//!         flags | ms | seq | m | (name, value) × m | elements   if not
//! ```
//!
//! `ms` and `seq` are differences from the chunk's base, which wrap. `elements` counts those of the
//! entry that come before it. Chunks are loaded as they were cut, so that names which were shared
//! stay shared and memory stays in proportion to the input.

use skerry_store::stream::{Chunk, StreamId};

use crate::Cause;
use crate::compact::{Entry as Element, listpack};

pub(super) const DAMAGED: Cause = Cause::Damaged("a chunk of a stream");

const DELETED: i64 = 1;
const HAS_CHUNK_NAMES: i64 = 2;

pub(super) fn to_listpack(chunk: &Chunk) -> Vec<u8> {
    let (mut out, base) = (listpack::Builder::new(), chunk.base());
    [chunk.len(), 0, chunk.names().len()].into_iter().for_each(|n| out.push_integer(n as i64));
    chunk.names().for_each(|name| out.push_bytes(name));
    out.push_integer(0);
    for entry in chunk.entries(0..chunk.len()) {
        let (fields, has_own_names) = (entry.fields(), !entry.has_chunk_names());
        let count = fields.len() as i64;
        out.push_integer(if has_own_names { 0 } else { HAS_CHUNK_NAMES });
        out.push_integer(entry.id.ms.wrapping_sub(base.ms) as i64);
        out.push_integer(entry.id.seq.wrapping_sub(base.seq) as i64);
        if has_own_names {
            out.push_integer(count);
        }
        for (name, value) in fields {
            if has_own_names {
                out.push_bytes(name);
            }
            out.push_bytes(value);
        }
        out.push_integer(if has_own_names { 4 + 2 * count } else { 3 + count });
    }
    out.finish()
}

pub(super) fn from_listpack(base: StreamId, listpack: &[u8]) -> Result<Chunk, Cause> {
    read(base, Elements(&listpack::entries(listpack)?)).ok_or(DAMAGED)
}

fn read(base: StreamId, mut rest: Elements<'_>) -> Option<Chunk> {
    let (live, deleted, name_count) = (rest.count()?, rest.count()?, rest.count()?);
    let mut chunk = Chunk::new(base, rest.take(name_count)?.iter().map(Element::bytes));
    rest.expect(0)?;

    let mut least = Some(base.max(StreamId::ZERO.next()?));
    for _ in 0..live + deleted {
        let (before, flags) = (rest.0.len(), rest.integer()?);
        let ms = base.ms.wrapping_add_signed(rest.integer()?);
        let id = StreamId { ms, seq: base.seq.wrapping_add_signed(rest.integer()?) };
        let has_own_names = flags & HAS_CHUNK_NAMES == 0;
        let len = if has_own_names { 2 * rest.count()? } else { name_count };
        let strings = rest.take(len)?;
        rest.expect(before - rest.0.len())?;
        if flags & DELETED != 0 {
            continue;
        }
        if id < least? || !chunk.has_room() {
            return None;
        }
        least = id.next();
        if has_own_names {
            chunk.push_fields(id, strings.chunks(2).map(|pair| (pair[0].bytes(), pair[1].bytes())));
        } else {
            chunk.push_values(id, strings.iter().map(Element::bytes));
        }
    }
    (rest.0.is_empty() && chunk.len() == live).then_some(chunk)
}

/// What is left of a listpack.
struct Elements<'a>(&'a [Element<'a>]);

impl<'a> Elements<'a> {
    fn take(&mut self, len: usize) -> Option<&'a [Element<'a>]> {
        self.0.split_off(..len)
    }

    fn integer(&mut self) -> Option<i64> {
        self.0.split_off_first()?.integer()
    }

    /// A number of things that are still to come.
    fn count(&mut self) -> Option<usize> {
        usize::try_from(self.integer()?).ok().filter(|&count| count <= self.0.len())
    }

    fn expect(&mut self, number: usize) -> Option<()> {
        (self.integer()? == number as i64).then_some(())
    }
}
