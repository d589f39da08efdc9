//! What a scratch engine needs of a shard, and how the shard supplies it.
//!
//! A pop, a move, or a command that only overwrites a key does not need its value. It is given a
//! *stand-in*: a small value of which it can see nothing that would differ from the real one.

use skerry_protocol::command::{
    Command, CommandId, KeyAccess, ListCommand, SetCommand, SortedSetCommand,
};
use skerry_protocol::resp::{Args, Reply, Requests, content, encode_request};
use skerry_protocol::{Slot, glob};
use skerry_store::list::{End, ListMut, ListRef};
use skerry_store::set::{SetMut, SetRef};
use skerry_store::sorted_set::{self, SortedSetRef};
use skerry_store::stream::{Group, Stream};
use skerry_store::{Body, Kind, Object, Packing, Record};

use crate::parse::count;
use crate::{Context, Engine, Outcome};

/// What a key and an element count for against the limit, besides their bytes.
const KEY_OVERHEAD: usize = 64;
const ELEMENT_OVERHEAD: usize = 8;
/// A stand-in with more elements than this is treated with the care of a whole value.
const FEW_ELEMENTS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// The settings that decide what a command does to a value. It must come before any key.
    Limits,
    /// Answered with the key's name, deadline and payload, or with nothing.
    Key(Vec<u8>, Extent),
    /// The same for every key that matches a pattern.
    Matching(Vec<u8>),
    /// The code of the library that has this function.
    Function(Vec<u8>),
    /// How many would receive a message.
    Audience { is_sharded: bool, channel: Vec<u8> },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    Part(Part),
    Whole,
}

/// What a stand-in must have, besides the kind and the deadline.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    /// So many elements from each end of a list or a sorted set.
    head: usize,
    tail: usize,
    /// Those of these that a set has.
    members: Vec<Vec<u8>>,
}

impl Extent {
    pub fn is_small(&self) -> bool {
        matches!(self, Extent::Part(part) if part.head.saturating_add(part.tail) <= FEW_ELEMENTS)
    }

    /// Makes it serve another command as well.
    pub fn widen(&mut self, other: Extent) {
        match (&mut *self, other) {
            (Extent::Part(part), Extent::Part(mut other)) => {
                part.head = part.head.saturating_add(other.head);
                part.tail = part.tail.saturating_add(other.tail);
                part.members.append(&mut other.members);
            }
            _ => *self = Extent::Whole,
        }
    }
}

/// Each key of a request, and how much of it the request needs.
pub fn extents<'a>(
    command: &'static Command,
    args: Args<'a>,
) -> impl Iterator<Item = (&'a [u8], Extent)> {
    use ListCommand::*;
    use SortedSetCommand::{BZMPop, BZPopMax, BZPopMin, ZMPop};

    let from = |end: &[u8], count| {
        let is_head = end.eq_ignore_ascii_case(b"left") || end.eq_ignore_ascii_case(b"min");
        let (head, tail) = if is_head { (count, 0) } else { (0, count) };
        Part { head, tail, members: Vec::new() }
    };
    command.keys.iter().flat_map(move |spec| {
        let (access, positions) = (command.key_access(spec, args), spec.search.positions(args));
        let option = |nth| args.get(positions.clone().next_back()? + nth);
        let part = match command.id {
            CommandId::List(LMove | BLMove | RPopLPush | BRPopLPush)
                if access.contains(KeyAccess::INSERT) =>
            {
                Some(Part::default())
            }
            CommandId::List(LMove | BLMove) => Some(from(&args[3], 1)),
            CommandId::List(BLPop) | CommandId::SortedSet(BZPopMin) => Some(from(b"left", 1)),
            CommandId::List(BRPop | RPopLPush | BRPopLPush) | CommandId::SortedSet(BZPopMax) => {
                Some(from(b"right", 1))
            }
            CommandId::List(LMPop | BLMPop) | CommandId::SortedSet(ZMPop | BZMPop) => {
                let count = option(3).and_then(|digits| count(digits).ok()).unwrap_or(1);
                Some(from(option(1).unwrap_or_default(), count))
            }
            CommandId::Set(SetCommand::SMove) => {
                Some(Part { members: vec![args[3].to_vec()], ..Part::default() })
            }
            _ => access.intersects(KeyAccess::OW | KeyAccess::RM).then(Part::default),
        };
        let extent = part.map_or(Extent::Whole, Extent::Part);
        positions.map(move |at| (args.at(at), extent.clone()))
    })
}

