//! Ways to break the protocol from outside, mostly by tampering with its messages.

use skerry_protocol::resp::{content, elements};

use super::link::{request, word};
use super::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sabotage {
    ReadWithoutLocks,
    HideWatches,
    DenyDecisions,
    InventDecisions,
    DropReleases,
    DropForgets,
    BeatWhileFrozen,
    AnswerUncommitted,
    SnapshotWithoutLedger,
    SkipDrain,
    LeaveWithDecisions,
    ExportUnannounced,
}

pub(super) fn tamper_with_request(world: &World, original: &[u8]) -> Vec<u8> {
    let with = |at: usize, replacement| {
        let mut words = Vec::from_iter(elements(original).filter_map(content));
        words[at] = replacement;
        request(&words)
    };
    match word(original, 0) {
        b"SKERRY.LOCK" if world.is(Sabotage::ReadWithoutLocks) && word(original, 4) == b"READ" => {
            with(5, b"")
        }
        b"SKERRY.RELEASE" if world.is(Sabotage::DropReleases) => with(1, &[0xff; 16]),
        b"SKERRY.FORGET" if world.is(Sabotage::DropForgets) => with(0, b"SKERRY.RELEASE"),
        _ => original.to_vec(),
    }
}

pub(super) fn tamper_with_reply<'a>(world: &World, request: &[u8], reply: &'a [u8]) -> &'a [u8] {
    match word(request, 0) {
        b"SKERRY.OUTCOME" if world.is(Sabotage::DenyDecisions) => b"+UNKNOWN\r\n",
        b"SKERRY.OUTCOME" if world.is(Sabotage::InventDecisions) => b"+OK\r\n",
        _ => reply,
    }
}
