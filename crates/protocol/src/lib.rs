//! What every part of Skerry agrees on: RESP, hash slots, the command table and the topology.

pub mod command;
pub mod glob;
mod grisu;
pub mod handshake;
pub mod number;
pub mod resp;

mod address;
mod catalog;
mod error;
mod id;
mod migration;
mod slot;
mod slot_set;
mod topology;

pub use address::{Address, AddressError};
pub use catalog::{Amendment, Catalog, CatalogFull};
pub use error::{CommandError, excerpt};
pub use id::{ClusterId, Epoch, Incarnation, NodeId, NotAnId, Offset, ReplicationId, Version};
pub use migration::{Attempt, Migration, MigrationState};
pub use slot::{NotASlot, Slot, SlotRange, hash_tag};
pub use slot_set::{NotSlots, SlotSet, Tenure};
pub use topology::{Member, Node, Shard, Side, Topology};
