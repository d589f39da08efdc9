//! The cursors of `SCAN` and its kin, and the numbers that clients hold them as.
//!
//! Keys are ordered by a hash that is seeded per process, so a position means nothing to the node
//! that has taken over after a failover or a migration. A number therefore bears a mark of the
//! seed. With another's mark it goes back to the start of its table, which repeats keys and misses
//! none.
//!
//! ```text
//! mark: 17 bits | table: 14 | position: 22
//! ```
//!
//! That is 53 bits, so clients that hold numbers as floats keep it exactly.

use skerry_protocol::Slot;

use crate::Hash;

/// The low bits of a position, which a number does not keep. A scan stops only where they are zero.
pub(crate) const FINE: u32 = (1 << FINE_BITS) - 1;
const FINE_BITS: u32 = 10;
const TABLE_SHIFT: u32 = 32 - FINE_BITS;
const MARK_SHIFT: u32 = TABLE_SHIFT + 14;

/// A place in the order of a database's keys. It stays valid through any change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    pub(crate) table: usize,
    pub(crate) position: u32,
}

impl Cursor {
    /// The slot that it is in, if the database has a table for each.
    pub fn slot(self) -> Slot {
        Slot::wrapping(self.table as u16)
    }
}

fn own_mark() -> u64 {
    u64::from(Hash::of(b"mark").position() >> 15)
}

impl From<u64> for Cursor {
    fn from(number: u64) -> Cursor {
        let is_own = number >> MARK_SHIFT == own_mark();
        Cursor {
            table: (number >> TABLE_SHIFT) as usize % Slot::COUNT,
            position: if is_own { (number as u32) << FINE_BITS } else { 0 },
        }
    }
}

impl From<Cursor> for u64 {
    fn from(Cursor { table, position }: Cursor) -> u64 {
        let mark = if position == 0 { 0 } else { own_mark() };
        mark << MARK_SHIFT | (table as u64) << TABLE_SHIFT | u64::from(position >> FINE_BITS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_of_another_process_goes_back_to_the_start_of_its_table() {
        let cursor = Cursor { table: Slot::COUNT - 1, position: !FINE };
        let number = u64::from(cursor);
        assert!(number < 1 << f64::MANTISSA_DIGITS);
        assert_eq!(Cursor::from(number), cursor);
        assert_eq!(Cursor::from(number ^ 1 << MARK_SHIFT), Cursor { position: 0, ..cursor });
    }
}
