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

use std::ops::Deref;

use arrayvec::ArrayVec;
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
    #[inline]
    pub(crate) fn bytes(&self) -> Text<'a> {
        match *self {
            Entry::Integer(number) => {
                let digits = itoa::Buffer::new().format(number).as_bytes().try_into();
                Text::Digits(digits.expect("an integer has at most twenty"))
            }
            Entry::Bytes(bytes) => Text::Bytes(bytes),
        }
    }

    pub(crate) fn integer(&self) -> Option<i64> {
        match *self {
            Entry::Integer(number) => Some(number),
            Entry::Bytes(bytes) => parse_integer(bytes),
        }
    }
}

/// An element as bytes.
#[derive(Clone)]
pub(crate) enum Text<'a> {
    Digits(ArrayVec<u8, 20>),
    Bytes(&'a [u8]),
}

impl Deref for Text<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Text::Digits(digits) => digits,
            Text::Bytes(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for Text<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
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
