//! `skerry init`: forms a cluster's first shards from the nodes that have registered.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use skerry_net::cluster::{ShardPlan, Status};
use skerry_protocol::{Address, NodeId, Shard, Slot, SlotRange};
use tokio::time::{Instant, sleep};

use crate::health::{Health, probe};
use crate::operator::OperatorArgs;
use crate::status::describe_health;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How often a slow start says what it is waiting for.
const NOTICE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(
    after_help = "Start the sentinels, and the nodes with --sentinels, before or after this.\n\n\
    Examples:\n  \
    skerry init --cluster sentinel-1:26379\n  \
    skerry init --cluster sentinel-1:26379 --shards 5 --replicas 2"
)]
pub(crate) struct InitArgs {
    /// How many masters share the slots [default: 3]
    #[arg(long, value_name = "NUMBER")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=Slot::COUNT as i64))]
    shards: Option<u16>,
    /// How many replicas each master has
    #[arg(long, value_name = "NUMBER", default_value_t = 1)]
    replicas: u16,
    /// Form one group named mymaster. The default if the nodes have `cluster-enabled no`
    #[arg(long, conflicts_with = "shards")]
    unsharded: bool,
    /// If the cluster has shards already, change nothing and succeed
    #[arg(long)]
    if_needed: bool,
    /// How long to wait for the nodes, and then for the shards to serve
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    timeout: u32,
    #[command(flatten)]
    operator: OperatorArgs,
}

/// The shards that a cluster begins with.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub(crate) shards: u16,
    pub(crate) replicas: u16,
    pub(crate) unsharded: bool,
}

/// A running node that belongs to no shard.
type Spare = (Address, NodeId);

pub(crate) async fn run(args: InitArgs) -> Result<()> {
    args.operator.credentials.adopt()?;
    let (_, status) =
        args.wait_for("the sentinels", async || args.operator.connect().await).await?;
    if !status.topology.shards.is_empty() {
        ensure!(args.if_needed, "the cluster already has shards: `skerry status` shows them");
        let report = serde_json::json!({ "cluster": status.topology.cluster, "formed": false });
        return args.operator.print(&report, |_| "the cluster already has shards".to_owned());
    }
    args.wait_for("the nodes", async || args.form().await).await?;
    let serves = async || {
        let health = Health::examine(&args.operator.connect().await?.1).await;
        ensure!(health.verdict.healthy, "{}", health.verdict.problems.join("; "));
        Ok(health)
    };
    args.operator.print(&args.wait_for("the new shards", serves).await?, describe_health)
}

impl InitArgs {
    /// Fails with the reason why the shards cannot be formed yet.
    async fn form(&self) -> Result<()> {
        let (sentinels, status) = self.operator.connect().await?;
        // An earlier attempt may have worked, and its answer been lost.
        if !status.topology.shards.is_empty() {
            return Ok(());
        }
        let spares = spares(&status);
        let shape = self.shape(&spares).await?;
        sentinels.init(shape.plan(spares)?).await?;
        Ok(())
    }

    /// Nodes of the wrong kind would serve every key, or redirect clients that cannot follow.
    async fn shape(&self, spares: &[Spare]) -> Result<Shape> {
        let kinds = spares.iter().map(async |(address, _)| {
            let kind = probe::is_sharded(address).await;
            kind.map(|it| (address, it)).with_context(|| format!("cannot examine {address}"))
        });
        let kinds = try_join_all(kinds).await?;
        let is_detected = self.shards.is_none() && kinds.first().is_some_and(|kind| !kind.1);
        let unsharded = self.unsharded || is_detected;
        if let Some((misfit, _)) = kinds.iter().find(|kind| kind.1 == unsharded) {
            let (goal, value) =
                if unsharded { ("an unsharded group", "no") } else { ("shards", "yes") };
            bail!("to form {goal}, {misfit} needs `cluster-enabled {value}`");
        }
        let shards = if unsharded { 1 } else { self.shards.unwrap_or(3) };
        Ok(Shape { shards, replicas: self.replicas, unsharded })
    }

