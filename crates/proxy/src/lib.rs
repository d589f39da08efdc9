//! The proxy: one address at which a cluster looks like one server.
//!
//! Each [`client`] is also a client of an engine with no data, the *front*, which answers whatever
//! is about the connection itself. Any other request is a [`job`]. Most are gathered into a
//! [`round`], which holds the rules of order and retry, and go out on a [`link`] that all clients
//! share. The [`router`] finds the link. The remaining [`jobs`] are built on rounds too,
//! but for those that need several slots at once, which go [`across`].
//!
//! It all runs on one thread, so nothing is locked, and the requests of every client that is ready
//! leave in one write for each link.

pub mod across;

mod client;
mod confinement;
mod courier;
mod host;
mod job;
mod jobs;
mod line;
mod link;
mod merge;
mod monitoring;
mod pace;
mod proxy;
mod round;
mod router;
mod screening;
mod scripts;
mod server;
mod settings;
mod waits;
mod wire;

pub use server::run;
pub use settings::ProxySettings;

#[cfg(test)]
mod tests;
