use std::collections::VecDeque;

use fastrand::Rng;

use super::*;

type Model = VecDeque<Vec<u8>>;

fn element(rng: &mut Rng) -> Vec<u8> {
    let len = match rng.u8(..100) {
        0 => [3000, 16_383, 16_384][rng.usize(..3)],
        1..10 => rng.usize(126..130),
        _ => rng.usize(..3),
    };
    vec![rng.u8(0x7f..0x82); len]
}

fn change(list: &mut ListMut<'_>, model: &mut Model, rng: &mut Rng, is_growing: bool) {
    let (end, element) = (if rng.bool() { End::Head } else { End::Tail }, element(rng));
    let (len, count) = (model.len(), rng.usize(..=model.len().min(12)));
    let mut take = || if end == End::Head { model.pop_front() } else { model.pop_back() };
    match rng.u8(..if is_growing { 40 } else { 12 }) {
        0 => list.pop(end, count, |popped| assert_eq!(Some(popped), take().as_deref())),
        1 => {
            list.discard(end, count);
            (0..count).for_each(|_| _ = take());
        }
        2 => {
            let mut copies: Vec<_> = (0..len).filter(|&index| model[index] == element).collect();
            let surplus = copies.len().saturating_sub(count);
            copies.drain(if end == End::Head {
                copies.len() - surplus..copies.len()
            } else {
                0..surplus
            });
            assert_eq!(list.remove(&element, end, count), copies.len());
            copies.iter().rev().for_each(|&index| _ = model.remove(index));
        }
        3..6 if len > 0 => {
            let index = rng.usize(..len);
            list.set(index, &element);
            model[index] = element;
        }
        6..9 if len > 0 => {
            let index = rng.usize(..=len);
            list.insert(index, &element);
            model.insert(index, element);
        }
        _ => {
            assert_eq!(list.push(end, &element), len + 1);
            model.insert(if end == End::Head { 0 } else { len }, element);
        }
    }
}

fn assert_holds(object: &Object, model: &Model) {
    let list = ListRef::new(object.body());
    assert!(list.iter().eq(model) && list.iter().rev().eq(model.iter().rev()));
    assert_eq!((list.len(), object.is_spent()), (model.len(), model.is_empty()));
    assert_eq!(list.peek(End::Tail), model.back().map(Vec::as_slice));
    if let Form::Large(list) = list.0 {
        assert!(list.chunks.iter().all(|chunk| chunk.len > 0));
        assert_eq!(list.size, model.iter().map(|element| run::size(element)).sum());
    }
}

#[test]
fn a_list_and_its_snapshots_agree_with_a_model() {
    for (seed, list_size) in [0, 1, 2, 7, 128, -1, -2, -5].into_iter().enumerate() {
        let (mut rng, packing) =
            (Rng::with_seed(seed as u64), Packing { list_size, ..Packing::default() });
        let (mut object, mut model) = (Object::empty(), Model::new());
        for round in 0..120 {
            let snapshot = (object.clone(), model.clone());
            for _ in 0..40 {
                let mut list = ListMut::new(&mut object, &packing);
                change(&mut list, &mut model, &mut rng, round % 24 < 10);
                let index = rng.usize(..=model.len());
                let expected = model.get(index).map(Vec::as_slice);
                assert_eq!(list.read().iter_from(index).next(), expected, "seed {seed}");
            }
            assert_holds(&object, &model);
            assert_holds(&snapshot.0, &snapshot.1);
        }
    }
}

#[test]
fn memory_follows_the_elements() {
    for (len, count) in [(10, 200), (10, 20_000), (3000, 100)] {
        let (mut object, element) = (Object::empty(), vec![0; len]);
        let mut list = ListMut::new(&mut object, &Packing::default());
        (0..count).for_each(|_| _ = list.push(End::Head, &element));
        assert!(list.object.memory_usage() < count * run::size(&element) * 4 / 3, "{len} {count}");
        list.discard(End::Tail, count - 1);
        assert!(object.memory_usage() < 4 * len, "{len} {count}");
    }
}

#[test]
fn pushes_and_pops_seldom_move_a_chunk() {
    use End::{Head, Tail};

    for len in [100, 670, 680, 5000] {
        for ends in [[Head, Head], [Tail, Tail], [Head, Tail]] {
            let (mut object, mut moves) = (Object::empty(), 0);
            let mut list = ListMut::new(&mut object, &Packing::default());
            (0..len).for_each(|_| _ = list.push(Tail, b"0123456789"));
            for end in ends.into_iter().cycle().take(2000) {
                let place = list.read().peek(end).map(<[u8]>::as_ptr);
                list.push(end, b"0123456789");
                let index = if end == Head { 1 } else { len - 1 };
                moves +=
                    usize::from(list.read().iter_from(index).next().map(<[u8]>::as_ptr) != place);
                list.discard(end.opposite(), 1);
            }
            assert!(moves < 200, "{moves} moves among {len} elements, pushing at {ends:?}");
        }
    }
}
