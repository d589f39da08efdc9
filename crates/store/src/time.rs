//! The two stamps that a record can carry.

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

/// When a key was last used, in seconds on a 24-bit clock that wraps after 194 days.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access(pub(crate) [u8; 3]);

impl Access {
    #[inline]
    pub fn at(now: Time) -> Access {
        let [low, middle, high, ..] = (now.0 / 1000).to_le_bytes();
        Access([low, middle, high])
    }

    /// Goes back at most half the clock's range, so that the key can grow older before it wraps.
    pub fn before(now: Time, seconds: u64) -> Access {
        Access::at(Time(now.0 - seconds.min(0x7f_ffff) as i64 * 1000))
    }

    pub fn idle_seconds(self, now: Time) -> u32 {
        let seconds = |Access([low, middle, high])| u32::from_le_bytes([low, middle, high, 0]);
        seconds(Access::at(now)).wrapping_sub(seconds(self)) & 0xff_ffff
    }
}
