use std::collections::BTreeMap;
use std::ops::Range;

use super::sabotage::Sabotage;
use super::scenario::run;
use super::world::Broken::{self, *};
use crate::tests::chosen_seeds;

const SEEDS: Range<u64> = 0..50;
/// A sabotage is tried on these, until it is caught.
const HUNT: Range<u64> = 0..2000;

/// Each must come up in one run of fifty, or the faults have stopped testing the protocol.
const SITUATIONS: [&str; 25] = [
    "a commit that has lost its lock",
    "a commit without its replies",
    "a hold that is given up",
    "a kept log tail",
    "a lock that lapses",
    "a lost log tail",
    "a lost reply to a decision",
    "a migration that a failover ends",
    "a migration that waits for transactions",
    "a move",
    "a plain command that waits",
    "a question for a shard that is gone",
    "a refused plain command",
    "a removed shard",
    "a resolver that aborts",
    "a resolver that commits",
    "a resolver that forgets",
    "a script that finds a further slot taken",
    "a script that strays",
    "a snapshot with a ledger",
    "a touched watch",
    "a wait for a lock",
    "an inherited ledger",
    "an unknown outcome",
    "writes after the snapshot",
];

fn trace(seed: u64) -> String {
    run(seed, None, true).trace.expect("it was asked for")
}

#[test]
fn transfers_keep_the_total_under_faults() {
    let seeds = chosen_seeds().unwrap_or(SEEDS);
    let mut counts = BTreeMap::from(SITUATIONS.map(|situation| (situation, 0)));
    for seed in seeds.clone() {
        let report = run(seed, None, false);
        if report.failure.is_some() || seeds == (seed..seed + 1) {
            println!("{}", trace(seed));
        }
        if let Some((broken, detail)) = report.failure {
            panic!("{broken:?}: {detail}\nTo run it again: SIMULATION_SEEDS={seed}");
        }
        for situation in report.reached {
            *counts.get_mut(situation).expect("every situation is listed") += 1;
        }
    }
    println!("{counts:#?}");
    counts.retain(|_, count| *count < (seeds.end - seeds.start) / 50);
    assert!(counts.is_empty(), "too few runs reach {counts:?}");
}

#[test]
fn a_seed_replays_exactly() {
    let traces = || Vec::from_iter((0..3).map(trace));
    let first = traces();
    assert!(first == traces(), "a seed has two traces");
    assert!(first[0] != first[1], "the trace does not depend on the seed");
}

/// A seed counts only if it passes without the sabotage.
fn assert_caught(sabotage: Sabotage, expected: Broken) {
    let failure = |seed, sabotage| run(seed, sabotage, false).failure;
    let is_caught = |&seed: &u64| failure(seed, Some(sabotage)).is_some_and(|it| it.0 == expected);
    let seed =
        head_start(sabotage).into_iter().chain(HUNT).find(is_caught).expect("no seed catches it");
    println!("{sabotage:?} is caught by seed {seed}");
    assert_eq!(failure(seed, None), None, "seed {seed} fails even without the sabotage");
}

/// Seeds that take long to find. One that has stopped working only makes its test slower.
fn head_start(sabotage: Sabotage) -> Option<u64> {
    match sabotage {
        Sabotage::SkipDrain => Some(5),
        Sabotage::AnswerUncommitted => Some(27),
        Sabotage::ExportUnannounced => Some(30),
        Sabotage::LeaveWithDecisions => Some(168),
        _ => None,
    }
}

macro_rules! caught {
    ($($name:ident: $sabotage:ident => $broken:ident;)*) => {$(
        #[test]
        fn $name() {
            assert_caught(Sabotage::$sabotage, $broken);
        }
    )*};
}

caught! {
    it_needs_readers_to_lock: ReadWithoutLocks => Total;
    it_needs_watches_checked: HideWatches => Total;
    it_needs_a_decision_told: DenyDecisions => Total;
    it_needs_no_decision_made_up: InventDecisions => Total;
    it_needs_locks_released: DropReleases => NoProgress;
    it_needs_decisions_forgotten: DropForgets => Leftovers;
    it_needs_a_frozen_proxy_to_fall_silent: BeatWhileFrozen => LastingLock;
    it_needs_replies_to_wait_for_the_commit: AnswerUncommitted => Word;
    it_needs_the_ledger_in_a_snapshot: SnapshotWithoutLedger => Total;
    it_needs_a_migration_to_wait_for_locks: SkipDrain => Total;
    it_needs_a_shard_to_settle_before_it_leaves: LeaveWithDecisions => Total;
    it_needs_exported_writes_split_by_slot: ExportUnannounced => Total;
}
