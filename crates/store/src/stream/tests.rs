use std::collections::BTreeMap;

use super::*;
use crate::{Packing, Time};

type Model = BTreeMap<StreamId, Vec<(Vec<u8>, Vec<u8>)>>;

fn id(number: u64) -> StreamId {
    StreamId { ms: number / 3 * 100, seq: number % 3 * 100 }
}

fn contents(entries: &Entries) -> Model {
    let own = |(name, value): (&[u8], &[u8])| (name.to_vec(), value.to_vec());
    entries.up_from(StreamId::ZERO).map(|e| (e.id, e.fields().map(own).collect())).collect()
}

#[test]
fn entries_agree_with_a_model_and_a_clone_keeps_what_it_had() {
    let packing = Packing { stream_node_entries: 5, stream_node_bytes: 400, ..Packing::default() };
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut entries, mut model) = (Entries::default(), Model::new());
    let mut earlier = (entries.clone(), model.clone());
    for step in 1..3000u64 {
        let near = id(step.saturating_sub(rng.u64(..120)));
        match rng.u8(..100) {
            0 => {
                let old = model.len();
                model.retain(|&id, _| id >= near);
                assert_eq!(entries.trim(Retain::From(near)), old - model.len());
            }
            1 => {
                let (keep, limit) = (rng.usize(..60), rng.usize(..40));
                let removed = entries.trim_chunks(Retain::Newest(keep), limit);
                assert!(removed <= limit.min(model.len().saturating_sub(keep)));
                (0..removed).for_each(|_| _ = model.pop_first());
            }
            2..5 => {
                assert_eq!(contents(&earlier.0), earlier.1, "step {step}");
                earlier = (entries.clone(), model.clone());
            }
            5..40 => assert_eq!(entries.delete(near), model.remove(&near).is_some()),
            _ => {
                let field = |_| (vec![rng.u8(..2)], vec![rng.u8(..); rng.usize(..150)]);
                let fields: Vec<_> = (0..=step % 7 / 5).map(field).collect();
                entries.append(id(step), fields.iter().map(|(n, v)| (&n[..], &v[..])), &packing);
                model.insert(id(step), fields);
            }
        }
        assert_eq!(entries.len(), model.len());
        assert_eq!(entries.get(near).is_some(), model.contains_key(&near));
        let (up, down) = (model.range(near..), model.range(..=near).rev());
        assert!(entries.up_from(near).map(|e| e.id).eq(up.map(|(&id, _)| id)), "step {step}");
        assert!(entries.down_from(near).map(|e| e.id).eq(down.map(|(&id, _)| id)), "step {step}");
    }
    assert_eq!(contents(&entries), model);
}

#[test]
fn pending_lists_agree_with_a_model_and_with_each_other() {
    let mut rng = fastrand::Rng::with_seed(2);
    let (mut group, mut model) = (Group::default(), BTreeMap::new());
    for step in 0..12_000u64 {
        let id = id(if step < 500 { 500 + step } else { rng.u64(..1500) });
        let (name, is_filling) = ([rng.u8(..3)], !(3000..11_000).contains(&step));
        let (owner, _) = group.enrol(&name, Time(0));
        if step == 2500 {
            let old = model.len();
            model.retain(|_, pending: &mut Pending| pending.owner != owner);
            assert_eq!(group.dismiss(&name), Some(old - model.len()));
        } else if is_filling {
            let pending = Pending { owner, delivered: Time(0), deliveries: step as i64 };
            group.assign(id, pending);
            model.insert(id, pending);
        } else {
            assert_eq!(group.acknowledge(id), model.remove(&id).is_some());
        }
        assert_eq!(group.pending().get(id), model.get(&id).copied());
        if step % 100 == 1 {
            let expected = || model.range(id..).map(|(&id, &pending)| (id, pending));
            assert!(group.pending().up_from(id).eq(expected()), "step {step}");
            let owned = expected().filter(|(_, it)| it.owner == owner).map(|(id, _)| id);
            assert!(group.consumer(owner).pending_from(id).eq(owned), "step {step}");
            assert_eq!(group.pending().len(), model.len());
        }
    }
}
