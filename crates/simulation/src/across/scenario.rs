//! One run, from its seed to its report.

use std::rc::Rc;
use std::time::Duration;

use skerry_protocol::{Slot, SlotSet};
use tokio::runtime::Builder;
use tokio::task::LocalSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::books::{self, ACCOUNTS, all, key, numbers, words};
use super::migration::{self, SHARDS};
use super::process::State;
use super::proxy::{PATIENCE, Proxy};
use super::sabotage::Sabotage;
use super::workload::Fleet;
use super::world::{Broken, Report, World};
use super::{engines, faults};
use crate::env::ms;

const PROXIES: usize = 3;
const FAULTS: usize = 8;
/// How long a lock may outlast its proxy, while the shards are up.
const LONGEST_LOCK: Duration = ms(2500);

pub(super) fn run(seed: u64, sabotage: Option<Sabotage>, is_traced: bool) -> Report {
    let mut runtime = Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).max_blocking_threads(1).build().unwrap();
    LocalSet::new().block_on(&runtime, async {
        let world = World::new(seed, sabotage, is_traced);
        let fleet = Fleet::new(&world);
        world.spawn(play(world.clone(), fleet.clone()));
        world.ended().await;
        let report = world.report.take();
        // A transaction that is dropped would still have things to say.
        fleet.proxies().iter().for_each(|proxy| proxy.kill(true));
        report
    })
}

async fn play(world: Rc<World>, fleet: Rc<Fleet>) {
    for (number, name) in SHARDS.into_iter().enumerate() {
        let accounts = (number..ACCOUNTS).step_by(SHARDS.len());
        let slots = SlotSet::from_iter(accounts.map(|it| Slot::of(key(it, "").as_bytes())));
        migration::add_shard(&world, name, &slots);
    }
    let auditor = fleet.add_idle_proxy();
    auditor.transact(&books::opening(), 0, &[]).await.unwrap();
    (0..PROXIES).for_each(|_| fleet.add_proxy());

    world.is_stormy.set(true);
    tokio::join!(biased; faults::storm(&world, &fleet, FAULTS), migration::operate(&world));
    await_progress(&world, &fleet).await;
    stop_a_proxy(&world, &fleet).await;
    await_rest(&world, &fleet).await;
    audit(&world, &fleet, &auditor).await;
    world.end();
}

/// Every client gets on again, once what it began in the storm has had its time.
async fn await_progress(world: &World, fleet: &Fleet) {
    world.note(format_args!("the faults have stopped"));
    let clients = fleet.clients();
    clients.iter().for_each(|client| client.successes.set(0));
    for client in clients {
        let has_got_on = eventually(|| client.successes.get() > 1).await;
        world.require(has_got_on, Broken::NoProgress, format_args!("a client is stuck"));
    }
}

/// A proxy dies or freezes in the middle of a transaction, and the others soon stop asking.
async fn stop_a_proxy(world: &World, fleet: &Fleet) {
    let caught = faults::ambush(world, fleet).await;
    let proxy = caught.map_or_else(|| world.pick(fleet.clients()).proxy.clone(), |(it, _)| it);
    world.note(format_args!("proxy {} is stopped", proxy.number));
    match world.one_in(2) {
        true => proxy.process.enter(State::Frozen),
        false => proxy.kill(!world.one_in(3)),
    }
    let deadline = Instant::now() + LONGEST_LOCK;
    sleep(world.span(0..=300)).await;
    fleet.is_working.set(false);
    sleep_until(deadline).await;
    for (name, master) in &world.view().masters {
        let [locks, waiting, _] = master.counts();
        let detail = format_args!("{name} has {locks} locks, and {waiting} waiting");
        world.require(locks + waiting == 0, Broken::LastingLock, detail);
    }
    proxy.process.enter(State::Running);
}

/// The clients leave, and nothing is left of their transactions.
async fn await_rest(world: &World, fleet: &Fleet) {
    let have_left = eventually(|| fleet.clients().iter().all(|it| it.has_left.get())).await;
    world.require(have_left, Broken::NoProgress, format_args!("a request never ends"));
    let counts = || Vec::from_iter(world.view().masters.values().map(|it| it.counts()));
    let is_drained = eventually(|| counts().iter().all(|&it| it == [0; 3])).await;
    world.require(is_drained, Broken::Leftovers, format_args!("the shards have {:?}", counts()));
}

async fn audit(world: &World, fleet: &Fleet, auditor: &Proxy) {
    let transfers = fleet.books.transfers();
    let markers = transfers.iter().flat_map(|(transfer, _)| transfer.markers());
    let reads = [all("balance"), Vec::from_iter(markers).join(" ")];
    let reads = reads.map(|keys| words(&format!("MGET {keys}")));
    let replies = auditor.transact(&reads, 0, &[]).await.unwrap();
    fleet.books.close(&numbers(&replies[0]), &numbers(&replies[1]));
    fleet.books.check_tokens(&auditor.transact(&books::stocktaking(), 0, &[]).await.unwrap());

    for (name, master) in &world.view().masters {
        master.commit().await;
        let are_equal = engines::are_equal(&master.engine.borrow(), &master.replica.borrow());
        world.require(are_equal, Broken::Replica, format_args!("that of {name} differs"));
    }
}

async fn eventually(condition: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + 2 * PATIENCE;
    while !condition() && Instant::now() < deadline {
        sleep(ms(20)).await;
    }
    condition()
}
