//! Choosing the key to evict.
//!
//! Nothing keeps keys in order of use, which would cost each of them two pointers. Instead each
//! eviction samples some keys, and a small pool remembers the most dispensable that have been seen.

use fastrand::Rng;

use crate::sampling::MAX_DRAWS;
use crate::{Access, Counting, Db, Keyspace, Record, Time};

const POOL_SIZE: usize = 16;
/// Keys are drawn by the bucket, which is cheap enough to look at this many for each sample.
const KEYS_PER_SAMPLE: usize = 2;
/// One round of draws serves this many evictions, so that more of their cache misses overlap.
const EVICTIONS_PER_ROUND: usize = 3;
/// About as many as a bucket has.
const KEYS_PER_DRAW: usize = 5;
/// With fewer than one volatile key in this many, most buckets would hold none.
const RARE: usize = 8;

/// Which keys may be evicted, and which of them go first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    pub scope: Scope,
    pub order: Order,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    AllKeys,
    /// Those that have a deadline.
    Volatile,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    LeastRecent,
    LeastFrequent(Counting),
    Random,
    SoonestToExpire,
}

#[derive(Debug)]
pub struct Victim {
    pub db: usize,
    pub key: Vec<u8>,
}

#[derive(Debug, Default)]
pub struct Evictor {
    /// The next to go is last.
    pool: Vec<Candidate>,
    /// What the pool was ranked by.
    policy: Option<Policy>,
    /// How many more evictions the last round of draws is to serve.
    credit: usize,
}

#[derive(Debug)]
struct Candidate {
    victim: Victim,
    rank: i64,
    /// If either has changed since, the key has been used and its rank is out of date.
    stamps: (Option<Access>, Option<Time>),
}

impl Policy {
    /// How many keys it may evict.
    pub fn candidates(self, keyspace: &Keyspace) -> usize {
        keyspace.dbs().iter().map(|db| self.candidates_in(db)).sum()
    }

    fn candidates_in(self, db: &Db) -> usize {
        match self.scope {
            Scope::AllKeys => db.len(),
            Scope::Volatile => db.volatile_len(),
        }
    }

    fn covers(self, record: Record<'_>) -> bool {
        self.scope == Scope::AllKeys || record.deadline().is_some()
    }

    /// The lowest goes first.
    #[inline(always)]
    fn rank(self, record: Record<'_>, now: Time, rng: &mut Rng) -> i64 {
        let access = record.access().unwrap_or_default();
        let deadline = record.deadline().unwrap_or(Time::NEVER);
        match self.order {
            _ if deadline.has_passed(now) => i64::MIN,
            Order::LeastRecent => access.last_use(now).0,
            // Recency breaks ties.
            Order::LeastFrequent(counting) => {
                (i64::from(access.frequency(now, counting)) << 48) + access.last_use(now).0
            }
            Order::Random => rng.i64(0..),
            Order::SoonestToExpire => deadline.0,
        }
    }
}

impl Evictor {
    /// Takes a few microseconds. It may find nothing although there are [`Policy::candidates`], and
    /// will if it is called often enough.
    pub fn choose(
        &mut self,
        keyspace: &mut Keyspace,
        policy: Policy,
        samples: usize,
        now: Time,
        rng: &mut Rng,
    ) -> Option<Victim> {
        self.adopt(policy);
        if self.credit == 0 || self.pool.is_empty() {
            self.draw(keyspace, policy, samples, now, rng);
            self.credit = EVICTIONS_PER_ROUND;
        }
        self.credit -= 1;

        let is_current = |Candidate { victim, stamps, .. }: &Candidate| {
            let db = &keyspace[victim.db];
            let found =
                db.find(keyspace.layout().key(&victim.key)).filter(|_| !db.is_hidden(&victim.key));
            found.is_some_and(|(_, record)| (record.access(), record.deadline()) == *stamps)
        };
        let chosen = std::iter::from_fn(|| self.pool.pop()).find(is_current);
        if policy.order == Order::Random {
            self.pool.clear();
        }
        chosen.map(|candidate| candidate.victim)
    }

    /// Makes a key the next to go, if the policy lets it go at all.
    pub fn nominate(&mut self, policy: Policy, db: usize, record: Record<'_>) {
        self.adopt(policy);
        if policy.covers(record) {
            self.offer(db, record, i64::MIN);
        }
    }

    fn draw(
        &mut self,
        keyspace: &mut Keyspace,
        policy: Policy,
        samples: usize,
        now: Time,
        rng: &mut Rng,
    ) {
        let wanted = match policy.order {
            // Among more keys, a random choice would favour the tables whose buckets are fullest.
            Order::Random => 1,
            _ => samples * KEYS_PER_SAMPLE * EVICTIONS_PER_ROUND,
        };
        let (total, mut rank_rng) = (policy.candidates(keyspace), rng.fork());
        let (mut seen, mut draws) = (0, 0);
        while total > 0 && seen < wanted && draws < samples * RARE {
            let index = weighted_db(keyspace, policy, rng.usize(..total));
            let db = &mut keyspace[index];
            // A round that kept to one database could miss a colder one many times running.
            let most = if policy.candidates_in(db) == total { MAX_DRAWS } else { 1 };
            let due = (wanted - seen).div_ceil(KEYS_PER_DRAW).min(most);
            let visit = |record: Record<'_>| {
                if policy.covers(record) {
                    seen += 1;
                    let rank = policy.rank(record, now, &mut rank_rng);
                    if self.pool.len() < POOL_SIZE || rank < self.pool[0].rank {
                        self.offer(index, record, rank);
                    }
                }
            };
            if policy.candidates_in(db) * RARE < db.len() {
                db.sample_volatile(visit);
                draws += RARE;
            } else {
                db.sample(rng, due, visit);
                draws += due;
            }
        }
    }

    fn adopt(&mut self, policy: Policy) {
        if self.policy.replace(policy) != Some(policy) {
            self.pool.clear();
        }
    }

    /// In a full pool, it takes the place of the least dispensable.
    fn offer(&mut self, db: usize, record: Record<'_>, rank: i64) {
        let is_full = self.pool.len() == POOL_SIZE;
        let is_same =
            |it: &Candidate| it.rank == rank && it.victim.db == db && it.victim.key == record.key();
        if self.pool.iter().any(is_same) {
            return;
        }
        let mut key = if is_full { self.pool.remove(0).victim.key } else { Vec::new() };
        record.key().clone_into(&mut key);
        let stamps = (record.access(), record.deadline());
        let at = self.pool.partition_point(|it| it.rank > rank);
        self.pool.insert(at, Candidate { victim: Victim { db, key }, rank, stamps });
    }
}

/// The database that holds the `nth` candidate.
fn weighted_db(keyspace: &Keyspace, policy: Policy, nth: usize) -> usize {
    let mut passed = 0;
    let holds_it = |db| {
        passed += policy.candidates_in(db);
        nth < passed
    };
    keyspace.dbs().iter().position(holds_it).expect("there are that many")
}
