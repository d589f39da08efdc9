//! What has been sent on a link's connection, or is about to be, and who waits for the replies.
//!
//! The queue is bounded by its clients, each of which has at most one wave in flight. What nobody
//! waits for is bounded by time: a node that stays silent loses the connection.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use ahash::HashSet;
use skerry_engine::{Sender, aborted, is_refusal};
use skerry_protocol::resp::{OwnedArgs, Reply, content};
use tokio::sync::{Notify, oneshot};

use super::{GREETING, KEPT_BYTES, TICK};
use crate::across::Answer;
use crate::round::{Outcome, Round};
use crate::scripts::{Digest, Scripts};

/// A node that has promised to tell of keys or messages is asked this often whether it still can.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// Past this many, the scripts that a node has been given are forgotten, and given again as needed.
const MAX_SCRIPTS: usize = 1024;

/// Where links leave the outcomes of one client's requests.
pub(crate) struct Mailbox {
    pub(crate) round: RefCell<Round>,
    /// Rung when a wave is over, and now and then while a silent node keeps it from ending.
    pub(crate) bell: Notify,
}

#[derive(Default)]
pub(crate) struct Queue {
    output: VecDeque<u8>,
    /// The connection's task, while it has nothing to write.
    writer: Option<Waker>,
    /// Why the connection is to be dropped.
    doom: Option<&'static str>,
    /// The numbers of bytes that it has been given, and has delivered.
    written: u64,
    received: u64,
    unanswered: VecDeque<Ticket>,
    /// The first error with which the transaction that is being answered was spoiled.
    spoiler: Option<Vec<u8>>,
    /// Whose the node takes the next request for.
    sender: Option<Sender>,
    scripts: HashSet<Digest>,
    is_listening: bool,
    /// The state at the last tick, and how long it has been so.
    progress: Option<(u64, u64)>,
    stillness: Duration,
}

struct Ticket {
    waiter: Option<Waiter>,
    /// The replies that come before the one that counts: a transaction's `OK` and each `QUEUED`.
    interim: usize,
    /// It has been sent once `written` reaches this.
    end: u64,
}

enum Waiter {
    /// With the request's place in the round.
    Round(Rc<Mailbox>, usize),
    Transaction(oneshot::Sender<Answer>),
}

impl Queue {
    pub(super) fn new() -> Queue {
        Queue { sender: Some(Sender::default()), ..Queue::default() }
    }

    /// Queues request `index` of a round.
    #[inline]
    pub(crate) fn send(&mut self, bytes: &[u8], interim: usize, to: &Rc<Mailbox>, index: usize) {
        self.push(bytes, interim, Some(Waiter::Round(to.clone(), index)));
    }

    pub(crate) fn ask(&mut self, request: &[u8], answer: oneshot::Sender<Answer>) {
        self.push(request, 0, Some(Waiter::Transaction(answer)));
    }

    /// Shows the node that the proxy is alive.
    pub(crate) fn beat(&mut self) {
        self.post(OwnedArgs::new(&[GREETING]).args().resp());
    }

    /// Queues a request whose reply is of no interest.
    pub(crate) fn post(&mut self, request: &[u8]) {
        self.push(request, 0, None);
    }

    /// Says whose the following requests are, unless the node knows.
    #[inline]
    pub(crate) fn speak_for(&mut self, sender: &Sender) {
        if self.sender.as_ref() != Some(sender) {
            self.post(sender.request().args().resp());
            self.sender = Some(sender.clone());
        }
    }

    /// For after a request that may have selected another database.
    pub(crate) fn forget_sender(&mut self) {
        self.sender = None;
    }

