//! One attempt at a transaction, up to the point where it knows what each shard is to run.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use skerry_engine::Sender;
use skerry_engine::across::{
    Claim, Envelope, Need, Order, Patience, Played, Rehearsal, Response, Shortfall, TxId,
};
use skerry_protocol::Slot;
use skerry_protocol::resp::elements;
use skerry_store::Time;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use super::plan::Plan;
use super::routes::{Routes, Shard};
use super::stage::Supply;
use super::{Answer, Coordinator, Setback, Shards, Transaction};
use crate::merge::integer;

/// How long a transaction at first keeps some shards locked while it waits for another. Each time
/// that this runs out, it is doubled.
const FIRST_FORBEARANCE: Duration = Duration::from_millis(200);
/// A master that has been deposed sends no word of a grant.
const POLL_PERIOD: Duration = Duration::from_millis(250);

/// When it is dropped, it gives up whatever it still has on any shard.
pub(super) struct Attempt<'a, S: Shards> {
    pub(super) coordinator: &'a Coordinator,
    pub(super) shards: &'a S,
    pub(super) transaction: Transaction<'a>,
    pub(super) routes: Rc<Routes>,
    /// Those that may have a lock, a place in the queue or a record of it.
    pub(super) engaged: BTreeSet<Shard>,
    id: TxId,
    deadline: Instant,
    grant: Rc<Notify>,
    /// What has been fetched, until the scratch engine takes it.
    supplies: Vec<Supply>,
    /// How many more bytes may be.
    room: usize,
    /// That of the newest lock.
    time: Time,
}

/// What the attempts so far have found out.
#[derive(Default)]
pub(super) struct Lessons {
    /// Slots that a script has turned out to need.
    slots: BTreeSet<Slot>,
    pub(super) has_strayed: bool,
    pub(super) delays: u32,
}

pub(super) enum Stop {
    End(Setback),
    Retry,
    Strayed,
    /// This shard has been slow to grant this claim.
    Slow(String, Claim),
}

/// What is to be locked on one shard, and fetched from it.
struct Demand {
    claim: Claim,
    needs: Vec<Need>,
}

impl<'a, S: Shards> Attempt<'a, S> {
    pub(super) fn new(
        coordinator: &'a Coordinator,
        shards: &'a S,
        transaction: Transaction<'a>,
        deadline: Instant,
    ) -> Self {
        let (id, grant) = (coordinator.new_id(), Rc::<Notify>::default());
        coordinator.grants.borrow_mut().insert(id, grant.clone());
        Attempt {
            coordinator,
            shards,
            transaction,
            routes: shards.routes(),
            engaged: BTreeSet::new(),
            id,
            deadline,
            grant,
            supplies: Vec::new(),
            room: coordinator.fetch_limit,
            time: Time::default(),
        }
    }

    pub(super) async fn run(&mut self, lessons: &mut Lessons) -> Result<Vec<Vec<u8>>, Stop> {
        let (routes, more) = (self.routes.clone(), lessons.slots.iter().copied());
        let plan = Plan::new(&self.transaction, &routes, more, lessons.has_strayed);
        let mut plan = plan.ok_or(Stop::Retry)?;
        self.track();
        if plan.is_local {
            return self.run_locally(plan).await;
        }
        // It is taken first, since whoever has the others may be waiting for a lock.
        let seat = self.coordinator.stage.seat(plan.is_demanding());
        let seat = timeout_at(self.deadline, seat).await.map_err(|_| Stop::Retry)?;
        let forbearance = FIRST_FORBEARANCE * (1 << lessons.delays.min(16));
        let demands = self.demands(&plan, &plan.slots, plan.needs.clone())?;
        self.lock(&demands, forbearance).await?;
        let mut played = self.rehearse(&plan, lessons, forbearance).await?;
        let work = plan.work(&routes, &mut played);
        let arrays = self.commit(&work).await?;
        drop(seat);
        plan.replies(played, &arrays, self.transaction.protocol)
            .ok_or(Stop::End(Setback::ReplyLost))
    }

    /// Waits, with no other lock, until a shard would grant a claim.
    pub(super) async fn sit_out(mut self, shard: &str, claim: Claim) {
        if let Some(shard) = self.routes.shards().find(|&it| self.routes.name(it) == shard) {
            let _ =
                self.lock(&[(shard, Demand { claim, needs: Vec::new() })], Duration::ZERO).await;
        }
    }

    pub(super) fn send(&self, shard: Shard, order: &Order<'_>) -> oneshot::Receiver<Answer> {
        let Transaction { sender, watched, protocol, .. } = self.transaction;
        let watched =
            watched.iter().filter(|&&slot| self.routes.owner(slot) == Some(shard)).count();
        let watcher = if watched == 0 { 0 } else { sender.watcher };
        let (shard, sender) =
            (self.routes.name(shard), Sender { watcher, watched, ..sender.clone() });
        self.shards.ask(shard, &sender, &order.request(Envelope { id: self.id, shard, protocol }))
    }

