//! The encodings in which Redis packs a small collection into one string of an RDB file.
//!
//! Skerry keeps none of them in memory. Each reader checks every length, count and link, so its
//! input may come from any client. What the entries mean is the caller's to check.

pub(crate) mod intset;
pub(crate) mod listpack;
#[cfg(test)]
mod tests;
pub(crate) mod ziplist;
pub(crate) mod zipmap;

use std::borrow::Cow;

use skerry_protocol::number::parse_integer;

/// The byte that ends a listpack, a ziplist or a zipmap.
const END: u8 = 0xff;

/// An element. Text that spells an integer may be stored either way, and means the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Entry<'a> {
    Integer(i64),
    Bytes(&'a [u8]),
}

impl<'a> Entry<'a> {
    pub(crate) fn bytes(&self) -> Cow<'a, [u8]> {
        match *self {
            Entry::Integer(number) => itoa::Buffer::new().format(number).as_bytes().to_vec().into(),
            Entry::Bytes(bytes) => bytes.into(),
        }
    }

    pub(crate) fn integer(&self) -> Option<i64> {
        match *self {
            Entry::Integer(number) => Some(number),
            Entry::Bytes(bytes) => parse_integer(bytes),
        }
    }
}

/// What is left of an encoded collection. Reading past its end gives `None`.
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    fn u32(&mut self) -> Option<usize> {
        u32::from_le_bytes(self.array()?).try_into().ok()
    }

    /// A signed little-endian integer of one to eight bytes.
    fn signed(&mut self, width: usize) -> Option<i64> {
        let mut bytes = [0; 8];
        bytes[8 - width..].copy_from_slice(self.bytes(width)?);
        Some(i64::from_le_bytes(bytes) >> (64 - 8 * width))
    }

    /// Whether only the final byte is left.
    fn is_at_end(&self) -> bool {
        self.0 == [END]
    }
}

/// Whether a header's count is right. The largest stands for any number.
fn is_count_of(declared: u16, entries: &[Entry<'_>]) -> bool {
    declared == u16::MAX || usize::from(declared) == entries.len()
}
