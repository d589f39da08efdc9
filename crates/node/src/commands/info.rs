//! `INFO`, with the names that Redis gives each figure.

use skerry_engine::{ClientKind, Context, Dataset, Duty, Services};
use skerry_net::info::{Info, Section};
use skerry_protocol::resp::Args;
use skerry_protocol::{Address, ReplicationId, Side};

use super::Call;
use crate::memory;
use crate::node::{Node, Server, since_unix_epoch};
use crate::replication::LinkState;

struct View<'a> {
    node: &'a Node,
    server: &'a Server,
    side: Side,
    db: &'a Dataset,
    services: &'a Services,
}

pub(super) fn report(call: &Call<'_>, cx: &mut Context<'_>, args: Args<'_>) {
    let view = View {
        node: call.node,
        server: call.server,
        side: call.side,
        db: cx.db,
        services: cx.services,
    };
    let usual = |title, write| Section { title, by_default: true, write };
    let sections: [Section<View<'_>>; _] = [
        usual("Server", server),
        usual("Clients", clients),
        usual("Memory", |view, info| memory::report(view.server, view.db, view.services, info)),
        usual("Persistence", persistence),
        usual("Stats", counters),
        usual("Replication", replication),
        usual("CPU", |_, info| info.cpu()),
        Section { title: "Commandstats", by_default: false, write: commands },
        usual("Errorstats", |view, info| _ = info.fields(view.services.stats.error_fields())),
        usual("Cluster", cluster),
        usual("Keyspace", keyspace),
    ];
    cx.reply.text(&Info::report(&sections, &view, args));
}

fn server(view: &View<'_>, info: &mut Info) {
    let settings = &view.server.settings;
    let mode = if settings.cluster_enabled { "cluster" } else { "standalone" };
    info.process(mode, settings.announced_port(), view.node.started.elapsed().as_secs())
        .field("run_id", view.node.incarnation)
        .field("server_time_usec", since_unix_epoch().as_micros())
        .field("config_file", settings.provenance.file().unwrap_or("".as_ref()).display())
        .field("io_threads_active", u8::from(settings.io_threads.get() > 1));
}

fn clients(view: &View<'_>, info: &mut Info) {
    let others = view.services.clients.sessions().filter(|s| s.kind != ClientKind::Replica);
    info.field("connected_clients", 1 + others.count())
        .field("maxclients", view.node.seats.count())
        .fields(view.services.client_counts());
}

fn persistence(view: &View<'_>, info: &mut Info) {
    info.field("loading", u8::from(matches!(view.services.duty, Duty::Idle | Duty::Loading)));
    view.server.chores.report(view.node, view.db.stats.changes, info);
}

fn counters(view: &View<'_>, info: &mut Info) {
    let (stats, keys, syncs) = (&view.services.stats, &view.db.stats, view.node.log.state().syncs);
    info.fields(stats.totals())
        .field("rejected_connections", view.node.seats.refusals())
        .field("sync_full", syncs.full)
        .field("sync_partial_ok", syncs.partial)
        .field("sync_partial_err", syncs.partial_refused)
        .field("expired_keys", keys.expired)
        .field("expired_subkeys", keys.expired_elements)
        .field("evicted_keys", keys.evicted)
        .field("evicted_scripts", stats.evicted_scripts)
        .field("keyspace_hits", keys.hits)
        .field("keyspace_misses", keys.misses)
        .fields(view.services.clients.closure_counts())
        .fields(view.services.topic_counts())
        .fields(view.node.access.denials());
}

fn replication(view: &View<'_>, info: &mut Info) {
    let log = view.node.log.state();
    let (start, end) = (log.start().0, log.backlog.end().0);
    let reach = |address| view.server.topology.address_from(view.side, address);
    info.field("role", if view.server.master.is_some() { "slave" } else { "master" });
    if let Some(link) = &view.server.master {
        let silence = link.last_heard.map_or(-1, |heard| heard.elapsed().as_secs() as i64);
        info.field("master_host", &reach(&link.address).host)
            .field("master_port", reach(&link.address).port)
            .field("master_link_status", if link.state == LinkState::Up { "up" } else { "down" })
            .field("master_last_io_seconds_ago", silence)
            .field("master_sync_in_progress", u8::from(link.state == LinkState::Syncing))
            .field("slave_repl_offset", end)
            .field("slave_priority", view.server.settings.replica_priority)
            .field("slave_read_only", 1);
    }
    info.field("connected_slaves", log.replicas().count());
    for (index, follower) in log.replicas().enumerate() {
        let Address { host, port } = reach(&follower.address);
        let (state, offset, lag) = match follower.acknowledged {
            Some((offset, at)) => ("online", offset.0, at.elapsed().as_secs()),
            None => ("send_bulk", 0, 0),
        };
        let line = format!("ip={host},port={port},state={state},offset={offset},lag={lag}");
        info.field(format!("slave{index}"), line);
    }
    // Redis counts these offsets from one.
    let parent = log.history.ancestors.first().map(|&(id, fork)| (id, fork.0 as i64 + 1));
    let (parent, fork) = parent.unwrap_or((ReplicationId::default(), -1));
    info.field("master_replid", log.history.id)
        .field("master_replid2", parent)
        .field("master_repl_offset", end)
        .field("second_repl_offset", fork)
        .field("repl_backlog_active", u8::from(view.db.effects.is_recording()))
        .field("repl_backlog_size", view.server.settings.repl_backlog_size.0)
        .field("repl_backlog_first_byte_offset", start + 1)
        .field("repl_backlog_histlen", end - start);
}

fn commands(view: &View<'_>, info: &mut Info) {
    info.fields(view.services.stats.command_fields());
}

fn cluster(view: &View<'_>, info: &mut Info) {
    info.field("cluster_enabled", u8::from(view.server.settings.cluster_enabled));
    if view.server.settings.cluster_enabled {
        view.server.moving.report(info);
        info.fields(view.services.transaction_counts());
    }
}

fn keyspace(view: &View<'_>, info: &mut Info) {
    for (index, db) in view.db.keyspace.dbs().iter().enumerate().filter(|(_, db)| !db.is_empty()) {
        let mean_ttl =
            db.mean_deadline().map_or(0, |mean| mean.0.saturating_sub(view.db.now().0).max(0));
        let line = format!("keys={},expires={},avg_ttl={mean_ttl}", db.len(), db.volatile_len());
        info.field(format!("db{index}"), line);
    }
}
