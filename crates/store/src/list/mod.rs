//! Lists.
//!
//! A packed list is a two-byte count and a [`Run`] of elements. Work at its head moves all of
//! it, so it stays packed only up to a kilobyte. Beyond that it is [`Chunked`], even while it is
//! within `list-max-listpack-size`, which then bounds each chunk.

mod chunk;
mod chunked;
mod run;
#[cfg(test)]
mod tests;

use chunk::Chunk;
use chunked::Chunked;
use run::Run;

use crate::{Body, Form, FormMut, Object, Packing};

/// The most bytes of elements in a packed list.
const PACKED_SIZE: usize = 1024;
const HEADER: usize = size_of::<u16>();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Head,
    Tail,
}

impl End {
    fn opposite(self) -> End {
        if self == End::Head { End::Tail } else { End::Head }
    }
}

/// A list, to read.
#[derive(Clone, Copy, Debug)]
pub struct ListRef<'a>(Form<'a, Chunked>);

impl<'a> ListRef<'a> {
    #[inline]
    pub fn new(body: Body<'a>) -> ListRef<'a> {
        ListRef(body.form())
    }

    #[inline]
    pub fn len(self) -> usize {
        match self.0 {
            Form::Packed(packed) => unpack(packed).len,
            Form::Large(list) => list.len,
        }
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Whether it is too large for what Redis calls a listpack.
    pub fn has_outgrown_packing(self) -> bool {
        matches!(self.0, Form::Large(list) if list.has_outgrown)
    }

    #[inline]
    pub fn peek(self, end: End) -> Option<&'a [u8]> {
        match self.0 {
            Form::Packed(packed) => unpack(packed).next_at(end),
            Form::Large(list) => list.outermost(end)?.run().next_at(end),
        }
    }

    #[inline]
    pub fn iter(self) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        self.iter_from(0)
    }

    /// The elements from `index` on, which is at most the length.
    #[inline]
    pub fn iter_from(self, index: usize) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        let (first, later) = match self.0 {
            Form::Packed(packed) => (unpack(packed).starting_at(index), Default::default()),
            Form::Large(list) => {
                let (at, index) = list.locate(index);
                (list.chunks[at].run().starting_at(index), list.chunks.range(at + 1..))
            }
        };
        first.chain(later.flat_map(Chunk::run))
    }
}

/// A list, to change. It moves between its forms as it grows and shrinks.
pub struct ListMut<'a> {
    object: &'a mut Object,
    limit: Limit,
}

impl<'a> ListMut<'a> {
    #[inline]
    pub fn new(object: &'a mut Object, packing: &Packing) -> ListMut<'a> {
        ListMut { object, limit: Limit::new(packing.list_size) }
    }

    #[inline]
    pub fn read(&self) -> ListRef<'_> {
        ListRef::new(self.object.body())
    }

    /// Returns the new length.
    #[inline]
    pub fn push(&mut self, end: End, element: &[u8]) -> usize {
        match self.object.form_mut::<Chunked>() {
            FormMut::Packed(packed) => {
                let len = unpack(packed).len;
                let index = if end == End::Head { 0 } else { len };
                if splice_packed(packed, index, 0, element, self.limit) {
                    return len + 1;
                }
                self.enlarge();
                self.push(end, element)
            }
            FormMut::Large(list) => {
                list.push(end, element, self.limit);
                list.has_outgrown |= !self.limit.allows(list.len, list.size);
                list.len
            }
        }
    }

    /// Removes `count` elements, which it has, and shows each to `visit`.
    #[inline]
    pub fn pop(&mut self, end: End, count: usize, mut visit: impl FnMut(&[u8])) {
        self.shorten(end, count, |run, count| {
            (0..count).filter_map(|_| run.next_at(end)).for_each(&mut visit);
        });
    }

    /// Removes `count` elements, which it has, without walking whole chunks.
    #[inline]
    pub fn discard(&mut self, end: End, count: usize) {
        self.shorten(end, count, |run, count| match end {
            End::Head => *run = run.starting_at(count),
            End::Tail => {
                let len = run.len - count;
                *run = Run { bytes: &run.bytes[..run.offset(len)], len };
            }
        });
    }

    /// Replaces an element that exists.
    pub fn set(&mut self, index: usize, element: &[u8]) {
        self.splice(index, 1, element);
    }

    /// Adds an element to a list that is not empty. `index` is at most its length.
    pub fn insert(&mut self, index: usize, element: &[u8]) {
        self.splice(index, 0, element);
    }

