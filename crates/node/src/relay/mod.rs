//! Carries published messages to the nodes that the log does not reach.
//!
//! The node on which a message is published sends it straight to each of them, once it is
//! committed: a master to the nodes outside its shard, and any other node to all. Nobody passes a
//! relayed message on, or logs it, so it reaches each node by one path, in the order of
//! publication. Messages are numbered, so a link that breaks can repeat those in doubt without
//! doubling any.
//!
//! A publisher never waits for another node. One that stays out of reach, or falls too far behind,
//! misses messages.

mod link;

use std::collections::BTreeMap;
use std::sync::Arc;

use link::{Link, Parcel};
use parking_lot::Mutex;
use skerry_engine::Message;
use skerry_net::trust::Dialer;
use skerry_protocol::resp::encode_request;
use skerry_protocol::{Epoch, Incarnation, Member, NodeId, Topology};

use crate::replication::Credentials;

#[derive(Default)]
pub(crate) struct Relay(Mutex<State>);

#[derive(Default)]
struct State {
    peers: BTreeMap<NodeId, Peer>,
    last_sent: u64,
}

/// One run of another node.
struct Peer {
    incarnation: Incarnation,
    /// It is in this node's shard.
    is_sibling: bool,
    link: Link,
    last_received: u64,
}

impl Relay {
    /// Keeps a link to every other node. What was meant for a run that is over is dropped.
    pub(crate) fn observe(&self, topology: &Topology, me: Member, dialer: &Dialer) {
        let peers = &mut self.0.lock().peers;
        peers.retain(|id, peer| {
            topology.nodes.get(id).is_some_and(|node| node.incarnation == peer.incarnation)
        });
        let credentials =
            Credentials { cluster: topology.cluster, epoch: Epoch::default(), member: me };
        let shard = topology.shard_of(me.node);
        for (&id, node) in topology.nodes.iter().filter(|(id, _)| **id != me.node) {
            let peer = peers.entry(id).or_insert_with(|| Peer {
                incarnation: node.incarnation,
                is_sibling: false,
                link: Link::new(node.address.clone(), credentials, dialer.clone()),
                last_received: 0,
            });
            peer.is_sibling = shard.is_some_and(|shard| shard.nodes().any(|member| member == id));
        }
    }

    /// Queues messages for the other nodes, but for this node's replicas if they `are_logged`.
    pub(crate) fn send(&self, messages: &[Message], are_logged: bool) {
        let State { peers, last_sent } = &mut *self.0.lock();
        let mut parcel = Parcel { requests: Vec::new(), count: messages.len() };
        for Message { channel, payload } in messages {
            *last_sent += 1;
            let mut number = itoa::Buffer::new();
            let request = [b"SKERRY.RELAY", number.format(*last_sent).as_bytes(), channel, payload];
            encode_request(&mut parcel.requests, &request);
        }
        let parcel = Arc::new(parcel);
        for peer in peers.values_mut().filter(|peer| !(are_logged && peer.is_sibling)) {
            peer.link.send(&parcel);
        }
    }

    /// Notes that a message has arrived. Returns whether it is new, or `None` if the sender is not
    /// known to be a member.
    pub(crate) fn receive(&self, sender: Member, number: u64) -> Option<bool> {
        let peers = &mut self.0.lock().peers;
        let peer = peers.get_mut(&sender.node).filter(|it| it.incarnation == sender.incarnation)?;
        let is_new = number > peer.last_received;
        peer.last_received = peer.last_received.max(number);
        Some(is_new)
    }
}
