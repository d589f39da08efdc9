//! The listpack: its size in four bytes, its count in two, the entries, and an end byte.
//!
//! An entry is a header, its data, and the length of those two, for walking backwards.

use skerry_protocol::number::parse_integer;

use super::{Cursor, END, Entry, is_count_of};
use crate::Cause;

const HEADER: usize = 6;

// An entry's first byte. Below the first of these, the byte itself is an integer.
const STRING_6: u8 = 0x80;
const INTEGER_13: u8 = 0xc0;
const STRING_12: u8 = 0xe0;
const STRING_32: u8 = 0xf0;
const INTEGER_16: u8 = 0xf1;
const INTEGER_64: u8 = 0xf4;
/// The widths of the integers from `INTEGER_16` to `INTEGER_64`.
const WIDTHS: [usize; 4] = [2, 3, 4, 8];

pub(crate) fn entries(listpack: &[u8]) -> Result<Vec<Entry<'_>>, Cause> {
    read(listpack).ok_or(Cause::Damaged("a listpack"))
}

fn read(listpack: &[u8]) -> Option<Vec<Entry<'_>>> {
    let mut rest = Cursor(listpack);
    let (size, count) = (rest.u32()?, rest.u16()?);
    // An entry takes at least two bytes.
    let mut entries = Vec::with_capacity(usize::from(count).min(listpack.len() / 2));
    while !rest.is_at_end() {
        let before = rest.0.len();
        entries.push(read_entry(&mut rest)?);
        let len = before - rest.0.len();
        // Older writers give a leading zero to the largest length of each width.
        let width = back_width(len) + usize::from(*rest.0.first()? == 0);
        if width > back_width(len + 1) || !back_length(len, width).all(|b| rest.byte() == Some(b)) {
            return None;
        }
    }
    (size == listpack.len() && is_count_of(count, &entries)).then_some(entries)
}

fn read_entry<'a>(rest: &mut Cursor<'a>) -> Option<Entry<'a>> {
    let first = rest.byte()?;
    let len = match first {
        ..STRING_6 => return Some(Entry::Integer(first.into())),
        INTEGER_13..STRING_12 => {
            let bits = i16::from_be_bytes([first, rest.byte()?]);
            return Some(Entry::Integer((bits << 3 >> 3).into()));
        }
        INTEGER_16..=INTEGER_64 => {
            return rest.signed(WIDTHS[usize::from(first - INTEGER_16)]).map(Entry::Integer);
        }
        STRING_6..INTEGER_13 => (first - STRING_6).into(),
        STRING_12..STRING_32 => u16::from_be_bytes([first - STRING_12, rest.byte()?]).into(),
        STRING_32 => rest.u32()?,
        _ => return None,
    };
    rest.bytes(len).map(Entry::Bytes)
}

/// A length in groups of seven bits, the highest first. All but the first have their top bit set.
fn back_length(len: usize, width: usize) -> impl Iterator<Item = u8> {
    (0..width).rev().map(move |group| {
        let bits = (len >> (7 * group)) as u8 & 0x7f;
        if group + 1 == width { bits } else { bits | 0x80 }
    })
}

fn back_width(len: usize) -> usize {
    len.ilog2() as usize / 7 + 1
}

/// Writes a listpack, which the caller keeps under 4 GiB.
#[derive(Debug)]
pub(crate) struct Builder {
    bytes: Vec<u8>,
    count: u16,
}

impl Builder {
    pub(crate) fn new() -> Builder {
        Builder { bytes: vec![0; HEADER], count: 0 }
    }

    pub(crate) fn push_bytes(&mut self, bytes: &[u8]) {
        if let Some(number) = parse_integer(bytes) {
            return self.push_integer(number);
        }
        let len = bytes.len();
        match len {
            ..64 => self.push(&[STRING_6 | len as u8], bytes),
            64..4096 => self.push(&[STRING_12 | (len >> 8) as u8, len as u8], bytes),
            _ => {
                let [a, b, c, d] = (len as u32).to_le_bytes();
                self.push(&[STRING_32, a, b, c, d], bytes);
            }
        }
    }

    pub(crate) fn push_integer(&mut self, number: i64) {
        let bytes = number.to_le_bytes();
        match number {
            0..128 => self.push(&bytes[..1], &[]),
            -4096..4096 => self.push(&[INTEGER_13 | bytes[1] & 0x1f], &bytes[..1]),
            _ => {
                let is_too_narrow = |width: &usize| !matches!(number >> (8 * width - 1), 0 | -1);
                let index = WIDTHS.partition_point(is_too_narrow);
                self.push(&[INTEGER_16 + index as u8], &bytes[..WIDTHS[index]]);
            }
        }
    }

    pub(crate) fn finish(mut self) -> Vec<u8> {
        self.bytes.push(END);
        let size = u32::try_from(self.bytes.len()).expect("a listpack is under 4 GiB");
        self.bytes[..4].copy_from_slice(&size.to_le_bytes());
        self.bytes[4..HEADER].copy_from_slice(&self.count.to_le_bytes());
        self.bytes
    }

    fn push(&mut self, header: &[u8], data: &[u8]) {
        self.bytes.extend_from_slice(header);
        self.bytes.extend_from_slice(data);
        let len = header.len() + data.len();
        self.bytes.extend(back_length(len, back_width(len)));
        self.count = self.count.saturating_add(1);
    }
}
