//! The changes that a client can ask of the sentinels.
//!
//! Each goes to all of them at once. Only the leader takes it, so this costs two refusals, and in
//! return there is no leader to remember and no dead sentinel to wait out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use skerry_protocol::{Address, Amendment, Catalog, ClusterId, Topology};
use tokio::time::{Instant, sleep, timeout_at};
use tonic::Response;

use super::{RETRY_PAUSE, Sentinels};
use crate::cluster::transport::{Connection, Link};
use crate::cluster::wire::proto::sentinel_client::SentinelClient;
use crate::cluster::wire::{encode_all, proto};
use crate::cluster::{
    Error, Exposure, FailoverRequest, InSyncChange, MigrationChange, Registration, RosterChange,
    ShardPlan,
};

/// Long enough for a change to outlast an election.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(5);
/// One to learn which run is on record, one to replace it, and one for a dead run's late request.
const REGISTRATION_ATTEMPTS: usize = 3;

/// Of amendments that race, one wins each round.
const AMENDMENT_ATTEMPTS: usize = 64;

impl Sentinels {
    /// Records a sentinel's external address, or that it has none.
    pub async fn expose(&self, exposure: Exposure) -> Result<Topology, Error> {
        let request = &proto::Exposure::from(exposure);
        self.propose(|mut sentinel| async move { sentinel.expose(request.clone()).await }).await
    }

    /// Makes a member the current run of its node. Only that run itself may call this.
    pub async fn register(&self, mut registration: Registration) -> Result<ClusterId, Error> {
        let member = registration.member;
        for _ in 0..REGISTRATION_ATTEMPTS {
            let request = &proto::Registration::from(&registration);
            let topology = self
                .propose(|mut sentinel| async move { sentinel.register(request.clone()).await })
                .await?;
            registration.replaces = topology.nodes.get(&member.node).map(|node| node.incarnation);
            if registration.replaces == Some(member.incarnation) {
                return Ok(topology.cluster);
            }
        }
        Err(Error::Unavailable(format!("other processes keep registering as node {}", member.node)))
    }

    /// `Ok` means that a decision was committed, either way, and holds a topology at least as new
    /// as it. After an error the outcome is unknown, and the same change may be sent again.
    pub async fn change_in_sync(&self, change: InSyncChange) -> Result<Topology, Error> {
        let request = &proto::InSyncChange::from(&change);
        self.propose(|mut sentinel| async move { sentinel.change_in_sync(request.clone()).await })
            .await
    }

    /// Makes a cluster's first shards. Refused if it has any.
    pub async fn init(&self, shards: Vec<ShardPlan>) -> Result<Topology, Error> {
        let request = &proto::InitRequest { shards: encode_all(&shards) };
        self.propose(|mut sentinel| async move { sentinel.init(request.clone()).await }).await
    }

    /// Returns a topology in which the epoch that the request names is over.
    pub async fn fail_over(&self, request: FailoverRequest) -> Result<Topology, Error> {
        let request = &proto::FailoverRequest::from(&request);
        self.propose(|mut sentinel| async move { sentinel.fail_over(request.clone()).await }).await
    }

    /// Gives the running sentinel at `address` a vote, once it has caught up.
    pub async fn add_sentinel(&self, address: &Address) -> Result<Topology, Error> {
        let request = &proto::SentinelAddress { address: address.to_string() };
        self.propose(|mut sentinel| async move { sentinel.add_sentinel(request.clone()).await })
            .await
    }

    pub async fn remove_sentinel(&self, address: &Address) -> Result<Topology, Error> {
        let request = &proto::SentinelAddress { address: address.to_string() };
        self.propose(|mut sentinel| async move { sentinel.remove_sentinel(request.clone()).await })
            .await
    }

    /// For the sentinel `id` itself: claims the seat at its address. Refused if there is none.
    pub async fn join(&self, id: u64, address: &Address) -> Result<Topology, Error> {
        let request = &proto::Seat { sentinel: id, address: address.to_string() };
        self.propose(|mut sentinel| async move { sentinel.join(request.clone()).await }).await
    }

