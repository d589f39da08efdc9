//! One sentinel's verdict on one run of a node.
//!
//! Silence is counted in ticks that the sentinel was awake for, and never read off a clock. Its
//! own pause, however long, is then a single tick, and the heartbeats that queued up meanwhile
//! arrive before the next.

use std::time::Duration;

const LONGEST_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);
const TICKS_UNTIL_DOWN: u32 = 4;

#[derive(Debug, Default)]
pub struct Detector {
    verdict: Option<Verdict>,
    quiet_ticks: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Up,
    Down,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The run itself answered. The current tick starts again.
    Heard,
    /// Nothing listens at its address.
    Refused,
    Tick,
}

impl Detector {
    /// Returns the verdict after `event`: none until the run is heard or its time is up.
    pub fn observe(&mut self, event: Event) -> Option<Verdict> {
        match event {
            Event::Heard => *self = Detector { verdict: Some(Verdict::Up), quiet_ticks: 0 },
            // A port that never answered says less: it may be the way there that is not ready.
            Event::Refused => self.verdict = self.verdict.and(Some(Verdict::Down)),
            Event::Tick => {
                self.quiet_ticks = self.quiet_ticks.saturating_add(1);
                if self.quiet_ticks >= TICKS_UNTIL_DOWN {
                    self.verdict = Some(Verdict::Down);
                }
            }
        }
        self.verdict
    }
}

pub fn tick(down_after: Duration) -> Duration {
    down_after / TICKS_UNTIL_DOWN
}

/// Shorter than a tick, so that a healthy node never lets one pass.
pub(crate) fn heartbeat_interval(down_after: Duration) -> Duration {
    (down_after / (TICKS_UNTIL_DOWN + 1)).min(LONGEST_HEARTBEAT_INTERVAL)
}

#[cfg(test)]
mod tests {
    use super::Event::*;
    use super::*;

    fn verdict(events: &[Event]) -> Option<Verdict> {
        let mut detector = Detector::default();
        events.iter().fold(None, |_, &event| detector.observe(event))
    }

    #[test]
    fn a_refused_reconnect_is_down_at_once() {
        assert_eq!(verdict(&[Heard, Refused]), Some(Verdict::Down));
    }

    #[test]
    fn silence_is_down_only_when_it_is_unbroken() {
        assert_eq!(verdict(&[Heard, Tick, Tick, Tick, Heard, Tick]), Some(Verdict::Up));
        assert_eq!(verdict(&[Heard, Tick, Tick, Tick, Tick]), Some(Verdict::Down));
    }

    #[test]
    fn a_run_that_was_never_heard_gets_its_full_time() {
        assert_eq!(verdict(&[Refused, Tick, Tick, Tick, Refused]), None);
        assert_eq!(verdict(&[Refused, Tick, Tick, Tick, Tick]), Some(Verdict::Down));
    }

    #[test]
    fn one_heartbeat_brings_a_run_back() {
        assert_eq!(verdict(&[Heard, Refused, Heard]), Some(Verdict::Up));
    }
}