    fn track(&self) {
        let mut by_shard = BTreeMap::<_, Vec<_>>::new();
        for &key in self.transaction.tracked {
            by_shard.entry(self.routes.owner(Slot::of(key))).or_default().push(key);
        }
        for (shard, keys) in by_shard {
            shard.inspect(|&shard| self.shards.track(self.routes.name(shard), &keys));
        }
    }

    /// The one round in which a shard does it all.
    async fn run_locally(&mut self, mut plan: Plan<'_>) -> Result<Vec<Vec<u8>>, Stop> {
        let (shard, may_block) = (plan.home(), self.transaction.may_block);
        let work = plan.work(&self.routes, &mut []).remove(&shard).unwrap_or_default();
        let claim = Claim::new(plan.mode, plan.slots[&shard].iter().copied());
        let order = Order::Run { claim, work: &work.bytes, may_block };
        self.engaged.insert(shard);
        loop {
            let reply = match received(self.send(shard, &order)).await {
                Answer::Lost if work.may_write => return Err(Stop::End(Setback::OutcomeUnknown)),
                answer => reply_in(answer)?,
            };
            match Response::read(&reply) {
                Response::Replies(array) => {
                    self.engaged.clear();
                    return Ok(elements(array).map(<[u8]>::to_vec).collect());
                }
                Response::Queued => self.await_grant(self.deadline).await.ok_or(Stop::Retry)?,
                response => return Err(stop_for(response)),
            }
        }
    }

    /// In order of shard.
    fn demands(
        &self,
        plan: &Plan<'_>,
        slots: &BTreeMap<Shard, Vec<Slot>>,
        needs: Vec<Need>,
    ) -> Result<Vec<(Shard, Demand)>, Stop> {
        let demand = |slots: &[Slot]| Demand {
            claim: Claim::new(plan.mode, slots.iter().copied()),
            needs: Vec::new(),
        };
        let mut demands = BTreeMap::from_iter(slots.iter().map(|(&it, slots)| (it, demand(slots))));
        let owner = |slot| self.routes.owner(slot).ok_or(Stop::Retry);
        for need in needs {
            let shard = need.slot().map_or(Ok(plan.home()), owner)?;
            let is_total = matches!(need, Need::Matching(_));
            for shard in if is_total { self.routes.shards() } else { shard..shard + 1 } {
                demands.entry(shard).or_insert_with(|| demand(&[])).needs.push(need.clone());
            }
        }
        Ok(demands.into_iter().collect())
    }

    /// Asks all the shards at once. Where one refuses, it gives up the later ones and waits there,
    /// so that it never waits while it has a later shard's lock.
    async fn lock(
        &mut self,
        demands: &[(Shard, Demand)],
        forbearance: Duration,
    ) -> Result<(), Stop> {
        let until = (demands.len() > 1).then(|| Instant::now() + forbearance);
        let mut pending = demands;
        while let Some((first, _)) = pending.first() {
            let patience = |shard| if shard == *first { Patience::Wait } else { Patience::Try };
            let mut replies = self.ask_for_locks(pending, patience, until).await?.into_iter();
            let mut granted = 0;
            while let Some(Some(reply)) = replies.next() {
                self.accept(&pending[granted].1, reply)?;
                granted += 1;
            }
            pending = &pending[granted..];
            for ((shard, _), _) in
                pending.iter().skip(1).zip(replies).filter(|(_, it)| it.is_some())
            {
                self.send(*shard, &Order::Release);
            }
            if granted == 0 {
                let until = until.map_or(self.deadline, |until| until.min(self.deadline));
                self.await_grant(until).await.ok_or_else(|| self.slow(&pending[0]))?;
            }
        }
        Ok(())
    }

    /// Returns the reply of each shard that has granted its claim.
    async fn ask_for_locks(
        &mut self,
        demands: &[(Shard, Demand)],
        patience: impl Fn(Shard) -> Patience,
        until: Option<Instant>,
    ) -> Result<Vec<Option<Vec<u8>>>, Stop> {
        let ask = |(shard, Demand { claim, needs: wanted }): &(Shard, Demand)| {
            let (claim, patience, mut needs) = (claim.clone(), patience(*shard), Vec::new());
            wanted.iter().for_each(|need| need.write(&mut needs));
            self.send(*shard, &Order::Lock { claim, patience, needs: &needs, limit: self.room })
        };
        let (asked, mut replies) = (Vec::from_iter(demands.iter().map(ask)), Vec::new());
        self.engaged.extend(demands.iter().map(|&(shard, _)| shard));
        for (demand, asked) in demands.iter().zip(asked) {
            let answer = match until {
                Some(until) => {
                    timeout_at(until, received(asked)).await.map_err(|_| self.slow(demand))?
                }
                None => received(asked).await,
            };
            let reply = match answer {
                Answer::TooLarge => return Err(Stop::End(Setback::TooLarge)),
                answer => reply_in(answer)?,
            };
            replies.push(match Response::read(&reply) {
                Response::Replies(_) => Some(reply),
                Response::Queued | Response::Taken => None,
                response => return Err(stop_for(response)),
            });
        }
        Ok(replies)
    }

