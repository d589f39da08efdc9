//! The client of a sentinel group.
//!
//! It asks and follows all the sentinels at once, so a dead one delays nothing. The addresses that
//! it starts with give way to those in the newest topology that it sees.

mod changes;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use skerry_protocol::{Address, ClusterId, Side, Topology, Version};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::transport::{Affiliation, Link};
use super::wire::proto;
use super::wire::proto::directory_client::DirectoryClient;
use super::wire::proto::sentinel_client::SentinelClient;
use super::{Error, SentinelStatus, Status, TopologyWatch, View};
use crate::trust::Dialer;

const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the other sentinels have to answer for a status once the leader has.
const STRAGGLER_TIMEOUT: Duration = Duration::from_millis(300);
const RETRY_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_REDIAL_PAUSE: Duration = Duration::from_millis(250);

type Latest = watch::Sender<Option<Arc<Topology>>>;

#[derive(Clone)]
pub struct Sentinels {
    /// Wakes its receivers only when the addresses change.
    roster: watch::Sender<Roster>,
    affiliation: Affiliation,
    /// Every topology that this client returns has the addresses that suit this side.
    side: Side,
}

struct Roster {
    /// Of the topology that the addresses are from.
    version: Version,
    links: Vec<Arc<Link>>,
}

impl Sentinels {
    /// Talks only to `cluster` or, given none, to the first cluster that answers.
    pub fn new(
        addresses: &[Address],
        cluster: Option<ClusterId>,
        dialer: &Dialer,
    ) -> Result<Sentinels, Error> {
        if addresses.is_empty() {
            return Err(Error::NoSentinels);
        }
        let affiliation = Affiliation::new(cluster, dialer);
        let links = addresses.iter().map(|address| Link::new(address, affiliation.clone()));
        let links = links.map(|link| link.map(Arc::new)).collect::<Result<_, _>>()?;
        let roster = watch::Sender::new(Roster { version: Version(0), links });
        Ok(Sentinels { roster, affiliation, side: Side::Inside })
    }

    /// Keeps its addresses until it sees a topology that is newer than `version`.
    #[must_use]
    pub fn as_of(self, version: Version) -> Sentinels {
        self.roster.send_modify(|roster| roster.version = version);
        self
    }

    /// The copy of the topology that a node, proxy or sentinel holds, as members see it.
    pub async fn topology_at(any_member: &Address, dialer: &Dialer) -> Result<Topology, Error> {
        let link = Link::new(any_member, Affiliation::new(None, dialer))?;
        let request = proto::GetTopologyRequest {};
        let call = link.call(|c| async { DirectoryClient::new(c).get_topology(request).await });
        let reply = timeout(QUERY_TIMEOUT, call).await.map_err(|_| Error::timed_out(any_member))?;
        link.decode(reply?)
    }

    /// Finds the sentinels from the copy of the topology that a node, proxy or sentinel holds.
    pub async fn discover(
        any_member: &Address,
        dialer: &Dialer,
    ) -> Result<(Sentinels, Topology), Error> {
        let topology = Sentinels::topology_at(any_member, dialer).await?;
        let from = |side| {
            let seen = topology.seen_from(side).into_owned();
            let sentinels =
                Sentinels::new(&seen.sentinels, Some(seen.cluster), dialer)?.as_of(seen.version);
            Ok((Sentinels { side, ..sentinels }, seen))
        };
        if topology.external.is_empty() || topology.external.contains_key(any_member) {
            return from(Side::Inside);
        }
        // A proxy's address, or another name for a member, does not tell which side this is.
        let (outside, seen) = from(Side::Outside)?;
        let is_outside = topology.external.values().any(|external| external == any_member)
            || seen.sentinels != topology.sentinels && outside.status().await.is_ok();
        if is_outside { Ok((outside, seen)) } else { from(Side::Inside) }
    }

    /// Succeeds if any sentinel answers, whether or not there is a leader.
    pub async fn status(&self) -> Result<Status, Error> {
        let mut roster = self.roster.subscribe();
        loop {
            let links = roster.borrow_and_update().links.clone();
            tokio::select! {
                biased;
                _ = roster.changed() => {}
                status = self.status_from(&links) => if !roster.has_changed().unwrap_or(false) {
                    return status;
                },
            }
        }
    }

    async fn status_from(&self, links: &[Arc<Link>]) -> Result<Status, Error> {
        let mut calls: FuturesUnordered<_> =
            links.iter().map(|link| async move { (link, self.view(link).await) }).collect();
        let mut deadline = Instant::now() + QUERY_TIMEOUT;
        let (mut views, mut failures) = (BTreeMap::new(), BTreeMap::new());
        while let Ok(Some((link, answer))) = timeout_at(deadline, calls.next()).await {
            match answer {
                Ok(view) => {
                    if view.leader {
                        deadline = deadline.min(Instant::now() + STRAGGLER_TIMEOUT);
                    }
                    views.insert(link.address(), view);
                }
                Err(error) => drop(failures.insert(link.address().clone(), error)),
            }
        }
        let best = views.iter().max_by_key(|(_, view)| (view.leader, view.topology.version));
        let Some((&informant, view)) = best else {
            return Err(self.explain("no sentinel answered", failures));
        };
        let sentinels = links.iter().map(|link| link.address()).map(|address| SentinelStatus {
            address: address.clone(),
            reachable: views.contains_key(address),
            leader: view.leader && address == informant,
        });
        let View { topology, reports, waiting, events, .. } = view.clone();
        Ok(Status { topology, sentinels: sentinels.collect(), reports, waiting, events })
    }