impl Need {
    /// That of the shard which can supply it, unless any can, or it takes them all.
    pub fn slot(&self) -> Option<Slot> {
        match self {
            Need::Key(name, _) | Need::Audience { is_sharded: true, channel: name } => {
                Some(Slot::of(name))
            }
            _ => None,
        }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Need::Limits => encode_request(out, &["limits", ""]),
            Need::Key(key, Extent::Whole) => encode_request(out, &[b"whole", &key[..]]),
            Need::Key(key, Extent::Part(Part { head, tail, members })) => {
                // A count is read as a signed number.
                let [head, tail] = [head, tail].map(|it| (*it).min(i64::MAX as usize).to_string());
                let mut words = vec![b"part", &key[..], head.as_bytes(), tail.as_bytes()];
                words.extend(members.iter().map(Vec::as_slice));
                encode_request(out, &words);
            }
            Need::Matching(pattern) => encode_request(out, &[b"matching", &pattern[..]]),
            Need::Function(name) => encode_request(out, &[b"function", &name[..]]),
            Need::Audience { is_sharded, channel } => {
                encode_request(
                    out,
                    &[if *is_sharded { &b"shard"[..] } else { b"channel" }, channel],
                );
            }
        }
    }

    fn read(words: Args<'_>) -> Option<Need> {
        let name = words.get(1)?.to_vec();
        Some(match &words[0] {
            b"limits" => Need::Limits,
            b"whole" => Need::Key(name, Extent::Whole),
            b"part" => {
                let (head, tail) = (count(words.get(2)?).ok()?, count(words.get(3)?).ok()?);
                let members = words.from(4).map(<[u8]>::to_vec).collect();
                Need::Key(name, Extent::Part(Part { head, tail, members }))
            }
            b"matching" => Need::Matching(name),
            b"function" => Need::Function(name),
            kind @ (b"shard" | b"channel") => {
                Need::Audience { is_sharded: kind == b"shard", channel: name }
            }
            _ => return None,
        })
    }
}

impl Context<'_> {
    /// Replies with the time, and an answer to each need. Returns `false`, with no reply, if the
    /// values would take more than `room` bytes.
    pub(super) fn fetch(&mut self, needs: &[u8], mut room: usize) -> Outcome<bool> {
        let needs = Requests::of(needs.to_vec()).ok();
        let needs: Option<Vec<_>> = needs.and_then(|it| it.iter().map(Need::read).collect());
        let (needs, start) = (needs.ok_or("ERR the needs are malformed")?, self.reply.bytes.len());
        self.reply.array(1 + needs.len());
        self.reply.integer(self.db.now().0);
        let fits = needs.iter().try_for_each(|need| self.supply(need, &mut room)).is_some();
        if !fits {
            self.reply.bytes.truncate(start);
        }
        Ok(fits)
    }

    fn supply(&mut self, need: &Need, room: &mut usize) -> Option<()> {
        let mut charge = |record: Record<'_>| spend(room, record.memory_usage() + KEY_OVERHEAD);
        match need {
            Need::Limits => {
                let numbers = self.db.keyspace.packing.to_numbers();
                let numbers = [self.services.limits.string_len as i64].into_iter().chain(numbers);
                self.reply.bulk(Vec::from_iter(numbers.flat_map(i64::to_le_bytes)));
            }
            Need::Key(name, extent) => {
                let packing = self.db.keyspace.packing;
                let record = self.db.read(self.db.key(name));
                self.reply.array(3 * usize::from(record.is_some()));
                match (record, extent) {
                    (Some(record), Extent::Whole) => {
                        charge(record)?;
                        write_key(self.reply, record, record.kind(), record.body());
                    }
                    (Some(record), Extent::Part(part)) => {
                        let (kind, value) =
                            part.stand_in(record.kind(), record.body(), &packing, room)?;
                        write_key(self.reply, record, kind, value.body());
                    }
                    (None, _) => {}
                }
            }
            Need::Matching(pattern) => {
                let db = &*self.db;
                let is_wanted = |it: &Record<'_>| {
                    glob::matches(pattern, it.key()) && !db.is_over(it.deadline())
                };
                let found = db.raw().records().filter(is_wanted);
                let found: Vec<_> =
                    found.map(|it| charge(it).map(|()| it)).collect::<Option<_>>()?;
                self.reply.array(3 * found.len());
                found.into_iter().for_each(|it| write_key(self.reply, it, it.kind(), it.body()));
            }
            Need::Function(name) => self.reply.bulk_or_null(self.services.library_with(name)),
            Need::Audience { is_sharded, channel } => {
                self.reply.count(self.services.subscriptions.audience(*is_sharded, channel));
            }
        }
        Some(())
    }
}

