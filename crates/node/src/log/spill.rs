//! With no append-only file, moves what followers lag by out of memory and into nameless files.

use std::io;
use std::sync::Arc;

use skerry_protocol::Offset;

use super::Log;
use crate::aof::Segment;

/// Less than this is not worth a file.
const LEAST: u64 = 4 << 20;
/// A file's space comes back only when followers have passed all of it.
const SEGMENT_SIZE: u64 = 64 << 20;

/// `needed` is the first offset that only memory has for a follower, and `wished` where memory
/// would begin otherwise.
pub(super) fn is_due(needed: Offset, wished: Offset) -> bool {
    needed.0 + LEAST <= wished.0
}

impl Log {
    /// Returns whether there was anything to move.
    pub(super) fn spill(&self, buffer: &mut Vec<u8>) -> io::Result<bool> {
        let (from, until, last, history) = {
            let state = self.state();
            let wished = state.wished_start();
            let needed = state.first_unarchived().filter(|&needed| is_due(needed, wished));
            let Some(from) = needed.filter(|_| state.disk.is_none()) else { return Ok(false) };
            (from, Offset(from.0 + LEAST), state.archive.last().cloned(), state.history.id)
        };
        let last = last.filter(|last| last.end() == from && last.size() < SEGMENT_SIZE);
        let segment = match &last {
            Some(last) => last.clone(),
            None => Arc::new(Segment::create(tempfile::tempfile_in(&self.data_folder)?, from)?),
        };
        segment.append(buffer, None, until, |from, to, out| {
            self.state().backlog.copy(from, to, out)
        })?;

        let state = &mut *self.state();
        if last.is_none() && state.disk.is_none() && state.history.id == history {
            state.archive.add(segment, false);
        }
        self.trim_backlog(state);
        Ok(true)
    }
}
