//! An engine with no data, as the front of a proxy.
//!
//! It does for the proxy's clients all that is about their connections: handshakes, `CLIENT`,
//! subscriptions, tracking and the queueing of transactions. So they behave as on a node, by the
//! same code. The proxy takes out, at a [`Desk`], the requests that have to run where the data is.

use skerry_access::Login;
use skerry_protocol::SlotSet;
use skerry_protocol::command::{Command, CommandId, Flags, TransactionCommand};
use skerry_protocol::resp::{Args, OwnedArgs, Reply, Requests, encode_request};
use skerry_store::{Bin, Keyspace, Kind, Layout, Time};

use crate::blocking::Wait;
use crate::commands::is_never_queued;
use crate::proxies::Interest;
use crate::session::{Buffers, Caller, Replies};
use crate::subscriptions::Topic;
use crate::{
    Batch, ClientId, Clock, Context, Duty, Engine, Flow, Host, Limits, Named, Notice, Outcome,
    Published, Request, Sender,
};

/// One visit of one client to the front.
pub struct Desk<'a> {
    cx: Context<'a>,
    host: &'a mut dyn Host,
}

/// How a client's next request is to be passed on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Manner {
    /// It is to get no reply.
    pub is_silent: bool,
    /// The client may cache what it reads.
    pub is_tracked: bool,
}

impl Engine {
    /// With [`Layout::BySlot`] it owns no slot, and so redirects every request that has a key.
    pub fn front(layout: Layout, limits: Limits, clock: Clock) -> Engine {
        let (keyspace, duty) = (Keyspace::new(layout, 1, Bin::default()), SlotSet::default());
        let mut engine = Engine::new(keyspace, Duty::Master(duty), limits, clock);
        engine.services.subscriptions.changed = Some(Vec::new());
        engine.services.tracking.changed = Some(Vec::new());
        engine
    }

    /// Lends `work` the desk. `traffic` is the bytes that the client has sent and been sent since
    /// its last visit.
    pub fn at_desk<R>(
        &mut self,
        client: ClientId,
        (input, traffic): (&Requests, [u64; 2]),
        reply: &mut Reply,
        host: &mut dyn Host,
        work: impl FnOnce(&mut Desk<'_>) -> R,
    ) -> R {
        self.services.follow_users();
        let mut session = self.services.clients.check_out(client).expect("one visit at a time");
        self.begin(session.db);
        session.buffers = Buffers::of(input, reply);
        self.services.count_traffic(&mut session, traffic);
        let Engine { db, services } = self;
        let cx = Context { db, reply, session: &mut session, services };
        let result = work(&mut Desk { cx, host });
        session.db = self.db.selected;
        self.services.stop_timing();
        self.services.clients.check_in(session);
        result
    }

    /// Passes a node's notice on to the clients that it concerns. `client_of` finds the number of
    /// the client that an author stands for. Broadcasts gather until [`Engine::settle_notices`].
    pub fn hear(&mut self, notice: Notice<'_>, client_of: impl Fn(u64) -> u64) {
        let services = &mut self.services;
        match notice {
            Notice::Message { is_sharded, channel, payload } => {
                let (clients, message) = (&mut services.clients, [channel, payload]);
                services.subscriptions.publish(clients, is_sharded, message, Published::Elsewhere);
            }
            Notice::Changed { key, author } => services.tell_readers(key, author.map(client_of)),
            Notice::Stirred { .. } | Notice::Granted(_) => {}
            Notice::Broadcast { prefix, key, author } => {
                services.tracking.add_news(prefix, key, author.map(client_of));
            }
            Notice::Everything => services.invalidate_everything(),
        }
    }

    pub fn settle_notices(&mut self) {
        self.services.settle_tracking();
    }

    /// The requests that tell a node of all that the clients listen to.
    pub fn interests(&self) -> Vec<Vec<u8>> {
        let names = |topic| {
            let names = self.services.subscriptions.names(topic);
            names.map(move |name| self.listen(Interest::Topic(topic), name))
        };
        let prefixes = self.services.tracking.prefixes();
        let prefixes = prefixes.map(|prefix| self.listen(Interest::Prefix, prefix));
        Topic::ALL.into_iter().flat_map(names).chain(prefixes).collect()
    }

    /// The same, for what has changed since the last call.
    #[inline]
    pub fn take_changed_interests(&mut self) -> Vec<Vec<u8>> {
        let names = self.services.subscriptions.changed.as_mut().map(std::mem::take);
        let prefixes = self.services.tracking.changed.as_mut().map(std::mem::take);
        let names = names.into_iter().flatten().map(|(topic, name)| (Interest::Topic(topic), name));
        let prefixes = prefixes.into_iter().flatten().map(|prefix| (Interest::Prefix, prefix));
        names.chain(prefixes).map(|(interest, name)| self.listen(interest, &name)).collect()
    }

    pub fn has_broadcasts(&self) -> bool {
        self.services.tracking.prefixes().next().is_some()
    }

    fn listen(&self, interest: Interest, name: &[u8]) -> Vec<u8> {
        let count = match interest {
            Interest::Topic(topic) => self.services.subscriptions.subscriber_count(topic, name),
            Interest::Prefix => self.services.tracking.listener_count(name),
        };
        let (mut request, count) = (Vec::new(), count.to_string());
        encode_request(&mut request, &[b"SKERRY.LISTEN", interest.word(), name, count.as_bytes()]);
        request
    }
}

impl Desk<'_> {
    /// Collects the client's mail, and ends its wait if that is over. No reply may be on its way,
    /// or an invalidation could get ahead of the value that it is about.
    #[inline]
    pub fn resume(&mut self) -> Flow {
        self.cx.resume(self.host);
        self.flow()
    }

