//! The client port, which speaks the protocol of Redis Sentinel.
//!
//! Each answer comes from this sentinel's own copy of the topology, so clients find their master
//! even while the sentinels have no leader.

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
use std::time::Instant;

use anyhow::Result;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use skerry_net::process;
use skerry_protocol::Side;
use tokio::sync::Semaphore;

use self::commands::Profile;
use self::connection::Connection;
use crate::SentinelSettings;
use crate::scripts::Scripts;
use crate::sentinel::Sentinel;

/// File descriptors that clients may not take, so that a crowd cannot cut a sentinel off.
const RESERVED_FILES: u64 = 512;
/// How many clients beyond `maxclients` are told so at once. Any more are just disconnected.
const MOST_TURNED_AWAY: usize = 32;

/// The client ports, each with where its clients are.
pub(crate) type Listeners = Vec<(TcpListener, Side)>;

/// What the connections share.
struct Server {
    sentinel: Arc<Sentinel>,
    scripts: Arc<Scripts>,
    started: Instant,
    maxclients: usize,
    is_protected: bool,
    seats: Arc<Semaphore>,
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
    maxclients: usize,
    is_protected: bool,
) -> Result<()> {
    let maxclients = room_for(maxclients);
    let server = Arc::new(Server {
        sentinel,
        scripts,
        started: Instant::now(),
        maxclients,
        is_protected,
        seats: Arc::new(Semaphore::new(maxclients)),
        last_client_id: AtomicU64::new(0),
        profiles: Mutex::default(),
    });
    try_join_all(listeners.into_iter().map(|(it, side)| server.clone().accept(it, side))).await?;
    Ok(())
}

impl Server {
    async fn accept(self: Arc<Self>, listener: TcpListener, side: Side) -> Result<()> {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let doorstep = Arc::new(Semaphore::new(MOST_TURNED_AWAY));
        loop {
            let (socket, peer) = process::accept(&listener).await;
            let Ok(seat) = self.seats.clone().try_acquire_owned() else {
                if let Ok(place) = doorstep.clone().try_acquire_owned() {
                    let door = self.sentinel.trust.door.clone();
                    tokio::spawn(async move {
                        if let Ok(stream) = door.secure(socket).await {
                            process::turn_away(stream).await;
                        }
                        drop(place);
                    });
                }
                continue;
            };
            let (server, id) =
                (self.clone(), self.last_client_id.fetch_add(1, Ordering::Relaxed) + 1);
            tokio::spawn(async move {
                let door = &server.sentinel.trust.door;
                let Some(arrival) = door.admit(socket, peer, server.is_protected).await else {
                    return;
                };
                let connection = Connection::new(&server, arrival, Profile::new(id, peer), side);
                if let Err(error) = connection.serve().await {
                    tracing::debug!("lost the client at {peer}: {error}");
                }
                server.profiles.lock().remove(&id);
                drop(seat);
            });
        }
    }
}

/// How many of `wanted` clients fit in the limit on open files.
fn room_for(wanted: usize) -> usize {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let room = files.saturating_sub(RESERVED_FILES).max(files / 4) as usize;
    if room < wanted {
        tracing::warn!("only {room} clients fit in the limit of {files} open files");
    }
    room.min(wanted).min(Semaphore::MAX_PERMITS)
}
