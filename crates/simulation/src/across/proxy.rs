//! A proxy: the real coordinator, with its links and its idea of the topology.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use skerry_engine::across::TxId;
use skerry_engine::{Sender, is_refusal};
use skerry_protocol::Slot;
use skerry_protocol::resp::{OwnedArgs, Protocol, Value};
use skerry_proxy::across::{Answer, Coordinator, Routes, Setback, Shards, Transaction};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep};

use super::engines;
use super::link::{Link, request, word};
use super::process::{Process, State, in_step_with_its_thread};
use super::sabotage::Sabotage;
use super::world::{View, World};
use crate::env::ms;

/// The default of `shard-timeout`.
pub(super) const PATIENCE: Duration = ms(5000);
const TICK: Duration = ms(100);
const RETRY_PAUSE: Duration = ms(30);
/// The workload's commands that may run on a scratch engine, and so on another thread.
const REHEARSED: [&str; 5] = ["EVAL", "LMOVE", "SMOVE", "RENAME", "SUNION"];

pub(super) struct Proxy {
    pub(super) number: usize,
    pub(super) process: Process,
    world: Rc<World>,
    coordinator: Rc<Coordinator>,
    view: RefCell<Rc<View>>,
    links: RefCell<BTreeMap<(String, Lane), Rc<Link>>>,
    rerouted: Notify,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    Control,
    Shared,
    /// That of a client which goes to the nodes by itself, and so waits for locks however long.
    Direct,
}

impl Proxy {
    pub(super) fn start(world: &Rc<World>, number: usize) -> Rc<Proxy> {
        let (first_id, limits) = (TxId(number as u128 * 1_000_000), engines::limits());
        let coordinator = Coordinator::new(first_id, PATIENCE, 1 << 20, limits, Default::default());
        let proxy = Rc::new(Proxy {
            number,
            process: Process::default(),
            world: world.clone(),
            coordinator: coordinator.into(),
            view: world.view().into(),
            links: RefCell::default(),
            rerouted: Notify::new(),
        });
        proxy.spawn(proxy.clone().follow_topology());
        match world.is(Sabotage::BeatWhileFrozen) {
            true => world.spawn(proxy.clone().beat()),
            false => proxy.spawn(proxy.clone().beat()),
        }
        proxy
    }

    pub(super) fn spawn(self: &Rc<Proxy>, task: impl Future<Output = ()> + 'static) {
        let proxy = self.clone();
        self.world.spawn(async move { proxy.process.run(task).await });
    }

    pub(super) fn kill(&self, is_silent: bool) {
        self.process.enter(State::Dead);
        self.links.take().values().for_each(|link| link.cut(is_silent));
    }

    async fn follow_topology(self: Rc<Proxy>) {
        loop {
            let known = self.view.borrow().topology.version;
            let view = self.world.view_after(known).await;
            for ((shard, _), link) in self.links.borrow().iter() {
                if !view.masters.get(shard).is_some_and(|it| Rc::ptr_eq(it, &link.master)) {
                    link.close();
                }
            }
            self.view.replace(view);
            self.rerouted.notify_waiters();
        }
    }

    async fn beat(self: Rc<Proxy>) {
        loop {
            sleep(TICK).await;
            if self.coordinator.is_busy() {
                self.open_links(Lane::Control).iter().for_each(|link| link.beat());
            }
        }
    }

    fn open_links(&self, lane: Lane) -> Vec<Rc<Link>> {
        let links = self.links.borrow();
        let open = links.iter().filter(|((_, it), link)| *it == lane && link.is_open());
        open.map(|(_, link)| link.clone()).collect()
    }

    fn link(&self, shard: &str, lane: Lane) -> Option<Rc<Link>> {
        let (mut links, key) = (self.links.borrow_mut(), (shard.to_owned(), lane));
        if !links.get(&key).is_some_and(|link| link.is_open()) {
            let view = self.view.borrow();
            let master = view.masters.get(shard).filter(|it| !it.is_deposed());
            let master = master.filter(|_| self.process.state() != State::Dead)?;
            let coordinator = (lane != Lane::Direct).then(|| self.coordinator.clone());
            let name = format!("proxy {} {lane:?}", self.number);
            links.insert(key.clone(), Link::open(&self.world, name, master, coordinator));
        }
        links.get(&key).cloned()
    }

    pub(super) async fn transact(
        &self,
        requests: &[Vec<String>],
        watcher: u64,
        watched: &[Slot],
    ) -> Result<Vec<Value>, Setback> {
        let owned = Vec::from_iter(requests.iter().map(|words| OwnedArgs::new(words)));
        let transaction = Transaction {
            requests: &Vec::from_iter(owned.iter().map(OwnedArgs::args)),
            may_block: false,
            protocol: Protocol::Resp2,
            sender: &Sender { watcher, ..Sender::default() },
            watched,
            tracked: &[],
            is_overdue: false,
        };
        let outcome = self.coordinator.transact(self, transaction);
        let replies = match requests.iter().any(|words| REHEARSED.contains(&&*words[0])) {
            true => in_step_with_its_thread(outcome).await?,
            false => outcome.await?,
        };
        Ok(replies.iter().map(|reply| Value::decode(reply).unwrap()).collect())
    }

    /// Passes on a command whose one key comes first, again for as long as it is known not to have
    /// run.
    pub(super) async fn forward(
        &self,
        lane: Lane,
        watcher: u64,
        words: &[&str],
    ) -> Result<Value, Setback> {
        let (deadline, slot) = (Instant::now() + PATIENCE, Slot::of(words[1].as_bytes()));
        while Instant::now() < deadline {
            let shard = self.view.borrow().topology.owner(slot).unwrap().name.clone();
            if let Some(link) = self.link(&shard, lane) {
                match link.ask(&Sender { watcher, ..Sender::default() }, &request(words)).await {
                    Ok(Answer::Reply(reply)) if is_refusal(&reply) => {}
                    Ok(Answer::Reply(reply)) => return Ok(Value::decode(&reply).unwrap()),
                    _ => return Err(Setback::OutcomeUnknown),
                }
            }
            sleep(RETRY_PAUSE).await;
        }
        Err(Setback::TimedOut)
    }

    pub(super) fn unwatch(&self, watcher: u64) {
        for link in self.open_links(Lane::Shared) {
            link.ask(&Sender { watcher, ..Sender::default() }, &request(&["UNWATCH"]));
        }
    }
}

impl Shards for Proxy {
    fn routes(&self) -> Rc<Routes> {
        self.view.borrow().routes.clone()
    }

    fn ask(&self, shard: &str, sender: &Sender, request: &[u8]) -> oneshot::Receiver<Answer> {
        let Some(link) = self.link(shard, Lane::Control) else {
            let (answer, asked) = oneshot::channel();
            _ = answer.send(Answer::Unsent);
            return asked;
        };
        self.world.trap.spring(word(request, 0), self.number, &link);
        match self.world.is(Sabotage::HideWatches) {
            true => link.ask(&Sender::default(), request),
            false => link.ask(sender, request),
        }
    }

    fn track(&self, _: &str, _: &[&[u8]]) {
        unreachable!("no client tracks keys");
    }

    fn rerouted(&self) -> impl Future<Output = ()> {
        self.rerouted.notified()
    }
}
