//! Getting back under the memory limit, without stalling clients or evicting more than it takes.
//!
//! A command first evicts until it fits, which usually takes a key or two. If a slice of time is
//! not enough, as when the limit has been lowered, the usage that it reached becomes a *ceiling*.
//! Writes then only have to stay under that, while the host's idle calls bring it down to the
//! limit.
//!
//! An evicted value may be freed late, by another thread or by a snapshot that still needs it. Its
//! size is then *credited* for a while, so that other keys are not evicted in its place.

use std::time::Duration;

use skerry_protocol::Slot;
use skerry_store::{Access, Evictor, Grooming, Policy, Time, Victim};

use crate::dataset::Authority;
use crate::{Dataset, Services};

/// The longest that eviction keeps the engine from clients.
const SLICE: Duration = Duration::from_micros(500);
const EVICTIONS_PER_CLOCK_READING: usize = 8;
/// A value that shares its memory with a copy never frees it, so credit must lapse.
const CREDIT_MILLIS: i64 = 1000;
const MAX_UNFREED: usize = 32;
/// Room for the segments and buffers that a snapshot has on their way to the disk.
const SNAPSHOT_ALLOWANCE: usize = 4 << 20;

#[derive(Debug, Default)]
pub(crate) struct Eviction {
    pub(crate) evictor: Evictor,
    ceiling: Option<usize>,
    credit: usize,
    credit_lapses: Time,
    grooming: Option<Grooming>,
    last_groomed: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Room {
    Enough,
    /// There will be in a moment. The request is to wait while others are served.
    Coming,
    /// And nothing is left to evict.
    Lacking,
}

impl Services {
    /// Makes room for a request that brings `incoming` bytes. One that cannot grow never waits.
    pub(crate) fn make_room(&mut self, db: &mut Dataset, incoming: usize, may_grow: bool) -> Room {
        let limit = self.limits.memory.bytes;
        if !self.exceeds_limit(db, incoming) {
            return Room::Enough;
        }
        if incoming > limit {
            return Room::Lacking;
        }
        let waiting = if may_grow { Room::Coming } else { Room::Enough };
        let ceiling = self.policy_with_candidates(db).and(self.eviction.ceiling);
        let target = ceiling.unwrap_or(limit).max(limit).saturating_sub(incoming);
        if ceiling.is_some() && (!may_grow || self.usage(db) <= target) {
            return Room::Enough;
        }
        // Nobody knows how much a `DEL` or a flush is about to give back.
        if !db.keyspace.bin().is_empty() {
            return waiting;
        }
        match self.evict_down_to(db, target) {
            Room::Coming if ceiling.is_none() => {
                self.eviction.ceiling = Some(self.usage(db) + incoming);
                Room::Enough
            }
            room => room,
        }
    }

    /// Evicts for a slice of time, if that is needed. Returns whether more is.
    pub(crate) fn evict_unasked(&mut self, db: &mut Dataset) -> bool {
        if !self.exceeds_limit(db, 0) {
            return false;
        }
        if !db.keyspace.bin().is_empty() {
            return true;
        }
        let has_more = self.evict_down_to(db, self.limits.memory.bytes) == Room::Coming;
        let (usage, ceiling) = (self.usage(db), self.eviction.ceiling.unwrap_or(usize::MAX));
        self.eviction.ceiling = has_more.then_some(usage.min(ceiling));
        has_more
    }

    /// Starts moving values together, unless that is under way. The host asks for this when many of
    /// its pages are nearly empty.
    pub fn compact(&mut self) {
        self.eviction.grooming.get_or_insert_with(Grooming::compacting);
    }

    pub fn is_grooming(&self) -> bool {
        self.eviction.grooming.is_some()
    }

