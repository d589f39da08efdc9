//! A node's part in a cluster: it registers, reports, takes the role that the topology gives it,
//! and as a master, asks for its in-sync set to be changed.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use skerry_net::cluster::{
    Error, InSyncChange, NodeReport, NodeService, Registration, Sentinels, TopologyWatch, Vitals,
    serve_member,
};
use skerry_net::http;
use skerry_net::process::{self, DataFolder};
use skerry_net::trust::{Door, Trust};
use skerry_net::users;
use skerry_protocol::{Address, ClusterId, Epoch, Incarnation, Member, NodeId, Topology, Version};
use skerry_store::Layout;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::node::{Core, Identity, Node};
use crate::replication::Credentials;
use crate::rules::Role;
use crate::{NodeSettings, handover, migration, persistence};

const FILE: &str = "node.json";
const FORMAT: u32 = 1;
/// How often a master looks at how its replicas are keeping up.
const REVIEW_PERIOD: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
const REWRITE_PAUSE: Duration = Duration::from_secs(10);
/// Members that start together miss each other at first, which is not worth a warning.
const QUIET_START: Duration = Duration::from_secs(2);

/// What a node remembers between runs.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Stored {
    format: u32,
    node: NodeId,
    /// Once it has joined a cluster, it joins no other.
    cluster: Option<ClusterId>,
    /// The group may have outlived every sentinel in the settings.
    sentinels: Vec<Address>,
    /// Of the topology that listed them.
    sentinels_version: Version,
}

pub(crate) struct Membership {
    stored: Stored,
    identity: Identity,
    grpc: Vec<TcpListener>,
    door: Door,
    stall_timeout: Duration,
}

impl Membership {
    /// `None` for a standalone node.
    pub(crate) fn open(
        settings: &NodeSettings,
        trust: &Trust,
        folder: &DataFolder,
    ) -> Result<Option<Membership>> {
        let Some(address) = settings.address().filter(|_| !settings.sentinels.is_empty()) else {
            return Ok(None);
        };
        let grpc = process::listen(&settings.bind, address.grpc()?.port)?;
        let stored = match folder.read_json::<Stored>(FILE)? {
            Some(stored) => stored,
            None => {
                let stored = Stored { format: FORMAT, node: NodeId::random(), ..Stored::default() };
                folder.write_json(FILE, &stored).map(|()| stored)?
            }
        };
        let path = folder.path().join(FILE);
        ensure!(stored.format == FORMAT, "{} was written by a newer Skerry", path.display());
        let member = Member { node: stored.node, incarnation: Incarnation::random() };
        let known: BTreeSet<_> =
            stored.sentinels.iter().chain(&settings.sentinels).cloned().collect();
        let sentinels = Sentinels::new(&Vec::from_iter(known), stored.cluster, &trust.dialer)?
            .as_of(stored.sentinels_version);
        let external = settings.external_address.clone();
        let identity = Identity { member, address, external, sentinels };
        Ok(Some(Membership {
            stored,
            identity,
            grpc,
            door: trust.door.clone(),
            stall_timeout: settings.engine_stall_timeout.0,
        }))
    }

    pub(crate) fn identity(&self) -> Identity {
        self.identity.clone()
    }

    /// Runs on a thread that never takes the engine. What needs the engine is spawned on `io`.
    ///
    /// It registers only once the data is `loaded`, so that its reports tell what it holds.
    pub(crate) async fn run(
        self,
        node: Arc<Node>,
        folder: &DataFolder,
        io: &Handle,
        http: Option<http::Server>,
        loaded: impl Future<Output = ()>,
    ) -> Result<()> {
        let Membership { mut stored, identity, grpc, door, stall_timeout } = self;
        let sentinels = &identity.sentinels;
        let (me, topology) = (identity.member, sentinels.follow());
        let (proposer, proposals) = watch::channel(None);
        let service = Arc::new(Service { node: node.clone(), me, io: io.clone() });
        io.spawn(obey(node.clone(), me, topology.clone(), proposer));
        let (access, catalogs, group) = (node.access.clone(), topology.clone(), sentinels.clone());
        tokio::spawn(async move { users::follow(&access, catalogs, |_| Ok(group.clone())).await });
        let take_part = async {
            loaded.await;
            let cluster = register(&node, &identity).await;
            if stored.cluster.replace(cluster).is_none() {
                folder.write_json(FILE, &stored)?;
            }
            tokio::try_join!(
                propose(sentinels, proposals),
                remember_sentinels(stored, folder, topology.clone()),
                handover::watch_health(&node, stall_timeout)
            )
        };
        tokio::try_join!(
            serve_member(grpc, &door, http, topology.clone(), Some(service)),
            take_part
        )
        .map(drop)
    }
}

struct Service {
    node: Arc<Node>,
    me: Member,
    io: Handle,
}

impl NodeService for Service {
    fn report(&self) -> NodeReport {
        self.node.log.report(self.me, self.node.key_count.load(Ordering::Relaxed))
    }

    fn vitals(&self) -> Vitals {
        self.node.vitals()
    }

    fn drain(&self, epoch: Epoch) -> BoxFuture<'static, Result<()>> {
        let drained = self.io.spawn(handover::drain(self.node.clone(), epoch));
        Box::pin(async { drained.await? })
    }
}

