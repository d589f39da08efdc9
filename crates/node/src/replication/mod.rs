//! Both ends of a replication link, in Redis's `PSYNC` protocol.
//!
//! A master `feed`s each replica a snapshot, unless it can resume, and then the log. A replica
//! `follow`s: it applies the log and acknowledges what it has applied.

mod download;
mod feed;
mod follow;
mod hello;
mod record;
mod role;
mod spool;

pub(crate) use feed::{FeedRequest, feed};
pub(crate) use follow::{LinkState, MasterLink, read_line};
pub(crate) use hello::{Credentials, ReplicaHello, parse};
pub(crate) use record::{
    ask_for_acknowledgements, ask_for_leases, is_effect, ping_replicas, release_leases,
};
pub(crate) use role::bar;
pub(crate) use spool::Spool;
