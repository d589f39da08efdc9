//! A sentinel's metrics: its own part in Raft, and the whole cluster as it sees it.

use std::sync::Arc;

use openraft::async_runtime::watch::WatchReceiver;
use parking_lot::Mutex;
use skerry_net::cluster::EventKind::{self, *};
use skerry_net::cluster::{View, unix_ms_now};
use skerry_net::metrics::Metrics;
use skerry_protocol::{MigrationState, Shard, Slot};

use crate::history::HistoryWatch;
use crate::sentinel::Sentinel;

const FAILOVERS: [EventKind; 5] = [Promoted, HandedOver, Forced, Recovered, StartedAfresh];
const MIGRATION_OUTCOMES: [(&str, EventKind); 4] = [
    ("done", MigrationDone),
    ("retried", MigrationRetried),
    ("cancelled", MigrationCancelled),
    ("failed", MigrationFailed),
];

/// How many such events there have been since this process started.
#[derive(Default)]
pub(super) struct Tally {
    failovers: [u64; FAILOVERS.len()],
    migrations: [u64; MIGRATION_OUTCOMES.len()],
}

pub(super) async fn keep_tally(mut history: HistoryWatch, tally: Arc<Mutex<Tally>>) {
    // Older events come too, as the Raft log is replayed, and would look like a burst of failovers.
    let (started, mut counted) = (unix_ms_now(), 0);
    while history.changed().await.is_ok() {
        let (history, mut tally) = (history.borrow_and_update().clone(), tally.lock());
        for event in history.after(counted).filter(|event| event.unix_ms >= started) {
            if let Some(index) = FAILOVERS.iter().position(|&kind| kind == event.kind) {
                tally.failovers[index] += 1;
            }
            if let Some(index) = MIGRATION_OUTCOMES.iter().position(|it| it.1 == event.kind) {
                tally.migrations[index] += 1;
            }
        }
        counted = history.latest();
    }
}

pub(super) fn gather(sentinel: &Sentinel, tally: &Tally) -> Metrics {
    let (seats, mut metrics) = (super::seats(sentinel), Metrics::default());
    let term = sentinel.raft.metrics().borrow_watched().current_term;
    metrics.gauge("skerry_raft_leader", "Whether it leads a majority").is(sentinel.leads());
    metrics.gauge("skerry_raft_term", "Rises with each election").is(term);
    metrics
        .gauge("skerry_sentinel_up", "Whether it hears from a sentinel of its group")
        .by("sentinel", seats.iter().map(|seat| (&seat.address, seat.is_heard)));
    metrics
        .counter("skerry_failovers", "Changes of master")
        .by("kind", FAILOVERS.into_iter().zip(tally.failovers));
    metrics
        .counter("skerry_migration_attempts", "Attempts at migrations that have ended")
        .by("outcome", MIGRATION_OUTCOMES.map(|it| it.0).into_iter().zip(tally.migrations));
    if let Some(view) = sentinel.view() {
        add_cluster(&view, &mut metrics);
    }
    metrics
}

fn add_cluster(View { topology, reports, .. }: &View, metrics: &mut Metrics) {
    metrics
        .gauge("skerry_topology_version", "The version of the topology that it knows")
        .is(topology.version.0);
    let mut by_shard = |name, help, figure: &dyn Fn(&Shard) -> usize| {
        let figures = topology.shards.iter().map(|shard| (&shard.name, figure(shard)));
        metrics.gauge(name, help).by("shard", figures);
    };
    by_shard("skerry_shard_up", "Whether its master is up", &|it| topology.is_up(it.master).into());
    by_shard("skerry_shard_epoch", "Rises with each failover", &|it| it.epoch.0 as usize);
    by_shard("skerry_shard_slots", "Slots that it owns", &Shard::slot_count);
    by_shard("skerry_shard_replicas", "Replicas that it has", &|it| it.replicas.len());
    by_shard("skerry_shard_in_sync_replicas", "Those that are up and in sync", &|it| {
        it.replicas.iter().filter(|&&node| topology.is_in_sync(it, node)).count()
    });
    let owned: usize = topology.shards.iter().map(Shard::slot_count).sum();
    metrics.gauge("skerry_unassigned_slots", "Slots that no shard owns").is(Slot::COUNT - owned);

    let nodes = metrics.gauge("skerry_node_up", "Whether a majority can reach a node");
    for (&id, node) in &topology.nodes {
        // A replaced node may linger at its successor's address, so the id tells them apart.
        let shard = topology.shard_of(id).map_or("", |shard| &shard.name);
        let id = format!("{id:.8}");
        nodes.with([("node", &node.address), ("id", &id), ("shard", &shard)], !node.down);
    }

    let count = |state| topology.migrations.iter().filter(|it| it.state == state).count();
    let states = [MigrationState::Queued, MigrationState::Running].map(|it| (it, count(it)));
    metrics.gauge("skerry_migrations", "Migrations that are not over").by("state", states);
    let transfers = reports.values().filter_map(|report| report.transfer);
    let left: u64 = transfers.map(|it| it.keys.saturating_sub(it.keys_sent)).sum();
    metrics.gauge("skerry_migration_keys_left", "Keys that running ones have yet to copy").is(left);
}
