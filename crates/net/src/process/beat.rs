//! Timers that fall due together.
//!
//! Being woken costs an idle process far more than what it then does. So periodic chores keep to
//! multiples of their periods on the machine's clock, and one waking serves them all.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::time::{Sleep, sleep};

/// Ends at the next multiple of `period`, which must not be zero.
pub fn beat(period: Duration) -> Sleep {
    let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).expect("it is not negative");
    sleep(period - Duration::from_nanos_u128(now.as_nanos() % period.as_nanos()))
}
