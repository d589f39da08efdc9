//! An operator who moves slots and removes shards, and a mirror of what the nodes do for that.

use std::rc::Rc;
use std::time::Duration;

use skerry_engine::{Batch, Exporter};
use skerry_protocol::command::Flags;
use skerry_protocol::{Slot, SlotSet, Tenure, Version};
use skerry_store::Layout;
use tokio::time::{sleep, timeout};

use super::engines;
use super::master::Master;
use super::sabotage::Sabotage;
use super::world::World;
use crate::env::ms;

pub(super) const SHARDS: [&str; 3] = ["shard-1", "shard-2", "shard-3"];
const HELD_PATIENCE: Duration = ms(1000);
/// A node asks every millisecond, which here would be a third of the work.
const LONGEST_DRAIN_PAUSE: Duration = ms(64);

/// It may take the name of one that has been removed.
pub(super) fn add_shard(world: &Rc<World>, name: &str, slots: &SlotSet) {
    world.note(format_args!("{name} is added with {slots:?}"));
    world.publish(|view| {
        view.assign(name, slots);
        Master::crown(world, view, name, engines::empty(world));
    });
}

pub(super) async fn operate(world: &Rc<World>) {
    while world.is_stormy.get() {
        sleep(world.span(0..=500)).await;
        let (from, to) = (world.pick(SHARDS), world.pick(SHARDS));
        let owned = world.view().slots_of(from);
        if from == to || owned.is_empty() {
            continue;
        }
        if !world.view().masters.contains_key(to) {
            add_shard(world, to, &SlotSet::default());
        }
        // With one shard left there would be little to test.
        let may_empty = SHARDS.iter().all(|&it| it == to || !world.view().slots_of(it).is_empty());
        match may_empty && world.one_in(2) {
            true => migrate(world, from, to, owned).await,
            false if may_empty || owned.len() > 1 => {
                migrate(world, from, to, SlotSet::from_iter([world.pick(owned.iter())])).await;
            }
            false => {}
        }
        sleep(world.delay()).await;
        let (view, source) = (world.view(), world.view().masters[from].clone());
        if view.slots_of(from).is_empty() && !source.is_deposed() && !world.one_in(4) {
            world.reach("a removed shard");
            source.depose();
            world.publish(|view| view.remove(from));
        }
    }
}

async fn migrate(world: &World, from: &str, to: &str, slots: SlotSet) {
    let [source, target] = [from, to].map(|name| world.view().masters[name].clone());
    if source.is_deposed() || target.is_deposed() {
        return;
    }
    world.note(format_args!("{slots:?} begin to move from {from} to {to}"));
    world.publish(|view| view.attempt = Some(view.topology.version));
    let attempt = world.view().topology.version;
    let migration = Migration { world, attempt, source, target, slots };
    let is_sealed = tokio::select! {
        biased;
        () = migration.source.deposed() => false,
        () = migration.target.deposed() => false,
        sealed = migration.send() => sealed.is_some(),
    };
    if migration.source.is_deposed() || migration.target.is_deposed() {
        world.reach("a migration that a failover ends");
    }
    migration.end(is_sealed).await;
}

struct Migration<'a> {
    world: &'a World,
    attempt: Version,
    source: Rc<Master>,
    target: Rc<Master>,
    slots: SlotSet,
}

impl Migration<'_> {
    async fn send(&self) -> Option<()> {
        let (Migration { world, source, target, slots, .. }, view) = (self, self.world.view());
        for master in [source, target] {
            master.follow(&view);
            master.attempt.set(Some(self.attempt));
        }
        let owned = view.slots_of(&target.shard);
        target.change_tenure(Tenure { owned, importing: slots.clone() });
        self.import(self.snapshot()).await;
        sleep(world.span(0..=300)).await;
        self.import(self.later_writes()).await;

        source.engine.borrow_mut().hold_slots(Some(slots.clone()));
        let sealed = timeout(HELD_PATIENCE, self.seal()).await;
        if sealed.is_err() {
            world.reach("a hold that is given up");
            source.engine.borrow_mut().hold_slots(None);
        }
        sealed.ok()?
    }

    async fn seal(&self) -> Option<()> {
        let Migration { world, source, target, slots, .. } = self;
        let mut pause = ms(1);
        while !self.is_drained() {
            world.reach("a migration that waits for transactions");
            sleep(pause).await;
            pause = LONGEST_DRAIN_PAUSE.min(2 * pause);
        }
        self.import(self.later_writes()).await;
        target.engine.borrow_mut().hold_slots(Some(slots.clone()));
        target.commit().await?;
        source.commit().await
    }

    fn is_drained(&self) -> bool {
        let [locks, ..] = self.source.counts();
        self.source.engine.borrow().may_hand_over(&self.slots)
            || self.world.is(Sabotage::SkipDrain)
            || self.world.is(Sabotage::LeaveWithDecisions) && locks == 0
    }

    async fn end(&self, is_sealed: bool) {
        let Migration { world, source, target, slots, .. } = self;
        sleep(world.delay()).await;
        if world.view().attempt == Some(self.attempt) {
            world.publish(|view| {
                view.attempt = None;
                if is_sealed {
                    world.reach("a move");
                    view.assign(&source.shard, &(&view.slots_of(&source.shard) - slots));
                    view.assign(&target.shard, &(&view.slots_of(&target.shard) | slots));
                }
            });
        }
    }

    fn snapshot(&self) -> Vec<u8> {
        let (engine, mut commands) = (&mut *self.source.engine.borrow_mut(), Vec::new());
        if !self.world.is(Sabotage::ExportUnannounced) {
            engine.set_exporting(Some(self.slots.clone()));
        }
        self.source.tail.replace(Some(Vec::new()));
        let mut exporter = Exporter::new(&mut commands);
        for record in engine.db.keyspace[0].records() {
            if self.slots.contains(Slot::of(record.key())) {
                exporter.export(record).unwrap();
            }
        }
        exporter.finish().unwrap();
        commands
    }

    /// Those to the slots, since this was last called.
    fn later_writes(&self) -> Vec<u8> {
        let (mut batch, mut writes) = (Batch::for_log(Layout::BySlot), Vec::new());
        batch.requests.buffer().extend(self.source.tail.replace(Some(Vec::new())).unwrap());
        while batch.requests.buffered() > 0 {
            batch.fill().unwrap();
            for (args, (command, slot)) in batch.requests.iter().zip(batch.targets()) {
                if command.is_some_and(|it| it.has(Flags::WRITE))
                    && slot.is_some_and(|it| self.slots.contains(it))
                {
                    self.world.reach("writes after the snapshot");
                    writes.extend_from_slice(args.resp());
                }
            }
            batch.consume(batch.len());
        }
        writes
    }

    async fn import(&self, writes: Vec<u8>) {
        sleep(self.world.delay()).await;
        engines::apply(&mut self.target.engine.borrow_mut(), &writes);
        self.target.append(&writes);
    }
}
