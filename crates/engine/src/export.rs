//! A key as the commands that make it again.
//!
//! A large value takes many short commands, so that whoever runs them can serve others in between.
//! They are ordinary commands, so they can go into a log as they are.

use std::collections::BTreeSet;
use std::io::{self, Write};

use skerry_protocol::number::Double;
use skerry_protocol::resp::encode_request;
use skerry_store::hash::HashRef;
use skerry_store::list::ListRef;
use skerry_store::set::SetRef;
use skerry_store::sorted_set::SortedSetRef;
use skerry_store::stream::{History, Stream, StreamId};
use skerry_store::{Body, Kind, Record, Time};

/// About the most that one command carries.
const COMMAND_BYTES: usize = 16 * 1024;
const STRING_PIECE: usize = 256 * 1024;
/// Output is handed on in pieces of about this size.
const PIECE: usize = 256 * 1024;
/// A stream with no more entries than this goes whole, which also keeps its consumers' times.
const SMALL_STREAM: usize = 1024;

pub struct Exporter<W> {
    sink: W,
    out: Vec<u8>,
    failure: Option<io::Error>,
    /// The elements of the next command, end to end, and where each ends.
    elements: Vec<u8>,
    ends: Vec<usize>,
}

impl<W: Write> Exporter<W> {
    pub fn new(sink: W) -> Exporter<W> {
        Exporter { sink, out: Vec::new(), failure: None, elements: Vec::new(), ends: Vec::new() }
    }

    /// The commands are for a database that does not have the key.
    #[inline]
    pub fn export(&mut self, record: Record<'_>) -> io::Result<()> {
        self.export_value(record.key(), record.kind(), record.body(), record.deadline())
    }

