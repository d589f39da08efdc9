//! The loop that runs a batch.

use std::net::SocketAddr;
use std::sync::Arc;

use skerry_protocol::resp::{Args, Reply};
use skerry_protocol::{CommandError, excerpt};
use skerry_store::{Hash, Keyspace, Time};

use crate::dataset::Authority;
use crate::{
    Batch, ClientId, ClientKind, Clients, Context, Dataset, Doorbell, Duty, Flow, Host, Limits,
    Outcome, Request, Services, Stats, commands,
};

/// A batch ends early once it has made this much output, so that it is sent while still in cache.
const MAX_BATCH_OUTPUT: usize = 256 * 1024;

pub struct Engine {
    pub db: Dataset,
    pub services: Services,
}

impl Engine {
    pub fn new(keyspace: Keyspace, duty: Duty, limits: Limits) -> Engine {
        let (clients, stats, rng) = (Clients::default(), Stats::default(), fastrand::Rng::new());
        Engine {
            db: Dataset::new(keyspace),
            services: Services { clients, stats, duty, limits, rng },
        }
    }

    /// `addresses` are the peer's and then the local one.
    pub fn connect(
        &mut self,
        kind: ClientKind,
        addresses: [SocketAddr; 2],
        doorbell: Arc<dyn Doorbell>,
        now: Time,
    ) -> ClientId {
        self.services.stats.connections += 1;
        self.services.clients.add(kind, addresses, doorbell, now)
    }

    pub fn disconnect(&mut self, client: ClientId) {
        self.services.clients.remove(client);
    }

    /// Prefetches keys that are about to be asked for, guessing that the database stays the same.
    pub fn prefetch(&self, keys: &[Hash]) {
        self.db.raw().prefetch(keys);
    }

    /// Runs requests from the front of `batch`, and consumes those that ran.
    pub fn run(
        &mut self,
        client: ClientId,
        batch: &mut Batch,
        reply: &mut Reply,
        now: Time,
        host: &mut dyn Host,
    ) -> Flow {
        let mut session = self.services.clients.check_out(client);
        let is_master = self.services.duty.is_master();
        let authority = if is_master { Authority::Master } else { Authority::ReplicaClient };
        self.db.begin(session.db, now, authority);
        if session.flow == Flow::Pause {
            session.flow = Flow::Continue;
        }

        let output_start = reply.bytes.len();
        let Engine { db, services } = self;
        let mut cx = Context { db, reply, session: &mut session, services };
        let mut ran = 0;
        while ran < batch.len()
            && cx.session.flow == Flow::Continue
            && cx.reply.bytes.len() < output_start + MAX_BATCH_OUTPUT
        {
            cx.db.raw().look_ahead(batch.hashes(), ran);
            match &batch.request(ran) {
                Some(request) => cx.answer(request, host),
                None => cx.fail(&batch.fault(ran)),
            }
            ran += 1;
        }

        if ran > 0 {
            session.last_active = now;
        }
        (session.db, session.protocol) = (self.db.selected, reply.protocol);
        self.services.stats.input_bytes += batch.requests.received(ran).len() as u64;
        self.services.stats.output_bytes += (reply.bytes.len() - output_start) as u64;
        batch.consume(ran);
        let flow = session.flow;
        self.services.clients.check_in(session);
        flow
    }

    /// Applies a master's log: the requests of `batch` but those that `is_effect` rejects. Consumes
    /// nothing. After an error the data no longer matches any offset of that log.
    pub fn apply(
        &mut self,
        master: ClientId,
        batch: &Batch,
        now: Time,
        host: &mut dyn Host,
        mut is_effect: impl FnMut(Args<'_>) -> bool,
    ) -> Outcome {
        let mut session = self.services.clients.check_out(master);
        session.last_active = now;
        self.db.begin(self.db.effects.selected_db().unwrap_or(0), now, Authority::Log);

        let (Engine { db, services }, mut reply) = (&mut *self, Reply::default());
        let mut cx = Context { db, reply: &mut reply, session: &mut session, services };
        let applied = (0..batch.len()).try_for_each(|index| {
            cx.db.raw().look_ahead(batch.hashes(), index);
            let (args, request) = (batch.requests.get(index), &batch.request(index));
            // Whatever has a key is an effect, which spares most requests the question.
            if !request.as_ref().is_some_and(Request::has_key) && !is_effect(args) {
                return Ok(());
            }
            cx.reply.bytes.clear();
            let failure =
                |error| CommandError::from(format!("{} failed: {error}", excerpt(&args[0])));
            let request = request.as_ref().ok_or_else(|| failure(batch.fault(index)))?;
            cx.call(request, host).map_err(failure)?;
            cx.db.finish_command(request.args);
            Ok(())
        });

        self.db.effects.set_selected_db(Some(self.db.selected));
        self.services.clients.check_in(session);
        applied
    }

    /// Removes some keys whose deadlines have passed: a few microseconds of work, earliest first.
    /// Returns whether it is worth calling again at once.
    pub fn expire_some(&mut self, now: Time) -> bool {
        self.db.begin(0, now, Authority::Master);
        self.services.duty.is_master() && self.db.sweep()
    }
}

impl Context<'_> {
    /// Runs a client's request, if this node may, and replies either way.
    #[inline(always)]
    fn answer(&mut self, request: &Request<'_>, host: &mut dyn Host) {
        let slot = (request.has_key() && self.is_sharded()).then_some(request.slot());
        if !self.services.duty.admits(request.command, slot, self.session.accepts_stale) {
            return self.fail(&host.refuse(&self.services.duty, slot));
        }
        if let Err(error) = self.call(request, host) {
            self.fail(&error);
        }
        self.db.finish_command(request.args);
        self.db.effects.end_group();
    }

    #[inline(always)]
    fn call(&mut self, request: &Request<'_>, host: &mut dyn Host) -> Outcome {
        self.session.last_command = Some(request.command);
        self.services.stats.commands += 1;
        commands::dispatch(self, request, host)
    }

    #[cold]
    fn fail(&mut self, error: &CommandError) {
        self.reply.error(error.as_str());
        self.services.stats.error_replies += 1;
    }
}
