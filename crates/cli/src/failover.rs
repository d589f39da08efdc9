//! `skerry failover`.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use skerry_net::cluster::{FailoverRequest, Sentinels, Status};
use skerry_protocol::{Address, Epoch, Shard, Topology};
use tokio::time::{sleep, timeout};

use crate::operator::{self, OperatorArgs};

const SERVING_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    skerry failover shard-1\n  \
    skerry failover shard-1 --to 127.0.0.1:7104\n  \
    skerry failover shard-1 --force    # its master is gone for good, and no replica is in sync")]
pub(crate) struct FailoverArgs {
    /// The shard's name, as `skerry status` shows it
    shard: String,
    /// The node to promote. By default, the best by `replica-priority`
    #[arg(long, value_name = "HOST:PORT")]
    to: Option<Address>,
    /// If no node has every acknowledged write, go on from the one that has most
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    operator: OperatorArgs,
}

#[derive(Serialize)]
struct Report {
    shard: String,
    old_master: Address,
    master: Address,
    epoch: Epoch,
}

pub(crate) async fn run(args: FailoverArgs) -> Result<()> {
    let (sentinels, status) = args.operator.connect().await?;
    operator::require_quorum(&status)?;
    let (topology, name) = (status.topology, &args.shard);
    let shard = operator::shard(&topology, name)?;
    let successor = args
        .to
        .as_ref()
        .map(|to| operator::node_at(&topology, to).with_context(|| format!("no node is at {to}")));
    let old_master = topology.nodes[&shard.master.node].address.clone();
    if args.force && !topology.is_up(shard.master) {
        args.operator.confirm(&format!(
            "Acknowledged writes to {name} may be lost. Its master, {old_master}, must be stopped, \
             not merely out of reach."
        ))?;
    }

    let (epoch, successor, force) = (shard.epoch, successor.transpose()?, args.force);
    let request = FailoverRequest { shard: name.clone(), epoch, successor, force };
    let topology = sentinels.fail_over(request).await.context("cannot fail over")?;
    let shard = topology.shard(name).context("the shard is gone")?;
    let master = topology.nodes[&shard.master.node].address.clone();
    if successor.is_some_and(|wanted| wanted != shard.master.node) {
        bail!("another failover came first, and made {master} the master");
    }
    until_taken_over(&sentinels, &topology, shard, SERVING_TIMEOUT).await?;
    args.operator.print(
        &Report { shard: name.clone(), old_master, master, epoch: shard.epoch },
        |it| {
            format!(
                "{} is the master of {} in epoch {}, in place of {}",
                it.master, it.shard, it.epoch, it.old_master
            )
        },
    )
}

/// Waits until the master that has just been given `shard` reports that it acts on it.
pub(crate) async fn until_taken_over(
    sentinels: &Sentinels,
    topology: &Topology,
    shard: &Shard,
    patience: Duration,
) -> Result<()> {
    let master = &shard.master.node;
    let leads = |it: Status| it.reports.get(master).is_some_and(|it| it.epoch >= shard.epoch);
    let poll = async {
        while !sentinels.status().await.is_ok_and(leads) {
            sleep(POLL_INTERVAL).await;
        }
    };
    let address = &topology.nodes[master].address;
    let led = timeout(patience, poll).await;
    led.with_context(|| format!("{address} was promoted, but has not taken over"))
}
