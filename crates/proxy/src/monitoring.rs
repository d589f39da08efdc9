//! What a proxy shows over HTTP, and what it logs of its clients' failures.
//!
//! Its state belongs to the tasks of one thread, so a scrape asks one of them for the figures.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use skerry_access::Access;
use skerry_net::http::{self, Site};
use skerry_net::metrics::{LatencyMeter, Metrics, Traffic};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;
use tokio::time::sleep;

use crate::link::Lane;
use crate::proxy::Proxy;
use crate::round::{Failure, Wave};

/// Failures are logged in sums, since a lost shard causes thousands at once.
const REPORT_PERIOD: Duration = Duration::from_secs(1);

/// What a proxy counts for its metrics alone.
#[derive(Default)]
pub(crate) struct Meters {
    pub(crate) latency: LatencyMeter,
    retries: Cell<u64>,
    failures: [Cell<u64>; Failure::ALL.len()],
    pub(crate) links_lost: Cell<u64>,
    pub(crate) transactions: Cell<u64>,
    is_ready: Arc<AtomicBool>,
}

impl Meters {
    #[inline]
    pub(crate) fn count_wave(&self, wave: &Wave) {
        self.retries.update(|count| count + u64::from(wave.retries));
        for (total, &more) in self.failures.iter().zip(&wave.failures) {
            total.update(|count| count + u64::from(more));
        }
    }

    /// For a failure that is not a round's.
    pub(crate) fn count(&self, failure: Failure) -> Failure {
        self.failures[failure as usize].update(|count| count + 1);
        failure
    }
}

struct ProxySite {
    scrapes: mpsc::Sender<oneshot::Sender<Metrics>>,
    is_ready: Arc<AtomicBool>,
    access: Arc<Access>,
    is_protected: bool,
}

pub(crate) fn serve(proxy: Rc<Proxy>) -> anyhow::Result<Option<http::Server>> {
    let (scrapes, mut asked) = mpsc::channel::<oneshot::Sender<Metrics>>(1);
    let site = ProxySite {
        scrapes,
        is_ready: proxy.meters.is_ready.clone(),
        access: proxy.access.clone(),
        is_protected: proxy.settings.protected_mode,
    };
    let server =
        http::serve(site, proxy.settings.http(None), &proxy.trust.door, &Handle::current());
    spawn_local(proxy.clone().log_failures());
    spawn_local(async move {
        while let Some(scrape) = asked.recv().await {
            let _ = scrape.send(proxy.metrics());
        }
    });
    server
}

impl Site for ProxySite {
    fn role(&self) -> &'static str {
        "proxy"
    }

    fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::Relaxed)
    }

    fn access(&self) -> &Access {
        &self.access
    }

    fn is_protected(&self) -> bool {
        self.is_protected
    }

    fn metrics(&self) -> BoxFuture<'_, Metrics> {
        Box::pin(async {
            let (scrape, answer) = oneshot::channel();
            let _ = self.scrapes.send(scrape).await;
            answer.await.unwrap_or_default()
        })
    }
}

impl Proxy {
    /// One shard is enough. Otherwise the loss of one would take every proxy out of service.
    pub(crate) fn review_readiness(&self) {
        self.meters.is_ready.store(self.reachable_shards() > 0, Ordering::Relaxed);
    }

    async fn log_failures(self: Rc<Proxy>) {
        let mut reports = [
            (Failure::OutcomeUnknown, "writes that got no reply, and may or may not have run", 0),
            (Failure::TimedOut, "requests that gave up waiting for their shard", 0),
        ];
        loop {
            sleep(REPORT_PERIOD).await;
            for (failure, what, reported) in &mut reports {
                let total = self.meters.failures[*failure as usize].get();
                if let count @ 1.. = total - std::mem::replace(reported, total) {
                    tracing::warn!("{what}: {count}");
                }
            }
        }
    }

    fn reachable_shards(&self) -> usize {
        let router = self.router.borrow();
        router
            .masters()
            .filter(|it| !it.is_down.get() && it.link(Lane::ANY).open().is_some())
            .count()
    }

    fn metrics(&self) -> Metrics {
        let (front, router, meters) = (self.front.borrow(), self.router.borrow(), &self.meters);
        let (stats, mut metrics) = (&front.services.stats, Metrics::default());
        metrics.add_traffic(Traffic {
            seats: &self.seats,
            connections: stats.connections,
            input_bytes: stats.input_bytes,
            output_bytes: stats.output_bytes,
            calls: stats.commands().map(|(command, it)| (command.name, it.calls)).collect(),
            errors: &stats.errors,
        });
        let help = "From sending a batch of requests to its last reply, for one in 16";
        metrics.histogram("skerry_proxy_batch_duration_seconds", help, meters.latency.read());
        metrics
            .counter("skerry_proxy_retries", "Requests tried again since a shard was unavailable")
            .is(meters.retries.get());
        metrics
            .counter(
                "skerry_proxy_cross_slot",
                "Commands and transactions that were not for one slot",
            )
            .is(meters.transactions.get());
        let failures = Failure::ALL.map(|it| (it.name(), meters.failures[it as usize].get()));
        metrics
            .counter("skerry_proxy_failures", "Errors given in place of a node's reply")
            .by("kind", failures);

        let up = router.links().filter(|link| link.open().is_some()).count();
        let states = [("up", up), ("down", router.links().count() - up)];
        metrics.gauge("skerry_proxy_links", "Shared connections to nodes").by("state", states);
        let lost = meters.links_lost.get();
        metrics.counter("skerry_proxy_links_lost", "Such connections that broke").is(lost);
        metrics
            .gauge("skerry_proxy_unreachable_shards", "Shards with no master that it can reach")
            .is(router.masters().count() - self.reachable_shards());
        metrics
            .gauge("skerry_topology_version", "The version of the topology that it knows")
            .is(router.topology.version.0);
        metrics
    }
}
