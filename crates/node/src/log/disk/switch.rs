//! Changes of the segment that is being written: a file is begun, rolled, anchored or ended.

use std::fs::File;
use std::io;
use std::sync::Arc;

use skerry_protocol::Offset;

use super::{Disk, Writer};
use crate::aof::Segment;
use crate::log::{Log, LogState};

impl Log {
    /// Goes on with the segments of an append-only file, which end where the log does.
    pub(crate) fn resume_file(&self, segments: Vec<Segment>) {
        let writer = &mut *self.writer.lock();
        segments.into_iter().for_each(|segment| self.state().switch(writer, segment, false));
    }

    /// Goes on in the empty `file`, with a new generation. It counts once it has been anchored.
    pub(crate) fn begin_file(&self, file: File) -> io::Result<()> {
        let writer = &mut *self.writer.lock();
        let mut state = self.state();
        // The backlog keeps what is unwritten only while there is a file, so there must be no gap.
        let segment = Segment::create(file, state.backlog.end())?;
        state.switch(writer, segment, false);
        Ok(())
    }

    /// Goes on in the empty `file`, with the next segment.
    pub(crate) fn roll(&self, file: File) -> io::Result<()> {
        // Most of the syncing is done before writers have to wait for it.
        self.sync()?;
        let writer = &mut *self.writer.lock();
        self.write_with(writer)?;
        self.sync()?;
        let end = self.state().disk.as_ref().expect("there is a file to roll").written;
        let segment = Segment::create(file, end)?;
        self.state().switch(writer, segment, true);
        Ok(())
    }

    /// Notes that the manifest now leads to the last `segments` segments.
    pub(crate) fn anchor(&self, segments: usize) -> io::Result<()> {
        {
            let state = &mut *self.state();
            state.archive.kept = segments;
            let disk = state.disk.as_mut().expect("there is a file to anchor");
            if !std::mem::replace(&mut disk.is_anchored, true) {
                disk.recover();
            }
        }
        self.trim_archive();
        self.flush()?;
        self.make_reserve();
        Ok(())
    }

    /// Stops writing the log to disk.
    pub(crate) fn end_file(&self) {
        let (writer, state) = (&mut *self.writer.lock(), &mut *self.state());
        *writer = Writer::default();
        (state.disk, state.archive.kept) = (None, 0);
        state.wake_followers();
        self.advance_commit(state);
    }

    /// Syncs the file, and lets nothing be written to it, or therefore committed, ever again.
    pub(crate) fn close(&self) -> io::Result<()> {
        let writer = parking_lot::MutexGuard::leak(self.writer.lock());
        self.write_with(writer)?;
        self.sync()?;
        // This note follows the sync, so it also vouches for all the rest.
        self.state().custody.is_closed = true;
        self.write_with(writer)?;
        self.sync()
    }
}

impl LogState {
    fn switch(&mut self, writer: &mut Writer, segment: Segment, is_anchored: bool) {
        let (segment, old) = (Arc::new(segment), self.disk.take());
        self.archive.add(segment.clone(), true);
        writer.noted = None;
        self.disk = Some(Disk {
            written: segment.end(),
            synced: old
                .as_ref()
                .filter(|_| is_anchored)
                .map_or(Offset::default(), |old| old.synced),
            sync_wanted: old.as_ref().map_or(Offset::default(), |old| old.sync_wanted),
            segment,
            is_scheduled: false,
            is_anchored,
            fault: old.and_then(|old| old.fault),
        });
        self.wake_followers();
    }
}
