//! Finds the busiest keys and the largest, on request and under any eviction policy.
//!
//! Uses are counted in a Misra-Gries summary. When it is full, a new key is not admitted, and costs
//! every key in it one unit of credit. So a key that gets over one use in [`CAPACITY`] is sure to
//! be there at the end, and its count is short by no more than that share of all uses.

use std::cmp::Reverse;

use ahash::AHashMap;
use skerry_protocol::Slot;
use skerry_protocol::command::Flags;
use skerry_store::Cursor;

use crate::monitors::Monitor;
use crate::parse::count;
use crate::{Context, Outcome, Request};

const CAPACITY: usize = 4096;
/// Longer names are cut, which bounds a summary and a reply.
const MAX_NAME: usize = 1024;
const MAX_SAMPLERS: usize = 4;
/// How many keys are measured between two clients' requests.
const KEYS_PER_STEP: usize = 512;

pub(crate) struct Sampler {
    /// By name, followed by the database's number.
    keys: AHashMap<Box<[u8]>, Tally>,
    slots: Vec<usize>,
    total: usize,
    scratch: Vec<u8>,
}

/// Since the key was last admitted.
#[derive(Default)]
struct Tally {
    reads: usize,
    writes: usize,
    credit: usize,
}

impl Sampler {
    fn new() -> Sampler {
        Sampler {
            keys: AHashMap::new(),
            slots: vec![0; Slot::COUNT],
            total: 0,
            scratch: Vec::new(),
        }
    }

    pub(crate) fn note(&mut self, request: &Request<'_>, db: usize, is_sharded: bool) {
        for position in request.command.key_positions(request.args) {
            self.count(&request[position], db, request.command.has(Flags::WRITE));
            if is_sharded {
                self.slots[request.slot().index()] += 1;
            }
        }
    }

    fn count(&mut self, key: &[u8], db: usize, is_write: bool) {
        self.total += 1;
        self.scratch.clear();
        self.scratch.extend(cut(key));
        self.scratch.extend((db as u32).to_le_bytes());
        let has_room = self.keys.len() < CAPACITY;
        let tally = match self.keys.get_mut(&*self.scratch) {
            Some(tally) => tally,
            None if has_room => self.keys.entry((*self.scratch).into()).or_default(),
            None => {
                return self.keys.retain(|_, tally| {
                    tally.credit -= 1;
                    tally.credit > 0
                });
            }
        };
        tally.credit += 1;
        *if is_write { &mut tally.writes } else { &mut tally.reads } += 1;
    }

    fn busiest(&self, most: usize) -> Vec<(&[u8], u32, &Tally)> {
        let keys = self.keys.iter().map(|(name, tally)| {
            let (key, db) = name.split_last_chunk().expect("it ends with the database");
            (key, u32::from_le_bytes(*db), tally)
        });
        greatest(keys.collect(), most, |(.., tally)| tally.reads + tally.writes)
    }
}

pub(crate) fn start_sampling(cx: &mut Context<'_>) -> Outcome {
    let monitors = &mut cx.services.monitors;
    if monitors.values().filter(|it| matches!(it, Monitor::Keys(_))).count() >= MAX_SAMPLERS {
        return Err(format!("ERR {MAX_SAMPLERS} clients are sampling already").into());
    }
    monitors.insert(cx.session.id, Monitor::Keys(Box::new(Sampler::new())));
    cx.reply.ok();
    Ok(())
}

/// Replies with the number of uses, `[key, db, reads, writes]` for keys, and `[slot, uses]` for
/// slots.
pub(crate) fn hottest(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let most = count(&req[1])?;
    let Some(Monitor::Keys(sampler)) = cx.services.monitors.remove(&cx.session.id) else {
        return Err("ERR this connection has not sent SKERRY.SAMPLE".into());
    };
    let keys = sampler.busiest(most);
    cx.reply.array(3);
    cx.reply.count(sampler.total);
    cx.reply.array(keys.len());
    for (key, db, tally) in keys {
        cx.reply.array(4);
        cx.reply.bulk(key);
        for figure in [db as usize, tally.reads, tally.writes] {
            cx.reply.count(figure);
        }
    }
    let used = sampler.slots.iter().copied().enumerate().filter(|&(_, uses)| uses > 0);
    let slots = greatest(used.collect(), most, |&(_, uses)| uses);
    cx.reply.array(slots.len());
    for (slot, uses) in slots {
        cx.reply.array(2);
        cx.reply.count(slot);
        cx.reply.count(uses);
    }
    Ok(())
}

/// Replies with the next cursor, which is 0 at the end, the number of keys in the step, and
/// `[key, type, bytes]` for the largest.
pub(crate) fn largest(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (cursor, most) = (Cursor::from(count(&req[1])? as u64), count(&req[2])?);
    let (now, mut keys) = (cx.db.now(), Vec::new());
    let next = cx.db.raw().scan(cursor, KEYS_PER_STEP, |record| {
        if record.deadline().is_none_or(|deadline| deadline >= now) {
            keys.push((record.key(), record.kind(), record.memory_usage()));
        }
    });
    cx.reply.array(3);
    cx.reply.count(next.map_or(0, u64::from) as usize);
    cx.reply.count(keys.len());
    let keys = greatest(keys, most, |&(.., bytes)| bytes);
    cx.reply.array(keys.len());
    for (key, kind, bytes) in keys {
        cx.reply.array(3);
        cx.reply.bulk(cut(key));
        cx.reply.bulk(kind.name());
        cx.reply.count(bytes);
    }
    Ok(())
}

fn cut(key: &[u8]) -> &[u8] {
    &key[..key.len().min(MAX_NAME)]
}

/// In no order.
fn greatest<T>(mut all: Vec<T>, most: usize, weight: impl Fn(&T) -> usize) -> Vec<T> {
    if all.len() > most {
        all.select_nth_unstable_by_key(most, |it| Reverse(weight(it)));
        all.truncate(most);
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_key_stands_out_of_a_crowd_that_does_not_fit() {
        let (mut sampler, crowd) = (Sampler::new(), 20 * CAPACITY);
        for number in 0..crowd {
            sampler.count(number.to_string().as_bytes(), 0, false);
            if number % 500 == 499 {
                sampler.count(b"busy", 3, true);
            }
            assert!(sampler.keys.len() <= CAPACITY);
        }
        let [(b"busy", 3, tally)] = sampler.busiest(1)[..] else { panic!("it was missed") };
        let (exact, error) = (crowd / 500, sampler.total / CAPACITY);
        assert!((exact - error..=exact).contains(&tally.writes), "{}", tally.writes);
    }
}
