//! One command at a time over a blocking socket, for all that happens outside the timed loop.

use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use skerry_net::stream::BlockingStream;
use skerry_protocol::Address;
use skerry_protocol::resp::{ReplyScanner, Value, encode_request};

use crate::connection::Pass;
use crate::info::Info;

/// Far above the largest `CLUSTER SLOTS`.
const MAX_REPLY: usize = 64 << 20;

pub(super) struct Session {
    pub(super) stream: BlockingStream,
    server: Address,
    timeout: Duration,
}

impl Session {
    pub(super) fn open(pass: &Pass, server: &Address, timeout: Duration) -> Result<Session> {
        let stream = pass.open_blocking(server, timeout);
        let stream = stream.with_context(|| format!("cannot connect to {server}"))?;
        Ok(Session { stream, server: server.clone(), timeout })
    }

    /// Runs a command that has to succeed.
    pub(super) fn require(&mut self, command: &[&str]) -> Result<()> {
        let (server, name) = (self.server.clone(), command.join(" "));
        match self.call(command)? {
            Some(Value::Error(error)) => bail!("{server} refused {name}: {error}"),
            None => bail!("{server} closed the connection when it was sent {name}"),
            Some(_) => Ok(()),
        }
    }

    /// Runs a command that the server may lack. Most refuse one with an error; twemproxy hangs up.
    pub(super) fn ask(mut self, command: &[&str]) -> Result<Option<Value>> {
        Ok(self.call(command)?.filter(|reply| !matches!(reply, Value::Error(_))))
    }

    /// The fields of one section of `INFO`: none if the server lacks the command.
    pub(super) fn info(self, section: &str) -> Result<Info> {
        Ok(self.ask(&["INFO", section])?.as_ref().map(Info::read).unwrap_or_default())
    }

    /// `None` if the server closes the connection.
    fn call(&mut self, command: &[&str]) -> Result<Option<Value>> {
        let (server, name) = (self.server.clone(), command.join(" "));
        self.exchange(command).or_else(|error| match error.downcast_ref().map(io::Error::kind) {
            Some(ErrorKind::ConnectionReset | ErrorKind::BrokenPipe) => Ok(None),
            Some(ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                bail!("{server} did not answer {name} within {:?}", self.timeout)
            }
            _ => Err(error.context(format!("{name} to {server} failed"))),
        })
    }

    fn exchange(&mut self, command: &[&str]) -> Result<Option<Value>> {
        let mut request = Vec::new();
        encode_request(&mut request, command);
        self.stream.send(&request)?;

        let (mut reply, mut scanner, mut chunk) = (Vec::new(), ReplyScanner::default(), [0; 4096]);
        while scanner.scan(&reply)?.is_none() {
            ensure!(reply.len() < MAX_REPLY, "the reply is longer than {MAX_REPLY} bytes");
            match self.stream.read(&mut chunk) {
                Ok(0) => return Ok(None),
                Ok(len) => reply.extend_from_slice(&chunk[..len]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Some(Value::decode(&reply)?))
    }
}
