//! The state that a sentinel's tasks share, and the tasks' life together.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use openraft::Instant;
use openraft::async_runtime::watch::WatchReceiver;
use parking_lot::Mutex;
use skerry_access::Access;
use skerry_net::cluster::transport::Affiliation;
use skerry_net::cluster::{NodeReport, TopologyWatch, View, unix_ms_now};
use skerry_net::http;
use skerry_net::process::DataFolder;
use skerry_net::trust::Trust;
use skerry_net::users::UserSettings;
use skerry_protocol::{Address, ClusterId, NodeId, Topology};
use tokio::sync::watch;

use crate::history::HistoryWatch;
use crate::raft::{self, Identity, LEADER_LEASE, Proposal, Raft, Store};
use crate::rules::change::{Change, Refusal};
use crate::rules::evidence::Evidence;
use crate::rules::failover::{self, Wait};
use crate::rules::{SentinelId, current_run};
use crate::{
    SentinelSettings, exposure, founding, gossip, group, grpc, leader, seat, story, watcher,
};

pub(crate) struct Sentinel {
    pub id: SentinelId,
    pub address: Address,
    pub external: Option<Address>,
    pub founders: Vec<Address>,
    pub down_after: Duration,
    pub access: Arc<Access>,
    pub users: UserSettings,
    /// Set only once the cluster's id is on disk.
    pub affiliation: Affiliation,
    pub trust: Trust,
    pub raft: Raft,
    /// The committed topology.
    pub topology: TopologyWatch,
    pub history: HistoryWatch,
    pub leader: watch::Sender<Option<SentinelId>>,
    /// Wakes its receivers only for news.
    pub evidence: watch::Sender<Evidence>,
    pub reports: Mutex<BTreeMap<NodeId, NodeReport>>,
    /// By shard name, what came of the last search for a successor.
    pub waiting: Mutex<BTreeMap<String, Wait>>,
    /// Held by the change to the group that is under way.
    pub regrouping: Arc<tokio::sync::Mutex<()>>,
    /// The last sentinel to call for another one at this address.
    pub caller: Mutex<Option<Address>>,
    store: Store,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CommitError {
    /// The change may still be committed by the next leader.
    #[error("it is not the leader of a majority")]
    NotLeader,
    /// It cannot be done yet, and is worth asking for again.
    #[error(transparent)]
    Postponed(Refusal),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl Sentinel {
    pub(crate) async fn start(
        settings: &SentinelSettings,
        trust: Trust,
        folder: &DataFolder,
    ) -> Result<Arc<Sentinel>> {
        let users = settings.users();
        let access = users.open(true)?;
        let (store, Identity { id, run, cluster }) =
            seat::open_store(settings, &trust.dialer, folder).await?;
        let address = settings.address();
        let affiliation = Affiliation::new(cluster, &trust.dialer);
        let (raft, topology, history) =
            raft::start(id, &address, store.clone(), affiliation.clone()).await.with_context(
                || format!("cannot load the Raft log in {}", folder.path().display()),
            )?;
        Ok(Arc::new(Sentinel {
            id,
            address,
            external: settings.external_address.clone(),
            founders: settings.founders(),
            down_after: settings.down_after_milliseconds.0,
            access,
            users,
            affiliation,
            trust,
            raft,
            topology,
            history,
            leader: watch::Sender::new(None),
            evidence: watch::Sender::new(Evidence::new(id, run)),
            reports: Mutex::default(),
            waiting: Mutex::default(),
            regrouping: Arc::default(),
            caller: Mutex::default(),
            store,
        }))
    }

    /// Runs until one of its tasks fails.
    pub(crate) async fn serve(
        self: Arc<Self>,
        listeners: Vec<TcpListener>,
        http: Option<http::Server>,
    ) -> Result<()> {
        tracing::info!("sentinel {} has started", self.address);
        let observe = async {
            // Until there is a leader, restarted nodes cannot register, and would be taken for
            // their dead predecessors.
            self.leader.subscribe().wait_for(Option::is_some).await?;
            self.topology.clone().wait_for(Option::is_some).await?;
            tokio::try_join!(watcher::run(&self), gossip::run(&self))
        };
        tokio::try_join!(
            self.track_leader(),
            raft::pace_elections(&self.raft),
            grpc::serve(&self, listeners, http),
            founding::run(&self),
            exposure::run(&self),
            leader::run(&self),
            observe,
        )?;
        Ok(())
    }

    /// Also ends the sentinel if Raft stops, as it does when the disk fails.
    async fn track_leader(&self) -> Result<()> {
        let mut metrics = self.raft.metrics();
        loop {
            let (state, leader) = {
                let metrics = metrics.borrow_watched();
                (metrics.running_state.clone(), metrics.current_leader)
            };
            state.context("Raft has stopped")?;
            let changed =
                self.leader.send_if_modified(|known| std::mem::replace(known, leader) != leader);
            if changed && leader == Some(self.id) {
                tracing::info!("sentinel {} is the leader", self.address);
            }
            metrics.changed().await.context("Raft has stopped")?;
        }
    }

    /// Binds this sentinel to `cluster` for good, unless it is in one already.
    pub(crate) async fn join(&self, cluster: ClusterId) -> io::Result<()> {
        if self.affiliation.cluster().is_none() {
            self.affiliation.join(self.store.join(cluster).await?);
        }
        Ok(())
    }

    /// `None` until the cluster's founding has been committed.
    pub(crate) fn topology(&self) -> Option<Arc<Topology>> {
        self.topology.borrow().clone()
    }

    pub(crate) fn voters(&self) -> BTreeSet<SentinelId> {
        self.raft.voter_ids().collect()
    }

    /// Has Raft decide on `change`, and returns a topology at least as new as the decision.
    pub(crate) async fn commit(&self, change: Change) -> Result<Arc<Topology>, CommitError> {
        let written = self.raft.client_write(Proposal { change, unix_ms: unix_ms_now() }).await;
        written.map_err(|_| CommitError::NotLeader)?.data?.iter().for_each(story::tell);
        self.topology().ok_or(CommitError::NotLeader)
    }

    /// Whether Raft names it as the leader. See also [`Sentinel::leads`].
    pub(crate) fn is_elected(&self) -> bool {
        *self.leader.borrow() == Some(self.id)
    }

    /// In openraft a leader that has lost its majority keeps the title, which is not enough here.
    pub(crate) fn leads(&self) -> bool {
        let acknowledged = self.raft.metrics().borrow_watched().last_quorum_acked;
        let is_alone = || self.voters() == [self.id].into() && self.is_elected();
        acknowledged.is_some_and(|at| at.elapsed() < 2 * LEADER_LEASE) || is_alone()
    }

    /// The last heartbeat of each run that `topology` has.
    pub(crate) fn current_reports(&self, topology: &Topology) -> BTreeMap<NodeId, NodeReport> {
        let mut reports = self.reports.lock().clone();
        reports.retain(|&node, report| current_run(topology, node) == Some(report.member));
        reports
    }

    pub(crate) fn view(&self) -> Option<View> {
        let topology = Topology::clone(&*self.topology().filter(|_| group::is_seated(self))?);
        let leader = self.leads();

        let reports = self.current_reports(&topology);
        let waiting = failover::masterless(&topology).map(|shard| {
            let reason = match self.waiting.lock().get(&shard.name) {
                _ if !leader => "the sentinels have no leader".into(),
                Some(wait) => wait.to_string(),
                None => "a new master is being chosen".into(),
            };
            (shard.name.clone(), reason)
        });
        let events = self.history.borrow().after(0).cloned().collect();
        Some(View { events, waiting: waiting.collect(), topology, leader, reports })
    }
}
