//! The intents and decisions in a shard's log, and how those that a proxy has left are settled.
//!
//! A record is a message on the reserved channel, whose text is itself a request. A snapshot has
//! the texts of the open ones, end to end.
//!
//! ```text
//! intent ID VERSION DECIDER TIME SLOTS WORK
//! decision ID VERSION PARTICIPANT...
//! end ID
//! ```

use std::collections::{BTreeMap, BTreeSet};

use skerry_protocol::Version;
use skerry_protocol::resp::{Args, Protocol, Requests, encode_request};
use skerry_store::{Layout, Time};

use super::locks::Lock;
use super::order::{read_slots, write_slots};
use super::work::Work;
use super::{Across, Claim, Envelope, Mode, Order, Response, TxId};
use crate::{ClientId, Engine, Outcome};

/// How long a proxy that has lost its connection has to come back for an intent. If the shards
/// finish it first, its client gets no replies.
const INTENT_GRACE_MILLIS: i64 = 250;
/// The same for a decision, which holds nobody up.
const DECISION_GRACE_MILLIS: i64 = 2000;

#[derive(Default)]
pub(super) struct Ledger(BTreeMap<TxId, Entry>);

struct Entry {
    record: Record,
    keeper: Keeper,
}

/// Who sees a record to its end.
#[derive(Clone, Copy)]
enum Keeper {
    Proxy(ClientId),
    /// Since this time.
    Shard(Time),
}

pub(super) enum Record {
    /// Its lock tells the rest.
    Intent {
        version: Version,
        decider: String,
        work: Vec<u8>,
    },
    Decision {
        version: Version,
        participants: Vec<String>,
    },
}

/// A transaction that this shard cannot settle without others.
#[derive(Clone, Debug)]
pub struct Doubt {
    id: TxId,
    shard: String,
    is_decided: bool,
    /// Those who are to be asked.
    pub others: Vec<String>,
    /// One that a topology as new as this lacks has been removed, and had nothing left to tell.
    pub version: Version,
}

impl Doubt {
    pub fn question(&self, shard: &str) -> Vec<u8> {
        let order = if self.is_decided { Order::Finish } else { Order::Outcome };
        order.request(Envelope { id: self.id, shard, protocol: Protocol::Resp2 })
    }

    /// What this shard's master is to be sent, if the others' answers settle it. That of a shard
    /// which has been removed is [`Response::Unknown`].
    pub fn conclusion(&self, answers: &[Response<'_>]) -> Option<Vec<u8>> {
        let has_finished =
            |it: &Response<'_>| matches!(it, Response::Replies(_) | Response::Unknown);
        let order = match answers {
            _ if answers.len() < self.others.len() => return None,
            _ if self.is_decided => answers.iter().all(has_finished).then_some(Order::Forget)?,
            [Response::Done] => Order::Finish,
            [Response::Unknown] => Order::Abort,
            _ => return None,
        };
        Some(order.request(Envelope { id: self.id, shard: &self.shard, protocol: Protocol::Resp2 }))
    }
}

impl Ledger {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn of(&self, id: TxId) -> Option<&Record> {
        self.0.get(&id).map(|entry| &entry.record)
    }

    pub(super) fn owners(&self) -> impl Iterator<Item = ClientId> {
        self.0.values().filter_map(|entry| match entry.keeper {
            Keeper::Proxy(owner) => Some(owner),
            Keeper::Shard(_) => None,
        })
    }

    pub(super) fn orphan(&mut self, id: TxId, now: Time) {
        if let Some(Entry { keeper: keeper @ Keeper::Proxy(_), .. }) = self.0.get_mut(&id) {
            *keeper = Keeper::Shard(now);
        }
    }

    pub(super) fn orphan_those_of(&mut self, is_gone: impl Fn(ClientId) -> bool, now: Time) {
        for Entry { keeper, .. } in self.0.values_mut() {
            if matches!(*keeper, Keeper::Proxy(owner) if is_gone(owner)) {
                *keeper = Keeper::Shard(now);
            }
        }
    }

    pub(super) fn restart_grace(&mut self, now: Time) {
        self.0.values_mut().for_each(|entry| entry.keeper = Keeper::Shard(now));
    }