impl Engine {
    /// Takes over a shard's answer to [`Need::Limits`].
    pub(super) fn adopt_limits(&mut self, answer: &[u8]) {
        let numbers = content(answer).unwrap_or_default().as_chunks().0.iter();
        let mut numbers = numbers.map(|&bytes| i64::from_le_bytes(bytes));
        let mut next = || numbers.next().expect("a member sends them all");
        self.services.limits.string_len = next() as usize;
        self.db.keyspace.packing = Packing::from_numbers(std::array::from_fn(|_| next()));
    }
}

fn write_key(reply: &mut Reply, record: Record<'_>, kind: Kind, body: Body<'_>) {
    reply.bulk(record.key());
    reply.bulk_or_null(record.deadline().map(|deadline| deadline.0.to_string()));
    reply.bulk(skerry_rdb::dump(kind, body));
}

fn spend(room: &mut usize, bytes: usize) -> Option<()> {
    room.checked_sub(bytes).map(|left| *room = left)
}

impl Part {
    /// A filler keeps a collection from being emptied where the real one would not be.
    fn stand_in(
        &self,
        kind: Kind,
        body: Body<'_>,
        packing: &Packing,
        room: &mut usize,
    ) -> Option<(Kind, Object)> {
        let mut object = Object::empty();
        let ends = |len: usize| {
            let head = self.head.min(len);
            (0..head, len.saturating_sub(self.tail).max(head)..len)
        };
        match kind {
            Kind::List => {
                let (list, mut part) = (ListRef::new(body), ListMut::new(&mut object, packing));
                let (head, tail) = ends(list.len());
                let filler = (head.end < tail.start).then_some(&[][..]);
                for element in
                    list.iter().take(head.len()).chain(filler).chain(list.iter_from(tail.start))
                {
                    spend(room, element.len() + ELEMENT_OVERHEAD)?;
                    part.push(End::Tail, element);
                }
            }
            Kind::SortedSet if self.head > 0 || self.tail > 0 => {
                let set = SortedSetRef::new(body);
                let (head, tail) = ends(set.len());
                let with_filler = 0..(head.end + 1).min(tail.start);
                let entries = set.range(with_filler).chain(set.range(tail));
                let entries =
                    entries.map(|it| spend(room, it.0.len() + ELEMENT_OVERHEAD).map(|()| it));
                object = sorted_set::load(entries.collect::<Option<_>>()?, packing)
                    .expect("a set has no repeats");
            }
            Kind::Set => {
                let (set, mut part) = (SetRef::new(body), SetMut::new(&mut object, packing));
                part.insert(&vec![0; self.members.iter().map(Vec::len).max().unwrap_or(0) + 1]);
                self.members
                    .iter()
                    .filter(|it| set.contains(it))
                    .for_each(|it| _ = part.insert(it));
            }
            // Enough to find the faults in a request to read it, and to know what `$` means.
            Kind::Stream => {
                let (stream, part) = (Stream::of(body), Stream::of_mut(&mut object));
                part.entries.history.last_id = stream.entries.history.last_id;
                let names = stream.groups.keys().cloned();
                part.groups = names.map(|name| (name, Group::new(Default::default()))).collect();
            }
            _ => return Some((Kind::String, object)),
        }
        Some((kind, object))
    }
}