    /// The newest topology that any sentinel has sent, for as long as a receiver is kept.
    pub fn follow(&self) -> TopologyWatch {
        let (latest, receiver) = watch::channel(None);
        let (sentinels, mut roster) = (self.clone(), self.roster.subscribe());
        tokio::spawn(async move {
            loop {
                let links = roster.borrow_and_update().links.clone();
                tokio::select! {
                    _ = join_all(links.iter().map(|link| sentinels.follow_one(link, &latest))) => {}
                    _ = roster.changed() => {}
                    () = latest.closed() => return,
                }
            }
        });
        receiver
    }

    async fn follow_one(&self, link: &Link, latest: &Latest) {
        let mut pause = RETRY_PAUSE;
        let mut warned = false;
        loop {
            let Err(error) = self.stream(link, latest, &mut pause).await;
            if matches!(error, Error::ForeignCluster(_)) && !warned {
                tracing::warn!("not following the sentinel at {error}");
                warned = true;
            }
            sleep(pause).await;
            // A member with no topology cannot serve, so it keeps asking at the full rate.
            if latest.borrow().is_some() {
                pause = (pause * 2).min(LONGEST_REDIAL_PAUSE);
            }
        }
    }

    async fn stream(
        &self,
        link: &Link,
        latest: &Latest,
        pause: &mut Duration,
    ) -> Result<std::convert::Infallible, Error> {
        let request = proto::FollowRequest {};
        let mut stream =
            link.call(|c| async { SentinelClient::new(c).follow(request).await }).await?;
        loop {
            let topology = self.accept(link, link.receive(&mut stream).await?)?;
            *pause = RETRY_PAUSE;
            latest.send_if_modified(|known| {
                let newer = known.as_ref().is_none_or(|known| known.version < topology.version);
                if newer {
                    *known = Some(Arc::new(topology));
                }
                newer
            });
        }
    }

    async fn view(&self, link: &Link) -> Result<View, Error> {
        let request = proto::GetViewRequest {};
        let reply = link.call(|c| async { SentinelClient::new(c).get_view(request).await }).await?;
        let mut view: View = link.decode(reply)?;
        let named =
            view.events.iter_mut().flat_map(|event| [&mut event.address, &mut event.master]);
        for address in named.flatten() {
            *address = view.topology.address_from(self.side, address).clone();
        }
        Ok(View { topology: self.accept(link, view.topology)?, ..view })
    }

    fn links(&self) -> Vec<Arc<Link>> {
        self.roster.borrow().links.clone()
    }

    /// Adopts the topology's sentinels, if it is the newest so far.
    fn learn(&self, topology: &Topology) {
        self.roster.send_if_modified(|roster| {
            if topology.version <= roster.version {
                return false;
            }
            roster.version = topology.version;
            if roster.links.iter().map(|link| link.address()).eq(&topology.sentinels) {
                return false;
            }
            let link = |address| {
                let kept = roster.links.iter().find(|link| link.address() == address).cloned();
                kept.or_else(|| Link::new(address, self.affiliation.clone()).ok().map(Arc::new))
            };
            roster.links = topology.sentinels.iter().filter_map(link).collect();
            true
        });
    }

    /// Checks the cluster, for the calls that were made before this client knew its own.
    fn accept(&self, link: &Link, topology: Topology) -> Result<Topology, Error> {
        if self.affiliation.join(topology.cluster) {
            let topology = topology.seen_from(self.side).into_owned();
            self.learn(&topology);
            return Ok(topology);
        }
        let (address, cluster) = (link.address(), topology.cluster);
        Err(Error::ForeignCluster(format!(
            "{address}: it belongs to another cluster, {cluster:.8}"
        )))
    }

    /// One address that another cluster has taken over is an outage. Most of them are a mistake.
    fn explain(&self, summary: &str, mut failures: BTreeMap<Address, Error>) -> Error {
        let foreign = failures.values().filter(|e| matches!(e, Error::ForeignCluster(_))).count();
        let links = self.links();
        let reasons = links.iter().map(|link| link.address()).map(|address| {
            failures.remove(address).unwrap_or_else(|| Error::timed_out(address)).to_string()
        });
        let reasons = reasons.collect::<Vec<_>>().join("; ");
        if foreign > links.len() / 2 {
            Error::ForeignCluster(format!("the sentinels belong to another cluster ({reasons})"))
        } else {
            Error::Unavailable(format!("{summary} ({reasons})"))
        }
    }
}
