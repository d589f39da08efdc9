//! Dialling and serving gRPC, the same way for every member.
//!
//! A connection carries no call until both ends have proved that they have the secret.
//!
//! Every call also names the caller's cluster, and every server checks it, so an address that
//! another cluster has taken over is refused rather than believed. A side that does not know its
//! cluster yet passes the check: that is how it learns.

use std::collections::VecDeque;
use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use anyhow::Context;
use futures_util::StreamExt;
use hyper_util::rt::TokioIo;
use skerry_protocol::{Address, AddressError, ClusterId};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::interceptor::InterceptedService;
use tonic::service::{Interceptor, InterceptorLayer, Routes};
use tonic::transport::server::Connected;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Code, Request, Response, Status};

use super::wire::proto::directory_server::{self, DirectoryServer};
use super::wire::{malformed, proto};
use super::{Error, TopologyWatch};
use crate::stream::Stream;
use crate::trust::{Dialer, Door};
use crate::{dial, http, process};

const CLUSTER_HEADER: &str = "skerry-cluster";
/// Pings find the connections that a partition has left half open, so that they are dialled anew.
const PING_INTERVAL: Duration = Duration::from_millis(500);
/// For a process that is frozen. A host that is out of reach is found sooner, by the kernel.
const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// A server only has memory to win back, so it can afford to be slower.
const SERVER_PING_INTERVAL: Duration = Duration::from_secs(30);
/// The most connections to one port that have yet to prove themselves. A member takes a moment, so
/// a newcomer displaces the oldest, and a crowd of silent strangers keeps no member out.
const MOST_UNPROVEN: usize = 256;

/// The way to one member. It connects on first use, and again after each failure.
pub struct Link {
    address: Address,
    endpoint: Endpoint,
    grpc: Address,
    /// Made late because making it needs a runtime.
    channel: Mutex<Option<Channel>>,
    affiliation: Affiliation,
}

/// What a generated client is made from.
pub type Connection = InterceptedService<Channel, Affiliation>;

impl Link {
    /// `address` is the member's client address.
    pub fn new(address: &Address, affiliation: Affiliation) -> Result<Link, AddressError> {
        let grpc = address.grpc()?;
        let endpoint = Endpoint::from_shared(format!("http://{grpc}"))
            .map_err(|_| AddressError::Malformed(address.to_string()))?
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true);
        let (address, channel) = (address.clone(), Mutex::default());
        Ok(Link { address, endpoint, grpc, channel, affiliation })
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Makes the call that `rpc` describes. How long to wait is for the caller to say.
    pub async fn call<T, F>(&self, rpc: impl FnOnce(Connection) -> F) -> Result<T, Error>
    where
        F: Future<Output = tonic::Result<Response<T>>>,
    {
        let channel = self.channel().get_or_insert_with(|| self.connect()).clone();
        let response = rpc(InterceptedService::new(channel, self.affiliation.clone())).await;
        response.map(Response::into_inner).map_err(|status| {
            // Someone else has answered. The name may lead to the right one by the next call.
            if [Code::PermissionDenied, Code::NotFound, Code::Unimplemented]
                .contains(&status.code())
            {
                *self.channel() = None;
            }
            Error::of_call(&self.address, &status)
        })
    }

    fn channel(&self) -> MutexGuard<'_, Option<Channel>> {
        self.channel.lock().expect("nothing panics with the lock")
    }

    fn connect(&self) -> Channel {
        let (address, dialer) = (self.grpc.clone(), self.affiliation.dialer.clone());
        self.endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
            let (address, dialer) = (address.clone(), dialer.clone());
            async move {
                let stream = dialer.dial(&address, PING_TIMEOUT).await?;
                dial::break_when_cut_off(stream.socket()).map(|()| TokioIo::new(stream))
            }
        }))
    }

    /// Takes the next message of a stream that this member is sending, and that should never end.
    pub async fn receive<P, T>(&self, stream: &mut tonic::Streaming<P>) -> Result<T, Error>
    where
        T: TryFrom<P, Error = Status>,
    {
        match stream.message().await {
            Ok(Some(message)) => self.decode(message),
            Ok(None) => Err(Error::Unavailable(format!("{}: the stream ended", self.address))),
            Err(status) => Err(Error::of_call(&self.address, &status)),
        }
    }

    /// Converts a reply. One that makes no sense leaves the outcome of the call unknown.
    pub fn decode<P, T: TryFrom<P, Error = Status>>(&self, reply: P) -> Result<T, Error> {
        T::try_from(reply)
            .map_err(|status| Error::Unavailable(format!("{}: {}", self.address, status.message())))
    }
}

