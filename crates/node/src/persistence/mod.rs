//! A node's files: the snapshot, the append-only file, and what Redis has left.
//!
//! One rule keeps them from contradicting each other. While there is an append-only file it is the
//! truth, whatever `appendonly` says, and it is removed only once a snapshot holds all that it
//! does. A file that it does not know to be older stops the start.

mod chain;
mod chores;
mod files;
mod foreign;
mod load;
mod options;
mod replay;
mod rewrite;
mod save;
mod snapshot;

pub(crate) use chores::{Chores, Done, keep_log, tend};
pub(crate) use files::{Files, Turn};
pub(crate) use load::load;
pub use options::Fsync;
pub(crate) use options::{FileName, RdbFlavor, SaveRules};
pub(crate) use replay::warn_of_skipped_modules;
pub(crate) use rewrite::IncomingBase;
pub(crate) use snapshot::{Snapshot, load_facts, mark_from_aux, walk_snapshot};
