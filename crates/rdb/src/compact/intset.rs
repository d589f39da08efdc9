//! The intset: the width of its members and their count, in four bytes each, and the members.

use super::Cursor;
use crate::Cause;

/// The members, in strictly ascending order.
pub(crate) fn entries(intset: &[u8]) -> Result<Vec<i64>, Cause> {
    read(intset).ok_or(Cause::Damaged("an intset"))
}

fn read(intset: &[u8]) -> Option<Vec<i64>> {
    let mut rest = Cursor(intset);
    let (width, count) = (rest.u32()?, rest.u32()?);
    if !matches!(width, 2 | 4 | 8) || count.checked_mul(width)? != rest.0.len() {
        return None;
    }
    let members: Vec<_> = std::iter::from_fn(|| rest.signed(width)).collect();
    members.is_sorted_by(|a, b| a < b).then_some(members)
}
