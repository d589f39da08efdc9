//! The latest events, kept in Raft beside the topology.
//!
//! Events are read off the difference that a change makes, and their time comes with the change, so
//! every sentinel derives the same ones. The log, subscribers and scripts all learn from these.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use skerry_net::cluster::EventKind::*;
use skerry_net::cluster::{Event, EventKind};
use skerry_protocol::{Address, Migration, MigrationState, NodeId, Shard, Topology, Version};
use tokio::sync::watch;

use crate::rules::change::Change;

/// Beyond this many, the oldest event is forgotten.
const CAPACITY: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct History(VecDeque<Event>);

pub(crate) type HistoryWatch = watch::Receiver<Arc<History>>;

impl History {
    /// The number of the newest event, or 0.
    pub(crate) fn latest(&self) -> u64 {
        self.0.back().map_or(0, |event| event.number)
    }

    /// Those that are still kept of the events after the one with this number.
    pub(crate) fn after(&self, number: u64) -> impl Iterator<Item = &Event> {
        self.0.range(self.0.partition_point(|event| event.number <= number)..)
    }

    /// Adds, and returns, the events by which `change` turned `before` into `after`.
    pub(crate) fn record(
        &mut self,
        change: &Change,
        unix_ms: u64,
        before: &Topology,
        after: &Topology,
    ) -> Vec<Event> {
        let first = self.latest() + 1;
        let mut step = Step { before, after, unix_ms, first, events: Vec::new() };
        step.compare_sentinels();
        after.nodes.keys().for_each(|&node| step.compare_node(node));
        after.shards.iter().for_each(|shard| step.compare_shard(shard, change));
        step.find_removals();
        after.migrations.iter().for_each(|migration| step.compare_migration(migration));
        self.0.extend(step.events.iter().cloned());
        self.0.drain(..self.0.len().saturating_sub(CAPACITY));
        step.events
    }
}

/// One change, and the events found in it so far.
struct Step<'a> {
    before: &'a Topology,
    after: &'a Topology,
    unix_ms: u64,
    first: u64,
    events: Vec<Event>,
}

impl Step<'_> {
    fn compare_sentinels(&mut self) {
        if self.before.version == Version(0) {
            return self.note(Founded, None, None);
        }
        let (before, after) = (&self.before.sentinels, &self.after.sentinels);
        for (kind, these, those) in
            [(SentinelRemoved, before, after), (SentinelAdded, after, before)]
        {
            for address in these.iter().filter(|address| !those.contains(address)) {
                self.note(kind, Some(address), None);
            }
        }
    }

    fn compare_node(&mut self, id: NodeId) {
        let now = &self.after.nodes[&id];
        let Some(was) = self.before.nodes.get(&id) else {
            return self.note_node(NodeRegistered, id);
        };
        // Finding a node's shard takes a pass over them all.
        if was == now {
            return;
        }
        let [down, back, restarted] = match self.after.shard_of(id) {
            Some(shard) if shard.master.node == id => [MasterDown, MasterBack, MasterRestarted],
            _ => [NodeDown, NodeBack, NodeRestarted],
        };
        if was.incarnation != now.incarnation {
            self.note_node(restarted, id);
        } else if was.down != now.down {
            self.note_node(if now.down { down } else { back }, id);
        }
    }

    fn compare_shard(&mut self, now: &Shard, change: &Change) {
        let Some(was) = self.before.shard(&now.name) else {
            return self.note_node(ShardCreated, now.master.node);
        };
        if was.epoch != now.epoch {
            let kind = match change {
                Change::HandOver(_) => HandedOver,
                Change::Force(_) => Forced,
                Change::Recover(_) => Recovered,
                Change::StartAfresh(_) => StartedAfresh,
                _ => Promoted,
            };
            self.note_node(kind, now.master.node);
        }
        for &replica in &now.replicas {
            if matches!(change, Change::Replace { heir, .. } if *heir == replica) {
                self.note_node(NodeReplaced, replica);
            } else if !was.replicas.contains(&replica) && self.before.shard_of(replica).is_none() {
                self.note_node(ReplicaAdded, replica);
            }
            match (self.before.is_in_sync(was, replica), self.after.is_in_sync(now, replica)) {
                (false, true) => self.note_node(InSync, replica),
                (true, false) if !self.after.nodes[&replica].down => {
                    self.note_node(OutOfSync, replica);
                }
                _ => {}
            }
        }
    }

    fn find_removals(&mut self) {
        let Step { before, after, .. } = *self;
        for shard in before.shards.iter().filter(|shard| after.shard(&shard.name).is_none()) {
            self.note(ShardRemoved, Some(&before.nodes[&shard.master.node].address), Some(shard));
        }
        let is_removed = |id| after.removed.contains(id) && !after.nodes.contains_key(id);
        for (&id, node) in before.nodes.iter().filter(|(id, _)| is_removed(*id)) {
            self.note(NodeRemoved, Some(&node.address), before.shard_of(id));
        }
    }

    fn compare_migration(&mut self, now: &Migration) {
        let Migration { attempt, slots, from, to, state, setback, .. } = now;
        let number = attempt.migration;
        let was = self.before.migrations.iter().find(|it| it.attempt.migration == number);
        let (kind, setback) = match state {
            _ if was.is_some_and(|was| (was.state, was.attempt) == (*state, *attempt)) => return,
            MigrationState::Queued => return,
            MigrationState::Running if attempt.number == 1 => (MigrationStarted, None),
            MigrationState::Running => (MigrationRetried, setback.as_ref()),
            MigrationState::Done => (MigrationDone, None),
            MigrationState::Cancelled => (MigrationCancelled, None),
            MigrationState::Failed => (MigrationFailed, setback.as_ref()),
        };
        let (count, why) = (slots.len(), setback.map(|it| format!(": {it}")).unwrap_or_default());
        let slots = if count == 1 { "slot" } else { "slots" };
        self.note(kind, None, None);
        self.events.last_mut().expect("one has just been noted").detail =
            Some(format!("migration {number}, of {count} {slots} from {from} to {to}{why}"));
    }

    fn note_node(&mut self, kind: EventKind, node: NodeId) {
        self.note(kind, Some(&self.after.nodes[&node].address), self.after.shard_of(node));
    }

    fn note(&mut self, kind: EventKind, address: Option<&Address>, shard: Option<&Shard>) {
        let earlier = shard.and_then(|shard| self.before.shard(&shard.name));
        self.events.push(Event {
            number: self.first + self.events.len() as u64,
            unix_ms: self.unix_ms,
            kind,
            address: address.cloned(),
            shard: shard.map(|shard| shard.name.clone()),
            epoch: shard.map(|shard| shard.epoch),
            master: earlier.map(|shard| self.before.nodes[&shard.master.node].address.clone()),
            detail: None,
        });
    }
}

