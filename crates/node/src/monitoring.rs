//! What a node shows over HTTP, and the vitals that it gives the sentinels.
//!
//! Both are answered on the thread that never takes the engine. Readiness and vitals come from the
//! [`Checkup`] that the housekeeping leaves. A scrape asks an I/O thread for the engine's figures,
//! and repeats the last ones if a long command is in the way.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use skerry_access::Access;
use skerry_engine::Duty;
use skerry_net::cluster::Vitals;
use skerry_net::http::{self, Site};
use skerry_net::metrics::{Metrics, Traffic};
use skerry_net::trust::Door;
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::node::{Core, Node};
use crate::replication::LinkState;
use crate::{NodeSettings, memory};

/// How long a scrape waits for the engine.
const ENGINE_PATIENCE: Duration = Duration::from_millis(250);

/// The state of the engine when the housekeeping last held it.
#[derive(Clone, Default)]
pub(crate) struct Checkup {
    is_ready: bool,
    vitals: Vitals,
}

struct NodeSite {
    node: Arc<Node>,
    io: Handle,
    last_from_engine: Mutex<Metrics>,
}

pub(crate) fn serve(
    node: &Arc<Node>,
    settings: &NodeSettings,
    door: &Door,
    io: &Handle,
    control: &Handle,
) -> anyhow::Result<Option<http::Server>> {
    let site = NodeSite { node: node.clone(), io: io.clone(), last_from_engine: Mutex::default() };
    http::serve(site, settings.http(settings.announce_host.clone()), door, control)
}

impl Site for NodeSite {
    fn role(&self) -> &'static str {
        "node"
    }

    fn is_ready(&self) -> bool {
        let node = &self.node;
        let is_able = !node.scripts.is_busy() && node.log.state().fault().is_none();
        is_able && node.checkup.lock().is_ready
    }

    fn access(&self) -> &Access {
        &self.node.access
    }

    fn is_protected(&self) -> bool {
        self.node.is_protected.load(Ordering::Relaxed)
    }

    fn metrics(&self) -> BoxFuture<'_, Metrics> {
        Box::pin(async {
            let node = self.node.clone();
            let visit = self.io.spawn(async move {
                timeout(ENGINE_PATIENCE, async { of_engine(&node, &*node.lock().await) }).await
            });
            // Its own limit ends the task, and this one holds even if no I/O thread is free.
            let is_fresh = match timeout(ENGINE_PATIENCE, visit).await {
                Ok(Ok(Ok(fresh))) => {
                    *self.last_from_engine.lock() = fresh;
                    true
                }
                _ => false,
            };
            let mut metrics = self.last_from_engine.lock().clone();
            let help = "Whether the engine was held for too long, so that its figures are old";
            metrics.gauge("skerry_engine_busy", help).is(!is_fresh);
            let help = "From reading a batch of requests to its commit, for one in 16";
            metrics.histogram("skerry_batch_duration_seconds", help, self.node.latency.read());
            add_log(&self.node, &mut metrics);
            metrics
        })
    }
}

impl Node {
    pub(crate) fn take_checkup(&self, core: &Core) {
        let services = &core.engine.services;
        let vitals = Vitals {
            counted_at: self.started.elapsed(),
            commands: services.stats.calls(),
            clients: self.seats.taken() as u64,
            memory: memory::used(&core.engine.db.keyspace) as u64,
            memory_limit: services.limits.memory.bytes as u64,
            ..Vitals::default()
        };
        let is_ready = self.fills_its_role(core);
        *self.checkup.lock() = Checkup { is_ready, vitals };
    }

    /// A replica must be fit to take over, so that restarting one ready node after another is safe.
    fn fills_its_role(&self, Core { engine, server }: &Core) -> bool {
        let is_linked = server.master.as_ref().is_none_or(|link| link.state == LinkState::Up);
        let Some(me) = self.identity.as_ref().map(|it| it.member) else { return is_linked };
        let topology = &server.topology;
        match (&engine.services.duty, topology.shard_of(me.node)) {
            (Duty::Master(_), _) => true,
            (Duty::Replica(_), Some(shard)) => is_linked && shard.in_sync.contains(&me),
            // A spare has only to be registered.
            (_, shard) => shard.is_none() && topology.is_up(me),
        }
    }

