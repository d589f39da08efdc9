//! Runs requests whose keys are on any shards as one transaction.
//!
//! [`skerry_engine::across`] has the protocol. Here a [`plan`] says what runs where, an [`attempt`]
//! takes the locks and rehearses what must be, and [`commit`] sees it through. An attempt that is
//! set back before its decision has done nothing, and another follows.
//!
//! It knows the cluster only as [`Shards`], so that a simulation can stand in for that.

mod attempt;
mod commit;
mod plan;
mod routes;
mod stage;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ahash::HashMap;
pub use routes::Routes;
use skerry_access::Access;
use skerry_engine::across::TxId;
use skerry_engine::{Limits, Sender};
use skerry_protocol::Slot;
use skerry_protocol::resp::{Args, Protocol};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout};

use self::attempt::{Attempt, Lessons, Stop};
use self::stage::Stage;
use crate::pace::next_pause;

/// The masters of a cluster. What is sent to one keeps its order for as long as its link lasts.
pub trait Shards {
    fn routes(&self) -> Rc<Routes>;

    /// The request is sent whether or not anyone waits for the answer.
    fn ask(&self, shard: &str, sender: &Sender, request: &[u8]) -> oneshot::Receiver<Answer>;

    /// Asks to be told when any of the keys next changes.
    fn track(&self, shard: &str, keys: &[&[u8]]);

    /// Ends when a shard may have become reachable, or the routes have changed.
    fn rerouted(&self) -> impl Future<Output = ()>;
}

/// What became of a request.
#[derive(Debug)]
pub enum Answer {
    Reply(Vec<u8>),
    Unsent,
    /// It may or may not have run.
    Lost,
    /// It has run, and its reply did not fit.
    TooLarge,
}

#[derive(Clone, Copy)]
pub struct Transaction<'a> {
    /// They are valid, and the first call of each script has its text.
    pub requests: &'a [Args<'a>],
    /// It is one request and no `MULTI`, so its reply may say that it would block.
    pub may_block: bool,
    pub protocol: Protocol,
    pub sender: &'a Sender,
    /// The slot of each key that the sender watches.
    pub watched: &'a [Slot],
    pub tracked: &'a [&'a [u8]],
    /// It gets one try.
    pub is_overdue: bool,
}

/// Why a transaction has no replies. Unless it says otherwise, nothing has been done.
#[derive(Debug, PartialEq, Eq)]
pub enum Setback {
    /// A watched key has changed.
    Touched,
    /// A shard's error reply, such as `OOM`.
    Refused(Vec<u8>),
    /// More would have to be fetched than may be.
    TooLarge,
    /// Its replies and effects on the scratch engine are.
    TooMuchWork,
    TooSlow,
    TimedOut,
    /// It may or may not have been committed.
    OutcomeUnknown,
    /// These two have been.
    ReplyLost,
    ReplyTooLarge,
}

pub struct Coordinator {
    /// How long a transaction waits for a shard or a lock.
    patience: Duration,
    /// The most bytes that one fetches.
    fetch_limit: usize,
    stage: Stage,
    next_id: Cell<u128>,
    /// Wakes each attempt that is under way, when it has been granted a lock.
    grants: RefCell<HashMap<TxId, Rc<Notify>>>,
}

impl Coordinator {
    /// `first_id` must be far from that of any other. `limits` are those of its scratch engines.
    pub fn new(
        first_id: TxId,
        patience: Duration,
        fetch_limit: usize,
        limits: Limits,
        access: Arc<Access>,
    ) -> Coordinator {
        let (stage, next_id) = (Stage::new(limits, access), Cell::new(first_id.0));
        Coordinator { patience, fetch_limit, stage, next_id, grants: RefCell::default() }
    }

    /// While it is, the masters must hear from it within each [`skerry_engine::across::LEASE`].
    pub fn is_busy(&self) -> bool {
        !self.grants.borrow().is_empty()
    }

    pub fn hear_of_grant(&self, id: TxId) {
        self.grants.borrow().get(&id).inspect(|bell| bell.notify_one());
    }

    /// Returns the reply to each request.
    pub async fn transact(
        &self,
        shards: &impl Shards,
        transaction: Transaction<'_>,
    ) -> Result<Vec<Vec<u8>>, Setback> {
        let deadline = Instant::now() + self.patience * u32::from(!transaction.is_overdue);
        let (mut lessons, mut backoff) = (Lessons::default(), Backoff::default());
        loop {
            let mut attempt = Attempt::new(self, shards, transaction, deadline);
            let stop = match attempt.run(&mut lessons).await {
                Ok(replies) => return Ok(replies),
                Err(stop) => stop,
            };
            drop(attempt);
            match stop {
                Stop::End(setback) => return Err(setback),
                Stop::Strayed => lessons.has_strayed = true,
                _ if Instant::now() >= deadline => return Err(Setback::TimedOut),
                Stop::Retry => backoff.pause(shards).await,
                Stop::Slow(shard, claim) => {
                    lessons.delays += 1;
                    Attempt::new(self, shards, transaction, deadline).sit_out(&shard, claim).await;
                }
            }
        }
    }

    fn new_id(&self) -> TxId {
        TxId(self.next_id.replace(self.next_id.get().wrapping_add(1)))
    }
}

#[derive(Default)]
struct Backoff(Duration);

impl Backoff {
    async fn pause(&mut self, shards: &impl Shards) {
        self.0 = next_pause(self.0);
        let _ = timeout(self.0, shards.rerouted()).await;
    }
}
