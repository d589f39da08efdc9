//! The requests that a shard is to run for a transaction.

use skerry_protocol::command::Flags;
use skerry_store::Layout;

use crate::commands::bounds_effects;
use crate::{Batch, Request};

/// Requests that have been found valid.
pub(super) struct Work {
    pub(super) batch: Batch,
    pub(super) replies: usize,
    /// All that any of them has.
    pub(super) flags: Flags,
    pub(super) has_script: bool,
}

impl Work {
    /// `None` if one of them could not run in a transaction.
    pub(super) fn read(
        bytes: &[u8],
        layout: Layout,
        mut flags_of: impl FnMut(&Request<'_>) -> Flags,
    ) -> Option<Work> {
        let (mut replies, mut flags, mut has_script) = (0, Flags::empty(), false);
        let mut batch = batch_of(bytes, layout);
        while batch.requests.buffered() > 0 {
            batch.fill().ok().filter(|()| !batch.is_empty())?;
            for index in 0..batch.len() {
                let request = batch.request(index).filter(|it| !it.command.has(Flags::NO_MULTI))?;
                replies += usize::from(bounds_effects(request.command).is_none());
                flags |= flags_of(&request);
                has_script |= request.command.runs_script();
            }
            // Nearly all work fits in one batch, which is then ready to run.
            if batch.requests.received(batch.len()).len() == bytes.len() {
                return Some(Work { batch, replies, flags, has_script });
            }
            batch.consume(batch.len());
        }
        Some(Work { batch: batch_of(bytes, layout), replies, flags, has_script })
    }
}

fn batch_of(bytes: &[u8], layout: Layout) -> Batch {
    let mut batch = Batch::for_log(layout);
    batch.requests.buffer().extend_from_slice(bytes);
    batch
}
