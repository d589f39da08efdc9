//! The recent bytes of the log.

use std::collections::VecDeque;
use std::io;

use skerry_protocol::Offset;

use crate::memory::Uncounted;

/// Fixed blocks make growing and trimming cost the same whatever the backlog's size.
const BLOCK: usize = 64 * 1024;

#[derive(Debug, Default)]
pub(crate) struct Backlog {
    /// All but the last are full.
    blocks: VecDeque<Vec<u8>>,
    start: Offset,
    end: Offset,
    uncounted: Uncounted,
}

impl Backlog {
    pub(super) fn starting_at(offset: Offset) -> Backlog {
        Backlog { start: offset, end: offset, ..Backlog::default() }
    }

    pub(crate) fn start(&self) -> Offset {
        self.start
    }

    pub(crate) fn end(&self) -> Offset {
        self.end
    }

    /// Returns whether it has grown by a block.
    pub(super) fn append(&mut self, mut bytes: &[u8]) -> bool {
        let blocks = self.blocks.len();
        self.end.0 += bytes.len() as u64;
        while !bytes.is_empty() {
            if self.blocks.back().is_none_or(|last| last.len() == BLOCK) {
                self.blocks.push_back(Vec::with_capacity(BLOCK));
            }
            let last = self.blocks.back_mut().expect("one has just been added");
            let (fitting, rest) = bytes.split_at(bytes.len().min(BLOCK - last.len()));
            last.extend_from_slice(fitting);
            bytes = rest;
        }
        self.uncounted.set(self.blocks.len() * BLOCK);
        self.blocks.len() > blocks
    }

    /// Drops the blocks that end at or before `offset`.
    pub(super) fn trim(&mut self, offset: Offset) {
        while self.start.0 + BLOCK as u64 <= offset.0 {
            self.blocks.pop_front();
            self.start.0 += BLOCK as u64;
        }
        self.uncounted.set(self.blocks.len() * BLOCK);
    }

    /// Adds to `out` the bytes between two offsets.
    pub(super) fn copy(&self, from: Offset, to: Offset, out: &mut Vec<u8>) -> io::Result<()> {
        if from < self.start || to > self.end {
            return Err(io::Error::other("that part of the log is no longer in memory"));
        }
        let [mut at, end] = [from, to].map(|offset| (offset.0 - self.start.0) as usize);
        while at < end {
            let block = &self.blocks[at / BLOCK][at % BLOCK..];
            let piece = &block[..block.len().min(end - at)];
            out.extend_from_slice(piece);
            at += piece.len();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_offset_that_is_kept_reads_back_what_was_appended() {
        let written: Vec<u8> = (0..3 * BLOCK).map(|n| (n % 251) as u8).collect();
        let mut backlog = Backlog::starting_at(Offset(7));
        written.chunks(50_001).for_each(|piece| _ = backlog.append(piece));
        backlog.trim(Offset(7 + BLOCK as u64 + 1));

        let copy = |from: usize, to| {
            let mut out = Vec::new();
            backlog.copy(Offset(7 + from as u64), to, &mut out).map(|()| out).ok()
        };
        assert_eq!(copy(BLOCK - 1, backlog.end()), None);
        assert_eq!(copy(BLOCK, backlog.end().next()), None);
        for skipped in [BLOCK, BLOCK + 1, 2 * BLOCK - 1, 2 * BLOCK, 3 * BLOCK] {
            assert!(copy(skipped, backlog.end()).unwrap() == written[skipped..]);
        }
    }
}
