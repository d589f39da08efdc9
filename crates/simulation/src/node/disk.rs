//! An append-only file, of which a power cut keeps only some of what was not synced.

use std::collections::VecDeque;
use std::rc::Rc;

use fastrand::Rng;
use skerry_node::rules::{Custody, History};
use skerry_protocol::Offset;

use crate::message::Record;

pub(super) type Note = (History, Custody);

#[derive(Default)]
pub(super) struct Disk {
    pub(super) log: Vec<Record>,
    /// The file as of each write, from the last that is synced on. A write lasts whole or not at
    /// all.
    states: VecDeque<(usize, Rc<Note>)>,
    /// How many writes there have been.
    pub(super) writes: u64,
}

impl Disk {
    pub(super) fn note(&self) -> Option<&Note> {
        self.states.back().map(|(_, note)| &**note)
    }

    pub(super) fn written(&self) -> Offset {
        Offset(self.log.len() as u64)
    }

    pub(super) fn synced(&self) -> Offset {
        Offset(self.states.front().map_or(0, |&(end, _)| end as u64))
    }

    pub(super) fn write(&mut self, log: &[Record], history: &History, custody: &Custody) {
        let note = match self.states.back() {
            Some((end, note)) if (&note.0, &note.1) == (history, custody) => {
                if *end == log.len() {
                    return;
                }
                note.clone()
            }
            _ => Rc::new((history.clone(), custody.clone())),
        };
        self.log.extend_from_slice(&log[self.log.len()..]);
        self.states.push_back((log.len(), note));
        self.writes += 1;
    }

    /// Makes the first `writes` writes last.
    pub(super) fn sync(&mut self, writes: u64) {
        let unsynced = (self.writes - writes) as usize;
        self.states.drain(..self.states.len().saturating_sub(unsynced + 1));
    }

    /// Replaces the file in one step, and syncs it.
    pub(super) fn rewrite(&mut self, log: &[Record], history: &History, custody: &Custody) {
        *self = Disk { writes: self.writes, ..Disk::default() };
        self.write(log, history, custody);
    }

    /// Returns whether any of the log is lost.
    pub(super) fn lose_power(&mut self, rng: &mut Rng) -> bool {
        let kept = if rng.bool() { 1 } else { rng.usize(1..=self.states.len().max(1)) };
        self.states.truncate(kept);
        self.sync(self.writes);
        self.log.drain(self.synced().0 as usize..).count() > 0
    }
}
