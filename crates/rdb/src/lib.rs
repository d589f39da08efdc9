//! Redis's snapshot format, RDB, written and read as a stream.
//!
//! Skerry writes version 11, the newest that both Redis and Valkey load. That has no place for the
//! deadline of a hash's field, so data with any is written in the [`Flavor`] of one or the other.

mod compact;
mod error;
mod format;
mod input;
mod lzf;
mod module;
mod output;
mod payload;
mod read;
mod types;
mod write;

pub use error::{Cause, LoadError};
pub use format::Flavor;
pub use payload::{
    PayloadError, dump, dump_libraries, dump_portable, is_portable, restore, restore_libraries,
};
pub use read::{Entry, Extras, load, read_aux, scan, tenure};
pub use types::LATEST_FIELD_DEADLINE;
pub use write::Writer;
