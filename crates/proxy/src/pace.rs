//! How many of a client's requests go out at once, and how soon after a setback.

use std::time::Duration;

use crate::round::{MAX_REQUESTS, Wave};

const FIRST_WINDOW: usize = 64;
/// The size that the replies to one wave should have.
const TARGET_REPLY_BYTES: usize = 1 << 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(32);

#[derive(Debug)]
pub(crate) struct Pace {
    /// The most requests in the next wave.
    pub(crate) window: usize,
    /// How long to wait before it.
    pub(crate) pause: Option<Duration>,
    /// In the last wave.
    pub(crate) mean_reply_len: usize,
}

impl Default for Pace {
    fn default() -> Pace {
        Pace { window: FIRST_WINDOW, pause: None, mean_reply_len: 0 }
    }
}

impl Pace {
    pub(crate) fn learn(&mut self, wave: Wave) {
        self.mean_reply_len = wave.reply_bytes / wave.requests;
        if wave.set_back {
            // A node that starts to serve halfway through a wave lets later writes overtake
            // earlier ones. One request has no halfway.
            self.window = 1;
            self.pause = Some(next_pause(self.pause.unwrap_or_default()));
        } else {
            let fitting = TARGET_REPLY_BYTES / self.mean_reply_len.max(1);
            self.window = fitting.clamp(1, MAX_REQUESTS.min(2 * self.window));
            self.pause = None;
        }
    }
}

/// How long to wait after a setback, given the last such wait.
pub(crate) fn next_pause(last: Duration) -> Duration {
    (2 * last).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn windows(waves: impl IntoIterator<Item = (usize, bool)>) -> Vec<usize> {
        let mut pace = Pace::default();
        let next = |(reply_len, set_back)| {
            let requests = pace.window;
            let reply_bytes = requests * reply_len;
            pace.learn(Wave { requests, reply_bytes, set_back, ..Wave::default() });
            pace.window
        };
        waves.into_iter().map(next).collect()
    }

    #[test]
    fn large_replies_narrow_the_window_and_small_ones_widen_it() {
        let lens = [10, 10, 10, 256 << 10, 64 << 20, 10];
        assert_eq!(windows(lens.map(|len| (len, false))), [128, 256, 256, 4, 1, 2]);
    }

    #[test]
    fn after_a_setback_one_request_goes_first() {
        assert_eq!(
            windows([true, true, false, false].map(|set_back| (10, set_back))),
            [1, 1, 2, 4]
        );
    }
}
