//! Mirrors the node's resolver, which carries the engine's questions and conclusions.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use skerry_engine::Sender;
use skerry_engine::across::{Doubt, Response};
use skerry_proxy::across::Answer;
use tokio::time::{sleep, timeout};

use super::link::{Link, word};
use super::master::Master;
use super::world::{View, World};
use crate::env::ms;

const PERIOD: Duration = ms(50);
const PATIENCE: Duration = ms(2000);

/// `view` is the master's own.
pub(super) async fn run(world: &Rc<World>, master: &Rc<Master>, view: &RefCell<Rc<View>>) {
    // Each inquiry holds the masters that it asks, for as long as it lasts.
    let mut inquiries = BTreeMap::<Vec<String>, Weak<Vec<Option<Rc<Master>>>>>::new();
    loop {
        sleep(PERIOD).await;
        let (view, mut groups) = (view.borrow().clone(), BTreeMap::<_, Vec<Doubt>>::new());
        let masters = |shards: &[String]| {
            Vec::from_iter(shards.iter().map(|name| view.masters.get(name).cloned()))
        };
        let identities = |masters: &[Option<Rc<Master>>]| {
            Vec::from_iter(masters.iter().map(|it| it.as_ref().map(Rc::as_ptr)))
        };
        inquiries.retain(|shards, asked| {
            asked.upgrade().is_some_and(|it| identities(&it) == identities(&masters(shards)))
        });
        let [locks, ..] = master.counts();
        let doubts = master.engine.borrow_mut().review_transactions();
        if master.counts()[0] < locks {
            world.reach("a lock that lapses");
        }
        for doubt in doubts {
            if doubt.version <= view.topology.version && !inquiries.contains_key(&doubt.others) {
                groups.entry(doubt.others.clone()).or_default().push(doubt);
            }
        }
        for (shards, doubts) in groups {
            let others = Rc::new(masters(&shards));
            inquiries.insert(shards, Rc::downgrade(&others));
            world.spawn(settle(world.clone(), master.clone(), others, doubts));
        }
    }
}

async fn settle(
    world: Rc<World>,
    master: Rc<Master>,
    others: Rc<Vec<Option<Rc<Master>>>>,
    doubts: Vec<Doubt>,
) -> Option<()> {
    let inquire = async |other: &Option<Rc<Master>>| {
        let Some(other) = other else {
            world.reach("a question for a shard that is gone");
            return Some(None);
        };
        let questions = Vec::from_iter(doubts.iter().map(|doubt| doubt.question(&other.shard)));
        ask(&world, &master, other, &questions).await.map(Some)
    };
    let answers = join_all(others.iter().map(inquire)).await;
    let answers = answers.into_iter().collect::<Option<Vec<_>>>()?;
    let conclude = |(at, doubt): (usize, &Doubt)| {
        let answers = answers.iter().map(Option::as_ref);
        let answers = answers.map(|it| it.map_or(Response::Unknown, |it| Response::read(&it[at])));
        doubt.conclusion(&Vec::from_iter(answers))
    };
    let orders = Vec::from_iter(doubts.iter().enumerate().filter_map(conclude));
    for (order, reply) in orders.iter().zip(ask(&world, &master, &master, &orders).await?) {
        match (word(order, 0), Response::read(&reply)) {
            (b"SKERRY.FINISH", Response::Replies(_)) => world.reach("a resolver that commits"),
            (b"SKERRY.ABORT", Response::Done) => world.reach("a resolver that aborts"),
            (b"SKERRY.FORGET", Response::Done) => world.reach("a resolver that forgets"),
            _ => {}
        }
    }
    Some(())
}

/// Returns a reply for each request.
async fn ask(
    world: &Rc<World>,
    from: &Master,
    to: &Rc<Master>,
    requests: &[Vec<u8>],
) -> Option<Vec<Vec<u8>>> {
    if from.is_deposed() || to.is_deposed() {
        return None;
    }
    let link = Link::open(world, format!("{}'s resolver", from.shard), to, None);
    let asked = requests.iter().map(|request| link.ask(&Sender::default(), request));
    let answers = timeout(PATIENCE, join_all(asked)).await;
    link.close();
    let reply = |answer| if let Ok(Answer::Reply(reply)) = answer { Some(reply) } else { None };
    answers.ok()?.into_iter().map(reply).collect()
}
