//! Locks on slots, and the queue of those who wait for them.
//!
//! A transaction gets all its slots of a shard at once, and in order of arrival. So it waits only
//! for transactions that are ahead of it here, and those wait only at later shards: nothing
//! deadlocks. An ordinary request takes no lock, but keeps its place in the queue until it has run,
//! so that a stream of transactions cannot starve it. Whoever waits for a lock that some failure is
//! keeping in place may be overtaken, so that the harm stops at that lock's slots.

use std::collections::{BTreeMap, VecDeque};

use ahash::HashSet;
use skerry_protocol::{Slot, SlotRange};
use skerry_store::Time;

use super::TxId;
use crate::ClientId;

/// Past this many waiting, a transaction is refused.
const MAX_WAITING: usize = 1 << 16;
/// A lock that is this old is taken to be stuck.
pub(super) const STUCK_MILLIS: i64 = 200;
/// Stands for a writer in place of a slot's number of readers.
const WRITER: u32 = u32::MAX;

#[derive(Default)]
pub(crate) struct Locks {
    /// For each slot, its readers. Empty until the first lock.
    holders: Vec<u32>,
    held: BTreeMap<TxId, Lock>,
    queue: VecDeque<Waiter>,
    /// Those in the queue, and those of its clients that have been called, to spare searching it.
    queued: HashSet<Turn>,
    called: HashSet<ClientId>,
    /// Somebody in the queue may be able to go on.
    has_changed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Read,
    Write,
}

/// Some slots, and what is to be done with them.
#[derive(Clone, Debug)]
pub struct Claim {
    pub mode: Mode,
    /// In order, each once.
    slots: Vec<Slot>,
}

pub(super) struct Lock {
    pub(super) claim: Claim,
    /// The connection with which it lapses. An intent's lock has none.
    pub(super) owner: Option<ClientId>,
    /// The transaction sees its keys as they were at this time, whenever it comes to run.
    pub(super) since: Time,
}

struct Waiter {
    who: Turn,
    claim: Claim,
    /// As of the last review.
    is_stuck: bool,
    was_called: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Turn {
    Transaction(TxId, ClientId),
    Client(ClientId),
}

impl Mode {
    pub fn of(may_write: bool) -> Mode {
        if may_write { Mode::Write } else { Mode::Read }
    }
}

impl Claim {
    pub fn new(mode: Mode, slots: impl IntoIterator<Item = Slot>) -> Claim {
        let mut slots = Vec::from_iter(slots);
        slots.sort_unstable();
        slots.dedup();
        Claim { mode, slots }
    }

    pub(super) fn everything(mode: Mode) -> Claim {
        Claim { mode, slots: SlotRange::ALL.slots().collect() }
    }

    pub fn slots(&self) -> &[Slot] {
        &self.slots
    }

    fn has(&self, slot: &Slot) -> bool {
        self.slots.binary_search(slot).is_ok()
    }

    fn excludes(&self, other: &Claim) -> bool {
        let is_smaller = self.slots.len() <= other.slots.len();
        let (few, many) = if is_smaller { (self, other) } else { (other, self) };
        (self.mode, other.mode) != (Mode::Read, Mode::Read)
            && few.slots.iter().any(|it| many.has(it))
    }
}

impl Waiter {
    fn precedes(&self, claim: &Claim) -> bool {
        !self.is_stuck && self.claim.excludes(claim)
    }
}

impl Locks {
    #[inline(always)]
    pub(crate) fn is_none_held(&self) -> bool {
        self.held.is_empty()
    }

    #[inline(always)]
    pub(crate) fn is_idle(&self) -> bool {
        self.held.is_empty() && self.queue.is_empty()
    }

    #[inline]
    pub(crate) fn is_locked(&self, slot: Slot) -> bool {
        !self.allows(slot, Mode::Write)
    }

    #[inline]
    pub(super) fn allows(&self, slot: Slot, mode: Mode) -> bool {
        match self.holders.get(slot.index()) {
            None | Some(0) => true,
            Some(&holders) => holders != WRITER && mode == Mode::Read,
        }
    }

    pub(super) fn is_free(&self, claim: &Claim) -> bool {
        claim.slots.iter().all(|&slot| self.allows(slot, claim.mode))
    }

    /// When the oldest of the locks that are in the way was granted.
    pub(super) fn obstructed_since(&self, claim: &Claim) -> Option<Time> {
        self.held.values().filter(|lock| lock.claim.excludes(claim)).map(|lock| lock.since).min()
    }

    pub(super) fn of(&self, id: TxId) -> Option<&Lock> {
        self.held.get(&id)
    }

    /// Whether a transaction that has just come may have the slots at once.
    pub(super) fn is_next(&self, claim: &Claim) -> bool {
        self.is_free(claim) && !self.queue.iter().any(|waiter| waiter.precedes(claim))
    }

    pub(super) fn grant(&mut self, id: TxId, lock: Lock) {
        self.holders.resize(Slot::COUNT, 0);
        for slot in &lock.claim.slots {
            let holders = &mut self.holders[slot.index()];
            *holders = if lock.claim.mode == Mode::Write { WRITER } else { *holders + 1 };
        }
        self.held.insert(id, lock);
    }

    /// Adds slots to a lock, if they are free. It cannot wait, so it goes ahead of those who do.
    pub(super) fn extend(&mut self, id: TxId, more: &[Slot]) -> bool {
        let Some(mut lock) = self.take(id) else { return false };
        let is_free = more.iter().all(|&slot| self.allows(slot, lock.claim.mode));
        if is_free {
            lock.claim = Claim::new(lock.claim.mode, [&lock.claim.slots, more].concat());
        }
        self.grant(id, lock);
        is_free
    }

