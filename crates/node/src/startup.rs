//! Starts a node, and stops it.

use std::sync::Arc;

use anyhow::{Context, Result};
use skerry_net::process::{self, DataFolder};
use skerry_store::Bin;
use tokio::net::TcpListener;
use tokio::runtime::Builder;

use crate::membership::Membership;
use crate::node::Node;
use crate::{NodeSettings, busy, connection, housekeeping, service};

/// Room for a script that nests calls, and within them tables or source, as deeply as it may.
const IO_STACK: usize = 32 << 20;

/// Runs a node until it is asked to stop.
pub fn run(settings: NodeSettings) -> Result<()> {
    settings.validate()?;
    service::start_log(&settings)?;
    let folder = DataFolder::open(&settings.dir)?;
    let listeners = process::listen(&settings.bind, settings.port)?;
    let _pid_file = service::PidFile::write(&settings);

    let control = Builder::new_current_thread().enable_all().build()?;
    let io = Builder::new_multi_thread()
        .worker_threads(settings.io_threads.get())
        .thread_name("io")
        .thread_stack_size(IO_STACK)
        .enable_all()
        .build()
        .context("cannot start the I/O threads")?;
    // Otherwise memory goes back to the system only while more is being allocated.
    if let Err(error) = tikv_jemalloc_ctl::background_thread::write(true) {
        tracing::warn!("freed memory will return to the system slowly: {error}");
    }
    let (bin, garbage) = Bin::new();
    std::thread::Builder::new().name("free".into()).spawn(|| garbage.into_iter().for_each(drop))?;

    let membership = {
        let _in_control = control.enter();
        Membership::open(&settings, &folder)?
    };
    let identity = membership.as_ref().map(Membership::identity);
    let node = Arc::new(Node::new(settings.clone(), identity, bin));
    {
        let _in_io = io.enter();
        if let Some(master) = settings.replicaof {
            node.follow_standalone(&mut node.lock_blocking(), Some(master));
        }
        tokio::spawn(housekeeping::run(node.clone()));
        for listener in listeners {
            tokio::spawn(connection::accept(node.clone(), TcpListener::from_std(listener)?));
        }
    }
    tracing::info!("listening on port {}", settings.port);
    service::report_ready(settings.supervised);

    let outcome = control.block_on(async {
        let take_part = async {
            match membership {
                Some(membership) => membership.run(node.clone(), &folder, io.handle()).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = process::stop_requested() => Ok(()),
            () = node.shutdown.notified() => Ok(()),
            never = busy::keep_watch(&node) => match never {},
            ended = take_part => ended,
        }
    });
    tracing::info!("stopping");
    // The process is about to end, which frees everything faster than destructors would.
    std::mem::forget((node, io, control));
    outcome
}
