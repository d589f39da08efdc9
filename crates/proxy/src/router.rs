//! From a slot to a link to its master.
//!
//! Only the topology moves a slot. A node's `MOVED` means that one of the two is behind, and the
//! request waits until they agree.

use std::rc::Rc;

use skerry_protocol::command::CrossSlot;
use skerry_protocol::resp::Protocol;
use skerry_protocol::{Address, Member, Slot, Topology};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::ProxySettings;
use crate::link::{Link, LinkOptions};
use crate::round::{Failure, Outcome};

#[derive(Default)]
pub(crate) struct Router {
    masters: Vec<Master>,
    /// For each slot, the index of its master. Empty until there is a topology.
    owners: Vec<Option<u16>>,
    unsharded: bool,
}

/// Which of a master's links a request takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Lane {
    pub(crate) protocol: Protocol,
    /// Large values travel apart, so that small ones do not queue behind them.
    pub(crate) bulky: bool,
}

/// The links to one run of one node. Dropping it closes them.
struct Master {
    member: Member,
    address: Address,
    links: [Rc<Link>; Lane::ALL.len()],
    _tasks: JoinSet<()>,
}

impl Router {
    /// The link for keys in `slot` or, given `None`, in several slots.
    #[inline]
    pub(crate) fn link(&self, slot: Option<Slot>, lane: Lane) -> Result<&Link, Outcome<'static>> {
        let slot = match slot {
            Some(slot) => slot,
            // Until there are shards, nobody knows whether slots matter.
            None if self.unsharded || self.masters.is_empty() => Slot::FIRST,
            None => return Err(Outcome::Failed(Failure::CrossSlot(CrossSlot))),
        };
        let owner = self.owners.get(slot.index()).copied().flatten().ok_or(Outcome::Unsent)?;
        Ok(&self.masters[usize::from(owner)].links[lane.index()])
    }

    /// Connects to the new masters of `topology`, and hangs up on those that it has deposed.
    pub(crate) fn follow(
        &mut self,
        topology: &Topology,
        settings: &ProxySettings,
        connected: &Rc<Notify>,
    ) {
        let mut former = std::mem::take(&mut self.masters);
        self.owners = vec![None; Slot::COUNT];
        self.unsharded = matches!(&topology.shards[..], [only] if only.name == skerry_protocol::Shard::UNSHARDED);
        // A master that has just lost its last slot may still owe replies.
        for shard in &topology.shards {
            let Some(node) = topology.nodes.get(&shard.master.node) else { continue };
            let owner = u16::try_from(self.masters.len()).expect("there are far fewer shards");
            for slot in shard.slots.iter().flat_map(|range| range.slots()) {
                self.owners[slot.index()] = Some(owner);
            }
            let unchanged =
                |old: &Master| old.member == shard.master && old.address == node.address;
            self.masters.push(match former.iter().position(unchanged) {
                Some(index) => former.swap_remove(index),
                None => {
                    tracing::info!("routing {} to {}", shard.name, node.address);
                    Master::connect(shard.master, &node.address, settings, connected)
                }
            });
        }
    }
}

impl Lane {
    const ALL: [Lane; 4] = [
        Lane { protocol: Protocol::Resp2, bulky: false },
        Lane { protocol: Protocol::Resp2, bulky: true },
        Lane { protocol: Protocol::Resp3, bulky: false },
        Lane { protocol: Protocol::Resp3, bulky: true },
    ];

    /// Its place in [`Lane::ALL`].
    #[inline]
    fn index(self) -> usize {
        2 * usize::from(self.protocol == Protocol::Resp3) + usize::from(self.bulky)
    }
}

impl Master {
    fn connect(
        member: Member,
        address: &Address,
        settings: &ProxySettings,
        connected: &Rc<Notify>,
    ) -> Master {
        let mut tasks = JoinSet::new();
        let links = Lane::ALL.map(|lane| {
            let link = Rc::new(Link::new(LinkOptions {
                address: address.clone(),
                protocol: lane.protocol,
                patience: settings.shard_timeout.0,
                reply_limit: settings.reply_limit(),
            }));
            tasks.spawn_local(link.clone().run(connected.clone()));
            link
        });
        Master { member, address: address.clone(), links, _tasks: tasks }
    }
}

impl Drop for Master {
    fn drop(&mut self) {
        // The links' tasks end with `_tasks`, and are not polled again.
        self.links.iter().for_each(|link| link.abandon_requests());
    }
}
