//! What becomes of migrations in the topology.
//!
//! The one entry that ends an attempt well also changes the slots' owner, and whatever entry gives
//! either shard a new epoch ends the attempt too. So a slot always has exactly one owner, and a
//! master that has been deposed can complete nothing.

use skerry_net::cluster::{AttemptOutcome, MigrationChange, Move};
use skerry_protocol::MigrationState::*;
use skerry_protocol::{Attempt, Epoch, Migration, Shard, SlotSet, Topology};

use super::change::Refusal;
use super::first_of;

/// How many that are over stay on record when more start, for whoever is waiting to hear how theirs
/// went.
const KEPT: usize = 64;
const MAX_UNFINISHED: usize = 1024;

/// Returns whether the topology has changed.
pub(super) fn apply(topology: &mut Topology, change: &MigrationChange) -> Result<bool, Refusal> {
    match change {
        MigrationChange::Start { first, moves } => start(topology, *first, moves).map_err(Refusal),
        MigrationChange::Cancel(numbers) => {
            let named =
                topology.migrations.iter_mut().filter(|it| numbers.contains(&it.attempt.migration));
            Ok(named.filter(|it| !it.is_over()).map(|it| it.state = Cancelled).count() > 0)
        }
        MigrationChange::End(attempt, outcome) => Ok(end(topology, *attempt, outcome)),
    }
}

/// Follows every change: ends the attempts whose epochs are over, and starts what can start.
pub(super) fn review(topology: &mut Topology) {
    let mut migrations = std::mem::take(&mut topology.migrations);
    let mut busy = Vec::from_iter(
        migrations
            .iter()
            .filter(|it| it.state == Running)
            .flat_map(|it| [it.from.clone(), it.to.clone()]),
    );
    for migration in migrations.iter_mut().filter(|it| !it.is_over()) {
        let epoch = |name| topology.shard(name).map_or(Epoch(0), |shard| shard.epoch);
        let epochs = [epoch(&migration.from), epoch(&migration.to)];
        if migration.state == Running && migration.epochs != epochs {
            retry(migration, "a shard had a failover");
        } else if migration.state == Queued && !busy.iter().any(|shard| migration.involves(shard)) {
            (migration.state, migration.attempt.number) = (Running, 1);
            busy.extend([migration.from.clone(), migration.to.clone()]);
        }
        migration.epochs = epochs;
    }
    topology.migrations = migrations;
}

fn start(topology: &mut Topology, first: u64, moves: &[Move]) -> Result<bool, String> {
    if first != topology.next_migration() {
        return Ok(false);
    }
    let unfinished = topology.migrations.iter().filter(|it| !it.is_over());
    if unfinished.clone().count() + moves.len() > MAX_UNFINISHED {
        return Err(format!("at most {MAX_UNFINISHED} migrations can be under way"));
    }
    let mut moving = unfinished.fold(SlotSet::default(), |all, it| &all | &it.slots);
    let mut started = Vec::new();
    for (Move { slots, from, to }, migration) in moves.iter().zip(first..) {
        let shard =
            |name| topology.shard(name).ok_or_else(|| format!("there is no shard named {name:?}"));
        let (source, _) = (shard(from)?, shard(to)?);
        let (foreign, taken) = (slots - &SlotSet::new(&source.slots), slots & &moving);
        let faults = [
            (source.name == Shard::UNSHARDED, "an unsharded group has no slots to move".to_owned()),
            (slots.is_empty(), "a migration needs at least one slot".to_owned()),
            (from == to, format!("{to} already owns slots {slots}")),
            (!foreign.is_empty(), format!("{from} does not own slots {foreign}")),
            (!taken.is_empty(), format!("slots {taken} are already being moved")),
        ];
        first_of(faults)?;
        moving = &moving | slots;
        let (attempt, epochs) = (Attempt { migration, number: 0 }, Default::default());
        let (slots, from, to) = (slots.clone(), from.clone(), to.clone());
        started.push(Migration { attempt, slots, from, to, state: Queued, epochs, setback: None });
    }
    if started.is_empty() {
        return Ok(false);
    }
    let over = topology.migrations.iter().filter(|it| it.is_over()).count();
    let oldest = topology.migrations.extract_if(.., |it| it.is_over());
    oldest.take(over.saturating_sub(KEPT)).for_each(drop);
    topology.migrations.extend(started);
    Ok(true)
}

