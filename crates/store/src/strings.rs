//! Strings laid end to end: the packed form of hashes, and of sets that are not all integers.
//!
//! ```text
//! count | length | bytes | length | bytes | ...
//! ```
//!
//! The numbers take seven bits to a byte, lowest first. No strings take no bytes, so the first byte
//! is never zero.

use std::ops::Range;

use arrayvec::ArrayVec;

use crate::allocation::whole_step;

/// Packed bytes that fit in this much move into their record, so spare room costs nothing.
const LEAST_CAPACITY: usize = 256;

/// The strings that are yet to be read.
#[derive(Clone, Debug)]
pub(crate) struct Strings<'a> {
    rest: &'a [u8],
    count: usize,
}

impl<'a> Strings<'a> {
    #[inline]
    pub(crate) fn new(packed: &'a [u8]) -> Strings<'a> {
        let (count, rest) = if packed.is_empty() { (0, packed) } else { split_number(packed) };
        Strings { rest, count }
    }

    /// The string that has this index, and its place.
    pub(crate) fn at(packed: &'a [u8], index: usize) -> (&'a [u8], Range<usize>) {
        let mut rest = Strings::new(packed).rest;
        (0..index).for_each(|_| _ = take_string(&mut rest));
        let start = packed.len() - rest.len();
        (take_string(&mut rest), start..packed.len() - rest.len())
    }

    /// The first of the groups of `N` strings that starts with `name`.
    #[inline]
    pub(crate) fn find<const N: usize>(packed: &'a [u8], name: &[u8]) -> Option<Group<'a>> {
        let mut rest = Strings::new(packed).rest;
        while !rest.is_empty() {
            let start = packed.len() - rest.len();
            let (first, mut last_start) = (take_string(&mut rest), start);
            let mut last = first;
            for _ in 1..N {
                last_start = packed.len() - rest.len();
                last = take_string(&mut rest);
            }
            // Names often differ only at their end, which saves a call to compare them.
            if first.len() == name.len() && first.last() == name.last() && first == name {
                let end = packed.len() - rest.len();
                return Some(Group { place: start..end, last_place: last_start..end, last });
            }
        }
        None
    }
}

impl<'a> Iterator for Strings<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.count = self.count.checked_sub(1)?;
        Some(take_string(&mut self.rest))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count, Some(self.count))
    }
}

impl ExactSizeIterator for Strings<'_> {}

/// Neighbouring strings: a set's member, or a hash's field and value.
pub(crate) struct Group<'a> {
    pub(crate) place: Range<usize>,
    pub(crate) last: &'a [u8],
    pub(crate) last_place: Range<usize>,
}

#[inline]
pub(crate) fn push(packed: &mut Vec<u8>, strings: &[&[u8]]) {
    set_count(packed, Strings::new(packed).count + strings.len());
    for string in strings {
        let len = encode(string.len());
        reserve(packed, len.len() + string.len());
        packed.extend_from_slice(&len);
        packed.extend_from_slice(string);
    }
}

/// Replaces the one string at `place`.
#[inline]
pub(crate) fn replace(packed: &mut Vec<u8>, place: Range<usize>, string: &[u8]) {
    let len = encode(string.len());
    let (head, body) = resize(packed, place, len.len() + string.len()).split_at_mut(len.len());
    head.copy_from_slice(&len);
    body.copy_from_slice(string);
}

/// Removes the `count` strings at `place`.
#[inline]
pub(crate) fn remove(packed: &mut Vec<u8>, place: Range<usize>, count: usize) {
    resize(packed, place, 0);
    match Strings::new(packed).count - count {
        0 => packed.clear(),
        left => set_count(packed, left),
    }
}

/// Makes the bytes at `place` into `len` bytes, and returns them to be filled.
#[inline]
pub(crate) fn resize(packed: &mut Vec<u8>, place: Range<usize>, len: usize) -> &mut [u8] {
    let (old_len, end) = (packed.len(), place.start + len);
    if end > place.end {
        reserve(packed, end - place.end);
        packed.resize(old_len + (end - place.end), 0);
        packed.copy_within(place.end..old_len, end);
    } else if end < place.end {
        packed.drain(end..place.end);
        if packed.capacity() > 2 * packed.len().max(2 * LEAST_CAPACITY) {
            packed.shrink_to(capacity_for(packed.len()));
        }
    }
    &mut packed[place.start..end]
}

#[inline]
fn reserve(packed: &mut Vec<u8>, more: usize) {
    if packed.len() + more > packed.capacity() {
        packed.reserve_exact(capacity_for(packed.len() + more) - packed.len());
    }
}

/// Doubling would waste a quarter of the memory.
fn capacity_for(len: usize) -> usize {
    whole_step(len.max(LEAST_CAPACITY))
}

#[inline]
fn set_count(packed: &mut Vec<u8>, count: usize) {
    let (old_len, count) = (packed.len() - Strings::new(packed).rest.len(), encode(count));
    resize(packed, 0..old_len, count.len()).copy_from_slice(&count);
}

#[inline(always)]
pub(crate) fn take_string<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let (len, rest) = split_number(bytes);
    let (string, rest) = rest.split_at(len);
    *bytes = rest;
    string
}

#[inline(always)]
pub(crate) fn split_number(bytes: &[u8]) -> (usize, &[u8]) {
    if bytes[0] < 0x80 {
        return (bytes[0].into(), &bytes[1..]);
    }
    let (number, rest) = bytes.split_at(1 + bytes.iter().take_while(|&&byte| byte >= 0x80).count());
    (number.iter().rfold(0, |high, &byte| high << 7 | usize::from(byte & 0x7f)), rest)
}

#[inline]
pub(crate) fn encode(mut number: usize) -> ArrayVec<u8, 10> {
    let mut bytes = ArrayVec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}
