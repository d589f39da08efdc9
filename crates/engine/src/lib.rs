//! Runs commands against the keyspace, one at a time.
//!
//! The engine has no sockets, files, threads or clock. It is handed a [`Batch`] of requests and the
//! time. It writes replies into a buffer and the effects of writes into another, for the log.
//! Commands about the process go back to the caller, through [`Host`].

pub mod parse;

mod batch;
mod clients;
mod commands;
mod context;
mod dataset;
mod duty;
mod effects;
mod engine;
mod stats;

pub use batch::Batch;
pub use clients::{ClientId, ClientKind, Clients, Doorbell, Flow, Session};
pub use context::{Context, Host, HostCommand, Limits, Outcome, Request, Services};
pub use dataset::Dataset;
pub use duty::{Duty, SlotSet};
pub use effects::Effects;
pub use engine::Engine;
pub use stats::{KeyStats, Stats};
