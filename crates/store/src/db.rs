//! One database: its tables, and the books that must follow every change to them.

use std::mem;

use skerry_protocol::Slot;

use crate::sampling::Sampler;
use crate::slots::{Detached, Hidden};
use crate::snapshot::Capture;
use crate::table::{Bulk, Duplicate, Meta, Record, Schedule, Segment, Spot, Table};
use crate::{Access, Bin, Content, Cursor, Hash, Key, Kind, Layout, Object, Time};

/// A value that has outgrown this keeps the memory in which it was edited.
const MAX_SCRATCH: usize = 1024;

#[derive(Debug)]
pub struct Db {
    pub(crate) tables: Box<[Table]>,
    pub(crate) capture: Option<Capture>,
    pub(crate) bin: Bin,
    pub(crate) hidden: Option<Hidden>,
    pub(crate) detached: Vec<Detached>,
    /// Detached tables that nothing needs any more.
    pub(crate) retired: Vec<Table>,
    pub(crate) schedule: Schedule,
    pub(crate) sampler: Sampler,
    /// These count hidden keys too.
    pub(crate) len: usize,
    pub(crate) deadlines: Deadlines,
    /// The number of values that have an element with a deadline.
    pub(crate) volatile_values: usize,
    /// Holds a value that lies inside its record while it is being edited.
    scratch: Object,
}

/// A key that exists, and where. Good until the database next changes.
#[derive(Clone, Copy, Debug)]
pub struct Found<'k> {
    pub key: Key<'k>,
    segment: u32,
    spot: Spot,
}

#[derive(Debug, Default)]
pub(crate) struct Deadlines {
    count: usize,
    sum: i128,
}

impl Deadlines {
    #[inline(always)]
    pub(crate) fn count_out(&mut self, deadline: Option<Time>) {
        if let Some(Time(deadline)) = deadline {
            self.count -= 1;
            self.sum -= i128::from(deadline);
        }
    }

    #[inline(always)]
    fn count_in(&mut self, deadline: Option<Time>) {
        if let Some(Time(deadline)) = deadline {
            self.count += 1;
            self.sum += i128::from(deadline);
        }
    }
}

impl Db {
    pub(crate) fn new(layout: Layout, bin: Bin) -> Db {
        Db {
            tables: (0..layout.tables()).map(|_| Table::default()).collect(),
            capture: None,
            bin,
            hidden: None,
            detached: Vec::new(),
            retired: Vec::new(),
            schedule: Schedule::default(),
            sampler: Sampler::default(),
            len: 0,
            deadlines: Deadlines::default(),
            volatile_values: 0,
            scratch: Object::empty(),
        }
    }

    pub fn len(&self) -> usize {
        self.len - self.hidden.as_ref().map_or(0, |hidden| hidden.len)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of keys that have a deadline.
    pub fn volatile_len(&self) -> usize {
        self.deadlines.count - self.hidden.as_ref().map_or(0, |hidden| hidden.volatile_len)
    }

    /// Whether any hash has a field with a deadline.
    pub fn has_field_deadlines(&self) -> bool {
        self.volatile_values > 0
    }

    pub fn mean_deadline(&self) -> Option<Time> {
        self.deadlines.sum.checked_div(self.deadlines.count as i128).map(|mean| Time(mean as i64))
    }

    #[inline(always)]
    pub fn find<'k>(&self, key: Key<'k>) -> Option<(Found<'k>, Record<'_>)> {
        let table = &self.tables[key.hash.table()];
        let (index, segment) = table.locate(key.hash.position());
        let (spot, record) = segment.find(key.hash, key.bytes)?;
        Some((Found { key, segment: index, spot }, record))
    }

