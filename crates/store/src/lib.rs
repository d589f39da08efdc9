//! The keyspace: keys, values, their deadlines, and snapshots of them all.
//!
//! A [`Keyspace`] holds databases. A [`Db`] holds one table for each hash slot, or a single table
//! when the node is not sharded. A table is a directory of small segments, and a segment packs its
//! records into one allocation.
//!
//! The store keeps what it is given and decides nothing. It has no clock, and a key past its
//! deadline stays until the caller removes it.

mod access;
mod allocation;
mod bin;
pub mod bitmap;
mod bloom;
mod cursor;
mod db;
mod dict;
mod draw;
mod eviction;
mod grooming;
pub mod hash;
pub mod hyperloglog;
mod key;
mod keyspace;
pub mod list;
mod lookahead;
mod murmur;
mod packing;
mod prefetch;
mod sampling;
pub mod set;
mod sieve;
mod slots;
mod snapshot;
pub mod sorted_set;
pub mod stream;
mod strings;
mod table;
mod time;
mod value;

pub use access::{Access, Counting};
pub use bin::{Bin, Garbage};
pub use bloom::{Bloom, BloomFull, BloomPlan};
pub use cursor::Cursor;
pub use db::{Db, DbBuilder, Found, Keep};
pub use dict::Dict;
pub use draw::Draw;
pub use eviction::{Evictor, Order, Policy, Scope, Victim};
pub use grooming::Grooming;
pub use key::{Hash, Key, Layout};
pub use keyspace::Keyspace;
pub use packing::Packing;
pub use snapshot::{Part, SnapshotStep};
pub use table::{Duplicate, Record};
pub use time::Time;
pub use value::{Body, Content, Form, FormMut, Kind, Object, Structure};
