//! The ziplist, which Redis wrote before version 7: its size and the offset of its last entry in
//! four bytes each, its count in two, the entries, and an end byte.
//!
//! An entry is the length of the one before it, a header, and its data.

use super::{Cursor, END, Entry, is_count_of};
use crate::Cause;

const HEADER: usize = 10;
/// In place of the previous entry's length: it follows in four bytes.
const LONG_PREVIOUS: u8 = 0xfe;

// An entry's header. Below the first of these, the byte itself is the length of a string.
const STRING_14: u8 = 0x40;
const STRING_32: u8 = 0x80;
const INTEGER_16: u8 = 0xc0;
const INTEGER_32: u8 = 0xd0;
const INTEGER_64: u8 = 0xe0;
const INTEGER_24: u8 = 0xf0;
/// From this up to `INTEGER_8`, the header itself is an integer.
const ZERO: u8 = 0xf1;
const INTEGER_8: u8 = 0xfe;

pub(crate) fn entries(ziplist: &[u8]) -> Result<Vec<Entry<'_>>, Cause> {
    read(ziplist).ok_or(Cause::Damaged("a ziplist"))
}

fn read(ziplist: &[u8]) -> Option<Vec<Entry<'_>>> {
    let mut rest = Cursor(ziplist);
    let (size, tail, count) = (rest.u32()?, rest.u32()?, rest.u16()?);
    let (mut entries, mut last_start) = (Vec::new(), HEADER);
    while !rest.is_at_end() {
        let start = ziplist.len() - rest.0.len();
        let previous_len = match rest.byte()? {
            END => return None,
            LONG_PREVIOUS => rest.u32()?,
            len => len.into(),
        };
        if previous_len != start - last_start {
            return None;
        }
        entries.push(read_entry(&mut rest)?);
        last_start = start;
    }
    (size == ziplist.len() && tail == last_start && is_count_of(count, &entries)).then_some(entries)
}

fn read_entry<'a>(rest: &mut Cursor<'a>) -> Option<Entry<'a>> {
    let first = rest.byte()?;
    let len = match first {
        ..STRING_14 => first.into(),
        STRING_14..STRING_32 => u16::from_be_bytes([first - STRING_14, rest.byte()?]).into(),
        STRING_32..INTEGER_16 => u32::from_be_bytes(rest.array()?).try_into().ok()?,
        ZERO..INTEGER_8 => return Some(Entry::Integer((first - ZERO).into())),
        INTEGER_8 => return rest.signed(1).map(Entry::Integer),
        INTEGER_16 => return rest.signed(2).map(Entry::Integer),
        INTEGER_24 => return rest.signed(3).map(Entry::Integer),
        INTEGER_32 => return rest.signed(4).map(Entry::Integer),
        INTEGER_64 => return rest.signed(8).map(Entry::Integer),
        _ => return None,
    };
    rest.bytes(len).map(Entry::Bytes)
}
