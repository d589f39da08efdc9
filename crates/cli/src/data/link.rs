//! A blocking connection that can pipeline, and can read a replication stream.

use std::io::{self, BufRead, BufReader, Read};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use skerry_net::stream::BlockingStream;
use skerry_protocol::Address;
use skerry_protocol::resp::{ReplyScanner, Value, encode_request};

use super::PATIENCE;
use crate::connection::Pass;
use crate::credentials::as_member;
use crate::info::Info;

const BUFFER: usize = 256 * 1024;
const MAX_LINE: u64 = 4096;

/// A broken or silent connection gives an [`io::Error`], and is then of no more use.
pub(super) struct Link {
    pub(super) stream: BufReader<BlockingStream>,
    reply: Vec<u8>,
    db: usize,
}

impl Link {
    /// Connects to a member of the cluster, as its operator.
    pub(super) fn open(server: &Address) -> Result<Link> {
        Link::open_with(as_member(), server)
    }

    pub(super) fn open_with(pass: &Pass, server: &Address) -> Result<Link> {
        let stream = pass.open_blocking(server, PATIENCE)?;
        Ok(Link { stream: BufReader::with_capacity(BUFFER, stream), reply: Vec::new(), db: 0 })
    }

    /// Runs `work`, whose reads fail if they have to wait beyond about `deadline`.
    pub(super) fn until<T>(
        &mut self,
        deadline: Instant,
        work: impl FnOnce(&mut Link) -> Result<T>,
    ) -> Result<T> {
        let left = deadline.saturating_duration_since(Instant::now());
        ensure!(!left.is_zero(), io::Error::from(io::ErrorKind::TimedOut));
        self.stream.get_ref().socket().set_read_timeout(Some(left))?;
        let outcome = work(self);
        self.stream.get_ref().socket().set_read_timeout(Some(PATIENCE))?;
        outcome
    }

    pub(super) fn send_bytes(&mut self, requests: &[u8]) -> Result<()> {
        Ok(self.stream.get_mut().send(requests)?)
    }

    pub(super) fn send(&mut self, command: &[impl AsRef<[u8]>]) -> Result<()> {
        let mut request = Vec::new();
        encode_request(&mut request, command);
        self.send_bytes(&request)
    }

    /// The next reply, undecoded.
    pub(super) fn receive_bytes(&mut self) -> Result<&[u8]> {
        // Most replies are short, and must not cost a copy of all that follows them.
        let (mut scanner, mut step) = (ReplyScanner::default(), 32);
        self.reply.clear();
        self.reply.shrink_to(BUFFER);
        loop {
            let (before, arrived) = (self.reply.len(), self.stream.fill_buf()?);
            ensure!(!arrived.is_empty(), closed());
            self.reply.extend_from_slice(&arrived[..arrived.len().min(step)]);
            if let Some(len) = scanner.scan(&self.reply)? {
                self.stream.consume(len - before);
                return Ok(&self.reply[..len]);
            }
            self.stream.consume(self.reply.len() - before);
            step = BUFFER.min(step * 4);
        }
    }

    /// An error reply is a [`Refusal`].
    pub(super) fn receive(&mut self) -> Result<Value> {
        match Value::decode(self.receive_bytes()?)? {
            Value::Error(text) => bail!(Refusal(text)),
            reply => Ok(reply),
        }
    }

    pub(super) fn call(&mut self, command: &[impl AsRef<[u8]>]) -> Result<Value> {
        self.send(command)?;
        self.receive()
    }

    pub(super) fn select(&mut self, db: usize) -> Result<()> {
        if self.db != db {
            self.call(&["SELECT", &db.to_string()])?;
            self.db = db;
        }
        Ok(())
    }

    pub(super) fn info(&mut self) -> Result<Info> {
        Ok(Info::read(&self.call(&["INFO"])?))
    }

    /// The next line that is not empty. A master sends empty ones while it prepares a snapshot.
    pub(super) fn line(&mut self) -> Result<String> {
        loop {
            let mut line = String::new();
            (&mut self.stream).take(MAX_LINE).read_line(&mut line)?;
            ensure!(line.ends_with('\n'), closed());
            match line.trim_end() {
                "" => {}
                error if error.starts_with('-') => bail!(Refusal(error[1..].to_owned())),
                line => return Ok(line.to_owned()),
            }
        }
    }
}

pub(super) fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")
}

/// An error reply.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Refusal(pub(super) String);

impl Refusal {
    pub(super) fn code(&self) -> &str {
        self.0.split(' ').next().unwrap_or_default()
    }
}

/// A state of the cluster that does not last.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Unsettled(pub(super) &'static str);

/// Whether a failure is one that a new connection, a failover or a migration's end may cure.
pub(super) fn may_pass(error: &anyhow::Error) -> bool {
    const CODES: &str =
        "MOVED ASK TRYAGAIN CLUSTERDOWN READONLY LOADING MASTERDOWN NOMASTERLINK NOREPLICAS BUSY";
    let refusal = error.downcast_ref::<Refusal>();
    error.is::<io::Error>()
        || error.is::<Unsettled>()
        || refusal.is_some_and(|it| CODES.split(' ').any(|code| code == it.code()))
}
