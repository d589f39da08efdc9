//! `INFO`: the proxy's own clients and process, with the data of all the masters, as one server.

use std::collections::BTreeMap;

use skerry_engine::Services;
use skerry_net::info::{Info, Section};
use skerry_protocol::resp::{Args, content, replies};

use super::{Answer, is_error};
use crate::client::Client;
use crate::proxy::Proxy;
use crate::settings::Mode;

/// The sections that need the masters' figures.
const GATHERED: [&str; 4] = ["Memory", "Persistence", "Stats", "Keyspace"];

struct View<'a> {
    proxy: &'a Proxy,
    services: &'a Services,
    /// The fields of each master that has answered.
    masters: Vec<BTreeMap<&'a str, &'a str>>,
}

impl Client {
    pub(super) async fn info(&mut self, args: Args<'_>) -> Answer {
        let mut answer = Vec::new();
        if sections().iter().any(|it| GATHERED.contains(&it.title) && it.is_asked_for(args)) {
            // Clients ask as they connect, so a shard that is unavailable is left out at once.
            let was_overdue = std::mem::replace(&mut self.overdue, true);
            let parcels = self.for_each_live_shard(&[&["INFO"][..], &GATHERED].concat());
            answer = self.exchange(&parcels).await?;
            self.overdue = was_overdue;
        }
        let texts = replies(&answer).filter(|reply| !is_error(reply)).filter_map(content);
        let masters = texts.filter_map(|text| str::from_utf8(text).ok()).map(fields).collect();
        let front = self.proxy.front.borrow();
        let view = View { proxy: &self.proxy, services: &front.services, masters };
        let mut reply = self.blank();
        reply.text(&Info::report(&sections(), &view, args));
        Ok(reply.bytes)
    }
}

fn fields(text: &str) -> BTreeMap<&str, &str> {
    text.lines().filter_map(|line| line.split_once(':')).collect()
}

fn sections<'a>() -> [Section<View<'a>>; 11] {
    let usual = |title, write| Section { title, by_default: true, write };
    [
        usual("Server", server),
        usual("Clients", clients),
        usual("Memory", memory),
        usual("Persistence", persistence),
        usual("Stats", counters),
        usual("Replication", |_, info| {
            _ = info.field("role", "master").field("connected_slaves", 0)
        }),
        usual("CPU", |_, info| info.cpu()),
        Section {
            title: "Commandstats",
            by_default: false,
            write: |view, info| _ = info.fields(view.services.stats.command_fields()),
        },
        usual("Errorstats", |view, info| _ = info.fields(view.services.stats.error_fields())),
        usual("Cluster", |view, info| {
            _ = info.field("cluster_enabled", u8::from(view.is_cluster()))
        }),
        usual("Keyspace", keyspace),
    ]
}

fn server(view: &View<'_>, info: &mut Info) {
    let (proxy, mode) = (view.proxy, if view.is_cluster() { "cluster" } else { "standalone" });
    info.process(mode, proxy.settings.trust().member_port(), proxy.started.elapsed().as_secs())
        .field("run_id", proxy.id);
}

fn clients(view: &View<'_>, info: &mut Info) {
    let awaited = view.proxy.waits.borrow().key_counts();
    let counts = view.services.client_counts().into_iter();
    info.field("connected_clients", view.services.clients.sessions().count())
        .field("maxclients", view.proxy.seats.count())
        .fields(counts.filter(|(name, _)| !name.starts_with("total_blocking_keys")))
        .fields(awaited);
}

fn memory(view: &View<'_>, info: &mut Info) {
    for name in ["used_memory", "used_memory_rss", "used_memory_peak", "maxmemory"] {
        info.memory(name, view.sum(name) as usize);
    }
    let ratio = view.sum("used_memory_rss") as f64 / view.sum("used_memory").max(1) as f64;
    info.field("mem_fragmentation_ratio", format_args!("{ratio:.2}"))
        .fields(view.least("maxmemory_policy"));
}

fn persistence(view: &View<'_>, info: &mut Info) {
    let is_any = |name| (name, view.sum(name).min(1));
    info.field("loading", 0)
        .field("rdb_changes_since_last_save", view.sum("rdb_changes_since_last_save"))
        .fields(["rdb_bgsave_in_progress", "aof_rewrite_in_progress"].map(is_any));
    // The oldest save, and `err` before `ok`.
    for name in [
        "rdb_last_save_time",
        "rdb_last_bgsave_status",
        "aof_enabled",
        "aof_last_bgrewrite_status",
        "aof_last_write_status",
    ] {
        info.fields(view.least(name));
    }
}

fn counters(view: &View<'_>, info: &mut Info) {
    let summed =
        ["expired_keys", "expired_subkeys", "evicted_keys", "keyspace_hits", "keyspace_misses"];
    info.fields(view.services.stats.totals())
        .field("rejected_connections", view.proxy.seats.refusals())
        .fields(summed.map(|name| (name, view.sum(name))))
        .fields(view.services.clients.closure_counts())
        .fields(view.services.topic_counts())
        .fields(view.proxy.access.denials())
        .field("shards", view.proxy.router.borrow().shards().count())
        .field("shards_reporting", view.masters.len());
}

fn keyspace(view: &View<'_>, info: &mut Info) {
    let mut dbs = BTreeMap::<usize, [u128; 3]>::new();
    for (name, figures) in view.masters.iter().flatten() {
        let Some(index) = name.strip_prefix("db").and_then(|it| it.parse().ok()) else { continue };
        let mut figures = figures.split(',').filter_map(|it| it.split_once('=')?.1.parse().ok());
        let [keys, expires, mean_ttl] = [(); 3].map(|()| figures.next().unwrap_or(0_u128));
        let sums = dbs.entry(index).or_default();
        *sums = [sums[0] + keys, sums[1] + expires, sums[2] + expires * mean_ttl];
    }
    for (index, [keys, expires, total_ttl]) in dbs {
        let mean_ttl = total_ttl / expires.max(1);
        info.field(
            format!("db{index}"),
            format!("keys={keys},expires={expires},avg_ttl={mean_ttl}"),
        );
    }
}

impl View<'_> {
    fn is_cluster(&self) -> bool {
        self.proxy.settings.mode == Mode::Redirect
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.masters.iter().filter_map(move |fields| fields.get(name).copied())
    }

    fn sum(&self, name: &str) -> u64 {
        self.values(name).filter_map(|value| value.parse::<u64>().ok()).sum()
    }

    fn least<'n>(&'n self, name: &'n str) -> Option<(&'n str, &'n str)> {
        Some((name, self.values(name).min()?))
    }
}
