//! Sets of hash slots, and which of them a shard's data is.

use std::ops::{BitAnd, BitOr, Sub};
use std::str::FromStr;
use std::{fmt, iter, mem};

use serde::{Deserialize, Serialize};

use crate::{Slot, SlotRange};

const WORDS: usize = Slot::COUNT / 64;

/// A bit for each slot: small enough to stay in the nearest cache. As text it is `0-99,120`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct SlotSet(Box<[u64; WORDS]>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a slot or a rising range of slots, such as 7 or 0-1819; the last slot is 16383"
)]
pub struct NotSlots(String);

impl SlotSet {
    pub fn new(ranges: &[SlotRange]) -> SlotSet {
        ranges.iter().flat_map(|range| range.slots()).collect()
    }

    pub fn all() -> SlotSet {
        SlotSet(Box::new([u64::MAX; WORDS]))
    }

    #[inline]
    pub fn contains(&self, slot: Slot) -> bool {
        self.0[slot.index() / 64] & 1 << (slot.index() % 64) != 0
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }

    pub fn iter(&self) -> impl Iterator<Item = Slot> {
        ones(self.0.iter().copied()).map(Slot::wrapping)
    }

    /// The fewest ranges that make it up, in order. It goes a word at a time, since a sentinel does
    /// this for every migration on record, for each member that it sends a topology to.
    pub fn ranges(&self) -> Vec<SlotRange> {
        // A bit that differs from the one before it begins a range, or is just past the end of one.
        let mut carry = 0;
        let edges =
            self.0.iter().map(|&word| word ^ (word << 1 | mem::replace(&mut carry, word >> 63)));
        let mut edges = ones(edges).chain([Slot::COUNT as u16]);
        let next = || {
            let (first, end) = (edges.next()?, edges.next()?);
            Some(SlotRange { first: Slot::wrapping(first), last: Slot::wrapping(end - 1) })
        };
        iter::from_fn(next).collect()
    }

    fn zip(&self, other: &SlotSet, combine: fn(u64, u64) -> u64) -> SlotSet {
        SlotSet(Box::new(std::array::from_fn(|at| combine(self.0[at], other.0[at]))))
    }
}

/// The place of each bit that is set, in order.
fn ones(words: impl Iterator<Item = u64>) -> impl Iterator<Item = u16> {
    words.zip(0_u16..).flat_map(|(mut word, index)| {
        iter::from_fn(move || {
            let bit = (word != 0).then(|| word.trailing_zeros() as u16)?;
            word &= word - 1;
            Some(64 * index + bit)
        })
    })
}

impl Default for SlotSet {
    fn default() -> SlotSet {
        SlotSet(Box::new([0; WORDS]))
    }
}

impl FromIterator<Slot> for SlotSet {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> SlotSet {
        let mut set = SlotSet::default();
        slots.into_iter().for_each(|slot| set.0[slot.index() / 64] |= 1 << (slot.index() % 64));
        set
    }
}

impl BitOr for &SlotSet {
    type Output = SlotSet;

    fn bitor(self, other: &SlotSet) -> SlotSet {
        self.zip(other, |a, b| a | b)
    }
}

impl BitAnd for &SlotSet {
    type Output = SlotSet;

    fn bitand(self, other: &SlotSet) -> SlotSet {
        self.zip(other, |a, b| a & b)
    }
}

impl Sub for &SlotSet {
    type Output = SlotSet;

    fn sub(self, other: &SlotSet) -> SlotSet {
        self.zip(other, |a, b| a & !b)
    }
}

impl fmt::Display for SlotSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Vec::from_iter(self.ranges().iter().map(SlotRange::to_string)).join(","))
    }
}

impl fmt::Debug for SlotSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self}]")
    }
}

impl FromStr for SlotSet {
    type Err = NotSlots;

    fn from_str(text: &str) -> Result<SlotSet, NotSlots> {
        let slot = |text: &str| Slot::try_from(text.trim().parse::<i64>().ok()?).ok();
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            let range = slot(first).zip(slot(last)).filter(|(first, last)| first <= last);
            range.map(|(first, last)| SlotRange { first, last }).ok_or(NotSlots(text.to_owned()))
        };
        let ranges: Result<Vec<_>, _> = text.split_terminator(',').map(range).collect();
        Ok(SlotSet::new(&ranges?))
    }
}

impl TryFrom<String> for SlotSet {
    type Error = NotSlots;

    fn try_from(text: String) -> Result<SlotSet, NotSlots> {
        text.parse()
    }
}

impl From<SlotSet> for String {
    fn from(slots: SlotSet) -> String {
        slots.to_string()
    }
}

/// Which slots a shard's data is, at one place in its log. As text it is `OWNED;IMPORTING`.
///
/// It changes by a record in the log, so a replica gives up or takes over a slot at exactly the
/// place where its keys go or are complete, whatever it has heard from the sentinels.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tenure {
    pub owned: SlotSet,
    /// Their keys are on their way here, and hidden from clients.
    pub importing: SlotSet,
}

impl Tenure {
    /// The slots whose keys are dropped when `next` takes this one's place. An import always starts
    /// from nothing.
    pub fn emptied_by(&self, next: &Tenure) -> SlotSet {
        &(&(&self.owned | &self.importing) | &next.importing) - &next.owned
    }
}

impl fmt::Display for Tenure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{};{}", self.owned, self.importing)
    }
}

impl FromStr for Tenure {
    type Err = NotSlots;

    fn from_str(text: &str) -> Result<Tenure, NotSlots> {
        let (owned, importing) = text.split_once(';').ok_or_else(|| NotSlots(text.to_owned()))?;
        Ok(Tenure { owned: owned.parse()?, importing: importing.parse()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_read_as_people_type_them() {
        let read = |text: &str| text.parse::<SlotSet>().map(|slots| slots.to_string());
        assert_eq!(read("16383, 5-7,0 - 4,6,9,").as_deref(), Ok("0-7,9,16383"));
        assert_eq!(read("").as_deref(), Ok(""));
        for wrong in ["16384", "7-5", "-1", "1-", "a", "1-2-3"] {
            assert_eq!(read(wrong), Err(NotSlots(wrong.into())));
        }
    }

    #[test]
    fn ranges_may_begin_and_end_anywhere_in_a_word() {
        for text in ["0-16383", "0,63", "63-64", "0-63,65-127,192-16382", "64,16320-16383"] {
            let slots: SlotSet = text.parse().unwrap();
            assert_eq!(slots.to_string(), text);
            assert!(slots.iter().eq(SlotRange::ALL.slots().filter(|&slot| slots.contains(slot))));
        }
    }

    #[test]
    fn an_import_keeps_its_keys_only_by_becoming_owned() {
        let emptied = |old: &str, new: &str| {
            old.parse::<Tenure>().unwrap().emptied_by(&new.parse().unwrap()).to_string()
        };
        assert_eq!(emptied("0-9;", "0-9;10-19"), "10-19");
        assert_eq!(emptied("0-9;10-19", "0-19;"), "");
        assert_eq!(emptied("0-9;10-19", "0-9;"), "10-19");
        assert_eq!(emptied("0-9;", "0-4;"), "5-9");
    }
}
