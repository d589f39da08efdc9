//! A map from bytes to bytes, for the members of large collections.
//!
//! It is the keyspace's own table, with its segments shared: a clone copies only the directory, and
//! a write then copies only the segment that it touches.

use std::sync::Arc;

use arrayvec::ArrayVec;

use crate::table::{Bulk, Holder, Meta, Record, Segment, Table};
use crate::{Bin, Content, Cursor, Hash, Layout, Time};

/// Each entry is a [`Record`]: a member as its key, a value, and perhaps a deadline.
#[derive(Clone, Debug, Default)]
pub struct Dict {
    table: Table<Arc<Segment>>,
    /// The number of entries that have a deadline.
    volatile: usize,
}

impl Dict {
    /// A clone with segments of its own.
    pub(crate) fn unshared(&self) -> Dict {
        let mut copy = self.clone();
        (0..self.table.segments().count()).for_each(|at| _ = copy.table.segment_at_mut(at as u32));
        copy
    }

    /// See [`crate::Structure::relocate`]. Its places are all below 2³².
    pub(crate) fn relocate(&mut self, place: u64, bin: &Bin) -> Option<u64> {
        let position = place as u32;
        let holder = self.table.holder_at_mut(self.table.locate(position).0);
        Arc::get_mut(holder).into_iter().for_each(|segment| bin.discard(segment.relocate()));
        self.table.extent(position).next().map(u64::from)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn has_deadlines(&self) -> bool {
        self.volatile > 0
    }

    #[inline]
    pub fn get(&self, member: &[u8]) -> Option<Record<'_>> {
        let hash = Hash::of(member);
        self.segment(hash).find(hash, member).map(|(_, record)| record)
    }

    #[inline]
    pub(crate) fn segment(&self, hash: Hash) -> &Segment {
        self.table.segment(hash.position())
    }

    /// Returns whether the member is new.
    #[inline]
    pub fn insert(&mut self, member: &[u8], value: &[u8], deadline: Option<Time>) -> bool {
        let (hash, meta) = (Hash::of(member), Meta { deadline, ..Meta::default() });
        self.table.change(hash.position(), |segment| {
            let (old, record) = segment.find(hash, member).unzip();
            self.volatile = self.volatile + usize::from(deadline.is_some()) - volatile(record);
            segment.put(hash, member, old, meta, Content::Bytes(value));
            old.is_none()
        })
    }

