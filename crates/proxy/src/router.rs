//! From a slot to the node that serves it.
//!
//! Only the topology moves a slot. A node's refusal means that one of the two is behind, and the
//! request waits until they agree.

use std::cell::{Cell, RefCell};
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use skerry_net::trust::Dialer;
use skerry_protocol::{Address, Incarnation, Member, Node, NodeId, Shard, Slot, SlotSet, Topology};
use tokio::sync::Notify;
use tokio::task::{AbortHandle, spawn_local};

use crate::across::Routes;
use crate::line::Line;
use crate::link::{Lane, Link};
use crate::proxy::Proxy;

#[derive(Default)]
pub(crate) struct Router {
    pub(crate) topology: Arc<Topology>,
    pub(crate) routes: Rc<Routes>,
    /// Every node that is in a shard. A replica's links are ready for when it is promoted.
    peers: BTreeMap<NodeId, Rc<Peer>>,
    /// The master of every shard, by the shard's name.
    masters_by_name: BTreeMap<String, Rc<Peer>>,
    /// The shards that own slots, by their numbers in `routes`.
    shards: Vec<Owner>,
    pub(crate) is_unsharded: bool,
}

struct Owner {
    first_slot: Slot,
    member: Member,
    master: Rc<Peer>,
    /// Those that are up and in sync.
    replicas: Vec<Rc<Peer>>,
}

/// One run of one node.
pub(crate) struct Peer {
    pub(crate) id: NodeId,
    incarnation: Incarnation,
    pub(crate) address: Address,
    pub(crate) dialer: Dialer,
    pub(crate) is_down: Cell<bool>,
    /// Wakes those who wait on one of its lines, when it is found down or has left.
    pub(crate) lost: Notify,
    pub(crate) idle_lines: RefCell<Vec<Line>>,
    links: [(Rc<Link>, AbortHandle); Lane::ALL.len()],
}

impl Router {
    /// The master of `slot`. A request with none goes to that of the first.
    #[inline]
    pub(crate) fn master(&self, slot: Option<Slot>) -> Option<&Rc<Peer>> {
        self.owner(slot).map(|owner| &owner.master)
    }

    /// A shard that has given away its last slot may still have a transaction to finish.
    pub(crate) fn master_of(&self, shard: &str) -> Option<&Rc<Peer>> {
        self.masters_by_name.get(shard)
    }

    /// The same `choice` gives the same replica, so that a client does not see time go back.
    pub(crate) fn replica(&self, slot: Option<Slot>, choice: u64) -> Option<&Rc<Peer>> {
        let replicas = &self.owner(slot)?.replicas;
        replicas.get((choice as usize).checked_rem(replicas.len())?)
    }

    pub(crate) fn masters(&self) -> impl Iterator<Item = &Rc<Peer>> {
        self.shards.iter().map(|owner| &owner.master)
    }

    /// One slot of each shard, and whether its master is thought to be up.
    pub(crate) fn shards(&self) -> impl Iterator<Item = (Slot, bool)> {
        self.shards.iter().map(|owner| (owner.first_slot, !owner.master.is_down.get()))
    }

    pub(crate) fn has_shards(&self) -> bool {
        !self.shards.is_empty()
    }

    /// The nodes that are up, and are not the master of any slot.
    pub(crate) fn bystanders(&self) -> impl Iterator<Item = &Rc<Peer>> {
        let masters = BTreeSet::from_iter(self.masters().map(|master| master.id));
        self.peers.values().filter(move |peer| !peer.is_down.get() && !masters.contains(&peer.id))
    }

    pub(crate) fn links(&self) -> impl Iterator<Item = &Rc<Link>> {
        self.peers.values().flat_map(|peer| &peer.links).map(|(link, _)| link)
    }

