//! Builds tables from many records at once.
//!
//! Inserting in a hash's order misses the cache for each record, and moves it again whenever its
//! segment grows or splits. So records are first dealt onto a few hundred heaps, each small enough
//! for the cache. Then each heap is cut into segments of their final size, and freed, so that the
//! next one's segments reuse its memory. Nothing depends on the order of arrival, nor on a promised
//! count.

use super::record::{Draft, Field, MAX_INLINE};
use super::{Extent, Meta, Record, Segment};
use crate::prefetch::prefetch;
use crate::{Body, Content, Hash, Key, Layout, Object};

const MAX_HEAPS: usize = 256;
/// Enough for several segments, so that heaps do not divide a table further than it would itself.
const LEAST_PER_HEAP: usize = 2048;
/// Keeps the offsets within a page, and the indexes of its objects, to 16 bits.
const PAGE: usize = 64 * 1024;
const FIRST_PAGE: usize = 4096;

/// The key that came twice.
#[derive(Debug)]
pub struct Duplicate(pub Vec<u8>);

#[derive(Debug)]
pub(crate) struct Bulk {
    layout: Layout,
    /// A power of two of them. Each has a range of positions, or some of the slots.
    heaps: Vec<Heap>,
    len: usize,
}

/// One segment of one of the tables.
pub(crate) struct Built {
    pub(crate) table: usize,
    pub(super) extent: Extent,
    pub(super) segment: Segment,
}

#[derive(Debug, Default)]
struct Heap {
    full: Vec<Page>,
    open: Page,
}

/// Records end to end, as in a segment, with no index.
#[derive(Debug, Default)]
struct Page {
    bytes: Vec<u8>,
    objects: Vec<Object>,
}

/// Where a record lies, and where it is to go.
#[derive(Clone, Copy)]
struct Item {
    hash: Hash,
    page: u32,
    offset: u16,
    size: u16,
}

impl Bulk {
    /// A wrong guess at the number of records costs only time.
    pub(crate) fn new(layout: Layout, expected: usize) -> Bulk {
        let mut heaps: Vec<_> = (0..heaps_for(expected)).map(|_| Heap::default()).collect();
        // Most collections are small, and growing their one page would be much of the work.
        heaps[0].open.bytes.reserve(FIRST_PAGE);
        Bulk { layout, heaps, len: 0 }
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, key: Key<'_>, meta: Meta, content: Content<'_>) {
        let index = match self.layout {
            Layout::Whole => (u64::from(key.hash.position()) * self.heaps.len() as u64) >> 32,
            // A node has runs of slots, which their low bits spread evenly.
            Layout::BySlot => (key.hash.table() & (self.heaps.len() - 1)) as u64,
        };
        self.heaps[index as usize].page_with_room().add(key.bytes, meta, content);
        self.len += 1;
    }

    /// The segments of each table come together. A table with no records may have none.
    pub(crate) fn build(self) -> Result<Vec<Built>, Duplicate> {
        let Bulk { layout, mut heaps, len } = self;
        let rounds = heaps_for(len).min(heaps.len());
        let (per_round, mut built, mut items) = (heaps.len() / rounds, Vec::new(), Vec::new());
        for (round, heaps) in heaps.chunks_mut(per_round).enumerate() {
            let heaps = heaps.iter_mut().map(std::mem::take);
            let mut pages: Vec<_> =
                heaps.flat_map(|heap| heap.full.into_iter().chain([heap.open])).collect();
            items.clear();
            pages.iter().zip(0..).for_each(|(page, index)| page.list(index, layout, &mut items));
            if layout == Layout::Whole {
                cut(0, Extent::nth(round, rounds), &mut items, &mut pages, &mut built)?;
                continue;
            }
            items.sort_unstable_by_key(|item| item.hash.table());
            for items in items.chunk_by_mut(|a, b| a.hash.table() == b.hash.table()) {
                cut(items[0].hash.table(), Extent::ALL, items, &mut pages, &mut built)?;
            }
        }
        Ok(built)
    }
}

