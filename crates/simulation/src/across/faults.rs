//! Breaks things, each time just as some order of a transaction is on its way.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::link::Link;
use super::process::State;
use super::proxy::Proxy;
use super::workload::Fleet;
use super::world::World;
use crate::env::ms;

/// Those that the most depends on come up the most.
const ORDERS: [&str; 8] =
    ["LOCK", "RUN", "PREPARE", "PREPARE", "COMMIT", "COMMIT", "COMMIT", "FINISH"];
/// How long a master's death may wait for there to be something in its log to lose.
const AIM: Duration = ms(100);

/// Waits for a proxy to send an order of one kind.
#[derive(Default)]
pub(super) struct Trap(RefCell<Option<(&'static str, oneshot::Sender<Catch>)>>);

/// The proxy's number, and the link that the order is on.
type Catch = (usize, Weak<Link>);

impl Trap {
    pub(super) fn spring(&self, command: &[u8], proxy: usize, link: &Rc<Link>) {
        let is_awaited = |(order, _): &mut (&str, _)| command.ends_with(order.as_bytes());
        if let Some((_, catch)) = self.0.borrow_mut().take_if(is_awaited) {
            _ = catch.send((proxy, Rc::downgrade(link)));
        }
    }
}

/// Returns when the next order of some kind is anywhere between being sent and being answered.
pub(super) async fn ambush(world: &World, fleet: &Fleet) -> Option<(Rc<Proxy>, Rc<Link>)> {
    let (catch, caught) = oneshot::channel();
    world.trap.0.replace(Some((world.pick(ORDERS), catch)));
    let (proxy, link) = timeout(ms(1000), caught).await.ok()?.ok()?;
    if !world.one_in(3) {
        sleep(world.span(0..=8)).await;
    }
    Some((fleet.proxy(proxy), link.upgrade()?))
}

/// Returns once all that it has broken is whole again.
pub(super) async fn storm(world: &Rc<World>, fleet: &Rc<Fleet>, faults: usize) {
    let mut end = Instant::now();
    for _ in 0..faults {
        sleep(world.span(0..=200)).await;
        if let Some((proxy, link)) = ambush(world, fleet).await {
            end = end.max(strike(world, fleet, &proxy, &link));
            // The second meets whatever the first has left to be settled.
            if world.one_in(3) {
                sleep(world.span(0..=400)).await;
                end = end.max(strike(world, fleet, &proxy, &link));
            }
        }
    }
    world.is_stormy.set(false);
    sleep_until(end).await;
    while world.view().masters.values().any(|it| it.is_deposed()) {
        sleep(ms(50)).await;
    }
}

/// Returns when the fault is over, or for a failover, when it has begun.
fn strike(world: &Rc<World>, fleet: &Rc<Fleet>, proxy: &Rc<Proxy>, link: &Link) -> Instant {
    let mut end = Instant::now();
    let (number, is_silent) = (proxy.number, world.one_in(3));
    let cause = format_args!("proxy {number} to {}, silent: {is_silent}", link.master.shard);
    match world.below(10) {
        0..2 if proxy.process.state() != State::Dead => {
            world.note(format_args!("FAULT: the proxy dies ({cause})"));
            proxy.kill(is_silent);
            fleet.add_proxy();
        }
        2 => {
            world.note(format_args!("FAULT: the proxy freezes ({cause})"));
            let proxy = proxy.clone();
            end += world.span(10..=3000);
            proxy.process.enter(State::Frozen);
            world.spawn(async move {
                sleep_until(end).await;
                proxy.process.enter(State::Running);
            });
        }
        3..6 => {
            world.note(format_args!("FAULT: the link stalls, or is cut, or both ({cause})"));
            let kind = world.below(4);
            if kind < 2 {
                end += world.span(10..=2500);
                link.stall(end);
            }
            if kind > 0 {
                link.cut(is_silent);
            }
        }
        6..9 => {
            let (world, master) = (world.clone(), link.master.clone());
            end += AIM + ms(1);
            world.clone().spawn(async move {
                if !world.one_in(3) {
                    _ = timeout(AIM, master.has_uncommitted()).await;
                }
                master.fail_over(world).await;
            });
        }
        _ => {
            world.spawn(world.pick(world.view().masters.values()).clone().fail_over(world.clone()))
        }
    }
    end
}
