//! `skerry add-node`.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use skerry_net::cluster::{RosterChange, Sentinels, Status};
use skerry_protocol::{Address, Epoch, Member, Shard, Topology};
use tokio::time::timeout;

use super::{status_when, unless_interrupted};
use crate::health::probe;
use crate::operator::{self, OperatorArgs, list, node_at};
use crate::progress::{Progress, Unit};

/// For a node that has only just been started.
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(after_help = "Start each node first, with --sentinels and an empty data folder.\n\n\
    Examples:\n  \
    skerry add-node 10.0.0.7:6379 10.0.0.8:6379    # a new shard: its master, then a replica\n  \
    skerry rebalance                               # gives it its share of the slots\n  \
    skerry add-node 10.0.0.9:6379 --replica-of shard-2")]
pub(crate) struct AddArgs {
    /// The new shard's master, and then its replicas
    #[arg(value_name = "HOST:PORT", required = true)]
    nodes: Vec<Address>,
    /// Make them all replicas in this shard
    #[arg(long, value_name = "SHARD")]
    replica_of: Option<String>,
    /// The new shard's name. By default, shard-N with the next number
    #[arg(long, conflicts_with = "replica_of")]
    name: Option<String>,
    #[command(flatten)]
    operator: OperatorArgs,
}

#[derive(Serialize)]
struct Report {
    shard: String,
    /// Set if the shard is new.
    master: Option<Address>,
    replicas: Vec<Address>,
    /// They cannot be while the shard has no master.
    in_sync: bool,
}

pub(crate) async fn add(AddArgs { nodes, replica_of, name, operator }: AddArgs) -> Result<()> {
    let (sentinels, status) = operator.connect().await?;
    operator::require_quorum(&status)?;
    let topology = &status.topology;
    let is_sharded = topology.shard(Shard::UNSHARDED).is_none();
    match &replica_of {
        _ if topology.shards.is_empty() => {
            bail!("the cluster has no shards yet: use `skerry init`")
        }
        Some(shard) => _ = operator::shard(topology, shard)?,
        None => ensure!(is_sharded, "an unsharded group has one shard: add --replica-of mymaster"),
    }
    let masters = usize::from(replica_of.is_none());
    let shard = replica_of.or(name).unwrap_or_else(|| next_name(topology));

    let has_reported = |status: &Status, address| {
        node_at(&status.topology, address).is_some_and(|id| status.reports.contains_key(&id))
    };
    let heard = status_when(&sentinels, |status| nodes.iter().all(|it| has_reported(status, it)));
    let status = match timeout(REGISTRATION_TIMEOUT, heard).await {
        Ok(status) => status,
        Err(_) => sentinels.status().await?,
    };
    let mut runs = Vec::new();
    for address in &nodes {
        runs.push(vet(&status, address, is_sharded).await?);
    }

    let (master, replicas) = (runs[..masters].first().copied(), runs[masters..].to_vec());
    let change = RosterChange::Add { shard: shard.clone(), master, replicas };
    sentinels
        .change_roster(change)
        .await
        .with_context(|| format!("cannot add {}", list(&nodes)))?;
    let aftermath =
        format!("the nodes are in {shard}, and go on syncing. `skerry status` shows it");
    let in_sync = topology.shard(&shard).is_none_or(|it| topology.is_up(it.master));
    if in_sync {
        unless_interrupted(&aftermath, until_in_sync(&sentinels, &shard, &runs)).await?;
    }

    let (master, replicas) = (nodes[..masters].first().cloned(), nodes[masters..].to_vec());
    operator.print(&Report { shard, master, replicas, in_sync }, describe)
}

fn next_name(topology: &Topology) -> String {
    let numbers =
        topology.shards.iter().filter_map(|it| it.name.strip_prefix("shard-")?.parse().ok());
    format!("shard-{}", numbers.max().map_or(1, |last: u32| u64::from(last) + 1))
}

/// Returns the run at `address`, if it is fit to be given a role.
async fn vet(status: &Status, address: &Address, is_sharded: bool) -> Result<Member> {
    let topology = &status.topology;
    let wanted = if is_sharded { "yes" } else { "no" };
    let Some(id) = node_at(topology, address) else {
        let spares = topology.nodes.iter().filter(|&(&id, _)| topology.shard_of(id).is_none());
        let spares = list(spares.map(|(_, node)| &node.address));
        bail!(
            "no node has registered as {address}{}\n\
             Start one there, with an empty data folder:\n  \
             skerry node --port {} --cluster-enabled {wanted} --sentinels {}",
            if spares.is_empty() { spares } else { format!("; those in no shard are {spares}") },
            address.port,
            list(&topology.sentinels).replace(' ', ""),
        );
    };
    if let Some(shard) = topology.shard_of(id) {
        bail!("{address} is already in {}", shard.name);
    }
    let report = status.reports.get(&id).filter(|report| topology.is_up(report.member));
    let report = report.with_context(|| format!("the sentinels cannot reach {address}"))?;
    let info = probe::info(address).await.with_context(|| format!("cannot examine {address}"))?;
    ensure!(
        info.is_sharded() == is_sharded,
        "to join this cluster, {address} needs `cluster-enabled {wanted}`"
    );
    // An old log, even of no keys, could pass for its new shard's longest in a recovery.
    ensure!(
        info.databases().next().is_none() && report.log_epoch == Epoch(0),
        "{address} holds data, which joining would erase: start it with an empty data folder"
    );
    Ok(report.member)
}

async fn until_in_sync(sentinels: &Sentinels, name: &str, runs: &[Member]) -> Result<()> {
    let (mut progress, mut is_gone) = (None, false);
    let status = status_when(sentinels, |Status { topology, reports, .. }| {
        let is_lost = |run: &Member| topology.nodes.get(&run.node).is_none_or(|node| node.down);
        let Some(shard) = topology.shard(name).filter(|_| !runs.iter().any(is_lost)) else {
            is_gone = true;
            return true;
        };
        let keys = |node| reports.get(&node).map_or(0, |report| report.keys);
        let total = keys(shard.master.node) * runs.len() as u64;
        let progress = progress.get_or_insert_with(|| Progress::new(Unit::Keys, total));
        progress.show("syncing", runs.iter().map(|run| keys(run.node)).sum());
        runs.iter().all(|run| {
            let has_role = reports.get(&run.node).is_some_and(|it| it.epoch == shard.epoch);
            has_role && topology.is_in_sync(shard, run.node)
        })
    });
    status.await;
    ensure!(!is_gone, "the nodes were added to {name}, but one has been lost: see `skerry status`");
    Ok(())
}

fn describe(Report { shard, master, replicas, in_sync }: &Report) -> String {
    let state = if *in_sync { "is in sync" } else { "will sync once the shard has a master" };
    let created = master.iter().map(|it| format!("created {shard}, with {it} as its master"));
    let added = replicas.iter().map(|it| format!("{it} is a replica in {shard}, and {state}"));
    let advice = master.iter().map(|_| format!("{shard} has no slots yet: run `skerry rebalance`"));
    Vec::from_iter(created.chain(added).chain(advice)).join("\n")
}