    fn slow(&self, (shard, demand): &(Shard, Demand)) -> Stop {
        Stop::Slow(self.routes.name(*shard).to_owned(), demand.claim.clone())
    }

    /// Takes in what came with a lock.
    fn accept(&mut self, demand: &Demand, reply: Vec<u8>) -> Result<(), Stop> {
        self.time = self.time.max(Time(elements(&reply).next().map_or(0, integer)));
        let supply = Supply { needs: demand.needs.clone(), reply };
        self.room =
            self.room.checked_sub(supply.whole_bytes()).ok_or(Stop::End(Setback::TooLarge))?;
        self.supplies.push(supply);
        Ok(())
    }

    /// Returns when it is time to ask again, unless it is too late for that.
    async fn await_grant(&self, until: Instant) -> Option<()> {
        let left = until.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())?;
        let _ = timeout(left.min(POLL_PERIOD), self.grant.notified()).await;
        Some(())
    }

    /// Plays the requests that span shards, and fetches more for as long as they lack anything.
    async fn rehearse(
        &mut self,
        plan: &Plan<'_>,
        lessons: &mut Lessons,
        forbearance: Duration,
    ) -> Result<Vec<Played>, Stop> {
        let (requests, Transaction { protocol, may_block, sender, .. }) =
            (plan.rehearsed(), self.transaction);
        if requests.is_empty() {
            return Ok(Vec::new());
        }
        let (user, room, seed) =
            (sender.user.clone(), self.coordinator.fetch_limit.saturating_mul(2), self.id.0 as u64);
        let rehearsal = Rehearsal { requests, protocol, may_block, user, room, seed };
        let mut performer = self.coordinator.stage.begin(rehearsal, plan.may_take_long());
        // However long the first run takes, the later ones get as long as a wait would.
        let mut deadline = None;
        loop {
            let needs = match performer.play(std::mem::take(&mut self.supplies), self.time).await {
                Ok(played) => return Ok(played),
                Err(Shortfall::Needs(needs)) => needs,
                Err(Shortfall::TooSlow) => return Err(Stop::End(Setback::TooSlow)),
                Err(Shortfall::TooLarge) => return Err(Stop::End(Setback::TooLarge)),
                Err(Shortfall::TooMuchWork) => return Err(Stop::End(Setback::TooMuchWork)),
            };
            if Instant::now() > *deadline.get_or_insert(Instant::now() + self.coordinator.patience)
            {
                return Err(Stop::End(Setback::TooSlow));
            }
            let is_total = needs.iter().any(|need| matches!(need, Need::Matching(_)));
            let all = is_total.then(|| self.routes.assigned_slots().iter()).into_iter().flatten();
            let slots = Vec::from_iter(needs.iter().filter_map(Need::slot).chain(all));
            lessons.slots.extend(&slots);
            let slots = self.routes.group(slots.into_iter()).ok_or(Stop::Retry)?;
            let (demands, held) = (self.demands(plan, &slots, needs)?, self.engaged.clone());
            // These are out of order, so it cannot wait for them. The next attempt will.
            let patience =
                |shard| if held.contains(&shard) { Patience::More } else { Patience::Try };
            let replies =
                self.ask_for_locks(&demands, patience, Some(Instant::now() + forbearance)).await?;
            for ((_, demand), reply) in demands.iter().zip(replies) {
                self.accept(demand, reply.ok_or(Stop::Retry)?)?;
            }
        }
    }
}

impl<S: Shards> Drop for Attempt<'_, S> {
    fn drop(&mut self) {
        self.engaged.iter().for_each(|&shard| drop(self.send(shard, &Order::Release)));
        self.coordinator.grants.borrow_mut().remove(&self.id);
    }
}

pub(super) async fn received(asked: oneshot::Receiver<Answer>) -> Answer {
    asked.await.unwrap_or(Answer::Lost)
}

/// For an order that can do no harm by having run unseen.
pub(super) fn reply_in(answer: Answer) -> Result<Vec<u8>, Stop> {
    match answer {
        Answer::Reply(reply) => Ok(reply),
        Answer::Unsent | Answer::Lost => Err(Stop::Retry),
        Answer::TooLarge => Err(Stop::End(Setback::ReplyTooLarge)),
    }
}

/// For a response that says that the order has not been carried out.
pub(super) fn stop_for(response: Response<'_>) -> Stop {
    match response {
        Response::Touched => Stop::End(Setback::Touched),
        Response::TooLarge => Stop::End(Setback::TooLarge),
        Response::Failed(error) => Stop::End(Setback::Refused(error.to_vec())),
        Response::Strayed => Stop::Strayed,
        _ => Stop::Retry,
    }
}
