//! Asks a server directly whether it works.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use skerry_protocol::resp::encode_request;
use skerry_protocol::{Address, NodeId, Shard, Slot, Topology};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::connection::Connection;

const TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_REPLY: u64 = 1024;

/// A master has to serve a read, and a replica only to answer.
pub(super) async fn node(topology: &Topology, shard: &Shard, id: NodeId) -> Result<()> {
    let address = &topology.nodes[&id].address;
    if id == shard.master.node { read(address, shard).await } else { ping(address).await }
}

async fn ping(server: &Address) -> Result<()> {
    ask(server, &["PING"]).await.map(drop)
}

pub(crate) async fn is_sharded(node: &Address) -> Result<bool> {
    Ok(ask(node, &["INFO", "cluster"]).await?.contains("cluster_enabled:1"))
}

/// The fields of `INFO`, by name.
pub(crate) type Info = BTreeMap<String, String>;

pub(crate) async fn info(node: &Address) -> Result<Info> {
    let ask = async { Connection::open(node).await?.require(&["INFO"]).await };
    let reply = timeout(TIMEOUT, ask).await??;
    let fields = reply.as_str().unwrap_or_default().lines().filter_map(|it| it.split_once(':'));
    Ok(fields.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
}

/// The numbers of the databases that have keys.
pub(crate) fn databases(info: &Info) -> impl Iterator<Item = u32> {
    info.keys().filter_map(|name| name.strip_prefix("db")?.parse().ok())
}

/// Reads one of `shard`'s keys from `server`, which takes all that a client's read would take.
pub(crate) async fn read(server: &Address, shard: &Shard) -> Result<()> {
    let Some(range) = shard.slots.first() else { return ping(server).await };
    let mut keys = (0_u64..).map(|number| format!("skerry-check:{number}"));
    let key = keys.find(|key| range.contains(Slot::of(key.as_bytes())));
    ask(server, &["EXISTS", &key.expect("every slot has keys")]).await.map(drop)
}

/// Runs a command whose reply is a line or a short string. An error reads as a sentence about the server.
async fn ask(server: &Address, command: &[&str]) -> Result<String> {
    let exchange = async {
        let mut stream = TcpStream::connect((server.host.as_str(), server.port)).await?;
        let (mut request, mut reply) = (Vec::new(), String::new());
        encode_request(&mut request, command);
        stream.write_all(&request).await?;
        let mut stream = BufReader::new(stream).take(LONGEST_REPLY);
        stream.read_line(&mut reply).await?;
        if let Some(length) = reply.strip_prefix('$').and_then(|it| it.trim_end().parse().ok()) {
            stream.take(length).read_to_string(&mut reply).await?;
        }
        ensure!(!reply.is_empty(), "the connection was closed");
        Ok(reply)
    };
    match timeout(TIMEOUT, exchange).await {
        Ok(Ok(reply)) if reply.starts_with([':', '+', '$']) => Ok(reply),
        Ok(Ok(reply)) => bail!("answers {:?}", reply.trim_end()),
        Ok(Err(error)) => bail!("does not answer: {error}"),
        Err(_) => bail!("does not answer within {TIMEOUT:?}"),
    }
}
