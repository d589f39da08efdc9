//! Hashes and sets, compared with the standard library's collections under random changes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use fastrand::Rng;
use skerry_store::hash::{HashMut, HashRef};
use skerry_store::set::{SetMut, SetRef};
use skerry_store::{Draw, Object, Packing, Time};

type Fields = BTreeMap<Vec<u8>, (Vec<u8>, Option<Time>)>;

/// Large enough that lengths and counts take more than one byte.
fn packings() -> [Packing; 2] {
    let [hash_entries, hash_value, set_entries, set_value] = [400; 4];
    let roomy = Packing { hash_entries, hash_value, set_entries, set_value, ..Packing::default() };
    [Packing::default(), roomy]
}

/// One of `range` names: integers of every width, or else text of many lengths.
fn name(rng: &mut Rng, range: i64, is_integer: bool) -> Vec<u8> {
    let number = rng.i64(0..range);
    let text = match is_integer {
        true => ((number - range / 2) << (number % 52)).to_string(),
        false => format!("{number}:").repeat(if number % 50 == 49 { 70 } else { 1 }),
    };
    text.into_bytes()
}

fn members(object: &Object) -> BTreeSet<Vec<u8>> {
    let mut members = BTreeSet::new();
    SetRef::new(object.body()).for_each(|member| assert!(members.insert(member.to_vec())));
    members
}

fn fields(object: &Object) -> Fields {
    let mut fields = Fields::new();
    HashRef::new(object.body()).for_each(|it| {
        assert!(fields.insert(it.field.to_vec(), (it.value.to_vec(), it.deadline)).is_none());
    });
    fields
}

#[test]
fn a_set_holds_what_it_was_given_and_its_copies_do_not_change() {
    for seed in 0..24 {
        let (mut rng, packing) = (Rng::with_seed(seed), packings()[seed as usize % 2]);
        let (range, text_from) = ([3, 40, 300, 2000][seed as usize / 2 % 4], seed / 8 * 1500);
        let (mut object, mut model) = (Object::empty(), BTreeSet::new());
        let mut copy = (object.clone(), model.clone());
        for step in 0..3000 {
            let is_integer = step < text_from || rng.bool();
            let member = name(&mut rng, range, is_integer);
            let mut set = SetMut::new(&mut object, &packing);
            match rng.u8(..10) {
                0 => set.pop(&mut rng, |member| assert!(model.remove(member), "seed {seed}")),
                1..=3 => assert_eq!(set.remove(&member), model.remove(&member), "seed {seed}"),
                _ => assert_eq!(set.insert(&member), model.insert(member.clone()), "seed {seed}"),
            }
            let set = SetRef::new(object.body());
            let found = (set.len(), set.contains(&member), object.is_spent());
            assert_eq!(found, (model.len(), model.contains(&member), model.is_empty()), "{seed}");
            if step % 500 == 499 {
                assert!(members(&copy.0) == copy.1 && members(&object) == model, "seed {seed}");
                copy = (object.clone(), model.clone());
            }
        }
    }
}

#[test]
fn a_hash_holds_what_it_was_given_and_sweeps_exactly_what_is_due() {
    for seed in 0..16 {
        let (mut rng, packing) = (Rng::with_seed(seed), packings()[seed as usize % 2]);
        let (range, longest) =
            ([3, 40, 300, 2000][seed as usize / 2 % 4], [60, 300][seed as usize / 8]);
        let (mut object, mut model) = (Object::empty(), Fields::new());
        let mut copy = (object.clone(), model.clone());
        for step in 0..3000 {
            let (field, value) =
                (name(&mut rng, range, false), vec![step as u8; rng.usize(..longest)]);
            let deadline = (step > 1500 && rng.bool()).then(|| Time(step + rng.i64(0..1000)));
            let mut hash = HashMut::new(&mut object, &packing);
            match (rng.u8(..10), model.get_mut(&field)) {
                (0..=2, _) => assert_eq!(hash.remove(&field), model.remove(&field).is_some()),
                (3, Some((_, old))) if step > 1500 => {
                    hash.set_deadline(&field, deadline);
                    *old = deadline;
                }
                _ => assert_eq!(
                    hash.insert(&field, &value, deadline),
                    model.insert(field.clone(), (value, deadline)).is_none(),
                ),
            }
            assert_eq!(hash.get(&field), model.get(&field).map(|(value, at)| (&value[..], *at)));
            assert_eq!(HashRef::new(object.body()).len(), model.len(), "seed {seed}");
            if step % 500 == 499 {
                while HashRef::new(object.body()).next_deadline().has_passed(Time(step)) {
                    HashMut::new(&mut object, &packing).sweep(Time(step));
                }
                model.retain(|_, (_, at)| at.is_none_or(|at| !at.has_passed(Time(step))));
                assert!(fields(&copy.0) == copy.1 && fields(&object) == model, "seed {seed}");
                copy = (object.clone(), model.clone());
            }
        }
    }
}

#[test]
fn draws_reach_every_member_and_repeat_none_unless_asked() {
    let (mut rng, packing) = (Rng::with_seed(1), Packing::default());
    for (len, prefix) in [(50, ""), (50, "text"), (600, "")] {
        let mut object = Object::empty();
        for number in 0..len {
            SetMut::new(&mut object, &packing).insert(format!("{prefix}{number}").as_bytes());
        }
        let distinct = [1, len / 4, len - 1, len + 1].map(Draw::Distinct);
        for draw in distinct.into_iter().chain([Draw::Repeated(2 * len)]) {
            let mut reached = BTreeSet::new();
            for _ in 0..30 * len / draw.count() {
                let mut drawn = Vec::new();
                _ = SetRef::new(object.body()).draw(draw, &mut rng, |member| {
                    drawn.push(member.to_vec());
                    ControlFlow::Continue(())
                });
                if let Draw::Distinct(count) = draw {
                    assert_eq!(drawn.len(), count.min(len));
                    assert_eq!(BTreeSet::from_iter(&drawn).len(), drawn.len());
                } else {
                    assert_eq!(drawn.len(), draw.count());
                }
                reached.extend(drawn);
            }
            assert!(reached == members(&object), "{draw:?} of {len}");
        }
    }
}
