//! The data server: it gives the engine connections, a log, replicas and a place in a cluster.
//!
//! Connections and replication run on the I/O threads. Heartbeats and calls to the sentinels run on
//! the main thread, which never takes the engine, so a slow command is not mistaken for a death.

mod aof;
mod busy;
mod clock;
mod commands;
mod connection;
mod handover;
mod housekeeping;
mod libraries;
mod log;
mod membership;
mod memory;
mod migration;
mod monitoring;
mod node;
mod persistence;
mod relay;
mod replication;
mod resolver;
pub mod rules;
mod service;
mod settings;
mod shutdown;
mod startup;
mod upcoming;
mod wire;

pub use settings::NodeSettings;
pub use startup::run;
