//! What the engine is asked to do: run a batch, apply a log, remove what has expired.

use std::net::SocketAddr;
use std::sync::Arc;

use skerry_protocol::command::{Flags, Unresolved, find, resolve};
use skerry_protocol::handshake::is_http;
use skerry_protocol::resp::{Args, Reply};
use skerry_protocol::{CommandError, Slot, excerpt};
use skerry_store::{Hash, Keyspace, Layout, Time};

use crate::context::NoHost;
use crate::dataset::Authority;
use crate::eviction::Room;
use crate::session::{Buffers, Caller, Replies};
use crate::{
    Batch, ClientId, ClientKind, Clock, Context, Dataset, Doorbell, Duty, Flow, Host, Limits,
    Outcome, Request, Services, Session,
};

/// A batch ends early once it has made this much output, so that it is sent while still in cache.
const MAX_BATCH_OUTPUT: usize = 256 * 1024;

pub struct Engine {
    pub db: Dataset,
    pub services: Services,
}

impl Engine {
    pub fn new(keyspace: Keyspace, duty: Duty, limits: Limits, clock: Clock) -> Engine {
        Engine { db: Dataset::new(keyspace), services: Services::new(duty, limits, clock) }
    }

    /// `addresses` are the peer's and then the local one.
    pub fn connect(
        &mut self,
        kind: ClientKind,
        addresses: [SocketAddr; 2],
        doorbell: Arc<dyn Doorbell>,
    ) -> ClientId {
        let now = self.services.now();
        self.services.stats.connections += 1;
        let login = self.services.users.access.welcome();
        self.services.clients.add(kind, addresses, doorbell, login, now)
    }

    /// Notes that a client has proved that it has the cluster's secret.
    pub fn admit_member(&mut self, client: ClientId) {
        let mut session = self.services.clients.check_out(client).expect("it has no batch yet");
        session.is_member = true;
        self.services.clients.check_in(session);
    }

    pub fn disconnect(&mut self, client: ClientId) {
        if self.services.clients.is_proxy(client) {
            self.services.watches.unwatch_all_of(client);
        }
        self.services.forget(client);
        self.services.end_transactions_of(client);
        self.services.clients.remove(client);
    }

    /// Changes the node's role. `was_replicated` says that replies have been waiting for commits,
    /// so that mail which is not yet collected may tell of writes that will be lost.
    pub fn set_duty(&mut self, duty: Duty, was_replicated: bool) {
        if was_replicated {
            self.services.clients.close_those_with_mail();
        }
        self.services.end_all_transactions();
        self.services.set_duty(&self.db, duty);
    }

    /// Takes over the data of a master's snapshot.
    pub fn replace_data(&mut self, keyspace: Keyspace) {
        for (index, successor) in keyspace.dbs().iter().enumerate() {
            self.services.announce_replacement(&self.db, index, Some(successor));
        }
        self.db.keyspace.replace(keyspace);
        if let (Duty::Replica(_), Some(tenure)) = (&self.services.duty, self.db.keyspace.tenure()) {
            self.services.set_duty(&self.db, Duty::Replica(tenure.owned.clone()));
        }
        self.services.invalidate_everything();
    }

    /// Prefetches keys that are about to be asked for, guessing that the database stays the same.
    pub fn prefetch(&self, keys: &[Hash]) {
        self.db.raw().prefetch(keys);
    }

    /// Collects the client's mail, runs requests from the front of `batch`, and consumes those that
    /// ran.
    pub fn run(
        &mut self,
        client: ClientId,
        batch: &mut Batch,
        reply: &mut Reply,
        host: &mut dyn Host,
    ) -> Flow {
        self.services.follow_users();
        let mut session = self.services.clients.check_out(client).expect("one batch at a time");
        self.begin(session.db);
        self.db.set_touching(!session.no_touch);
        let output_start = reply.bytes.len();
        session.buffers = Buffers::of(&batch.requests, reply);

        let Engine { db, services } = self;
        let mut cx = Context { db, reply, session: &mut session, services };
        if cx.session.flow != Flow::Continue || cx.services.clients.has_mail(client) {
            cx.resume(host);
        }
        let mut ran = 0;
        while ran < batch.len()
            && cx.session.flow == Flow::Continue
            && cx.reply.bytes.len() < output_start + MAX_BATCH_OUTPUT
        {
            batch.look_ahead(cx.db, ran);
            match &batch.request(ran) {
                Some(request) if cx.is_ordinary(request) => cx.answer(request, host),
                _ if cx.answer_with_care(batch, ran, host) => {}
                _ => break,
            }
            if cx.services.clients.has_mail(client) {
                cx.services.clients.collect_mail(client, cx.reply);
            }
            ran += 1;
        }

        if ran > 0 {
            session.last_active = self.db.now();
            self.services.stop_timing();
        }
        session.db = self.db.selected;
        let input = batch.requests.received(ran).len() as u64;
        let output = reply.bytes.len().saturating_sub(output_start) as u64;
        self.services.count_traffic(&mut session, [input, output]);
        batch.consume(ran);
        let flow = session.flow;
        self.services.clients.check_in(session);
        self.services.settle_tracking();
        if !self.services.across.locks.is_idle() {
            self.services.across.locks.dismiss(client);
            self.services.settle_locks(self.db.now());
        }
        flow
    }

