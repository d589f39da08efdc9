//! The recent bytes of the log.

use std::collections::VecDeque;

use skerry_protocol::Offset;

/// Fixed blocks make growing and trimming cost the same whatever the backlog's size.
const BLOCK: usize = 64 * 1024;

#[derive(Debug, Default)]
pub(crate) struct Backlog {
    /// All but the last are full.
    blocks: VecDeque<Vec<u8>>,
    start: Offset,
    end: Offset,
}

impl Backlog {
    pub(super) fn starting_at(offset: Offset) -> Backlog {
        Backlog { blocks: VecDeque::new(), start: offset, end: offset }
    }

    pub(crate) fn start(&self) -> Offset {
        self.start
    }

    pub(crate) fn end(&self) -> Offset {
        self.end
    }

    /// Whether everything from `offset` on is here.
    pub(super) fn reaches(&self, offset: Offset) -> bool {
        (self.start..=self.end).contains(&offset)
    }

    pub(super) fn append(&mut self, mut bytes: &[u8]) {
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
    }

    /// Drops the blocks that end at or before `offset`.
    pub(super) fn trim(&mut self, offset: Offset) {
        while self.start.0 + BLOCK as u64 <= offset.0 {
            self.blocks.pop_front();
            self.start.0 += BLOCK as u64;
        }
    }

    /// The bytes from `offset` on, in pieces. The backlog must reach it.
    pub(super) fn pieces_from(&self, offset: Offset) -> impl Iterator<Item = &[u8]> {
        let skipped = (offset.0 - self.start.0) as usize;
        let mut within = skipped % BLOCK;
        self.blocks.range(skipped / BLOCK..).map(move |block| &block[std::mem::take(&mut within)..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_offset_that_is_kept_reads_back_what_was_appended() {
        let written: Vec<u8> = (0..3 * BLOCK).map(|n| (n % 251) as u8).collect();
        let mut backlog = Backlog::starting_at(Offset(7));
        written.chunks(50_001).for_each(|piece| backlog.append(piece));
        backlog.trim(Offset(7 + BLOCK as u64 + 1));

        assert!(!backlog.reaches(Offset(6 + BLOCK as u64)));
        assert!(!backlog.reaches(backlog.end().next()));
        for skipped in [BLOCK, BLOCK + 1, 2 * BLOCK - 1, 2 * BLOCK, 3 * BLOCK] {
            let pieces: Vec<_> = backlog.pieces_from(Offset(7 + skipped as u64)).collect();
            assert!(pieces.concat() == written[skipped..]);
        }
    }
}
