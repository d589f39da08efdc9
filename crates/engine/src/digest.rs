//! Digests that tell whether two nodes hold the same data, slot by slot.
//!
//! Nodes order keys, fields and members each in their own way, and may hold one value in different
//! forms. So contents are hashed, and the hashes of whatever has no order are added up. Left out is
//! what a log does not carry: when keys were used, and the times and counts of consumer groups.

use sha1_smol::Sha1;
use skerry_protocol::Slot;
use skerry_protocol::resp::encode_request;
use skerry_store::hash::HashRef;
use skerry_store::list::ListRef;
use skerry_store::set::SetRef;
use skerry_store::sorted_set::SortedSetRef;
use skerry_store::stream::{Stream, StreamId};
use skerry_store::{Kind, Record, Time};

use crate::{Dataset, Engine, RESERVED_CHANNEL, Services};

impl Engine {
    /// Has a snapshot begin at the mark of this name, or with `None`, at no mark. The caller sees
    /// to it that no other begins meanwhile.
    pub fn await_mark(&mut self, name: Option<&[u8]>) {
        self.services.awaited_mark = name.map(|name| [b"mark ", name].concat());
    }

    /// On a master: begins the awaited snapshot. Returns the record that must be next in its log.
    pub fn make_mark(&mut self) -> Vec<u8> {
        let (mut record, text) = (Vec::new(), self.services.awaited_mark.clone());
        let text = text.expect("a mark is awaited");
        encode_request(&mut record, &[b"PUBLISH", RESERVED_CHANNEL, &text]);
        self.services.reach_mark(&mut self.db, &text);
        record
    }

    pub fn awaits_mark(&self) -> bool {
        self.services.awaited_mark.is_some()
    }
}

impl Services {
    pub(crate) fn reach_mark(&mut self, db: &mut Dataset, text: &[u8]) {
        if self.awaited_mark.take_if(|awaited| awaited == text).is_some() {
            db.keyspace.begin_snapshot();
        }
    }
}

/// For each slot, the number of its keys and the sum of their hashes.
pub struct Digests(Vec<[u64; 2]>);

impl Default for Digests {
    fn default() -> Digests {
        Digests(vec![[0; 2]; Slot::COUNT])
    }
}

impl Digests {
    pub fn add(&mut self, db: usize, record: Record<'_>) {
        let [keys, sum] = &mut self.0[Slot::of(record.key()).index()];
        (*keys, *sum) = (*keys + 1, sum.wrapping_add(hash_of(db, record)));
    }

    /// Sixteen bytes for each slot: its two numbers, little-endian.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.iter().flatten().flat_map(|number| number.to_le_bytes()).collect()
    }
}

fn hash_of(db: usize, record: Record<'_>) -> u64 {
    let (mut hash, mut unordered, body) = (Hasher::default(), 0_u64, record.body());
    let mut add = |words: &[&[u8]]| {
        unordered = unordered.wrapping_add(Hasher::default().words(words).finish());
    };
    let (kind, db) = (record.kind(), (db as u64).to_le_bytes());
    hash.words(&[&db, record.key(), kind.name().as_bytes(), &deadline(record.deadline())]);
    match kind {
        Kind::String => _ = hash.words(&[body.bytes()]),
        Kind::List => ListRef::new(body).iter().for_each(|it| _ = hash.words(&[it])),
        Kind::Set => SetRef::new(body).for_each(|member| add(&[member])),
        // Adding zero turns -0 into 0, which one form keeps apart and another does not.
        Kind::SortedSet => SortedSetRef::new(body)
            .for_each(|member, score| add(&[member, &(score + 0.0).to_le_bytes()])),
        Kind::Hash => {
            HashRef::new(body).for_each(|it| add(&[it.field, it.value, &deadline(it.deadline)]));
        }
        Kind::Stream => hash.stream(Stream::of(body)),
        Kind::Bloom => _ = hash.words(&[&skerry_rdb::dump(kind, body)]),
    }
    hash.words(&[&unordered.to_le_bytes()]).finish()
}

fn deadline(time: Option<Time>) -> [u8; 8] {
    time.unwrap_or(Time::NEVER).0.to_le_bytes()
}

#[derive(Default)]
struct Hasher(Sha1);

impl Hasher {
    fn words(&mut self, words: &[&[u8]]) -> &mut Hasher {
        for word in words {
            self.0.update(&(word.len() as u64).to_le_bytes());
            self.0.update(word);
        }
        self
    }

    fn id(&mut self, id: StreamId) -> &mut Hasher {
        self.words(&[&id.ms.to_le_bytes(), &id.seq.to_le_bytes()])
    }

    fn stream(&mut self, Stream { entries, groups }: &Stream) {
        self.id(entries.history.last_id);
        for entry in entries.up_from(StreamId::ZERO) {
            self.id(entry.id);
            entry.fields().for_each(|(name, value)| _ = self.words(&[name, value]));
        }
        for (name, group) in groups {
            self.words(&[name]).id(group.position.last_delivered);
            for (id, pending) in group.pending().iter() {
                self.id(id).words(&[group.consumer(pending.owner).name()]);
            }
        }
    }

    fn finish(&self) -> u64 {
        u64::from_le_bytes(*self.0.digest().bytes().first_chunk().expect("it has twenty bytes"))
    }
}
