//! What is said to a shard about a transaction, and what it answers.

use skerry_protocol::command::AcrossCommand;
use skerry_protocol::resp::{Args, Protocol, Reply, encode_request};
use skerry_protocol::{Slot, Version};

use super::{Claim, Mode};
use crate::is_refusal;

/// Names one attempt at a transaction, and is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TxId(pub u128);

/// What every order begins with.
#[derive(Clone, Copy, Debug)]
pub struct Envelope<'a> {
    pub id: TxId,
    /// An address may have passed to another shard, whose ignorance is no answer.
    pub shard: &'a str,
    /// That of the replies to the work.
    pub protocol: Protocol,
}

/// `work` is requests, end to end. Those after a `MULTI`, until an `EXEC`, are effects, and are
/// applied as a replica would. `version` is that of a topology which has the named shards.
#[derive(Clone, Debug)]
pub enum Order<'a> {
    /// Checks the sender's watches too. Answered with the lock's time, and then a reply for each of
    /// the [needs](super::Need), whose values may take `limit` bytes.
    Lock {
        claim: Claim,
        patience: Patience,
        needs: &'a [u8],
        limit: usize,
    },
    /// A lock and a commit in one. With `may_block`, the work is one request and no transaction.
    Run {
        claim: Claim,
        work: &'a [u8],
        may_block: bool,
    },
    Prepare {
        work: &'a [u8],
        version: Version,
        decider: &'a str,
    },
    /// With no participants there is no decision to keep.
    Commit {
        work: &'a [u8],
        version: Version,
        participants: Vec<&'a str>,
    },
    Finish,
    /// Only for a transaction that is known not to have been committed.
    Abort,
    /// Safe at any time.
    Release,
    Outcome,
    Forget,
}