    async fn wait_for<T>(&self, what: &str, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + Duration::from_secs(self.timeout.into());
        let mut next_notice = Instant::now() + NOTICE_INTERVAL;
        loop {
            let obstacle = match attempt().await {
                Ok(value) => return Ok(value),
                Err(obstacle) => obstacle,
            };
            if Instant::now() >= deadline {
                return Err(obstacle.context(format!("gave up waiting for {what}")));
            }
            if Instant::now() >= next_notice {
                eprintln!("waiting for {what}: {obstacle:#}");
                next_notice = Instant::now() + NOTICE_INTERVAL;
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

pub(crate) fn spares(status: &Status) -> Vec<Spare> {
    let Status { topology, reports, .. } = status;
    let spares = topology.nodes.iter().filter(|&(id, node)| {
        !node.down && reports.contains_key(id) && topology.shard_of(*id).is_none()
    });
    spares.map(|(&id, node)| (node.address.clone(), id)).collect()
}

impl Shape {
    /// Spreads each shard, and then the masters, over as many hosts as there are.
    pub(crate) fn plan(self, spares: Vec<Spare>) -> Result<Vec<ShardPlan>> {
        let (count, have) = (usize::from(self.shards), spares.len());
        let need = count * (1 + usize::from(self.replicas));
        ensure!(have >= need, "{need} nodes are needed, and the sentinels have heard from {have}");
        // A host's nodes are adjacent here, so dealing them in turn parts them as far as can be.
        let nodes = take_evenly(spares, need);
        let mut masters_on = BTreeMap::<&str, usize>::new();
        let plan = |(index, slots)| {
            let hand = || nodes.iter().skip(index).step_by(count);
            let master = hand().min_by_key(|(address, _)| masters_on.get(&*address.host));
            let (address, master) = master.expect("every shard is dealt a node");
            *masters_on.entry(&address.host).or_default() += 1;
            ShardPlan {
                name: if self.unsharded {
                    Shard::UNSHARDED.into()
                } else {
                    format!("shard-{}", index + 1)
                },
                slots: vec![slots],
                master: *master,
                replicas: hand().map(|&(_, id)| id).filter(|id| id != master).collect(),
            }
        };
        Ok(SlotRange::divide(count).enumerate().map(plan).collect())
    }
}

/// Takes one node of every host, then a second, and so on. Returns them in order of address.
fn take_evenly(mut spares: Vec<Spare>, count: usize) -> Vec<Spare> {
    spares.sort();
    let hosts = spares.chunk_by(|a, b| a.0.host == b.0.host);
    let mut ranked: Vec<_> = hosts.flat_map(|nodes| nodes.iter().enumerate()).collect();
    ranked.sort();
    let mut taken: Vec<_> = ranked.into_iter().take(count).map(|(_, node)| node.clone()).collect();
    taken.sort();
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nodes are named by a host's letter and a port's digit. Each shard lists its master first.
    fn plan(shards: u16, replicas: u16, nodes: &str) -> Result<String> {
        let names: Vec<_> = nodes.split(' ').collect();
        let spares = names.iter().zip(0..).map(|(name, index)| {
            (Address::new(&name[..1], name[1..].parse().unwrap()), NodeId([index; 20]))
        });
        let plans = Shape { shards, replicas, unsharded: false }.plan(spares.collect())?;
        let shards = plans.iter().map(|plan| {
            let nodes = [&plan.master].into_iter().chain(&plan.replicas);
            Vec::from_iter(nodes.map(|id| names[usize::from(id.0[0])])).join(" ")
        });
        Ok(Vec::from_iter(shards).join(", "))
    }

    #[test]
    fn the_nodes_of_one_host_are_dealt_to_shards_in_turn() {
        assert_eq!(plan(2, 2, "a6 a5 a4 a3 a2 a1").unwrap(), "a1 a3 a5, a2 a4 a6");
    }

    #[test]
    fn a_shard_is_spread_over_hosts_and_so_are_the_masters() {
        assert_eq!(plan(3, 1, "a1 a2 b1 b2 c1 c2").unwrap(), "a1 b2, c1 a2, b1 c2");
        assert_eq!(plan(2, 1, "a1 a2 b1 b2").unwrap(), "a1 b1, b2 a2");
    }

    #[test]
    fn the_nodes_left_over_are_those_of_a_crowded_host() {
        assert_eq!(plan(1, 1, "a1 a2 a3 b1").unwrap(), "a1 b1");
    }

    #[test]
    fn too_few_nodes_are_counted() {
        let error = plan(3, 1, "a1 a2").unwrap_err().to_string();
        assert_eq!(error, "6 nodes are needed, and the sentinels have heard from 2");
    }
}
