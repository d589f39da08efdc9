//! The store against a plain map, under seeded random changes.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use skerry_store::{
    Access, Bin, Content, Cursor, DbBuilder, Keep, Keyspace, Kind, Layout, Record, Time,
};

type Contents = BTreeMap<Vec<u8>, (Vec<u8>, Option<Time>)>;

const LAYOUTS: [Layout; 2] = [Layout::Whole, Layout::BySlot];
const KEYS: u32 = 3000;

struct Pair {
    store: Keyspace,
    model: [Contents; 2],
    rng: Rng,
}

impl Pair {
    fn new(layout: Layout, seed: u64) -> Pair {
        let (store, rng) = (Keyspace::new(layout, 2, Bin::default()), Rng::with_seed(seed));
        let mut pair = Pair { store, model: Default::default(), rng };
        pair.churn(2 * KEYS, 5);
        pair
    }

    /// Makes random changes, of which `removals` in a hundred are removals.
    fn churn(&mut self, changes: u32, removals: u8) {
        for _ in 0..changes {
            let (db, number) = (usize::from(self.rng.u8(..8) == 0), self.rng.u32(..KEYS));
            // Few tags, so that tables grow past one segment in both layouts.
            let padding = if number % 50 == 0 { 300 } else { 0 };
            let name = format!("{{{}}}{number:padding$}", number % 3).into_bytes();
            if self.rng.u8(..100) < removals {
                self.remove(db, &name)
            } else {
                self.write(db, name)
            }
        }
    }

    fn remove(&mut self, db: usize, name: &[u8]) {
        let found = self.store[db].find(self.store.layout().key(name)).map(|(found, _)| found);
        let expected = self.model[db].remove(name);
        assert_eq!(found.is_some(), expected.is_some());
        match found.zip(expected) {
            Some((found, _)) if self.rng.bool() => self.store[db].remove(found),
            Some((found, (value, _))) => {
                assert_eq!(self.store[db].take(found).body().bytes(), value)
            }
            None => {}
        }
    }

    fn write(&mut self, db: usize, name: Vec<u8>) {
        let len = *self.rng.choice(&[0, 8, 8, 8, 8, 40, 255, 256, 5000]).unwrap();
        let bytes = vec![self.rng.u8(..); len];
        let deadline = self.rng.bool().then(|| Time(self.rng.i64(0..1000)));
        let key = self.store.layout().key(&name);
        let expected = self.model[db].entry(name.clone()).or_default();
        let old_deadline = std::mem::replace(&mut expected.1, deadline);
        match self.store[db].find(key).map(|(found, _)| found) {
            Some(found) if self.rng.bool() => {
                let change = |value: &mut Vec<u8>| {
                    value.truncate(100);
                    value.extend(&bytes);
                };
                change(&mut expected.0);
                self.store[db].edit(found, Access::default(), |object| {
                    change(object.bytes_mut());
                    ((), Keep::Yes)
                });
                if old_deadline != deadline {
                    let (found, _) = self.store[db].find(key).unwrap();
                    self.store[db].set_deadline(found, deadline, Access::default());
                }
            }
            old => {
                let content = Content::Bytes(&bytes);
                self.store[db].put(key, old, Kind::String, content, deadline, Access::default());
                expected.0 = bytes;
            }
        }
    }

    fn flush(&mut self) {
        self.store.flush(0);
        self.model[0].clear();
    }

    /// Replaces the first database with one that is built in bulk.
    fn rebuild(&mut self) {
        let mut builder = DbBuilder::new(self.store.layout());
        for (name, (value, deadline)) in &self.model[0] {
            builder.add(name, Kind::String, Content::Bytes(value), *deadline, Access::default());
        }
        self.store.flush(0);
        builder.build_into(&mut self.store[0]).unwrap();
    }

    fn swap(&mut self) {
        self.store.swap(0, 1);
        self.model.swap(0, 1);
    }

    fn check(&self) {
        for (db, model) in self.store.dbs().iter().zip(&self.model) {
            let mut contents = Contents::new();
            db.records().for_each(|record| collect(&mut contents, record));
            assert!(contents == *model);
            assert_eq!(db.len(), model.len());
            let deadlines = model.values().filter_map(|&(_, deadline)| deadline);
            assert_eq!(db.volatile_len(), deadlines.clone().count());
            let swept_at = db.most_overdue(Time::NEVER, |_| false).map_or(Time::NEVER, |it| it.0);
            assert!(swept_at <= deadlines.min().unwrap_or(Time::NEVER));
        }
    }
}

