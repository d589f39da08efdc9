//! A few kilobytes of a large list, with room to grow at its ends.

use std::ops::Range;
use std::sync::Arc;

use super::run::{self, Run};
use super::{End, Limit};
use crate::allocation::whole_step;

/// Only the buffer is shared with snapshots, so a pop, which just narrows `live`, never copies it.
#[derive(Clone, Debug)]
pub(super) struct Chunk {
    /// The position of its first element. Positions are consecutive, and start anywhere.
    pub(super) first: isize,
    pub(super) len: usize,
    live: Range<usize>,
    buffer: Arc<Vec<u8>>,
}

impl Chunk {
    /// `bytes` are `len` whole elements.
    pub(super) fn new(bytes: Vec<u8>, len: usize) -> Chunk {
        Chunk { first: 0, len, live: 0..bytes.len(), buffer: Arc::new(bytes) }
    }

    /// A chunk of one element, with `room` bytes to spare at `end`.
    pub(super) fn single(element: &[u8], end: End, room: usize) -> Chunk {
        let (size, start) = (run::size(element), if end == End::Head { room } else { 0 });
        let mut buffer = vec![0; size + room];
        run::write(&mut buffer[start..start + size], element);
        Chunk { first: 0, len: 1, live: start..start + size, buffer: Arc::new(buffer) }
    }

    #[inline]
    pub(super) fn run(&self) -> Run<'_> {
        Run { bytes: &self.buffer[self.live.clone()], len: self.len }
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.live.len()
    }

    pub(super) fn memory_usage(&self) -> usize {
        2 * size_of::<usize>() + size_of::<Vec<u8>>() + self.buffer.capacity()
    }

    /// Adds an element unless the chunk is full. If it must grow, it takes about `spare` bytes
    /// more.
    #[inline]
    pub(super) fn push(&mut self, end: End, element: &[u8], limit: Limit, spare: usize) -> bool {
        let size = run::size(element);
        let needed = self.size() + size;
        if !limit.allows(self.len + 1, needed) {
            return false;
        }
        if self.room(end) < size {
            let spare = whole_step(needed + spare).min(limit.bytes) - needed;
            // Growing by less would copy the chunk again too soon.
            if spare < needed / 16 {
                return false;
            }
            // A list may be pushed at both ends in turn.
            let kept = self.room(end.opposite()).min(spare / 2);
            let before = if end == End::Head { size + spare - kept } else { kept };
            self.relocate(before, needed + spare);
        }
        let start = match end {
            End::Head => {
                (self.first, self.live.start) = (self.first - 1, self.live.start - size);
                self.live.start
            }
            End::Tail => {
                self.live.end += size;
                self.live.end - size
            }
        };
        run::write(&mut Arc::make_mut(&mut self.buffer)[start..start + size], element);
        self.len += 1;
        true
    }

    /// Gives up `count` elements at `end`, which take `size` bytes.
    #[inline]
    pub(super) fn narrow(&mut self, end: End, count: usize, size: usize) {
        self.len -= count;
        match end {
            End::Head => {
                self.first += count as isize;
                self.live.start += size;
            }
            End::Tail => self.live.end -= size,
        }
    }

    /// Puts an element in place of `replaced` others from `index` on, whatever the limit.
    pub(super) fn splice(&mut self, index: usize, replaced: usize, element: &[u8]) {
        let (span, start) = (self.run().span(index, replaced), self.live.start);
        let buffer = Arc::make_mut(&mut self.buffer);
        buffer.truncate(self.live.end);
        run::splice(buffer, start + span.start..start + span.end, element);
        (self.len, self.live.end) = (self.len + 1 - replaced, buffer.len());
        if buffer.capacity() > 2 * self.live.len() {
            self.relocate(0, self.size());
        }
    }

    /// Takes away the later half of its bytes, as nearly as can be. It has two elements or more.
    pub(super) fn split_off(&mut self) -> Chunk {
        let mut later = self.run();
        later.next();
        while later.len > 1 && later.bytes.len() > self.size() / 2 {
            later.next();
        }
        let mut later = Chunk::new(later.bytes.to_vec(), later.len);
        self.narrow(End::Tail, later.len, later.size());
        self.tighten();
        later.first = self.first + self.len as isize;
        later
    }

    pub(super) fn joined(&self, later: &Chunk) -> Chunk {
        Chunk::new([self.run().bytes, later.run().bytes].concat(), self.len + later.len)
    }

    /// Frees its spare room, if that is worth a copy.
    pub(super) fn tighten(&mut self) {
        if self.buffer.capacity() - self.size() > self.size() / 8 {
            self.relocate(0, self.size());
        }
    }

    #[inline]
    fn room(&self, end: End) -> usize {
        match end {
            End::Head => self.live.start,
            End::Tail => self.buffer.len() - self.live.end,
        }
    }

    fn relocate(&mut self, start: usize, capacity: usize) {
        let mut buffer = Vec::with_capacity(capacity);
        buffer.resize(start, 0);
        buffer.extend_from_slice(self.run().bytes);
        self.live = start..buffer.len();
        buffer.resize(capacity, 0);
        self.buffer = Arc::new(buffer);
    }
}
