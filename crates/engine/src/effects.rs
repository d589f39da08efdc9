//! What writes have done, as commands for the log.
//!
//! An effect is deterministic: relative times have become absolute, and choices have been made.
//! When one command has several effects they are wrapped in `MULTI` and `EXEC`, so that whoever
//! reads the log applies all of them or none.

use skerry_protocol::resp::encode_request;

pub const MULTI: &[u8] = b"*1\r\n$5\r\nMULTI\r\n";
pub const EXEC: &[u8] = b"*1\r\n$4\r\nEXEC\r\n";

#[derive(Debug, Default)]
pub struct Effects {
    /// Off until there is a log to take them, so that a lone node does not pay for one.
    recording: bool,
    /// Whether the log goes to replicas. If not, published messages are left out of it.
    is_replicated: bool,
    bytes: Vec<u8>,
    /// The database that a reader of the log has selected, if that is known.
    selected: Option<usize>,
    /// Where the running command's effects begin, and how many it has had.
    group_start: usize,
    group_len: usize,
}

/// A place among the effects of the running command.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark {
    len: usize,
    selected: Option<usize>,
    group_len: usize,
}

impl Effects {
    pub fn start_recording(&mut self) {
        self.recording = true;
    }

    /// Starts recording for replicas.
    pub fn start_replicating(&mut self) {
        (self.recording, self.is_replicated) = (true, true);
    }

    #[inline]
    pub fn is_replicated(&self) -> bool {
        self.is_replicated
    }

    #[inline]
    pub fn is_recording(&self) -> bool {
        self.recording
    }

    /// The bytes that have yet to be drained.
    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Hands the recorded bytes to `take`, and forgets them. Call it only between commands.
    #[inline]
    pub fn drain<R>(&mut self, take: impl FnOnce(&[u8]) -> R) -> R {
        let taken = take(&self.bytes);
        self.bytes.clear();
        self.bytes.shrink_to(1 << 20);
        taken
    }

    pub fn selected_db(&self) -> Option<usize> {
        self.selected
    }

    /// `None` makes the next effect name its database, for a reader that starts here.
    pub fn set_selected_db(&mut self, db: Option<usize>) {
        self.selected = db;
    }

    /// Records an effect on database `db`, which `write` encodes.
    #[inline]
    pub(crate) fn record(&mut self, db: usize, write: impl FnOnce(&mut Vec<u8>)) {
        if !self.recording {
            return;
        }
        if self.selected != Some(db) {
            self.selected = Some(db);
            encode_request(&mut self.bytes, &["SELECT", itoa::Buffer::new().format(db)]);
        }
        if self.group_len == 0 {
            self.group_start = self.bytes.len();
        }
        self.group_len += 1;
        write(&mut self.bytes);
    }

    pub(crate) fn mark(&self) -> Mark {
        Mark { len: self.bytes.len(), selected: self.selected, group_len: self.group_len }
    }

    /// Takes back what has been recorded since then.
    pub(crate) fn take_since(&mut self, mark: Mark) -> Vec<u8> {
        (self.selected, self.group_len) = (mark.selected, mark.group_len);
        match mark.len {
            0 => std::mem::take(&mut self.bytes),
            len => self.bytes.split_off(len),
        }
    }

    /// Ends the effects that must be applied together.
    #[inline]
    pub(crate) fn end_group(&mut self) {
        if std::mem::take(&mut self.group_len) > 1 {
            self.bytes.splice(self.group_start..self.group_start, MULTI.iter().copied());
            self.bytes.extend_from_slice(EXEC);
        }
    }
}
