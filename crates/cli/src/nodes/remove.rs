//! `skerry remove-node`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use skerry_net::cluster::{FailoverRequest, RosterChange, Sentinels, Status};
use skerry_protocol::{Address, NodeId, Shard, SlotSet};
use tokio::time::timeout;

use super::{status_when, unless_interrupted};
use crate::failover::until_taken_over;
use crate::migrate::{self, Manner, Measure, Survey};
use crate::operator::{self, OperatorArgs, list, node_at};

/// For a master to act on a change.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
#[command(
    after_help = "A master first hands over to a replica. A shard's last node first has its \
    slots moved to the other shards.\n\n\
    Examples:\n  \
    skerry remove-node 10.0.0.8:6379\n  \
    skerry remove-node --shard shard-4    # with all of its nodes"
)]
pub(crate) struct RemoveArgs {
    /// The node, as `skerry status` shows it. It need not be running
    #[arg(value_name = "HOST:PORT", required_unless_present = "shard")]
    node: Option<Address>,
    /// Move this shard's slots to the others, and remove all of its nodes
    #[arg(long, conflicts_with = "node")]
    shard: Option<String>,
    #[command(flatten)]
    operator: OperatorArgs,
}

#[derive(Default, Serialize)]
struct Report {
    removed_nodes: Vec<Address>,
    removed_shard: Option<String>,
    /// Set if the node had to hand over.
    new_master: Option<Address>,
    moves: Vec<migrate::Report>,
    moved_slots: usize,
}

pub(crate) async fn remove(RemoveArgs { node, shard, operator }: RemoveArgs) -> Result<()> {
    let (sentinels, status) = operator.connect().await?;
    operator::require_quorum(&status)?;
    let topology = &status.topology;
    let removal = Removal { sentinels: &sentinels, status: &status, operator: &operator };
    let work = async {
        let Some(address) = node else {
            let name = shard.expect("one of the two is required");
            return removal.of_shard(operator::shard(topology, &name)?).await;
        };
        let id = node_at(topology, &address)
            .with_context(|| format!("no node is at {address}: `skerry status` lists them"))?;
        match topology.shard_of(id) {
            Some(shard) if shard.replicas.is_empty() => removal.of_shard(shard).await,
            _ => removal.of_node(id, &address).await.context(format!("cannot remove {address}")),
        }
    };
    operator.print(&work.await?, describe)
}

const AFTERMATH: &str = "the cluster is sound, and the same command finishes the removal";

struct Removal<'a> {
    sentinels: &'a Sentinels,
    /// As it was before anything changed.
    status: &'a Status,
    operator: &'a OperatorArgs,
}

impl Removal<'_> {
    async fn of_node(&self, id: NodeId, address: &Address) -> Result<Report> {
        let topology = &self.status.topology;
        let shard = topology.shard_of(id);
        if let Some(shard @ Shard { name, .. }) = shard {
            let copies = shard.nodes().filter(|&it| it != id && topology.is_in_sync(shard, it));
            let copies = copies.count();
            ensure!(
                copies > 0,
                "no other node of {name} is in sync, so the last copy of its data may be there"
            );
            if copies == 1 && topology.is_in_sync(shard, id) {
                self.operator.confirm(&format!("This leaves {name} with one copy of its data."))?;
            }
        }
        let steps = async {
            let new_master = match shard.filter(|shard| shard.master.node == id) {
                Some(shard) => Some(self.hand_over(shard).await?),
                None => None,
            };
            self.sentinels.change_roster(RosterChange::RemoveNode(id)).await?;
            let gone = status_when(self.sentinels, |it| !it.topology.nodes.contains_key(&id));
            timeout(PATIENCE, gone).await.ok().context(
                "it is marked as leaving, but its shard still depends on it: see `skerry status`",
            )?;
            Ok(Report { removed_nodes: vec![address.clone()], new_master, ..Report::default() })
        };
        unless_interrupted(AFTERMATH, steps).await
    }

    /// Returns the new master, once it has taken over.
    async fn hand_over(&self, shard: &Shard) -> Result<Address> {
        let (name, epoch) = (shard.name.clone(), shard.epoch);
        let request = FailoverRequest { shard: name, epoch, successor: None, force: false };
        let topology = self.sentinels.fail_over(request).await?;
        let shard = operator::shard(&topology, &shard.name)?;
        until_taken_over(self.sentinels, &topology, shard, PATIENCE).await?;
        Ok(topology.nodes[&shard.master.node].address.clone())
    }

    async fn of_shard(&self, shard: &Shard) -> Result<Report> {
        let (status, topology, name) = (self.status, &self.status.topology, &shard.name);
        ensure!(topology.shards.len() > 1, "{name} is the last shard: its data has nowhere to go");
        migrate::require_none_under_way(topology)?;
        let survey = Survey::take(status, &SlotSet::new(&shard.slots)).await;
        let survey = survey.with_context(|| format!("cannot drain {name}"))?;
        let moves = migrate::plan(&topology.shards, Some(name), Measure::Slots, &survey);
        let nodes = Vec::from_iter(shard.nodes().map(|id| topology.nodes[&id].address.clone()));
        let (moved_slots, all) = (shard.slot_count(), list(&nodes));
        self.operator.confirm(&format!(
            "This moves the {moved_slots} slots of {name} to the other shards, and removes {all}."
        ))?;

        let moves = migrate::carry_out(self.sentinels, status, &survey, moves, Manner::default());
        let moves = moves.await.with_context(|| format!("{name} has not been removed"))?;
        let steps = async {
            // A master that is removed hangs up on the clients whose replies await a commit. Its
            // last would be those that were held while the slots changed hands.
            let settled = status_when(self.sentinels, |it| is_at_rest(it, name));
            let _ = timeout(PATIENCE, settled).await;
            let removed =
                self.sentinels.change_roster(RosterChange::RemoveShardOf(shard.master.node));
            removed.await.with_context(|| format!("cannot remove {name}"))
        };
        let after = unless_interrupted(AFTERMATH, steps).await?;
        ensure!(after.shard(name).is_none(), "{name} has changed meanwhile: try again");
        let removed_shard = Some(name.clone());
        Ok(Report { removed_nodes: nodes, removed_shard, new_master: None, moves, moved_slots })
    }
}

/// Whether every working copy of a shard has dropped the keys that moved away.
fn is_at_rest(Status { topology, reports, .. }: &Status, name: &str) -> bool {
    let copies = topology.shard(name).into_iter().flat_map(|shard| &shard.in_sync);
    let mut copies = copies.filter(|&&member| topology.is_up(member));
    copies.all(|member| reports.get(&member.node).is_none_or(|report| report.keys == 0))
}

fn describe(report: &Report) -> String {
    let Report { removed_nodes, removed_shard, new_master, moved_slots, .. } = report;
    let handover = new_master.iter().map(|it| format!("handed over to {it}"));
    let shard =
        removed_shard.iter().map(|it| format!("moved {moved_slots} slots, and removed {it}"));
    let nodes = removed_nodes.iter().map(|it| format!("removed {it}, which can now be stopped"));
    Vec::from_iter(handover.chain(shard).chain(nodes)).join("\n")
}