/// The cluster that a caller belongs to, and its means of showing that.
#[derive(Clone)]
pub struct Affiliation {
    /// It is learnt at most once, and clones share it.
    cluster: Arc<OnceLock<ClusterId>>,
    pub dialer: Dialer,
}

impl Affiliation {
    pub fn new(cluster: Option<ClusterId>, dialer: &Dialer) -> Affiliation {
        let cluster = Arc::new(cluster.map_or_else(OnceLock::new, OnceLock::from));
        Affiliation { cluster, dialer: dialer.clone() }
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.cluster.get().copied()
    }

    /// Joins `cluster` if in none yet, and says whether that is now the one.
    pub fn join(&self, cluster: ClusterId) -> bool {
        *self.cluster.get_or_init(|| cluster) == cluster
    }
}

impl Interceptor for Affiliation {
    fn call(&mut self, mut request: Request<()>) -> tonic::Result<Request<()>> {
        if let Some(cluster) = self.cluster() {
            let value = cluster.to_string().try_into().expect("hexadecimal digits are ASCII");
            request.metadata_mut().insert(CLUSTER_HEADER, value);
        }
        Ok(request)
    }
}

/// The cluster that the sender of `request` says it belongs to.
pub fn caller_cluster<T>(request: &Request<T>) -> tonic::Result<Option<ClusterId>> {
    let header = request.metadata().get(CLUSTER_HEADER);
    header.map(|value| value.to_str().map_err(malformed)?.parse().map_err(malformed)).transpose()
}

/// Refuses a caller from a cluster other than `own`.
pub fn admit(own: Option<ClusterId>, caller: Option<ClusterId>) -> tonic::Result<()> {
    match (own, caller) {
        (Some(own), Some(caller)) if own != caller => Err(Status::permission_denied(format!(
            "it belongs to cluster {own:.8}, and the caller to cluster {caller:.8}"
        ))),
        _ => Ok(()),
    }
}

/// Serves `routes`, and the directory that every member has, to callers from `own_cluster`.
/// Whoever is not a member is left to `http`.
pub async fn serve(
    listeners: Vec<TcpListener>,
    door: &Door,
    http: Option<http::Server>,
    routes: Routes,
    topology: TopologyWatch,
    own_cluster: impl Fn() -> Option<ClusterId> + Clone + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let ((admitted, incoming), mut acceptors) = (mpsc::channel(1), JoinSet::new());
    for listener in listeners {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        acceptors.spawn(admit_members(listener, door.clone(), http.clone(), admitted.clone()));
    }
    let incoming = ReceiverStream::new(incoming).map(std::io::Result::Ok);
    let gate = move |request: Request<()>| -> tonic::Result<Request<()>> {
        admit(own_cluster(), caller_cluster(&request)?)?;
        Ok(request)
    };
    Server::builder()
        .http2_keepalive_interval(Some(SERVER_PING_INTERVAL))
        .layer(InterceptorLayer::new(gate))
        .add_routes(routes.add_service(DirectoryServer::new(Directory(topology))))
        .serve_with_incoming(incoming)
        .await
        .context("the gRPC server failed")
}

async fn admit_members(
    listener: tokio::net::TcpListener,
    door: Door,
    http: Option<http::Server>,
    admitted: mpsc::Sender<Stream>,
) {
    let mut unproven = VecDeque::<AbortHandle>::new();
    loop {
        let (socket, peer) = process::accept(&listener).await;
        unproven.retain(|task| !task.is_finished());
        if unproven.len() == MOST_UNPROVEN {
            unproven.pop_front().inspect(AbortHandle::abort);
        }
        let (door, http, admitted) = (door.clone(), http.clone(), admitted.clone());
        let task = tokio::spawn(async move {
            if let Some(stream) = door.admit_member(socket, peer, http.as_ref()).await {
                // This fails only if the server has stopped.
                let _ = admitted.send(stream).await;
            }
        });
        unproven.push_back(task.abort_handle());
    }
}

impl Connected for Stream {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

struct Directory(TopologyWatch);

#[tonic::async_trait]
impl directory_server::Directory for Directory {
    async fn get_topology(
        &self,
        _: Request<proto::GetTopologyRequest>,
    ) -> tonic::Result<Response<proto::Topology>> {
        match self.0.borrow().as_deref() {
            Some(topology) => Ok(Response::new(topology.into())),
            None => Err(Status::unavailable("it has not joined a cluster yet")),
        }
    }
}
