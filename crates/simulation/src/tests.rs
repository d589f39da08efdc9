use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::checks::Broken::{self, *};
use crate::env::Scenario::{self, *};
use crate::faults::Fault::{self, *};
use crate::node::Ending::*;
use crate::sabotage::Sabotage;
use crate::world::World;

const FAILOVER_SEEDS: Range<u64> = 0..2000;
const MIGRATION_SEEDS: Range<u64> = 0..200;
/// A sabotage is tried on these, until it is caught.
const HUNT: Range<u64> = 0..50_000;

/// Each must come up in one run of a hundred, or the faults have stopped testing the rules.
const SITUATIONS: [&str; 19] = [
    "a deposed master with uncommitted commands",
    "a diverged replica",
    "a drained master",
    "a full recovery",
    "a handover",
    "a lapsed lease",
    "a late change of the set",
    "a late promotion",
    "a lost log tail",
    "a master left alone",
    "a partial resync",
    "a promotion",
    "a read under a lease",
    "a recovery from suspects",
    "a redirected write",
    "a replaced node",
    "a wait by rule 10",
    "an inherited place",
    "waiting out a grant",
];

/// The same, of the runs in which slots move.
const MIGRATION_SITUATIONS: [&str; 19] = [
    "a cancelled migration",
    "a failed attempt",
    "a hold that is given up",
    "a hold that outlasts its patience",
    "a move",
    "a move at a later attempt",
    "a queued migration",
    "a repeated change of owner",
    "a replica's read of a slot that has moved",
    "a replica's snapshot with an import in it",
    "a request that a source holds",
    "a request that a target holds",
    "a source's failover",
    "a target without room",
    "a target's failover",
    "an abandoned import",
    "an import that a successor completes",
    "an overtaken change of owner",
    "writes after the snapshot",
];

/// `SIMULATION_SEEDS` is one seed, or a range such as `0..100000`.
pub(crate) fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("SIMULATION_SEEDS").ok()?;
    let parse = |it: &str| it.parse().expect("SIMULATION_SEEDS is a number, or FIRST..END");
    Some(match text.split_once("..") {
        Some((first, end)) => parse(first)..parse(end),
        None => parse(&text)..parse(&text) + 1,
    })
}

/// What has gone wrong, if anything. The panic of a rule counts.
fn failure(world: &mut World) -> Option<String> {
    match catch_unwind(AssertUnwindSafe(|| world.run())) {
        Ok(outcome) => outcome.err().map(|it| format!("{:?}: {}", it.broken, it.detail)),
        Err(_) => Some("a panic".into()),
    }
}

fn trace(scenario: Scenario, seed: u64) -> String {
    let mut world = World::new(scenario, seed, None, true);
    failure(&mut world);
    world.env.trace.expect("it was asked for")
}

#[test]
fn every_promise_is_kept_under_faults() {
    assert_promises_kept(Failover, FAILOVER_SEEDS, &SITUATIONS);
}

#[test]
fn moving_slots_break_no_promise() {
    assert_promises_kept(Migration, MIGRATION_SEEDS, &MIGRATION_SITUATIONS);
}

