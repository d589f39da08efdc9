//! Runs commands against the keyspace, one at a time.
//!
//! The engine has no sockets, files or threads, and no clock but the one it is given. It is handed
//! a [`Batch`] of requests. It writes replies into a buffer and the effects of writes into another,
//! for the log. Commands about the process go back to the caller, through [`Host`].

pub mod across;
pub mod parse;

mod access;
mod batch;
mod bell;
mod blocking;
mod call;
mod changes;
mod client_limits;
mod clients;
mod commands;
mod context;
mod dataset;
mod digest;
mod duty;
mod effects;
mod engine;
mod eviction;
mod export;
mod front;
mod hot_keys;
mod memory;
mod monitors;
mod notifications;
mod pause;
mod proxies;
mod script;
mod services;
mod session;
mod slots;
mod slowlog;
mod stats;
mod subscriptions;
mod tracking;
mod watches;

pub use access::{Standing, Users};
pub use batch::Batch;
pub use bell::Bell;
pub use client_limits::{ClientLimits, Held, OutputLimit};
pub use clients::{ClientId, Clients, Doorbell};
pub use commands::{aborted, sort_leaves_slot};
pub use context::{Context, Host, HostCommand, Limits, MIN_REPLY_LEN, Outcome, Request};
pub use dataset::Dataset;
pub use digest::Digests;
pub use duty::{Bar, Duty};
pub use effects::Effects;
pub use engine::Engine;
pub use export::{Exporter, is_one_set};
pub use front::{Desk, Manner, cacheable_keys};
pub use memory::{Gauge, MemoryLimit};
pub use notifications::KeyspaceEvents;
pub use pause::Hold;
pub use proxies::{Blocked, Named, Notice, Sender, is_refusal};
pub use script::{Answered, LibraryChanges, Missed, SCRIPT_STACK, ScriptWatch};
pub use services::{Clock, Services};
pub use session::{ClientKind, Flow, Session};
pub use stats::{CommandStats, KeyStats, Stats};
pub use subscriptions::{Message, Published, RESERVED_CHANNEL};