/// What is to happen if some of a claim's slots are locked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    Wait,
    Try,
    /// The same as `Try`, for a transaction that has other slots here already.
    More,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response<'a> {
    /// An array of replies.
    Replies(&'a [u8]),
    Done,
    /// The transaction has left no such record here.
    Unknown,
    /// It waits for the lock. The same order is to be sent again when that has been granted.
    Queued,
    Taken,
    /// A watched key has changed.
    Touched,
    /// A script has reached for something that is not here, or has too much to announce. All its
    /// work has been undone.
    Strayed,
    TooLarge,
    /// Nothing was done, and another node or another time may do better.
    Refused,
    /// An error reply. Nothing was done.
    Failed(&'a [u8]),
}

/// About what a request takes besides its long arguments.
const HEADERS: usize = 160;
const MODES: [(Mode, &[u8]); 2] = [(Mode::Read, b"READ"), (Mode::Write, b"WRITE")];
const PATIENCES: [(Patience, &[u8]); 3] =
    [(Patience::Wait, b"WAIT"), (Patience::Try, b"TRY"), (Patience::More, b"MORE")];
const STATUSES: [(Response<'static>, &[u8]); 7] = [
    (Response::Done, b"+OK\r\n"),
    (Response::Unknown, b"+UNKNOWN\r\n"),
    (Response::Queued, b"+QUEUED\r\n"),
    (Response::Taken, b"+TAKEN\r\n"),
    (Response::Touched, b"+TOUCHED\r\n"),
    (Response::Strayed, b"+STRAYED\r\n"),
    (Response::TooLarge, b"+TOOLARGE\r\n"),
];

impl TxId {
    pub(crate) fn to_bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }

    pub(crate) fn read(bytes: &[u8]) -> Option<TxId> {
        Some(TxId(u128::from_be_bytes(bytes.try_into().ok()?)))
    }
}

impl<'a> Order<'a> {
    pub fn request(&self, Envelope { id, shard, protocol }: Envelope<'_>) -> Vec<u8> {
        let encode = |name: &str, rest: &[&[u8]]| {
            let (id, protocol, mut out) = (id.to_bytes(), [b'0' + protocol as u8], Vec::new());
            out.reserve(HEADERS + rest.iter().map(|word| word.len()).sum::<usize>());
            let head = [name.as_bytes(), &id, shard.as_bytes(), &protocol];
            encode_request(&mut out, &[&head, rest].concat());
            out
        };
        let mut digits = itoa::Buffer::new();
        match self {
            Order::Lock { claim, patience, needs, limit } => {
                let (mode, slots) = (word(&MODES, claim.mode), write_slots(claim.slots()));
                let (patience, limit) = (word(&PATIENCES, *patience), digits.format(*limit));
                encode("SKERRY.LOCK", &[mode, &slots, patience, needs, limit.as_bytes()])
            }
            Order::Run { claim, work, may_block } => {
                let (mode, slots) = (word(&MODES, claim.mode), write_slots(claim.slots()));
                encode("SKERRY.RUN", &[mode, &slots, work, &[b'0' + u8::from(*may_block)]])
            }
            Order::Prepare { work, version, decider } => {
                let version = digits.format(version.0).as_bytes();
                encode("SKERRY.PREPARE", &[work, version, decider.as_bytes()])
            }
            Order::Commit { work, version, participants } => {
                let mut rest = vec![*work, digits.format(version.0).as_bytes()];
                rest.extend(participants.iter().map(|name| name.as_bytes()));
                encode("SKERRY.COMMIT", &rest)
            }
            Order::Finish => encode("SKERRY.FINISH", &[]),
            Order::Abort => encode("SKERRY.ABORT", &[]),
            Order::Release => encode("SKERRY.RELEASE", &[]),
            Order::Outcome => encode("SKERRY.OUTCOME", &[]),
            Order::Forget => encode("SKERRY.FORGET", &[]),
        }
    }

    pub(super) fn read(command: AcrossCommand, args: Args<'a>) -> Option<(Envelope<'a>, Self)> {
        let text = |at| str::from_utf8(args.at(at)).ok();
        let claim = || Some(Claim::new(meaning(&MODES, &args[4])?, read_slots(&args[5])));
        let version = || text(5)?.parse().ok().map(Version);
        let order = match command {
            AcrossCommand::Lock => Order::Lock {
                claim: claim()?,
                patience: meaning(&PATIENCES, &args[6])?,
                needs: args.at(7),
                limit: text(8)?.parse().ok()?,
            },
            AcrossCommand::Run => {
                Order::Run { claim: claim()?, work: args.at(6), may_block: &args[7] == b"1" }
            }
            AcrossCommand::Prepare => {
                Order::Prepare { work: args.at(4), version: version()?, decider: text(6)? }
            }
            AcrossCommand::Commit => Order::Commit {
                work: args.at(4),
                version: version()?,
                participants: (6..args.len()).map(text).collect::<Option<_>>()?,
            },
            AcrossCommand::Finish => Order::Finish,
            AcrossCommand::Abort => Order::Abort,
            AcrossCommand::Release => Order::Release,
            AcrossCommand::Outcome => Order::Outcome,
            AcrossCommand::Forget => Order::Forget,
        };
        let protocol = if &args[3] == b"3" { Protocol::Resp3 } else { Protocol::Resp2 };
        Some((Envelope { id: TxId::read(&args[1])?, shard: text(2)?, protocol }, order))
    }
}

impl<'a> Response<'a> {
    pub fn read(reply: &'a [u8]) -> Response<'a> {
        match reply.first() {
            Some(b'*') => Response::Replies(reply),
            _ if is_refusal(reply) => Response::Refused,
            _ => meaning(&STATUSES, reply).unwrap_or(Response::Failed(reply)),
        }
    }

    /// It must be one of those that are a status.
    pub(super) fn write(self, reply: &mut Reply) {
        reply.bytes.extend_from_slice(word(&STATUSES, self));
    }
}

fn word<T: PartialEq>(table: &[(T, &'static [u8])], meaning: T) -> &'static [u8] {
    table.iter().find(|(it, _)| *it == meaning).expect("the table has them all").1
}

fn meaning<T: Copy>(table: &[(T, &[u8])], word: &[u8]) -> Option<T> {
    table.iter().find(|(_, it)| *it == word).map(|&(meaning, _)| meaning)
}

/// Two bytes each.
pub(super) fn write_slots(slots: &[Slot]) -> Vec<u8> {
    slots.iter().flat_map(|slot| (slot.index() as u16).to_be_bytes()).collect()
}

pub(super) fn read_slots(bytes: &[u8]) -> impl Iterator<Item = Slot> {
    bytes.as_chunks().0.iter().map(|&pair| Slot::wrapping(u16::from_be_bytes(pair)))
}
