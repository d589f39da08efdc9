//! One client's connection: read, answer what has arrived, write, and read again.
//!
//! No new request is started while replies are unwritten, and nothing is read while a shard is
//! being waited for, so the slower side holds the faster one back. The exception is a client that
//! does not take its replies: it may be sending a whole pipeline first, so its input is collected,
//! up to `client-query-buffer-limit`.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::rc::Rc;

use skerry_net::process::hang_up;
use skerry_protocol::command::resolve;
use skerry_protocol::resp::{Reply, Requests};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::dispatch::is_forwarded;
use crate::link::Mailbox;
use crate::local::Session;
use crate::pace::Pace;
use crate::round::{MAX_REQUESTS, Round};
use crate::router::Lane;
use crate::server::Proxy;

/// The proxy's own replies are written once there are this many bytes of them.
const FLUSH_BYTES: usize = 64 << 10;
/// A client whose requests or replies are this long on average is moving large values.
const BULKY_LEN: usize = 32 << 10;
/// What each buffer keeps while the client is idle.
const KEPT_BYTES: usize = 64 << 10;

pub(crate) struct Client {
    proxy: Rc<Proxy>,
    stream: TcpStream,
    requests: Requests,
    reply: Reply,
    session: Session,
    mailbox: Rc<Mailbox>,
    pace: Pace,
    /// A request has waited out `shard-timeout`, and so have those pipelined behind it. Each of
    /// them gets one try.
    overdue: bool,
}

impl Client {
    pub(crate) fn new(proxy: Rc<Proxy>, stream: TcpStream, id: u64) -> Client {
        let mut requests = Requests::default();
        requests.set_limits(proxy.settings.request_limits());
        let round = RefCell::new(Round::new(proxy.settings.reply_limit()));
        Client {
            proxy,
            stream,
            requests,
            reply: Reply::default(),
            session: Session::new(id),
            mailbox: Rc::new(Mailbox { round, bell: Notify::new() }),
            pace: Pace::default(),
            overdue: false,
        }
    }

    pub(crate) async fn serve(mut self) -> io::Result<()> {
        while !self.session.is_closing() {
            let parsed = self.requests.parse(MAX_REQUESTS);
            if !self.requests.is_empty() {
                self.answer_requests().await?;
            } else if let Err(error) = parsed {
                self.reply.error(error.to_string());
                break;
            } else if !self.reply.bytes.is_empty() {
                self.flush().await?;
            } else if self.receive().await? == 0 {
                return Ok(());
            }
        }
        self.flush().await?;
        hang_up(self.stream).await
    }

    async fn receive(&mut self) -> io::Result<usize> {
        if self.requests.buffered() == 0 {
            self.overdue = false;
            self.reply.bytes.shrink_to(KEPT_BYTES);
            self.mailbox.round.borrow_mut().shrink_to(KEPT_BYTES);
        }
        self.stream.read_buf(self.requests.buffer()).await
    }

    /// Answers every request that has been parsed. The proxy's own commands run between rounds,
    /// so whatever one of them changes holds for exactly the requests after it.
    async fn answer_requests(&mut self) -> io::Result<()> {
        while !self.requests.is_empty() && !self.session.is_closing() {
            let count = self.gather_round();
            if count > 0 {
                self.play_round().await?;
                self.requests.consume(count);
            } else {
                self.session.answer(&self.proxy, self.requests.get(0), &mut self.reply);
                self.requests.consume(1);
                if self.reply.bytes.len() >= FLUSH_BYTES {
                    self.flush().await?;
                    tokio::task::yield_now().await;
                }
            }
        }
        // Answered input is reclaimed only here, where no parsed request points into it.
        self.requests.buffer();
        Ok(())
    }

    /// Puts as many of the oldest requests in the round as can go together, and counts them.
    fn gather_round(&mut self) -> usize {
        let mut round = self.mailbox.round.borrow_mut();
        let admitted = self.requests.iter().take_while(|&args| {
            resolve(args).is_ok_and(|command| is_forwarded(command) && round.admit(command, args))
        });
        admitted.count()
    }

    async fn play_round(&mut self) -> io::Result<()> {
        self.flush().await?;
        let mut deadline = None;
        while !self.mailbox.round.borrow().is_finished() {
            if let Some(pause) = self.pace.pause {
                let _ = timeout(pause, self.proxy.connected.notified()).await;
            }
            let started = Instant::now();
            self.start_wave();
            while !self.mailbox.round.borrow().is_wave_over() {
                self.pass_replies_on().await?;
                self.mailbox.bell.notified().await;
            }
            {
                let mut round = self.mailbox.round.borrow_mut();
                if round.is_set_back() {
                    let limit = started + self.proxy.settings.shard_timeout.0;
                    self.overdue |= Instant::now() >= *deadline.get_or_insert(limit);
                }
                self.pace.learn(round.end_wave(self.overdue));
            }
            self.pass_replies_on().await?;
        }
        self.mailbox.round.borrow_mut().clear();
        Ok(())
    }

    fn start_wave(&self) {
        let (router, mut round) = (self.proxy.router.borrow(), self.mailbox.round.borrow_mut());
        let bulky = round.mean_request_len().max(self.pace.mean_reply_len) >= BULKY_LEN;
        let lane = Lane { protocol: self.reply.protocol, bulky };
        round.start_wave(self.pace.window, |index, slot| {
            router.link(slot, lane)?.send(self.requests.get(index).resp(), &self.mailbox, index)
        });
    }

    async fn pass_replies_on(&mut self) -> io::Result<()> {
        self.mailbox.round.borrow_mut().take_ready(&mut self.reply.bytes);
        self.flush().await
    }

    async fn flush(&mut self) -> io::Result<()> {
        let (mut reader, mut writer) = self.stream.split();
        let mut unwritten = &self.reply.bytes[..];
        let mut input_ended = false;
        while !unwritten.is_empty() {
            if self.requests.buffered() as u64 > self.proxy.settings.client_query_buffer_limit.0 {
                return Err(io::Error::new(
                    ErrorKind::QuotaExceeded,
                    "it sent more than client-query-buffer-limit without reading its replies",
                ));
            }
            let receive = async { reader.read_buf(self.requests.buffer()).await };
            tokio::select! {
                biased;
                count = writer.write(unwritten) => unwritten = &unwritten[count?..],
                count = receive, if !input_ended => input_ended = count? == 0,
            }
        }
        self.reply.bytes.clear();
        Ok(())
    }
}