    #[inline(always)]
    pub fn record(&self, found: Found<'_>) -> Record<'_> {
        self.tables[found.key.hash.table()].segment_at(found.segment).record(found.spot)
    }

    /// Notes that the key has been used.
    #[inline(always)]
    pub fn touch(&mut self, found: Found<'_>, access: Access) {
        self.segment_of(found).set_access(found.spot, access);
    }

    /// Stores a value. `old` is what [`Db::find`] has just returned for the key.
    #[inline(always)]
    pub fn put(
        &mut self,
        key: Key<'_>,
        old: Option<Found<'_>>,
        kind: Kind,
        content: Content<'_>,
        deadline: Option<Time>,
        access: Access,
    ) {
        // Replacing a value with one like it, and of the same size, changes none of the books.
        if let (Some(old), Content::Bytes(bytes), None) = (old, &content, &self.capture)
            && self.segment_of(old).patch(old.spot, kind, bytes, deadline, access)
        {
            return;
        }
        self.rewrite(
            key,
            old,
            Meta { kind, deadline, access: Some(access), captured: false },
            content,
        );
    }

    /// Changes a value in place, and notes that the key has been used.
    #[inline]
    pub fn edit<R>(
        &mut self,
        found: Found<'_>,
        access: Access,
        edit: impl FnOnce(&mut Object) -> (R, Keep),
    ) -> R {
        let Found { key, segment, spot } = found;
        let captured = self.save_for_snapshot(key, Some(found));
        let segment = self.tables[key.hash.table()].segment_at_mut(segment);
        segment.set_access(spot, access);
        let object = segment.lend(spot, &mut self.scratch);
        self.volatile_values -= usize::from(object.has_deadlines());
        let (result, keep) = edit(object);
        self.volatile_values += usize::from(object.has_deadlines());
        // Most edits leave the record as it was, or the same size.
        if keep == Keep::No || captured || !segment.take_back(spot, &self.scratch) {
            self.refile(found, keep, captured);
        }
        result
    }

    pub fn set_deadline(&mut self, found: Found<'_>, deadline: Option<Time>, access: Access) {
        let captured = self.save_for_snapshot(found.key, Some(found));
        let meta = Meta { deadline, access: Some(access), captured, ..self.record(found).meta() };
        let segment = self.tables[found.key.hash.table()].segment_at_mut(found.segment);
        segment.lend(found.spot, &mut self.scratch);
        self.store_lent(found, meta);
    }

    pub fn remove(&mut self, found: Found<'_>) {
        self.save_for_snapshot(found.key, Some(found));
        let object = self.unlink(found);
        self.discard(object);
    }

    /// Removes a key, and gives back as much memory as that can free. After a plain removal, a
    /// segment keeps its room until it is half empty.
    pub fn evict(&mut self, found: Found<'_>) {
        self.remove(found);
        let (table, position) =
            (&mut self.tables[found.key.hash.table()], found.key.hash.position());
        table.segment_at_mut(table.locate(position).0).trim();
    }

    /// Removes a key and returns its value.
    pub fn take(&mut self, found: Found<'_>) -> Object {
        self.edit(found, Access::default(), |object| {
            (mem::replace(object, Object::empty()), Keep::No)
        })
    }

    /// The slot that is next to be swept, and its deadline. One table counts as the first slot.
    pub fn most_overdue(
        &self,
        now: Time,
        is_exempt: impl Fn(Slot) -> bool,
    ) -> Option<(Time, Slot)> {
        let entries =
            std::iter::successors(self.schedule.first(), |&it| self.schedule.after(Some(it)));
        let due = entries.take_while(|(deadline, _)| deadline.has_passed(now));
        due.map(|(at, index)| (at, Slot::wrapping(index as u16)))
            .find(|&(_, slot)| !is_exempt(slot))
    }

    /// Returns some of a slot's keys that are past their deadline or have an element that is, the
    /// earliest first. The caller must remove or edit each.
    pub fn sweep_slot(&mut self, slot: Slot, now: Time) -> Vec<Vec<u8>> {
        self.change_table(slot.index(), |table| table.sweep(now))
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.visible_tables().flat_map(|(_, table)| table.records())
    }

    /// The records of one slot. The layout must be [`Layout::BySlot`].
    pub fn slot_records(&self, slot: Slot) -> impl Iterator<Item = Record<'_>> {
        self.tables[slot.index()].records().take(self.slot_len(slot))
    }

    pub fn slot_len(&self, slot: Slot) -> usize {
        if self.hides(slot.index()) { 0 } else { self.tables[slot.index()].len() }
    }

    /// The bytes that one slot's keys take.
    pub fn slot_memory(&self, slot: Slot) -> usize {
        let segments = self.tables[slot.index()].segments();
        segments.filter(|segment| segment.len() > 0).map(Segment::memory_usage).sum()
    }

