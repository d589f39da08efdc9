//! Redis's snapshot format, RDB, written and read as a stream.
//!
//! Skerry writes version 11, the newest that both Redis and Valkey load.

mod compact;
mod format;
mod input;
mod lzf;
mod output;
mod read;
mod types;
mod write;

pub use read::{Aux, Cause, LoadError, load};
pub use write::Writer;
