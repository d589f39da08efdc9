//! A client's socket, with the buffers on either side of it.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use skerry_engine::{Batch, Bell, Held, Standing};
use skerry_net::stream::{Stream, send};
use skerry_protocol::resp::{Reply, RequestLimits};
use skerry_store::Layout;
use tokio::io::{AsyncReadExt, AsyncWrite};

use crate::memory::{Buffers, Uncounted};

/// With this much output unsent, a client's further requests wait. Its input is still read,
/// because many clients send a whole pipeline before they read any of its replies.
const MAX_UNSENT: usize = 32 << 20;
/// An output buffer keeps this much of its memory between replies.
const KEPT_OUTPUT: usize = 1 << 20;
/// Only this much of a connection's buffers counts against `maxmemory`, so that a large request or
/// a slow reader costs no keys.
const COUNTED_BUFFERS: usize = 32 << 10;

/// How long a client that has closed its side is kept waiting for replies that are held up.
const HALF_CLOSED_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Wire {
    pub(crate) stream: Stream,
    pub(crate) batch: Batch,
    pub(crate) reply: Reply,
    pub(crate) bell: Arc<Bell>,
    /// As of its last batch.
    pub(crate) standing: Standing,
    /// How much of `reply` has been sent.
    sent: usize,
    /// The client has closed its side.
    at_end: bool,
    uncounted: Uncounted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    Input,
    /// The engine has something for this connection.
    Bell,
    /// There will be no more input.
    End,
}

impl Wire {
    pub(crate) fn new(stream: Stream, layout: Layout, standing: Standing) -> Wire {
        let (batch, reply) = (Batch::new(layout), Reply::default());
        let uncounted = Uncounted::new(Buffers::Client);
        Wire {
            stream,
            batch,
            reply,
            bell: Arc::default(),
            standing,
            sent: 0,
            at_end: false,
            uncounted,
        }
    }

    /// Has its input read within `limits`, or tighter ones if it has yet to sign in.
    #[inline]
    pub(crate) fn set_limits(&mut self, limits: RequestLimits) {
        match self.standing.is_anonymous() {
            true => self.batch.requests.expect_credentials(),
            false => self.batch.requests.set_limits(limits),
        }
    }

    /// To be called when either buffer may have grown or shrunk.
    #[inline]
    pub(crate) fn declare_buffers(&mut self) {
        let capacity = self.batch.requests.capacity() + self.reply.bytes.capacity();
        self.bell.declare(Held { unsent: self.reply.bytes.len() - self.sent, allocated: capacity });
        self.uncounted.set(capacity.saturating_sub(COUNTED_BUFFERS));
    }

    /// Sends replies for as long as it waits for something to do. With `has_input`, the caller
    /// already has requests, and only waits for there to be room for their replies.
    #[inline]
    pub(crate) async fn wait(
        &mut self,
        mut has_input: bool,
        input_limit: usize,
    ) -> io::Result<Event> {
        poll_fn(|cx| {
            self.send(cx)?;
            if self.bell.poll(cx).is_ready() {
                return Poll::Ready(Ok(Event::Bell));
            }
            let has_room = self.reply.bytes.len() - self.sent < MAX_UNSENT;
            while !(self.at_end || has_input && has_room) {
                std::task::ready!(self.receive(cx, input_limit))?;
                has_input |= !self.at_end;
            }
            match (has_input, has_room) {
                (true, true) => Poll::Ready(Ok(Event::Input)),
                (true, false) => Poll::Pending,
                (false, _) => Poll::Ready(Ok(Event::End)),
            }
        })
        .await
    }

    /// Returns when the client has stopped waiting. Sends nothing.
    pub(crate) async fn abandoned(&mut self, input_limit: usize, is_blocked: bool) -> io::Error {
        while !self.at_end {
            if let Err(error) = poll_fn(|cx| self.receive(cx, input_limit)).await {
                return error;
            }
        }
        // It may have closed only its sending side. But if it has gone while blocked, an element
        // that it was handed meanwhile would be lost.
        if !is_blocked {
            tokio::time::sleep(HALF_CLOSED_PATIENCE).await;
        }
        io::ErrorKind::UnexpectedEof.into()
    }

    /// Sends all that is left.
    pub(crate) async fn flush(&mut self) -> io::Result<()> {
        send(&mut self.stream, &self.reply.bytes[self.sent..]).await?;
        self.reply.bytes.clear();
        self.sent = 0;
        Ok(())
    }

    /// Sends as much as the socket takes, and arranges to be woken if that is not all.
    #[inline]
    fn send(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        let bytes = &mut self.reply.bytes;
        while self.sent < bytes.len() {
            match Pin::new(&mut self.stream).poll_write(cx, &bytes[self.sent..])? {
                Poll::Ready(written) => self.sent += written,
                Poll::Pending => break,
            }
        }
        let _ = Pin::new(&mut self.stream).poll_flush(cx)?;
        // Moving no more than was sent keeps the cost of moving linear.
        if 2 * self.sent >= bytes.len() {
            bytes.drain(..std::mem::take(&mut self.sent));
            bytes.shrink_to(KEPT_OUTPUT.max(2 * bytes.len()));
        }
        self.declare_buffers();
        Ok(())
    }

    #[inline]
    fn receive(&mut self, cx: &mut Context<'_>, input_limit: usize) -> Poll<io::Result<()>> {
        // Asking first spares an idle connection a buffer.
        std::task::ready!(self.stream.poll_read_ready(cx))?;
        let is_anonymous = self.standing.is_anonymous();
        let input_limit =
            if is_anonymous { RequestLimits::ANONYMOUS.request as usize } else { input_limit };
        if self.batch.requests.buffered() > input_limit {
            let why = "its unanswered requests exceed client-query-buffer-limit";
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::QuotaExceeded, why)));
        }
        let read = pin!(self.stream.read_buf(self.batch.requests.buffer())).poll(cx);
        self.declare_buffers();
        read.map_ok(|len| {
            self.bell.note_input();
            self.at_end = len == 0;
        })
    }
}