fn assert_promises_kept(scenario: Scenario, seeds: Range<u64>, situations: &[&'static str]) {
    let seeds = chosen_seeds().unwrap_or(seeds);
    let mut counts = BTreeMap::from_iter(situations.iter().map(|&situation| (situation, 0)));
    for seed in seeds.clone() {
        let mut world = World::new(scenario, seed, None, false);
        let failure = failure(&mut world);
        if failure.is_some() || seeds == (seed..seed + 1) {
            println!("{}", trace(scenario, seed));
        }
        if let Some(failure) = failure {
            panic!("{failure}\nTo run it again: SIMULATION_SEEDS={seed}");
        }
        for situation in world.env.reached {
            match counts.get_mut(situation) {
                Some(count) => *count += 1,
                None => assert!(SITUATIONS.contains(&situation), "{situation:?} is not listed"),
            }
        }
    }
    println!("{counts:#?}");
    let least = (seeds.end - seeds.start) / 100;
    counts.retain(|_, count| *count < least);
    assert!(counts.is_empty(), "too few runs reach {counts:?}");
}

#[test]
fn a_seed_replays_exactly() {
    for (scenario, seed) in [Failover, Migration].into_iter().cycle().zip(0..10) {
        let trace = |seed| trace(scenario, seed);
        assert!(trace(seed) == trace(seed), "seed {seed} has two traces");
        assert!(trace(seed) != trace(seed + 1), "the trace does not depend on the seed");
    }
}

/// Runs only the `kinds` of fault that the rule is there for, which finds a seed much sooner. A
/// seed counts only if it passes without the sabotage.
fn assert_caught(scenario: Scenario, sabotage: Sabotage, expected: Broken, kinds: &[Fault]) {
    let run = |seed, sabotage| {
        let mut world = World::new(scenario, seed, sabotage, false);
        world.faults.kinds = kinds.to_vec();
        world.run()
    };
    let is_caught = |&seed: &u64| run(seed, Some(sabotage)).is_err_and(|it| it.broken == expected);
    let seed =
        head_start(sabotage).into_iter().chain(HUNT).find(is_caught).expect("no seed catches it");
    println!("{sabotage:?} is caught by seed {seed}");
    run(seed, None).expect("the seed fails even without the sabotage");
}

/// Seeds that take long to find. One that has stopped working only makes its test slower.
fn head_start(sabotage: Sabotage) -> Option<u64> {
    match sabotage {
        Sabotage::IgnoreAttemptNumber => Some(90),
        Sabotage::DropBeforeSync => Some(129),
        Sabotage::KeepReleasedLeases => Some(189),
        Sabotage::SkipSourceCommit => Some(257),
        Sabotage::AcknowledgeUnwritten => Some(396),
        Sabotage::JoinBeforeCatchingUp => Some(354),
        Sabotage::KeepAttemptAcrossEpochs => Some(438),
        Sabotage::ForgetProposedMembers => Some(557),
        Sabotage::ForgetGrantOnRestart => Some(696),
        Sabotage::ForgetSuspects => Some(3685),
        Sabotage::JoinUnawaited => Some(7617),
        _ => None,
    }
}

macro_rules! caught {
    ($scenario:ident; $($name:ident: $sabotage:ident => $broken:ident under $kinds:expr;)*) => {$(
        #[test]
        fn $name() {
            assert_caught($scenario, Sabotage::$sabotage, $broken, &$kinds);
        }
    )*};
}

caught! {
    Failover;
    rule_1_needs_every_in_sync_replica:
        IgnoreReplicas => LostWrite under [Isolate];
    rule_1_needs_a_lone_master_to_sync:
        SkipLoneSync => LostWrite under [End(PowerCut)];
    rule_1_needs_a_replica_to_write_first:
        AcknowledgeUnwritten => LostWrite under [EndShard(Kill)];
    rule_1_needs_reads_to_wait:
        ReadUncommitted => LostWrite under [Isolate];
    rule_2_needs_the_version:
        IgnoreSetVersion => LostWrite under [RepeatProposal, End(Kill)];
    rule_2_needs_the_old_members:
        ForgetOldMembers => LostWrite under [Isolate];
    rule_2_needs_the_proposed_members:
        ForgetProposedMembers => LostWrite under [Firewall, PauseRaft];
    rule_3_needs_lost_replicas_dropped:
        NeverDrop => NoRecovery under [End(PowerCut)];
    rule_3_needs_a_sync_before_the_last_is_dropped:
        DropBeforeSync => LostWrite under [End(Kill), End(PowerCut)];
    rule_4_needs_the_wait_to_begin_first:
        JoinUnawaited => LostWrite under [Firewall];
    rule_4_needs_the_replica_to_catch_up:
        JoinBeforeCatchingUp => LostWrite under [Firewall];
    rule_5_needs_a_successor_from_the_set:
        PromoteOutsider => LostWrite under [Isolate, End(Kill)];
    rule_5_needs_acknowledgements_to_stop:
        AcknowledgeOldMaster => LostWrite under [Firewall];
    rule_5_needs_the_epoch_record:
        SkipEpochRecord => LostWrite under [Firewall, EndShard(PowerCut)];
    rule_6_needs_no_redirect_of_what_has_run:
        RedirectExecuted => DoubleWrite under [Firewall];
    rule_6_needs_no_answer_to_what_has_run:
        AnswerWhenDeposed => LostWrite under [Isolate];
    rule_7_needs_a_new_id:
        KeepReplicationId => LostWrite under [Firewall];
    rule_7_needs_a_diverged_log_replaced:
        ResumeDiverged => LostWrite under [Firewall];
    rule_8_needs_the_lease_check:
        SkipLeaseCheck => StaleRead under [Firewall];
    rule_8_needs_leases_timed_from_the_request:
        LeaseFromAcknowledgement => StaleRead under [Firewall];
    rule_8_needs_a_clock_that_counts_suspension:
        StopClockWhenSuspended => StaleRead under [Pause];
    rule_8_needs_the_grant_waited_out:
        SkipGrant => StaleRead under [Firewall];
    rule_8_needs_the_drift_margin:
        SkipDriftMargin => StaleRead under [Firewall];
    rule_8_needs_a_grant_assumed_on_restart:
        ForgetGrantOnRestart => StaleRead under [Firewall, End(Kill)];
    rule_8_needs_released_leases_given_up:
        KeepReleasedLeases => StaleRead under [FailOver, Firewall];
    rule_9_needs_new_incarnations:
        ReuseIncarnation => LostWrite under [End(PowerCut)];
    rule_9_needs_the_boot_id:
        IgnoreBootId => LostWrite under [End(PowerCut)];
    rule_9_needs_all_suspects_heard:
        RecoverWithoutAll => LostWrite under [End(PowerCut), End(Kill)];
    rule_9_needs_epochs_compared_first:
        RecoverByOffsetAlone => LostWrite under [Firewall, EndShard(PowerCut)];
    rule_9_needs_suspects_kept_until_a_sync:
        ForgetSuspects => LostWrite under [StallDisk, End(PowerCut)];
    rule_9_needs_a_wiped_disk_to_lose:
        LetWipedDiskWin => LostWrite under [End(WipeLog)];
    rule_10_needs_the_shard_to_stay_down:
        ForceUnasked => LostWrite under [Isolate, End(Kill)];
}

caught! {
    Migration;
    a_move_needs_a_new_epoch_to_end_the_attempt:
        KeepAttemptAcrossEpochs => TwoOwners under [FailOver, Isolate];
    a_move_needs_its_end_to_name_the_attempt:
        IgnoreAttemptNumber => TwoOwners under [FailOver, Isolate];
    a_move_needs_the_writes_after_the_snapshot:
        SkipTail => LostWrite under [ResetLink];
    a_move_needs_the_source_to_hold:
        SkipSourceHold => TwoOwners under [ResetLink];
    a_move_needs_the_target_to_hold:
        SkipTargetHold => NoOwner under [ResetLink];
    a_move_needs_the_target_to_commit:
        SealUncommitted => LostWrite under [End(Kill), End(PowerCut)];
    a_move_needs_the_source_to_commit:
        SkipSourceCommit => StaleRead under [Firewall];
    a_move_needs_the_hold_kept_until_the_outcome_is_known:
        ReleaseHoldUndecided => TwoOwners under [PauseRaft];
    a_move_needs_its_end_proposed_until_it_is_heard:
        ProposeEndOnce => NoRecovery under [Cut];
    a_move_needs_holds_to_end_with_the_attempt:
        KeepHoldAfterAttempt => NoRecovery under [ResetLink];
    a_move_needs_an_import_hidden:
        ServeImport => MissingKeys under [ResetLink];
    a_move_needs_an_import_to_start_from_nothing:
        KeepAbandonedImport => LostWrite under [ResetLink];
    a_move_needs_a_replica_to_follow_its_log:
        ReplicaFollowsTopology => MissingKeys under [Cut];
}
