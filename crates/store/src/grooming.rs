//! Upkeep that changes no key or value, a segment at a time.

use crate::{Cursor, Keyspace, Time};

/// One pass over the keyspace, which coarsens old access stamps.
#[derive(Debug, Default)]
pub struct Grooming {
    db: usize,
    cursor: Cursor,
    compacts: bool,
}

impl Grooming {
    /// A pass that also moves records and small values to new memory. The allocator fills its oldest pages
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
        if self.compacts && segment.len() > 0 {
            // Freed on this thread, the old memory would be handed straight back for the next copy.
            keyspace.bin.discard(segment.relocate());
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
