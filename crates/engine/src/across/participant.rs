//! How a master obeys the [`Order`]s of a transaction. None of them waits.

use skerry_protocol::command::{AcrossCommand, Flags};
use skerry_protocol::resp::Protocol;
use skerry_protocol::{CommandError, Version};
use skerry_store::Time;

use super::ledger::{Record, end_of};
use super::locks::{Lock, Turn};
use super::work::Work;
use super::{Claim, Envelope, Order, Patience, Reach, Response, TxId};
use crate::eviction::Room;
use crate::memory::OUT_OF_MEMORY;
use crate::session::Caller;
use crate::{Context, Duty, Host, Outcome, RESERVED_CHANNEL, Request};

const MALFORMED: CommandError = CommandError::new("ERR the order is malformed");
/// For an order whose lock has lapsed, or was another master's.
const NO_LOCK: CommandError = CommandError::ELSEWHERE;

pub(crate) fn run(
    command: AcrossCommand,
    cx: &mut Context<'_>,
    req: &Request<'_>,
    host: &mut dyn Host,
) -> Outcome {
    let (Envelope { id, shard, protocol }, order) =
        Order::read(command, req.args).ok_or(MALFORMED)?;
    let (now, across) = (cx.db.now(), &mut cx.services.across);
    // Even if the rest of the order is refused, its sender will not be back.
    if matches!(order, Order::Release | Order::Abort | Order::Forget) {
        across.locks.release(id);
        across.locks.leave(Turn::Transaction(id, cx.session.id));
        across.ledger.orphan(id, now);
    }
    if across.shard != shard || !cx.services.duty.is_master() {
        return Err(CommandError::ELSEWHERE);
    }
    cx.services.pass(Flags::READONLY)?;

    let mut step = Step { cx, host, id, protocol };
    let status = match order {
        Order::Lock { claim, patience, needs, limit } => step.lock(claim, patience, needs, limit),
        Order::Run { claim, work, may_block } => step.run(claim, work, may_block),
        Order::Prepare { work, version, decider } => step.prepare(work, version, decider),
        Order::Commit { work, version, participants } => step.commit(work, version, &participants),
        Order::Finish => step.finish(),
        Order::Abort => step.end(|record| matches!(record, Record::Intent { .. })),
        Order::Forget => step.end(|record| matches!(record, Record::Decision { .. })),
        Order::Release => Ok(Some(Response::Done)),
        Order::Outcome => Ok(Some(step.outcome())),
    };
    cx.services.is_out_of_memory = false;
    status?.inspect(|status| status.write(cx.reply));
    Ok(())
}

struct Step<'a, 'c> {
    cx: &'a mut Context<'c>,
    host: &'a mut dyn Host,
    id: TxId,
    protocol: Protocol,
}

/// `None` if the reply has been written.
type Status = Outcome<Option<Response<'static>>>;

impl Step<'_, '_> {
    fn lock(&mut self, claim: Claim, patience: Patience, needs: &[u8], limit: usize) -> Status {
        if let Some(setback) = self.acquire(claim, patience)? {
            return Ok(Some(setback));
        }
        let since = self.held()?.since;
        self.as_of(since, |step| match step.cx.has_touched_watch() {
            true => Ok(Some(Response::Touched)),
            false => Ok((!step.cx.fetch(needs, limit)?).then_some(Response::TooLarge)),
        })
    }

    fn run(&mut self, claim: Claim, work: &[u8], may_block: bool) -> Status {
        // As for a forwarded script: its user's rules have changed, and this node has yet to hear.
        if self.cx.session.is_ahead {
            return Err(CommandError::ELSEWHERE);
        }
        if let Some(setback) = self.acquire(claim, Patience::Wait)? {
            return Ok(Some(setback));
        }
        // Nobody else gets the slots before this batch is over.
        self.cx.services.across.locks.take(self.id);
        if self.cx.has_touched_watch() {
            return Ok(Some(Response::Touched));
        }
        let work = self.admit(work)?;
        let caller = if may_block { Caller::Client } else { Caller::Transaction };
        Ok((!self.perform(work, caller)).then_some(Response::Strayed))
    }

    fn prepare(&mut self, work: &[u8], version: Version, decider: &str) -> Status {
        self.held()?;
        self.admit(work)?;
        self.require_log()?;
        let (id, across) = (self.id, &mut self.cx.services.across);
        let lock = across.locks.take(id).expect("it is held");
        across.locks.grant(id, Lock { owner: None, ..lock });
        self.open(Record::Intent { version, decider: decider.to_owned(), work: work.to_vec() });
        Ok(Some(Response::Done))
    }

    fn commit(&mut self, work: &[u8], version: Version, participants: &[&str]) -> Status {
        let (since, work) = (self.held()?.since, self.admit(work)?);
        if !participants.is_empty() {
            self.require_log()?;
        }
        self.cx.services.across.locks.take(self.id);
        self.as_of(since, |step| step.perform(work, Caller::Transaction));
        if !participants.is_empty() {
            let participants = participants.iter().map(|&name| name.to_owned()).collect();
            self.open(Record::Decision { version, participants });
        }
        Ok(None)
    }

    /// Neither a want of memory nor of replicas stops it: other shards have done their parts.
    fn finish(&mut self) -> Status {
        if !matches!(self.cx.services.across.ledger.of(self.id), Some(Record::Intent { .. })) {
            return Ok(Some(Response::Unknown));
        }
        self.require_log()?;
        let Some((Record::Intent { work, .. }, Some(lock))) =
            self.cx.services.across.close(self.id)
        else {
            unreachable!("an intent has a lock");
        };
        let work = self.survey(&work).expect("it was found valid when it was prepared");
        self.as_of(lock.since, |step| step.perform(work, Caller::Transaction));
        self.log(&end_of(self.id));
        Ok(None)
    }

