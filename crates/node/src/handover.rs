//! Planned failover: a master steps down, so that no client is left in doubt.
//!
//! Any in-sync replica may be promoted at any time, so nothing here is needed for safety. It only
//! lets every command either finish on the old master or start on the new.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use skerry_net::cluster::FailoverRequest;
use skerry_net::process::beat;
use skerry_protocol::{Epoch, NodeId};
use tokio::time::{sleep, timeout};

use crate::node::Node;
use crate::replication;

/// How long a master that has drained waits to be deposed before it serves again.
const MAX_HOLD: Duration = Duration::from_secs(2);
/// How long a master that is stopping tries to hand over.
const MAX_ATTEMPT: Duration = Duration::from_secs(3);
const HEALTH_PERIOD: Duration = Duration::from_millis(200);

/// Holds back all commands, and returns when the replicas have all that the master has.
pub(crate) async fn drain(node: Arc<Node>, epoch: Epoch) -> Result<()> {
    let position = {
        let core = &mut *node.lock().await;
        let is_master = core.engine.services.duty.is_master() && core.server.epoch == epoch;
        ensure!(is_master, "it is not the master in epoch {epoch}");
        core.change_holds(|holds| holds.handovers += 1);
        core.server.position
    };
    let holder = node.clone();
    tokio::spawn(async move {
        let _ = timeout(MAX_HOLD, holder.log.reign_over(position.reign)).await;
        holder.lock().await.change_holds(|holds| holds.handovers -= 1);
    });
    // A commit also shows that the lease of the master before this one is over.
    node.log.committed(position).await?;
    let position = {
        let core = &mut *node.lock().await;
        ensure!(core.server.position.reign == position.reign, "its role has changed");
        replication::release_leases(&node, core);
        core.server.position
    };
    Ok(node.log.committed(position).await?)
}

/// Has the sentinels end the epoch that this node is in, and waits until it has heard so itself.
pub(crate) async fn request(node: &Node, successor: Option<NodeId>) -> Result<()> {
    let (me, reign) =
        (node.identity.as_ref().context("this node has no sentinels")?, node.log.reign());
    let status = me.sentinels.status().await?;
    ensure!(status.sentinels.iter().any(|it| it.leader), "the sentinels have no leader");
    let shard = status.topology.shard_of(me.member.node).context("this node is in no shard")?;
    let epoch = node.log.state().epoch;
    let request = FailoverRequest { shard: shard.name.clone(), epoch, successor, force: false };
    me.sentinels.fail_over(request).await?;
    let _ = timeout(MAX_HOLD, node.log.reign_over(reign)).await;
    Ok(())
}

/// Gives the shard to an in-sync replica, if this is a master that has one.
pub(crate) async fn step_down(node: &Node, why: &str) {
    if !node.log.state().has_in_sync_replica() {
        return;
    }
    let attempt = timeout(MAX_ATTEMPT, request(node, None)).await;
    match attempt.context("the sentinels did not answer in time").flatten() {
        Ok(()) => tracing::warn!("handed the shard over, since {why}"),
        Err(error) => tracing::warn!("cannot hand the shard over, though {why}: {error:#}"),
    }
}

/// Treats a disk that takes no writes, or an engine that makes no progress, as a death. It is for a
/// thread that never takes the engine.
pub(crate) async fn watch_health(node: &Node, stall_timeout: Duration) -> Result<()> {
    // Counted in beats, since a freeze of the whole process is not the engine's fault.
    let (mut stalled_for, mut had_fault) = (Duration::ZERO, false);
    loop {
        beat(HEALTH_PERIOD).await;
        let has_progressed = node.has_progressed.swap(false, Ordering::Relaxed);
        stalled_for = if has_progressed { Duration::ZERO } else { stalled_for + HEALTH_PERIOD };
        let has_fault = node.log.state().fault().is_some();
        if std::mem::replace(&mut had_fault, has_fault) && has_fault {
            step_down(node, "its disk takes no writes").await;
        } else if !stall_timeout.is_zero() && stalled_for >= stall_timeout {
            step_down(node, "its engine has stalled").await;
        } else {
            continue;
        }
        sleep(MAX_HOLD).await;
    }
}
