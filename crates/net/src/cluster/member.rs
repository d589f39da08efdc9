//! The gRPC server of a node or a proxy, and the sentinels' end of a node's heartbeats.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{BoxStream, StreamExt};
use skerry_protocol::{Address, ClusterId};
use tokio::time::{self, MissedTickBehavior};
use tokio_stream::wrappers::IntervalStream;
use tonic::service::Routes;
use tonic::{Request, Response, Streaming};

use super::transport::{self, Affiliation, Link};
use super::wire::proto;
use super::wire::proto::pulse_client::PulseClient;
use super::wire::proto::pulse_server::{self, PulseServer};
use super::{Error, NodeReport, TopologyWatch};

/// Keeps a listener from having the node do nothing but report.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

/// Makes a node's report. It must not wait for the engine, or a slow command looks like a death.
pub type Reporter = Arc<dyn Fn() -> NodeReport + Send + Sync>;

/// Hands out this member's copy of the topology and, for a node, its heartbeats.
pub async fn serve_member(
    listeners: Vec<TcpListener>,
    topology: TopologyWatch,
    report: Option<Reporter>,
) -> anyhow::Result<()> {
    let routes =
        report.map_or_else(Routes::default, |report| Routes::new(PulseServer::new(Pulse(report))));
    let copy = topology.clone();
    let own_cluster = move || copy.borrow().as_ref().map(|topology| topology.cluster);
    transport::serve(listeners, routes, topology, own_cluster).await
}

struct Pulse(Reporter);

#[tonic::async_trait]
impl pulse_server::Pulse for Pulse {
    type ListenStream = BoxStream<'static, tonic::Result<proto::NodeReport>>;

    async fn listen(
        &self,
        request: Request<proto::ListenRequest>,
    ) -> tonic::Result<Response<Self::ListenStream>> {
        let interval = Duration::from_millis(request.get_ref().interval_milliseconds.into());
        let mut ticks = time::interval(interval.max(SHORTEST_INTERVAL));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let report = self.0.clone();
        let reports = IntervalStream::new(ticks).map(move |_| Ok((&report()).into()));
        Ok(Response::new(reports.boxed()))
    }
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
    ) -> Result<Heartbeats, Error> {
        let link = Link::new(address, Affiliation::new(Some(cluster)))?;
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