    fn end(&mut self, is_meant: fn(&Record) -> bool) -> Status {
        if !self.cx.services.across.ledger.of(self.id).is_some_and(is_meant) {
            return Ok(Some(Response::Unknown));
        }
        self.require_log()?;
        self.cx.services.across.close(self.id);
        self.log(&end_of(self.id));
        Ok(Some(Response::Done))
    }

    fn outcome(&mut self) -> Response<'static> {
        let across = &mut self.cx.services.across;
        across.locks.release(self.id);
        match across.ledger.of(self.id) {
            Some(Record::Decision { .. }) => Response::Done,
            _ => Response::Unknown,
        }
    }

    /// Returns why the transaction does not have the slots, unless it now does.
    fn acquire(&mut self, claim: Claim, patience: Patience) -> Status {
        let (id, owner, since) = (self.id, self.cx.session.id, self.cx.db.now());
        let (turn, services) = (Turn::Transaction(id, owner), &*self.cx.services);
        let is_here = |&slot| {
            matches!(&services.duty, Duty::Master(owned) if owned.contains(slot))
                && services.held_slots.as_ref().is_none_or(|held| !held.contains(slot))
        };
        if !claim.slots().iter().all(is_here) {
            return Err(CommandError::ELSEWHERE);
        }
        let (has_lock, locks) = (self.held().is_ok(), &mut self.cx.services.across.locks);
        match patience {
            Patience::More if !has_lock => Err(NO_LOCK),
            Patience::More => Ok((!locks.extend(id, claim.slots())).then_some(Response::Taken)),
            _ if has_lock => {
                // It may have been granted what it asked for on an earlier connection.
                locks.leave(turn);
                Ok(None)
            }
            _ if locks.of(id).is_some() => Err(MALFORMED),
            _ if locks.is_queued(turn) => Ok(Some(Response::Queued)),
            _ if locks.is_next(&claim) => {
                locks.grant(id, Lock { claim, owner: Some(owner), since });
                Ok(None)
            }
            Patience::Try => Ok(Some(Response::Taken)),
            Patience::Wait if locks.is_full() => Err(CommandError::ELSEWHERE),
            Patience::Wait => {
                locks.enqueue(turn, claim);
                Ok(Some(Response::Queued))
            }
        }
    }

    /// The transaction's lock, if it has one that is not an intent's.
    fn held(&self) -> Outcome<&Lock> {
        self.cx.services.across.locks.of(self.id).filter(|lock| lock.owner.is_some()).ok_or(NO_LOCK)
    }

    fn require_log(&self) -> Outcome {
        self.cx.services.may_log(self.cx.db.now()).then_some(()).ok_or(CommandError::ELSEWHERE)
    }

    /// Makes sure that the work could run now, as `EXEC` does.
    fn admit(&mut self, bytes: &[u8]) -> Outcome<Work> {
        let work = self.survey(bytes).ok_or(MALFORMED)?;
        self.cx.services.pass(work.flags)?;
        if work.flags.intersects(Flags::WRITE | Flags::MAY_REPLICATE) {
            self.require_log()?;
        }
        let incoming = if work.flags.contains(Flags::DENYOOM) { bytes.len() } else { 0 };
        let may_grow = work.flags.intersects(Flags::DENYOOM | Flags::MAY_REPLICATE);
        match self.cx.services.make_room(self.cx.db, incoming, may_grow) {
            Room::Enough => Ok(work),
            // Its own locks may be what stands in the way of eviction.
            Room::Coming => Err(CommandError::ELSEWHERE),
            Room::Lacking if incoming > 0 => Err(OUT_OF_MEMORY),
            Room::Lacking => {
                self.cx.services.is_out_of_memory = true;
                Ok(work)
            }
        }
    }

    fn survey(&mut self, bytes: &[u8]) -> Option<Work> {
        Work::read(bytes, self.cx.db.keyspace.layout(), |it| self.cx.services.flags_of(it))
    }

    /// Writes an array of the work's replies. Returns `false`, having done nothing, if it strays.
    fn perform(&mut self, mut work: Work, caller: Caller) -> bool {
        let cx = &mut *self.cx;
        let (start, protocol) = (cx.reply.bytes.len(), cx.reply.protocol);
        cx.db.reach = Reach::Shard(work.has_script.then(|| cx.db.begin_undo().into()));
        cx.reply.protocol = self.protocol;
        cx.reply.array(work.replies);
        cx.run_queued(&mut work.batch, caller, self.host);
        cx.reply.protocol = protocol;
        let Reach::Shard(Some(undo)) = std::mem::take(&mut cx.db.reach) else { return true };
        let is_kept = cx.end_undo(*undo, self.host);
        if !is_kept {
            cx.reply.bytes.truncate(start);
        }
        is_kept
    }

    /// So that no key expires between a transaction's reading it and its writing it.
    fn as_of<R>(&mut self, time: Time, work: impl FnOnce(&mut Self) -> R) -> R {
        let now = self.cx.db.set_now(time);
        let result = work(self);
        self.cx.db.set_now(now);
        result
    }

    fn open(&mut self, record: Record) {
        let text = self.cx.services.across.open(self.id, record, self.cx.session.id);
        self.log(&text);
    }

    /// It goes into the log as one with whatever else the order has done.
    fn log(&mut self, text: &[u8]) {
        self.cx.db.log(&[b"PUBLISH", RESERVED_CHANNEL, text]);
    }
}
