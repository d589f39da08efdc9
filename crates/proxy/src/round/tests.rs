use std::collections::BTreeMap;

use skerry_protocol::command::resolve;
use skerry_protocol::resp::OwnedArgs;

use super::Outcome::{Lost, Unsent};
use super::*;

const OK: Outcome = Outcome::Reply(b"+OK\r\n");
const MOVED: Outcome = Outcome::Reply(b"-SKERRY.ELSEWHERE\r\n");
const LIMIT: usize = 16 << 20;

fn admit(round: &mut Round, request: &str) -> bool {
    let request = OwnedArgs::new(&request.split(' ').collect::<Vec<_>>());
    let (command, args) = (resolve(request.args()).unwrap(), request.args());
    round.admit(command, args, command.slot(args).unwrap_or(None))
}

fn round(requests: &[&str]) -> Round {
    let mut round = Round::new(LIMIT);
    assert!(requests.iter().all(|request| admit(&mut round, request)));
    round
}

fn start(round: &mut Round, most: usize) -> Vec<usize> {
    let mut sent = Vec::new();
    round.start_wave(most, |index, _| {
        sent.push(index);
        Ok(())
    });
    sent
}

/// Plays a wave that must consist of exactly these requests. Their outcomes come in this order.
#[track_caller]
fn wave(round: &mut Round, outcomes: &[(usize, Outcome<'_>)]) {
    let mut expected: Vec<_> = outcomes.iter().map(|&(index, _)| index).collect();
    expected.sort();
    assert_eq!(start(round, MAX_REQUESTS), expected);
    outcomes.iter().for_each(|&(index, outcome)| round.record(index, outcome));
    round.end_wave(false);
}

fn replies(round: &mut Round) -> Vec<String> {
    let mut output = Vec::new();
    round.take_ready(&mut output);
    String::from_utf8(output).unwrap().lines().map(str::to_owned).collect()
}

fn error(failure: Failure) -> String {
    format!("-{failure}")
}

fn status(len: usize) -> Vec<u8> {
    format!("+{}\r\n", "x".repeat(len)).into_bytes()
}

#[test]
fn replies_leave_in_the_order_of_their_requests() {
    let mut round = round(&["get a", "get b", "get c"]);
    let reply = Outcome::Reply;
    wave(&mut round, &[(2, reply(b":2\r\n")), (0, reply(b":0\r\n")), (1, reply(b"-ERR no\r\n"))]);
    assert_eq!(replies(&mut round), [":0", "-ERR no", ":2"]);
    assert!(round.is_finished());
}

#[test]
fn a_write_waits_for_an_earlier_read_of_its_key() {
    let mut round = round(&["set a 1", "set a 2", "mget a {a}b", "get a", "set {a}c 1"]);
    assert!(!admit(&mut round, "del {a}d {a}b"));
}

#[test]
fn only_what_had_no_effect_is_sent_again() {
    let mut round = round(&["get a", "incr b", "incr c", "incr d", "incr e"]);
    wave(&mut round, &[(0, Lost), (1, Lost), (2, Unsent), (3, MOVED), (4, OK)]);
    wave(&mut round, &[(0, OK), (2, OK), (3, OK)]);
    assert_eq!(replies(&mut round), ["+OK", &error(Failure::OutcomeUnknown), "+OK", "+OK", "+OK"]);
}

#[test]
fn a_read_that_overtook_a_write_is_read_again() {
    let mut round = round(&["set a 1", "get a", "get b"]);
    wave(&mut round, &[(0, MOVED), (1, Outcome::Reply(b"+stale\r\n")), (2, OK)]);
    wave(&mut round, &[(0, OK), (1, Outcome::Reply(b"+fresh\r\n"))]);
    assert_eq!(replies(&mut round), ["+OK", "+fresh", "+OK"]);
}

#[test]
fn a_write_that_was_overtaken_fails_and_does_not_run_late() {
    for later in [OK, Lost] {
        let mut round = round(&["set a 1", "set a 2"]);
        wave(&mut round, &[(0, MOVED), (1, later)]);
        assert!(round.is_finished());
        assert_eq!(replies(&mut round)[0], error(Failure::Overtaken));
    }
}

#[test]
fn running_out_of_time_fails_only_what_was_set_back() {
    let mut round = round(&["get a", "get b", "get c"]);
    assert_eq!(start(&mut round, 2), [0, 1]);
    round.record(0, Unsent);
    round.record(1, OK);
    round.end_wave(true);
    wave(&mut round, &[(2, OK)]);
    assert_eq!(replies(&mut round), [&error(Failure::TimedOut), "+OK", "+OK"]);
}

#[test]
fn large_reads_are_fetched_later_and_not_held() {
    let large = status(MAX_READ_BYTES);
    let large = Outcome::Reply(&large);
    let mut round = round(&["get a", "get b"]);
    wave(&mut round, &[(1, large), (0, large)]);
    assert_eq!(replies(&mut round).len(), 1);
    wave(&mut round, &[(1, large)]);
    assert_eq!(replies(&mut round).len(), 1);
}

#[test]
fn a_reply_that_cannot_be_held_or_fetched_again_is_an_error() {
    let (half, whole) = (status(LIMIT / 2), status(LIMIT));
    let (half, whole) = (Outcome::Reply(&half), Outcome::Reply(&whole));
    let mut round = round(&["getdel a", "getdel b", "get c"]);
    wave(&mut round, &[(0, half), (1, half), (2, whole)]);
    assert_eq!(replies(&mut round)[1..], [Failure::ReplyTooLarge; 2].map(error));
}

/// Each key holds the index of the last write to run, and every reply tells what the key held.
#[test]
fn any_mix_of_refusals_and_losses_looks_like_running_in_order() {
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut round = Round::new(LIMIT);
        let mut requests = Vec::new();
        for _ in 0..20 {
            let (key, writes) = (["a", "{a}b", "c", "d"][random.usize(..4)], random.u8(..4) > 0);
            if admit(&mut round, &format!("{} {key}", if writes { "incr" } else { "get" })) {
                requests.push((key, writes));
            }
        }

        let (mut data, mut ran) = (BTreeMap::new(), vec![false; requests.len()]);
        while !round.is_finished() {
            for index in start(&mut round, random.usize(1..10)) {
                let (key, writes) = requests[index];
                let reply = format!("+{:?}\r\n", data.get(key));
                let (outcome, runs) = match random.u8(..8) {
                    0 => (MOVED, false),
                    1 => (Unsent, false),
                    2 => (Lost, random.bool()),
                    _ => (Outcome::Reply(reply.as_bytes()), true),
                };
                if writes && runs {
                    ran[index] = true;
                    assert!(data.insert(key, index) < Some(index), "seed {seed}: a write ran late");
                }
                round.record(index, outcome);
            }
            round.end_wave(false);
        }

        let mut in_order = BTreeMap::new();
        for (index, reply) in replies(&mut round).into_iter().enumerate() {
            let (key, writes) = requests[index];
            if reply == error(Failure::Overtaken) {
                assert!(writes && !ran[index], "seed {seed}");
            } else if !writes || reply != error(Failure::OutcomeUnknown) {
                assert_eq!(reply, format!("+{:?}", in_order.get(key)), "seed {seed}");
            }
            if ran[index] {
                in_order.insert(key, index);
            }
        }
    }
}