    /// Removes the `most` copies of `element` that are nearest to `end`, and counts them.
    pub fn remove(&mut self, element: &[u8], end: End, most: usize) -> usize {
        match self.object.form_mut::<Chunked>() {
            FormMut::Packed(packed) => {
                let run = unpack(packed);
                let Some((kept, removed)) = run.without(element, end, most) else { return 0 };
                let len = run.len - removed;
                packed.truncate(HEADER);
                packed.extend_from_slice(&kept);
                set_len(packed, len);
                removed
            }
            FormMut::Large(list) => {
                let removed = list.remove(element, end, most, self.limit);
                if let Some(packed) = review(list, self.limit) {
                    *self.object = packed;
                }
                removed
            }
        }
    }

    #[inline]
    fn shorten(&mut self, end: End, count: usize, mut take: impl FnMut(&mut Run<'_>, usize)) {
        match self.object.form_mut::<Chunked>() {
            FormMut::Packed(_) if count == 0 => {}
            FormMut::Packed(packed) => {
                let mut rest = unpack(packed);
                take(&mut rest, count);
                let (len, size) = (rest.len, rest.bytes.len());
                if end == End::Head {
                    let start = packed.len() - size;
                    packed.copy_within(start.., HEADER);
                }
                packed.truncate(HEADER + size);
                set_len(packed, len);
            }
            FormMut::Large(list) => {
                list.shorten(end, count, take);
                if let Some(packed) = review(list, self.limit) {
                    *self.object = packed;
                }
            }
        }
    }

    fn splice(&mut self, index: usize, replaced: usize, element: &[u8]) {
        match self.object.form_mut::<Chunked>() {
            FormMut::Packed(packed) => {
                if !splice_packed(packed, index, replaced, element, self.limit) {
                    self.enlarge();
                    self.splice(index, replaced, element);
                }
            }
            FormMut::Large(list) => {
                list.splice(index, replaced, element, self.limit);
                if let Some(packed) = review(list, self.limit) {
                    *self.object = packed;
                }
            }
        }
    }

    #[cold]
    fn enlarge(&mut self) {
        *self.object = Object::large(Chunked::new(unpack(self.object.body().bytes())));
    }
}

/// Notes where a large list now stands, and returns its packed form if it has shrunk enough. The
/// margin keeps a list that hovers at a limit from being converted back and forth.
#[inline]
fn review(list: &mut Chunked, limit: Limit) -> Option<Object> {
    let bound = if list.has_outgrown { limit.halved() } else { limit };
    list.has_outgrown = !bound.allows(list.len, list.size);
    (!list.has_outgrown && list.size <= PACKED_SIZE / 2).then(|| pack(list))
}

#[cold]
fn pack(list: &Chunked) -> Object {
    let mut packed = Vec::with_capacity(HEADER + list.size);
    packed.resize(HEADER, 0);
    list.chunks.iter().for_each(|chunk| packed.extend_from_slice(chunk.run().bytes));
    set_len(&mut packed, list.len);
    Object::Bytes(packed)
}

#[inline]
fn unpack(packed: &[u8]) -> Run<'_> {
    match packed.split_first_chunk() {
        Some((&header, bytes)) => Run { bytes, len: u16::from_le_bytes(header).into() },
        None => Run::default(),
    }
}

#[inline]
fn set_len(packed: &mut Vec<u8>, len: usize) {
    match len {
        0 => packed.clear(),
        _ => packed[..HEADER].copy_from_slice(&(len as u16).to_le_bytes()),
    }
}

/// Puts an element in place of `replaced` others, unless the list could not then stay packed.
#[inline]
fn splice_packed(
    packed: &mut Vec<u8>,
    index: usize,
    replaced: usize,
    element: &[u8],
    limit: Limit,
) -> bool {
    let run = unpack(packed);
    let (span, len) = (run.span(index, replaced), run.len + 1 - replaced);
    let size = run.bytes.len() - span.len() + run::size(element);
    let fits = size <= PACKED_SIZE && len <= limit.len;
    if fits {
        if packed.is_empty() {
            packed.reserve_exact(HEADER + size);
            packed.resize(HEADER, 0);
        }
        run::splice(packed, HEADER + span.start..HEADER + span.end, element);
        set_len(packed, len);
    }
    fits
}

/// What one chunk may hold, unless it is a single element.
#[derive(Clone, Copy, Debug)]
struct Limit {
    len: usize,
    bytes: usize,
}

impl Limit {
    #[inline]
    fn new(list_size: i64) -> Limit {
        match usize::try_from(list_size) {
            Ok(len) => Limit { len: len.max(1), bytes: 8192 },
            Err(_) => Limit { len: usize::MAX, bytes: 2048 << list_size.unsigned_abs().min(5) },
        }
    }

    #[inline]
    fn allows(self, len: usize, bytes: usize) -> bool {
        len <= self.len && bytes <= self.bytes
    }

    #[inline]
    fn halved(self) -> Limit {
        Limit { len: self.len / 2, bytes: self.bytes / 2 }
    }
}
