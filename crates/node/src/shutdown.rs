//! Stops a node without losing what it has acknowledged.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::node::{Node, PATIENCE};
use crate::persistence::{self, Done};
use crate::{handover, replication};

/// The options of `SHUTDOWN`. A signal has none.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stop {
    /// Whether to save a snapshot, if that is not left to the `save` rules.
    pub(crate) save: Option<bool>,
    /// Do not wait for replicas, or hand over to one.
    pub(crate) now: bool,
    /// Stop even if the snapshot fails.
    pub(crate) force: bool,
}

/// Begins to stop. The answer comes only if the node goes on instead.
pub(crate) fn request(node: &Arc<Node>, stop: Stop) -> Done {
    let ((answer, done), node) = (oneshot::channel(), node.clone());
    tokio::spawn(async move {
        let aborted = node.shutdown_aborted.notified();
        // A request that may not wait or save need not wait for an earlier one either.
        let is_urgent = stop.now && stop.save == Some(false);
        let _one_at_a_time = if is_urgent { None } else { Some(node.stopping.lock().await) };
        let prepared = tokio::select! {
            biased;
            () = aborted => Err("SHUTDOWN ABORT was sent".into()),
            prepared = prepare(&node, stop) => prepared,
        };
        match prepared {
            Ok(()) => {
                node.shutdown.notify_one();
                std::future::pending().await
            }
            Err(why) => {
                tracing::error!("not stopping after all: {why}");
                node.lock().await.change_holds(|holds| holds.is_stopping = false);
                let _ = answer.send(Err(why));
            }
        }
    });
    done
}

async fn prepare(node: &Arc<Node>, stop: Stop) -> Result<(), String> {
    // With an append-only file, all that has been acknowledged is safe whatever else fails.
    let is_safe = || node.log.state().is_stored() && stop.save != Some(true);
    if !stop.now {
        handover::step_down(node, "this node is stopping").await;
    }
    let (end, patience) = loop {
        if let Some(core) = node.try_lock().as_deref_mut() {
            if !core.server.chores.is_loaded() {
                return Ok(());
            }
            core.change_holds(|holds| holds.is_stopping = true);
            // A member's in-sync replicas lack nothing that has been acknowledged.
            let waits = !stop.now && node.identity.is_none();
            replication::ask_for_acknowledgements(node, core);
            let patience =
                if waits { core.server.settings.shutdown_timeout.0 } else { Duration::ZERO };
            break (core.server.position.offset, patience);
        }
        if node.scripts.is_busy() && is_safe() {
            return Ok(());
        }
        sleep(PATIENCE).await;
    };

    let have_caught_up = node.log.progressed(|| {
        let log = node.log.state();
        log.followers.values().all(|it| it.acknowledged.is_none_or(|(at, _)| at >= end))
    });
    let _ = timeout(patience, have_caught_up).await;

    let saved = {
        let core = &mut *node.lock().await;
        if !stop.save.unwrap_or(!core.server.settings.save.is_empty()) {
            return Ok(());
        }
        let saved = core.server.chores.save.request();
        persistence::tend(node, core);
        saved
    };
    let outcome = saved.await.expect("a chore that is requested is run");
    outcome.or_else(|why| if stop.force || is_safe() { Ok(()) } else { Err(why) })
}
