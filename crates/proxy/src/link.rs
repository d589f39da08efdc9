//! One pipelined connection to a master, shared by every client.
//!
//! Replies are matched to requests by their order alone, so a connection on which anything is in
//! doubt is dropped. Every request that a link takes gets exactly one [`Outcome`]. A link takes
//! none until its node has answered a greeting, so a frozen node swallows writes only once.
//!
//! The queue is bounded by its clients, each of which has at most one wave in flight.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::Duration;

use skerry_net::dial::dial;
use skerry_protocol::Address;
use skerry_protocol::resp::{Protocol, ReplyScanner, encode_request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::round::{Failure, Outcome, Round};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const SHORTEST_REDIAL_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_REDIAL_PAUSE: Duration = Duration::from_millis(100);
/// How often a connection is checked for silence.
const TICK: Duration = Duration::from_millis(100);
/// The least room offered to a read, and the longest answer to a greeting.
const READ_ROOM: usize = 64 << 10;
/// What a buffer keeps of the memory that large values made it take.
const KEPT_BYTES: usize = 2 << 20;

pub(crate) struct Link {
    options: LinkOptions,
    /// `None` while there is no connection.
    queue: RefCell<Option<Queue>>,
    has_output: Notify,
}

pub(crate) struct LinkOptions {
    pub(crate) address: Address,
    pub(crate) protocol: Protocol,
    /// How long a node that owes a reply may be silent.
    pub(crate) patience: Duration,
    pub(crate) reply_limit: usize,
}

/// Where links leave the outcomes of one client's requests.
pub(crate) struct Mailbox {
    pub(crate) round: RefCell<Round>,
    /// Rung when a wave is over, and now and then while a silent node keeps it from ending.
    pub(crate) bell: Notify,
}

#[derive(Default)]
struct Queue {
    output: VecDeque<u8>,
    /// The number of bytes that the connection has been given.
    written: u64,
    /// The number of bytes that it has delivered.
    received: u64,
    unanswered: VecDeque<Ticket>,
}

struct Ticket {
    mailbox: Rc<Mailbox>,
    /// The request's place in its round.
    index: usize,
    /// It has been sent once `written` reaches this.
    end: u64,
}

impl Link {
    pub(crate) fn new(options: LinkOptions) -> Link {
        Link { options, queue: RefCell::new(None), has_output: Notify::new() }
    }

    /// Queues request `index` of a round. It leaves when the clients that are ready have all run.
    #[inline]
    pub(crate) fn send(
        &self,
        request: &[u8],
        mailbox: &Rc<Mailbox>,
        index: usize,
    ) -> Result<(), Outcome<'static>> {
        let mut queue = self.queue.borrow_mut();
        let queue = queue.as_mut().ok_or(Outcome::Unsent)?;
        if queue.output.is_empty() {
            self.has_output.notify_one();
        }
        queue.output.extend(request);
        let end = queue.written + queue.output.len() as u64;
        queue.unanswered.push_back(Ticket { mailbox: mailbox.clone(), index, end });
        Ok(())
    }

    /// Keeps the link connected, and tells `connected` each time that it becomes so.
    pub(crate) async fn run(self: Rc<Link>, connected: Rc<Notify>) {
        let address = &self.options.address;
        let mut pause = SHORTEST_REDIAL_PAUSE;
        loop {
            let attempt = timeout(CONNECT_TIMEOUT, self.connect()).await;
            match attempt.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok(mut stream) => {
                    self.queue.replace(Some(Queue::default()));
                    connected.notify_waiters();
                    let (reader, writer) = stream.split();
                    let Err(error) = tokio::select! {
                        // Replies that came before a failure still count.
                        biased;
                        ended = self.read_replies(reader) => ended,
                        ended = self.write_requests(writer) => ended,
                        ended = self.watch_for_silence() => ended,
                    };
                    tracing::info!("lost a connection to {address}: {error}");
                    self.abandon_requests();
                    pause = SHORTEST_REDIAL_PAUSE;
                }
                Err(error) => tracing::debug!("cannot connect to {address}: {error}"),
            }
            sleep(pause).await;
            pause = LONGEST_REDIAL_PAUSE.min(2 * pause);
        }
    }

    /// Gives up on every unanswered request. The connection must not be used again.
    pub(crate) fn abandon_requests(&self) {
        let Some(queue) = self.queue.take() else { return };
        for ticket in queue.unanswered {
            let sent = ticket.end <= queue.written;
            ticket.deliver(if sent { Outcome::Lost } else { Outcome::Unsent });
        }
    }

    async fn connect(&self) -> io::Result<TcpStream> {
        let LinkOptions { address, protocol, .. } = &self.options;
        let mut stream = dial(address).await?;
        let mut greeting = Vec::new();
        encode_request(&mut greeting, &["HELLO", &(*protocol as u8).to_string()]);
        stream.write_all(&greeting).await?;

        let (mut answer, mut scanner) = (Vec::new(), ReplyScanner::default());
        while scanner.scan(&answer).map_err(io::Error::other)?.is_none() {
            if (&mut stream).take((READ_ROOM - answer.len()) as u64).read_buf(&mut answer).await?
                == 0
            {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        match answer.strip_prefix(b"-") {
            Some(error) => Err(io::Error::other(String::from_utf8_lossy(error).trim_end())),
            None => Ok(stream),
        }
    }

    async fn read_replies(&self, mut reader: ReadHalf<'_>) -> io::Result<Infallible> {
        let (mut input, mut scanner) = (Vec::new(), ReplyScanner::default());
        loop {
            input.reserve(READ_ROOM);
            let count = reader.read_buf(&mut input).await?;
            if count == 0 {
                return Err(io::Error::other("the node closed it"));
            }
            self.with_queue(|queue| {
                queue.received += count as u64;
                let mut rest = &input[..];
                while let Some(len) = scanner.scan(rest).map_err(io::Error::other)? {
                    queue.answer(Outcome::Reply(&rest[..len]))?;
                    rest = &rest[len..];
                }
                if rest.len() > self.options.reply_limit {
                    queue.answer(Outcome::Failed(Failure::ReplyTooLarge))?;
                    return Err(io::Error::other("a reply exceeds client-reply-buffer-limit"));
                }
                input.drain(..input.len() - rest.len());
                Ok(())
            })?;
            if input.len() < READ_ROOM {
                input.shrink_to(KEPT_BYTES);
            }
        }
    }

    async fn write_requests(&self, writer: WriteHalf<'_>) -> io::Result<Infallible> {
        loop {
            while self.with_queue(|queue| queue.output.is_empty()) {
                self.has_output.notified().await;
            }
            writer.writable().await?;
            self.with_queue(|queue| match writer.try_write(queue.output.as_slices().0) {
                Ok(count) => {
                    queue.output.drain(..count);
                    queue.written += count as u64;
                    Ok(())
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
                Err(error) => Err(error),
            })?;
        }
    }

    /// Counts ticks and not time, so that a stall of the proxy is not blamed on the node.
    async fn watch_for_silence(&self) -> io::Result<Infallible> {
        let tick = TICK.min(self.options.patience);
        let (mut last_progress, mut silence) = (None, Duration::ZERO);
        while silence < self.options.patience {
            sleep(tick).await;
            self.with_queue(|queue| {
                let progress = queue.progress();
                if progress.is_some() && progress == last_progress {
                    silence += tick;
                    // These clients may have replies from other shards to pass on.
                    queue.unanswered.iter().for_each(|ticket| ticket.mailbox.bell.notify_one());
                } else {
                    (last_progress, silence) = (progress, Duration::ZERO);
                }
                if queue.output.is_empty() {
                    queue.output.shrink_to(KEPT_BYTES);
                }
            });
        }
        Err(io::Error::other("the node was silent for longer than shard-timeout"))
    }

    fn with_queue<T>(&self, work: impl FnOnce(&mut Queue) -> T) -> T {
        work(self.queue.borrow_mut().as_mut().expect("a connection outlived its queue"))
    }
}

impl Queue {
    #[inline]
    fn answer(&mut self, outcome: Outcome<'_>) -> io::Result<()> {
        let written = self.written;
        let ticket = self.unanswered.pop_front_if(|ticket| ticket.end <= written);
        ticket.ok_or_else(|| io::Error::other("a reply came with no request"))?.deliver(outcome);
        Ok(())
    }

    /// Changes whenever the oldest request comes nearer to its reply. The kernel takes newer
    /// requests even for a frozen node, so writing those does not count.
    fn progress(&self) -> Option<(u64, u64)> {
        self.unanswered.front().map(|oldest| (oldest.end.min(self.written), self.received))
    }
}

impl Ticket {
    #[inline]
    fn deliver(self, outcome: Outcome<'_>) {
        let mut round = self.mailbox.round.borrow_mut();
        round.record(self.index, outcome);
        if round.is_wave_over() {
            self.mailbox.bell.notify_one();
        }
    }
}
