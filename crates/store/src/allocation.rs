//! How much memory to ask for.

/// Allocators round sizes up to one of four steps per doubling, so ask for a whole step.
#[inline]
pub(crate) fn whole_step(least: usize) -> usize {
    least.next_multiple_of((least.next_power_of_two() / 8).max(16))
}
