//! What the log says about each change. Only the leader tells it, so it is told once.

use skerry_net::cluster::Registration;
use skerry_protocol::{Member, Topology};
use tracing::{debug, info, warn};

use crate::rules::change::{Change, Succession};

/// `topology` is from after `change` was applied.
pub(crate) fn tell(change: &Change, topology: &Topology) {
    let at = |member: &Member| &topology.nodes[&member.node].address;
    let place = |member: &Member| match topology.shard_of(member.node) {
        Some(shard) if shard.master.node == member.node => format!("master of {}", shard.name),
        Some(shard) => format!("replica in {}", shard.name),
        None => "in no shard".to_owned(),
    };
    match change {
        Change::Found { cluster, .. } => info!("founded cluster {cluster:.8}"),
        Change::Register(Registration { member, address, replaces, .. }) => match replaces {
            Some(_) => info!("{address} ({}) has restarted", place(member)),
            None => debug!("{address} has registered as {member}"),
        },
        Change::Init(plans) => {
            let names: Vec<_> = plans.iter().map(|plan| plan.name.as_str()).collect();
            info!("created {}", names.join(", "));
        }
        Change::InSync(change) => {
            let members: Vec<_> = change.members.iter().map(|m| at(m).to_string()).collect();
            debug!("in sync with {}: {}", at(&change.master), members.join(", "));
        }
        Change::Mark { member, down: true } => warn!("{} ({}) is down", at(member), place(member)),
        Change::Mark { member, down: false } => info!("{} ({}) is back", at(member), place(member)),
        Change::Promote(Succession { shard, epoch, successor, .. }) => {
            info!("promoted {} to master of {shard}, in epoch {}", at(successor), epoch.next());
        }
        Change::HandOver(Succession { shard, epoch, successor, .. }) => {
            info!("{shard} was handed over to {}, in epoch {}", at(successor), epoch.next());
        }
        Change::Force(Succession { shard, epoch, successor, .. }) => warn!(
            "{} was forced on {shard} as its master, in epoch {}: writes may have been lost",
            at(successor),
            epoch.next(),
        ),
        Change::Replace { heir, .. } => {
            info!("the new node at {} takes the seat of the old", topology.nodes[heir].address);
        }
        Change::Recover(Succession { shard, epoch, successor, .. }) => {
            info!("{shard} goes on from the log of {}, in epoch {}", at(successor), epoch.next());
        }
        Change::StartAfresh(Succession { shard, epoch, successor, .. }) => warn!(
            "{shard} lost its data when all of its copies restarted: \
             it starts empty on {}, in epoch {}",
            at(successor),
            epoch.next(),
        ),
    }
}
