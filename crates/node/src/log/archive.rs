//! The part of the log that can be read from disk.
//!
//! These are the segments of the append-only file, those that a rewrite has deleted while a
//! follower still needs them, and with no append-only file, nameless ones that hold what followers
//! lag by. There may be gaps between them.

use std::collections::VecDeque;
use std::sync::Arc;

use skerry_protocol::Offset;

use crate::aof::Segment;

#[derive(Debug, Default)]
pub(super) struct Archive {
    segments: VecDeque<Arc<Segment>>,
    /// How many of the last segments belong to the append-only file.
    pub(super) kept: usize,
}

impl Archive {
    pub(super) fn add(&mut self, segment: Arc<Segment>, is_kept: bool) {
        self.segments.push_back(segment);
        self.kept = if is_kept { self.kept + 1 } else { 0 };
    }

    pub(super) fn last(&self) -> Option<&Arc<Segment>> {
        self.segments.back()
    }

    pub(super) fn holding(&self, offset: Offset) -> Option<&Arc<Segment>> {
        self.segments.iter().find(|segment| (segment.start..segment.end()).contains(&offset))
    }

    /// The first offset from `offset` on that is not here.
    pub(super) fn reach_from(&self, offset: Offset) -> Offset {
        let pass = |at, segment: &Arc<Segment>| {
            if segment.start <= at { segment.end().max(at) } else { at }
        };
        self.segments.iter().fold(offset, pass)
    }

    /// The first offset from which all is here up to `offset`.
    pub(super) fn reach_back(&self, offset: Offset) -> Offset {
        let pass = |at, segment: &Arc<Segment>| {
            if segment.end() >= at { segment.start.min(at) } else { at }
        };
        self.segments.iter().rfold(offset, pass)
    }

    /// Gives up the segments that are neither kept nor hold anything from `needed` on. Closing one
    /// is what frees its space, which is slow, so that is left to the caller.
    pub(super) fn trim(&mut self, needed: Offset) -> Vec<Arc<Segment>> {
        let spare = self.segments.iter().take(self.segments.len() - self.kept);
        let count = spare.take_while(|segment| segment.end() <= needed).count();
        self.segments.drain(..count).collect()
    }
}
