//! What all of a run shares: chance, the topology, and the record of what has happened.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};
use std::ops::RangeInclusive;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use skerry_protocol::{Epoch, Member, Shard, SlotSet, Topology, Version};
use skerry_proxy::across::Routes;
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};

use super::faults::Trap;
use super::master::Master;
use super::sabotage::Sabotage;
use crate::env::ms;

pub(super) struct World {
    pub(super) start: Instant,
    /// While it is, faults strike, slots move, and some delays are long.
    pub(super) is_stormy: Cell<bool>,
    pub(super) trap: Trap,
    pub(super) report: RefCell<Report>,
    rng: RefCell<Rng>,
    /// The longest of the usual delays, in milliseconds.
    latency: u64,
    sabotage: Option<Sabotage>,
    view: RefCell<Rc<View>>,
    news: Notify,
    alarm: Notify,
}

/// The cluster, as of one topology.
#[derive(Clone, Default)]
pub(super) struct View {
    pub(super) topology: Topology,
    pub(super) routes: Rc<Routes>,
    pub(super) masters: BTreeMap<String, Rc<Master>>,
    /// The migration that is running, known by the version that began it.
    pub(super) attempt: Option<Version>,
}

#[derive(Default)]
pub(super) struct Report {
    /// The first.
    pub(super) failure: Option<(Broken, String)>,
    pub(super) reached: BTreeSet<&'static str>,
    pub(super) trace: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Broken {
    /// Money or tokens have been made or lost, or half of a transfer has been seen.
    Total,
    /// What a client was told of its write is untrue.
    Word,
    UnexpectedReply,
    LastingLock,
    NoProgress,
    Leftovers,
    Replica,
    Panic,
}

impl World {
    pub(super) fn new(seed: u64, sabotage: Option<Sabotage>, is_traced: bool) -> Rc<World> {
        let mut rng = Rng::with_seed(seed);
        Rc::new(World {
            start: Instant::now(),
            is_stormy: Cell::new(false),
            trap: Trap::default(),
            report: Report { trace: is_traced.then(String::new), ..Report::default() }.into(),
            latency: rng.u64(2..=6),
            rng: rng.into(),
            sabotage,
            view: RefCell::default(),
            news: Notify::new(),
            alarm: Notify::new(),
        })
    }

    pub(super) fn spawn(self: &Rc<World>, task: impl Future + 'static) {
        let world = self.clone();
        spawn_local(async move {
            if AssertUnwindSafe(task).catch_unwind().await.is_err() {
                world.fail(Broken::Panic, format_args!("see above"));
            }
        });
    }

    pub(super) fn below(&self, end: usize) -> usize {
        self.rng.borrow_mut().usize(..end)
    }

    pub(super) fn one_in(&self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub(super) fn pick<T>(&self, items: impl IntoIterator<Item = T>) -> T {
        let mut items = Vec::from_iter(items);
        items.swap_remove(self.below(items.len()))
    }

    pub(super) fn span(&self, millis: RangeInclusive<u64>) -> Duration {
        ms(self.rng.borrow_mut().u64(millis))
    }

    /// That of a message or a commit.
    pub(super) fn delay(&self) -> Duration {
        self.span(if self.is_stormy.get() && self.one_in(500) { 0..=400 } else { 0..=self.latency })
    }

    pub(super) fn view(&self) -> Rc<View> {
        self.view.borrow().clone()
    }

    /// Makes the next topology.
    pub(super) fn publish(&self, change: impl FnOnce(&mut View)) {
        let mut view = View::clone(&self.view());
        view.topology.version = view.topology.version.next();
        change(&mut view);
        view.routes = Routes::of(&view.topology).into();
        self.view.replace(view.into());
        self.news.notify_waiters();
    }

    /// A later view, which may be out of date by the time that it arrives.
    pub(super) async fn view_after(&self, known: Version) -> Rc<View> {
        while self.view().topology.version <= known {
            self.news.notified().await;
        }
        let (view, is_late) = (self.view(), self.is_stormy.get() && self.one_in(5));
        sleep(if is_late { self.span(0..=500) } else { self.delay() }).await;
        view
    }

    pub(super) fn is(&self, sabotage: Sabotage) -> bool {
        self.sabotage == Some(sabotage)
    }

    pub(super) fn reach(&self, situation: &'static str) {
        self.note(format_args!("({situation})"));
        self.report.borrow_mut().reached.insert(situation);
    }

    pub(super) fn note(&self, line: fmt::Arguments<'_>) {
        if let Some(trace) = &mut self.report.borrow_mut().trace {
            writeln!(trace, "{:6} ms  {line}", self.start.elapsed().as_millis()).unwrap();
        }
    }

    pub(super) fn require(&self, holds: bool, otherwise: Broken, detail: fmt::Arguments<'_>) {
        if !holds {
            self.fail(otherwise, detail);
        }
    }

    pub(super) fn fail(&self, broken: Broken, detail: fmt::Arguments<'_>) {
        self.note(format_args!("{broken:?}: {detail}"));
        self.report.borrow_mut().failure.get_or_insert((broken, detail.to_string()));
        self.end();
    }

    pub(super) fn end(&self) {
        self.alarm.notify_one();
    }

    pub(super) async fn ended(&self) {
        self.alarm.notified().await;
    }
}

impl View {
    pub(super) fn slots_of(&self, name: &str) -> SlotSet {
        self.topology.shard(name).map(|shard| SlotSet::new(&shard.slots)).unwrap_or_default()
    }

    /// Adds the shard, if it is new. Only its name and its slots mean anything here.
    pub(super) fn assign(&mut self, name: &str, slots: &SlotSet) {
        self.topology.shards.retain(|shard| shard.name != name);
        self.topology.shards.push(Shard {
            name: name.to_owned(),
            slots: slots.ranges(),
            epoch: Epoch::default(),
            master: Member { node: Default::default(), incarnation: Default::default() },
            replicas: BTreeSet::new(),
            in_sync: BTreeSet::new(),
            in_sync_version: Version::default(),
        });
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.topology.shards.retain(|shard| shard.name != name);
        self.masters.remove(name);
    }
}
