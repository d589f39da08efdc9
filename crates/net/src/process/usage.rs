//! What the process has taken from its host.

use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

/// Its time in the kernel, and outside it.
pub(crate) fn cpu_times() -> [Duration; 2] {
    let usage = getrusage(UsageWho::RUSAGE_SELF).expect("a process may ask about itself");
    [usage.system_time(), usage.user_time()]
        .map(|time| Duration::from_micros(time.num_microseconds() as u64))
}

/// What the system says is resident, where it has `/proc`.
pub fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.split_whitespace().next()?.parse::<usize>().ok()? * 1024)
}
