//! What every server role shares: its settings, its life as a process, and its ties to a cluster.

pub mod cluster;
pub mod dial;
pub mod http;
pub mod info;
pub mod metrics;
pub mod process;
pub mod settings;
pub mod stream;
pub mod trust;
pub mod users;
