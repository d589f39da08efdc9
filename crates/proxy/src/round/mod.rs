//! A run of one client's requests, from their first sending until each has its reply.
//!
//! A round goes out in waves. Every request of a wave has an outcome before the next wave leaves,
//! so the decision to send a request again is made knowing what became of those behind it. Three
//! rules then keep a client's commands on one key in order, whichever node ends up running them:
//!
//! 1. A write does not join a round in which its key is read. So any read can be sent again
//!    without seeing its own future.
//! 2. When a request is sent again, so are the later reads of its slot.
//! 3. A refused write is not sent again if a later write to its slot may have run. It fails.
//!
//! A write that may have run is never sent again. The price of rule 1 is a round trip each time
//! that a pipeline reads a key and then writes it.

use std::ops::Range;

use ahash::AHashSet;
use skerry_engine::is_refusal;
use skerry_protocol::Slot;
use skerry_protocol::command::Command;
use skerry_protocol::resp::{Args, Reply};

pub(crate) const MAX_REQUESTS: usize = 256;
/// A round that has this many bytes of requests takes no more.
const MAX_REQUEST_BYTES: usize = 1 << 20;
/// Past this many bytes of replies, a read's reply is dropped, to be fetched by a later wave.
const MAX_READ_BYTES: usize = 4 << 20;

pub(crate) struct Round {
    requests: Vec<Request>,
    request_bytes: usize,
    /// Hashes of the keys that the round reads. A collision only ends the round early.
    read_keys: AHashSet<u64>,
    reads_any_key: bool,
    /// The requests before this one have had their replies put in `ready`.
    finished: usize,
    in_flight: usize,
    wave: Wave,
    /// Replies that are final and in order.
    ready: Reply,
    /// Replies that came before their turn.
    parked: Vec<u8>,
    reply_limit: usize,
}

struct Request {
    /// `None` if it may touch any.
    slot: Option<Slot>,
    writes: bool,
    state: State,
}

enum State {
    Waiting,
    Sent,
    /// It had no effect and no reply. Lasts until the end of the wave.
    SetBack,
    /// Its reply lies here in `parked`.
    Parked(Range<usize>),
    Failed(Failure),
    Finished,
}

/// What became of one sending of a request.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Outcome<'a> {
    Reply(&'a [u8]),
    /// Not all of it left the proxy.
    Unsent,
    /// It was sent, and the connection ended before its reply.
    Lost,
    Failed(Failure),
}

/// An error that the proxy gives in place of a node's reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Failure {
    #[error("CLUSTERDOWN The shard was unavailable for too long, and the command had no effect")]
    TimedOut,
    #[error("TRYAGAIN The write was not run, because a later write to its slot overtook it")]
    Overtaken,
    /// Clients repeat a command after either code above, so this must not use them.
    #[error("ERR outcome unknown: the shard did not answer, and the write may or may not have run")]
    OutcomeUnknown,
    #[error("ERR the command ran, but its reply does not fit in client-reply-buffer-limit")]
    ReplyTooLarge,
    #[error("ERR the write is committed on all its shards, but its reply was lost")]
    ReplyLost,
}

impl Failure {
    pub(crate) const ALL: [Failure; 5] = [
        Failure::TimedOut,
        Failure::Overtaken,
        Failure::OutcomeUnknown,
        Failure::ReplyTooLarge,
        Failure::ReplyLost,
    ];

    /// As metrics have it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Failure::TimedOut => "timed-out",
            Failure::Overtaken => "overtaken",
            Failure::OutcomeUnknown => "outcome-unknown",
            Failure::ReplyTooLarge => "reply-too-large",
            Failure::ReplyLost => "reply-lost",
        }
    }
}

/// How a wave went.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Wave {
    pub(crate) requests: usize,
    pub(crate) reply_bytes: usize,
    /// A shard was unavailable, and some request waits to be sent to it again.
    pub(crate) set_back: bool,
    /// How many do.
    pub(crate) retries: u16,
    /// How many requests were answered with each of [`Failure::ALL`].
    pub(crate) failures: [u16; Failure::ALL.len()],
}

