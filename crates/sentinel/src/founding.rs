//! Founds a cluster, once.
//!
//! Only the first listed sentinel may, and only when every other answers that it is in no cluster.
//! A majority would not do: a founder that has lost its disk would then need only one more empty
//! sentinel to start a rival to the cluster that the third still holds.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures_util::future::try_join_all;
use openraft::impls::BasicNode;
use skerry_net::cluster::Error;
use skerry_net::cluster::transport::{Affiliation, Link};
use skerry_net::cluster::wire::proto::IntroduceRequest;
use skerry_net::cluster::wire::proto::peer_client::PeerClient;
use skerry_net::cluster::wire::render_all;
use skerry_protocol::ClusterId;
use tokio::time::{Instant, sleep, timeout};

use crate::rules::SentinelId;
use crate::sentinel::Sentinel;

const CALL_TIMEOUT: Duration = Duration::from_secs(2);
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
    let links = others.iter().map(|address| Link::new(address, Affiliation::default()));
    let links = links.collect::<Result<Vec<_>, _>>()?;
    let started = Instant::now();
    let mut reported = String::new();
    while !sentinel.raft.is_initialized().await? {
        match call_roll(sentinel, &links).await {
            Ok(members) => {
                sentinel.join(ClusterId::random()).await?;
                sentinel.raft.initialize(members).await?;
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

/// The members of the new cluster, or what stands in the way of one.
async fn call_roll(
    sentinel: &Sentinel,
    others: &[Link],
) -> Result<BTreeMap<SentinelId, BasicNode>> {
    let ids = try_join_all(others.iter().map(|link| introduce(sentinel, link))).await?;
    let mut members = BTreeMap::from([(sentinel.id, BasicNode::new(&sentinel.address))]);
    for (id, address) in ids.into_iter().zip(others.iter().map(Link::address)) {
        if let Some(twin) = members.insert(id, BasicNode::new(address)) {
            bail!("{} and {address} are the same sentinel, or copies of one", twin.addr);
        }
    }
    Ok(members)
}

async fn introduce(sentinel: &Sentinel, link: &Link) -> Result<SentinelId> {
    let address = link.address();
    let call = link.call(|c| async { PeerClient::new(c).introduce(IntroduceRequest {}).await });
    let other = timeout(CALL_TIMEOUT, call).await.map_err(|_| Error::timed_out(address))??;
    ensure!(!other.affiliated, "{address} already belongs to one");
    // With different lists, two sentinels could each take itself for the first.
    ensure!(
        other.founders == render_all(&sentinel.founders),
        "{address} has a different `sentinels` setting: {}",
        other.founders.join(" "),
    );
    Ok(other.sentinel)
}
