//! Entries in order, in one run of bytes: a small set, or a leaf of a large one.
//!
//! ```text
//! widths | count | score, score, ... | end, end, ... | member member ...
//! ```
//!
//! An *end* is the offset at which a member ends. Each column is as narrow as its values allow, so
//! an entry costs as little as two bytes, and yet any entry is reached in one step. A value that
//! does not fit widens its column. A run with no entries has no bytes.

use std::ops::Range;

use super::{Cut, Entry};

#[derive(Clone, Copy, Debug)]
pub(super) struct Run<'a> {
    shape: Shape,
    scores: &'a [u8],
    ends: &'a [u8],
    members: &'a [u8],
}

impl<'a> Run<'a> {
    #[inline(always)]
    pub(super) fn new(bytes: &'a [u8]) -> Run<'a> {
        let Some(&widths) = bytes.first() else {
            let shape = Shape { len: 0, score_width: 0, end_width: 0 };
            return Run { shape, scores: &[], ends: &[], members: &[] };
        };
        let (score_width, end_width) = (usize::from(widths >> 4), usize::from(widths & 0xf));
        let shape = Shape { len: read_size(&bytes[1..], end_width, 0), score_width, end_width };
        let (scores, rest) = bytes[shape.score_at(0)..].split_at(shape.len * score_width);
        let (ends, members) = rest.split_at(shape.len * end_width);
        Run { shape, scores, ends, members }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.shape.len
    }

    #[inline(always)]
    pub(super) fn entry(&self, index: usize) -> Entry<'a> {
        (self.member(index), self.score(index))
    }

    pub(super) fn entries(self, indexes: Range<usize>) -> impl Iterator<Item = Entry<'a>> + Clone {
        indexes.map(move |index| self.entry(index))
    }

    /// The index and the score of a member.
    #[inline]
    pub(super) fn find(&self, member: &[u8]) -> Option<(usize, f64)> {
        let mut start = 0;
        let index = (0..self.len()).find(|&index| {
            let end = self.end(index);
            let other = &self.members[std::mem::replace(&mut start, end)..end];
            // Members tend to share a prefix, so their last bytes save most calls to `memcmp`.
            other.len() == member.len() && other.last() == member.last() && other == member
        })?;
        Some((index, self.score(index)))
    }

    #[inline]
    pub(super) fn count_before(&self, cut: Cut<'_>) -> usize {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = (low + high) / 2;
            if cut.follows(self.score(middle), || self.member(middle)) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }

    #[inline(always)]
    fn score(&self, index: usize) -> f64 {
        match self.shape.score_width {
            1 => i8::from_le_bytes(cell(self.scores, index)).into(),
            2 => i16::from_le_bytes(cell(self.scores, index)).into(),
            4 => i32::from_le_bytes(cell(self.scores, index)).into(),
            _ => f64::from_le_bytes(cell(self.scores, index)),
        }
    }

    #[inline(always)]
    fn member(&self, index: usize) -> &'a [u8] {
        &self.members[self.start(index)..self.end(index)]
    }

    #[inline(always)]
    fn start(&self, index: usize) -> usize {
        index.checked_sub(1).map_or(0, |previous| self.end(previous))
    }

    #[inline(always)]
    fn end(&self, index: usize) -> usize {
        read_size(self.ends, self.shape.end_width, index)
    }
}

/// Packs entries that are in order.
pub(super) fn build<'a>(entries: impl Iterator<Item = Entry<'a>> + Clone) -> Vec<u8> {
    let (mut len, mut member_bytes, mut widest) = (0, 0, 0);
    for (member, score) in entries.clone() {
        len += 1;
        member_bytes += member.len();
        widest = score_width(score).max(widest);
    }
    if len == 0 {
        return Vec::new();
    }
    let shape = Shape { len, score_width: widest, end_width: size_width(member_bytes.max(len)) };
    let mut bytes = vec![0; shape.member_at(member_bytes)];
    shape.write_header(&mut bytes);
    let mut start = 0;
    for (index, entry) in entries.enumerate() {
        shape.write_entry(&mut bytes, index, start, entry);
        start += entry.0.len();
    }
    bytes
}

/// Puts an entry in its place. `old` is the index of its member, if that is there already.
pub(super) fn put(bytes: &mut Vec<u8>, entry: Entry<'_>, old: Option<usize>) {
    let run = Run::new(bytes);
    let index = run.count_before(Cut::after(entry));
    let Some(old) = old else { return insert(bytes, index, entry) };
    let (shape, index) = (run.shape, index - usize::from(old < index));
    if index == old && score_width(entry.1) <= shape.score_width {
        shape.write_score(bytes, index, entry.1);
    } else {
        remove(bytes, old..old + 1);
        insert(bytes, index, entry);
    }
}

fn insert(bytes: &mut Vec<u8>, index: usize, entry @ (member, score): Entry<'_>) {
    let run = Run::new(bytes);
    let (old, new) = (run.shape, Shape { len: run.len() + 1, ..run.shape });
    let member_bytes = run.members.len() + member.len();
    if score_width(score) > old.score_width || size_width(member_bytes.max(new.len)) > old.end_width
    {
        *bytes = build(run.entries(0..index).chain([entry]).chain(run.entries(index..old.len)));
        return;
    }
    let (start, old_size, size) = (run.start(index), bytes.len(), new.member_at(member_bytes));
    if size > bytes.capacity() {
        bytes.reserve_exact(size + size / 8 - old_size);
    }
    bytes.resize(size, 0);
    bytes.copy_within(old.member_at(start)..old_size, new.member_at(start + member.len()));
    bytes.copy_within(old.end_at(index)..old.member_at(start), new.end_at(index + 1));
    bytes.copy_within(old.score_at(index)..old.end_at(index), new.score_at(index + 1));
    new.write_header(bytes);
    new.write_entry(bytes, index, start, entry);
    new.shift_ends(bytes, index + 1, member.len());
}

