//! The append-only file: the log, on disk.
//!
//! It is a folder. A [`Manifest`] names a *base*, which is a snapshot at some offset of the log.
//! Numbered [`Segment`]s hold the log from there on, as checksummed frames. A rewrite begins a new
//! segment, saves a new base, and replaces the manifest, which is the one step that counts.
//!
//! A segment is synced before the next is written to, so only the last can have a torn end.

mod frame;
mod manifest;
mod scan;
mod segment;

pub(crate) use manifest::{Folder, Manifest, Mark, Name};
pub(crate) use scan::{End, Group, Scanner};
pub(crate) use segment::Segment;

/// The version of the manifest and of segments.
const FORMAT: u32 = 1;
