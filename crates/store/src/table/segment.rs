//! A few hundred records, packed end to end in one allocation.
//!
//! Packing saves an allocation, its rounding and a pointer for each key, and lets a snapshot copy
//! a segment in one go. The price is that a record which changes size leaves a gap. Gaps are closed
//! when the arena fills or falls half empty, at a cost proportional to the writes that made them.

use std::mem;

use super::index::{Cell, Index};
use super::record::{self, Draft, Field, MAX_INLINE, Meta, Record};
use crate::allocation::whole_step;
use crate::key::Hash;
use crate::prefetch::prefetch;
use crate::value::SHARE_FROM;
use crate::{Access, Body, Content, Kind, Object, Structure, Time};

/// Past either bound a segment is split. They keep each rebuild to a few microseconds, and offsets
/// well within 16 bits.
const MAX_RECORDS: usize = 256;
const MAX_BYTES: usize = 16 * 1024;

/// Exactly one cache line.
#[derive(Clone, Debug)]
#[repr(align(64))]
pub(crate) struct Segment {
    index: Index,
    arena: Box<[u8]>,
    objects: Box<[Object]>,
    /// No record's deadline is earlier. Removals leave it too early, until the next sweep.
    next_deadline: Time,
    len: u16,
    /// Where the next record goes.
    arena_end: u16,
    /// The bytes before `arena_end` that are not gaps.
    live_bytes: u16,
}

/// Where a record is. Good until the segment next changes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spot {
    cell: Cell,
    offset: u16,
}

impl Default for Segment {
    fn default() -> Segment {
        Segment::with_capacity(0, 0)
    }
}

impl Segment {
    fn with_capacity(records: usize, bytes: usize) -> Segment {
        Segment {
            index: Index::with_capacity(records),
            arena: new_arena(bytes),
            objects: Box::default(),
            next_deadline: Time::NEVER,
            len: 0,
            arena_end: 0,
            live_bytes: 0,
        }
    }

    /// An empty segment for records of these sizes, unless they are too much for one.
    pub(super) fn with_room_for(sizes: impl ExactSizeIterator<Item = usize>) -> Option<Segment> {
        let records = Some(sizes.len()).filter(|&records| records <= MAX_RECORDS)?;
        let bytes = Some(sizes.sum()).filter(|&bytes| bytes <= MAX_BYTES)?;
        Some(Segment::with_capacity(roomy(records), bytes))
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len.into()
    }

    pub(crate) fn memory_usage(&self) -> usize {
        let objects = self.objects.iter().map(|object| size_of::<Object>() + object.memory_usage());
        size_of::<Segment>() + self.index.memory_usage() + self.arena.len() + objects.sum::<usize>()
    }

    #[inline]
    pub(crate) fn is_overfull(&self) -> bool {
        self.len() > MAX_RECORDS || usize::from(self.live_bytes) > MAX_BYTES
    }

    /// Whether two such segments would make one that is at most half full.
    #[inline]
    pub(super) fn is_sparse(&self) -> bool {
        self.len() <= MAX_RECORDS / 4 && usize::from(self.live_bytes) <= MAX_BYTES / 4
    }

    #[inline]
    pub(super) fn next_deadline(&self) -> Time {
        self.next_deadline
    }

    #[inline(always)]
    pub(crate) fn find(&self, hash: Hash, key: &[u8]) -> Option<(Spot, Record<'_>)> {
        self.index.find(
            hash,
            #[inline(always)]
            |cell, offset| {
                let record = self.at(offset);
                (record.key() == key).then_some((Spot { cell, offset }, record))
            },
        )
    }