    /// Grooms a segment, if that is due. Returns whether another can follow at once.
    pub(crate) fn groom(&mut self, db: &mut Dataset) -> bool {
        // Compaction moves values into the gaps that the last ones have left, once those are freed.
        if db.keyspace.bin().len() > MAX_UNFREED {
            return false;
        }
        let (Eviction { grooming, last_groomed, .. }, now) = (&mut self.eviction, db.now());
        if db.has_precise_stamps && now.0.abs_diff(last_groomed.0) >= Access::PRECISE_MILLIS as u64
        {
            grooming.get_or_insert_default();
        }
        if grooming.take_if(|pass| !pass.step(&mut db.keyspace, now)).is_some() {
            *last_groomed = now;
        }
        grooming.is_some()
    }

    /// Whether this node is to do something about its memory. If not, it forgets what it was doing.
    fn exceeds_limit(&mut self, db: &Dataset, incoming: usize) -> bool {
        let limit = self.limits.memory.bytes;
        let may_log = db.authority == Authority::Master && self.may_log(db.now());
        let usage = if limit > 0 && may_log { self.usage_before_credit(db) + incoming } else { 0 };
        let Eviction { ceiling, credit, credit_lapses, .. } = &mut self.eviction;
        if *credit > 0 && db.keyspace.is_snapshotting() {
            *credit_lapses = Time(db.now().0 + CREDIT_MILLIS);
        }
        // What has been freed since must not be credited as well.
        let has_lapsed = credit_lapses.has_passed(db.now());
        *credit = if has_lapsed { 0 } else { usage.saturating_sub(limit).min(*credit) };
        let exceeds = usage - *credit > limit;
        if !exceeds {
            *ceiling = None;
        }
        exceeds
    }

    fn evict_down_to(&mut self, db: &mut Dataset, target: usize) -> Room {
        let (started, mut attempts) = (self.read_clock(), 0_usize);
        let room = loop {
            if self.usage(db) <= target {
                break Room::Enough;
            }
            let Some(policy) = self.policy_with_candidates(db) else { break Room::Lacking };
            attempts += 1;
            if attempts.is_multiple_of(EVICTIONS_PER_CLOCK_READING)
                && self.read_clock().abs_diff(started) >= SLICE
            {
                break Room::Coming;
            }
            self.evict_one(db, policy);
        };
        if attempts > 0 {
            // The time is not that of the next command.
            self.read_clock();
            self.serve_blocked(db);
        }
        room
    }

    fn evict_one(&mut self, db: &mut Dataset, policy: Policy) {
        let (samples, now) = (self.limits.memory.samples, db.now());
        let evictor = &mut self.eviction.evictor;
        let victim = evictor.choose(&mut db.keyspace, policy, samples, now, &mut self.rng);
        let locks = &self.across.locks;
        let is_free = |it: &Victim| locks.is_none_held() || !locks.is_locked(Slot::of(&it.key));
        let Some(victim) = victim.filter(is_free) else { return };
        let before = self.usage_before_credit(db);
        let shareable = db.within(victim.db, |db| db.evict(&victim.key));
        if shareable > 0 {
            let freed = before.saturating_sub(self.usage_before_credit(db));
            if self.eviction.credit == 0 {
                self.eviction.credit_lapses = Time(now.0 + CREDIT_MILLIS);
            }
            self.eviction.credit += shareable.saturating_sub(freed);
        }
        self.announce_changes(db, None);
    }

    fn policy_with_candidates(&self, db: &Dataset) -> Option<Policy> {
        self.limits.memory.policy.filter(|policy| policy.candidates(&db.keyspace) > 0)
    }

    pub(crate) fn usage(&self, db: &Dataset) -> usize {
        self.usage_before_credit(db).saturating_sub(self.eviction.credit)
    }

    fn usage_before_credit(&self, db: &Dataset) -> usize {
        (self.gauge)(&db.keyspace).saturating_sub(db.passing_memory())
    }
}

impl Dataset {
    /// The bytes that are on their way to the log or to a snapshot. Evicting a key adds to them, so
    /// they must not count against the limit.
    pub fn passing_memory(&self) -> usize {
        let Dataset { keyspace, effects, .. } = self;
        let for_snapshot = || SNAPSHOT_ALLOWANCE + keyspace.snapshot_arrears();
        effects.capacity() + if keyspace.is_snapshotting() { for_snapshot() } else { 0 }
    }
}