    /// Asks to be told when any of the keys changes, from before the next request on.
    pub(crate) fn track<'a>(&mut self, keys: impl Iterator<Item = &'a [u8]>) {
        let words: Vec<_> = std::iter::once(&b"SKERRY.TRACK"[..]).chain(keys).collect();
        if words.len() > 1 {
            self.listen(&[OwnedArgs::new(&words).args().resp()]);
        }
    }

    /// Queues requests that ask the node to tell of things.
    pub(crate) fn listen(&mut self, requests: &[impl AsRef<[u8]>]) {
        self.is_listening |= !requests.is_empty();
        requests.iter().for_each(|request| self.post(request.as_ref()));
    }

    /// Gives the node a script, if the proxy has it and has not done so on this connection.
    pub(crate) fn supply(&mut self, digest: &Digest, scripts: &Scripts) {
        let Some(text) = scripts.text(digest).filter(|_| !self.scripts.contains(digest)) else {
            return;
        };
        if self.scripts.len() == MAX_SCRIPTS {
            self.forget_scripts();
        }
        self.scripts.insert(*digest);
        self.post(OwnedArgs::new(&[b"SCRIPT", &b"LOAD"[..], text]).args().resp());
    }

    pub(crate) fn forget_scripts(&mut self) {
        self.scripts.clear();
    }

    #[inline]
    fn push(&mut self, bytes: &[u8], interim: usize, waiter: Option<Waiter>) {
        self.writer.take().into_iter().for_each(Waker::wake);
        self.output.extend(bytes);
        let end = self.written + self.output.len() as u64;
        self.unanswered.push_back(Ticket { waiter, interim, end });
    }

    pub(super) fn condemn(&mut self, why: &'static str) {
        self.doom = Some(why);
        self.writer.take().into_iter().for_each(Waker::wake);
    }

    /// The next bytes to write. `task` is woken when there are more, or the connection is to end.
    pub(super) fn unwritten(&mut self, task: &Waker) -> io::Result<Option<&[u8]>> {
        self.writer.get_or_insert_with(|| task.clone());
        match self.doom {
            Some(why) => Err(io::Error::other(why)),
            None => Ok(Some(self.output.as_slices().0).filter(|bytes| !bytes.is_empty())),
        }
    }

    pub(super) fn advance(&mut self, written: usize) {
        self.output.drain(..written);
        self.written += written as u64;
    }

    pub(super) fn note_received(&mut self, count: usize) {
        self.received += count as u64;
    }

    #[inline]
    pub(super) fn answer(&mut self, reply: &[u8]) -> io::Result<()> {
        let is_error = reply[0] == b'-';
        match self.unanswered.front_mut() {
            Some(ticket) if ticket.interim > 0 => {
                ticket.interim -= 1;
                self.spoiler = self.spoiler.take().or_else(|| is_error.then(|| reply.to_vec()));
                return Ok(());
            }
            Some(Ticket { waiter: None, .. }) if is_error => self.forget_scripts(),
            _ => {}
        }
        match self.spoiler.take().filter(|_| reply.starts_with(b"-EXECABORT")) {
            None => self.finish(Outcome::Reply(reply)),
            Some(cause) if is_refusal(&cause) => self.finish(Outcome::Reply(&cause)),
            // The client has been told `QUEUED`, so this is its one chance to learn the cause.
            Some(cause) => {
                let cause = String::from_utf8_lossy(content(&cause).unwrap_or_default());
                let mut error = Reply::default();
                error.error(aborted(&cause.into_owned().into()).as_str());
                self.finish(Outcome::Reply(&error.bytes))
            }
        }
    }

    #[inline]
    pub(super) fn finish(&mut self, outcome: Outcome<'_>) -> io::Result<()> {
        let written = self.written;
        let ticket = self.unanswered.pop_front_if(|ticket| ticket.end <= written);
        ticket.ok_or_else(|| io::Error::other("a reply came with no request"))?.deliver(outcome);
        Ok(())
    }

    /// Returns whether the node had promised to tell of anything.
    pub(super) fn abandon(self) -> bool {
        for ticket in self.unanswered {
            let is_sent = ticket.end <= self.written;
            ticket.deliver(if is_sent { Outcome::Lost } else { Outcome::Unsent });
        }
        self.is_listening
    }

    /// Counts ticks and not time, so that a stall of the proxy is not blamed on the node.
    pub(super) fn tick(&mut self, patience: Duration) {
        // This changes whenever the oldest request comes nearer to its reply. The kernel takes
        // newer requests even for a frozen node, so writing those does not count.
        let progress = self.unanswered.front().map(|it| (it.end.min(self.written), self.received));
        let is_still = std::mem::replace(&mut self.progress, progress) == progress;
        self.stillness = if is_still { self.stillness + TICK } else { Duration::ZERO };
        if progress.is_none() {
            self.output.shrink_to(KEPT_BYTES);
            if self.is_listening && self.stillness >= HEARTBEAT {
                self.stillness = Duration::ZERO;
                self.beat();
            }
        } else if self.stillness >= patience {
            self.condemn("the node was silent for longer than shard-timeout");
        } else if is_still {
            // These clients may have replies from other shards to pass on.
            for ticket in &self.unanswered {
                if let Some(Waiter::Round(mailbox, _)) = &ticket.waiter {
                    mailbox.bell.notify_one();
                }
            }
        }
    }
}

impl Ticket {
    #[inline]
    fn deliver(self, outcome: Outcome<'_>) {
        match self.waiter {
            Some(Waiter::Round(mailbox, index)) => {
                let mut round = mailbox.round.borrow_mut();
                round.record(index, outcome);
                if round.is_wave_over() {
                    mailbox.bell.notify_one();
                }
            }
            Some(Waiter::Transaction(waiter)) if !waiter.is_closed() => {
                _ = waiter.send(match outcome {
                    Outcome::Reply(reply) => Answer::Reply(reply.to_vec()),
                    Outcome::Unsent => Answer::Unsent,
                    Outcome::Lost => Answer::Lost,
                    Outcome::Failed(_) => Answer::TooLarge,
                });
            }
            _ => {}
        }
    }
}