    /// Connects to the new nodes of `topology`, and gives up on those that are gone or replaced.
    /// Returns the slots that have a new master.
    pub(crate) fn follow(&mut self, topology: Arc<Topology>, proxy: &Rc<Proxy>) -> SlotSet {
        let mut former = std::mem::take(self);
        self.is_unsharded = matches!(&topology.shards[..], [only] if only.name == Shard::UNSHARDED);
        for shard in &topology.shards {
            for id in shard.nodes() {
                let node = &topology.nodes[&id];
                let peer = match former.peers.entry(id) {
                    Entry::Occupied(old) if old.get().is(node) => old.remove(),
                    _ => Peer::connect(id, node, proxy),
                };
                peer.is_down.set(node.down);
                if node.down {
                    peer.lost.notify_waiters();
                }
                // A master that has handed over in good health still answers what it was sent.
                if node.down && id != shard.master.node {
                    peer.cut();
                }
                self.peers.insert(id, peer);
            }
            self.masters_by_name.insert(shard.name.clone(), self.peers[&shard.master.node].clone());
        }
        former.peers.values().for_each(|peer| peer.close());
        let shards = Routes::numbered(&topology).into_iter();
        self.shards = shards.map(|shard| Owner::new(&topology, shard, &self.peers)).collect();
        (self.routes, self.topology) = (Routes::of(&topology).into(), topology);

        tell_of_masters(&former.topology, &self.topology);
        // A master at a new address has new links, and so has forgotten what it was to tell of.
        let member = |router: &Router, slot| {
            router.owner(Some(slot)).map(|owner| (owner.member, Rc::as_ptr(&owner.master)))
        };
        SlotSet::all().iter().filter(|&slot| member(self, slot) != member(&former, slot)).collect()
    }

    #[inline]
    fn owner(&self, slot: Option<Slot>) -> Option<&Owner> {
        Some(&self.shards[self.routes.owner(slot.unwrap_or(Slot::FIRST))?])
    }
}

impl Owner {
    fn new(topology: &Topology, shard: &Shard, peers: &BTreeMap<NodeId, Rc<Peer>>) -> Owner {
        let in_sync = shard.replicas.iter().filter(|&&node| topology.is_in_sync(shard, node));
        Owner {
            first_slot: shard.slots[0].first,
            member: shard.master,
            master: peers[&shard.master.node].clone(),
            replicas: in_sync.map(|node| peers[node].clone()).collect(),
        }
    }
}

fn tell_of_masters(before: &Topology, after: &Topology) {
    let serving = |topology: &Topology, name: &str| {
        let shard = topology.shard(name).filter(|shard| !shard.slots.is_empty())?;
        topology.is_up(shard.master).then_some(shard.master)
    };
    for Shard { name, master, slots, .. } in &after.shards {
        let Some(node) = after.nodes.get(&master.node) else { continue };
        match (serving(before, name), serving(after, name)) {
            (was, now) if was == now || slots.is_empty() => {}
            (_, Some(_)) => tracing::info!("routing {name} to {}", node.address),
            (_, None) => tracing::warn!("{name} has lost its master, so its requests wait"),
        }
    }
}

impl Peer {
    fn connect(id: NodeId, node: &Node, proxy: &Rc<Proxy>) -> Rc<Peer> {
        let links = Lane::ALL.map(|lane| {
            let link = Rc::new(Link::new(id, node.address.clone(), lane));
            (link.clone(), spawn_local(link.run(proxy.clone())).abort_handle())
        });
        Rc::new(Peer {
            id,
            incarnation: node.incarnation,
            address: node.address.clone(),
            dialer: proxy.trust.dialer.clone(),
            is_down: Cell::new(false),
            lost: Notify::new(),
            idle_lines: RefCell::default(),
            links,
        })
    }

    #[inline]
    pub(crate) fn link(&self, lane: Lane) -> &Rc<Link> {
        &self.links[lane.index()].0
    }

    /// Whether the topology still has the same run at the same address.
    fn is(&self, node: &Node) -> bool {
        self.incarnation == node.incarnation && self.address == node.address
    }

    fn cut(&self) {
        self.links.iter().for_each(|(link, _)| link.cut());
    }

    fn close(&self) {
        self.lost.notify_waiters();
        for (link, task) in &self.links {
            task.abort();
            link.abandon_requests();
        }
    }
}
