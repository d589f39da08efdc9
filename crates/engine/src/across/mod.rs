//! Transactions across shards: a shard's part in them, and the scratch engine of their proxy.
//!
//! A proxy [locks](locks) the slots, shard by shard in order of name. It [fetches](fetch) what it
//! needs to turn each request that spans shards into requests that do not, on a [`Scratch`] engine.
//! Every shard that is to write, but the first, logs its work as an *intent*. The first then runs
//! its own and logs the *decision* along with it, and the others run theirs.
//!
//! The first shard decides only while it still has the lock, and gives that up as soon as anyone
//! asks for the outcome. So a transaction with no decision there has been aborted, and an abort is
//! never logged. What a proxy leaves behind in the [`ledger`], the shards settle among themselves.

mod fetch;
mod gate;
mod ledger;
mod locks;
mod order;
mod participant;
mod reach;
mod scratch;
mod split;
mod undo;
mod work;

use std::time::Duration;

pub use fetch::{Extent, Need, Part, extents};
pub use ledger::Doubt;
pub use locks::{Claim, Mode};
pub use order::{Envelope, Order, Patience, Response, TxId};
pub(crate) use participant::run;
pub(crate) use reach::Reach;
pub use scratch::{Played, Rehearsal, Scratch, Shortfall};
use skerry_protocol::SlotSet;
use skerry_store::Time;

use self::ledger::Ledger;
use self::locks::{Locks, Turn};
pub use crate::effects::{EXEC, MULTI};
use crate::{ClientId, Engine, Notice, Services};

/// A connection that has been silent for this long loses its transactions.
pub const LEASE: Duration = Duration::from_millis(1500);

/// What a shard keeps of the transactions that are under way.
#[derive(Default)]
pub(crate) struct Across {
    /// The name of the shard that this node has last been the master of.
    shard: String,
    pub(crate) locks: Locks,
    ledger: Ledger,
    /// The slots whose writes a migration is picking out of the log.
    exporting: Option<SlotSet>,
}

impl Engine {
    pub fn name_shard(&mut self, name: &str) {
        name.clone_into(&mut self.services.across.shard);
    }

    /// From now on, no command in the log is about both one of these slots and another.
    pub fn set_exporting(&mut self, slots: Option<SlotSet>) {
        self.services.across.exporting = slots;
    }

    /// Whether no transaction needs this shard to keep the slots. One that gives away its last may
    /// be removed, so it must have nothing left to tell.
    pub fn may_hand_over(&self, slots: &SlotSet) -> bool {
        let Across { locks, ledger, .. } = &self.services.across;
        let keeps_some =
            self.db.keyspace.tenure().is_some_and(|it| !(&it.owned - slots).is_empty());
        !locks.locked_slots().any(|slot| slots.contains(slot)) && (keeps_some || ledger.is_empty())
    }

    /// Takes their transactions from connections that have fallen silent. Returns what this shard
    /// must ask of others, to settle the transactions that nobody else will.
    pub fn review_transactions(&mut self) -> Vec<Doubt> {
        let services = &mut self.services;
        let Across { locks, ledger, .. } = &services.across;
        if !services.duty.is_master() || locks.is_idle() && ledger.is_empty() {
            return Vec::new();
        }
        let (now, mut owners) =
            (services.now(), Vec::from_iter(locks.owners().chain(ledger.owners())));
        owners.sort_unstable();
        owners.dedup();
        for owner in owners {
            if services.clients.silence(owner, now) > LEASE {
                services.across.disown(|it| it == owner, now);
            }
        }
        services.across.locks.review(now);
        services.settle_locks(now);
        services.across.ledger.doubts(&services.across.shard, now)
    }
}

impl Across {
    /// Ends all that these connections have standing, but for what is in the log.
    fn disown(&mut self, is_gone: impl Fn(ClientId) -> bool, now: Time) {
        self.locks.release_those_of(&is_gone);
        self.ledger.orphan_those_of(&is_gone, now);
    }
}

impl Services {
    /// How many transactions lock slots, wait for them, and are in the log, as `INFO` names them.
    pub fn transaction_counts(&self) -> [(&'static str, usize); 3] {
        let Across { locks, ledger, .. } = &self.across;
        [
            ("cross_shard_locks", locks.held_count()),
            ("cross_shard_waiting", locks.waiting_count()),
            ("cross_shard_logged", ledger.len()),
        ]
    }

    pub(crate) fn end_transactions_of(&mut self, client: ClientId) {
        if !self.across.locks.is_idle() || !self.across.ledger.is_empty() {
            let now = self.now();
            self.across.disown(|it| it == client, now);
            self.settle_locks(now);
        }
    }

    /// For a change of role. Only what is in the log carries over.
    pub(crate) fn end_all_transactions(&mut self) {
        let now = self.now();
        self.across.locks.clients().for_each(|client| self.clients.ring(client));
        self.across.disown(|_| true, now);
        self.across.ledger.restart_grace(now);
        self.across.exporting = None;
    }

    /// Tells those whose turn has come. No client's commands may be running.
    pub(crate) fn settle_locks(&mut self, now: Time) {
        for turn in self.across.locks.settle(now) {
            match turn {
                Turn::Client(client) => self.clients.ring(client),
                Turn::Transaction(id, owner) if self.clients.is_proxy(owner) => {
                    self.clients.deliver(owner, |mailbox| Notice::Granted(id).write(mailbox));
                }
                // It finds out by asking again.
                Turn::Transaction(..) => {}
            }
        }
    }
}
