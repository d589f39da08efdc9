//! How every command connects and logs in, and a connection that runs one request at a time and can
//! be abandoned in the middle of one.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use skerry_net::stream::{BlockingStream, Stream, exchange};
use skerry_net::trust::Dialer;
use skerry_protocol::Address;
use skerry_protocol::resp::{Value, encode_request};
use tokio::time::timeout;

use crate::credentials::as_member;

/// All that it takes to get into a server.
#[derive(Clone)]
pub(crate) struct Pass {
    pub(crate) dialer: Dialer,
    /// The words that follow `AUTH`, if that is to be sent.
    pub(crate) login: Vec<Vec<u8>>,
}

impl Pass {
    pub(crate) async fn open(&self, server: &Address) -> Result<Connection> {
        let mut connection = Connection(self.dialer.dial(server, Duration::MAX).await?);
        if !self.login.is_empty() {
            let words = [&b"AUTH"[..]].into_iter().chain(self.login.iter().map(Vec::as_slice));
            if let Value::Error(error) = connection.exchange(&Vec::from_iter(words)).await? {
                // The rest of a refusal may quote the request.
                bail!("it refused the password ({})", error.split(' ').next().unwrap_or_default());
            }
        }
        Ok(connection)
    }

    /// For a thread that has no runtime. Opening, and each read or write, fails after `patience`.
    pub(crate) fn open_blocking(
        &self,
        server: &Address,
        patience: Duration,
    ) -> Result<BlockingStream> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let opened = runtime.block_on(async { timeout(patience, self.open(server)).await });
        let stream = opened.map_err(std::io::Error::from)??.0.into_blocking()?;
        stream.socket().set_read_timeout(Some(patience))?;
        stream.socket().set_write_timeout(Some(patience))?;
        Ok(stream)
    }
}

/// It never gives up on a silent server: that is for the caller to do.
pub(crate) struct Connection(Stream);

impl Connection {
    /// Connects to a member of the cluster, as its operator.
    pub(crate) async fn open(server: &Address) -> Result<Connection> {
        as_member().open(server).await
    }

    /// The same, with a time limit and an error that names the server.
    pub(crate) async fn open_within(server: &Address, patience: Duration) -> Result<Connection> {
        let open = async { timeout(patience, Connection::open(server)).await? };
        open.await.with_context(|| format!("cannot reach {server}"))
    }

    /// After a call that has failed or been abandoned, the connection is of no more use.
    pub(crate) async fn call(&mut self, command: &[&str]) -> Result<Value> {
        self.exchange(command).await
    }

    async fn exchange(&mut self, command: &[impl AsRef<[u8]>]) -> Result<Value> {
        let mut request = Vec::new();
        encode_request(&mut request, command);
        Ok(Value::decode(&exchange(&mut self.0, &request, 1).await?)?)
    }

    /// Takes an error reply for a failure.
    pub(crate) async fn require(&mut self, command: &[&str]) -> Result<Value> {
        match self.call(command).await? {
            Value::Error(error) => bail!("{} was refused: {error}", command[0]),
            reply => Ok(reply),
        }
    }
}
