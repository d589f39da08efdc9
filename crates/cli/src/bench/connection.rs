//! One connection of the load, with at most one pipeline in flight.
//!
//! A pipeline usually costs one write and one read. Readiness is edge-triggered, yet the socket is
//! not read until it would block: once every reply is in, nothing more can be waiting.

use std::io::{self, ErrorKind, Read, Write};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use skerry_net::stream::BlockingStream;
use skerry_protocol::Address;
use skerry_protocol::resp::ReplyScanner;

use super::ring::Pipeline;
use super::tally::Tally;

const INITIAL_BUFFER: usize = 16 << 10;
const MAX_REPLY: usize = 1 << 30;

pub(super) struct Connection {
    /// Its socket has been told not to block.
    pub(super) stream: BlockingStream,
    pub(super) server: Address,
    /// The index of the server among the masters, and so of its ring.
    pub(super) master: usize,
    /// Its first `filled` bytes are the start of an incomplete reply.
    buffer: Vec<u8>,
    filled: usize,
    scanner: ReplyScanner,
}

/// A pipeline on its way.
pub(super) struct Flight<'a> {
    /// The bytes still to send, and the replies still to come.
    left: Pipeline<'a>,
    started: Instant,
    /// When a byte last moved, in either direction.
    pub(super) last_progress: Instant,
}

impl Connection {
    pub(super) fn new(stream: BlockingStream, server: Address, master: usize) -> Connection {
        let (buffer, scanner) = (vec![0; INITIAL_BUFFER], ReplyScanner::default());
        Connection { stream, server, master, buffer, filled: 0, scanner }
    }

    pub(super) fn launch<'a>(&mut self, pipeline: Pipeline<'a>) -> Result<Flight<'a>> {
        let now = Instant::now();
        let mut flight = Flight { left: pipeline, started: now, last_progress: now };
        self.send(&mut flight)?;
        Ok(flight)
    }

    /// Does what the socket allows, and says whether the whole pipeline has been answered.
    pub(super) fn advance(&mut self, flight: &mut Flight<'_>, tally: &mut Tally) -> Result<bool> {
        while flight.left.replies > 0 && self.receive()? {
            flight.last_progress = Instant::now();
            self.scan(flight, tally)?;
        }
        if self.send(flight)? {
            flight.last_progress = Instant::now();
        }
        Ok(flight.left.replies == 0)
    }

    /// Says whether anything was sent.
    fn send(&mut self, flight: &mut Flight<'_>) -> Result<bool> {
        let unsent = &mut flight.left.bytes;
        let before = unsent.len();
        while !unsent.is_empty() {
            let Some(len) = unless_blocked(self.stream.write(unsent))? else { break };
            *unsent = &unsent[len..];
        }
        unless_blocked(self.stream.flush())?;
        Ok(unsent.len() < before)
    }

    /// Says whether anything arrived.
    fn receive(&mut self) -> Result<bool> {
        if self.filled == self.buffer.len() {
            ensure!(self.filled < MAX_REPLY, "a reply is longer than {MAX_REPLY} bytes");
            self.buffer.resize(2 * self.filled, 0);
        }
        match unless_blocked(self.stream.read(&mut self.buffer[self.filled..]))? {
            Some(0) => bail!("the server closed it"),
            Some(len) => self.filled += len,
            None => return Ok(false),
        }
        Ok(true)
    }

    fn scan(&mut self, flight: &mut Flight<'_>, tally: &mut Tally) -> Result<()> {
        let mut unread = &self.buffer[..self.filled];
        let mut successes = 0;
        while flight.left.replies > 0
            && let Some(len) = self.scanner.scan(unread)?
        {
            let (reply, rest) = unread.split_at(len);
            flight.left.replies -= 1;
            let Pipeline { replies, replies_each, .. } = flight.left;
            let ends_request = replies_each == 1 || replies.is_multiple_of(replies_each);
            successes += u64::from(tally.note(reply) && ends_request);
            unread = rest;
        }
        tally.record(successes, flight.last_progress - flight.started);

        let in_step = flight.left.replies > 0 || unread.is_empty() && flight.left.bytes.is_empty();
        ensure!(in_step, "the server sent a reply that answers no request");
        let consumed = self.filled - unread.len();
        if consumed > 0 {
            self.buffer.copy_within(consumed..self.filled, 0);
            self.filled -= consumed;
        }
        Ok(())
    }
}

fn unless_blocked<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        outcome => outcome.map(Some),
    }
}
