//! One command at a time, on a connection that can be abandoned in the middle of one.

use anyhow::{Result, bail, ensure};
use skerry_protocol::Address;
use skerry_protocol::resp::{ReplyScanner, Value, encode_request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const MAX_REPLY: usize = 64 << 20;

/// It never gives up on a silent server: that is for the caller to do.
pub(crate) struct Connection(TcpStream);

impl Connection {
    pub(crate) async fn open(server: &Address) -> Result<Connection> {
        let stream = TcpStream::connect((server.host.as_str(), server.port)).await?;
        stream.set_nodelay(true)?;
        Ok(Connection(stream))
    }

    /// After a call that has failed or been abandoned, the connection is of no more use.
    pub(crate) async fn call(&mut self, command: &[&str]) -> Result<Value> {
        let mut request = Vec::new();
        encode_request(&mut request, command);
        self.0.write_all(&request).await?;

        let (mut reply, mut scanner) = (Vec::new(), ReplyScanner::default());
        while scanner.scan(&reply)?.is_none() {
            ensure!(reply.len() < MAX_REPLY, "the reply is longer than {MAX_REPLY} bytes");
            ensure!(self.0.read_buf(&mut reply).await? > 0, "the connection was closed");
        }
        Ok(Value::decode(&reply)?)
    }

    /// Takes an error reply for a failure.
    pub(crate) async fn require(&mut self, command: &[&str]) -> Result<Value> {
        match self.call(command).await? {
            Value::Error(error) => bail!("{} was refused: {error}", command[0]),
            reply => Ok(reply),
        }
    }
}
