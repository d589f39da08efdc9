//! All that is said to a server outside the timed loop.

use std::io::{self, ErrorKind};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use skerry_net::stream::BlockingStream;
use skerry_protocol::Address;
use skerry_protocol::resp::Value;

use crate::connection::Pass;
use crate::info::Info;
use crate::link::Link;

/// Far above the largest `CLUSTER SLOTS`.
const MAX_REPLY: usize = 64 << 20;

pub(super) struct Session {
    link: Link,
    server: Address,
    timeout: Duration,
}

impl Session {
    pub(super) fn open(pass: &Pass, server: &Address, timeout: Duration) -> Result<Session> {
        let link = Link::open(pass, server, timeout);
        let link = link.with_context(|| format!("cannot connect to {server}"))?;
        Ok(Session { link: link.with_max_reply(MAX_REPLY), server: server.clone(), timeout })
    }

    /// The timed loop has a buffer of its own.
    pub(super) fn into_stream(self) -> BlockingStream {
        self.link.stream.into_inner()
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
        let sent = self.link.send(command);
        let reply = sent.and_then(|()| Ok(Some(Value::decode(self.link.receive_bytes()?)?)));
        reply.or_else(|error| match error.downcast_ref().map(io::Error::kind) {
            Some(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe) => {
                Ok(None)
            }
            Some(ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                bail!("{server} did not answer {name} within {:?}", self.timeout)
            }
            _ => Err(error.context(format!("{name} to {server} failed"))),
        })
    }
}
