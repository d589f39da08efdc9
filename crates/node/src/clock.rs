//! The machine's own time, for leases and for telling that it has restarted.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// On other systems the monotonic clock goes on during suspension.
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::Monotonic;
#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::Boottime;

/// The time since the machine started, including any for which it was suspended.
#[inline]
pub(crate) fn uptime() -> Duration {
    let time = clock_gettime(CLOCK);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Differs each time that the kernel starts, on systems that have one.
pub(crate) fn boot_id() -> Option<String> {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().map(|id| id.trim().to_owned())
}
