//! How a key has been used, in three bytes.
//!
//! ```text
//! 0  | seconds: 23 bits               wraps after 97 days
//! 10 | ticks of 4 ms: 22 bits         wraps after 4.6 hours
//! 11 | frequency: 8 | minutes: 14     wraps after 11 days
//! ```
//!
//! Whole seconds are the cheapest, since a key that is used again within one is not written to.
//! But a busy cache can turn over in a second, so LRU needs ticks. Those must be [coarsened] before
//! they wrap. Each stamp says which form it has, so any policy can read those of another.
//!
//! [coarsened]: Access::coarsened

use fastrand::Rng;

use crate::Time;

const SECONDS: Dial = Dial { millis: 1000, bits: 23 };
const TICKS: Dial = Dial { millis: 4, bits: 22 };
const MINUTES: Dial = Dial { millis: 60_000, bits: 14 };

const TICKS_TAG: u32 = 0b10 << 22;
const FREQUENCY_TAG: u32 = 0b11 << 22;

/// A new key starts above zero, so that it outlasts those whose frequency has decayed.
const NEW_FREQUENCY: u8 = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access(pub(crate) [u8; 3]);

/// How a frequency rises with use and falls with time. It is on Redis's scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counting {
    /// Each step up takes this many more uses than the last.
    pub log_factor: u32,
    /// How long a key is idle for each step down. 0 for never.
    pub decay_minutes: u32,
}

impl Access {
    /// Precise stamps are to be coarsened this often, and stay precise for at least as long.
    pub const PRECISE_MILLIS: i64 = 30 * 60_000;

    #[inline]
    pub fn at(now: Time) -> Access {
        Access::from_bits(SECONDS.reading(now))
    }

    #[inline]
    pub fn precisely_at(now: Time) -> Access {
        Access::from_bits(TICKS_TAG | TICKS.reading(now))
    }

    /// Goes back at most half the clock's range, so that the key can grow older before it wraps.
    pub fn before(now: Time, seconds: u64) -> Access {
        Access::at(Time(now.0 - seconds.min(u64::from(SECONDS.mask() / 2)) as i64 * 1000))
    }

    pub fn with_frequency(frequency: u8, now: Time) -> Access {
        let frequency = u32::from(frequency) << MINUTES.bits;
        Access::from_bits(FREQUENCY_TAG | frequency | MINUTES.reading(now))
    }

    /// The stamp of a new key whose uses are counted.
    pub fn first_counted(now: Time) -> Access {
        Access::with_frequency(NEW_FREQUENCY, now)
    }

    /// The stamp after one more use.
    pub fn counted(self, now: Time, counting: Counting, rng: &mut Rng) -> Access {
        let frequency = self.frequency(now, counting);
        let steps = u64::from(frequency.saturating_sub(NEW_FREQUENCY));
        let rises = rng.u64(..=steps * u64::from(counting.log_factor)) == 0;
        Access::with_frequency(frequency.saturating_add(rises.into()), now)
    }

    /// A key whose uses have not been counted is taken to have been new when it was last used.
    pub fn frequency(self, now: Time, counting: Counting) -> u8 {
        let stored = match self.tag() {
            FREQUENCY_TAG => (self.bits() >> MINUTES.bits) as u8,
            _ => NEW_FREQUENCY,
        };
        let idle_minutes = (now.0 - self.last_use(now).0) / MINUTES.millis;
        let decay = idle_minutes.checked_div(counting.decay_minutes.into()).unwrap_or(0);
        (i64::from(stored) - decay).max(0) as u8
    }

    pub fn last_use(self, now: Time) -> Time {
        let dial = match self.tag() {
            FREQUENCY_TAG => MINUTES,
            TICKS_TAG => TICKS,
            _ => SECONDS,
        };
        dial.last_showed(self.bits(), now)
    }

    pub fn idle_seconds(self, now: Time) -> u32 {
        ((now.0 - self.last_use(now).0) / 1000) as u32
    }

    /// The same time in whole seconds, if this is a precise stamp that has grown old.
    pub(crate) fn coarsened(self, now: Time) -> Access {
        let last_use = self.last_use(now);
        let is_due = self.tag() == TICKS_TAG && now.0 - last_use.0 >= Access::PRECISE_MILLIS;
        if is_due { Access::at(last_use) } else { self }
    }

    #[inline]
    fn from_bits(bits: u32) -> Access {
        let [low, middle, high, _] = bits.to_le_bytes();
        Access([low, middle, high])
    }

    fn bits(self) -> u32 {
        let Access([low, middle, high]) = self;
        u32::from_le_bytes([low, middle, high, 0])
    }

    fn tag(self) -> u32 {
        self.bits() & FREQUENCY_TAG
    }
}

/// A clock that wraps.
#[derive(Clone, Copy)]
struct Dial {
    millis: i64,
    bits: u32,
}

impl Dial {
    #[inline]
    fn mask(self) -> u32 {
        (1 << self.bits) - 1
    }

    #[inline]
    fn reading(self, now: Time) -> u32 {
        (now.0 / self.millis) as u32 & self.mask()
    }

    #[inline(always)]
    fn last_showed(self, reading: u32, now: Time) -> Time {
        let age = self.reading(now).wrapping_sub(reading) & self.mask();
        // If the system's clock has been set back, the newest keys must not look like the oldest.
        let is_ahead = age > self.mask() - self.mask() / 16;
        Time((now.0 / self.millis - if is_ahead { 0 } else { age.into() }) * self.millis)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Time = Time(1_800_000_000_000);
    const USUAL: Counting = Counting { log_factor: 10, decay_minutes: 1 };

    fn later(millis: i64) -> Time {
        Time(NOW.0 + millis)
    }

    #[test]
    fn every_form_tells_when_the_key_was_used() {
        for access in [Access::at(NOW), Access::precisely_at(NOW), Access::first_counted(NOW)] {
            assert_eq!(access.last_use(later(3_600_000)), NOW);
            assert_eq!(access.idle_seconds(later(-120_000)) / 60, 0, "the clock was set back");
            assert_eq!(access.frequency(later(120_000), USUAL), 3);
        }
        assert_eq!(Access::precisely_at(later(9)).last_use(later(100)), later(8));
    }

    #[test]
    fn a_precise_stamp_that_is_coarsened_in_time_does_not_wrap() {
        let access = Access::precisely_at(NOW);
        assert_eq!(access.coarsened(later(60_000)), access);
        let coarse = access.coarsened(later(2 * Access::PRECISE_MILLIS));
        assert_eq!(coarse.idle_seconds(later(30 * 86_400_000)), 30 * 86_400);
    }

    #[test]
    fn a_frequency_rises_ever_more_slowly() {
        let mut rng = Rng::with_seed(1);
        let mut after = |uses: u32| {
            let used = |access: Access, _| access.counted(NOW, USUAL, &mut rng);
            (0..uses).fold(Access::first_counted(NOW), used).frequency(NOW, USUAL)
        };
        assert!((8..=13).contains(&after(100)));
        assert!((125..=165).contains(&after(100_000)));
        assert_eq!(after(1_000_000), 255);
    }
}
