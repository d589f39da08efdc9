//! Upkeep that changes no key or value, a segment at a time.

use std::mem;

use crate::table::Segment;
use crate::{Bin, Cursor, Keyspace, Object, Time};

/// One pass over the keyspace, which coarsens old access stamps.
#[derive(Debug, Default)]
pub struct Grooming {
    db: usize,
    cursor: Cursor,
    compacts: bool,
}

impl Grooming {
    /// A pass that also moves small values to new memory. The allocator fills its oldest pages
    /// first, so this frees those that a few survivors were holding.
    pub fn compacting() -> Grooming {
        Grooming { compacts: true, ..Grooming::default() }
    }

    /// Grooms one segment. Returns whether there are more.
    pub fn step(&mut self, keyspace: &mut Keyspace, now: Time) -> bool {
        let Some(db) = keyspace.dbs.get_mut(self.db) else { return false };
        let Cursor { table: index, position } = self.cursor;
        let table = &mut db.tables[index];
        let next = table.extent(position).next();
        let segment = table.segment_at_mut(table.locate(position).0);
        segment.restamp(|access| access.coarsened(now));
        if self.compacts {
            move_values(segment, &keyspace.bin);
        }

        (self.db, self.cursor) = match next {
            Some(position) => (self.db, Cursor { table: index, position }),
            None if index + 1 < db.tables.len() => {
                (self.db, Cursor { table: index + 1, position: 0 })
            }
            None => (self.db + 1, Cursor::default()),
        };
        true
    }
}

/// The old copies go to the bin's thread. Freed on this one, each would be handed straight back for
/// the next copy.
fn move_values(segment: &mut Segment, bin: &Bin) {
    let move_out = |object: &mut Object| match object {
        Object::Bytes(bytes) => Some(mem::replace(bytes, bytes.clone())),
        // Anything larger nearly has its pages to itself.
        _ => None,
    };
    let old: Vec<_> = segment.objects_mut().iter_mut().filter_map(move_out).collect();
    if !old.is_empty() {
        bin.discard(old);
    }
}