    #[inline(always)]
    pub(crate) fn record(&self, spot: Spot) -> Record<'_> {
        self.at(spot.offset)
    }

    #[inline]
    pub(crate) fn records(&self) -> impl Iterator<Item = Record<'_>> + Clone {
        self.index.offsets().map(|offset| self.at(offset))
    }

    /// The few records, or by chance none, that share a bucket with `hash`.
    pub(crate) fn neighbours(&self, hash: Hash) -> impl Iterator<Item = Record<'_>> {
        self.index.neighbours(hash).map(|offset| self.at(offset))
    }

    /// Most records straddle two cache lines, with their stamps in the second.
    pub(crate) fn prefetch_neighbours(&self, hash: Hash) {
        for offset in self.index.neighbours(hash).map(usize::from) {
            prefetch(self.arena.as_ptr().wrapping_add(offset));
            prefetch(self.arena.as_ptr().wrapping_add(offset + 63));
        }
    }

    pub(super) fn random(&self, rng: &mut fastrand::Rng) -> Option<Record<'_>> {
        (self.len > 0).then(|| self.at(self.index.random_offset(rng)))
    }

    /// Stores a record, in place of the one at `old` if the key has one. Returns the old value's
    /// object, if it had one.
    #[inline(always)]
    pub(crate) fn put(
        &mut self,
        hash: Hash,
        key: &[u8],
        old: Option<Spot>,
        meta: Meta,
        content: Content<'_>,
    ) -> Option<Object> {
        self.next_deadline = self.next_deadline.min(meta.deadline.unwrap_or(Time::NEVER));
        match content {
            Content::Bytes(bytes) if bytes.len() <= MAX_INLINE => {
                self.put_inline(hash, key, old, meta, bytes)
            }
            Content::Bytes(bytes) => {
                self.put_object(hash, key, old, meta, Object::Bytes(bytes.to_vec()))
            }
            Content::Object(object) => match object.body() {
                Body::Bytes(bytes) if bytes.len() <= MAX_INLINE => {
                    self.put_inline(hash, key, old, meta, bytes)
                }
                _ => self.put_object(hash, key, old, meta, object),
            },
        }
    }

    /// Moves in the record at the start of `bytes`, whose key must be new, and takes its value out
    /// of `objects` if it is there.
    #[inline(always)]
    pub(super) fn adopt(&mut self, hash: Hash, bytes: &[u8], objects: &mut [Object]) {
        let object = Record::new(bytes, objects).value_object();
        let object = object.map(|index| mem::take(&mut objects[index]));
        let record = Record::new(bytes, objects);
        if object.is_none() && record.key_object().is_none() {
            self.next_deadline = self.next_deadline.min(record.deadline().unwrap_or(Time::NEVER));
            return self.allot(hash, record.size()).copy_from_slice(&bytes[..record.size()]);
        }
        let content = object.map_or_else(|| Content::Bytes(record.body().bytes()), Content::Object);
        self.put(hash, record.key(), None, record.meta(), content);
    }

    /// Replaces the bytes of a value and nothing else, if nothing else differs.
    #[inline(always)]
    pub(crate) fn patch(
        &mut self,
        spot: Spot,
        kind: Kind,
        value: &[u8],
        deadline: Option<Time>,
        access: Access,
    ) -> bool {
        let old = self.record(spot);
        if old.kind() != kind || old.deadline() != deadline {
            return false;
        }
        match (old.inline_len(), old.value_object()) {
            (Some(len), _) if len == value.len() => {
                record::set_value(&mut self.arena[spot.offset.into()..], value);
            }
            (_, Some(index)) => match &mut self.objects[index] {
                Object::Bytes(bytes) if bytes.len() == value.len() => bytes.copy_from_slice(value),
                _ => return false,
            },
            _ => return false,
        }
        self.set_access(spot, access);
        true
    }

    /// Removes a record. Returns its value's object, if it had one.
    pub(crate) fn remove(&mut self, hash: Hash, spot: Spot) -> Option<Object> {
        let object = self.unlink(hash, spot);
        if self.len == 0 {
            *self = Segment::default();
        } else if 4 * self.len() < self.index.capacity() && self.index.capacity() > 16 {
            *self = Segment::merge(mem::take(self), Segment::default());
        } else if 2 * usize::from(self.live_bytes) < self.arena.len() && self.arena.len() > 256 {
            self.repack(usize::from(self.live_bytes) * 5 / 4);
        }
        object
    }

    /// A value to edit: its own object, or else `scratch`, filled with its bytes.
    #[inline(always)]
    pub(crate) fn lend<'a>(&'a mut self, spot: Spot, scratch: &'a mut Object) -> &'a mut Object {
        if let Some(index) = self.record(spot).value_object() {
            return &mut self.objects[index];
        }
        let bytes = scratch.bytes_mut();
        bytes.clear();
        bytes.extend_from_slice(self.record(spot).body().bytes());
        scratch
    }

    /// Accepts the value that was lent, if the record can stay as it is around it.
    #[inline(always)]
    pub(crate) fn take_back(&mut self, spot: Spot, scratch: &Object) -> bool {
        let record = self.record(spot);
        match (record.object(), scratch) {
            (Some(Object::Bytes(bytes)), _) => bytes.len() > MAX_INLINE && bytes.len() < SHARE_FROM,
            (Some(object), _) => object.next_deadline() >= self.next_deadline,
            (None, Object::Bytes(bytes)) if record.inline_len() == Some(bytes.len()) => {
                record::set_value(&mut self.arena[spot.offset.into()..], bytes);
                true
            }
            (None, _) => false,
        }
    }

    /// For changes that alter nothing that can be seen of it.
    pub(crate) fn structure_mut(&mut self, spot: Spot) -> Option<&mut dyn Structure> {
        let index = self.record(spot).value_object()?;
        match &mut self.objects[index] {
            Object::Structure(structure) => Some(&mut **structure),
            _ => None,
        }
    }

    /// Takes the value's object, if it has one. The record must be put back or removed next.
    #[inline]
    pub(crate) fn take_object(&mut self, spot: Spot) -> Option<Object> {
        let index = self.record(spot).value_object()?;
        Some(mem::replace(&mut self.objects[index], Object::empty()))
    }

    #[inline(always)]
    pub(crate) fn set_access(&mut self, spot: Spot, access: Access) {
        record::set_access(&mut self.arena[spot.offset.into()..], access);
    }

    pub(crate) fn restamp(&mut self, restamp: impl Fn(Access) -> Access) {
        for offset in self.index.offsets() {
            if let Some(access) = self.at(offset).access() {
                record::set_access(&mut self.arena[offset.into()..], restamp(access));
            }
        }
    }

    /// Moves to new memory, with no room to spare. Returns the old, which is only fit to be
    /// dropped.
    pub(crate) fn relocate(&mut self) -> impl Send + use<> {
        let copy = |object: &mut Object| object.small_copy().unwrap_or_else(|| mem::take(object));
        let objects = self.objects.iter_mut().map(copy).collect();
        let objects = mem::replace(&mut self.objects, objects);
        (objects, self.repack(self.live_bytes.into()), self.reindex(roomy(self.len())))
    }

    /// Moves to a smaller arena, if one would do and would not be outgrown again at once.
    pub(crate) fn trim(&mut self) {
        if whole_step(usize::from(self.live_bytes) * 17 / 16) < self.arena.len() {
            self.repack(self.live_bytes.into());
        }
    }

    /// Forgets the deadlines of records that have been removed.
    pub(crate) fn review_deadline(&mut self) {
        self.next_deadline = self.records().map(Record::next_deadline).min().unwrap_or(Time::NEVER);
    }

    pub(crate) fn clear_captured(&mut self) {
        for offset in self.index.offsets() {
            record::clear_captured(&mut self.arena[offset.into()..]);
        }
    }

    /// Returns the keys that are past their deadline, or have an element that is, earliest first.
    /// It stops tracking those deadlines: the caller must remove or edit each key.
    pub(super) fn sweep(&mut self, now: Time) -> Vec<Vec<u8>> {
        let (mut due, mut next_deadline) = (Vec::new(), Time::NEVER);
        for record in self.records() {
            let deadline = record.next_deadline();
            if deadline.has_passed(now) {
                due.push((deadline, record.key()));
            } else {
                next_deadline = next_deadline.min(deadline);
            }
        }
        due.sort_unstable_by_key(|&(deadline, _)| deadline);
        let keys = due.into_iter().map(|(_, key)| key.to_vec()).collect();
        self.next_deadline = next_deadline;
        keys
    }

    /// Divides the records into those before `position` and the rest.
    pub(super) fn split(self, position: u32) -> [Segment; 2] {
        let (records, bytes) = (self.len() * 3 / 4, usize::from(self.live_bytes) / 2);
        let mut halves = [(); 2].map(|()| Segment::with_capacity(records, bytes));
        self.drain_into(&mut halves, |hash| usize::from(hash.position() >= position));
        halves
    }

    pub(super) fn merge(first: Segment, second: Segment) -> Segment {
        let (records, bytes) = (first.len() + second.len(), first.live_bytes + second.live_bytes);
        let mut merged = [Segment::with_capacity(records * 3 / 2, bytes.into())];
        first.drain_into(&mut merged, |_| 0);
        second.drain_into(&mut merged, |_| 0);
        let [merged] = merged;
        merged
    }

    /// Where a search for `hash` starts.
    #[inline]
    pub(crate) fn bucket_address(&self, hash: Hash) -> *const u8 {
        self.index.home(hash)
    }

    /// Where [`Segment::likely_record`] is, without reading it.
    #[inline(always)]
    pub(crate) fn likely_address(&self, hash: Hash) -> Option<*const u8> {
        self.index.find(hash, |_, offset| Some(self.arena.as_ptr().wrapping_add(offset.into())))
    }

    /// The first record that may have this hash, without comparing keys.
    #[inline]
    pub(crate) fn likely_record(&self, hash: Hash) -> Option<Record<'_>> {
        self.index.find(hash, |_, offset| Some(self.at(offset)))
    }

    #[inline]
    pub(crate) fn has_objects(&self) -> bool {
        !self.objects.is_empty()
    }

    #[inline(always)]
    fn at(&self, offset: u16) -> Record<'_> {
        Record::new(&self.arena[offset.into()..], &self.objects)
    }

    #[inline(always)]
    fn put_inline(
        &mut self,
        hash: Hash,
        key: &[u8],
        old: Option<Spot>,
        meta: Meta,
        value: &[u8],
    ) -> Option<Object> {
        let value = Field::Inline(value);
        let displaced = match old {
            Some(spot) if self.record(spot).value_object().is_some() => self.unlink(hash, spot),
            Some(spot) if self.overwrite(spot, key, meta, value) => return None,
            Some(spot) => self.unlink(hash, spot),
            None => None,
        };
        self.append(hash, key, meta, value);
        displaced
    }

    fn put_object(
        &mut self,
        hash: Hash,
        key: &[u8],
        old: Option<Spot>,
        meta: Meta,
        object: Object,
    ) -> Option<Object> {
        self.next_deadline = self.next_deadline.min(object.next_deadline());
        if let Some(spot) = old
            && let Some(index) = self.record(spot).value_object()
            && self.overwrite(spot, key, meta, Field::object(index))
        {
            return Some(mem::replace(&mut self.objects[index], object.settled()));
        }
        let displaced = old.and_then(|spot| self.unlink(hash, spot));
        let value = self.add_object(object);
        self.append(hash, key, meta, value);
        displaced
    }

    /// Rewrites a record where it lies, if its size stays the same.
    #[inline(always)]
    fn overwrite(&mut self, spot: Spot, key: &[u8], meta: Meta, value: Field<'_>) -> bool {
        let old = self.record(spot);
        let draft =
            Draft { key: old.key_object().map_or(Field::Inline(key), Field::object), value, meta };
        let fits = draft.size() == old.size();
        if fits {
            draft.write_around_key(&mut self.arena[spot.offset.into()..]);
        }
        fits
    }

    fn append(&mut self, hash: Hash, key: &[u8], meta: Meta, value: Field<'_>) {
        let key = match key.len() {
            ..=MAX_INLINE => Field::Inline(key),
            _ => self.add_object(Object::Bytes(key.to_vec())),
        };
        let draft = Draft { key, value, meta };
        draft.write(self.allot(hash, draft.size()));
    }

    /// Enters a new record in the index, and returns its place, which must be filled at once.
    #[inline(always)]
    fn allot(&mut self, hash: Hash, size: usize) -> &mut [u8] {
        if usize::from(self.arena_end) + size > self.arena.len() {
            let needed = usize::from(self.live_bytes) + size;
            // Where gaps are being made, leave room for more before the next repacking.
            self.repack(if self.live_bytes < self.arena_end { needed * 5 / 4 } else { needed });
        }
        if self.len() == self.index.capacity() {
            self.reindex(self.len() * 3 / 2 + 1);
        }
        let start = self.arena_end;
        self.index.insert(hash, start);
        self.arena_end = start.checked_add(size as u16).expect("segments split in time");
        self.live_bytes += size as u16;
        self.len += 1;
        &mut self.arena[start.into()..self.arena_end.into()]
    }

    /// Takes a record out and leaves a gap. Returns its value's object, if it had one.
    fn unlink(&mut self, hash: Hash, spot: Spot) -> Option<Object> {
        let record = self.record(spot);
        let (size, key, value) = (record.size() as u16, record.key_object(), record.value_object());
        self.index.remove(hash, spot.cell);
        self.len -= 1;
        self.live_bytes -= size;
        if spot.offset + size == self.arena_end {
            self.arena_end = spot.offset;
        }
        if let Some(index) = key {
            self.objects[index] = Object::Vacant;
        }
        value.map(|index| mem::take(&mut self.objects[index]))
    }

    fn add_object(&mut self, object: Object) -> Field<'static> {
        let vacant = self.objects.iter().rposition(|object| matches!(object, Object::Vacant));
        let index = vacant.unwrap_or_else(|| {
            let mut objects = Vec::from(mem::take(&mut self.objects));
            objects.resize(objects.len() * 5 / 4 + 1, Object::Vacant);
            self.objects = objects.into();
            self.objects.len() - 1
        });
        self.objects[index] = object.settled();
        Field::object(index)
    }

    /// Moves the records to a new arena of at least `capacity` bytes, with no gaps between them.
    /// Returns the old one.
    fn repack(&mut self, capacity: usize) -> Box<[u8]> {
        let old = mem::replace(&mut self.arena, new_arena(capacity));
        if self.live_bytes == self.arena_end {
            let end = self.arena_end.into();
            self.arena[..end].copy_from_slice(&old[..end]);
            return old;
        }
        let mut end = 0;
        self.index.relocate(|offset| {
            let record = &old[offset.into()..];
            let (start, size) = (end, Record::new(record, &[]).size());
            end += size;
            self.arena[start..end].copy_from_slice(&record[..size]);
            start as u16
        });
        self.arena_end = end as u16;
        old
    }

    /// Returns the old index.
    fn reindex(&mut self, capacity: usize) -> Index {
        let old = mem::replace(&mut self.index, Index::with_capacity(capacity));
        for offset in old.offsets() {
            let hash = Hash::of(self.at(offset).key());
            self.index.insert(hash, offset);
        }
        old
    }

    fn drain_into(mut self, targets: &mut [Segment], choose: impl Fn(Hash) -> usize) {
        for offset in self.index.offsets() {
            let hash = Hash::of(self.at(offset).key());
            targets[choose(hash)].adopt(hash, &self.arena[offset.into()..], &mut self.objects);
        }
    }
}

/// Searches are longer in an index that is at its capacity.
fn roomy(records: usize) -> usize {
    records + records / 8
}

fn new_arena(least: usize) -> Box<[u8]> {
    vec![0; whole_step(least)].into()
}
