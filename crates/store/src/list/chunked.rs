//! The large form of a list: a ring of chunks, none of them empty.
//!
//! Each chunk knows the position of its first element, so an index is found by binary search.
//! Positions grow downwards at the head, so work at either end renumbers nothing.

use std::collections::VecDeque;

use super::chunk::Chunk;
use super::run::{self, Run};
use super::{End, Limit};
use crate::Structure;

#[derive(Clone, Debug)]
pub(super) struct Chunked {
    pub(super) chunks: VecDeque<Chunk>,
    pub(super) len: usize,
    /// The bytes of all its runs.
    pub(super) size: usize,
    /// It has exceeded the [`Limit`], and has not since come down to half of it.
    pub(super) has_outgrown: bool,
}

impl Chunked {
    pub(super) fn new(run: Run<'_>) -> Chunked {
        let chunks = VecDeque::with_capacity(1);
        let mut list = Chunked { chunks, len: 0, size: 0, has_outgrown: false };
        if run.len > 0 {
            list.attach(End::Tail, Chunk::new(run.bytes.to_vec(), run.len));
        }
        list
    }

    /// The chunk that holds an element, and the element's index in it. The length counts as the end
    /// of the last chunk.
    #[inline]
    pub(super) fn locate(&self, index: usize) -> (usize, usize) {
        let head = &self.chunks[0];
        if index < head.len {
            return (0, index);
        }
        let position = head.first + index as isize;
        let at = self.chunks.partition_point(|chunk| chunk.first <= position) - 1;
        (at, position.abs_diff(self.chunks[at].first))
    }

    #[inline]
    pub(super) fn outermost(&self, end: End) -> Option<&Chunk> {
        match end {
            End::Head => self.chunks.front(),
            End::Tail => self.chunks.back(),
        }
    }

    #[inline]
    pub(super) fn push(&mut self, end: End, element: &[u8], limit: Limit) {
        // Room in proportion to the list keeps both the waste and the copying small.
        let size = run::size(element);
        let spare = (self.size + size) / 12;
        if let Some(chunk) = self.outermost_mut(end) {
            if chunk.push(end, element, limit, spare) {
                (self.len, self.size) = (self.len + 1, self.size + size);
                return;
            }
            chunk.tighten();
        }
        let room = spare.min(limit.bytes.saturating_sub(size));
        self.attach(end, Chunk::single(element, end, if room < size { 0 } else { room }));
    }

    /// Removes `count` elements, which it has. `take` consumes as many as it is told from a run.
    #[inline]
    pub(super) fn shorten(
        &mut self,
        end: End,
        mut count: usize,
        mut take: impl FnMut(&mut Run<'_>, usize),
    ) {
        while count > 0 {
            let chunk = self.outermost_mut(end).expect("it has that many elements");
            let (mut rest, taken) = (chunk.run(), count.min(chunk.len));
            take(&mut rest, taken);
            let size = chunk.size() - rest.bytes.len();
            chunk.narrow(end, taken, size);
            if chunk.len == 0 {
                self.detach(end);
            }
            (self.len, self.size, count) = (self.len - taken, self.size - size, count - taken);
        }
    }

    /// Puts an element in place of `replaced` others from `index` on: one, or none.
    pub(super) fn splice(&mut self, index: usize, replaced: usize, element: &[u8], limit: Limit) {
        let (at, index) = self.locate(index);
        let chunk = &mut self.chunks[at];
        self.size -= chunk.size();
        chunk.splice(index, replaced, element);
        self.size += chunk.size();
        if replaced == 0 {
            self.len += 1;
            self.chunks.range_mut(..=at).for_each(|chunk| chunk.first -= 1);
        }
        self.divide(at, limit);
    }

    /// Removes the `most` copies of `element` that are nearest to `end`, and counts them.
    pub(super) fn remove(&mut self, element: &[u8], end: End, most: usize, limit: Limit) -> usize {
        let (mut searched, mut removed) = (Vec::new(), 0);
        while removed < most
            && let Some(mut chunk) = self.detach(end)
        {
            if let Some((kept, count)) = chunk.run().without(element, end, most - removed) {
                chunk = Chunk::new(kept, chunk.len - count);
                removed += count;
            }
            searched.push(chunk);
        }
        for mut chunk in searched.into_iter().rev().filter(|chunk| chunk.len > 0) {
            // Joining only up to half the limit keeps a chunk from being split and joined in turn.
            let is_small = |inner: &Chunk| {
                limit.halved().allows(inner.len + chunk.len, inner.size() + chunk.size())
            };
            if self.outermost(end).is_some_and(is_small)
                && let Some(inner) = self.detach(end)
            {
                chunk = if end == End::Head { chunk.joined(&inner) } else { inner.joined(&chunk) };
            }
            self.attach(end, chunk);
        }
        removed
    }

    /// Splits a chunk until each part is within the limit, or is one element.
    fn divide(&mut self, at: usize, limit: Limit) {
        let chunk = &mut self.chunks[at];
        if chunk.len > 1 && !limit.allows(chunk.len, chunk.size()) {
            let later = chunk.split_off();
            self.chunks.insert(at + 1, later);
            self.divide(at + 1, limit);
            self.divide(at, limit);
        }
    }

    #[inline]
    fn outermost_mut(&mut self, end: End) -> Option<&mut Chunk> {
        match end {
            End::Head => self.chunks.front_mut(),
            End::Tail => self.chunks.back_mut(),
        }
    }

    fn attach(&mut self, end: End, mut chunk: Chunk) {
        (self.len, self.size) = (self.len + chunk.len, self.size + chunk.size());
        chunk.first = self.outermost(end).map_or(0, |inner| match end {
            End::Head => inner.first - chunk.len as isize,
            End::Tail => inner.first + inner.len as isize,
        });
        match end {
            End::Head => self.chunks.push_front(chunk),
            End::Tail => self.chunks.push_back(chunk),
        }
    }

    fn detach(&mut self, end: End) -> Option<Chunk> {
        let chunk = match end {
            End::Head => self.chunks.pop_front(),
            End::Tail => self.chunks.pop_back(),
        }?;
        (self.len, self.size) = (self.len - chunk.len, self.size - chunk.size());
        if self.chunks.capacity() > 8 * (self.chunks.len() + 1) {
            self.chunks.shrink_to(2 * self.chunks.len());
        }
        Some(chunk)
    }
}

impl Structure for Chunked {
    fn share(&self) -> Box<dyn Structure> {
        Box::new(self.clone())
    }

    fn elements(&self) -> usize {
        self.len
    }

    fn memory_usage(&self) -> usize {
        let buffers: usize = self.chunks.iter().map(Chunk::memory_usage).sum();
        size_of::<Chunked>() + self.chunks.capacity() * size_of::<Chunk>() + buffers
    }
}
