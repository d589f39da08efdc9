//! Asks a server directly whether it works.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use skerry_protocol::resp::encode_request;
use skerry_protocol::{Address, Shard, Slot};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

const TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_REPLY: u64 = 1024;

pub(super) async fn ping(server: &Address) -> Result<()> {
    ask(server, &["PING"]).await
}

/// Reads one of `shard`'s keys from `server`, which takes all that a client's read would take.
pub(crate) async fn read(server: &Address, shard: &Shard) -> Result<()> {
    let Some(range) = shard.slots.first() else { return ping(server).await };
    let mut keys = (0_u64..).map(|number| format!("skerry-check:{number}"));
    let key = keys.find(|key| range.contains(Slot::of(key.as_bytes())));
    ask(server, &["EXISTS", &key.expect("every slot has keys")]).await
}

/// Runs a command whose reply is one line. An error reads as a sentence about the server.
async fn ask(server: &Address, command: &[&str]) -> Result<()> {
    let exchange = async {
        let mut stream = TcpStream::connect((server.host.as_str(), server.port)).await?;
        let (mut request, mut reply) = (Vec::new(), String::new());
        encode_request(&mut request, command);
        stream.write_all(&request).await?;
        BufReader::new(stream).take(LONGEST_REPLY).read_line(&mut reply).await?;
        ensure!(!reply.is_empty(), "the connection was closed");
        Ok(reply)
    };
    match timeout(TIMEOUT, exchange).await {
        Ok(Ok(reply)) if reply.starts_with([':', '+']) => Ok(()),
        Ok(Ok(reply)) => bail!("answers {:?}", reply.trim_end()),
        Ok(Err(error)) => bail!("does not answer: {error}"),
        Err(_) => bail!("does not answer within {TIMEOUT:?}"),
    }
}
