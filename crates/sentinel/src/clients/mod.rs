//! The client port, which speaks the protocol of Redis Sentinel.
//!
//! Each answer comes from this sentinel's own copy of the topology, so clients find their master
//! even while the sentinels have no leader.

mod access;
mod commands;
mod connection;
mod info;
mod outlook;
mod queries;
mod subscriptions;

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use skerry_net::process;
use skerry_net::trust::Seats;
use skerry_protocol::Side;

use self::commands::Profile;
use self::connection::Connection;
use crate::SentinelSettings;
use crate::scripts::Scripts;
use crate::sentinel::Sentinel;

/// The client ports, each with where its clients are.
pub(crate) type Listeners = Vec<(TcpListener, Side)>;

/// What the connections share.
struct Server {
    sentinel: Arc<Sentinel>,
    scripts: Arc<Scripts>,
    started: Instant,
    is_protected: bool,
    seats: Arc<Seats>,
    /// How long a client that has not subscribed may send nothing.
    idle_limit: Option<Duration>,
    last_client_id: AtomicU64,
    /// Each connection, as it was when it last had nothing to do.
    profiles: Mutex<BTreeMap<u64, Profile>>,
}

pub(crate) fn listen(settings: &SentinelSettings) -> Result<Listeners> {
    process::listen_on_both_sides(
        &settings.bind,
        settings.trust().member_port(),
        settings.external_address.as_ref(),
    )
}

pub(crate) async fn serve(
    sentinel: Arc<Sentinel>,
    scripts: Arc<Scripts>,
    listeners: Listeners,
    settings: SentinelSettings,
) -> Result<()> {
    let server = Arc::new(Server {
        sentinel,
        scripts,
        started: Instant::now(),
        is_protected: settings.protected_mode,
        seats: Seats::new(settings.maxclients),
        idle_limit: Some(settings.timeout.0).filter(|limit| !limit.is_zero()),
        last_client_id: AtomicU64::new(0),
        profiles: Mutex::default(),
    });
    tokio::spawn(access::follow(server.sentinel.clone()));
    try_join_all(listeners.into_iter().map(|(it, side)| server.clone().accept(it, side))).await?;
    Ok(())
}

impl Server {
    async fn accept(self: Arc<Self>, listener: TcpListener, side: Side) -> Result<()> {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        loop {
            let visitor = self.seats.accept(&listener).await;
            let (server, id) =
                (self.clone(), self.last_client_id.fetch_add(1, Ordering::Relaxed) + 1);
            tokio::spawn(async move {
                let door = &server.sentinel.trust.door;
                let is_protected = server.is_protected && !server.sentinel.access.needs_password();
                let Some((arrival, _seat)) = visitor.enter(door, is_protected).await else {
                    return;
                };
                let peer = arrival.peer;
                let profile = Profile::new(id, peer, server.sentinel.access.welcome());
                let connection = Connection::new(&server, arrival, profile, side);
                if let Err(error) = connection.serve().await {
                    tracing::debug!("lost the client at {peer}: {error}");
                }
                server.profiles.lock().remove(&id);
            });
        }
    }
}
