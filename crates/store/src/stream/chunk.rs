//! A run of entries, packed together.
//!
//! The bytes begin with the field names that the entries are expected to have. Each entry is then
//! its id, relative to the chunk's base, and either its values, or its number of fields and its
//! names and values. Numbers and strings are written as in [`Strings`].
//!
//! A table of offsets lists the live entries, so a chunk is searched by halves and read in either
//! direction. Removing an entry removes only its offset: its bytes go when the chunk does.

use std::ops::Range;
use std::sync::Arc;

use super::StreamId;
use crate::prefetch::{LINE, prefetch, prefetch_lines};
use crate::strings::{Strings, encode, split_number, take_string};

/// Set in the offset of an entry that has names of its own.
const OWN_NAMES: u32 = 1 << 31;

/// A clone shares the entries.
#[derive(Clone, Debug)]
pub struct Chunk {
    /// Outside the shared part, so that a search among chunks follows no pointers.
    base: StreamId,
    packed: Arc<Packed>,
}

#[derive(Clone, Debug, Default)]
struct Packed {
    bytes: Vec<u8>,
    offsets: Vec<u32>,
    /// How many entries it has ever been given, and the last of them.
    added: usize,
    last_added: StreamId,
}

impl Chunk {
    /// For entries from `base` on, which are smallest if their fields have these names.
    pub fn new(base: StreamId, names: impl ExactSizeIterator<Item: AsRef<[u8]>>) -> Chunk {
        let mut packed = Packed::default();
        put_number(&mut packed.bytes, names.len() as u64);
        names.for_each(|name| put_string(&mut packed.bytes, name.as_ref()));
        Chunk { base, packed: Arc::new(packed) }
    }

    /// None of its entries has a lower id.
    #[inline]
    pub fn base(&self) -> StreamId {
        self.base
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.packed.offsets.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether another entry's offset would fit in the table.
    pub fn has_room(&self) -> bool {
        self.packed.bytes.len() < OWN_NAMES as usize
    }

    #[inline]
    pub fn names(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        Strings::new(&self.packed.bytes)
    }

    /// Adds an entry that has a value for each of [`Chunk::names`]. Ids must rise.
    #[inline]
    pub fn push_values(&mut self, id: StreamId, values: impl Iterator<Item: AsRef<[u8]>>) {
        let bytes = self.begin_entry(id, 0);
        values.for_each(|value| put_string(bytes, value.as_ref()));
    }

    /// Adds an entry with names of its own. Ids must rise.
    pub fn push_fields<B: AsRef<[u8]>>(
        &mut self,
        id: StreamId,
        fields: impl ExactSizeIterator<Item = (B, B)>,
    ) {
        let bytes = self.begin_entry(id, OWN_NAMES);
        put_number(bytes, fields.len() as u64);
        for (name, value) in fields {
            put_string(bytes, name.as_ref());
            put_string(bytes, value.as_ref());
        }
    }

    #[inline]
    pub fn entries(&self, indexes: Range<usize>) -> impl DoubleEndedIterator<Item = Entry<'_>> {
        self.packed.offsets[indexes].iter().map(|&offset| self.entry_at(offset))
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> Entry<'_> {
        self.entry_at(self.packed.offsets[index])
    }

    /// The index of the entry with this id, or the one that it would have.
    #[inline]
    pub(super) fn search(&self, id: StreamId) -> Result<usize, usize> {
        self.packed.offsets.binary_search_by_key(&id, |&offset| self.entry_at(offset).id)
    }

    pub(super) fn remove(&mut self, indexes: Range<usize>) {
        Arc::make_mut(&mut self.packed).offsets.drain(indexes);
    }

    /// How many entries and bytes it has taken, those since removed included.
    #[inline]
    pub(super) fn used(&self) -> (usize, usize) {
        (self.packed.added, self.packed.bytes.len())
    }

    #[inline]
    pub(super) fn last_added(&self) -> StreamId {
        self.packed.last_added
    }

