//! Hash slots: the 16,384 parts into which a cluster divides its keys.

use std::sync::LazyLock;
use std::{array, fmt};

use crc16::{State, XMODEM};

use serde::{Deserialize, Serialize};

/// A hash slot. Its number is always below [`Slot::COUNT`].
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(try_from = "i64", into = "u16")]
pub struct Slot(u16);

impl Slot {
    pub const COUNT: usize = 16_384;
    pub const FIRST: Slot = Slot(0);
    pub const LAST: Slot = Slot(Self::COUNT as u16 - 1);

    /// The slot that holds `key`.
    #[inline]
    pub fn of(key: &[u8]) -> Slot {
        Slot::wrapping(checksum(hash_tag(key)))
    }

    /// The slot that the low 14 bits of `number` name.
    #[inline]
    pub fn wrapping(number: u16) -> Slot {
        Slot(number & Self::LAST.0)
    }

    #[inline]
    pub fn index(self) -> usize {
        usize::from(self.0)
    }
}

/// CRC-16/XMODEM, sixteen bytes at a time. A byte at a time, each step waits for the last, which
/// made this a twentieth of a cluster's work.
#[inline]
fn checksum(bytes: &[u8]) -> u16 {
    /// For each number of bytes that follow it, what each byte adds to the checksum.
    static TERMS: LazyLock<[[u16; 256]; 16]> = LazyLock::new(|| {
        let term =
            |byte, zeros| State::<XMODEM>::calculate(&[&[byte as u8], &[0; 16][..zeros]].concat());
        array::from_fn(|zeros| array::from_fn(|byte| term(byte, zeros)))
    });
    let terms = &*TERMS;
    let (head, blocks) = bytes.as_rchunks::<16>();
    let sum = |bytes: &[u8]| {
        bytes.iter().rev().zip(terms).fold(0, |sum, (&byte, terms)| sum ^ terms[usize::from(byte)])
    };
    blocks.iter().fold(sum(head), |so_far, block| {
        let [high, low] = so_far.to_be_bytes().map(usize::from);
        sum(block) ^ terms[15][high] ^ terms[14][low]
    })
}

/// The part of a key that decides its slot: the text between the first `{` and the next `}`,
/// or the whole key when there is no such text.
#[inline]
pub fn hash_tag(key: &[u8]) -> &[u8] {
    let Some(open) = memchr::memchr(b'{', key) else { return key };
    let rest = &key[open + 1..];
    match memchr::memchr(b'}', rest) {
        Some(close) if close > 0 => &rest[..close],
        _ => key,
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0} is not a slot: slots run from 0 to 16383")]
pub struct NotASlot(pub i64);

impl TryFrom<i64> for Slot {
    type Error = NotASlot;

    fn try_from(number: i64) -> Result<Slot, NotASlot> {
        u16::try_from(number).map(Slot).ok().filter(|&s| s <= Slot::LAST).ok_or(NotASlot(number))
    }
}

impl From<Slot> for u16 {
    fn from(slot: Slot) -> u16 {
        slot.0
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Consecutive slots, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SlotRange {
    pub first: Slot,
    pub last: Slot,
}

impl SlotRange {
    pub const ALL: SlotRange = SlotRange { first: Slot::FIRST, last: Slot::LAST };

    /// Divides all slots into `parts` ranges whose sizes differ by at most one.
    pub fn divide(parts: usize) -> impl Iterator<Item = SlotRange> {
        assert!((1..=Slot::COUNT).contains(&parts), "cannot divide the slots into {parts} parts");
        let boundary = move |part: usize| ((part * Slot::COUNT + parts / 2) / parts) as u16;
        (0..parts).map(move |part| SlotRange {
            first: Slot(boundary(part)),
            last: Slot(boundary(part + 1) - 1),
        })
    }

    pub fn contains(self, slot: Slot) -> bool {
        (self.first..=self.last).contains(&slot)
    }

    pub fn slots(self) -> impl ExactSizeIterator<Item = Slot> {
        (self.first.0..self.last.0 + 1).map(Slot)
    }
}

impl fmt::Display for SlotRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.first == self.last {
            self.first.fmt(f)
        } else {
            write!(f, "{}-{}", self.first, self.last)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checksum_is_xmodem_at_every_length() {
        let bytes: Vec<u8> = (0..70_u8).map(|n| n.wrapping_mul(73) ^ 0xa5).collect();
        for len in 0..bytes.len() {
            assert_eq!(checksum(&bytes[..len]), State::<XMODEM>::calculate(&bytes[..len]));
        }
    }

    #[test]
    fn keys_land_in_the_slots_that_clients_compute() {
        assert_eq!(Slot::of(b"123456789"), Slot(0x31c3));
        assert_eq!(Slot::of(b"foo"), Slot(12182));
        assert_eq!(Slot::of(b""), Slot(0));
    }

    #[test]
    fn a_tag_runs_from_the_first_open_brace_to_the_next_close() {
        for (key, tag) in [
            ("{user}.name", "user"),
            ("mylist:{IX}}", "IX"),
            ("a{{b}}", "{b"),
            ("a{b}{c}", "b"),
            ("a{}{b}", "a{}{b}"),
            ("a}{b", "a}{b"),
        ] {
            assert_eq!(hash_tag(key.as_bytes()), tag.as_bytes(), "{key}");
        }
    }

    #[test]
    fn dividing_covers_every_slot_once() {
        let three: Vec<_> = SlotRange::divide(3).map(|range| range.to_string()).collect();
        assert_eq!(three, ["0-5460", "5461-10922", "10923-16383"]);
        for parts in [1, 2, 7, 30, Slot::COUNT] {
            assert!(SlotRange::divide(parts).flat_map(SlotRange::slots).eq(SlotRange::ALL.slots()));
        }
    }
}