    /// Applies a master's log: the requests of `batch` but those that `is_effect` rejects. Consumes
    /// nothing. After an error the data no longer matches any offset of that log.
    pub fn apply(
        &mut self,
        master: ClientId,
        batch: &Batch,
        mut is_effect: impl FnMut(Args<'_>) -> bool,
    ) -> Outcome {
        let mut session = self.services.clients.check_out(master).expect("one batch at a time");
        self.begin(self.db.effects.selected_db().unwrap_or(0));
        self.db.authority = Authority::Log;
        session.last_active = self.db.now();
        // Nothing in a log waits.
        session.caller = Caller::Transaction;

        let (Engine { db, services }, mut reply) = (&mut *self, Reply::default());
        let mut cx = Context { db, reply: &mut reply, session: &mut session, services };
        let applied = (0..batch.len()).try_for_each(|index| {
            batch.look_ahead(cx.db, index);
            let (args, request) = (batch.requests.get(index), &batch.request(index));
            // Whatever has a key is an effect, which spares most requests the question.
            if !request.as_ref().is_some_and(Request::has_key) && !is_effect(args) {
                cx.services.heed(cx.db, args);
                return Ok(());
            }
            cx.reply.bytes.clear();
            let failure =
                |error| CommandError::from(format!("{} failed: {error}", excerpt(&args[0])));
            let request = request.as_ref().ok_or_else(|| failure(batch.fault(index)))?;
            cx.call(request, &mut NoHost).map_err(failure)
        });

        self.db.effects.set_selected_db(Some(self.db.selected));
        self.services.stop_timing();
        self.services.clients.check_in(session);
        self.db.authority = Authority::Reader;
        self.services.serve_blocked(&mut self.db);
        self.services.settle_tracking();
        applied
    }

    /// Removes some of what has expired: a few microseconds of work, earliest first. Returns
    /// whether it is worth calling again at once.
    pub fn expire_some(&mut self) -> bool {
        self.begin(0);
        let is_locked = |slot| self.services.across.locks.is_locked(slot);
        let has_swept = self.db.authority == Authority::Master && self.db.sweep(is_locked);
        self.services.announce_changes(&mut self.db, None);
        self.services.serve_blocked(&mut self.db);
        self.services.settle_tracking();
        has_swept
    }

    /// Whether this many more bytes would fit under the memory limit.
    pub fn has_room_for(&self, bytes: usize) -> bool {
        let limit = self.services.limits.memory.bytes;
        limit == 0 || self.services.usage(&self.db) + bytes <= limit
    }

    /// Frees what dropped slots have left, or evicts some keys if memory is over its limit. Returns
    /// whether it is worth calling again at once.
    pub fn free_some(&mut self) -> bool {
        self.begin(0);
        let Engine { db, services } = self;
        let has_more = db.keyspace.retire_some() || services.evict_unasked(db);
        services.settle_tracking();
        has_more
    }

    /// Does a little of the upkeep that changes no key. Returns whether it is worth calling again
    /// at once.
    pub fn groom_some(&mut self) -> bool {
        self.begin(0);
        self.services.groom(&mut self.db)
    }

    #[inline]
    pub(crate) fn begin(&mut self, selected: usize) {
        let now = Time(self.services.read_clock().as_millis() as i64);
        let removes = self.services.may_log(now);
        self.db.begin(selected, now, if removes { Authority::Master } else { Authority::Reader });
        self.db.stamp_for(&self.services.limits.memory);
    }
}

impl Services {
    #[inline]
    pub(crate) fn count_traffic(&mut self, session: &mut Session, [input, output]: [u64; 2]) {
        self.stats.input_bytes += input;
        self.stats.output_bytes += output;
        session.totals.input_bytes += input;
        session.totals.output_bytes += output;
    }

