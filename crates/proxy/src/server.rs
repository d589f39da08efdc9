//! The process: it listens, follows the topology, and gives each client a task.

use std::io::ErrorKind;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use futures_util::future::select_ok;
use skerry_net::cluster::{Error, Sentinels, TopologyWatch, serve_member};
use skerry_net::process;
use skerry_net::trust::{Dialer, Trust, Visitor};
use skerry_protocol::{Address, Side, Topology};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};
use tokio::sync::watch;
use tokio::task::spawn_local;

use crate::client::Client;
use crate::proxy::Proxy;
use crate::{ProxySettings, monitoring};

const DISCOVERY_PAUSE: Duration = Duration::from_millis(25);
/// Members that start together miss each other at first, which is not worth a warning.
const DISCOVERY_GRACE: Duration = Duration::from_secs(2);

/// Runs a proxy until the process is asked to stop.
pub fn run(settings: ProxySettings) -> anyhow::Result<()> {
    settings.logging("proxy").start();
    settings.check()?;
    let (trust, port) = (settings.trust().for_member()?, settings.trust().member_port());
    let grpc_port = Address::new("", port).grpc()?.port;
    let external = settings.external_address.as_ref();
    let listeners = process::listen_on_both_sides(&settings.bind, port, external)?;
    let grpc_listeners = process::listen(&settings.bind, grpc_port)?;
    tracing::info!("listening on port {port}");

    runtime()?.block_on(async {
        let (publisher, topology) = watch::channel(None);
        let proxy = start(settings, trust.clone(), listeners, topology.clone())?;
        let http = monitoring::serve(proxy.clone())?;
        tokio::select! {
            () = process::stop_requested() => Ok(()),
            ended = follow_cluster(&proxy, publisher) => ended,
            ended = serve_member(grpc_listeners, &trust.door, http, topology, None) => ended,
        }
    })
}

pub(crate) fn runtime() -> anyhow::Result<LocalRuntime> {
    let mut builder = Builder::new_current_thread();
    // Scripts across shards run on its blocking threads.
    builder.thread_stack_size(skerry_engine::SCRIPT_STACK);
    builder.enable_all().build_local(LocalOptions::default()).context("cannot start the runtime")
}

/// Spawns the tasks that serve clients, routing by `topology`.
pub(crate) fn start(
    settings: ProxySettings,
    trust: Trust,
    listeners: Vec<(std::net::TcpListener, Side)>,
    topology: TopologyWatch,
) -> anyhow::Result<Rc<Proxy>> {
    let access = settings.users().open(true)?;
    let proxy = Rc::new(Proxy::new(settings, trust, access));
    for (listener, side) in listeners {
        spawn_local(accept_clients(proxy.clone(), TcpListener::from_std(listener)?, side));
    }
    spawn_local(proxy.clone().keep_watch());
    spawn_local(proxy.clone().follow_users(topology.clone()));
    spawn_local(proxy.clone().route_by(topology));
    Ok(proxy)
}

async fn accept_clients(proxy: Rc<Proxy>, listener: TcpListener, side: Side) {
    loop {
        let visitor = proxy.seats.accept(&listener).await;
        spawn_local(serve_client(proxy.clone(), visitor, side));
    }
}

async fn serve_client(proxy: Rc<Proxy>, visitor: Visitor, side: Side) {
    let is_protected = proxy.settings.protected_mode && !proxy.access.needs_password();
    let Some((arrival, _seat)) = visitor.enter(&proxy.trust.door, is_protected).await else {
        return;
    };
    let peer = arrival.peer;
    match Client::new(proxy, arrival, side).serve().await {
        Ok(()) => {}
        Err(error) if error.kind() == ErrorKind::QuotaExceeded => {
            tracing::warn!("closed the client at {peer}: {error}");
        }
        Err(error) => tracing::debug!("lost the client at {peer}: {error}"),
    }
}

/// Publishes the copy of the topology that a member has, then the sentinels' newer ones.
async fn follow_cluster(
    proxy: &Proxy,
    publisher: watch::Sender<Option<Arc<Topology>>>,
) -> anyhow::Result<()> {
    let (members, dialer) = (&proxy.settings.cluster, &proxy.trust.dialer);
    let ((sentinels, first), _) =
        select_ok(members.iter().map(|m| Box::pin(discover(m, dialer)))).await?;
    tracing::info!("following cluster {:.8}", first.cluster);
    let sentinels = proxy.sentinels.get_or_init(|| sentinels);
    let mut version = first.version;
    publisher.send_replace(Some(Arc::new(first)));
    let mut latest = sentinels.follow();
    loop {
        let newer = latest.wait_for(|latest| latest.as_ref().is_some_and(|t| t.version > version));
        let newer = newer.await.context("stopped hearing from the sentinels")?.clone();
        version = newer.as_ref().map_or(version, |topology| topology.version);
        publisher.send_replace(newer);
    }
}

/// Asks `member` until it answers. Only an address that can never be dialled is an error.
async fn discover(member: &Address, dialer: &Dialer) -> Result<(Sentinels, Topology), Error> {
    let mut warn_at = Some(Instant::now() + DISCOVERY_GRACE);
    loop {
        match Sentinels::discover(member, dialer).await {
            found @ (Ok(_) | Err(Error::Address(_))) => return found,
            Err(error) if warn_at.take_if(|at| Instant::now() >= *at).is_some() => {
                tracing::warn!("still looking for the cluster: {error}");
            }
            Err(_) => {}
        }
        tokio::time::sleep(DISCOVERY_PAUSE).await;
    }
}
