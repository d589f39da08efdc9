//! What every operator's command has: a cluster to talk to, two forms of output, and a way to ask.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use skerry_net::cluster::{Sentinels, Status};
use skerry_protocol::{Address, NodeId, Shard, Topology};

use crate::credentials::MemberArgs;

#[derive(clap::Args)]
pub(crate) struct OperatorArgs {
    /// The client address of any node, proxy or sentinel of the cluster
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7100")]
    pub(crate) cluster: Address,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
    /// Do not ask before doing harm
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    pub(crate) credentials: MemberArgs,
}

impl OperatorArgs {
    pub(crate) async fn connect(&self) -> Result<(Sentinels, Status)> {
        let dialer = self.credentials.adopt()?;
        let connect = async {
            let (sentinels, _) = Sentinels::discover(&self.cluster, dialer).await?;
            sentinels.status().await.map(|status| (sentinels, status))
        };
        let connected = connect.await.map_err(|error| self.credentials.advise(error));
        connected.with_context(|| format!("cannot examine {}", self.cluster))
    }

    pub(crate) fn print<T: Serialize>(&self, value: &T, describe: fn(&T) -> String) -> Result<()> {
        let text = if self.json { serde_json::to_string_pretty(value)? } else { describe(value) };
        io::stdout().write_all((text + "\n").as_bytes()).context("cannot write the report")
    }

    /// Fails unless the operator accepts `warning`.
    pub(crate) fn confirm(&self, warning: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        ensure!(io::stdin().is_terminal(), "{warning}\nNothing was done: add --yes to go on.");
        eprint!("{warning}\nGo on? [y/N] ");
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "nothing was done");
        Ok(())
    }
}

pub(crate) fn shard<'a>(topology: &'a Topology, name: &str) -> Result<&'a Shard> {
    topology.shard(name).with_context(|| {
        let names: Vec<_> = topology.shards.iter().map(|shard| shard.name.as_str()).collect();
        format!("there is no shard named {name:?}, only {}", names.join(", "))
    })
}

/// Of several nodes that have had the address, one that is up.
pub(crate) fn node_at(topology: &Topology, address: &Address) -> Option<NodeId> {
    let there = topology.nodes.iter().filter(|(_, node)| node.address == *address);
    there.min_by_key(|(_, node)| node.down).map(|(&id, _)| id)
}

/// A change that is sent without a majority may still be made later, so none is sent.
pub(crate) fn require_quorum(status: &Status) -> Result<()> {
    let (all, up) =
        (status.sentinels.len(), status.sentinels.iter().filter(|it| it.reachable).count());
    ensure!(up > all / 2, "only {up} of the {all} sentinels answer, and a change needs a majority");
    Ok(())
}
