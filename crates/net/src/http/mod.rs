//! The HTTP that every role serves: liveness, readiness, metrics, and any pages of its own.
//!
//! It is read-only, and a connection carries one request. A cluster member serves it on its gRPC
//! port unless it is given another, so there is no further port to plan for.

mod guard;
mod page;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, Cursor};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures_util::future::BoxFuture;
use guard::Guard;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
pub use page::Page;
use skerry_access::Access;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio::time::timeout;

use crate::metrics::Metrics;
use crate::process::{self, BindAddress};
use crate::trust::{Arrival, Door};

/// One more displaces the oldest, so that idle connections cannot keep a probe out.
const MAX_CONNECTIONS: usize = 64;
/// For a request's line and headers. Browsers send every cookie of the host, whatever the port.
const MAX_HEAD: usize = 32 << 10;
/// For the request and its response together.
const TIME_LIMIT: Duration = Duration::from_secs(10);

/// What a role has to show.
pub trait Site: Send + Sync + 'static {
    fn role(&self) -> &'static str;

    /// Whether it can do its job. It must not wait for the engine.
    fn is_ready(&self) -> bool;

    /// Those of its users who may run `INFO` may see it.
    fn access(&self) -> &Access;

    /// Its `protected-mode`.
    fn is_protected(&self) -> bool;

    fn metrics(&self) -> BoxFuture<'_, Metrics>;

    fn page(&self, _path: &str, _query: &str) -> Option<Page> {
        None
    }
}

/// Serves a site on the connections that it is given. Clones share their limits.
#[derive(Clone)]
pub struct Server(Arc<Shared>);

struct Shared {
    site: Box<dyn Site>,
    guard: Guard,
    started: Instant,
    runtime: Handle,
    /// Oldest first.
    connections: Mutex<VecDeque<AbortHandle>>,
}

/// Where a role serves HTTP.
pub struct HttpSettings<'a> {
    pub bind: &'a [BindAddress],
    pub port: Option<u16>,
    /// The names by which it may be reached.
    pub hosts: Vec<String>,
}

/// Serves `site` on its own port, if it has one. Otherwise returns a server for the gRPC port.
/// Either does its work on `runtime`.
pub fn serve(
    site: impl Site,
    settings: HttpSettings<'_>,
    door: &Door,
    runtime: &Handle,
) -> anyhow::Result<Option<Server>> {
    let server = Server::new(site, settings.hosts, runtime.clone());
    let Some(port) = settings.port else { return Ok(Some(server)) };
    ensure!(port != 0, "`http-port` cannot be 0: leave it empty to have no such port");
    let _in_runtime = runtime.enter();
    for listener in process::listen(settings.bind, port)? {
        runtime.spawn(server.clone().accept(TcpListener::from_std(listener)?, door.clone()));
    }
    Ok(None)
}

impl Server {
    fn new(site: impl Site, hosts: Vec<String>, runtime: Handle) -> Server {
        Server(Arc::new(Shared {
            site: Box::new(site),
            guard: Guard::new(hosts),
            started: Instant::now(),
            runtime,
            connections: Mutex::default(),
        }))
    }

    /// Answers a caller that has come to the gRPC port, and has turned out not to be a member.
    pub(crate) fn take_over(&self, Arrival { stream, peer, input, .. }: Arrival) {
        let (reader, writer) = tokio::io::split(stream);
        let stream = tokio::io::join(Cursor::new(input).chain(reader), writer);
        self.take(async { Ok(stream) }, peer);
    }

    async fn accept(self, listener: TcpListener, door: Door) {
        loop {
            let ((socket, peer), door) = (process::accept(&listener).await, door.clone());
            self.take(async move { door.secure(socket).await }, peer);
        }
    }

    /// Answers, in the background, the request on a connection that is still `opening`.
    fn take<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        &self,
        opening: impl Future<Output = io::Result<S>> + Send + 'static,
        peer: SocketAddr,
    ) {
        let shared = self.0.clone();
        let exchange = async move {
            let service = service_fn(|request| {
                let (shared, request) = (&shared, request.map(drop));
                async move { Ok::<_, Infallible>(shared.respond(&request, peer).await) }
            });
            let mut builder = http1::Builder::new();
            builder.keep_alive(false).half_close(true).max_buf_size(MAX_HEAD);
            builder.serve_connection(TokioIo::new(opening.await?), service).await?;
            anyhow::Ok(())
        };
        let task = self.0.runtime.spawn(async move {
            if let Ok(Err(error)) = timeout(TIME_LIMIT, exchange).await {
                tracing::debug!("lost the HTTP client at {peer}: {error}");
            }
        });
        let mut connections = self.0.connections.lock().expect("nothing panics with the lock");
        connections.retain(|connection| !connection.is_finished());
        connections.push_back(task.abort_handle());
        if connections.len() > MAX_CONNECTIONS {
            connections.pop_front().inspect(|oldest| oldest.abort());
        }
    }
}

impl Shared {
    async fn respond(&self, request: &Request<()>, peer: SocketAddr) -> Response<String> {
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            return page::plain(StatusCode::METHOD_NOT_ALLOWED, "Nothing here can be changed.");
        }
        let (site, path) = (&*self.site, request.uri().path());
        match path {
            "/livez" => return page::plain(StatusCode::OK, "alive"),
            "/readyz" if site.is_ready() => return page::plain(StatusCode::OK, "ready"),
            "/readyz" => return page::plain(StatusCode::SERVICE_UNAVAILABLE, "not ready"),
            _ => {}
        }
        if let Err((status, why)) = self.guard.admit(site, request, peer.ip()) {
            return page::plain(status, why);
        }
        let page = if path == "/metrics" {
            let mut metrics = Metrics::of_process(site.role(), self.started, site.is_ready());
            let denials = site
                .access()
                .denials()
                .map(|(name, count)| (name.trim_start_matches("acl_access_denied_"), count));
            metrics.counter("skerry_access_denials", "Refusals by the ACLs").by("reason", denials);
            metrics.append(site.metrics().await);
            Some(Page::new("text/plain; version=0.0.4", metrics.into_text()))
        } else {
            site.page(path, request.uri().query().unwrap_or_default())
        };
        let missing = "Try /metrics, /livez or /readyz. The sentinels serve the dashboard.";
        page.map_or_else(|| page::plain(StatusCode::NOT_FOUND, missing), Page::into_response)
    }
}
