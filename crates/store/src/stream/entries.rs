//! A stream's entries: a queue of chunks, none of them empty, in order of id.

use std::collections::VecDeque;

use super::{Chunk, Entry, StreamId};
use crate::Packing;

#[derive(Clone, Debug, Default)]
pub struct Entries {
    chunks: VecDeque<Chunk>,
    len: usize,
    pub history: History,
}

/// What a stream remembers of entries that it may no longer have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// No entry's id is higher, and the next one's must be.
    pub last_id: StreamId,
    /// The highest id that was deleted by name, as opposed to trimmed.
    pub max_deleted_id: StreamId,
    /// How many entries there have ever been: at least as many as there are.
    pub added: i64,
}

/// Which entries a trim keeps.
#[derive(Clone, Copy, Debug)]
pub enum Retain {
    Newest(usize),
    From(StreamId),
}

/// The most that is set aside for a new chunk, on the guess that it will be like the last.
const MAX_RESERVED: usize = 8192;

impl Entries {
    /// The most bytes of names and values in one entry.
    pub const MAX_ENTRY_BYTES: usize = 1 << 30;

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn chunks(&self) -> impl ExactSizeIterator<Item = &Chunk> {
        self.chunks.iter()
    }

    #[inline]
    pub fn first(&self) -> Option<Entry<'_>> {
        self.chunks.front().map(|chunk| chunk.get(0))
    }

    /// Zero if there are no entries.
    #[inline]
    pub fn first_id(&self) -> StreamId {
        self.first().map_or(StreamId::ZERO, |entry| entry.id)
    }

    #[inline]
    pub fn last(&self) -> Option<Entry<'_>> {
        self.chunks.back().map(|chunk| chunk.get(chunk.len() - 1))
    }

    #[inline]
    pub fn get(&self, id: StreamId) -> Option<Entry<'_>> {
        let chunk = self.chunks.get(self.locate(id))?;
        Some(chunk.get(chunk.search(id).ok()?))
    }

    /// The entries from `start` up.
    #[inline]
    pub fn up_from(&self, start: StreamId) -> impl Iterator<Item = Entry<'_>> {
        self.chunks.range(self.locate(start)..).flat_map(move |chunk| {
            let found = if start <= chunk.base() { Err(0) } else { chunk.search(start) };
            chunk.entries(found.unwrap_or_else(|index| index)..chunk.len())
        })
    }

    /// The entries from `end` down.
    #[inline]
    pub fn down_from(&self, end: StreamId) -> impl Iterator<Item = Entry<'_>> {
        let chunks = self.chunks.range(..self.chunks.len().min(self.locate(end) + 1));
        chunks.rev().flat_map(move |chunk| {
            let found = if end > chunk.last_added() { Err(chunk.len()) } else { chunk.search(end) };
            chunk.entries(0..found.map_or_else(|index| index, |index| index + 1)).rev()
        })
    }

    /// Adds an entry, whose id must be above [`History::last_id`].
    #[inline]
    pub fn append<'f>(
        &mut self,
        id: StreamId,
        fields: impl ExactSizeIterator<Item = (&'f [u8], &'f [u8])> + Clone,
        packing: &Packing,
    ) {
        assert!(id > self.history.last_id, "the ids of a stream rise");
        let size: usize = fields.clone().map(|(name, value)| name.len() + value.len()).sum();
        let limit = |setting: usize| match setting {
            0 => Entries::MAX_ENTRY_BYTES,
            limit => limit.min(Entries::MAX_ENTRY_BYTES),
        };
        let fits = |(entries, bytes): (usize, usize)| {
            entries < limit(packing.stream_node_entries)
                && bytes + size < limit(packing.stream_node_bytes)
        };
        let names = fields.clone().map(|(name, _)| name);
        if !self.chunks.back().is_some_and(|last| fits(last.used())) {
            let mut chunk = Chunk::new(id, names.clone());
            if let Some(last) = self.chunks.back_mut() {
                last.seal();
                let (entries, bytes) = last.used();
                chunk.reserve(entries.min(MAX_RESERVED), (bytes + bytes / 8).min(MAX_RESERVED));
            }
            self.push_chunk(chunk);
        }

        let chunk = self.chunks.back_mut().expect("there is one by now");
        if chunk.names().eq(names) {
            chunk.push_values(id, fields.map(|(_, value)| value));
        } else {
            chunk.push_fields(id, fields);
        }
        self.len += 1;
        self.history.last_id = id;
        self.history.added = self.history.added.saturating_add(1);
    }

    /// Adds the entries of a saved chunk, whose base must be above every entry so far. The history
    /// is the caller's to restore.
    pub fn restore(&mut self, mut chunk: Chunk) {
        if !chunk.is_empty() {
            chunk.seal();
            self.len += chunk.len();
            self.push_chunk(chunk);
        }
    }

    /// Returns whether the entry was there.
    pub fn delete(&mut self, id: StreamId) -> bool {
        let at = self.locate(id);
        let Some(Ok(index)) = self.chunks.get(at).map(|chunk| chunk.search(id)) else {
            return false;
        };
        self.remove_from(at, index, 1);
        self.history.max_deleted_id = self.history.max_deleted_id.max(id);
        true
    }

    /// Removes all the entries that are not to be kept, and returns how many.
    pub fn trim(&mut self, retain: Retain) -> usize {
        let before = self.len;
        while let Some(chunk) = self.chunks.front() {
            let unwanted = match retain {
                Retain::Newest(len) => self.len.saturating_sub(len).min(chunk.len()),
                Retain::From(id) => chunk.search(id).unwrap_or_else(|index| index),
            };
            if unwanted == 0 {
                break;
            }
            self.remove_from(0, 0, unwanted);
        }
        before - self.len
    }

    /// The same, but only by whole chunks, and no more than `limit` entries.
    pub fn trim_chunks(&mut self, retain: Retain, limit: usize) -> usize {
        let mut removed = 0;
        while let Some(chunk) = self.chunks.front() {
            let is_unwanted = match retain {
                Retain::Newest(len) => self.len - chunk.len() >= len,
                Retain::From(id) => chunk.last_added() < id,
            };
            if !is_unwanted || removed + chunk.len() > limit {
                break;
            }
            removed += chunk.len();
            self.remove_from(0, 0, chunk.len());
        }
        removed
    }

    /// Entries are added and read at the end, and trimmed at the start.
    pub(super) fn prefetch(&self, link: usize) -> bool {
        let ends = self.chunks.front().into_iter().chain(self.chunks.back());
        ends.for_each(|chunk| chunk.prefetch(link));
        link < 2
    }

    pub(super) fn memory_usage(&self) -> usize {
        let directory = self.chunks.capacity() * size_of::<Chunk>();
        directory + self.chunks.iter().map(Chunk::memory_usage).sum::<usize>()
    }

    /// The index of the only chunk that could hold this id. Zero if there is none.
    #[inline]
    fn locate(&self, id: StreamId) -> usize {
        match self.chunks.back() {
            // Most readers are near the end.
            Some(last) if last.base() <= id => self.chunks.len() - 1,
            _ => self.chunks.partition_point(|chunk| chunk.base() <= id).saturating_sub(1),
        }
    }

    fn push_chunk(&mut self, chunk: Chunk) {
        // Most streams never have a second one.
        if self.chunks.is_empty() {
            self.chunks.reserve_exact(1);
        }
        self.chunks.push_back(chunk);
    }

    fn remove_from(&mut self, at: usize, index: usize, count: usize) {
        self.len -= count;
        if count < self.chunks[at].len() {
            return self.chunks[at].remove(index..index + count);
        }
        self.chunks.remove(at);
        if self.chunks.len() < self.chunks.capacity() / 8 {
            self.chunks.shrink_to(2 * self.chunks.len());
        }
    }
}