impl Round {
    pub(crate) fn new(reply_limit: usize) -> Round {
        Round {
            requests: Vec::new(),
            request_bytes: 0,
            read_keys: AHashSet::new(),
            reads_any_key: false,
            finished: 0,
            in_flight: 0,
            wave: Wave::default(),
            ready: Reply::default(),
            parked: Vec::new(),
            reply_limit,
        }
    }

    /// Adds a request, unless it has to wait for the next round. An empty round takes any.
    #[inline]
    pub(crate) fn admit(&mut self, command: &Command, args: Args<'_>, slot: Option<Slot>) -> bool {
        if self.requests.len() == MAX_REQUESTS || self.request_bytes >= MAX_REQUEST_BYTES {
            return false;
        }
        let writes = command.may_write();
        // What has no one slot may read keys that it does not name.
        if writes && self.reads_any_key {
            return false;
        }
        self.reads_any_key |= !writes && slot.is_none();
        let hasher = self.read_keys.hasher().clone();
        let mut keys = command.key_positions(args).map(|key| hasher.hash_one(&args[key]));
        if !writes {
            self.read_keys.extend(keys);
        } else if !self.read_keys.is_empty() && keys.any(|key| self.read_keys.contains(&key)) {
            return false;
        }
        self.push(slot, writes, args.resp().len());
        true
    }

    /// Adds a request of `len` bytes that has no key in common with the others.
    #[inline]
    pub(crate) fn push(&mut self, slot: Option<Slot>, writes: bool, len: usize) {
        self.requests.push(Request { slot, writes, state: State::Waiting });
        self.request_bytes += len;
    }

    pub(crate) fn len(&self) -> usize {
        self.requests.len()
    }

    pub(crate) fn mean_request_len(&self) -> usize {
        self.request_bytes / self.len()
    }

    /// Offers `send` the index and slot of the oldest `most` requests that are waiting. Each one
    /// that it takes must later be given to [`Round::record`].
    pub(crate) fn start_wave(
        &mut self,
        most: usize,
        mut send: impl FnMut(usize, Option<Slot>) -> Result<(), Outcome<'static>>,
    ) {
        assert_eq!(self.in_flight, 0, "a wave started before the last had ended");
        self.wave = Wave::default();
        for index in self.finished..self.len() {
            if self.wave.requests == most {
                break;
            }
            let request = &mut self.requests[index];
            if let State::Waiting = request.state {
                request.state = State::Sent;
                self.wave.requests += 1;
                self.in_flight += 1;
                if let Err(outcome) = send(index, request.slot) {
                    self.record(index, outcome);
                }
            }
        }
    }

    #[inline]
    pub(crate) fn record(&mut self, index: usize, outcome: Outcome<'_>) {
        let Request { writes, state: State::Sent, .. } = self.requests[index] else {
            panic!("an outcome for a request that is not in flight");
        };
        self.in_flight -= 1;
        self.requests[index].state = match outcome {
            Outcome::Reply(reply) if is_refusal(reply) => State::SetBack,
            Outcome::Reply(reply) => self.keep(index, reply),
            Outcome::Lost if writes => State::Failed(Failure::OutcomeUnknown),
            Outcome::Lost | Outcome::Unsent => State::SetBack,
            Outcome::Failed(failure) => State::Failed(failure),
        };
        self.finish_in_order();
    }

    pub(crate) fn is_wave_over(&self) -> bool {
        self.in_flight == 0
    }

    /// Whether this wave found some shard unavailable.
    pub(crate) fn is_set_back(&self) -> bool {
        self.requests[self.finished..].iter().any(|request| matches!(request.state, State::SetBack))
    }

