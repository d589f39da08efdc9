//! Asks a server directly whether it works.

use std::time::Duration;

use anyhow::{Result, bail};
use skerry_protocol::resp::Value;
use skerry_protocol::{Address, NodeId, Shard, Slot, Topology};
use tokio::time::timeout;

use crate::connection::Connection;
use crate::info::Info;

const TIMEOUT: Duration = Duration::from_secs(2);

/// A master has to serve a read, and a replica only to answer.
pub(super) async fn node(topology: &Topology, shard: &Shard, id: NodeId) -> Result<()> {
    let address = &topology.nodes[&id].address;
    if id == shard.master.node { read(address, shard).await } else { ping(address).await }
}

async fn ping(server: &Address) -> Result<()> {
    ask(server, &["PING"]).await.map(drop)
}

pub(crate) async fn is_sharded(node: &Address) -> Result<bool> {
    Ok(Info::read(&ask(node, &["INFO", "cluster"]).await?).is_sharded())
}

pub(crate) async fn info(node: &Address) -> Result<Info> {
    let ask = async { Connection::open(node).await?.require(&["INFO"]).await };
    Ok(Info::read(&timeout(TIMEOUT, ask).await??))
}

/// Reads one of `shard`'s keys from `server`, which takes all that a client's read would take.
pub(crate) async fn read(server: &Address, shard: &Shard) -> Result<()> {
    let Some(range) = shard.slots.first() else { return ping(server).await };
    let mut keys = (0_u64..).map(|number| format!("skerry-check:{number}"));
    let key = keys.find(|key| range.contains(Slot::of(key.as_bytes())));
    ask(server, &["EXISTS", &key.expect("every slot has keys")]).await.map(drop)
}

/// An error reads as a sentence about the server.
async fn ask(server: &Address, command: &[&str]) -> Result<Value> {
    match timeout(TIMEOUT, async { Connection::open(server).await?.call(command).await }).await {
        Ok(Ok(Value::Error(error))) => bail!("answers {:?}", format!("-{error}")),
        Ok(Ok(reply)) => Ok(reply),
        Ok(Err(error)) => bail!("does not answer: {error}"),
        Err(_) => bail!("does not answer within {TIMEOUT:?}"),
    }
}