#[cfg(test)]
mod tests {
    use skerry_protocol::Epoch;

    use super::{Change, Event, Topology, *};
    use crate::rules::change::Succession;
    use crate::rules::fixtures::{
        A, B, C, History as _, address, cluster, in_sync_change, next_run, registration,
    };

    fn events(before: &Topology, change: Change) -> Vec<Event> {
        History::default().record(&change, 7, before, &before.clone().after(change.clone()))
    }

    fn story(before: &Topology, change: Change) -> Vec<String> {
        events(before, change).iter().map(Event::to_string).collect()
    }

    #[test]
    fn a_promotion_names_the_old_master_and_the_new() {
        let before = cluster(&[A, B]).down(A);
        let promotion = Event {
            number: 1,
            unix_ms: 7,
            kind: Promoted,
            address: Some(address(B)),
            shard: Some("shard-1".into()),
            epoch: Some(Epoch(2)),
            master: Some(address(A)),
            detail: None,
        };
        let change = Change::Promote(Succession::new(&before.shards[0], B));
        assert_eq!(events(&before, change), [promotion]);
    }

    #[test]
    fn each_way_of_losing_a_replica_is_told_once() {
        let (healthy, mark) = (cluster(&[A, B]), Change::Mark { member: B, down: true });
        assert_eq!(story(&healthy, mark), ["node:2 (replica in shard-1) is down"]);
        let down = healthy.clone().down(B);
        assert!(story(&down, Change::InSync(in_sync_change(&down, &[A]))).is_empty());
        assert_eq!(
            story(&healthy, Change::InSync(in_sync_change(&healthy, &[A, C]))),
            [
                "node:2 (replica in shard-1) is no longer in sync",
                "node:3 (replica in shard-1) is in sync"
            ]
        );
        let restart = events(&healthy, registration(next_run(B), Some(B)));
        assert_eq!(Vec::from_iter(restart.iter().map(|it| it.kind)), [NodeRestarted, OutOfSync]);
    }

    #[test]
    fn the_oldest_events_are_forgotten_and_numbers_go_on() {
        let (mut history, up) = (History::default(), cluster(&[A]));
        let (down, mark) = (up.clone().down(A), Change::Mark { member: A, down: true });
        for _ in 0..CAPACITY + 10 {
            history.record(&mark, 0, &up, &down);
        }
        let numbers = |after| Vec::from_iter(history.after(after).map(|event| event.number));
        assert_eq!(numbers(0), Vec::from_iter(11..=history.latest()));
        assert_eq!(numbers(history.latest() - 1), [CAPACITY as u64 + 10]);
    }
}
