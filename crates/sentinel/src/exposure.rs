//! Keeps this sentinel's `external-address` in the topology.

use std::time::Duration;

use anyhow::Result;
use skerry_net::cluster::{Exposure, Sentinels};
use skerry_protocol::Topology;

use crate::sentinel::Sentinel;

/// Lets this sentinel's own copy catch up with a change that it has asked for.
const PAUSE: Duration = Duration::from_millis(250);

pub(crate) async fn run(sentinel: &Sentinel) -> Result<()> {
    let own = Exposure { address: sentinel.address.clone(), external: sentinel.external.clone() };
    let mut topology = sentinel.topology.clone();
    let is_outdated = |topology: &Topology| {
        topology.sentinels.contains(&own.address)
            && topology.external.get(&own.address) != own.external.as_ref()
    };
    loop {
        let seen = topology.wait_for(|it| it.as_deref().is_some_and(is_outdated)).await?.clone();
        let seen = seen.expect("it was awaited");
        let sentinels =
            Sentinels::new(&seen.sentinels, Some(seen.cluster), &sentinel.trust.dialer)?;
        if let Err(error) = sentinels.expose(own.clone()).await {
            tracing::debug!("cannot record the external address yet: {error}");
        }
        tokio::time::sleep(PAUSE).await;
    }
}
