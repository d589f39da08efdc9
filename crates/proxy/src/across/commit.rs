//! The two phases of a commit, for an attempt that has all its locks.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use skerry_engine::across::{Order, Response};
use tokio::time::Instant;

use super::attempt::{Attempt, Stop, received, reply_in, stop_for};
use super::plan::Work;
use super::routes::Shard;
use super::{Answer, Backoff, Setback, Shards};

/// From each shard, the array of the replies to its work.
type Arrays = BTreeMap<Shard, Vec<u8>>;

impl<S: Shards> Attempt<'_, S> {
    /// After `Ok` it has been committed, though the replies of a shard that failed are missing.
    pub(super) async fn commit(&mut self, work: &BTreeMap<Shard, Work>) -> Result<Arrays, Stop> {
        let writers = Vec::from_iter(work.iter().filter(|(_, it)| it.may_write).map(|(&it, _)| it));
        let (decider, participants) = match writers.split_first() {
            Some((&decider, participants)) => (Some(decider), participants),
            None => (None, &[][..]),
        };
        let mut arrays = Arrays::new();
        let mut decided = self.vote(work, decider, participants, &mut arrays).await;
        if let (Ok(()), Some(decider)) = (&decided, decider) {
            decided = self.decide(decider, &work[&decider], participants, &mut arrays).await;
        }
        match decided {
            Ok(()) => self.finish(decider, participants, &mut arrays).await,
            Err(Stop::End(Setback::OutcomeUnknown)) => {}
            Err(_) => participants.iter().for_each(|&it| drop(self.send(it, &Order::Abort))),
        }
        decided.map(|()| arrays)
    }

    /// Has each shard that only reads do so, which shows that its lock has lasted, and each that
    /// writes log its intent.
    async fn vote(
        &mut self,
        work: &BTreeMap<Shard, Work>,
        decider: Option<Shard>,
        participants: &[Shard],
        arrays: &mut Arrays,
    ) -> Result<(), Stop> {
        let version = self.routes.version;
        let ask = |&shard: &Shard| {
            let work = work.get(&shard).map_or(&[][..], |work| &work.bytes);
            let order = match decider.filter(|_| participants.contains(&shard)) {
                Some(decider) => {
                    Order::Prepare { work, version, decider: self.routes.name(decider) }
                }
                None => Order::Commit { work, version, participants: Vec::new() },
            };
            (shard, self.send(shard, &order))
        };
        let voters = self.engaged.iter().filter(|&&shard| Some(shard) != decider);
        for (shard, asked) in Vec::from_iter(voters.map(ask)) {
            let reply = match received(asked).await {
                Answer::TooLarge => return Err(Stop::End(Setback::TooMuchWork)),
                answer => reply_in(answer)?,
            };
            match Response::read(&reply) {
                Response::Done => {}
                Response::Replies(_) => {
                    self.engaged.remove(&shard);
                    arrays.insert(shard, reply);
                }
                response => return Err(stop_for(response)),
            }
        }
        Ok(())
    }

    async fn decide(
        &mut self,
        decider: Shard,
        work: &Work,
        participants: &[Shard],
        arrays: &mut Arrays,
    ) -> Result<(), Stop> {
        let names = participants.iter().map(|&shard| self.routes.name(shard)).collect();
        let order =
            Order::Commit { work: &work.bytes, version: self.routes.version, participants: names };
        match received(self.send(decider, &order)).await {
            Answer::Reply(reply) => match Response::read(&reply) {
                Response::Replies(_) => _ = arrays.insert(decider, reply),
                response => return Err(stop_for(response)),
            },
            Answer::TooLarge => {}
            Answer::Unsent => return Err(Stop::Retry),
            Answer::Lost => self.inquire(decider, participants).await?,
        }
        Ok(())
    }

    /// Finds out whether a commit whose reply was lost has taken place.
    async fn inquire(&self, decider: Shard, participants: &[Shard]) -> Result<(), Stop> {
        const UNKNOWN: Stop = Stop::End(Setback::OutcomeUnknown);

        // With no participants, no decision is kept.
        let &witness = participants.first().ok_or(UNKNOWN)?;
        let outcome = self.insist(decider, Order::Outcome).await.ok_or(UNKNOWN)?;
        if Response::read(&outcome) == Response::Done {
            return Ok(());
        }
        // It may have been finished and forgotten, unless an intent has outlasted that answer.
        let aborted = self.insist(witness, Order::Abort).await.ok_or(UNKNOWN)?;
        Err(if Response::read(&aborted) == Response::Done { Stop::Retry } else { UNKNOWN })
    }

    /// A shard that cannot be reached in time finishes by itself.
    async fn finish(
        &mut self,
        decider: Option<Shard>,
        participants: &[Shard],
        arrays: &mut Arrays,
    ) {
        let replies = join_all(participants.iter().map(|&it| self.insist(it, Order::Finish))).await;
        for (&shard, reply) in participants.iter().zip(replies) {
            let Some(reply) = reply else { continue };
            self.engaged.remove(&shard);
            if let Response::Replies(_) = Response::read(&reply) {
                arrays.insert(shard, reply);
            }
        }
        if let Some(decider) = decider.filter(|_| self.engaged.len() == 1) {
            self.engaged.clear();
            if !participants.is_empty() {
                self.send(decider, &Order::Forget);
            }
        }
    }

    /// Repeats an order that is safe to repeat, until the shard's master has carried it out.
    async fn insist(&self, shard: Shard, order: Order<'_>) -> Option<Vec<u8>> {
        let (deadline, mut backoff) =
            (Instant::now() + self.coordinator.patience, Backoff::default());
        loop {
            if let Answer::Reply(reply) = received(self.send(shard, &order)).await
                && !matches!(Response::read(&reply), Response::Refused | Response::Failed(_))
            {
                return Some(reply);
            }
            if Instant::now() >= deadline {
                return None;
            }
            backoff.pause(self.shards).await;
        }
    }
}
