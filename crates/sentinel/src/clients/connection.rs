//! One client's connection. Nothing is read while output is unwritten, so neither piles up.

use std::io;
use std::time::Instant;

use skerry_net::process::hang_up;
use skerry_net::stream::{Stream, send};
use skerry_net::trust::Arrival;
use skerry_protocol::Side;
use skerry_protocol::resp::{RequestLimits, Requests};
use tokio::io::AsyncReadExt;
use tokio::time::sleep;

use super::Server;
use super::commands::{Profile, Session};

/// No command of a sentinel carries data, so these are generous.
const LIMITS: RequestLimits = RequestLimits { argument: 4 << 10, request: 16 << 10 };
/// Replies are written once there are this many bytes of them.
const FLUSH_BYTES: usize = 16 << 10;

pub(super) struct Connection<'a> {
    server: &'a Server,
    stream: Stream,
    requests: Requests,
    session: Session<'a>,
}

impl<'a> Connection<'a> {
    pub(super) fn new(server: &'a Server, arrival: Arrival, profile: Profile, side: Side) -> Self {
        let (Arrival { stream, input, is_member, .. }, mut requests) =
            (arrival, Requests::default());
        requests.set_limits(LIMITS);
        requests.buffer().extend(input);
        Connection {
            server,
            stream,
            requests,
            session: Session::new(server, profile, side, is_member),
        }
    }

    pub(super) async fn serve(mut self) -> io::Result<()> {
        let mut history = self.server.sentinel.history.clone();
        let mut topology = self.server.sentinel.topology.clone();
        // News of the topology wakes the connection too, and must not start the wait over.
        let mut idle_since = None;
        loop {
            self.session.follow_users();
            if self.session.is_closing {
                break;
            }
            self.session.deliver_events()?;
            if self.session.reply.bytes.len() >= FLUSH_BYTES {
                self.flush().await?;
            }
            let parsed = self.requests.parse(1);
            if !self.requests.is_empty() {
                self.session.answer(self.requests.get(0)).await;
                self.requests.consume(1);
                // A long pipeline must not keep other clients waiting.
                tokio::task::coop::consume_budget().await;
                continue;
            } else if let Err(error) = parsed {
                self.session.reply.error(error.to_string());
                break;
            }
            self.session.update_profile();
            self.flush().await?;
            let idle_limit = self.server.idle_limit.filter(|_| !self.session.is_subscribed());
            let waited = idle_since.get_or_insert_with(Instant::now).elapsed();
            let time_left = idle_limit.unwrap_or_default().saturating_sub(waited);
            tokio::select! {
                () = sleep(time_left), if idle_limit.is_some() => break,
                count = self.stream.read_buf(self.requests.buffer()) => match count? {
                    0 => return Ok(()),
                    _ => idle_since = None,
                },
                Ok(()) = topology.changed() => {}
                Ok(()) = history.changed(), if self.session.is_subscribed() => {}
            }
        }
        self.flush().await?;
        hang_up(self.stream).await
    }

    async fn flush(&mut self) -> io::Result<()> {
        send(&mut self.stream, &std::mem::take(&mut self.session.reply.bytes)).await
    }
}