fn collect(contents: &mut Contents, record: Record<'_>) {
    let value = (record.body().bytes().to_vec(), record.deadline());
    assert!(contents.insert(record.key().to_vec(), value).is_none(), "a key came twice");
}

fn for_each_seed(test: impl Fn(Pair)) {
    for (seed, layout) in (0..4).zip(LAYOUTS.into_iter().cycle()) {
        println!("seed {seed}, {layout:?}");
        test(Pair::new(layout, seed));
    }
}

#[test]
fn the_store_holds_what_was_written_as_it_grows_and_shrinks() {
    for_each_seed(|mut pair| {
        for removals in [30, 100, 100, 10] {
            pair.churn(3 * KEYS, removals);
            pair.check();
        }
    });
}

#[test]
fn a_database_that_is_built_in_bulk_is_like_any_other() {
    for_each_seed(|mut pair| {
        for more in [0, 20_000] {
            let names = (0..more).map(|number| format!("more {number}").into_bytes());
            pair.model[0].extend(names.map(|name| (name, (b"value".to_vec(), None))));
            for removals in [10, 100, 100] {
                pair.rebuild();
                pair.check();
                let is_found = |name| pair.store[0].find(pair.store.layout().key(name)).is_some();
                assert!(pair.model[0].keys().map(Vec::as_slice).all(is_found));
                pair.churn(3 * KEYS, removals);
                pair.check();
            }
        }
    });
}

#[test]
fn a_snapshot_is_the_data_as_it_was_when_it_began() {
    for_each_seed(|mut pair| {
        // Each snapshot also shows that the one before left no marks.
        for removals in [20, 98, 5, 50] {
            let (expected, mut found) = (pair.model.clone(), <[Contents; 2]>::default());
            pair.store.begin_snapshot();
            loop {
                pair.churn(600, removals);
                match pair.rng.u8(..30) {
                    0 => pair.flush(),
                    1 | 2 => pair.swap(),
                    _ => {}
                }
                let step = pair.store.step_snapshot(1);
                for part in &step.parts {
                    part.records().for_each(|record| collect(&mut found[part.db], record));
                }
                if step.is_last {
                    break;
                }
            }
            assert!(found == expected);
            pair.check();
        }
    });
}

#[test]
fn a_scan_returns_once_each_key_that_exists_throughout() {
    for_each_seed(|mut pair| {
        for removals in [90, 0] {
            let mut lasting: BTreeSet<_> = pair.model[0].keys().cloned().collect();
            let (mut seen, mut cursor) = (Contents::new(), Some(Cursor::default()));
            while let Some(from) = cursor {
                let (before, count) = (seen.len(), pair.rng.usize(1..200));
                cursor = pair.store[0].scan(from, count, |record| collect(&mut seen, record));
                assert!(seen.len() - before <= count + 1);
                pair.churn(200, removals);
                lasting.retain(|key| pair.model[0].contains_key(key));
            }
            let missed = lasting.iter().filter(|&key| !seen.contains_key(key)).count();
            assert!(missed == 0, "{missed} keys were missed");
        }
    });
}

#[test]
fn sweeping_finds_every_key_that_is_due_and_no_other() {
    for_each_seed(|mut pair| {
        for now in (100..=1000).step_by(100).map(Time) {
            while let Some((_, slot)) = pair.store[0].most_overdue(now, |_| false) {
                for name in pair.store[0].sweep_slot(slot, now) {
                    assert!(pair.model[0][&name].1.unwrap() < now);
                    pair.remove(0, &name);
                }
            }
            assert!(pair.model[0].values().all(|&(_, deadline)| deadline.is_none_or(|d| d >= now)));
            pair.churn(300, 30);
        }
        pair.check();
    });
}

#[test]
fn random_picks_reach_every_key() {
    for layout in LAYOUTS {
        let mut pair = Pair::new(layout, 0);
        pair.flush();
        assert!(pair.store[0].random(&mut pair.rng).is_none());
        pair.churn(12, 0);
        let mut pick = || pair.store[0].random(&mut pair.rng).unwrap().key().to_vec();
        let picked: BTreeSet<_> = std::iter::repeat_with(&mut pick).take(500).collect();
        assert!(picked.iter().eq(pair.model[0].keys()));
    }
}
