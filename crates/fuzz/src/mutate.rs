//! Changes of the kinds that break parsers, of text and of binary formats alike.

use fastrand::Rng;

/// At the edges of the types that a number may be read into.
const EDGES: [i128; 9] = [0, 1 << 7, 1 << 8, 1 << 14, 1 << 16, 1 << 31, 1 << 32, 1 << 63, 1 << 64];
/// Past every limit on nesting.
const MOST_REPEATS: usize = 2000;

/// One of the samples, with a few changes.
pub(crate) fn mutate(samples: &[&[u8]], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = samples[rng.usize(..samples.len())].to_vec();
    for _ in 0..rng.choice([1, 1, 1, 2, 2, 3, 6]).unwrap() {
        let mut rest = bytes.split_off(rng.usize(..=bytes.len()));
        let (removed, added) = change(&rest, samples, rng);
        bytes.extend(added.into_iter().chain(rest.drain(removed.min(rest.len())..)));
    }
    bytes
}

/// How many bytes to take from the start of `rest`, and what to put in their place.
fn change(rest: &[u8], samples: &[&[u8]], rng: &mut Rng) -> (usize, Vec<u8>) {
    let first = rest.first().copied().unwrap_or_default();
    let edge = rng.choice(EDGES).unwrap() + rng.i128(-2..=1);
    let sample = samples[rng.usize(..samples.len())];
    let borrowed = &sample[rng.usize(..=sample.len())..];
    let start_of = |bytes: &[u8], len: usize| bytes[..len.min(bytes.len())].to_vec();
    match rng.u8(..24) {
        0..3 => (1, vec![rng.u8(..)]),
        3..5 => (1, vec![first ^ 1 << rng.u8(..8)]),
        5..8 => (1, vec![first.wrapping_add_signed(rng.i8(-2..=2))]),
        8..10 => (rng.usize(..2), start_of(borrowed, 1)),
        10..12 => (rng.usize(..12), start_of(borrowed, rng.usize(..24))),
        12 => (rest.len(), borrowed.to_vec()),
        13 => (rest.len(), Vec::new()),
        14..16 => (rng.usize(1..5), Vec::new()),
        16 => (0, start_of(rest, rng.usize(1..9)).repeat(rng.usize(..MOST_REPEATS))),
        17..20 => {
            let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
            (digits, (edge * rng.choice([1, 1, -1]).unwrap()).to_string().into())
        }
        20..23 => {
            let width = 1 << rng.u8(..4);
            let mut number = start_of(&edge.to_le_bytes(), width);
            if rng.bool() {
                number.reverse();
            }
            (width, number)
        }
        // A length of an RDB file, in its longest form.
        _ => (1, [&[0x81][..], &(edge as u64).to_be_bytes()].concat()),
    }
}
