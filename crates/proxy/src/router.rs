//! From a slot to the node that serves it.
//!
//! Only the topology moves a slot. A node's refusal means that one of the two is behind, and the
//! request waits until they agree.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use skerry_net::trust::Dialer;
use skerry_protocol::{Address, Incarnation, Member, NodeId, Shard, Slot, SlotSet, Topology};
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
    peers: Vec<Rc<Peer>>,
    /// The shards that own slots.
    shards: Vec<Owner>,
    /// For each slot, the index of its shard. Empty until there is a topology.
    owners: Vec<Option<u16>>,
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
        let master = self.topology.shard(shard)?.master.node;
        self.peers.iter().find(|peer| peer.id == master)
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

    pub(crate) fn assigned_slots(&self) -> SlotSet {
        SlotSet::all().iter().filter(|&slot| self.owner(Some(slot)).is_some()).collect()
    }

    /// The nodes that are up, and are not the master of any slot.
    pub(crate) fn bystanders(&self) -> impl Iterator<Item = &Rc<Peer>> {
        let is_master = |peer: &Peer| self.masters().any(|master| master.id == peer.id);
        self.peers.iter().filter(move |peer| !peer.is_down.get() && !is_master(peer))
    }

    pub(crate) fn links(&self) -> impl Iterator<Item = &Rc<Link>> {
        self.peers.iter().flat_map(|peer| &peer.links).map(|(link, _)| link)
    }

    /// Connects to the new nodes of `topology`, and gives up on those that are gone or replaced.
    /// Returns the slots that have a new master.
    pub(crate) fn follow(&mut self, topology: Arc<Topology>, proxy: &Rc<Proxy>) -> SlotSet {
        let mut former = std::mem::take(self);
        self.owners = vec![None; Slot::COUNT];
        self.is_unsharded = matches!(&topology.shards[..], [only] if only.name == Shard::UNSHARDED);
        for shard in &topology.shards {
            let first = self.peers.len();
            for (id, node) in shard.nodes().filter_map(|id| Some((id, topology.nodes.get(&id)?))) {
                let is_same = |old: &Rc<Peer>| {
                    (old.id, old.incarnation, &old.address) == (id, node.incarnation, &node.address)
                };
                let peer = match former.peers.iter().position(is_same) {
                    Some(index) => former.peers.swap_remove(index),
                    None => Peer::connect(id, node.incarnation, &node.address, proxy),
                };
                peer.is_down.set(node.down);
                if node.down {
                    peer.lost.notify_waiters();
                }
                // A master that has handed over in good health still answers what it was sent.
                if node.down && id != shard.master.node {
                    peer.cut();
                }
                self.peers.push(peer);
            }
            self.add_owner(&topology, shard, first);
        }
        former.peers.iter().for_each(|peer| peer.close());
        (self.routes, self.topology) = (Routes::of(&topology).into(), topology);

        tell_of_masters(&former.topology, &self.topology);
        // A master at a new address has new links, and so has forgotten what it was to tell of.
        let member = |router: &Router, slot| {
            router.owner(Some(slot)).map(|owner| (owner.member, Rc::as_ptr(&owner.master)))
        };
        SlotSet::all().iter().filter(|&slot| member(self, slot) != member(&former, slot)).collect()
    }

    /// The shard's peers are the last ones, from `first` on.
    fn add_owner(&mut self, topology: &Topology, shard: &Shard, first: usize) {
        let (Some(range), [master, replicas @ ..]) = (shard.slots.first(), &self.peers[first..])
        else {
            return;
        };
        let index = u16::try_from(self.shards.len()).expect("each shard has a slot of its own");
        for slot in shard.slots.iter().flat_map(|range| range.slots()) {
            self.owners[slot.index()] = Some(index);
        }
        let in_sync = replicas.iter().filter(|peer| topology.is_in_sync(shard, peer.id));
        self.shards.push(Owner {
            first_slot: range.first,
            member: shard.master,
            master: master.clone(),
            replicas: in_sync.cloned().collect(),
        });
    }

    #[inline]
    fn owner(&self, slot: Option<Slot>) -> Option<&Owner> {
        let index = (*self.owners.get(slot.unwrap_or(Slot::FIRST).index())?)?;
        Some(&self.shards[usize::from(index)])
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
    fn connect(
        id: NodeId,
        incarnation: Incarnation,
        address: &Address,
        proxy: &Rc<Proxy>,
    ) -> Rc<Peer> {
        let links = Lane::ALL.map(|lane| {
            let link = Rc::new(Link::new(id, address.clone(), lane));
            (link.clone(), spawn_local(link.run(proxy.clone())).abort_handle())
        });
        Rc::new(Peer {
            id,
            incarnation,
            address: address.clone(),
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
