//! A blocking connection that can pipeline, and can read a replication stream.

use std::io::{self, BufRead, BufReader, Read};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use skerry_net::stream::BlockingStream;
use skerry_protocol::Address;
use skerry_protocol::resp::{ReplyScanner, Value, encode_request};

use crate::connection::Pass;
use crate::info::Info;

const BUFFER: usize = 256 * 1024;
const MAX_LINE: u64 = 4096;

/// A broken or silent connection gives an [`io::Error`], and is then of no more use.
pub(crate) struct Link {
    pub(crate) stream: BufReader<BlockingStream>,
    patience: Duration,
    reply: Vec<u8>,
    max_reply: usize,
    db: usize,
}

impl Link {
    /// Opening, and each read or write, fails after `patience`.
    pub(crate) fn open(pass: &Pass, server: &Address, patience: Duration) -> Result<Link> {
        let stream = BufReader::with_capacity(BUFFER, pass.open_blocking(server, patience)?);
        Ok(Link { stream, patience, reply: Vec::new(), max_reply: usize::MAX, db: 0 })
    }

    /// There is otherwise no limit, since a key that is imported may be of any size.
    pub(crate) fn with_max_reply(self, max_reply: usize) -> Link {
        Link { max_reply, ..self }
    }

    /// Runs `work`, whose reads fail if they have to wait beyond about `deadline`.
    pub(crate) fn until<T>(
        &mut self,
        deadline: Instant,
        work: impl FnOnce(&mut Link) -> Result<T>,
    ) -> Result<T> {
        let left = deadline.saturating_duration_since(Instant::now());
        ensure!(!left.is_zero(), io::Error::from(io::ErrorKind::TimedOut));
        self.stream.get_ref().socket().set_read_timeout(Some(left))?;
        let outcome = work(self);
        self.stream.get_ref().socket().set_read_timeout(Some(self.patience))?;
        outcome
    }

    pub(crate) fn send_bytes(&mut self, requests: &[u8]) -> Result<()> {
        Ok(self.stream.get_mut().send(requests)?)
    }

    pub(crate) fn send(&mut self, command: &[impl AsRef<[u8]>]) -> Result<()> {
        let mut request = Vec::new();
        encode_request(&mut request, command);
        self.send_bytes(&request)
    }

    /// The next reply, undecoded.
    pub(crate) fn receive_bytes(&mut self) -> Result<&[u8]> {
        // Most replies are short, and must not cost a copy of all that follows them.
        let (mut scanner, mut step) = (ReplyScanner::default(), 32);
        self.reply.clear();
        self.reply.shrink_to(BUFFER);
        loop {
            let before = self.reply.len();
            ensure!(before < self.max_reply, "the reply is longer than {} bytes", self.max_reply);
            let arrived = match self.stream.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                arrived => arrived?,
            };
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
    pub(crate) fn receive(&mut self) -> Result<Value> {
        match Value::decode(self.receive_bytes()?)? {
            Value::Error(text) => bail!(Refusal(text)),
            reply => Ok(reply),
        }
    }

    pub(crate) fn call(&mut self, command: &[impl AsRef<[u8]>]) -> Result<Value> {
        self.send(command)?;
        self.receive()
    }

    pub(crate) fn select(&mut self, db: usize) -> Result<()> {
        if self.db != db {
            self.call(&["SELECT", &db.to_string()])?;
            self.db = db;
        }
        Ok(())
    }

    pub(crate) fn info(&mut self) -> Result<Info> {
        Ok(Info::read(&self.call(&["INFO"])?))
    }

    /// The next line that is not empty. A master sends empty ones while it prepares a snapshot.
    pub(crate) fn line(&mut self) -> Result<String> {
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

pub(crate) fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")
}

/// An error reply.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Refusal(pub(crate) String);

impl Refusal {
    pub(crate) fn code(&self) -> &str {
        self.0.split(' ').next().unwrap_or_default()
    }
}