    /// Visits about `count` records from `cursor` on, and returns where to go on unless that was
    /// the end. A whole scan visits once each key that exists throughout.
    pub fn scan<'a>(
        &'a self,
        cursor: Cursor,
        count: usize,
        visit: impl FnMut(Record<'a>),
    ) -> Option<Cursor> {
        self.scan_within(|_| true, cursor, count, visit)
    }

    /// The same, but it stops at the first slot that is not `is_allowed`.
    pub fn scan_within<'a>(
        &'a self,
        is_allowed: impl Fn(Slot) -> bool,
        cursor: Cursor,
        mut count: usize,
        mut visit: impl FnMut(Record<'a>),
    ) -> Option<Cursor> {
        let mut from = cursor.position;
        for (index, table) in self.tables.iter().enumerate().skip(cursor.table) {
            let start = Cursor { table: index, position: 0 };
            if !is_allowed(start.slot()) {
                return Some(start);
            }
            if table.len() > 0
                && !self.hides(index)
                && let Some(position) = table.scan(from, &mut count, &mut visit)
            {
                return Some(Cursor { table: index, position });
            }
            from = 0;
        }
        None
    }

    /// Any record. Each table with keys is as likely as another, and so is each key within it.
    pub fn random(&self, rng: &mut fastrand::Rng) -> Option<Record<'_>> {
        let mut guesses = std::iter::repeat_with(|| rng.usize(..self.tables.len())).take(64);
        let index = guesses.find(|&index| self.tables[index].len() > 0 && !self.hides(index));
        let index =
            index.or_else(|| rng.choice(Vec::from_iter(self.visible_tables().map(|it| it.0))));
        self.tables[index?].random(rng)
    }

    /// Those that have keys and are not hidden, each with its index.
    pub(crate) fn visible_tables(&self) -> impl Iterator<Item = (usize, &Table)> {
        self.tables
            .iter()
            .enumerate()
            .filter(|&(index, table)| table.len() > 0 && !self.hides(index))
    }

    #[inline(always)]
    pub(crate) fn segment(&self, hash: Hash) -> &Segment {
        self.tables[hash.table()].segment(hash.position())
    }

    #[inline(always)]
    fn segment_of(&mut self, found: Found<'_>) -> &mut Segment {
        self.tables[found.key.hash.table()].segment_at_mut(found.segment)
    }

    fn rewrite(&mut self, key: Key<'_>, old: Option<Found<'_>>, meta: Meta, content: Content<'_>) {
        let captured = self.save_for_snapshot(key, old);
        self.store(key, old, Meta { captured, ..meta }, content);
    }

    /// Finishes an edit that needs the record to be written again, or removed.
    fn refile(&mut self, found: Found<'_>, keep: Keep, captured: bool) {
        if keep == Keep::Yes {
            return self.store_lent(found, Meta { captured, ..self.record(found).meta() });
        }
        let object = self.unlink(found);
        self.discard(object);
        let scratch = mem::replace(&mut self.scratch, Object::empty());
        self.discard(Some(scratch));
    }

    /// Writes a record again with the value that [`Segment::lend`] has given out.
    fn store_lent(&mut self, found: Found<'_>, meta: Meta) {
        let (key, old) = (found.key, Some(found));
        let object = self.segment_of(found).take_object(found.spot);
        match object.ok_or_else(|| mem::replace(&mut self.scratch, Object::empty())) {
            Err(Object::Bytes(bytes)) if bytes.capacity() <= MAX_SCRATCH => {
                self.store(key, old, meta, Content::Bytes(&bytes));
                self.scratch = Object::Bytes(bytes);
            }
            Ok(object) | Err(object) => {
                self.volatile_values -= usize::from(object.has_deadlines());
                self.store(key, old, meta, Content::Object(object));
            }
        }
    }

    /// Hands the key's present state to the snapshot, if that still needs it. Returns whether the
    /// snapshot must skip the key's next state.
    #[inline(always)]
    fn save_for_snapshot(&mut self, key: Key<'_>, old: Option<Found<'_>>) -> bool {
        let Some(capture) = &mut self.capture else { return false };
        let table = &self.tables[key.hash.table()];
        capture.before_write(key, old.map(|it| table.segment_at(it.segment).record(it.spot)))
    }

    #[inline(always)]
    fn store(&mut self, key: Key<'_>, old: Option<Found<'_>>, meta: Meta, content: Content<'_>) {
        if let Some(old) = old {
            self.count_out(old);
        }
        self.len += 1;
        self.deadlines.count_in(meta.deadline);
        if let Some(hidden) = self.hidden.as_mut().filter(|it| it.covers(key.hash.table())) {
            hidden.len += 1;
            hidden.volatile_len += usize::from(meta.deadline.is_some());
        }
        if let Content::Object(object) = &content {
            self.volatile_values += usize::from(object.has_deadlines());
        }
        let old = old.map(|found| found.spot);
        let put = |segment: &mut Segment| segment.put(key.hash, key.bytes, old, meta, content);
        let displaced = self.change_table(key.hash.table(), |t| t.change(key.hash.position(), put));
        self.discard(displaced);
    }

    fn unlink(&mut self, found: Found<'_>) -> Option<Object> {
        self.count_out(found);
        let Found { key, spot, .. } = found;
        let remove = |segment: &mut Segment| segment.remove(key.hash, spot);
        self.change_table(key.hash.table(), |table| table.change(key.hash.position(), remove))
    }

    #[inline(always)]
    fn count_out(&mut self, found: Found<'_>) {
        self.len -= 1;
        let deadline = self.record(found).deadline();
        self.deadlines.count_out(deadline);
        if let Some(hidden) = self.hidden.as_mut().filter(|it| it.covers(found.key.hash.table())) {
            hidden.len -= 1;
            hidden.volatile_len -= usize::from(deadline.is_some());
        }
    }

    #[inline(always)]
    pub(crate) fn change_table<R>(
        &mut self,
        index: usize,
        change: impl FnOnce(&mut Table) -> R,
    ) -> R {
        let table = &mut self.tables[index];
        let old_deadline = table.next_deadline();
        let result = change(table);
        let deadline = table.next_deadline();
        if deadline != old_deadline && !self.hides(index) {
            self.schedule.update(index, old_deadline, deadline);
        }
        result
    }

    #[inline(always)]
    fn discard(&mut self, object: Option<Object>) {
        let Some(object) = object else { return };
        self.volatile_values -= usize::from(object.has_deadlines());
        if object.is_slow_to_free() {
            self.bin.discard(object);
        }
    }
}

