//! Transactions across shards, while proxies and masters fail and slots move.
//!
//! The engines, the proxy's coordinator and the resolver's reasoning are the real ones, on tokio's
//! paused clock. Around them, [`master`] takes for granted what the rest of this crate shows of
//! commits and failover, and [`link`], [`proxy`], [`resolver`] and [`migration`] mirror the layers
//! that have sockets. [`workload`] makes the requests, and [`books`] judges the replies.

mod books;
mod engines;
mod faults;
mod link;
mod master;
mod migration;
mod process;
mod proxy;
mod resolver;
mod sabotage;
mod scenario;
mod tests;
mod workload;
mod world;