async fn register(node: &Node, me: &Identity) -> ClusterId {
    let inherits = node.log.state().custody.inherited().to_vec();
    let registration = Registration {
        member: me.member,
        address: me.address.clone(),
        external: me.external.clone(),
        replaces: None,
        inherits,
    };
    let (started, mut last_complaint) = (Instant::now(), String::new());
    loop {
        match me.sentinels.register(registration.clone()).await {
            Ok(cluster) => {
                tracing::info!("registered in cluster {cluster:.8} as {}", me.member);
                return cluster;
            }
            Err(Error::Refused(why)) => {
                tracing::error!("cannot register, and so serves nothing: {why}");
                return std::future::pending().await;
            }
            Err(error)
                if started.elapsed() > QUIET_START && error.to_string() != last_complaint =>
            {
                last_complaint = error.to_string();
                tracing::warn!("cannot register yet: {error}");
            }
            Err(_) => {}
        }
        sleep(RETRY_PAUSE).await;
    }
}

/// Keeps the newest list of sentinels in the data folder.
async fn remember_sentinels(
    mut stored: Stored,
    folder: &DataFolder,
    mut topology: TopologyWatch,
) -> Result<()> {
    loop {
        let is_news = |it: &Topology| {
            it.version > stored.sentinels_version && it.sentinels != stored.sentinels
        };
        let news = topology.wait_for(|it| it.as_deref().is_some_and(is_news)).await?.clone();
        let news = news.expect("it was awaited");
        let (sentinels, sentinels_version) = (news.sentinels.clone(), news.version);
        let next = Stored { sentinels, sentinels_version, ..stored.clone() };
        let path = folder.path().join(FILE);
        // On another thread, so that a slow disk delays no heartbeat.
        match spawn_blocking(move || process::write_json(&path, &next).map(|()| next)).await? {
            Ok(written) => stored = written,
            Err(error) => {
                tracing::warn!("cannot remember the sentinels: {error:#}");
                sleep(REWRITE_PAUSE).await;
            }
        }
    }
}

/// Sends the pending change to the sentinels until it is no longer pending. Its outcome arrives,
/// like every other change, with the topology.
async fn propose(
    sentinels: &Sentinels,
    mut pending: watch::Receiver<Option<InSyncChange>>,
) -> Result<()> {
    let mut has_warned = false;
    loop {
        has_warned &= pending.borrow().is_some();
        let change = pending.wait_for(Option::is_some).await?.clone().expect("it was awaited");
        let members: Vec<_> = change.members.iter().map(Member::to_string).collect();
        match sentinels.change_in_sync(change).await {
            Ok(_) if std::mem::take(&mut has_warned) => {
                tracing::info!("the sentinels have answered, so writes go on");
            }
            Ok(_) => tracing::debug!("asked for the in-sync set [{}]", members.join(", ")),
            Err(_) if std::mem::replace(&mut has_warned, true) => {}
            Err(error) => {
                tracing::warn!("writes wait until the in-sync set can be changed: {error}")
            }
        }
        let _ = timeout(10 * RETRY_PAUSE, pending.changed()).await;
    }
}

/// Acts on each new topology, and as a master, reviews the in-sync set.
///
/// It counts time in its own ticks, on an I/O thread. So time in which the master itself was
/// stalled, and could not have read an acknowledgement, is not held against a replica.
async fn obey(
    node: Arc<Node>,
    me: Member,
    mut topology: TopologyWatch,
    proposer: watch::Sender<Option<InSyncChange>>,
) {
    let (mut is_master, mut awaits_sync, mut synced) = (false, false, node.log.watch_synced());
    topology.mark_changed();
    loop {
        let elapsed = tokio::select! {
            Ok(()) = topology.changed() => Duration::ZERO,
            () = process::beat(REVIEW_PERIOD), if is_master => REVIEW_PERIOD,
            Ok(()) = synced.changed(), if awaits_sync => Duration::ZERO,
            else => return,
        };
        let Some(latest) = topology.borrow_and_update().clone() else { continue };
        let core = &mut *node.lock().await;
        if latest.version > core.server.topology.version {
            node.topology.send_replace(latest.clone());
            node.access.follow(&latest.catalog);
            core.engine.services.follow_users();
            take_role(&node, core, me, &latest);
            if let (Role::Master(shard), Layout::BySlot) = (Role::of(me, &latest), node.layout) {
                migration::follow_topology(&node, core, &latest, shard);
            }
            node.relay.observe(&latest, me, &node.dialer);
            core.server.topology = latest.clone();
            crate::libraries::reconcile(&node, core);
        }
        is_master = core.engine.services.duty.is_master();
        let patience = core.server.settings.down_after_milliseconds.0;
        let pending = node.log.review_in_sync(&latest, me, elapsed, patience);
        awaits_sync =
            pending.is_none() && node.log.with_in_sync(|it| it.pending().is_some()) == Some(true);
        persistence::tend(&node, core);
        proposer.send_if_modified(|old| std::mem::replace(old, pending.clone()) != pending);
    }
}

fn take_role(node: &Arc<Node>, core: &mut Core, me: Member, topology: &Topology) {
    let epoch = core.server.epoch;
    match Role::of(me, topology) {
        Role::Master(shard) if shard.epoch == epoch => {}
        Role::Master(shard) => node.lead_shard(core, shard),
        Role::Replica(shard) => {
            let master = &topology.nodes[&shard.master.node].address;
            let followed = core.server.master.as_ref().map(|link| &link.address);
            if shard.epoch != epoch || followed != Some(master) {
                let credentials =
                    Credentials { cluster: topology.cluster, epoch: shard.epoch, member: me };
                node.follow_shard(core, shard, master.clone(), credentials);
            }
        }
        Role::None if epoch != Epoch::default() => {
            if topology.removed.contains(&me.node) {
                tracing::info!("removed from the cluster: this node can be stopped");
            }
            node.stand_by(core);
        }
        Role::None => {}
    }
}