    /// Shows `decide` the member's entry, and stores the value and deadline that it returns, if
    /// any.
    #[inline]
    pub fn update<V: AsRef<[u8]>>(
        &mut self,
        member: &[u8],
        decide: impl FnOnce(Option<Record<'_>>) -> Option<(V, Option<Time>)>,
    ) {
        let hash = Hash::of(member);
        let (old, record) = self.segment(hash).find(hash, member).unzip();
        if let Some((value, deadline)) = decide(record) {
            self.volatile = self.volatile + usize::from(deadline.is_some()) - volatile(record);
            let (meta, value) = (Meta { deadline, ..Meta::default() }, value.as_ref());
            self.table.change(hash.position(), |segment| {
                segment.put(hash, member, old, meta, Content::Bytes(value));
            });
        }
    }

    /// Does nothing if the member is missing. A long value is not copied.
    pub fn set_deadline(&mut self, member: &[u8], deadline: Option<Time>) {
        let (hash, meta) = (Hash::of(member), Meta { deadline, ..Meta::default() });
        self.table.change(hash.position(), |segment| {
            let (spot, old) = segment.find(hash, member)?;
            self.volatile = self.volatile + usize::from(deadline.is_some()) - volatile(Some(old));
            let mut inline = ArrayVec::<u8, { u8::MAX as usize }>::new();
            let content = match segment.take_object(spot) {
                Some(object) => Content::Object(object),
                None => {
                    inline.extend(segment.record(spot).body().bytes().iter().copied());
                    Content::Bytes(&inline)
                }
            };
            segment.put(hash, member, Some(spot), meta, content)
        });
    }

    /// Removes any entry, after showing it to `visit`.
    #[inline]
    pub fn pop(&mut self, rng: &mut fastrand::Rng, visit: impl FnOnce(Record<'_>)) {
        let Some(record) = self.table.random(rng) else { return };
        let hash = Hash::of(record.key());
        let found = self.segment(hash).find(hash, record.key());
        let (spot, _) = found.expect("it has just been drawn");
        self.volatile -= volatile(Some(record));
        visit(record);
        self.table.change(hash.position(), |segment| segment.remove(hash, spot));
    }

    /// Returns whether the member was there.
    #[inline]
    pub fn remove(&mut self, member: &[u8]) -> bool {
        let hash = Hash::of(member);
        let Some((spot, old)) = self.segment(hash).find(hash, member) else {
            return false;
        };
        self.volatile -= volatile(Some(old));
        self.table.change(hash.position(), |segment| segment.remove(hash, spot));
        true
    }

    /// In an order that differs from one process to the next.
    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> + Clone {
        self.table.records()
    }

    /// Visits about `count` entries from `cursor` on, and returns the next cursor: 0 at the end.
    pub fn scan<'a>(
        &'a self,
        cursor: u64,
        mut count: usize,
        mut visit: impl FnMut(Record<'a>),
    ) -> u64 {
        let next = self.table.scan(Cursor::from(cursor).position, &mut count, &mut visit);
        next.map_or(0, |position| Cursor { table: 0, position }.into())
    }

    /// Any entry, each about as likely as another.
    pub fn random(&self, rng: &mut fastrand::Rng) -> Option<Record<'_>> {
        self.table.random(rng)
    }

    /// No entry's deadline is earlier.
    pub fn next_deadline(&self) -> Time {
        self.table.next_deadline()
    }

    /// Returns some of the members whose deadlines have passed, which the caller must remove. Call
    /// it until [`Dict::next_deadline`] is in the future.
    pub fn sweep(&mut self, now: Time) -> Vec<Vec<u8>> {
        self.table.sweep(now)
    }

    pub fn memory_usage(&self) -> usize {
        self.table.segments().map(Segment::memory_usage).sum()
    }
}

/// Makes a [`Dict`] several times faster than inserting would.
#[derive(Debug)]
pub(crate) struct DictBuilder {
    bulk: Bulk,
    volatile: usize,
}

impl DictBuilder {
    /// A wrong guess at the number of entries costs only time.
    pub(crate) fn new(expected: usize) -> DictBuilder {
        DictBuilder { bulk: Bulk::new(Layout::Whole, expected), volatile: 0 }
    }

    #[inline]
    pub(crate) fn add(&mut self, member: &[u8], value: &[u8], deadline: Option<Time>) {
        self.volatile += usize::from(deadline.is_some());
        let meta = Meta { deadline, ..Meta::default() };
        self.bulk.add(Layout::Whole.key(member), meta, Content::Bytes(value));
    }

    /// `None` if a member came twice.
    pub(crate) fn build(self) -> Option<Dict> {
        let table = Table::assemble(self.bulk.build().ok()?.into_iter());
        Some(Dict { table, volatile: self.volatile })
    }
}

/// What an entry counts for among those with a deadline.
#[inline(always)]
fn volatile(record: Option<Record<'_>>) -> usize {
    record.is_some_and(|record| record.deadline().is_some()).into()
}

impl Holder for Arc<Segment> {
    fn hold(segment: Segment) -> Self {
        Arc::new(segment)
    }

    #[inline]
    fn get(&self) -> &Segment {
        self
    }

    #[inline]
    fn get_mut(&mut self) -> &mut Segment {
        Arc::make_mut(self)
    }

    fn release(self) -> Segment {
        Arc::unwrap_or_clone(self)
    }
}
