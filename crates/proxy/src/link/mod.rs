//! One pipelined connection to a node, shared by every client.
//!
//! Replies are matched to requests by their order alone, so a connection on which anything is in
//! doubt is dropped. Every request that a link takes gets exactly one outcome. A link takes none
//! until its node has answered a greeting, so a frozen node swallows writes only once.

mod queue;

use std::cell::{RefCell, RefMut};
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

pub(crate) use queue::{Mailbox, Queue};
use skerry_engine::Notice;
use skerry_protocol::resp::{Protocol, ReplyScanner};
use skerry_protocol::{Address, NodeId};
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::time::sleep;

use crate::line::Line;
use crate::proxy::Proxy;
use crate::round::{Failure, Outcome};

/// How often a connection is checked for silence.
pub(crate) const TICK: Duration = Duration::from_millis(100);
const GREETING: &str = "SKERRY.PROXY";
/// All links open at once, on one thread. If their TLS handshakes together outlasted this, each
/// would be given up and begun again without end.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const SHORTEST_REDIAL_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_REDIAL_PAUSE: Duration = Duration::from_millis(100);
/// The least room offered to a read.
const READ_ROOM: usize = 64 << 10;
/// What a buffer keeps of the memory that large values made it take.
const KEPT_BYTES: usize = 2 << 20;

pub(crate) struct Link {
    pub(crate) node: NodeId,
    pub(crate) lane: Lane,
    address: Address,
    /// `None` while there is no connection.
    queue: RefCell<Option<Queue>>,
}

/// Which of a node's links something takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    /// Large values travel apart, so that small ones do not queue behind them.
    Requests { protocol: Protocol, bulky: bool },
    /// Subscriptions, and what is published to them.
    Messages,
    /// Transactions across shards. Nothing on it waits for a lock, so it can always bring an
    /// unlock.
    Control,
}

impl Link {
    pub(crate) fn new(node: NodeId, address: Address, lane: Lane) -> Link {
        Link { node, lane, address, queue: RefCell::new(None) }
    }

    /// What is queued leaves when the clients that are ready have all run.
    #[inline]
    pub(crate) fn open(&self) -> Option<RefMut<'_, Queue>> {
        RefMut::filter_map(self.queue.borrow_mut(), Option::as_mut).ok()
    }

    /// Keeps the link connected.
    pub(crate) async fn run(self: Rc<Link>, proxy: Rc<Proxy>) {
        let (address, mut pause) = (&self.address, SHORTEST_REDIAL_PAUSE);
        loop {
            match Line::open(
                &proxy.trust.dialer,
                address,
                self.lane.protocol(),
                Some(GREETING),
                GREETING_TIMEOUT,
            )
            .await
            {
                Ok(line) => {
                    self.queue.replace(Some(Queue::new()));
                    proxy.link_connected(&self);
                    let mut pump = Pump { line, input: Vec::new(), scanner: Default::default() };
                    let Err(error) = poll_fn(|cx| pump.poll(&self, &proxy, cx)).await;
                    tracing::debug!("lost a connection to {address}: {error}");
                    let was_tracking = self.abandon_requests();
                    proxy.link_lost(&self, was_tracking);
                    pause = SHORTEST_REDIAL_PAUSE;
                }
                Err(error) => tracing::debug!("cannot connect to {address}: {error}"),
            }
            sleep(pause).await;
            pause = LONGEST_REDIAL_PAUSE.min(2 * pause);
        }
    }

    /// Drops the connection, if there is one.
    pub(crate) fn cut(&self) {
        self.open().into_iter().for_each(|mut queue| queue.condemn("the node is down"));
    }

    /// Gives up on every unanswered request. Returns whether the node had promised to tell of keys.
    pub(crate) fn abandon_requests(&self) -> bool {
        self.queue.take().is_some_and(Queue::abandon)
    }

    pub(crate) fn tick(&self, patience: Duration) {
        self.open().into_iter().for_each(|mut queue| queue.tick(patience));
    }
}

/// Moves bytes between a connection and its queue.
struct Pump {
    line: Line,
    input: Vec<u8>,
    scanner: ReplyScanner,
}

impl Pump {
    fn poll(
        &mut self,
        link: &Link,
        proxy: &Proxy,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<Infallible>> {
        let mut queue = link.open().expect("a connection outlived its queue");
        // Replies that came before a failure still count.
        while self.receive(link, &mut queue, proxy, cx)?.is_ready() {}
        while let Some(bytes) = queue.unwritten(cx.waker())? {
            let count = ready!(Pin::new(&mut self.line.stream).poll_write(cx, bytes))?;
            queue.advance(count);
        }
        ready!(Pin::new(&mut self.line.stream).poll_flush(cx))?;
        Poll::Pending
    }

    fn receive(
        &mut self,
        link: &Link,
        queue: &mut Queue,
        proxy: &Proxy,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        let Pump { line, input, scanner } = self;
        input.reserve(READ_ROOM);
        match ready!(pin!(line.stream.read_buf(input)).poll(cx))? {
            0 => return Poll::Ready(Err(io::Error::other("the node closed it"))),
            count => queue.note_received(count),
        }
        let (mut rest, mut has_heard) = (&input[..], false);
        while let Some(len) = scanner.scan(rest).map_err(io::Error::other)? {
            let reply = rest.split_off(..len).expect("it has been scanned");
            if reply[0] == b'>' {
                let notice = Notice::read(reply).ok_or(io::ErrorKind::InvalidData)?;
                proxy.hear(notice, link.node);
                has_heard = true;
            } else {
                queue.answer(reply)?;
            }
        }
        if has_heard {
            proxy.front.borrow_mut().settle_notices();
        }
        if rest.len() > proxy.settings.reply_limit() {
            if rest[0] != b'>' {
                queue.finish(Outcome::Failed(Failure::ReplyTooLarge))?;
            }
            return Poll::Ready(Err(io::Error::other("a reply exceeds client-reply-buffer-limit")));
        }
        input.drain(..input.len() - rest.len());
        if input.len() < READ_ROOM {
            input.shrink_to(KEPT_BYTES);
        }
        Poll::Ready(Ok(()))
    }
}

impl Lane {
    pub(crate) const ALL: [Lane; 6] = [
        Lane::Requests { protocol: Protocol::Resp2, bulky: false },
        Lane::Requests { protocol: Protocol::Resp2, bulky: true },
        Lane::Requests { protocol: Protocol::Resp3, bulky: false },
        Lane::Requests { protocol: Protocol::Resp3, bulky: true },
        Lane::Messages,
        Lane::Control,
    ];
    /// For requests whose replies nobody reads.
    pub(crate) const ANY: Lane = Lane::ALL[0];

    /// Its place in [`Lane::ALL`].
    #[inline]
    pub(crate) fn index(self) -> usize {
        match self {
            Lane::Requests { protocol, bulky } => {
                2 * usize::from(protocol == Protocol::Resp3) + usize::from(bulky)
            }
            Lane::Messages => 4,
            Lane::Control => 5,
        }
    }

    fn protocol(self) -> Protocol {
        match self {
            Lane::Requests { protocol, .. } => protocol,
            Lane::Messages | Lane::Control => Protocol::Resp3,
        }
    }
}
