//! Sorted sets against a sorted vector.

use skerry_store::sorted_set::{self, Cut, Entry, SortedSetMut, SortedSetRef};
use skerry_store::{Object, Packing};

#[derive(Clone, Default)]
struct Model(Vec<(Vec<u8>, f64)>);

impl Model {
    fn entries(&self) -> Vec<Entry<'_>> {
        self.0.iter().map(|(member, score)| (&member[..], *score)).collect()
    }

    fn place(&self, entry: Entry<'_>) -> Result<usize, usize> {
        self.0.binary_search_by(|(member, score)| sorted_set::order(&(member, *score), &entry))
    }

    #[track_caller]
    fn assert_equals(&self, object: &Object) {
        let (set, entries) = (SortedSetRef::new(object.body()), self.entries());
        assert!(set.iter().eq(entries.iter().copied()));
        assert!(set.iter().rev().eq(entries.iter().rev().copied()));
        for (rank, &(member, score)) in entries.iter().enumerate() {
            assert_eq!(set.rank(member), Some((rank, score)));
        }
        let mut scanned = 0;
        assert_eq!(set.scan(0, usize::MAX, |_| scanned += 1), 0);
        assert_eq!((scanned, object.is_spent()), (entries.len(), entries.is_empty()));
    }
}

/// Grows a set, and then empties it, while an earlier copy must stay as it was.
fn exercise(seed: u64, members: usize, padding: usize, packing: &Packing) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (mut object, mut model) = (Object::empty(), Model::default());
    let mut copy = (object.clone(), model.clone());
    for step in 0.. {
        let is_growing = step < 2 * members;
        if !is_growing && model.0.is_empty() {
            break;
        }
        let id = rng.usize(..members);
        let member = if id == 0 {
            vec![]
        } else {
            format!("{id:width$}", width = id % padding).into_bytes()
        };
        let scores = [0.0, -0.0, 127.0, 128.0, -32769.0, 3e9, f64::INFINITY, rng.f64()];
        let score = scores[rng.usize(..=(step / 8).min(7))];

        let mut set = SortedSetMut::new(&mut object, packing);
        let old = set.read().score(&member).map(|old| model.place((&member, old)).unwrap());
        match rng.u8(..if is_growing { 60 } else { 6 }) {
            0 if !is_growing => {
                let start = rng.usize(..model.0.len());
                let most = members >> rng.u8(..6);
                let end = model.0.len().min(start + 1 + rng.usize(..most));
                set.remove_range(start..end);
                model.0.drain(start..end);
            }
            ..5 => {
                assert_eq!(set.remove(&member), old.map(|at| model.0.remove(at)).is_some());
            }
            _ => {
                set.update(&member, |seen| {
                    assert_eq!(seen, old.map(|at| model.0.remove(at).1));
                    Some(score)
                });
                model.0.insert(model.place((&member, score)).unwrap_err(), (member, score));
            }
        }
        let below = model.0.partition_point(|entry| entry.1 < score);
        assert_eq!(set.read().count_before(Cut::at_score(score, false)), below, "seed {seed}");
        if step % (members / 2) == 0 {
            copy.1.assert_equals(&copy.0);
            copy = (object.clone(), model.clone());
        }
        if step == members {
            object = sorted_set::build(model.entries(), packing);
        }
    }
    copy.1.assert_equals(&copy.0);
    model.assert_equals(&object);
}

#[test]
fn a_packed_sorted_set_agrees_with_a_vector() {
    let roomy = Packing { sorted_set_entries: 1000, sorted_set_value: 1000, ..Packing::default() };
    (0..10).for_each(|seed| exercise(seed, 40, 12, &roomy));
    exercise(10, 600, 600, &roomy);
}

#[test]
fn a_large_sorted_set_agrees_with_a_vector() {
    (0..2).for_each(|seed| exercise(seed, 5000, 12, &Packing::default()));
    exercise(2, 3000, 3000, &Packing::default());
}

#[test]
fn a_large_sorted_set_costs_about_forty_bytes_beyond_each_member() {
    let (mut object, packing, len) = (Object::empty(), Packing::default(), 20_000);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut set = SortedSetMut::new(&mut object, &packing);
    (0..len).for_each(|id| set.update(format!("{id:08}").as_bytes(), |_| Some(rng.f64())));
    let overhead = object.memory_usage() / len - 8;
    assert!(overhead <= 44, "{overhead} bytes");
}
