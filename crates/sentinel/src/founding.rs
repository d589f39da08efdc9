//! Founds a cluster, once.
//!
//! Only the first listed sentinel may, and only when every other answers that it is in no cluster.
//! A majority would not do: a founder that has lost its disk would then need only one more empty
//! sentinel to start a rival to the cluster that the third still holds. Nor may it when a
//! group that has grown beyond its list is calling for a member at its address.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures_util::future::join_all;
use openraft::impls::BasicNode;
use skerry_net::cluster::transport::Affiliation;
use skerry_net::cluster::wire::render_all;
use skerry_protocol::{Address, ClusterId};
use tokio::time::{Instant, sleep};

use crate::rules::SentinelId;
use crate::sentinel::Sentinel;
use crate::{group, seat};

/// A sentinel that lists no others has nobody to ask, so it gives its group time to call.
const LISTENING_TIME: Duration = Duration::from_secs(2);
/// Sentinels that are started together are all there within this time. It passes in silence.
const START_UP: Duration = Duration::from_secs(3);
const START_UP_PAUSE: Duration = Duration::from_millis(10);
const LATER_PAUSE: Duration = Duration::from_millis(250);

/// Returns when this sentinel has no more to do for the founding.
pub(crate) async fn run(sentinel: &Sentinel) -> Result<()> {
    let (founder, others) = sentinel.founders.split_first().expect("a sentinel lists itself");
    if *founder != sentinel.address {
        return Ok(());
    }
    if others.is_empty() && !sentinel.raft.is_initialized().await? {
        sleep(LISTENING_TIME).await;
    }
    let started = Instant::now();
    let mut reported = String::new();
    while !sentinel.raft.is_initialized().await? && !is_enrolled(sentinel) {
        match call_roll(sentinel, others).await {
            Ok(members) => {
                sentinel.join(signed_cluster_id(sentinel.id)).await?;
                if !is_enrolled(sentinel) {
                    sentinel.raft.initialize(members).await?;
                }
            }
            Err(_) if started.elapsed() < START_UP => sleep(START_UP_PAUSE).await,
            Err(obstacle) => {
                if reported != obstacle.to_string() {
                    reported = obstacle.to_string();
                    tracing::warn!("not founding a cluster: {reported}");
                }
                sleep(LATER_PAUSE).await;
            }
        }
    }
    Ok(())
}

/// It starts with its founder's id, so that a founder that crashes half way knows to carry on.
fn signed_cluster_id(founder: SentinelId) -> ClusterId {
    let mut cluster = ClusterId::random();
    cluster.0[..size_of::<SentinelId>()].copy_from_slice(&founder.to_be_bytes());
    cluster
}

/// Whether it is in a cluster that another has founded.
fn is_enrolled(sentinel: &Sentinel) -> bool {
    sentinel.affiliation.cluster().is_some_and(|it| !it.0.starts_with(&sentinel.id.to_be_bytes()))
}

/// The members of the new cluster, or what stands in the way of one.
async fn call_roll(
    sentinel: &Sentinel,
    others: &[Address],
) -> Result<BTreeMap<SentinelId, BasicNode>> {
    // In order, so that the same obstacle is named each time.
    let ids = join_all(others.iter().map(|address| introduce(sentinel, address))).await;
    let ids = ids.into_iter().collect::<Result<Vec<_>>>()?;
    ensure!(seat::claimant(sentinel).await.is_none(), "one has a seat for this sentinel already");
    let mut members = BTreeMap::from([(sentinel.id, BasicNode::new(&sentinel.address))]);
    for (id, address) in ids.into_iter().zip(others) {
        if let Some(twin) = members.insert(id, BasicNode::new(address)) {
            bail!("{} and {address} are the same sentinel, or copies of one", twin.addr);
        }
    }
    Ok(members)
}

async fn introduce(sentinel: &Sentinel, address: &Address) -> Result<SentinelId> {
    let other = group::introduce(address, Affiliation::new(None, &sentinel.trust.dialer)).await?;
    ensure!(!other.affiliated, "{address} already belongs to one");
    // With different lists, two sentinels could each take itself for the first.
    ensure!(
        other.founders == render_all(&sentinel.founders),
        "{address} has a different `sentinels` setting: {}",
        other.founders.join(" "),
    );
    Ok(other.sentinel)
}
