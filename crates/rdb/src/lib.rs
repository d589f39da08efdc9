//! Redis's snapshot format, RDB, written and read as a stream.
//!
//! Skerry writes version 11, the newest that both Redis and Valkey load.

mod compact;
mod format;
mod input;
mod lzf;
mod output;
mod payload;
mod read;
mod types;
mod write;

pub use payload::{PayloadError, dump, dump_libraries, restore, restore_libraries};
pub use read::{Cause, Extras, LoadError, load};
pub use write::Writer;
