//! The zipmap, a small hash as Redis wrote it before version 2.6: its count of pairs in one byte,
//! the pairs, and an end byte. A value is followed by as much unused room as it declares.

use super::{Cursor, END, Entry};
use crate::Cause;

/// As a count, it stands for any number. As a length, it says that one follows in four bytes.
const LONG: u8 = 0xfe;

/// The fields and values, in turn.
pub(crate) fn entries(zipmap: &[u8]) -> Result<Vec<Entry<'_>>, Cause> {
    read(zipmap).ok_or(Cause::Damaged("a zipmap"))
}

fn read(zipmap: &[u8]) -> Option<Vec<Entry<'_>>> {
    let mut rest = Cursor(zipmap);
    let (pairs, mut entries) = (rest.byte()?, Vec::new());
    while !rest.is_at_end() {
        let field_len = read_length(&mut rest)?;
        entries.push(Entry::Bytes(rest.bytes(field_len)?));
        let (value_len, unused) = (read_length(&mut rest)?, rest.byte()?);
        entries.push(Entry::Bytes(rest.bytes(value_len)?));
        rest.bytes(unused.into())?;
    }
    (pairs == LONG || usize::from(pairs) == entries.len() / 2).then_some(entries)
}

fn read_length(rest: &mut Cursor<'_>) -> Option<usize> {
    match rest.byte()? {
        END => None,
        LONG => rest.u32(),
        len => Some(len.into()),
    }
}
