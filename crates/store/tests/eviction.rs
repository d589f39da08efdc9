//! Which keys are chosen for eviction, in keyspaces of awkward shapes.

use std::collections::BTreeMap;

use fastrand::Rng;
use skerry_store::sorted_set::{SortedSetMut, SortedSetRef};
use skerry_store::{
    Access, Bin, Body, Content, Evictor, Grooming, Keyspace, Kind, Layout, Object, Order, Packing,
    Policy, Scope, Time,
};

const NOW: Time = Time(1_000_000_000);
const LAYOUTS: [Layout; 2] = [Layout::Whole, Layout::BySlot];

struct Cache {
    keyspace: Keyspace,
    evictor: Evictor,
    rng: Rng,
}

impl Cache {
    fn new(layout: Layout) -> Cache {
        let keyspace = Keyspace::new(layout, 3, Bin::default());
        Cache { keyspace, evictor: Evictor::default(), rng: Rng::with_seed(1) }
    }

    fn put(&mut self, db: usize, name: &str, idle_seconds: u64, deadline: Option<Time>) {
        let (key, value) = (self.keyspace.layout().key(name.as_bytes()), Content::Bytes(b"v"));
        let old = self.keyspace[db].find(key).map(|(found, _)| found);
        let access = Access::before(NOW, idle_seconds);
        self.keyspace[db].put(key, old, Kind::String, value, deadline, access);
    }

    /// The names of `count` keys, which must be found within so many attempts.
    fn evict(&mut self, policy: Policy, count: usize, attempts: usize) -> Vec<String> {
        let Cache { keyspace, evictor, rng } = self;
        let attempt = |_| {
            let victim = evictor.choose(keyspace, policy, 5, NOW, rng)?;
            let key = keyspace.layout().key(&victim.key);
            let (found, _) = keyspace[victim.db].find(key).expect("a victim exists");
            keyspace[victim.db].evict(found);
            String::from_utf8(victim.key).ok()
        };
        let names: Vec<_> = (0..attempts).filter_map(attempt).take(count).collect();
        assert_eq!(names.len(), count);
        names
    }
}

fn share(names: &[String], part: &str) -> f64 {
    names.iter().filter(|name| name.contains(part)).count() as f64 / names.len() as f64
}

#[test]
fn old_keys_go_first_whether_they_share_a_slot_or_a_database_or_not() {
    let policy = Policy { scope: Scope::AllKeys, order: Order::LeastRecent };
    for layout in LAYOUTS {
        for (old, new, db_of_new) in [("{t}old", "new", 0), ("old", "{t}new", 0), ("old", "new", 2)]
        {
            let mut cache = Cache::new(layout);
            for number in 0..5000 {
                cache.put(0, &format!("{old}{number}"), 100, None);
                cache.put(db_of_new, &format!("{new}{number}"), 1, None);
            }
            let evicted = cache.evict(policy, 3000, 3100);
            assert!(share(&evicted, "old") > 0.97, "{layout:?}, {old}, {new}");
        }
    }
}

#[test]
fn a_random_choice_favours_no_slot() {
    let mut cache = Cache::new(Layout::BySlot);
    for number in 0..10_000 {
        cache.put(0, &format!("{{t}}{number}"), 0, None);
        cache.put(0, &format!("{number}"), 0, None);
    }
    let evicted = cache.evict(Policy { scope: Scope::AllKeys, order: Order::Random }, 2000, 2100);
    let crowded = share(&evicted, "{t}");
    assert!((0.4..0.6).contains(&crowded), "{crowded}");
}

#[test]
fn rare_volatile_keys_are_found_at_once() {
    for layout in LAYOUTS {
        let mut cache = Cache::new(layout);
        (0..100_000).for_each(|number| cache.put(1, &format!("{number}"), 100, None));
        for order in [Order::LeastRecent, Order::Random, Order::SoonestToExpire] {
            (0..3).for_each(|n| cache.put(1, &format!("rare{n}"), 0, Some(Time(NOW.0 + 5))));
            let evicted = cache.evict(Policy { scope: Scope::Volatile, order }, 3, 10);
            assert_eq!(share(&evicted, "rare"), 1.0);
        }
    }
}

#[test]
fn a_candidate_that_has_lost_its_deadline_is_spared() {
    let policy = Policy { scope: Scope::Volatile, order: Order::SoonestToExpire };
    let mut cache = Cache::new(Layout::Whole);
    for (name, ttl) in [("a", 1), ("b", 2), ("c", 3)] {
        cache.put(0, name, 0, Some(Time(NOW.0 + ttl)));
    }
    assert_eq!(cache.evict(policy, 1, 1), ["a"]);
    cache.put(0, "b", 0, None);
    assert_eq!(cache.evict(policy, 1, 1), ["c"]);
}

#[test]
fn compacting_moves_every_small_value_and_changes_none() {
    for layout in LAYOUTS {
        let mut keyspace = Keyspace::new(layout, 2, Bin::default());
        for number in 0..2000 {
            let (name, value) = (number.to_string(), format!("{number:300}"));
            let (key, value) = (layout.key(name.as_bytes()), Content::Bytes(value.as_bytes()));
            keyspace[1].put(key, None, Kind::String, value, None, Access::at(NOW));
        }
        let values = |keyspace: &Keyspace| -> BTreeMap<_, _> {
            let values = keyspace[1].records().map(|record| record.body().bytes());
            values.map(|bytes| (bytes.to_vec(), bytes.as_ptr())).collect()
        };
        let (before, mut pass) = (values(&keyspace), Grooming::compacting());
        while pass.step(&mut keyspace, NOW) {}
        let after = values(&keyspace);
        assert!(before.keys().eq(after.keys()) && after.len() == 2000);
        assert!(before.values().zip(after.values()).all(|(old, new)| old != new));
    }
}

#[test]
fn compacting_shrinks_a_large_collection_unless_a_copy_shares_it() {
    let (mut object, packing) = (Object::empty(), Packing::default());
    let mut set = SortedSetMut::new(&mut object, &packing);
    (0..20_000).for_each(|id| set.update(format!("{id:08}").as_bytes(), |_| Some(f64::from(id))));
    (0..20_000).step_by(3).for_each(|id| _ = set.remove(format!("{id:08}").as_bytes()));
    let entries = |body: Body<'_>| {
        let set = SortedSetRef::new(body);
        Vec::from_iter(set.iter().map(|(member, score)| (member.to_vec(), score, set.rank(member))))
    };
    let (expected, size) = (entries(object.body()), object.memory_usage());
    let (mut keyspace, key) =
        (Keyspace::new(Layout::Whole, 1, Bin::default()), Layout::Whole.key(b"k"));
    keyspace[0].put(
        key,
        None,
        Kind::SortedSet,
        Content::Object(object.clone()),
        None,
        Access::at(NOW),
    );
    let mut compacted = || {
        let mut pass = Grooming::compacting();
        while pass.step(&mut keyspace, NOW) {}
        let (_, record) = keyspace[0].find(key).unwrap();
        assert!(entries(record.body()) == expected);
        record.shareable_memory()
    };
    assert_eq!(compacted(), size);
    drop(object);
    assert!(compacted() < size * 4 / 5);
}