    /// For the sentinel `id` itself: takes its seat to its new address.
    pub async fn move_seat(&self, id: u64, address: &Address) -> Result<Topology, Error> {
        let request = &proto::Seat { sentinel: id, address: address.to_string() };
        self.propose(|mut sentinel| async move { sentinel.move_seat(request.clone()).await }).await
    }

    /// `Ok` holds a topology at least as new as the decision, which may have been to ignore it.
    pub async fn migrate(&self, change: MigrationChange) -> Result<Topology, Error> {
        let request = &proto::MigrationChange::from(change);
        self.propose(|mut sentinel| async move { sentinel.migrate(request.clone()).await }).await
    }

    /// `Ok` holds a topology at least as new as the decision. Asking again is safe.
    pub async fn change_roster(&self, change: RosterChange) -> Result<Topology, Error> {
        let request = &proto::RosterChange::from(change);
        self.propose(|mut sentinel| async move { sentinel.change_roster(request.clone()).await })
            .await
    }

    /// Makes the change that `draft` draws up for the newest catalog, which `known` need not be.
    /// Returns a topology that has it. After an error other than a refusal, the outcome is unknown.
    pub async fn amend<E: From<Error>>(
        &self,
        known: &Catalog,
        mut draft: impl FnMut(&Catalog) -> Result<Amendment, E>,
    ) -> Result<Topology, E> {
        let mut known = known.clone();
        for _ in 0..AMENDMENT_ATTEMPTS {
            // Even a draft that fails, or changes nothing, stands only if `known` is the newest.
            let drafted = draft(&known);
            let changes = drafted.as_ref().ok().cloned().unwrap_or_default();
            let amendment = Amendment { revision: known.revision, ..changes };
            let request = &proto::Catalog::from(&amendment);
            let proposal =
                self.propose(|mut sentinel| async move { sentinel.amend(request.clone()).await });
            let topology = match proposal.await {
                Ok(topology) => topology,
                Err(error) => return drafted.and(Err(error.into())),
            };
            let expected = known.revision + u64::from(!known.includes(&amendment));
            if topology.catalog.revision == expected && topology.catalog.includes(&amendment) {
                return drafted.map(|_| topology);
            }
            known = topology.catalog;
        }
        Err(Error::Unavailable("others keep changing the users or the functions".into()).into())
    }

    /// Offers a change to every sentinel, each at its own pace, until the leader decides on it.
    async fn propose<F>(
        &self,
        rpc: impl Fn(SentinelClient<Connection>) -> F,
    ) -> Result<Topology, Error>
    where
        F: Future<Output = tonic::Result<Response<proto::Topology>>>,
    {
        let rpc = &rpc;
        let attempt = |link: Arc<Link>, pause: Option<Duration>| async move {
            if let Some(pause) = pause {
                sleep(pause).await;
            }
            let reply = link.call(|c| rpc(SentinelClient::new(c))).await;
            let topology = reply.and_then(|reply| link.decode(reply));
            let topology = topology.and_then(|topology| self.accept(&link, topology));
            (link, topology)
        };
        let (mut calls, mut asked) = (FuturesUnordered::new(), BTreeSet::new());
        let deadline = Instant::now() + CHANGE_TIMEOUT;
        let mut failures = BTreeMap::new();
        loop {
            // The leader may be one that has joined since the last round.
            let unasked = self.links().into_iter().filter(|it| asked.insert(it.address().clone()));
            calls.extend(unasked.map(|link| attempt(link, None)));
            let Ok(Some((link, answer))) = timeout_at(deadline, calls.next()).await else { break };
            let error = match answer {
                Ok(_) | Err(Error::Refused(_)) => return answer,
                Err(error) => error,
            };
            if !matches!(error, Error::ForeignCluster(_)) {
                calls.push(attempt(link.clone(), Some(RETRY_PAUSE)));
            }
            failures.insert(link.address().clone(), error);
        }
        Err(self.explain("no sentinel answered as the leader", failures))
    }
}
