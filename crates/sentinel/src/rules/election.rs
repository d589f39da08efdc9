//! How long a sentinel leaves a new Raft term alone before it may start another.
//!
//! An election takes several disk syncs in a row. When those outlast the election timeout, each
//! campaign is cut short by the next, for ever. Timeouts long enough for any disk would slow every
//! failover, so they stay short, and the grace doubles for as long as terms keep failing.

use std::time::{Duration, Instant};

const FIRST_GRACE: Duration = Duration::from_millis(400);
const LONGEST_GRACE: Duration = Duration::from_millis(12_800);
/// A term has worked if it has a leader and outlives its grace by this much.
const PROBATION: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Pacer {
    current: Option<Term>,
}

#[derive(Debug)]
struct Term {
    number: u64,
    began: Instant,
    grace: Duration,
    had_leader: bool,
}

impl Pacer {
    /// Notes Raft's state, and returns the time until which this sentinel must not campaign.
    pub(crate) fn observe(&mut self, number: u64, has_leader: bool, now: Instant) -> Instant {
        let ended = self.current.take_if(|term| term.number != number);
        let term = self.current.get_or_insert_with(|| {
            let failed = ended.filter(|t| !t.had_leader || now < t.began + t.grace + PROBATION);
            // Term 0 is the wait for the founding, not an election.
            let failed = failed.filter(|term| term.number > 0);
            let grace = failed.map_or(FIRST_GRACE, |term| (term.grace * 2).min(LONGEST_GRACE));
            Term { number, began: now, grace, had_leader: false }
        });
        term.had_leader |= has_leader;
        term.began + term.grace
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grace_grows_while_terms_fail_and_shrinks_after_one_that_worked() {
        let (mut pacer, mut now) = (Pacer::default(), Instant::now());
        let mut grace = |term, has_leader, lasting| {
            let grace = pacer.observe(term, has_leader, now) - now;
            now += Duration::from_secs(lasting);
            grace
        };
        assert_eq!(grace(0, false, 60), FIRST_GRACE);
        assert_eq!(grace(1, false, 60), FIRST_GRACE);
        assert_eq!(grace(2, true, 1), 2 * FIRST_GRACE);
        assert_eq!(grace(3, true, 60), 4 * FIRST_GRACE);
        assert_eq!(grace(4, false, 1), FIRST_GRACE);
        assert_eq!((5..50).map(|term| grace(term, false, 1)).max(), Some(LONGEST_GRACE));
    }

    #[test]
    fn a_term_gets_its_grace_only_once() {
        let (mut pacer, start) = (Pacer::default(), Instant::now());
        let until = pacer.observe(1, false, start);
        assert_eq!(pacer.observe(1, true, start + Duration::from_secs(9)), until);
    }
}
