use std::ops::Range;

use super::*;

fn of(numbers: Range<u32>, sparse_limit: usize) -> Vec<u8> {
    let elements: Vec<_> = numbers.map(|number| number.to_string()).collect();
    let mut string = EMPTY.to_vec();
    add(&mut string, elements.iter().map(String::as_bytes), sparse_limit).unwrap();
    string
}

#[test]
fn estimates_are_within_three_standard_errors() {
    for count in [0, 1, 10, 1000, 20_000, 200_000] {
        let error = estimate(&of(0..count, 3000)).unwrap().abs_diff(count.into());
        assert!(error as f64 <= f64::from(count) * 0.0243, "{count} is off by {error}");
    }
}

#[test]
fn both_forms_hold_the_same_registers() {
    for count in [1, 100, 3000, 12_000] {
        let (mut sparse, dense) = (of(0..count, usize::MAX), of(0..count, 0));
        assert!(!is_dense(&sparse) && is_dense(&dense));
        assert_eq!(estimate(&sparse), estimate(&dense));
        make_dense(&mut sparse).unwrap();
        assert_eq!(sparse, dense);
    }
}

#[test]
fn a_union_is_what_adding_all_the_elements_gives() {
    for limits in [[0, 0], [0, usize::MAX], [usize::MAX, usize::MAX]] {
        let (mut union, mut merged) = (Union::default(), EMPTY.to_vec());
        union.include(&of(0..2000, limits[0])).unwrap();
        union.include(&of(1000..3000, limits[1])).unwrap();
        union.store(&mut merged, 3000);
        assert_eq!(merged, of(0..3000, 0));
        assert_eq!(Ok(union.estimate()), estimate(&merged));
    }
}

#[test]
fn a_rank_too_high_for_the_sparse_form_makes_it_dense() {
    let mut string = EMPTY.to_vec();
    assert_eq!(raise(&mut string, REGISTERS - 1, 33, 3000), Ok(true));
    assert_eq!(dense::groups(&string[HEADER..]).last(), Some(33 << 56));
}

#[test]
fn damage_never_panics_and_a_failed_addition_changes_nothing() {
    let (mut rng, intact, mut failures) = (fastrand::Rng::with_seed(1), of(0..200, 3000), 0);
    for _ in 0..1000 {
        let mut string = intact.clone();
        string[rng.usize(HEADER..intact.len())] = rng.u8(..);
        string.resize(rng.usize(HEADER..intact.len() + 9), rng.u8(..));
        assert_eq!(estimate(&string).err(), Union::default().include(&string).err());

        let (before, elements) = (string.clone(), [(); 3].map(|()| rng.u64(..).to_le_bytes()));
        if add(&mut string, elements.iter().map(|it| &it[..]), rng.usize(..1000)).is_err() {
            assert_eq!(string, before);
            failures += 1;
        }
    }
    assert!(failures > 0);
}
