//! `CLUSTER`: the topology, in the forms that Redis clients read.

use std::fmt::Write;

use skerry_engine::parse::{integer, keyword};
use skerry_engine::{Context, Outcome};
use skerry_net::info::Info;
use skerry_protocol::command::{ClusterCommand, reply_help};
use skerry_protocol::resp::{Args, Reply};
use skerry_protocol::{Address, CommandError, NodeId, Offset, Shard, Slot, SlotRange, Topology};
use tokio::sync::oneshot;

use super::{Call, Errand};
use crate::handover;

pub(super) fn run(
    command: ClusterCommand,
    call: &mut Call<'_>,
    cx: &mut Context<'_>,
    args: Args<'_>,
) -> Outcome {
    use ClusterCommand::*;

    cx.require_sharded()?;
    let me = call.node.identity.as_ref().expect("a sharded node is a member").member.node;
    let topology = &*call.server.topology;
    let seen = || topology.seen_from(call.side);
    match command {
        Cluster | Help => reply_help(&args[0], cx.reply),
        Failover => return fail_over(call, cx, args, me),
        MyId => cx.reply.bulk(me.to_string()),
        KeySlot => cx.reply.count(Slot::of(&args[2]).index()),
        CountKeysInSlot => {
            let slot = Slot::try_from(integer(&args[2])?).map_err(|_| "ERR Invalid slot")?;
            cx.reply.count(cx.db.raw().slot_len(slot));
        }
        GetKeysInSlot => {
            let (slot, most) =
                (Slot::try_from(integer(&args[2])?), usize::try_from(integer(&args[3])?));
            let (slot, most) =
                slot.ok().zip(most.ok()).ok_or("ERR Invalid slot or number of keys")?;
            let keys = cx.db.raw().slot_records(slot).take(most).map(|record| record.key());
            cx.reply.bulks(keys.collect::<Vec<_>>());
        }
        SlotStats => slot_stats(cx, args)?,
        Info => cx.reply.text(&info(topology, me)),
        Nodes => cx.reply.text(&nodes(&seen(), me)),
        Slots => slots(&seen(), cx.reply),
        Shards => {
            let log = call.node.log.state();
            let replicas =
                log.followers.values().filter_map(|f| Some((f.member?.node, f.acknowledged?.0)));
            let offsets: Vec<_> = replicas.chain([(me, log.backlog.end())]).collect();
            shards(&seen(), &offsets, cx.reply);
        }
    }
    Ok(())
}

fn slot_stats(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    match &*keyword(&args[2]) {
        b"slotsrange" if args.len() == 5 => {}
        b"orderby" => return Err("ERR ORDERBY is not supported: use `skerry hotkeys`".into()),
        _ => return Err(CommandError::SYNTAX),
    }
    let slot = |arg| {
        Slot::try_from(integer(arg)?)
            .map_err(|_| CommandError::from("ERR Invalid or out of range slot"))
    };
    let range = SlotRange { first: slot(&args[3])?, last: slot(&args[4])? };
    if range.first > range.last {
        return Err(format!(
            "ERR Start slot number {} is greater than end slot number {}",
            range.first, range.last
        )
        .into());
    }
    let (db, tenure) = (cx.db.raw(), cx.db.keyspace.tenure());
    let owned = range.slots().filter(|&slot| tenure.is_some_and(|it| it.owned.contains(slot)));
    let owned: Vec<_> = owned.collect();
    cx.reply.array(owned.len());
    for slot in owned {
        cx.reply.array(2);
        cx.reply.count(slot.index());
        cx.reply.map(2);
        cx.reply.field("key-count").count(db.slot_len(slot));
        cx.reply.field("memory-bytes").count(db.slot_memory(slot));
    }
    Ok(())
}

/// `FORCE` changes nothing, since a master that does not answer is never waited for.
fn fail_over(call: &mut Call<'_>, cx: &mut Context<'_>, args: Args<'_>, me: NodeId) -> Outcome {
    match args.get(2).map(keyword).as_deref() {
        None | Some(b"force") if args.len() <= 3 => {}
        Some(b"takeover") => {
            return Err("ERR only `skerry failover --force` may give up acknowledged writes".into());
        }
        _ => return Err(CommandError::SYNTAX),
    }
    if call.server.master.is_none() {
        return Err("ERR You should send CLUSTER FAILOVER to a replica".into());
    }
    let ((answer, done), node) = (oneshot::channel(), call.node.clone());
    tokio::spawn(async move {
        answer.send(handover::request(&node, Some(me)).await.map_err(|error| format!("{error:#}")))
    });
    call.leave(cx, Errand::Await { done, failure: "ERR" });
    Ok(())
}

