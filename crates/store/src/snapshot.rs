//! Snapshots without a fork.
//!
//! A cursor walks each database in short steps, copying a segment at a time. A write to a key that
//! the cursor has not reached first saves the key's old record, and marks the new one *captured* so
//! that the walk skips it. Together the copies and the saved records are the data exactly as it was
//! when the snapshot began, each key once.
//!
//! One snapshot runs at a time, and it must be stepped to its end: the walk is what clears the
//! marks. Its extra memory is the records saved since the last step.

use std::mem;

use crate::key::Hash;
use crate::table::{Record, Segment};
use crate::{Body, Content, Cursor, Db, Key, Keyspace};

/// A guess at what keeping a large collection's old form costs: a directory and a chunk.
const STRUCTURE_COST: usize = 16 * 1024;

/// Some records of a snapshot. It owns them, so it can be read on any thread.
#[derive(Debug)]
pub struct Part {
    /// The index that their database had when the snapshot began.
    pub db: usize,
    segment: Segment,
    /// Set if the segment begins before the cursor, having merged with one already walked.
    from: Option<u32>,
}

impl Part {
    #[inline]
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let is_ahead = |key| self.from.is_none_or(|from| Hash::of(key).position() >= from);
        self.segment.records().filter(move |record| !record.is_captured() && is_ahead(record.key()))
    }
}

#[derive(Debug)]
pub struct SnapshotStep {
    pub parts: Vec<Part>,
    pub is_last: bool,
}

impl Keyspace {
    /// Fixes the contents of a snapshot as the data is now. None may be running.
    pub fn begin_snapshot(&mut self) {
        assert!(!self.is_snapshotting(), "one snapshot runs at a time");
        for (index, db) in self.dbs.iter_mut().enumerate().filter(|(_, db)| !db.is_empty()) {
            db.capture = Some(Capture { db: index, ..Capture::default() });
        }
    }

    pub fn is_snapshotting(&self) -> bool {
        self.dbs.iter().chain(&self.flushed).any(|db| db.capture.is_some())
    }

    /// About how many bytes of old records wait for the snapshot's next step.
    pub fn snapshot_arrears(&self) -> usize {
        let captures = self.dbs.iter().chain(&self.flushed).filter_map(|db| db.capture.as_ref());
        captures.map(|capture| capture.saved_bytes).sum()
    }

    /// Returns the records that writes have saved, and up to `segments` segments besides.
    pub fn step_snapshot(&mut self, mut segments: usize) -> SnapshotStep {
        let mut parts = Vec::new();
        for db in self.flushed.iter_mut().chain(&mut self.dbs) {
            db.step_capture(&mut segments, &mut parts);
        }
        for finished in self.flushed.extract_if(.., |db| db.capture.is_none()) {
            self.bin.discard(finished);
        }
        SnapshotStep { parts, is_last: !self.is_snapshotting() }
    }
}

/// A snapshot's progress through one database. It travels with the database through a swap or a
/// flush.
#[derive(Debug, Default)]
pub(crate) struct Capture {
    db: usize,
    cursor: Cursor,
    saved: Vec<Segment>,
    saved_bytes: usize,
}

impl Capture {
    /// Saves `old` if the snapshot needs it. Returns whether the key's next record is captured.
    pub(crate) fn before_write(&mut self, key: Key<'_>, old: Option<Record<'_>>) -> bool {
        if (Cursor { table: key.hash.table(), position: key.hash.position() }) < self.cursor {
            return false;
        }
        if let Some(old) = old.filter(|old| !old.is_captured()) {
            if self.saved.last().is_none_or(Segment::is_overfull) {
                self.saved.push(Segment::default());
            }
            let content = match old.object() {
                Some(object) => Content::Object(object.clone()),
                None => Content::Bytes(old.body().bytes()),
            };
            // A structure shares its chunks with the original, and is slow to measure.
            self.saved_bytes += key.bytes.len()
                + match old.body() {
                    Body::Bytes(bytes) => bytes.len(),
                    Body::Structure(_) => STRUCTURE_COST,
                };
            let saved = self.saved.last_mut().expect("one has just been added");
            saved.put(key.hash, key.bytes, None, old.meta(), content);
        }
        true
    }
}

impl Db {
    fn step_capture(&mut self, budget: &mut usize, parts: &mut Vec<Part>) {
        let Some(Capture { db, cursor, saved, saved_bytes }) = &mut self.capture else { return };
        let db = *db;
        *saved_bytes = 0;
        parts.extend(mem::take(saved).into_iter().map(|segment| Part { db, segment, from: None }));
        while *budget > 0 {
            let table = &mut self.tables[cursor.table];
            let extent = table.extent(cursor.position);
            let segment = table.segment_at_mut(table.locate(cursor.position).0);
            if segment.len() > 0 {
                let from = (cursor.position != extent.start).then_some(cursor.position);
                parts.push(Part { db, segment: segment.clone(), from });
                segment.clear_captured();
                *budget -= 1;
            }
            *cursor = match extent.next() {
                Some(position) => Cursor { table: cursor.table, position },
                None => Cursor { table: cursor.table + 1, position: 0 },
            };
            if cursor.table == self.tables.len() {
                self.capture = None;
                return;
            }
        }
    }
}
