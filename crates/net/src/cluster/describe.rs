//! The topology, in the forms that Redis's cluster clients read.

use std::fmt::Write;

use skerry_protocol::resp::Reply;
use skerry_protocol::{Address, CommandError, NodeId, Offset, Shard, Side, Slot, Topology};

use crate::info::Info;

/// Sends a client on `side` to the master of `slot`.
pub fn redirection(topology: &Topology, side: Side, slot: Slot) -> CommandError {
    let Some(shard) = topology.owner(slot) else {
        return "CLUSTERDOWN Hash slot not served".into();
    };
    let Address { host, port } =
        topology.address_from(side, &topology.nodes[&shard.master.node].address);
    format!("MOVED {slot} {host}:{port}").into()
}

pub fn info(topology: &Topology, me: NodeId) -> String {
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

pub fn nodes(topology: &Topology, me: NodeId) -> String {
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
pub fn slots(topology: &Topology, reply: &mut Reply) {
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
pub fn shards(topology: &Topology, offsets: &[(NodeId, Offset)], reply: &mut Reply) {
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