    /// Decides which requests are to be sent again. None that was set back is, if `out_of_time`.
    pub(crate) fn end_wave(&mut self, out_of_time: bool) -> Wave {
        assert_eq!(self.in_flight, 0, "a wave ended with requests in flight");
        let tried = |request: &Request| !matches!(request.state, State::Waiting);
        let end = self.requests.iter().rposition(tried).map_or(0, |last| last + 1);
        for index in self.finished..end {
            let (request, later) =
                self.requests[index..end].split_first_mut().expect("index < end");
            let slot = request.slot;
            if let State::SetBack = request.state {
                let overtakes = |other: &Request| other.touches(slot) && other.may_have_written();
                request.state = if request.writes && later.iter().any(overtakes) {
                    State::Failed(Failure::Overtaken)
                } else if out_of_time {
                    State::Failed(Failure::TimedOut)
                } else {
                    self.wave.set_back = true;
                    self.wave.retries += 1;
                    State::Waiting
                };
            }
            if let State::Waiting = request.state {
                for other in later.iter_mut().filter(|other| !other.writes && other.touches(slot)) {
                    if let State::Parked(_) = other.state {
                        other.state = State::Waiting;
                    }
                }
            }
        }
        self.finish_in_order();
        self.wave
    }

    /// Moves the replies that are final to the end of `output`.
    #[inline]
    pub(crate) fn take_ready(&mut self, output: &mut Vec<u8>) {
        if output.is_empty() {
            std::mem::swap(&mut self.ready.bytes, output);
        } else {
            output.append(&mut self.ready.bytes);
        }
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.finished == self.len()
    }

    /// Makes a finished round empty.
    pub(crate) fn clear(&mut self) {
        self.requests.clear();
        self.request_bytes = 0;
        self.read_keys.clear();
        self.reads_any_key = false;
        self.finished = 0;
        self.parked.clear();
    }

    /// Gives back what each buffer of an empty round has beyond `bytes`.
    pub(crate) fn shrink_to(&mut self, bytes: usize) {
        self.ready.bytes.shrink_to(bytes);
        self.parked.shrink_to(bytes);
        if self.read_keys.capacity() > bytes / size_of::<u64>() {
            self.read_keys.shrink_to_fit();
        }
    }

    /// Stores a reply if there is room for it, and returns its request's new state.
    #[inline]
    fn keep(&mut self, index: usize, reply: &[u8]) -> State {
        self.wave.reply_bytes += reply.len();
        let in_turn = index == self.finished;
        let held = self.ready.bytes.len() + self.parked.len() + reply.len();
        let writes = self.requests[index].writes;
        let has_room = if writes {
            held <= self.reply_limit
        } else {
            // The first reply of a wave is always kept, so that every wave makes progress.
            held <= MAX_READ_BYTES.min(self.reply_limit) || (in_turn && self.ready.bytes.is_empty())
        };
        if reply.len() > self.reply_limit || (writes && !has_room) {
            State::Failed(Failure::ReplyTooLarge)
        } else if !has_room {
            State::Waiting
        } else if in_turn {
            self.ready.bytes.extend_from_slice(reply);
            self.finished += 1;
            State::Finished
        } else {
            self.parked.extend_from_slice(reply);
            State::Parked(self.parked.len() - reply.len()..self.parked.len())
        }
    }

    #[inline]
    fn finish_in_order(&mut self) {
        while let Some(request) = self.requests.get_mut(self.finished) {
            match &request.state {
                State::Parked(at) => self.ready.bytes.extend_from_slice(&self.parked[at.clone()]),
                State::Failed(failure) => {
                    self.wave.failures[*failure as usize] += 1;
                    self.ready.error(failure.to_string());
                }
                _ => return,
            }
            request.state = State::Finished;
            self.finished += 1;
        }
    }
}

impl Request {
    fn touches(&self, slot: Option<Slot>) -> bool {
        self.slot.zip(slot).is_none_or(|(own, other)| own == other)
    }

    fn may_have_written(&self) -> bool {
        use Failure::{OutcomeUnknown, ReplyTooLarge};

        self.writes
            && matches!(
                self.state,
                State::Parked(_) | State::Failed(OutcomeUnknown | ReplyTooLarge)
            )
    }
}

#[cfg(test)]
mod tests;