fn heaps_for(records: usize) -> usize {
    1 << (records / LEAST_PER_HEAP).clamp(1, MAX_HEAPS).ilog2()
}

/// Makes the segments that cover `extent`, halving it until they fit.
fn cut(
    table: usize,
    extent: Extent,
    items: &mut [Item],
    pages: &mut [Page],
    built: &mut Vec<Built>,
) -> Result<(), Duplicate> {
    let fitting = Segment::with_room_for(items.iter().map(|item| item.size.into()));
    // No number of halvings parts the copies of one key.
    let Some(mut segment) = fitting.or_else(|| (extent.width() == 1).then(Segment::default)) else {
        let [lower, upper] = extent.halves();
        let (below, above) = partition(items, upper.start);
        cut(table, lower, below, pages, built)?;
        return cut(table, upper, above, pages, built);
    };
    for &Item { hash, page, offset, .. } in &*items {
        let Page { bytes, objects } = &mut pages[page as usize];
        let bytes = &bytes[offset.into()..];
        let key = Record::new(bytes, objects).key();
        if segment.find(hash, key).is_some() {
            return Err(Duplicate(key.to_vec()));
        }
        segment.adopt(hash, bytes, objects);
    }
    built.push(Built { table, extent, segment });
    Ok(())
}

/// Those before `position`, and the rest. It does not branch, since no guess would be right.
fn partition(items: &mut [Item], position: u32) -> (&mut [Item], &mut [Item]) {
    let mut below = 0;
    for at in 0..items.len() {
        let is_below = items[at].hash.position() < position;
        items.swap(below, at);
        below += usize::from(is_below);
    }
    items.split_at_mut(below)
}

impl Heap {
    #[inline(always)]
    fn page_with_room(&mut self) -> &mut Page {
        if self.open.bytes.len() + Draft::MAX_SIZE > PAGE {
            let next = Page { bytes: Vec::with_capacity(PAGE), objects: Vec::new() };
            self.full.push(std::mem::replace(&mut self.open, next));
        }
        &mut self.open
    }
}

impl Page {
    #[inline(always)]
    fn add(&mut self, key: &[u8], meta: Meta, content: Content<'_>) {
        match content {
            Content::Bytes(bytes) => {
                let value = self.field(bytes);
                self.write(key, value, meta);
            }
            Content::Object(object) => match object.body() {
                Body::Bytes(bytes) if bytes.len() <= MAX_INLINE => {
                    self.write(key, Field::Inline(bytes), meta);
                }
                _ => {
                    let value = self.keep(object);
                    self.write(key, value, meta);
                }
            },
        }
    }

    #[inline(always)]
    fn write(&mut self, key: &[u8], value: Field<'_>, meta: Meta) {
        let (draft, start) = (Draft { key: self.field(key), value, meta }, self.bytes.len());
        self.bytes.resize(start + draft.size(), 0);
        draft.write(&mut self.bytes[start..]);
        // The processor does not follow this many streams of writes by itself.
        for ahead in [64, 128] {
            prefetch(self.bytes.as_ptr().wrapping_add(self.bytes.len() + ahead));
        }
    }

    #[inline(always)]
    fn field<'a>(&mut self, bytes: &'a [u8]) -> Field<'a> {
        match bytes.len() {
            ..=MAX_INLINE => Field::Inline(bytes),
            _ => self.keep(Object::Bytes(bytes.to_vec())),
        }
    }

    fn keep(&mut self, object: Object) -> Field<'static> {
        self.objects.push(object);
        Field::object(self.objects.len() - 1)
    }

    fn list(&self, page: u32, layout: Layout, items: &mut Vec<Item>) {
        let mut offset = 0;
        while offset < self.bytes.len() {
            // Each record's place depends on the one before, so the processor cannot look ahead.
            prefetch(self.bytes.as_ptr().wrapping_add(offset + 2048));
            let record = Record::new(&self.bytes[offset..], &self.objects);
            let (hash, size) = (layout.key(record.key()).hash, record.size());
            items.push(Item { hash, page, offset: offset as u16, size: size as u16 });
            offset += size;
        }
    }
}
