//! `INFO` on a sentinel.

use skerry_net::info::{Info, Section};
use skerry_protocol::Side;

use super::Server;
use super::outlook::{Outlook, run_id};

type Asked<'a> = (&'a Server, Side);

pub(super) fn sections<'a>() -> [Section<Asked<'a>>; 5] {
    let section = |title, write| Section::<Asked<'a>> { title, by_default: true, write };
    [
        section("Server", |(Server { sentinel, started, .. }, _), info| {
            info.process("sentinel", sentinel.address.port, started.elapsed().as_secs());
            info.field("run_id", run_id(sentinel.id));
        }),
        section("Clients", |(server, _), info| {
            info.field("connected_clients", server.seats.taken());
            info.field("maxclients", server.seats.count());
        }),
        section("Stats", |(server, _), info| _ = info.fields(server.sentinel.access.denials())),
        section("CPU", |_, info| info.cpu()),
        section("Sentinel", sentinel),
    ]
}

fn sentinel(&(server, side): &Asked<'_>, info: &mut Info) {
    let (outlook, jobs) = (Outlook::of(&server.sentinel, side), server.scripts.pending());
    info.field("sentinel_masters", outlook.topology.shards.len())
        // Silence is counted in ticks, so a jump of the clock needs no such mode.
        .field("sentinel_tilt", 0)
        .field("sentinel_running_scripts", jobs.iter().filter(|job| job.is_running).count())
        .field("sentinel_scripts_queue_length", jobs.len());
    for (index, shard) in outlook.topology.shards.iter().enumerate() {
        let (name, status) = (&shard.name, outlook.master_status(shard));
        let address = outlook.address(shard.master.node);
        let (slaves, sentinels) = (shard.replicas.len(), outlook.peers.len() + 1);
        info.field(
            format_args!("master{index}"),
            format_args!(
                "name={name},status={status},address={address},slaves={slaves},\
                 sentinels={sentinels}"
            ),
        );
    }
}
