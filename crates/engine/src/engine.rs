//! The loop that runs a batch.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;

use skerry_protocol::command::{CrossSlot, resolve};
use skerry_protocol::resp::{Args, Reply};
use skerry_protocol::{CommandError, excerpt};
use skerry_store::{Keyspace, Layout, PREFETCH_WINDOW, Time};

use crate::batch::Plan;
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
        while ran < batch.plans.len()
            && cx.session.flow == Flow::Continue
            && cx.reply.bytes.len() < output_start + MAX_BATCH_OUTPUT
        {
            cx.prefetch_ahead(batch, ran);
            if let Err(error) = cx.admit_and_run(batch.requests.get(ran), &batch.plans[ran], host) {
                cx.reply.error(error.as_str());
                cx.services.stats.error_replies += 1;
            }
            cx.db.effects.end_group();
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
        let mut entries = batch.requests.iter().zip(&batch.plans).enumerate();
        let applied = entries.try_for_each(|(index, (args, plan))| {
            cx.prefetch_ahead(batch, index);
            // Whatever has a key is an effect, which spares most requests the question.
            if plan.key_at == 0 && !is_effect(args) {
                return Ok(());
            }
            cx.reply.bytes.clear();
            let outcome = plan.request(args).and_then(|request| cx.call(&request, host));
            outcome.map_err(|error| format!("{} failed: {error}", excerpt(&args[0])).into())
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
    /// At the start of each window of requests, prefetches their keys.
    #[inline]
    fn prefetch_ahead(&self, batch: &Batch, index: usize) {
        let window: Range<usize> = index..batch.plans.len().min(index + PREFETCH_WINDOW);
        // A lone key has nothing to overlap with.
        if index.is_multiple_of(PREFETCH_WINDOW) && window.len() > 1 {
            let keyed = batch.plans[window].iter().filter(|plan| plan.key_at != 0);
            self.db.raw().prefetch(keyed.map(|plan| plan.locator));
        }
    }

    #[inline]
    fn admit_and_run(&mut self, args: Args<'_>, plan: &Plan, host: &mut dyn Host) -> Outcome {
        let request = plan.request(args)?;
        let is_sharded = self.db.keyspace.layout() == Layout::BySlot;
        let slot = (is_sharded && plan.key_at != 0).then_some(plan.locator.slot());
        if !self.services.duty.admits(request.command, slot, self.session.accepts_stale) {
            return Err(host.refuse(&self.services.duty, slot));
        }
        self.call(&request, host)
    }

    #[inline]
    fn call(&mut self, request: &Request<'_>, host: &mut dyn Host) -> Outcome {
        self.session.last_command = Some(request.command);
        self.services.stats.commands += 1;
        let outcome = commands::dispatch(self, request, host);
        self.db.finish_command(request.args);
        outcome
    }
}

impl Plan {
    #[inline]
    fn request<'a>(&self, args: Args<'a>) -> Outcome<Request<'a>> {
        match self.command {
            Some(_) if self.crosses_slots => Err(CrossSlot.to_string().into()),
            Some(command) => Ok(Request::new(args, command, self)),
            None => Err(unresolved(args)),
        }
    }
}

#[cold]
fn unresolved(args: Args<'_>) -> CommandError {
    resolve(args).expect_err("it did not resolve when it was planned").to_string().into()
}