    pub(crate) fn set_duty(&mut self, db: &Dataset, duty: Duty) {
        self.blocking.clients().for_each(|client| self.clients.ring(client));
        if db.keyspace.layout() == Layout::BySlot {
            let is_served =
                |channel: &[u8]| duty.admits(Flags::PUBSUB, Some(Slot::of(channel)), false);
            self.abandon_shard_channels(is_served);
        }
        // It will not hear of changes for a while, so it cannot vouch for any cache.
        if duty == Duty::Idle {
            self.invalidate_everything();
        }
        self.duty = duty;
    }
}

impl Context<'_> {
    /// Picks up where a connection that was waiting for something left off.
    pub(crate) fn resume(&mut self, host: &dyn Host) {
        if self.session.flow != Flow::Close {
            self.services.clients.collect_mail(self.session.id, self.reply);
            self.review_wait(host);
        }
    }

    #[inline(always)]
    fn is_ordinary(&self, request: &Request<'_>) -> bool {
        self.has_room_for(request)
            && (self.session.is_exempt() || self.session.permits(request))
            && (self.session.replies == Replies::On) & !self.session.is_subscribed
            && !self.services.pause.is_on(self.db.now()) & self.services.held_slots.is_none()
            && !self.meets_lock(request)
    }

    /// Answers a request that is faulty, not allowed, paused, locked out, short of memory, from a
    /// subscriber, or to get no reply. Returns whether it did.
    #[cold]
    #[inline(never)]
    pub(crate) fn answer_with_care(
        &mut self,
        batch: &Batch,
        index: usize,
        host: &mut dyn Host,
    ) -> bool {
        let request = batch.request(index);
        if let Some(until) = request.as_ref().and_then(|request| self.awaits_users(request)) {
            self.session.flow = Flow::Block(until);
            return false;
        }
        // Even a request whose keys cross slots is told first that it is not allowed.
        let args = batch.requests.get(index);
        if !self.session.is_exempt()
            && let Some(command) = find(args)
            && let Err(refusal) = self.authorize(command, args)
        {
            self.answer_as_asked(|cx| cx.reject(Some(command), &refusal));
            return true;
        }
        let (pause, now) = (&self.services.pause, self.db.now());
        let paused = request.as_ref().and_then(|r| pause.holds(r.command, self.session, now));
        let is_held = request.as_ref().is_some_and(|it| self.services.must_hold(it, self.session));
        if let Some(until) = paused.or(is_held.then_some(Time::NEVER)) {
            self.session.flow = Flow::Block(until);
            return false;
        }
        if let Some(request) = request.as_ref().filter(|request| self.meets_lock(request)) {
            return self.await_lock(request);
        }
        match request.as_ref().map(|request| self.make_room_for(request)) {
            Some(Room::Coming) => {
                self.session.flow = Flow::Pause;
                return false;
            }
            room => self.services.is_out_of_memory = room == Some(Room::Lacking),
        }
        // A client hears of the keys evicted for its request before it has the reply.
        self.services.clients.collect_mail(self.session.id, self.reply);
        self.answer_as_asked(|cx| match &request {
            Some(request) => match cx
                .admit_growth(request)
                .and_then(|()| cx.admit_from_subscriber(request.command))
            {
                Ok(()) => cx.answer_within_limit(request, host),
                Err(refusal) => {
                    cx.session.last_command = Some(request.command);
                    let refusal = cx.admit(request, host).err().unwrap_or(refusal);
                    cx.reject(Some(request.command), &refusal);
                }
            },
            None if is_http(batch.requests.get(index)) => cx.session.flow = Flow::Close,
            None => {
                cx.session.last_command = match resolve(batch.requests.get(index)) {
                    Ok(command) | Err(Unresolved::WrongArity(command)) => Some(command),
                    Err(Unresolved::Unknown(_)) => None,
                };
                cx.reject(cx.session.last_command, &batch.fault(index));
            }
        });
        self.services.is_out_of_memory = false;
        true
    }
}
