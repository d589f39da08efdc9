//! Watches nodes, holds the topology in Raft and promotes replicas.
//!
//! Gossip is evidence, and Raft decides. Every sentinel listens to every node (`watcher`) and
//! tells the others what it hears (`gossip`). The one that leads (`leader`) turns what a quorum
//! agrees on into changes to the topology (`raft`), which members follow (`grpc`). The decisions
//! are all in `rules`; the rest supplies sockets, a disk and a clock.
//!
//! The leader also changes the sentinel `group`, in which each sentinel looks after its own `seat`.
//!
//! Each change leaves events in the `history`, which the log (`story`), Sentinel-aware `clients`
//! and the operator's `scripts` are told of. `monitoring` serves metrics and the dashboard.

mod clients;
mod exposure;
mod founding;
mod gossip;
mod group;
mod grpc;
mod handover;
mod history;
mod leader;
mod monitoring;
mod notices;
mod raft;
pub mod rules;
mod scripts;
mod seat;
mod sentinel;
mod settings;
mod story;
#[cfg(test)]
mod tests;
mod watcher;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use skerry_net::process::{self, DataFolder};
use skerry_net::trust::Trust;
use tokio::runtime::Builder;

pub use crate::scripts::Script;
use crate::scripts::Scripts;
use crate::sentinel::Sentinel;
pub use crate::settings::SentinelSettings;

/// How long a leader that is asked to stop may take to pass on the lead.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(2);
/// Lets a disk write finish at a stop, without waiting out a stuck disk.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs a sentinel until the process is asked to stop, or it is removed from its group.
pub fn run(settings: SentinelSettings) -> anyhow::Result<()> {
    settings.logging("sentinel").start();
    settings.validate()?;
    let trust = settings.trust().for_member()?;
    let client_ports = clients::listen(&settings)?;
    run_until(settings, trust, client_ports, process::stop_requested(), Some(HANDOVER_TIMEOUT))
}

fn run_until(
    settings: SentinelSettings,
    trust: Trust,
    client_ports: clients::Listeners,
    stop: impl Future<Output = ()>,
    handover: Option<Duration>,
) -> anyhow::Result<()> {
    let listeners = process::listen(&settings.bind, settings.address().grpc()?.port)?;
    let folder = DataFolder::open(&settings.dir)?;
    let scripts = Arc::new(Scripts::open(&settings, &folder)?);
    let runtime = Builder::new_current_thread().enable_all().build()?;
    // Clients and scripts have a thread of their own, so that they cannot delay a failover.
    let front = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let serve = async |sentinel: Arc<Sentinel>| {
        let clients =
            clients::serve(sentinel.clone(), scripts.clone(), client_ports, settings.clone());
        let http = monitoring::serve(&sentinel, &settings, front.handle())?;
        let (clients, scripts) = (front.spawn(clients), front.spawn(scripts.run(sentinel.clone())));
        tokio::try_join!(sentinel.serve(listeners, http), async { clients.await? }, async {
            scripts.await?
        })
        .map(drop)
    };
    let result = runtime.block_on(async {
        let mut stop = pin!(stop);
        let sentinel = tokio::select! {
            // First, so that the signals are caught from the start.
            biased;
            () = &mut stop => return Ok(()),
            started = Sentinel::start(&settings, trust, &folder) => started?,
        };
        let leave = async {
            stop.await;
            if let Some(limit) = handover {
                let _ = tokio::time::timeout(limit, group::abdicate(&sentinel)).await;
            }
        };
        tokio::select! {
            () = leave => Ok(()),
            removed = seat::keep(&sentinel) => removed,
            result = serve(sentinel.clone()) => result,
        }
    });
    front.shutdown_timeout(STOP_TIMEOUT);
    runtime.shutdown_timeout(STOP_TIMEOUT);
    result
}
