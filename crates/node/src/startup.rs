//! Starts a node, and stops it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use std::{net, thread};

use anyhow::{Context, Result};
use rustix::process::Signal;
use skerry_net::process::{self, DataFolder};
use skerry_net::trust::Door;
use skerry_protocol::Side;
use skerry_store::Bin;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Handle};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::membership::Membership;
use crate::node::Node;
use crate::shutdown::{self, Stop};
use crate::{NodeSettings, busy, connection, housekeeping, monitoring, persistence, service};

/// Clients wait for a load that is no longer than this, rather than be told that it is under way.
const BRIEF_LOAD: Duration = Duration::from_secs(1);

/// Runs a node until it is asked to stop.
pub fn run(settings: NodeSettings) -> Result<()> {
    settings.validate()?;
    let trust = settings.load_trust()?;
    service::start_log(&settings)?;
    let folder = DataFolder::open(&settings.dir)?;
    let access = settings.users().open(!settings.sentinels.is_empty())?;
    let listeners = listen(&settings, &trust.door)?;
    let _pid_file = service::PidFile::write(&settings);

    let control = Builder::new_current_thread().enable_all().build()?;
    let io = Builder::new_multi_thread()
        .worker_threads(settings.io_threads.get())
        // With over 256 clients ready, the longest waiting overflow into the global queue. Unless
        // that goes first, some wait ten times as long as the rest.
        .global_queue_interval(1)
        .thread_name("io")
        .thread_stack_size(skerry_engine::SCRIPT_STACK)
        .enable_all()
        .build()
        .context("cannot start the I/O threads")?;
    // Otherwise memory goes back to the system only while more is being allocated.
    if let Err(error) = tikv_jemalloc_ctl::background_thread::write(true) {
        tracing::warn!("freed memory will return to the system slowly: {error}");
    }
    let (bin, garbage) = Bin::new();
    thread::Builder::new().name("free".into()).spawn(|| garbage.into_iter().for_each(drop))?;

    let membership = {
        let _in_control = control.enter();
        Membership::open(&settings, &trust, &folder)?
    };
    let identity = membership.as_ref().map(Membership::identity);
    let node = Arc::new(Node::new(settings.clone(), identity, trust.dialer, access, bin));
    let http = monitoring::serve(&node, &settings, &trust.door, io.handle(), control.handle())?;
    let syncing = node.clone();
    thread::Builder::new().name("sync".into()).spawn(move || syncing.log.keep_syncing())?;
    let listeners = {
        let _in_io = io.enter();
        // A file that outgrows its limit is then an error, like a full disk, and not a death.
        drop(signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?);
        let register = |(listener, side, door)| Ok((TcpListener::from_std(listener)?, side, door));
        listeners.into_iter().map(register).collect::<Result<Vec<_>>>()?
    };
    let (announce_loaded, loaded) = watch::channel(false);
    let loaded = || {
        let mut loaded = loaded.clone();
        async move { _ = loaded.wait_for(|&is_loaded| is_loaded).await }
    };
    for (listener, side, door) in listeners {
        let (node, loaded) = (node.clone(), loaded());
        io.spawn(async move {
            let _ = timeout(BRIEF_LOAD, loaded).await;
            connection::accept(node, listener, side, door).await;
        });
    }

    let outcome = control.block_on(async {
        let start = async {
            let starting = node.clone();
            io.spawn_blocking(move || start(&starting, &settings)).await??;
            announce_loaded.send_replace(true);
            std::future::pending().await
        };
        let take_part = async {
            match membership {
                Some(membership) => {
                    membership.run(node.clone(), &folder, io.handle(), http, loaded()).await
                }
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            never = obey_signals(&node, io.handle()) => match never {},
            () = node.shutdown.notified() => Ok(()),
            never = busy::keep_watch(&node) => match never {},
            ended = start => ended,
            ended = take_part => ended,
        }
    });
    tracing::info!("stopping");
    let closed = node.log.close().context("the append-only file was not left whole");
    // The process is about to end, which frees everything faster than destructors would.
    std::mem::forget((node, io, control));
    outcome.and(closed)
}

/// Only a standalone node may have a port in the clear beside one for TLS.
fn listen(settings: &NodeSettings, door: &Door) -> Result<Vec<(net::TcpListener, Side, Door)>> {
    let NodeSettings { bind, external_address, port, .. } = settings;
    let main_port = settings.trust().member_port();
    let main = process::listen_on_both_sides(bind, main_port, external_address.as_ref())?;
    let mut all = Vec::from_iter(main.into_iter().map(|(it, side)| (it, side, door.clone())));
    if settings.sentinels.is_empty() && ![0, main_port].contains(port) {
        let plain = process::listen(bind, *port)?;
        all.extend(plain.into_iter().map(|it| (it, Side::Inside, door.without_tls())));
    }
    Ok(all)
}

/// Loads the data, and takes up a role.
fn start(node: &Arc<Node>, settings: &NodeSettings) -> Result<()> {
    persistence::load(node, settings)?;
    let core = &mut *node.lock_blocking();
    match node.identity {
        Some(_) => node.stand_by(core),
        None => node.follow_standalone(core, settings.replicaof.clone()),
    }
    persistence::tend(node, core);
    tokio::spawn(persistence::keep_log(node.clone()));
    tokio::spawn(housekeeping::run(node.clone()));
    tracing::info!("ready on port {}", settings.announced_port());
    service::report_ready(settings.supervised);
    Ok(())
}

async fn obey_signals(node: &Arc<Node>, io: &Handle) -> Infallible {
    loop {
        process::stop_requested().await;
        let _in_io = io.enter();
        drop(shutdown::request(node, Stop::default()));
    }
}