    #[inline]
    pub fn flow(&self) -> Flow {
        self.cx.session.flow
    }

    pub fn reply(&mut self) -> &mut Reply {
        self.cx.reply
    }

    /// The command of the request at `index`, unless that would be refused, queued or held.
    #[inline]
    pub fn runnable(&self, batch: &Batch, index: usize) -> Option<&'static Command> {
        let (cx, request) = (&self.cx, batch.request(index)?);
        let (command, session) = (request.command, &*cx.session);
        let is_in_turn = match (&session.transaction, command.id) {
            (None, id) => id != CommandId::Transaction(TransactionCommand::Exec),
            (Some(queued), CommandId::Transaction(TransactionCommand::Exec)) => !queued.is_spoiled,
            (Some(_), CommandId::Transaction(TransactionCommand::Watch)) => false,
            (Some(_), _) => is_never_queued(command),
        };
        let is_held = cx.services.pause.is_on(cx.db.now())
            && cx.services.pause.holds(command, session, cx.db.now()).is_some();
        let is_admitted = || {
            (session.is_exempt()
                || session.permits(&request) && cx.awaits_users(&request).is_none())
                && (!session.is_subscribed || cx.admit_from_subscriber(command).is_ok())
                && cx.admit(&request, self.host).is_ok()
        };
        (is_in_turn && !is_held && is_admitted()).then_some(command)
    }

    /// Answers the request at `index` here, unless it is held. It must not be one that is
    /// [runnable](Desk::runnable) and about data.
    pub fn answer(&mut self, batch: &Batch, index: usize) -> bool {
        self.cx.session.last_active = self.cx.db.now();
        let is_answered = self.cx.answer_with_care(batch, index, self.host);
        if self.cx.services.clients.has_mail(self.cx.session.id) {
            self.cx.services.clients.collect_mail(self.cx.session.id, self.cx.reply);
        }
        is_answered
    }

    /// Whether the client has yet to sign in.
    #[inline]
    pub fn is_anonymous(&self) -> bool {
        self.cx.session.as_user().is_some_and(Login::is_anonymous)
    }

    /// Whether a request that was queued in a transaction is still allowed.
    pub fn authorize_queued(&mut self, args: Args<'_>) -> Outcome {
        let request = Request::resolve(args, self.cx.db).expect("it resolved when it was queued");
        self.cx.session.caller = Caller::Transaction;
        let outcome = self.cx.authorize_again(&request);
        self.cx.session.caller = Caller::Client;
        outcome.inspect_err(|error| self.cx.services.stats.count_error(error.as_str()))
    }

    /// Whether one that has been blocked is.
    pub fn authorize_blocked(&mut self, command: &'static Command, args: Args<'_>) -> Outcome {
        let outcome = self.cx.authorize_after_wait(command, args);
        outcome.inspect_err(|error| self.cx.services.stats.count_error(error.as_str()))
    }

    /// Runs here a request that was queued in a transaction.
    pub fn answer_queued(&mut self, args: Args<'_>) {
        let request = Request::resolve(args, self.cx.db).expect("it resolved when it was queued");
        self.cx.session.caller = Caller::Transaction;
        if let Err(error) = self.cx.call(&request, self.host) {
            self.cx.fail(&error);
        }
        self.cx.session.caller = Caller::Client;
    }

    #[inline]
    pub fn manner(&self) -> Manner {
        let Context { session, services, .. } = &self.cx;
        let may_cache = || services.tracking.of(session.id).is_some_and(|it| it.may_cache());
        Manner {
            is_silent: session.replies != Replies::On,
            is_tracked: session.is_tracking && may_cache(),
        }
    }

    /// `author` is what stands for the client, if it does not want to hear of its own writes.
    #[inline]
    pub fn sender(&self, author: u64) -> Sender {
        let Context { session, services, db, .. } = &self.cx;
        let no_loop = || services.tracking.of(session.id).is_some_and(|it| it.no_loop);
        Sender {
            db: db.selected,
            author: if session.is_tracking && no_loop() { author } else { 0 },
            no_touch: session.no_touch,
            user: (!session.is_exempt()).then(|| Named {
                name: session.login.user().shared_name(),
                revision: services.users.revision,
            }),
            ..Sender::default()
        }
    }

    /// Accounts for the runnable request at `index`, which is going to run elsewhere.
    #[inline]
    pub fn pass(&mut self, batch: &Batch, index: usize) {
        let request = batch.request(index).expect("it is runnable");
        self.count(&request);
        let session = &mut *self.cx.session;
        (session.last_command, session.last_active) = (Some(request.command), self.cx.db.now());
        if session.replies == Replies::SkipNext {
            session.replies = Replies::On;
        }
    }

    /// The same for one that was queued in a transaction.
    pub fn pass_queued(&mut self, args: Args<'_>) {
        self.count(&Request::resolve(args, self.cx.db).expect("it resolved when it was queued"));
    }

    #[inline]
    fn count(&mut self, request: &Request<'_>) {
        self.cx.session.totals.commands += 1;
        self.cx.services.stopwatch.skip(request.command);
        self.cx.show_to_monitors(request);
        if self.cx.session.is_tracking {
            self.cx.end_caching_exception();
        }
    }

    pub fn select(&mut self, db: usize) {
        self.cx.db.selected = db;
    }

    /// Notes a watch that a node is to keep. Returns whether it is new.
    pub fn watch(&mut self, key: &[u8]) -> bool {
        let (client, db) = (self.cx.session.id, self.cx.db.selected);
        self.cx.services.watches.watch(client, client.number, db, key)
    }

    pub fn watched(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let keys = self.cx.services.watches.keys_of(self.cx.session.id.number);
        keys.iter().map(|(_, key)| &key[..])
    }

    /// Ends the transaction and the watches, and returns the requests that were queued.
    pub fn take_transaction(&mut self) -> Requests {
        let transaction = self.cx.end_transaction().expect("its EXEC is runnable");
        self.cx.end_caching_exception();
        let mut requests = transaction.queued.requests;
        requests.parse(usize::MAX).expect("they were parsed before they were queued");
        requests
    }

    /// Counts the client as blocked. At a later visit it no longer is, and has had its reply, if
    /// the deadline has passed or `CLIENT UNBLOCK` has named it.
    pub fn block(&mut self, request: &OwnedArgs, deadline: Time, manner: Manner) {
        let replies = if manner.is_silent { Replies::Off } else { Replies::On };
        let replies = std::mem::replace(&mut self.cx.session.replies, replies);
        let (keys, kind, request) = (std::iter::empty(), Kind::List, request.args());
        self.cx.block(Wait { keys, kind, minds_removal: false, deadline, request });
        self.cx.session.replies = replies;
    }

    /// Counts the client as waiting for a node, until it is next resumed.
    pub fn pause(&mut self) {
        if self.flow() == Flow::Continue {
            self.cx.session.flow = Flow::Pause;
        }
    }

    pub fn unblock(&mut self) {
        self.cx.services.blocking.remove(self.cx.session.id);
        self.cx.session.flow = Flow::Continue;
    }
}

/// The keys whose values a client could cache from this request's reply. A script's are those that
/// it names.
pub fn cacheable_keys<'a>(command: &Command, args: Args<'a>) -> impl Iterator<Item = &'a [u8]> {
    let reads = command.has(Flags::READONLY) || matches!(command.id, CommandId::Script(_));
    command.key_positions(args).take_while(move |_| reads).map(move |at| args.at(at))
}
