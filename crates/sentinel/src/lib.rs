//! Watches nodes, holds the topology in Raft and promotes replicas.
//!
//! Gossip is evidence, and Raft decides. Every sentinel listens to every node (`watcher`) and
//! tells the others what it hears (`gossip`). The one that leads (`leader`) turns what a quorum
//! agrees on into changes to the topology (`raft`), which members follow (`grpc`). The decisions
//! are all in `rules`; the rest supplies sockets, a disk and a clock.

mod exposure;
mod founding;
mod gossip;
mod grpc;
mod handover;
mod history;
mod leader;
mod raft;
pub mod rules;
mod sentinel;
mod settings;
mod story;
#[cfg(test)]
mod tests;
mod watcher;

use std::time::Duration;

use skerry_net::process::{self, DataFolder};

use crate::sentinel::Sentinel;
pub use crate::settings::SentinelSettings;

/// Lets a disk write finish at a stop, without waiting out a stuck name lookup.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs a sentinel until the process is asked to stop.
pub fn run(settings: SentinelSettings) -> anyhow::Result<()> {
    process::init_logging(settings.loglevel);
    run_until(settings, process::stop_requested())
}

fn run_until(settings: SentinelSettings, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    settings.validate()?;
    let listeners = process::listen(&settings.bind, settings.address().grpc()?.port)?;
    let folder = DataFolder::open(&settings.dir)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let serve = async { Sentinel::start(&settings, &folder).await?.serve(listeners).await };
    let result = runtime.block_on(async {
        tokio::select! {
            // First, so that the signals are caught from the start.
            biased;
            () = stop => Ok(()),
            result = serve => result,
        }
    });
    runtime.shutdown_timeout(STOP_TIMEOUT);
    result
}