    pub(super) fn is_queued(&self, who: Turn) -> bool {
        self.queued.contains(&who)
    }

    pub(super) fn is_full(&self) -> bool {
        self.queue.len() >= MAX_WAITING
    }

    /// A client that has not had its turn keeps its place.
    pub(super) fn enqueue(&mut self, who: Turn, claim: Claim) {
        if let Turn::Client(client) = who {
            self.dismiss(client);
        }
        if self.queued.insert(who) {
            self.queue.push_back(Waiter { who, claim, is_stuck: false, was_called: false });
        }
    }

    /// Notes that a client has had its turn, if it was called.
    pub(crate) fn dismiss(&mut self, client: ClientId) {
        if self.called.contains(&client) {
            self.leave(Turn::Client(client));
        }
    }

    pub(super) fn leave(&mut self, who: Turn) {
        if self.is_queued(who) {
            self.dequeue(|waiter| waiter.who == who);
        }
    }

    /// Finds who is stuck, and stops keeping the places of clients that were called before the last
    /// review and have not come.
    pub(super) fn review(&mut self, now: Time) {
        self.dequeue(|waiter| waiter.was_called);
        let stuck =
            self.held.values().filter(|lock| now.0.abs_diff(lock.since.0) > STUCK_MILLIS as u64);
        let stuck = Vec::from_iter(stuck);
        for Waiter { who, claim, is_stuck, was_called } in &mut self.queue {
            *was_called = matches!(who, Turn::Client(client) if self.called.contains(client));
            *is_stuck = stuck.iter().any(|lock| lock.claim.excludes(claim));
        }
        self.has_changed = true;
    }

    /// Ends a transaction's lock, and returns it.
    pub(super) fn take(&mut self, id: TxId) -> Option<Lock> {
        let lock = self.held.remove(&id)?;
        for slot in &lock.claim.slots {
            let holders = &mut self.holders[slot.index()];
            *holders = if *holders == WRITER { 0 } else { *holders - 1 };
        }
        self.has_changed = true;
        Some(lock)
    }

    /// Ends a transaction's lock, unless that is an intent's.
    pub(super) fn release(&mut self, id: TxId) {
        if self.held.get(&id).is_some_and(|lock| lock.owner.is_some()) {
            self.take(id);
        }
    }

    pub(super) fn release_those_of(&mut self, is_gone: impl Fn(ClientId) -> bool) {
        let lapsed = self.held.iter().filter(|(_, lock)| lock.owner.is_some_and(&is_gone));
        Vec::from_iter(lapsed.map(|(&id, _)| id)).into_iter().for_each(|id| _ = self.take(id));
        self.dequeue(|Waiter { who: Turn::Transaction(_, it) | Turn::Client(it), .. }| {
            is_gone(*it)
        });
    }

    /// Grants the locks that can be, and returns who is to be told.
    pub(super) fn settle(&mut self, now: Time) -> Vec<Turn> {
        let (mut turns, mut at) = (Vec::new(), 0);
        while self.has_changed && at < self.queue.len() {
            let Waiter { who, ref claim, .. } = self.queue[at];
            let is_first = || !self.queue.range(..at).any(|earlier| earlier.precedes(claim));
            match who {
                _ if !self.is_free(claim) => {}
                Turn::Client(client) => {
                    turns.extend(self.called.insert(client).then_some(who));
                    self.queue[at].is_stuck = false;
                }
                Turn::Transaction(id, owner) if is_first() => {
                    self.queued.remove(&who);
                    let claim = self.queue.remove(at).expect("it is there").claim;
                    // It may have asked again on a new connection, and been granted that.
                    if !self.held.contains_key(&id) {
                        self.grant(id, Lock { claim, owner: Some(owner), since: now });
                    }
                    turns.push(who);
                    continue;
                }
                Turn::Transaction(..) => {}
            }
            at += 1;
        }
        self.has_changed = false;
        turns
    }

    /// The connections of the transactions that hold or await a lock.
    pub(super) fn owners(&self) -> impl Iterator<Item = ClientId> {
        let waiting = self.queue.iter().filter_map(|waiter| match waiter.who {
            Turn::Transaction(_, owner) => Some(owner),
            Turn::Client(_) => None,
        });
        self.held.values().filter_map(|lock| lock.owner).chain(waiting)
    }

    /// The connections whose next request waits.
    pub(super) fn clients(&self) -> impl Iterator<Item = ClientId> {
        self.queue.iter().filter_map(|waiter| match waiter.who {
            Turn::Client(client) => Some(client),
            Turn::Transaction(..) => None,
        })
    }

    pub(super) fn locked_slots(&self) -> impl Iterator<Item = Slot> {
        self.held.values().flat_map(|lock| &lock.claim.slots).copied()
    }

    pub(super) fn held_count(&self) -> usize {
        self.held.len()
    }

    pub(super) fn waiting_count(&self) -> usize {
        self.queue.len()
    }

    fn dequeue(&mut self, leaves: impl Fn(&Waiter) -> bool) {
        let len = self.queue.len();
        self.queue.retain(|waiter| {
            let stays = !leaves(waiter);
            if !stays
                && self.queued.remove(&waiter.who)
                && let Turn::Client(client) = waiter.who
            {
                self.called.remove(&client);
            }
            stays
        });
        self.has_changed |= self.queue.len() < len;
    }
}