    pub(crate) fn vitals(&self) -> Vitals {
        let vitals = self.checkup.lock().vitals.clone();
        let log = self.log.state();
        let lags = log.replicas().filter_map(|it| Some((it.member?.node, log.lag_of(it)?)));
        Vitals { latencies: self.latency.read(), lags: lags.collect(), ..vitals }
    }
}

fn of_engine(node: &Node, Core { engine, server }: &Core) -> Metrics {
    let (services, keys, mut metrics) = (&engine.services, &engine.db.stats, Metrics::default());
    let (stats, keyspace) = (&services.stats, &engine.db.keyspace);
    let commands = Vec::from_iter(stats.commands());
    metrics.add_traffic(Traffic {
        seats: &node.seats,
        connections: stats.connections,
        input_bytes: stats.input_bytes,
        output_bytes: stats.output_bytes,
        calls: commands.iter().map(|(command, it)| (command.name, it.calls)).collect(),
        errors: &stats.errors,
    });
    let times = commands.iter().map(|(command, it)| (command.name, Duration::from_nanos(it.nanos)));
    metrics.counter("skerry_command_seconds", "Time in the engine").by("command", times);

    let volatile: usize = keyspace.dbs().iter().map(|db| db.volatile_len()).sum();
    metrics.gauge("skerry_keys", "Keys in all databases").is(keyspace.key_count());
    metrics.gauge("skerry_expiring_keys", "Keys that have a deadline").is(volatile);
    metrics.counter("skerry_keyspace_hits", "Reads that found their key").is(keys.hits);
    metrics.counter("skerry_keyspace_misses", "Reads that did not").is(keys.misses);
    metrics.counter("skerry_expired_keys", "Keys removed at their deadline").is(keys.expired);
    metrics.counter("skerry_evicted_keys", "Keys removed to stay in maxmemory").is(keys.evicted);

    let limit = services.limits.memory.bytes;
    metrics.gauge("skerry_memory_used_bytes", "Memory allocated").is(memory::used(keyspace));
    metrics
        .gauge("skerry_memory_counted_bytes", "The part that counts against maxmemory")
        .is(memory::counted(keyspace));
    metrics.gauge("skerry_memory_limit_bytes", "maxmemory, or 0").is(limit);

    metrics.gauge("skerry_loading", "Whether it is loading").is(services.duty == Duty::Loading);
    server.chores.measure(keys.changes, &mut metrics);

    metrics.gauge("skerry_master", "Whether it is a master").is(services.duty.is_master());
    if let Some(link) = &server.master {
        let is_up = link.state == LinkState::Up;
        metrics.gauge("skerry_master_link_up", "Whether this replica follows its master").is(is_up);
    }
    metrics
}

fn add_log(node: &Node, metrics: &mut Metrics) {
    let (committed, topology) = (node.log.commit_offset(), node.topology.borrow().clone());
    let log = node.log.state();
    let end = log.backlog.end();
    metrics.gauge("skerry_log_offset_bytes", "Where the log ends").is(end.0);
    metrics
        .gauge("skerry_log_uncommitted_bytes", "How much of the log replies are waiting for")
        .is(end.0.saturating_sub(committed.0));
    metrics.gauge("skerry_aof_enabled", "Whether the log is kept on disk").is(log.is_stored());
    metrics.gauge("skerry_aof_failing", "Whether the disk refuses it").is(log.fault().is_some());
    metrics.gauge("skerry_replicas", "Replicas that are connected").is(log.replicas().count());
    // Two links can give the same address, and a series must not appear twice.
    let lags = log.replicas().filter_map(|it| Some((&it.address, log.lag_of(it)?)));
    metrics
        .gauge("skerry_replica_lag_bytes", "How much of the log a replica has not acknowledged")
        .by("replica", BTreeMap::from_iter(lags));
    metrics
        .counter("skerry_syncs", "Replicas that were sent a snapshot, or that resumed")
        .by("kind", [("full", log.syncs.full), ("partial", log.syncs.partial)]);

    let Some(shard) = node.identity.as_ref().and_then(|me| topology.shard_of(me.member.node))
    else {
        return;
    };
    metrics.gauge("skerry_epoch", "The epoch it acts in").by("shard", [(&shard.name, log.epoch.0)]);
    if let Some(count) = log.in_sync_replicas() {
        metrics.gauge("skerry_in_sync_replicas", "Replicas that a commit waits for").is(count);
    }
}