fn end(topology: &mut Topology, attempt: Attempt, outcome: &AttemptOutcome) -> bool {
    let mut migrations = topology.migrations.iter_mut();
    let Some(migration) = migrations.find(|it| it.attempt == attempt && it.state == Running) else {
        return false;
    };
    match outcome {
        AttemptOutcome::Retry(why) => retry(migration, why),
        AttemptOutcome::GiveUp(why) => {
            (migration.state, migration.setback) = (Failed, Some(why.clone()))
        }
        AttemptOutcome::Moved => {
            migration.state = Done;
            for shard in topology.shards.iter_mut().filter(|it| migration.involves(&it.name)) {
                let (owned, moved) = (SlotSet::new(&shard.slots), &migration.slots);
                shard.slots =
                    if shard.name == migration.to { &owned | moved } else { &owned - moved }
                        .ranges();
            }
        }
    }
    true
}

fn retry(migration: &mut Migration, why: &str) {
    migration.attempt.number += 1;
    migration.setback = Some(why.to_owned());
}

#[cfg(test)]
mod tests {
    use skerry_net::cluster::ShardPlan;
    use skerry_protocol::Slot;

    use super::*;
    use crate::rules::change::{self, Change, Outcome, Succession};
    use crate::rules::fixtures::*;

    /// `shard-1` has all slots, and `shard-2` none.
    fn two_shards() -> Topology {
        let second = ShardPlan {
            name: "shard-2".into(),
            slots: vec![],
            master: SPARE.node,
            replicas: vec![],
        };
        let topology = registered().after(Change::Init(vec![plan(), second]));
        let change = in_sync_change(&topology, &[A, B]);
        topology.after(Change::InSync(change))
    }

    fn starting(topology: &Topology, slots: &str, to: &str) -> Change {
        let moves =
            vec![Move { slots: slots.parse().unwrap(), from: "shard-1".into(), to: to.into() }];
        Change::Migration(MigrationChange::Start { first: topology.next_migration(), moves })
    }

    fn moving(topology: Topology, slots: &str) -> Topology {
        let change = starting(&topology, slots, "shard-2");
        topology.after(change)
    }

    fn moved(migration: u64, number: u32) -> Change {
        Change::Migration(MigrationChange::End(
            Attempt { migration, number },
            AttemptOutcome::Moved,
        ))
    }

    #[test]
    fn migrations_between_two_shards_take_turns() {
        let topology = moving(moving(two_shards(), "0-9"), "10-19");
        assert_eq!(
            Vec::from_iter(topology.migrations.iter().map(|it| it.state)),
            [Running, Queued]
        );
        let topology = topology.after(moved(1, 1));
        assert_eq!(topology.owner(Slot::FIRST).unwrap().name, "shard-2");
        let topology = topology.after(moved(2, 1));
        let slots = topology.shards.iter().map(|shard| SlotSet::new(&shard.slots).to_string());
        assert_eq!(Vec::from_iter(slots), ["20-16383", "0-19"]);
    }

    #[test]
    fn an_attempt_cannot_complete_after_a_failover_or_a_cancellation() {
        let topology = moving(two_shards(), "0-9");
        let failover = Change::HandOver(Succession::new(&topology.shards[0], B));
        for overtaker in [failover.clone(), Change::Migration(MigrationChange::Cancel(vec![1]))] {
            let mut topology = topology.clone().after(overtaker);
            assert_eq!(change::apply(&mut topology, &moved(1, 1)), Ok(Outcome::Ignored));
        }
        topology.after(failover).after(moved(1, 2));
    }

    #[test]
    fn a_repeated_request_starts_nothing() {
        let change = starting(&two_shards(), "0-9", "shard-2");
        let mut topology = two_shards().after(change.clone());
        assert_eq!(change::apply(&mut topology, &change), Ok(Outcome::Ignored));
    }

    #[test]
    fn a_move_that_makes_no_sense_is_refused_with_the_cause() {
        let mut topology = moving(moving(two_shards(), "0-9").after(moved(1, 1)), "10-19");
        for (slots, to, cause) in [
            ("20", "shard-9", "no shard named"),
            ("20", "shard-1", "already owns"),
            ("", "shard-2", "at least one"),
            ("5-30", "shard-2", "does not own slots 5-9"),
            ("15-30", "shard-2", "slots 15-19 are already"),
        ] {
            let change = starting(&topology, slots, to);
            let refusal = change::apply(&mut topology, &change).unwrap_err().0;
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
