//! The gRPC server of a node or a proxy, and the sentinels' end of a node's heartbeats.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use skerry_protocol::{Address, ClusterId, Epoch};
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use super::transport::{self, Affiliation, Link};
use super::wire::proto;
use super::wire::proto::pulse_client::PulseClient;
use super::wire::proto::pulse_server::{self, PulseServer};
use super::{Error, NodeReport, TopologyWatch, Vitals};
use crate::http;
use crate::process::beat;
use crate::trust::{Dialer, Door};

/// Keeps a listener from having the node do nothing but report.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

/// What sentinels ask of a node.
pub trait NodeService: Send + Sync + 'static {
    /// It must not wait for the engine, or a slow command looks like a death.
    fn report(&self) -> NodeReport;

    /// Nor must this.
    fn vitals(&self) -> Vitals;

    /// Holds back all commands for a moment, and completes when the replicas lack nothing.
    fn drain(&self, epoch: Epoch) -> BoxFuture<'static, anyhow::Result<()>>;
}

/// Hands out this member's copy of the topology and, for a node, its heartbeats.
pub async fn serve_member(
    listeners: Vec<TcpListener>,
    door: &Door,
    http: Option<http::Server>,
    topology: TopologyWatch,
    node: Option<Arc<dyn NodeService>>,
) -> anyhow::Result<()> {
    let routes =
        node.map_or_else(Routes::default, |node| Routes::new(PulseServer::new(Pulse(node))));
    let copy = topology.clone();
    let own_cluster = move || copy.borrow().as_ref().map(|topology| topology.cluster);
    transport::serve(listeners, door, http, routes, topology, own_cluster).await
}

struct Pulse(Arc<dyn NodeService>);

#[tonic::async_trait]
impl pulse_server::Pulse for Pulse {
    type ListenStream = BoxStream<'static, tonic::Result<proto::NodeReport>>;

    async fn listen(
        &self,
        request: Request<proto::ListenRequest>,
    ) -> tonic::Result<Response<Self::ListenStream>> {
        let interval = Duration::from_millis(request.get_ref().interval_milliseconds.into());
        let beats = stream::repeat(interval.max(SHORTEST_INTERVAL)).then(beat);
        let node = self.0.clone();
        let reports = stream::iter([()]).chain(beats).map(move |()| Ok((&node.report()).into()));
        Ok(Response::new(reports.boxed()))
    }

    async fn drain(
        &self,
        request: Request<proto::DrainRequest>,
    ) -> tonic::Result<Response<proto::DrainReply>> {
        let drained = self.0.drain(Epoch(request.get_ref().epoch)).await;
        drained.map_err(|error| Status::failed_precondition(format!("{error:#}")))?;
        Ok(Response::new(proto::DrainReply {}))
    }

    async fn get_vitals(
        &self,
        _: Request<proto::GetVitalsRequest>,
    ) -> tonic::Result<Response<proto::Vitals>> {
        Ok(Response::new(self.0.vitals().into()))
    }
}

/// Asks the master at `address` to get ready for a planned failover.
pub async fn drain(
    address: &Address,
    cluster: ClusterId,
    epoch: Epoch,
    dialer: &Dialer,
) -> Result<(), Error> {
    let link = Link::new(address, Affiliation::new(Some(cluster), dialer))?;
    let request = proto::DrainRequest { epoch: epoch.0 };
    link.call(|c| async { PulseClient::new(c).drain(request).await }).await.map(drop)
}

/// The reports of whichever node is at an address, on a connection of their own.
pub struct Heartbeats {
    link: Link,
    reports: Streaming<proto::NodeReport>,
}

impl Heartbeats {
    pub async fn open(
        address: &Address,
        cluster: ClusterId,
        interval: Duration,
        dialer: &Dialer,
    ) -> Result<Heartbeats, Error> {
        let link = Link::new(address, Affiliation::new(Some(cluster), dialer))?;
        let interval_milliseconds = interval.as_millis().try_into().unwrap_or(u32::MAX);
        let request = proto::ListenRequest { interval_milliseconds };
        let reports = link.call(|c| async { PulseClient::new(c).listen(request).await }).await?;
        Ok(Heartbeats { link, reports })
    }

    /// The first report comes at once, and was made after [`Heartbeats::open`] was called.
    pub async fn receive(&mut self) -> Result<NodeReport, Error> {
        self.link.receive(&mut self.reports).await
    }
}
