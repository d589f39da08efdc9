//! Leases, by which a master knows without asking that it has no successor yet.
//!
//! A replica that acknowledges part of the log thereby promises not to serve as a master until
//! [`LEASE`] after it received that part. The master times the promise from a moment before it sent
//! it. No clocks need agree, so long as their rates differ by less than the margin.

use std::collections::VecDeque;
use std::time::Duration;

use skerry_protocol::Offset;

/// A failover takes at least this long after the old master's last word. Between nodes more than
/// half of it apart, some reads wait for a round trip.
pub const LEASE: Duration = Duration::from_millis(80);
const DRIFT_MARGIN: Duration = Duration::from_millis(10);

/// What a master must do before it answers a read that it has just executed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lease {
    /// Nothing.
    Held,
    /// Append something to the log, so that the lease is renewed in time.
    Waning,
    /// Append something, and wait until that is committed.
    Lapsed,
}

/// The last lease that a replica has granted.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    ends: Duration,
}

impl Grant {
    /// For a replica that is taking in more of the log, and for a process that has just started,
    /// whose last run may have.
    pub fn at(now: Duration) -> Grant {
        Grant { ends: now + LEASE + DRIFT_MARGIN }
    }

    /// For a replica whose log ends with its master's release of all leases.
    pub const RELEASED: Grant = Grant { ends: Duration::ZERO };

    /// From when its holder can no longer be relying on it.
    pub fn ends(self) -> Duration {
        self.ends
    }
}

/// Recent moments, each with where the log then ended. Whatever lies beyond was sent later.
#[derive(Debug, Default)]
pub(super) struct Probes(VecDeque<(Duration, Offset)>);

impl Probes {
    /// `ends` is the end of the shortest lease that is needed.
    pub(super) fn check(&mut self, ends: Duration, now: Duration, log_end: Offset) -> Lease {
        if now + LEASE / 2 < ends {
            return Lease::Held;
        }
        let is_renewing = self.0.back().is_some_and(|&(at, _)| now < at + LEASE / 4);
        if !is_renewing {
            self.0.retain(|&(at, _)| now < at + LEASE);
            self.0.push_back((now, log_end));
        }
        match (now < ends, is_renewing) {
            (true, true) => Lease::Held,
            (true, false) => Lease::Waning,
            (false, _) => Lease::Lapsed,
        }
    }

    /// The end of the lease that an acknowledgement grants.
    pub(super) fn granted_by(&self, acknowledged: Offset) -> Duration {
        let latest = self.0.iter().rfind(|&&(_, log_end)| log_end < acknowledged);
        latest.map_or(Duration::ZERO, |&(at, _)| at + LEASE)
    }
}
