//! Snapshots without a fork.
//!
//! A cursor walks each database in short steps, copying a segment at a time. A write to a key that
//! the cursor has not reached first saves the key's old record, and marks the new one *captured* so
//! that the walk skips it. Together the copies and the saved records are the data exactly as it was
//! when the snapshot began, each key once.
//!
//! One snapshot runs at a time, and it must be stepped to its end: the walk is what clears the
//! marks. Its extra memory is the records saved since the last step.

use skerry_protocol::{Slot, SlotSet};

use crate::key::Hash;
use crate::table::{Record, Segment, Table};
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
        for (index, db) in self.dbs.iter_mut().enumerate().filter(|(_, db)| db.len > 0) {
            db.capture = Some(Capture { db: index, ..Capture::default() });
        }
    }

    /// The same for some slots alone. The layout must be [`Layout::BySlot`](crate::Layout).
    pub fn begin_snapshot_of(&mut self, slots: &SlotSet) {
        self.begin_snapshot();
        self.dbs[0].capture.iter_mut().for_each(|capture| capture.only = Some(slots.clone()));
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
    only: Option<SlotSet>,
    cursor: Cursor,
    saved: Vec<Segment>,
    saved_bytes: usize,
}

impl Capture {
    /// The position from which a table has yet to be copied, if any of it has.
    pub(crate) fn unsaved_from(&self, table: usize) -> Option<u32> {
        let is_wanted =
            self.only.as_ref().is_none_or(|only| only.contains(Slot::wrapping(table as u16)));
        let position = if table == self.cursor.table { self.cursor.position } else { 0 };
        (is_wanted && table >= self.cursor.table).then_some(position)
    }

    /// Saves `old` if the snapshot needs it. Returns whether the key's next record is captured.
    pub(crate) fn before_write(&mut self, key: Key<'_>, old: Option<Record<'_>>) -> bool {
        if self.unsaved_from(key.hash.table()).is_none_or(|from| key.hash.position() < from) {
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
        let Some(capture) = &mut self.capture else { return };
        let db = capture.db;
        capture.saved_bytes = 0;
        parts.extend(capture.saved.drain(..).map(|segment| Part { db, segment, from: None }));
        for detached in &mut self.detached {
            while let Some(from) = detached.unsaved_from.filter(|_| *budget > 0) {
                detached.unsaved_from = copy_segment(db, &mut detached.table, from, budget, parts);
            }
        }
        while *budget > 0 {
            let table = capture.cursor.table;
            let from = capture.unsaved_from(table);
            let next =
                from.and_then(|it| copy_segment(db, &mut self.tables[table], it, budget, parts));
            capture.cursor = match next {
                Some(position) => Cursor { table, position },
                None => Cursor { table: table + 1, position: 0 },
            };
            if capture.cursor.table == self.tables.len() {
                self.capture = None;
                return;
            }
        }
    }
}

/// Copies the segment at `position`, and returns where the next begins.
fn copy_segment(
    db: usize,
    table: &mut Table,
    position: u32,
    budget: &mut usize,
    parts: &mut Vec<Part>,
) -> Option<u32> {
    let extent = table.extent(position);
    let segment = table.segment_at_mut(table.locate(position).0);
    if segment.len() > 0 {
        let from = (position != extent.start).then_some(position);
        parts.push(Part { db, segment: segment.clone(), from });
        segment.clear_captured();
        *budget -= 1;
    }
    extent.next()
}
