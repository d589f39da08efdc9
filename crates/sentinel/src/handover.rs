//! Carries out a failover that an operator, a client or a master has asked for.

use std::sync::Arc;
use std::time::Duration;

use skerry_net::cluster::{FailoverRequest, drain};
use skerry_protocol::Topology;
use tokio::time::timeout;

use crate::rules::change::{Change, Refusal};
use crate::rules::manual;
use crate::sentinel::{CommitError, Sentinel};
use crate::watcher;

/// A master that cannot drain in this time is deposed anyway, which is as safe as if it had died.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// Returns a topology in which the epoch that the request names is over.
pub(crate) async fn fail_over(
    sentinel: &Sentinel,
    request: &FailoverRequest,
) -> Result<Arc<Topology>, CommitError> {
    loop {
        let topology =
            sentinel.topology().filter(|_| sentinel.is_elected()).ok_or(CommitError::NotLeader)?;
        let Some(shard) = topology.shard(&request.shard) else {
            return Err(Refusal(format!("there is no shard named {:?}", request.shard)).into());
        };
        if shard.epoch > request.epoch {
            return Ok(topology);
        }
        let asked = manual::to_probe(&topology, shard, request);
        let answers =
            watcher::probe_all(&topology, asked, sentinel.down_after, &sentinel.trust.dialer).await;
        let change = manual::decide(&topology, shard, request, &answers)?;
        if matches!(change, Change::HandOver(_)) && topology.is_up(shard.master) {
            let master = &topology.nodes[&shard.master.node].address;
            let drained = timeout(
                DRAIN_TIMEOUT,
                drain(master, topology.cluster, shard.epoch, &sentinel.trust.dialer),
            )
            .await;
            if !matches!(drained, Ok(Ok(()))) {
                tracing::warn!("{master} has not drained, so some of its clients will be cut off");
            }
        }
        // It is ignored if the shard has changed meanwhile, and is then decided afresh.
        sentinel.commit(change).await?;
    }
}