pub(super) fn remove(bytes: &mut Vec<u8>, indexes: Range<usize>) {
    let run = Run::new(bytes);
    let (old, new) = (run.shape, Shape { len: run.len() - indexes.len(), ..run.shape });
    if new.len == 0 {
        return bytes.clear();
    }
    let (first, next) = (indexes.start, indexes.end);
    let (start, end) = (run.start(first), run.start(next));
    let size = new.member_at(run.members.len() - (end - start));
    bytes.copy_within(old.score_at(next)..old.end_at(first), new.score_at(first));
    bytes.copy_within(old.end_at(next)..old.member_at(start), new.end_at(first));
    bytes.copy_within(old.member_at(end).., new.member_at(start));
    bytes.truncate(size);
    new.write_header(bytes);
    new.shift_ends(bytes, first, start.wrapping_sub(end));
    if bytes.capacity() > 2 * size + 512 {
        bytes.shrink_to(size + size / 8);
    }
}

/// Where the parts of a run lie. Each width is 1, 2, 4 or 8 bytes.
#[derive(Clone, Copy, Debug)]
struct Shape {
    len: usize,
    /// A score of eight bytes is a float, and a narrower one is an integer.
    score_width: usize,
    /// Also the width of the count.
    end_width: usize,
}

impl Shape {
    #[inline(always)]
    fn score_at(self, index: usize) -> usize {
        1 + self.end_width + index * self.score_width
    }

    #[inline(always)]
    fn end_at(self, index: usize) -> usize {
        self.score_at(self.len) + index * self.end_width
    }

    #[inline(always)]
    fn member_at(self, offset: usize) -> usize {
        self.end_at(self.len) + offset
    }

    #[inline]
    fn write_header(self, bytes: &mut [u8]) {
        bytes[0] = (self.score_width << 4 | self.end_width) as u8;
        write_cell(&mut bytes[1..], self.end_width, self.len as u64);
    }

    #[inline]
    fn write_entry(self, bytes: &mut [u8], index: usize, start: usize, (member, score): Entry<'_>) {
        let end = start + member.len();
        self.write_score(bytes, index, score);
        write_cell(&mut bytes[self.end_at(index)..], self.end_width, end as u64);
        bytes[self.member_at(start)..self.member_at(end)].copy_from_slice(member);
    }

    #[inline]
    fn write_score(self, bytes: &mut [u8], index: usize, score: f64) {
        let bits = if self.score_width == 8 { score.to_bits() } else { score as i64 as u64 };
        write_cell(&mut bytes[self.score_at(index)..], self.score_width, bits);
    }

    /// Adds to the ends from `first` on. The sum wraps, so this also subtracts.
    #[inline]
    fn shift_ends(self, bytes: &mut [u8], first: usize, by: usize) {
        let ends = &mut bytes[self.end_at(first)..self.end_at(self.len)];
        // A loop for each width, which the compiler can vectorise.
        macro_rules! shift {
            ($end:ty) => {
                for end in ends.as_chunks_mut().0 {
                    *end = <$end>::from_le_bytes(*end).wrapping_add(by as $end).to_le_bytes();
                }
            };
        }
        match self.end_width {
            1 => shift!(u8),
            2 => shift!(u16),
            4 => shift!(u32),
            _ => shift!(u64),
        }
    }
}

/// The integer that stands for a score exactly, if there is one.
#[inline]
pub(super) fn as_integer(score: f64) -> Option<i32> {
    Some(score as i32).filter(|&whole| f64::from(whole).to_bits() == score.to_bits())
}

#[inline]
fn score_width(score: f64) -> usize {
    match as_integer(score) {
        Some(-0x80..0x80) => 1,
        Some(-0x8000..0x8000) => 2,
        Some(_) => 4,
        None => 8,
    }
}

#[inline]
fn size_width(size: usize) -> usize {
    match size {
        0..=0xff => 1,
        0x100..=0xffff => 2,
        0x1_0000..=0xffff_ffff => 4,
        _ => 8,
    }
}

#[inline(always)]
fn read_size(column: &[u8], width: usize, index: usize) -> usize {
    match width {
        1 => column[index].into(),
        2 => u16::from_le_bytes(cell(column, index)).into(),
        4 => u32::from_le_bytes(cell(column, index)) as usize,
        _ => u64::from_le_bytes(cell(column, index)) as usize,
    }
}

#[inline(always)]
fn cell<const WIDTH: usize>(column: &[u8], index: usize) -> [u8; WIDTH] {
    column.as_chunks().0[index]
}

/// Writes the low bytes of `bits` at the start of `out`.
#[inline(always)]
fn write_cell(out: &mut [u8], width: usize, bits: u64) {
    let bytes = bits.to_le_bytes();
    match width {
        1 => out[0] = bytes[0],
        2 => out[..2].copy_from_slice(&bytes[..2]),
        4 => out[..4].copy_from_slice(&bytes[..4]),
        _ => out[..8].copy_from_slice(&bytes),
    }
}