fn info(topology: &Topology, me: NodeId) -> String {
    let assigned: usize = topology.shards.iter().map(Shard::slot_count).sum();
    let serving = topology.shards.iter().filter(|shard| topology.is_up(shard.master));
    let served: usize = serving.map(Shard::slot_count).sum();
    let epochs = topology.shards.iter().map(|shard| shard.epoch);
    let mut info = Info::default();
    // Clients hold back every request while the state is `fail`, and healthy shards keep serving.
    info.field("cluster_state", if assigned == Slot::COUNT && served > 0 { "ok" } else { "fail" })
        .field("cluster_slots_assigned", assigned)
        .field("cluster_slots_ok", served)
        .field("cluster_slots_pfail", 0)
        .field("cluster_slots_fail", assigned - served)
        .field("cluster_known_nodes", topology.nodes.len())
        .field("cluster_size", topology.shards.iter().filter(|s| !s.slots.is_empty()).count())
        .field("cluster_current_epoch", epochs.max().unwrap_or_default())
        .field("cluster_my_epoch", topology.shard_of(me).map(|s| s.epoch).unwrap_or_default());
    info.into_text()
}

fn nodes(topology: &Topology, me: NodeId) -> String {
    let mut text = String::new();
    for (&id, node) in &topology.nodes {
        let Address { host, port } = &node.address;
        let grpc_port = node.address.grpc().map_or(0, |grpc| grpc.port);
        let shard = topology.shard_of(id);
        let master = shard.map(|shard| shard.master.node).filter(|&master| master != id);
        let myself = if id == me { "myself," } else { "" };
        let role = if master.is_some() { "slave" } else { "master" };
        let (fail, link) = if node.down { (",fail", "disconnected") } else { ("", "connected") };
        let epoch = shard.map(|shard| shard.epoch).unwrap_or_default();
        let followed = master.map_or("-".to_owned(), |master| master.to_string());
        let _ = write!(
            text,
            "{id} {host}:{port}@{grpc_port} {myself}{role}{fail} {followed} 0 0 {epoch} {link}"
        );
        for range in shard.filter(|_| master.is_none()).iter().flat_map(|shard| &shard.slots) {
            let _ = write!(text, " {range}");
        }
        text.push('\n');
    }
    text
}

/// A replica is listed only once it holds the shard's data.
fn slots(topology: &Topology, reply: &mut Reply) {
    let owned =
        topology.shards.iter().flat_map(|shard| shard.slots.iter().map(move |r| (r, shard)));
    let mut owned: Vec<_> = owned.collect();
    owned.sort_by_key(|&(range, _)| range);
    reply.array(owned.len());
    for (range, shard) in owned {
        let serves = |&id: &NodeId| id == shard.master.node || topology.is_in_sync(shard, id);
        let serving: Vec<_> = shard.nodes().filter(serves).collect();
        reply.array(2 + serving.len());
        reply.count(range.first.index());
        reply.count(range.last.index());
        for id in serving {
            let Address { host, port } = &topology.nodes[&id].address;
            reply.array(4);
            reply.bulk(host);
            reply.integer((*port).into());
            reply.bulk(id.to_string());
            reply.map(0);
        }
    }
}

/// `offsets` are those that this node knows. Others are reported as 0.
fn shards(topology: &Topology, offsets: &[(NodeId, Offset)], reply: &mut Reply) {
    reply.array(topology.shards.len());
    for shard in &topology.shards {
        reply.map(2);
        reply.field("slots").array(2 * shard.slots.len());
        for slot in shard.slots.iter().flat_map(|range| [range.first, range.last]) {
            reply.count(slot.index());
        }
        reply.field("nodes").array(shard.nodes().count());
        for id in shard.nodes() {
            let node = &topology.nodes[&id];
            let offset = offsets.iter().find(|known| known.0 == id).map_or(0, |known| known.1.0);
            reply.map(7);
            reply.field("id").bulk(id.to_string());
            reply.field("port").integer(node.address.port.into());
            reply.field("ip").bulk(&node.address.host);
            reply.field("endpoint").bulk(&node.address.host);
            reply.field("role").bulk(if id == shard.master.node { "master" } else { "replica" });
            reply.field("replication-offset").integer(offset as i64);
            reply.field("health").bulk(match (node.down, topology.is_in_sync(shard, id)) {
                (true, _) => "fail",
                (false, true) => "online",
                (false, false) => "loading",
            });
        }
    }
}
