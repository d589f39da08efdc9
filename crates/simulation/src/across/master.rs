//! One reign over a shard: the master's engine, its log, and the replica that will succeed it.
//!
//! A record is committed, after a delay, by the replica's applying it. Of the others, the successor
//! has any number. A master that has been deposed does and says nothing more.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use skerry_engine::{Duty, Engine};
use skerry_node::rules::next_tenure;
use skerry_protocol::resp::Requests;
use skerry_protocol::{Tenure, Version};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::world::{View, World};
use super::{engines, resolver};

pub(super) struct Master {
    pub(super) shard: String,
    pub(super) engine: RefCell<Engine>,
    pub(super) replica: RefCell<Engine>,
    /// The migration that it has a part in.
    pub(super) attempt: Cell<Option<Version>>,
    /// What has been logged since a migration last took it.
    pub(super) tail: RefCell<Option<Vec<u8>>>,
    uncommitted: RefCell<VecDeque<Vec<u8>>>,
    /// How many records are.
    committed: Cell<usize>,
    /// That of the last topology that it has acted on.
    version: Cell<Version>,
    is_deposed: Cell<bool>,
    progress: Notify,
    downfall: Notify,
}

impl Master {
    /// Makes `engine` the master of a shard that `view` has.
    pub(super) fn crown(world: &Rc<World>, view: &mut View, shard: &str, mut engine: Engine) {
        let replica = engines::copy_of(world, &mut engine);
        engine.set_duty(Duty::Master(view.slots_of(shard)), false);
        engine.name_shard(shard);
        engine.db.effects.start_replicating();
        let master = Rc::new(Master {
            shard: shard.to_owned(),
            engine: engine.into(),
            replica: replica.into(),
            attempt: Cell::new(None),
            tail: RefCell::default(),
            uncommitted: RefCell::default(),
            committed: Cell::new(0),
            version: Cell::default(),
            is_deposed: Cell::new(false),
            progress: Notify::new(),
            downfall: Notify::new(),
        });
        master.follow(view);
        view.masters.insert(shard.to_owned(), master.clone());
        world.spawn(master.reign(world.clone()));
    }

    async fn reign(self: Rc<Master>, world: Rc<World>) {
        let view = RefCell::new(world.view());
        let keep_up = async {
            loop {
                let known = view.borrow().topology.version;
                view.replace(world.view_after(known).await);
                self.follow(&view.borrow());
            }
        };
        tokio::select! {
            biased;
            () = self.deposed() => {}
            () = self.replicate(&world) => {}
            () = resolver::run(&world, &self, &view) => {}
            () = keep_up => {}
        }
    }

    async fn replicate(&self, world: &World) {
        loop {
            self.has_uncommitted().await;
            let count = self.uncommitted.borrow().len();
            sleep(world.delay()).await;
            self.hand_to_replica(count);
            self.committed.update(|it| it + count);
            self.progress.notify_waiters();
        }
    }

    pub(super) async fn has_uncommitted(&self) {
        while self.uncommitted.borrow().is_empty() {
            self.progress.notified().await;
        }
    }

    fn hand_to_replica(&self, count: usize) {
        let records = Vec::from_iter(self.uncommitted.borrow_mut().drain(..count));
        engines::apply(&mut self.replica.borrow_mut(), &records.concat());
    }

    /// Does what the node does with a new topology.
    pub(super) fn follow(&self, view: &View) {
        let Some(shard) = view.topology.shard(&self.shard) else { return };
        if view.topology.version < self.version.get() {
            return;
        }
        self.version.set(view.topology.version);
        if self.attempt.get().is_some_and(|it| view.attempt != Some(it)) {
            self.attempt.set(None);
            self.tail.take();
            self.engine.borrow_mut().set_exporting(None);
            self.engine.borrow_mut().hold_slots(None);
        }
        let is_moving = self.attempt.get().is_some();
        let next = next_tenure(self.engine.borrow().db.keyspace.tenure(), shard, is_moving);
        next.into_iter().for_each(|tenure| self.change_tenure(tenure));
    }

    pub(super) fn change_tenure(&self, tenure: Tenure) {
        let record = self.engine.borrow_mut().change_tenure(tenure);
        self.append(&record);
    }

    /// A failover can part any two records, and a record is one command or one `MULTI`.
    pub(super) fn append(&self, bytes: &[u8]) {
        self.tail.borrow_mut().iter_mut().for_each(|tail| tail.extend_from_slice(bytes));
        let mut record = Vec::new();
        let mut is_open = false;
        for args in Requests::of(bytes.to_vec()).unwrap().iter() {
            record.extend_from_slice(args.resp());
            is_open = (is_open || &args[0] == b"MULTI") && &args[0] != b"EXEC";
            if !is_open {
                self.uncommitted.borrow_mut().push_back(std::mem::take(&mut record));
                self.progress.notify_waiters();
            }
        }
    }

    /// Waits until the log is committed as far as it now goes, unless the reign ends first.
    pub(super) async fn commit(&self) -> Option<()> {
        let end = self.committed.get() + self.uncommitted.borrow().len();
        while self.committed.get() < end && !self.is_deposed() {
            self.progress.notified().await;
        }
        (!self.is_deposed()).then_some(())
    }

    pub(super) fn is_deposed(&self) -> bool {
        self.is_deposed.get()
    }

    pub(super) async fn deposed(&self) {
        while !self.is_deposed() {
            self.downfall.notified().await;
        }
    }

    pub(super) fn depose(&self) {
        self.is_deposed.set(true);
        self.downfall.notify_waiters();
        self.progress.notify_waiters();
    }

    /// Ends the reign now, and begins the next after a while.
    pub(super) async fn fail_over(self: Rc<Master>, world: Rc<World>) {
        if self.is_deposed() {
            return;
        }
        self.depose();
        let written = self.uncommitted.borrow().len();
        let kept = world.below(written + 1);
        world.note(format_args!("{} dies, keeping {kept} of {written} records", self.shard));
        if written > 0 {
            world.reach(if kept < written { "a lost log tail" } else { "a kept log tail" });
        }
        self.hand_to_replica(kept);
        sleep(world.span(5..=600)).await;

        let mut engine = self.replica.replace(engines::empty(&world));
        if !engine.ledger().is_empty() {
            world.reach("an inherited ledger");
        }
        if world.one_in(3) {
            engine = engines::copy_of(&world, &mut engine);
        }
        world.note(format_args!("{} has a new master", self.shard));
        world.publish(|view| {
            view.attempt.take_if(|it| self.attempt.get() == Some(*it));
            Master::crown(&world, view, &self.shard, engine);
        });
    }

    /// How many transactions lock slots, wait for them, and are in the log.
    pub(super) fn counts(&self) -> [usize; 3] {
        self.engine.borrow().services.transaction_counts().map(|(_, count)| count)
    }
}
