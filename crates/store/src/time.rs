//! Instants, such as deadlines.

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub i64);

impl Time {
    pub const NEVER: Time = Time(i64::MAX);

    /// Whether this deadline is over. A key lives through the millisecond of its deadline.
    #[inline]
    pub fn has_passed(self, now: Time) -> bool {
        self < now
    }
}
