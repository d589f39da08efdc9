//! `skerry add-sentinel` and `skerry remove-sentinel`.

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use skerry_protocol::{Address, Topology};

use crate::operator::{OperatorArgs, list};

#[derive(clap::Args)]
pub(crate) struct SentinelArgs {
    /// The sentinel's address, as it announces it
    #[arg(value_name = "HOST:PORT")]
    sentinel: Address,
    #[command(flatten)]
    operator: OperatorArgs,
}

#[derive(Serialize)]
struct Report {
    sentinels: Vec<Address>,
    /// How many of them may fail.
    tolerated_failures: usize,
}

pub(crate) async fn add(SentinelArgs { sentinel, operator }: SentinelArgs) -> Result<()> {
    let (sentinels, _) = operator.connect().await?;
    let added = sentinels.add_sentinel(&sentinel).await;
    report(&operator, added.with_context(|| format!("cannot add {sentinel}"))?)
}

pub(crate) async fn remove(SentinelArgs { sentinel, operator }: SentinelArgs) -> Result<()> {
    let (sentinels, status) = operator.connect().await?;
    let members = &status.topology.sentinels;
    ensure!(members.contains(&sentinel), "{sentinel} is none of the sentinels: {}", list(members));
    let removed = sentinels.remove_sentinel(&sentinel).await;
    report(&operator, removed.with_context(|| format!("cannot remove {sentinel}"))?)
}

fn report(operator: &OperatorArgs, Topology { sentinels, .. }: Topology) -> Result<()> {
    let tolerated_failures = sentinels.len().saturating_sub(1) / 2;
    operator.print(&Report { sentinels, tolerated_failures }, |it| {
        format!("the sentinels are {}; {} may fail", list(&it.sentinels), it.tolerated_failures)
    })
}
