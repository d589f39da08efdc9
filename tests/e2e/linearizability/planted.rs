//! The checker accepts what is allowed, and nothing else.

use super::checker::Request::{Get, Incr, Set, Swap};
use super::checker::{Call, Request, STRIDE, check};

const A: i64 = STRIDE;
const B: i64 = 2 * STRIDE;

fn answered(request: Request, sent: u64, at: u64, reply: i64) -> Call {
    Call { request, sent, reply: Some((at, reply)) }
}

fn unanswered(request: Request, sent: u64) -> Call {
    Call { request, sent, reply: None }
}

/// All is well until the last call.
#[track_caller]
fn assert_ends_badly(history: &[Call]) {
    let (last, before) = history.split_last().unwrap();
    assert_eq!(check(before), Ok(()));
    assert_eq!(check(history), Err(*last));
}

#[test]
fn a_stale_read_is_rejected() {
    let (first, second) = (answered(Set(A), 0, 1, 0), answered(Set(B), 2, 5, 0));
    assert_ends_badly(&[first, second, answered(Get, 4, 7, A), answered(Get, 6, 8, A)]);
    // Once one client has seen a write, so must all.
    assert_ends_badly(&[
        first,
        unanswered(Set(B), 2),
        answered(Get, 3, 4, B),
        answered(Get, 5, 6, A),
    ]);
}

#[test]
fn a_lost_write_is_rejected() {
    assert_ends_badly(&[answered(Incr, 0, 1, 1), answered(Incr, 2, 3, 2), answered(Incr, 4, 5, 2)]);
    let swap = |new, at| answered(Swap { expected: 0, new }, 0, at, 0);
    assert_ends_badly(&[swap(A, 1), swap(B, 2)]);
}

#[test]
fn a_write_that_is_applied_twice_is_rejected() {
    assert_ends_badly(&[unanswered(Incr, 0), answered(Get, 1, 2, 1), answered(Get, 3, 4, 2)]);
    let (seen, overwritten) = (answered(Get, 1, 2, A), answered(Set(B), 3, 4, 0));
    assert_ends_badly(&[unanswered(Set(A), 0), seen, overwritten, answered(Get, 5, 6, A)]);
}

#[test]
fn an_unanswered_write_may_take_effect_late_or_never_but_not_early() {
    let (write, before) = (unanswered(Set(A), 2), answered(Get, 3, 4, 0));
    assert_eq!(check(&[write, before]), Ok(()));
    assert_eq!(check(&[write, before, answered(Incr, 5, 6, A + 1)]), Ok(()));
    assert_ends_badly(&[write, answered(Get, 0, 1, A)]);
}

/// The definition, with no short cuts.
fn some_order_explains(calls: &[Call], value: i64) -> bool {
    let deadline = calls.iter().filter_map(|call| call.reply).map(|(at, _)| at).min();
    let Some(deadline) = deadline else { return true };
    calls.iter().enumerate().any(|(index, call)| {
        let (next, reply) = call.request.apply(value);
        call.sent <= deadline
            && call.reply.is_none_or(|(_, received)| received == reply)
            && some_order_explains(&[&calls[..index], &calls[index + 1..]].concat(), next)
    })
}

#[test]
fn the_checker_agrees_with_trying_every_order() {
    let (mut random, mut verdicts) = (fastrand::Rng::with_seed(1), [0; 2]);
    for _ in 0..5000 {
        let mut values = vec![0];
        let history = Vec::from_iter((1..=7).map(|number| {
            let (new, earlier) = (number * STRIDE, random.choice(&values).copied().unwrap());
            let requests = [Get, Set(new), Incr, Incr, Swap { expected: earlier, new }];
            let request = random.choice(requests).unwrap();
            let found = if random.u8(..4) == 0 { earlier } else { values[values.len() - 1] };
            let (value, reply) = request.apply(found);
            values.push(value);
            let sent = 2 * number as u64 + random.u64(..3);
            let reply = (random.u8(..3) > 0).then(|| (sent + random.u64(1..4), reply));
            Call { request, sent, reply }
        }));
        let is_linearizable = some_order_explains(&history, 0);
        assert_eq!(check(&history).is_ok(), is_linearizable, "{history:#?}");
        verdicts[usize::from(is_linearizable)] += 1;
    }
    assert!(verdicts.iter().all(|&count| count > 500), "{verdicts:?}");
}
