//! When a write counts as stored on the node that has it.

use super::{Fsync, InSync};

/// What a node is during a reign, as far as its log cares.
#[derive(Debug)]
pub enum Part {
    /// A replica, or a member without a role.
    Follower,
    Standalone,
    ShardMaster(InSync),
}

impl Part {
    /// Whether a write counts as stored here only once it is synced.
    #[inline]
    pub fn must_sync(&self, fsync: Fsync, awaits_replicas: bool) -> bool {
        match (fsync, self) {
            (Fsync::Always, _) | (Fsync::Auto, Part::Standalone) => true,
            (Fsync::Auto, Part::ShardMaster(in_sync)) => awaits_replicas && in_sync.may_be_alone(),
            (Fsync::Auto, Part::Follower) | (Fsync::EverySecond | Fsync::Never, _) => false,
        }
    }
}