/// Fills an empty database several times faster than [`Db::put`] would.
#[derive(Debug)]
pub struct DbBuilder {
    bulk: Bulk,
    layout: Layout,
    deadlines: Deadlines,
    volatile_values: usize,
}

impl DbBuilder {
    pub fn new(layout: Layout) -> DbBuilder {
        let bulk = Bulk::new(layout, usize::MAX);
        DbBuilder { bulk, layout, deadlines: Deadlines::default(), volatile_values: 0 }
    }

    #[inline]
    pub fn add(
        &mut self,
        key: &[u8],
        kind: Kind,
        content: Content<'_>,
        deadline: Option<Time>,
        access: Access,
    ) {
        self.deadlines.count_in(deadline);
        if let Content::Object(object) = &content {
            self.volatile_values += usize::from(object.has_deadlines());
        }
        let meta = Meta { kind, deadline, access: Some(access), captured: false };
        self.bulk.add(self.layout.key(key), meta, content);
    }

    /// `db` must be empty, of the same layout, and in no snapshot.
    pub fn build_into(self, db: &mut Db) -> Result<(), Duplicate> {
        assert!(db.is_empty() && db.capture.is_none() && db.tables.len() == self.layout.tables());
        let mut built = self.bulk.build()?.into_iter();
        while let Some(index) = built.as_slice().first().map(|first| first.table) {
            let count = built.as_slice().iter().take_while(|it| it.table == index).count();
            let new = Table::assemble(built.by_ref().take(count));
            db.len += new.len();
            db.change_table(index, |table| *table = new);
        }
        (db.deadlines, db.volatile_values) = (self.deadlines, self.volatile_values);
        Ok(())
    }
}

/// Whether a key outlives an edit of its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    Yes,
    No,
}
