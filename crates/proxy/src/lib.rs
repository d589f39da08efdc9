//! The proxy: one address at which a client that knows nothing of clusters reaches every key.
//!
//! A [`client`] gathers its pipelined requests into a [`round`], which holds the rules of order
//! and retry. The [`router`] finds each request its shard's [`link`], a connection that all clients
//! share. [`dispatch`] decides which commands may go there; [`local`] answers the others.
//!
//! It all runs on one thread, so nothing is locked, and the requests of every client that is ready
//! leave in one write for each link.

mod client;
mod dispatch;
mod info;
mod link;
mod local;
mod pace;
mod round;
mod router;
mod server;
mod settings;

pub use server::run;
pub use settings::ProxySettings;

#[cfg(test)]
mod tests;
