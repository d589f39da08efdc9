//! Upkeep that changes no key or value, a segment at a time.

use crate::{Cursor, Keyspace, Object, Time};

/// One pass over the keyspace, which coarsens old access stamps.
#[derive(Debug, Default)]
pub struct Grooming {
    db: usize,
    cursor: Cursor,
    compacts: bool,
    /// The databases and keys of the last segment's large collections, which take steps of their
    /// own.
    large: Vec<(usize, Vec<u8>)>,
    /// How far the last of those has got.
    place: u64,
}

impl Grooming {
    /// A pass that also moves records and values to new memory. The allocator fills its oldest
    /// pages first, so this frees those that a few survivors were holding.
    pub fn compacting() -> Grooming {
        Grooming { compacts: true, ..Grooming::default() }
    }

    /// Grooms one segment. Returns whether there are more.
    pub fn step(&mut self, keyspace: &mut Keyspace, now: Time) -> bool {
        if !self.large.is_empty() {
            self.step_within_value(keyspace);
            return true;
        }
        let Some(db) = keyspace.dbs.get_mut(self.db) else { return false };
        let Cursor { table: index, position } = self.cursor;
        let table = &mut db.tables[index];
        let next = table.extent(position).next();
        let segment = table.segment_at_mut(table.locate(position).0);
        segment.restamp(|access| access.coarsened(now));
        if self.compacts && segment.len() > 0 {
            // Freed on this thread, the old memory would be handed straight back for the next copy.
            keyspace.bin.discard(segment.relocate());
            let is_left = |it: &Object| matches!(it, Object::Structure(_)) && !it.is_small();
            let left = segment.records().filter(|it| it.object().is_some_and(is_left));
            self.large.extend(left.map(|it| (self.db, it.key().to_vec())));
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

    fn step_within_value(&mut self, keyspace: &mut Keyspace) {
        let (db, name) = self.large.last().expect("there is one");
        let key = keyspace.layout().key(name);
        let table = &mut keyspace.dbs[*db].tables[key.hash.table()];
        let segment = table.segment_at_mut(table.locate(key.hash.position()).0);
        let spot = segment.find(key.hash, name).map(|(spot, _)| spot);
        let structure = spot.and_then(|spot| segment.structure_mut(spot));
        self.place = structure.and_then(|it| it.relocate(self.place, &keyspace.bin)).unwrap_or(0);
        if self.place == 0 {
            self.large.pop();
        }
    }
}
