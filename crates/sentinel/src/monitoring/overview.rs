//! What the dashboard asks for each second. `dashboard/overview.d.ts` has the same types.
//!
//! Every field is chosen here. The topology is never sent as it is, since it holds users'
//! passwords.

use serde::Serialize;
use skerry_net::cluster::{Event, EventKind, Transfer, View, unix_ms_now};
use skerry_protocol::handshake::SKERRY_VERSION;
use skerry_protocol::{Address, ClusterId, Epoch, Member, Migration, NodeId, Shard, SlotRange};

use super::Seat;
use super::trends::{Sample, Trends};
use crate::sentinel::Sentinel;

#[derive(Serialize)]
struct Overview<'a> {
    version: &'static str,
    unix_ms: u64,
    can_decide: bool,
    sentinels: Vec<Seat>,
    /// `None` until this sentinel has joined one.
    cluster: Option<ClusterId>,
    shards: Vec<ShardRow<'a>>,
    spares: Vec<NodeRow<'a>>,
    migrations: Vec<MigrationRow<'a>>,
    events: Vec<EventRow<'a>>,
    samples: Vec<&'a Sample>,
}

#[derive(Serialize)]
struct ShardRow<'a> {
    name: &'a str,
    epoch: Epoch,
    slots: &'a [SlotRange],
    /// Why it has no master.
    waiting: Option<&'a String>,
    /// The master, then the replicas.
    nodes: Vec<NodeRow<'a>>,
}

#[derive(Serialize)]
struct NodeRow<'a> {
    address: &'a Address,
    state: State,
    lag: Option<u64>,
    keys: Option<u64>,
    rate: Option<u64>,
    clients: Option<u64>,
    memory: Option<u64>,
    memory_limit: Option<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
enum State {
    Serving,
    InSync,
    CatchingUp,
    /// A master's new run, which has no role until the sentinels give it one.
    Restarted,
    Spare,
    /// It has not answered this sentinel, and a majority has yet to find it down.
    Silent,
    Down,
}

#[derive(Serialize)]
struct MigrationRow<'a> {
    number: u64,
    attempt: u32,
    from: &'a str,
    to: &'a str,
    slots: Vec<SlotRange>,
    is_running: bool,
    setback: Option<&'a String>,
    transfer: Option<Transfer>,
}

#[derive(Serialize)]
struct EventRow<'a> {
    #[serde(flatten)]
    event: &'a Event,
    text: String,
}

/// As JSON. The `query` may name the last `event` and `sample` that the caller has.
pub(super) fn describe(sentinel: &Sentinel, trends: &Trends, query: &str) -> String {
    let known = |name| {
        let mut pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        pairs.find(|pair| pair.0 == name).and_then(|pair| pair.1.parse().ok()).unwrap_or(0)
    };
    let (view, sentinels) = (sentinel.view(), super::seats(sentinel));
    let mut overview = Overview {
        version: SKERRY_VERSION,
        unix_ms: unix_ms_now(),
        can_decide: super::can_decide(sentinel, &sentinels),
        sentinels,
        cluster: None,
        shards: Vec::new(),
        spares: Vec::new(),
        migrations: Vec::new(),
        events: Vec::new(),
        samples: trends.after(known("sample")).collect(),
    };
    if let Some(view) = &view {
        let (rows, topology) = (Rows { view, trends }, &view.topology);
        let spares = topology.nodes.keys().filter(|&&node| topology.shard_of(node).is_none());
        let migrations = topology.migrations.iter().filter(|it| !it.is_over());
        let last_known = known("event");
        let is_news = |it: &&Event| it.number > last_known && it.kind != EventKind::NodeRegistered;
        let events = view.events.iter().filter(is_news);
        overview.cluster = Some(topology.cluster);
        overview.shards = topology.shards.iter().map(|shard| rows.shard(shard)).collect();
        overview.spares = spares.map(|&node| rows.node(node, None)).collect();
        overview.migrations = migrations.map(|it| rows.migration(it)).collect();
        overview.events = events.map(|event| EventRow { event, text: event.to_string() }).collect();
    }
    serde_json::to_string(&overview).expect("its maps have text for keys")
}

struct Rows<'a> {
    view: &'a View,
    trends: &'a Trends,
}

impl<'a> Rows<'a> {
    fn shard(&self, shard: &'a Shard) -> ShardRow<'a> {
        ShardRow {
            name: &shard.name,
            epoch: shard.epoch,
            slots: &shard.slots,
            waiting: self.view.waiting.get(&shard.name),
            nodes: shard.nodes().map(|node| self.node(node, Some(shard))).collect(),
        }
    }

    fn node(&self, id: NodeId, shard: Option<&Shard>) -> NodeRow<'a> {
        let (topology, readings) = (&self.view.topology, &self.trends.readings);
        let node = &topology.nodes[&id];
        let member = Member { node: id, incarnation: node.incarnation };
        let state = match shard {
            _ if node.down => State::Down,
            _ if self.trends.silent.contains(&member) => State::Silent,
            None => State::Spare,
            Some(shard) if shard.master == member => State::Serving,
            Some(shard) if shard.master.node == id => State::Restarted,
            Some(shard) if topology.is_in_sync(shard, id) => State::InSync,
            Some(_) => State::CatchingUp,
        };
        let reading = readings.get(&member).filter(|_| !node.down);
        let vitals = reading.map(|reading| &reading.vitals);
        let master = shard.and_then(|shard| readings.get(&shard.master)).filter(|_| !node.down);
        NodeRow {
            address: &node.address,
            state,
            lag: master.and_then(|master| master.vitals.lags.get(&id).copied()),
            keys: self.view.reports.get(&id).filter(|_| !node.down).map(|report| report.keys),
            rate: reading.and_then(|reading| reading.rate),
            clients: vitals.map(|vitals| vitals.clients),
            memory: vitals.map(|vitals| vitals.memory),
            memory_limit: vitals.map(|vitals| vitals.memory_limit).filter(|&limit| limit > 0),
        }
    }

    fn migration(&self, migration: &'a Migration) -> MigrationRow<'a> {
        let mut transfers = self.view.reports.values().filter_map(|report| report.transfer);
        MigrationRow {
            number: migration.attempt.migration,
            attempt: migration.attempt.number,
            from: &migration.from,
            to: &migration.to,
            slots: migration.slots.ranges(),
            is_running: self.view.topology.running(migration.attempt).is_some(),
            setback: migration.setback.as_ref(),
            transfer: transfers.find(|it| it.attempt == migration.attempt),
        }
    }
}