    /// The same for a key that is in no keyspace.
    #[inline]
    pub fn export_value(
        &mut self,
        key: &[u8],
        kind: Kind,
        body: Body<'_>,
        deadline: Option<Time>,
    ) -> io::Result<()> {
        let mut digits = itoa::Buffer::new();
        let deadline = deadline.map(|Time(at)| digits.format(at).as_bytes());
        match (kind, body, deadline) {
            (Kind::String, Body::Bytes(value), None) if value.len() <= STRING_PIECE => {
                self.command(&[b"SET", key, value]);
            }
            (Kind::String, Body::Bytes(value), Some(at)) if value.len() <= STRING_PIECE => {
                self.command(&[b"SET", key, value, b"PXAT", at]);
            }
            (kind, body, _) => {
                self.value(key, kind, body);
                deadline.inspect(|at| self.command(&[b"PEXPIREAT", key, at]));
            }
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.sink.write_all(&self.out)
    }

    fn value(&mut self, key: &[u8], kind: Kind, body: Body<'_>) {
        match kind {
            Kind::String => {
                body.bytes()
                    .chunks(STRING_PIECE)
                    .for_each(|it| self.command(&[b"APPEND", key, it]));
            }
            Kind::List => {
                ListRef::new(body).iter().for_each(|it| self.add(b"RPUSH", key, [it]));
                self.end(b"RPUSH", key);
            }
            Kind::Set => {
                SetRef::new(body).for_each(|member| self.add(b"SADD", key, [member]));
                self.end(b"SADD", key);
            }
            Kind::SortedSet => {
                for (member, score) in SortedSetRef::new(body).iter() {
                    self.add(b"ZADD", key, [Double::new(score).as_str().as_bytes(), member]);
                }
                self.end(b"ZADD", key);
            }
            Kind::Hash => self.hash(key, HashRef::new(body)),
            Kind::Stream if needs_pieces(Stream::of(body)) => self.stream(key, Stream::of(body)),
            Kind::Stream | Kind::Bloom => {
                self.command(&[b"RESTORE", key, b"0", &skerry_rdb::dump(kind, body)]);
            }
        }
    }

    fn hash(&mut self, key: &[u8], hash: HashRef<'_>) {
        hash.for_each(|entry| self.add(b"HSET", key, [entry.field, entry.value]));
        self.end(b"HSET", key);
        if hash.has_deadlines() {
            hash.for_each(|entry| {
                if let Some(Time(at)) = entry.deadline {
                    let at = at.to_string();
                    self.command(&[
                        b"HPEXPIREAT",
                        key,
                        at.as_bytes(),
                        b"FIELDS",
                        b"1",
                        entry.field,
                    ]);
                }
            });
        }
    }

    fn stream(&mut self, key: &[u8], Stream { entries, groups }: &Stream) {
        let text = |id: StreamId| format!("{}-{}", id.ms, id.seq).into_bytes();
        // An entry can be pending after it is deleted, but can be claimed only while it exists.
        let pending = groups.values().flat_map(|group| group.pending().iter().map(|(id, _)| id));
        let gone: BTreeSet<_> = pending.filter(|&id| entries.get(id).is_none()).collect();
        let mut stand_ins = gone.iter().copied().peekable();
        for entry in entries.up_from(StreamId::ZERO).map(Some).chain([None]) {
            while let Some(id) = stand_ins.next_if(|&id| entry.is_none_or(|entry| id < entry.id)) {
                self.command(&[b"XADD", key, &text(id), b"", b""]);
            }
            if let Some(entry) = entry {
                let (id, fields) =
                    (text(entry.id), entry.fields().flat_map(|(name, it)| [name, it]));
                self.command(&Vec::from_iter([&b"XADD"[..], key, &id].into_iter().chain(fields)));
            }
        }
        for (name, group) in groups {
            self.command(&[b"XGROUP", b"CREATE", key, name, b"0"]);
            for consumer in group.consumers() {
                self.command(&[b"XGROUP", b"CREATECONSUMER", key, name, consumer.name()]);
            }
            for (id, pending) in group.pending().iter() {
                let [time, count] =
                    [pending.delivered.0, pending.deliveries].map(|it| it.to_string());
                #[rustfmt::skip]
                self.command(&[
                    b"XCLAIM", key, name, group.consumer(pending.owner).name(), b"0", &text(id),
                    b"TIME", time.as_bytes(), b"RETRYCOUNT", count.as_bytes(), b"FORCE", b"JUSTID",
                ]);
            }
        }
        match entries.first() {
            Some(first) => {
                self.command(&[b"XTRIM", key, b"MINID", &text(first.id)]);
                gone.range(first.id..).for_each(|&id| self.command(&[b"XDEL", key, &text(id)]));
            }
            None => self.command(&[b"XTRIM", key, b"MAXLEN", b"0"]),
        }
        let History { last_id, max_deleted_id, added } = entries.history;
        let (last, deleted, added) = (text(last_id), text(max_deleted_id), added.to_string());
        self.command(&[
            b"XSETID",
            key,
            &last,
            b"ENTRIESADDED",
            added.as_bytes(),
            b"MAXDELETEDID",
            &deleted,
        ]);
        for (name, group) in groups {
            let (id, read) = (text(group.position.last_delivered), group.position.entries_read);
            let read = read.unwrap_or(-1).to_string();
            self.command(&[b"XGROUP", b"SETID", key, name, &id, b"ENTRIESREAD", read.as_bytes()]);
        }
    }

    /// Adds an element to the next command, and ends that once it is long enough.
    fn add<const N: usize>(&mut self, name: &[u8], key: &[u8], words: [&[u8]; N]) {
        for word in words {
            self.elements.extend_from_slice(word);
            self.ends.push(self.elements.len());
        }
        if self.elements.len() + size_of_val(&*self.ends) >= COMMAND_BYTES {
            self.end(name, key);
        }
    }

    fn end(&mut self, name: &[u8], key: &[u8]) {
        let (mut elements, mut start) = (std::mem::take(&mut self.elements), 0);
        let words =
            self.ends.drain(..).map(|end| &elements[std::mem::replace(&mut start, end)..end]);
        let words = Vec::from_iter([name, key].into_iter().chain(words));
        if words.len() > 2 {
            self.command(&words);
        }
        elements.clear();
        self.elements = elements;
    }

    #[inline]
    fn command(&mut self, words: &[&[u8]]) {
        encode_request(&mut self.out, words);
        if self.out.len() >= PIECE {
            if self.failure.is_none() {
                self.failure = self.sink.write_all(&self.out).err();
            }
            self.out.clear();
        }
    }
}

fn needs_pieces(Stream { entries, groups }: &Stream) -> bool {
    let mut pending = groups.values().flat_map(|group| group.pending().iter());
    let count: usize = groups.values().map(|group| group.pending().len()).sum();
    // `XSETID` can leave ids pending that no sequence of additions and deletions would.
    let is_regular = |id| {
        let History { last_id, max_deleted_id, .. } = entries.history;
        let was_trimmed = entries.first().is_none_or(|first| id < first.id);
        id <= last_id && (id <= max_deleted_id || was_trimmed || entries.get(id).is_some())
    };
    entries.len() + count > SMALL_STREAM && pending.all(|(id, _)| is_regular(id))
}

/// Whether a value is exported as a single `SET`, which also replaces a key that exists.
pub fn is_one_set(kind: Kind, body: Body<'_>) -> bool {
    matches!((kind, body), (Kind::String, Body::Bytes(value)) if value.len() <= STRING_PIECE)
}
