//! Whether a restarted node still has all that its earlier runs acknowledged.

use serde::{Deserialize, Serialize};
use skerry_protocol::Incarnation;

/// A node that dies this many times without once reaching the sentinels becomes suspect.
const MAX_RUNS: usize = 8;

/// Who has kept a log. It is stored in that log, so that it is lost along with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Custody {
    /// The runs that have had it with nothing lost in between, the latest first.
    runs: Vec<Incarnation>,
    /// Names the life of the kernel that the latest ran on, if that is known.
    boot: Option<String>,
    /// The latest has synced the log and stopped.
    pub is_closed: bool,
}

impl Custody {
    /// For `run`, which has found `earlier` in a log that shows no sign of loss, or has found none.
    pub fn take_over(earlier: Option<Custody>, run: Incarnation, boot: Option<String>) -> Custody {
        // A kernel keeps what a dead process has written, synced or not.
        let is_whole =
            |earlier: &Custody| earlier.is_closed || boot.is_some() && earlier.boot == boot;
        let inherited = earlier.filter(is_whole).into_iter().flat_map(|earlier| earlier.runs);
        let runs = [run].into_iter().chain(inherited).take(MAX_RUNS).collect();
        Custody { runs, boot, is_closed: false }
    }

    /// The earlier runs whose place in an in-sync set this one may keep.
    pub fn inherited(&self) -> &[Incarnation] {
        self.runs.get(1..).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_trusted_after_a_clean_stop_or_on_the_same_kernel() {
        let [first, second, third] = [1, 2, 3].map(|byte| Incarnation([byte; 20]));
        let next = |earlier: &Custody, run, boot: Option<&str>| {
            Custody::take_over(Some(earlier.clone()), run, boot.map(str::to_owned))
        };
        let killed = Custody::take_over(None, first, Some("a".into()));
        let stopped = Custody { is_closed: true, ..killed.clone() };

        assert_eq!(
            next(&next(&killed, second, Some("a")), third, Some("a")).inherited(),
            [second, first]
        );
        assert_eq!(next(&killed, second, Some("b")).inherited(), []);
        assert_eq!(next(&stopped, second, Some("b")).inherited(), [first]);
        assert_eq!(next(&next(&stopped, second, None), third, None).inherited(), []);
    }
}