    pub(super) fn doubts(&self, shard: &str, now: Time) -> Vec<Doubt> {
        let doubt = |(&id, Entry { record, keeper }): (&TxId, &Entry)| {
            let Keeper::Shard(since) = keeper else { return None };
            let (is_decided, grace, version, others) = match record {
                Record::Intent { version, decider, .. } => {
                    (false, INTENT_GRACE_MILLIS, *version, std::slice::from_ref(decider))
                }
                Record::Decision { version, participants } => {
                    (true, DECISION_GRACE_MILLIS, *version, &participants[..])
                }
            };
            // A clock that has been set back does not prolong it.
            let is_due = !(since.0..since.0 + grace).contains(&now.0);
            is_due.then(|| Doubt {
                id,
                shard: shard.into(),
                is_decided,
                others: others.into(),
                version,
            })
        };
        self.0.iter().filter_map(doubt).collect()
    }
}

impl Across {
    /// Returns the text of the record. An intent must have its lock.
    pub(super) fn open(&mut self, id: TxId, record: Record, owner: ClientId) -> Vec<u8> {
        let mut text = Vec::new();
        self.write(id, &record, &mut text);
        self.ledger.0.insert(id, Entry { record, keeper: Keeper::Proxy(owner) });
        text
    }

    /// Ends a transaction's record and its lock, and returns them.
    pub(super) fn close(&mut self, id: TxId) -> Option<(Record, Option<Lock>)> {
        Some((self.ledger.0.remove(&id)?.record, self.locks.take(id)))
    }

    fn write(&self, id: TxId, record: &Record, out: &mut Vec<u8>) {
        let ([mut first, mut second], name) = ([itoa::Buffer::new(); 2], id.to_bytes());
        match record {
            Record::Intent { version, decider, work } => {
                let Lock { claim, since, .. } = self.locks.of(id).expect("an intent has a lock");
                let (version, time) = (first.format(version.0), second.format(since.0));
                let [version, decider, time] = [version, decider, time].map(str::as_bytes);
                let slots = write_slots(claim.slots());
                encode_request(out, &[b"intent", &name[..], version, decider, time, &slots, work]);
            }
            Record::Decision { version, participants } => {
                let mut words = vec![b"decision", &name[..], first.format(version.0).as_bytes()];
                words.extend(participants.iter().map(String::as_bytes));
                encode_request(out, &words);
            }
        }
    }

    /// Acts on the texts of records. `None` if one is malformed.
    pub(crate) fn heed(&mut self, texts: &[u8]) -> Option<()> {
        Requests::of(texts.to_vec()).ok()?.iter().try_for_each(|text| self.heed_one(text))
    }

    fn heed_one(&mut self, words: Args<'_>) -> Option<()> {
        let (id, text) = (TxId::read(words.get(1)?)?, |at| str::from_utf8(words.get(at)?).ok());
        let version = || text(2)?.parse().ok().map(Version);
        self.close(id);
        let record = match &words[0] {
            b"intent" => {
                let (decider, work) = (text(3)?.to_owned(), words.get(6)?.to_vec());
                let (version, since) = (version()?, Time(text(4)?.parse().ok()?));
                let claim = Claim::new(Mode::Write, read_slots(&words[5]));
                self.locks.grant(id, Lock { claim, owner: None, since });
                Record::Intent { version, decider, work }
            }
            b"decision" => {
                let names = (3..words.len()).map(|at| text(at).map(str::to_owned));
                Record::Decision {
                    version: version()?,
                    participants: names.collect::<Option<_>>()?,
                }
            }
            b"end" => return Some(()),
            _ => return None,
        };
        self.ledger.0.insert(id, Entry { record, keeper: Keeper::Shard(Time::default()) });
        Some(())
    }
}

pub(super) fn end_of(id: TxId) -> Vec<u8> {
    let mut text = Vec::new();
    encode_request(&mut text, &[b"end", &id.to_bytes()[..]]);
    text
}

/// `None` unless each intent has its slots to itself, and work that can run.
fn check_intents(texts: &[u8]) -> Option<()> {
    let (records, mut locked) = (Requests::of(texts.to_vec()).ok()?, BTreeSet::new());
    records.iter().filter(|words| &words[0] == b"intent").try_for_each(|words| {
        read_slots(words.get(5)?).all(|slot| locked.insert(slot)).then_some(())?;
        Work::read(words.get(6)?, Layout::BySlot, |it| it.command.flags).map(drop)
    })
}

impl Engine {
    /// The open records, for a snapshot.
    pub fn ledger(&self) -> Vec<u8> {
        let (across, mut texts) = (&self.services.across, Vec::new());
        across.ledger.0.iter().for_each(|(&id, entry)| across.write(id, &entry.record, &mut texts));
        texts
    }

    /// Takes over those of a snapshot.
    pub fn replace_ledger(&mut self, texts: &[u8]) -> Outcome {
        let across = &mut self.services.across;
        Vec::from_iter(across.ledger.0.keys().copied())
            .into_iter()
            .for_each(|id| _ = across.close(id));
        if self.services.is_of_a_shard(&self.db) {
            let heeded = check_intents(texts).and_then(|()| self.services.across.heed(texts));
            heeded.ok_or("its open transactions are damaged")?;
        }
        Ok(())
    }
}
