//! The gRPC side of a cluster.
//!
//! Nodes, proxies and the command line reach the sentinels through [`Sentinels`], and answer them
//! through [`serve_member`]. Neither shows a protobuf or tonic type: those stay in [`transport`]
//! and [`wire`], which only the sentinels' own transport uses.

pub mod describe;
mod error;
mod event;
mod member;
mod messages;
mod migration;
mod roster;
mod sentinels;
pub mod transport;
mod vitals;
pub mod wire;

pub use error::Error;
pub use event::{Event, EventKind, unix_ms_now};
pub use member::{Heartbeats, NodeService, drain, serve_member};
pub use messages::{
    Exposure, FailoverRequest, InSyncChange, NodeReport, Registration, SentinelStatus, ShardPlan,
    Status, View,
};
pub use migration::{AttemptOutcome, MigrationChange, Move, Transfer};
pub use roster::RosterChange;
pub use sentinels::Sentinels;
pub use vitals::Vitals;

/// The newest topology that a member knows of, or `None` until it has seen one.
pub type TopologyWatch =
    tokio::sync::watch::Receiver<Option<std::sync::Arc<skerry_protocol::Topology>>>;
