//! A client's socket, with the buffers on either side of it.
//!
//! No new request is started while many replies are unwritten, and nothing is read while a shard is
//! being waited for, so the slower side holds the faster one back. The exception is a client that
//! does not take its replies: it may be sending a whole pipeline first, so its input is collected,
//! up to `client-query-buffer-limit`.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use skerry_engine::{Batch, Bell, Held};
use skerry_net::stream::Stream;
use skerry_protocol::resp::{Reply, RequestLimits};
use tokio::io::{AsyncReadExt, AsyncWrite};

use crate::ProxySettings;

/// Replies are written once there are this many bytes of them. An idle buffer keeps as much.
pub(crate) const FLUSH_BYTES: usize = 64 << 10;

pub(crate) struct Wire {
    pub(crate) stream: Stream,
    pub(crate) batch: Batch,
    pub(crate) reply: Reply,
    pub(crate) bell: Arc<Bell>,
    /// The bytes read and written that the front has yet to be told of.
    pub(crate) traffic: [u64; 2],
    /// How much of `reply` has been sent.
    sent: usize,
    /// The bell has rung during a flush.
    has_rung: bool,
    /// The client has closed its side.
    at_end: bool,
    input_limit: usize,
    is_anonymous: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Event {
    Input,
    Bell,
    /// There will be no more input.
    End,
}

impl Wire {
    pub(crate) fn new(stream: Stream, settings: &ProxySettings) -> Wire {
        let (mut batch, limits) = (Batch::new(settings.layout()), settings.request_limits());
        batch.requests.set_limits(limits);
        Wire {
            stream,
            batch,
            reply: Reply::default(),
            bell: Arc::default(),
            traffic: [0; 2],
            sent: 0,
            has_rung: false,
            at_end: false,
            input_limit: limits.request as usize,
            is_anonymous: false,
        }
    }

    /// Until a client has signed in, little of its input is taken.
    #[inline]
    pub(crate) fn set_anonymous(&mut self, is_anonymous: bool, settings: &ProxySettings) {
        if std::mem::replace(&mut self.is_anonymous, is_anonymous) == is_anonymous {
            return;
        }
        let limits =
            if is_anonymous { RequestLimits::ANONYMOUS } else { settings.request_limits() };
        self.input_limit = limits.request as usize;
        match is_anonymous {
            true => self.batch.requests.expect_credentials(),
            false => self.batch.requests.set_limits(limits),
        }
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.reply.bytes.len() >= FLUSH_BYTES
    }

    /// Sends all the replies, unless the client is found not to be alive when the bell rings.
    #[inline]
    pub(crate) async fn flush(&mut self, is_alive: impl Fn() -> bool) -> io::Result<()> {
        poll_fn(|cx| {
            if self.send(cx)?.is_ready() {
                return Poll::Ready(Ok(()));
            }
            if self.bell.poll(cx).is_ready() {
                self.has_rung = true;
                if !is_alive() {
                    return Poll::Ready(Err(ErrorKind::ConnectionAborted.into()));
                }
            }
            while !self.at_end {
                ready!(self.receive(cx))?;
            }
            Poll::Pending
        })
        .await
    }

    /// Sends replies for as long as it waits. The end of the input comes before the bell, so that a
    /// client which has gone is not handed an element.
    #[inline]
    pub(crate) async fn wait(&mut self) -> io::Result<Event> {
        poll_fn(|cx| {
            let _ = self.send(cx)?;
            if self.at_end || self.receive(cx)?.is_ready() {
                return Poll::Ready(Ok(if self.at_end { Event::End } else { Event::Input }));
            }
            if !std::mem::take(&mut self.has_rung) {
                ready!(self.bell.poll(cx));
            }
            Poll::Ready(Ok(Event::Bell))
        })
        .await
    }

    #[inline]
    fn send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let outcome = self.write(cx);
        self.declare_buffers();
        outcome
    }

    #[inline]
    fn declare_buffers(&self) {
        let (input, output) = (&self.batch.requests, &self.reply.bytes);
        let allocated = input.capacity() + output.capacity();
        self.bell.declare(Held { unsent: output.len() - self.sent, allocated });
    }

    #[inline]
    fn write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let bytes = &mut self.reply.bytes;
        while self.sent < bytes.len() {
            let count = ready!(Pin::new(&mut self.stream).poll_write(cx, &bytes[self.sent..]))?;
            self.sent += count;
            self.traffic[1] += count as u64;
        }
        bytes.clear();
        self.sent = 0;
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    #[inline]
    fn receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // Asking first spares an idle connection a buffer.
        ready!(self.stream.poll_read_ready(cx))?;
        if self.batch.requests.buffered() > self.input_limit {
            let why = "its unanswered requests exceed client-query-buffer-limit";
            return Poll::Ready(Err(io::Error::new(ErrorKind::QuotaExceeded, why)));
        }
        let count = ready!(pin!(self.stream.read_buf(self.batch.requests.buffer())).poll(cx))?;
        self.at_end = count == 0;
        self.declare_buffers();
        self.traffic[0] += count as u64;
        Poll::Ready(Ok(()))
    }
}
