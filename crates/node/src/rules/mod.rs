//! What a node decides about failover, as plain functions of state, event and time.
//!
//! They are public so that the simulation runs these very rules. Time is given as a [`Duration`]
//! since some fixed moment, on a clock that goes on while the machine is suspended.
//!
//! [`Duration`]: std::time::Duration

mod custody;
mod history;
mod in_sync;
mod lease;
mod part;
mod role;

pub use custody::Custody;
pub use history::History;
pub use in_sync::InSync;
pub use lease::{Grant, LEASE, Lease};
pub use part::Part;

pub use crate::persistence::Fsync;
pub use role::{Role, next_tenure};
