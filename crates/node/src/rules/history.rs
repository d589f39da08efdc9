//! Which logs are prefixes of this one.

use serde::{Deserialize, Serialize};
use skerry_protocol::{Epoch, Offset, ReplicationId};

/// A replica that has missed more promotions and restarts than this syncs in full.
const MAX_ANCESTORS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub id: ReplicationId,
    /// The histories that this one has forked from, the latest first, each with the offset up to
    /// which they are the same.
    pub ancestors: Vec<(ReplicationId, Offset)>,
    /// That of the last epoch record in the log, or 0.
    pub epoch: Epoch,
}

impl History {
    pub fn new(id: ReplicationId, epoch: Epoch) -> History {
        History { id, ancestors: Vec::new(), epoch }
    }

    pub fn fork(&mut self, id: ReplicationId, at: Offset) {
        self.ancestors.insert(0, (std::mem::replace(&mut self.id, id), at));
        self.ancestors.truncate(MAX_ANCESTORS);
    }

    /// Whether a log of history `id` that ends at `end` has nothing that this one would not have
    /// at the same offsets.
    pub fn includes(&self, id: ReplicationId, end: Offset) -> bool {
        id == self.id
            || self.ancestors.iter().any(|&(ancestor, fork)| id == ancestor && end <= fork)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_that_went_on_past_the_fork_has_diverged() {
        let [old, new, newest, other] = [1, 2, 3, 4].map(|byte| ReplicationId([byte; 20]));
        let mut history = History::new(old, Epoch(1));
        history.fork(new, Offset(100));
        history.fork(newest, Offset(150));

        assert!(history.includes(old, Offset(100)));
        assert!(!history.includes(old, Offset(101)));
        assert!(history.includes(new, Offset(150)));
        assert!(history.includes(newest, Offset(170)));
        assert!(!history.includes(other, Offset(0)));
    }
}