    pub(super) fn reserve(&mut self, entries: usize, bytes: usize) {
        let packed = Arc::make_mut(&mut self.packed);
        packed.offsets.reserve_exact(entries);
        packed.bytes.reserve_exact(bytes);
    }

    /// Gives back spare memory, once no more entries are to come.
    pub(super) fn seal(&mut self) {
        if let Some(packed) = Arc::get_mut(&mut self.packed) {
            packed.bytes.shrink_to_fit();
            packed.offsets.shrink_to_fit();
        }
    }

    #[inline]
    pub(super) fn prefetch(&self, link: usize) {
        match link {
            0 => prefetch(self),
            1 => prefetch_lines(Arc::as_ptr(&self.packed).cast(), 2),
            _ => {
                let Packed { bytes, offsets, .. } = &*self.packed;
                prefetch(offsets.as_ptr_range().end);
                prefetch(bytes.as_ptr());
                prefetch_lines(bytes.as_ptr_range().end.wrapping_sub(2 * LINE), 4);
            }
        }
    }

    pub(super) fn memory_usage(&self) -> usize {
        let Packed { bytes, offsets, .. } = &*self.packed;
        size_of::<Packed>() + bytes.capacity() + offsets.capacity() * size_of::<u32>()
    }

    #[inline]
    fn begin_entry(&mut self, id: StreamId, mark: u32) -> &mut Vec<u8> {
        assert!(self.has_room(), "the chunk is full");
        let (base, packed) = (self.base, Arc::make_mut(&mut self.packed));
        packed.offsets.push(packed.bytes.len() as u32 | mark);
        (packed.added, packed.last_added) = (packed.added + 1, id);
        put_number(&mut packed.bytes, id.ms - base.ms);
        put_number(&mut packed.bytes, if id.ms == base.ms { id.seq - base.seq } else { id.seq });
        &mut packed.bytes
    }

    #[inline]
    fn entry_at(&self, offset: u32) -> Entry<'_> {
        let (base, chunk) = (self.base, &self.packed.bytes[..]);
        let mut rest = &chunk[(offset & !OWN_NAMES) as usize..];
        let (ms, seq) = (take_number(&mut rest), take_number(&mut rest));
        let id = StreamId { ms: base.ms + ms, seq: if ms == 0 { base.seq + seq } else { seq } };
        Entry { id, names: (offset & OWN_NAMES == 0).then_some(chunk), rest }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub id: StreamId,
    /// The start of its chunk, unless it has names of its own.
    names: Option<&'a [u8]>,
    /// What follows its id.
    rest: &'a [u8],
}

impl<'a> Entry<'a> {
    /// Whether its fields are named by [`Chunk::names`].
    pub fn has_chunk_names(self) -> bool {
        self.names.is_some()
    }

    #[inline]
    pub fn fields(self) -> Fields<'a> {
        let Entry { mut names, mut rest, .. } = self;
        Fields { left: take_number(names.as_mut().unwrap_or(&mut rest)) as usize, names, rest }
    }
}

/// The names and values of an entry.
#[derive(Clone, Debug)]
pub struct Fields<'a> {
    left: usize,
    /// Where the names are, if not among the values.
    names: Option<&'a [u8]>,
    rest: &'a [u8],
}

impl<'a> Iterator for Fields<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let name = take_string(self.names.as_mut().unwrap_or(&mut self.rest));
        Some((name, take_string(&mut self.rest)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Fields<'_> {}

// The halves of an id are written as lengths are.
const _: () = assert!(usize::BITS == u64::BITS);

#[inline]
fn put_number(out: &mut Vec<u8>, number: u64) {
    out.extend(encode(number as usize));
}

#[inline]
fn put_string(out: &mut Vec<u8>, string: &[u8]) {
    put_number(out, string.len() as u64);
    out.extend_from_slice(string);
}

#[inline(always)]
fn take_number(bytes: &mut &[u8]) -> u64 {
    let (number, rest) = split_number(bytes);
    *bytes = rest;
    number as u64
}
