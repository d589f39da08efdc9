//! What every operator's command has: a cluster to talk to, two forms of output, and a way to ask.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use skerry_net::cluster::{Sentinels, Status};
use skerry_protocol::{Address, NodeId, Shard, Topology};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::credentials::MemberArgs;

const KNOCK_TIMEOUT: Duration = Duration::from_secs(1);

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
        let connected = self.discover().await;
        // Said before any lack of a secret, which a standalone node does not have.
        ensure!(
            connected.is_ok() || !is_standalone(&self.cluster).await,
            "{} seems to be a standalone server, and this command works only on a cluster\n\
             A member also listens 10000 above its client port, and nothing does there. On a \
             standalone node, BGSAVE makes a backup, and `redis-cli --memkeys` finds large keys.",
            self.cluster
        );
        connected
    }

    async fn discover(&self) -> Result<(Sentinels, Status)> {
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

/// Whether `server` takes connections, and has no gRPC port.
async fn is_standalone(server: &Address) -> bool {
    let knock = async |Address { host, port }: &Address| {
        timeout(KNOCK_TIMEOUT, TcpStream::connect((host.as_str(), *port))).await.ok()
    };
    if let Ok(grpc) = server.grpc()
        && !matches!(knock(&grpc).await, Some(Err(it)) if it.kind() == ErrorKind::ConnectionRefused)
    {
        return false;
    }
    matches!(knock(server).await, Some(Ok(_)))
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

pub(crate) fn list<'a>(addresses: impl IntoIterator<Item = &'a Address>) -> String {
    Vec::from_iter(addresses.into_iter().map(Address::to_string)).join(", ")
}
