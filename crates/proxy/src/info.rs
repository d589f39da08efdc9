//! `INFO`: the proxy's own process, described as a standalone master that is ready to serve.

use skerry_net::info::{Info, Section};

use crate::server::Proxy;

pub(crate) const SECTIONS: &[Section<Proxy>] = &[
    section("Server", |proxy, info| {
        info.process("standalone", proxy.settings.port, proxy.started.elapsed().as_secs());
    }),
    section("Clients", |proxy, info| {
        info.field("connected_clients", proxy.clients.get());
        info.field("maxclients", proxy.settings.maxclients);
    }),
    section("Persistence", |_, info| {
        info.field("loading", 0);
    }),
    section("Replication", |_, info| {
        info.field("role", "master");
    }),
    section("CPU", |_, info| info.cpu()),
    section("Cluster", |_, info| {
        info.field("cluster_enabled", 0);
    }),
];

const fn section(title: &'static str, write: fn(&Proxy, &mut Info)) -> Section<Proxy> {
    Section { title, by_default: true, write }
}
