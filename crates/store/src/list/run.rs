//! Elements laid end to end, to be walked in either direction.
//!
//! Each lies between two copies of its length: seven bits to a byte, with the low bits outermost.
//! An element of up to 127 bytes thus costs two more.

use std::ops::Range;

use super::End;

/// Whole elements, and how many.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Run<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) len: usize,
}

impl<'a> Run<'a> {
    /// Where the element at `index` begins, found from the nearer end. `index` may be the length.
    #[inline]
    pub(super) fn offset(self, index: usize) -> usize {
        let mut rest = self;
        if index <= self.len / 2 {
            (0..index).for_each(|_| _ = rest.next());
            self.bytes.len() - rest.bytes.len()
        } else {
            (index..self.len).for_each(|_| _ = rest.next_back());
            rest.bytes.len()
        }
    }

    /// The bytes of `count` elements from `index` on.
    pub(super) fn span(self, index: usize, count: usize) -> Range<usize> {
        let rest = self.starting_at(index);
        let start = self.bytes.len() - rest.bytes.len();
        start..start + rest.offset(count)
    }

    #[inline]
    pub(super) fn starting_at(self, index: usize) -> Run<'a> {
        Run { bytes: &self.bytes[self.offset(index)..], len: self.len - index }
    }

    #[inline(always)]
    pub(super) fn next_at(&mut self, end: End) -> Option<&'a [u8]> {
        match end {
            End::Head => self.next(),
            End::Tail => self.next_back(),
        }
    }

    /// Its bytes without the `most` copies of `element` that are nearest to `end`, and how many
    /// those were. `None` if it has none.
    pub(super) fn without(self, element: &[u8], end: End, most: usize) -> Option<(Vec<u8>, usize)> {
        let (mut rest, mut starts, size) = (self, Vec::new(), size(element));
        while starts.len() < most
            && let Some(candidate) = rest.next_at(end)
        {
            if candidate == element {
                starts.push(match end {
                    End::Head => self.bytes.len() - rest.bytes.len() - size,
                    End::Tail => rest.bytes.len(),
                });
            }
        }
        if starts.is_empty() {
            return None;
        }
        if end == End::Tail {
            starts.reverse();
        }
        let (mut kept, mut from) = (Vec::with_capacity(self.bytes.len() - starts.len() * size), 0);
        for &start in &starts {
            kept.extend_from_slice(&self.bytes[from..start]);
            from = start + size;
        }
        kept.extend_from_slice(&self.bytes[from..]);
        Some((kept, starts.len()))
    }
}

impl<'a> Iterator for Run<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        let (len, width) = match *self.bytes.first()? {
            short @ ..MORE => (usize::from(short), 1),
            _ => read_length(self.bytes.iter()),
        };
        let (element, rest) = self.bytes[width..].split_at(len);
        *self = Run { bytes: &rest[width..], len: self.len - 1 };
        Some(element)
    }
}

impl<'a> DoubleEndedIterator for Run<'a> {
    #[inline(always)]
    fn next_back(&mut self) -> Option<&'a [u8]> {
        let (len, width) = match *self.bytes.last()? {
            short @ ..MORE => (usize::from(short), 1),
            _ => read_length(self.bytes.iter().rev()),
        };
        let (rest, last) = self.bytes.split_at(self.bytes.len() - len - 2 * width);
        *self = Run { bytes: rest, len: self.len - 1 };
        Some(&last[width..width + len])
    }
}

/// Set in each byte of a length but its last.
const MORE: u8 = 0x80;

/// A length, and how many bytes it took.
#[inline]
fn read_length<'a>(bytes: impl Iterator<Item = &'a u8>) -> (usize, usize) {
    let mut len = 0;
    for (index, &byte) in bytes.enumerate() {
        len |= usize::from(byte & !MORE) << (7 * index);
        if byte < MORE {
            return (len, index + 1);
        }
    }
    unreachable!("a run holds whole elements")
}

/// The bytes that an element takes in a run.
#[inline]
pub(super) fn size(element: &[u8]) -> usize {
    element.len() + 2 * (1 + (element.len() | 1).ilog2() as usize / 7)
}

/// Fills `place`, which has the element's [`size`].
#[inline]
pub(super) fn write(place: &mut [u8], element: &[u8]) {
    let width = (place.len() - element.len()) / 2;
    for index in 0..width {
        let bits = (element.len() >> (7 * index)) as u8 & !MORE;
        let byte = if index + 1 < width { bits | MORE } else { bits };
        (place[index], place[place.len() - 1 - index]) = (byte, byte);
    }
    place[width..width + element.len()].copy_from_slice(element);
}

/// Puts an element in place of the bytes of `span`, moving all that follows.
#[inline]
pub(super) fn splice(bytes: &mut Vec<u8>, span: Range<usize>, element: &[u8]) {
    let (old_len, end) = (bytes.len(), span.start + size(element));
    let new_len = end + (old_len - span.end);
    if new_len > bytes.capacity() {
        // Doubling would waste more than most lists ever grow by.
        bytes.reserve_exact(new_len - old_len + old_len / 8);
    }
    if end != span.end {
        bytes.resize(old_len.max(new_len), 0);
        bytes.copy_within(span.end..old_len, end);
        bytes.truncate(new_len);
    }
    write(&mut bytes[span.start..end], element);
}
