//! Which logs are prefixes of this one.

use skerry_protocol::{Offset, ReplicationId};

#[derive(Clone, Copy, Debug)]
pub(crate) struct History {
    pub(crate) id: ReplicationId,
    /// The history that this one forked from, and the offset up to which they are the same.
    pub(crate) parent: Option<(ReplicationId, Offset)>,
}

impl History {
    pub(super) fn new(id: ReplicationId) -> History {
        History { id, parent: None }
    }

    pub(super) fn fork(&mut self, id: ReplicationId, at: Offset) {
        *self = History { id, parent: Some((self.id, at)) };
    }

    /// Whether a log of history `id` that ends at `end` has nothing that this one would not have
    /// at the same offsets.
    pub(super) fn includes(&self, id: ReplicationId, end: Offset) -> bool {
        id == self.id || self.parent.is_some_and(|(parent, fork)| id == parent && end <= fork)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_that_went_on_past_the_fork_has_diverged() {
        let [old, new, other] = [1, 2, 3].map(|byte| ReplicationId([byte; 20]));
        let mut history = History::new(old);
        history.fork(new, Offset(100));

        assert!(history.includes(old, Offset(100)));
        assert!(!history.includes(old, Offset(101)));
        assert!(history.includes(new, Offset(150)));
        assert!(!history.includes(other, Offset(0)));
    }
}
