//! Commands that wait for a key.
//!
//! A command that finds nothing to return leaves its request behind. When one of its keys changes,
//! the request is run again on the client's behalf, after the command that made the change and
//! before any other. The clients of a key are served in the order in which they came.

use std::collections::{BTreeMap, VecDeque};

use ahash::HashMap;
use skerry_protocol::CommandError;
use skerry_protocol::resp::{Args, OwnedArgs, Reply};
use skerry_store::{Kind, Time};

use crate::context::NoHost;
use crate::session::{Caller, Replies};
use crate::{Blocked, ClientId, Context, Dataset, Flow, Host, Request, Services};

/// What a command is to wait for.
pub(crate) struct Wait<'a, K> {
    pub(crate) keys: K,
    /// It is run again when one of the keys changes and holds this kind of value.
    pub(crate) kind: Kind,
    /// If set, it is also run again when one of them is removed or becomes something else.
    pub(crate) minds_removal: bool,
    /// When it gives up, with a null array. [`Time::NEVER`] for no limit.
    pub(crate) deadline: Time,
    /// What to run again: as a rule, the request itself.
    pub(crate) request: Args<'a>,
}

#[derive(Default)]
pub(crate) struct Blocking {
    /// For each database, the clients that wait for each key, by their tickets.
    queues: Vec<HashMap<Vec<u8>, BTreeMap<u64, ClientId>>>,
    waiters: HashMap<ClientId, Waiter>,
    last_ticket: u64,
    /// How many of the waiters mind the removal of a key.
    minding_removal: usize,
    /// Keys that have changed, and whose clients have yet to be tried.
    ready: VecDeque<(usize, Vec<u8>)>,
}

struct Waiter {
    ticket: u64,
    db: usize,
    keys: Vec<Vec<u8>>,
    kind: Kind,
    minds_removal: bool,
    deadline: Time,
    request: OwnedArgs,
    /// `CLIENT REPLY` has asked that the request get no reply.
    is_silent: bool,
}

impl Blocking {
    pub(crate) fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub(crate) fn clients(&self) -> impl ExactSizeIterator<Item = ClientId> {
        self.waiters.keys().copied()
    }

    pub(crate) fn key_count(&self) -> usize {
        self.queues.iter().map(HashMap::len).sum()
    }

    pub(crate) fn keys_minding_removal(&self) -> usize {
        let queues = self.queues.iter().flat_map(HashMap::values);
        queues
            .filter(|queue| queue.values().any(|client| self.waiters[client].minds_removal))
            .count()
    }

    pub(crate) fn is_blocked(&self, client: ClientId) -> bool {
        self.waiters.contains_key(&client)
    }

    pub(crate) fn signal(&mut self, db: usize, key: &[u8]) {
        let is_awaited = self.queues.get(db).is_some_and(|queues| queues.contains_key(key));
        if is_awaited && self.ready.back().is_none_or(|last| (last.0, &last.1[..]) != (db, key)) {
            self.ready.push_back((db, key.to_vec()));
        }
    }

    pub(crate) fn signal_all(&mut self, db: usize) {
        let keys = self.queues.get(db).into_iter().flat_map(HashMap::keys);
        self.ready.extend(keys.map(|key| (db, key.clone())));
    }

    /// Ends a client's wait. Returns whether it is owed a reply.
    pub(crate) fn remove(&mut self, client: ClientId) -> bool {
        let Some(waiter) = self.waiters.remove(&client) else { return false };
        self.minding_removal -= usize::from(waiter.minds_removal);
        for key in &waiter.keys {
            if let Some(queue) = self.queues[waiter.db].get_mut(key)
                && queue.remove(&waiter.ticket).is_some()
                && queue.is_empty()
            {
                self.queues[waiter.db].remove(key);
            }
        }
        !waiter.is_silent
    }

    /// The client of a key that comes after the one with `ticket`.
    fn next(&self, db: usize, key: &[u8], ticket: u64) -> Option<(ClientId, &Waiter)> {
        let (_, &client) = self.queues[db].get(key)?.range(ticket + 1..).next()?;
        Some((client, &self.waiters[&client]))
    }
}

impl Context<'_> {
    /// Inside a transaction or a script nothing else can run, so a command must not wait for it to.
    pub fn may_block(&self) -> bool {
        self.session.caller == Caller::Client
    }

    /// Makes the client wait, if it [may](Context::may_block). The command then writes no reply.
    pub(crate) fn block<'k>(&mut self, wait: Wait<'_, impl Iterator<Item = &'k [u8]>>) {
        if self.session.is_proxy {
            return Blocked::write(wait, self.db.now(), self.reply);
        }
        let (blocking, client, db) =
            (&mut self.services.blocking, self.session.id, self.db.selected);
        // A request that has been run again, in vain, keeps its place and its deadline.
        let waiter = blocking.waiters.entry(client).or_insert_with(|| {
            blocking.last_ticket += 1;
            blocking.minding_removal += usize::from(wait.minds_removal);
            let (ticket, keys) =
                (blocking.last_ticket, wait.keys.map(<[u8]>::to_vec).collect::<Vec<_>>());
            blocking.queues.resize_with(blocking.queues.len().max(db + 1), HashMap::default);
            for key in &keys {
                blocking.queues[db].entry(key.clone()).or_default().insert(ticket, client);
            }
            let Wait { kind, minds_removal, deadline, .. } = wait;
            Waiter {
                ticket,
                db,
                keys,
                kind,
                minds_removal,
                deadline,
                request: wait.request.to_owned(),
                is_silent: self.session.replies != Replies::On,
            }
        });
        self.session.flow = Flow::Block(waiter.deadline);
        self.db.changes.are_wanted = true;
    }

    /// For a client that was blocked: ends the wait if its time is up or this node can no longer
    /// serve it, and otherwise leaves it blocked.
    pub(crate) fn review_wait(&mut self, host: &dyn Host) {
        if std::mem::replace(&mut self.session.flow, Flow::Continue) != Flow::Continue {
            self.session.last_active = self.db.now();
        }
        let Some(waiter) = self.services.blocking.waiters.get(&self.session.id) else { return };
        let request = Request::resolve(waiter.request.args(), self.db).expect("it has run before");
        let refusal = match self.admit_by_duty(&request, host) {
            Ok(()) if waiter.deadline > self.db.now() => {
                return self.session.flow = Flow::Block(waiter.deadline);
            }
            Ok(()) => None,
            Err(redirection) if self.is_sharded() => Some(redirection),
            Err(_) => {
                // Having to connect again is what makes a client look for the new master.
                self.session.flow = Flow::Close;
                Some(CommandError::ROLE_CHANGED)
            }
        };
        if self.services.blocking.remove(self.session.id) {
            match refusal {
                Some(refusal) => self.fail(&refusal),
                None => self.reply.null_array(),
            }
        }
    }
}

impl Services {
    /// Serves the clients whose keys have changed.
    #[inline(always)]
    pub(crate) fn serve_blocked(&mut self, db: &mut Dataset) {
        if !self.blocking.ready.is_empty() {
            self.serve_ready_keys(db);
        }
    }

    fn serve_ready_keys(&mut self, db: &mut Dataset) {
        while let Some((index, name)) = self.blocking.ready.pop_front() {
            db.within(index, |db| {
                let (key, mut ticket) = (db.key(&name), 0);
                while let Some((client, waiter)) = self.blocking.next(index, &name, ticket) {
                    ticket = waiter.ticket;
                    let kind = db.find(key).map(|found| db.record_of(found).kind());
                    if kind == Some(waiter.kind) || waiter.minds_removal {
                        let request = waiter.request.clone();
                        self.run_again(client, request.args(), db);
                    } else if kind.is_none() && self.blocking.minding_removal == 0 {
                        break;
                    }
                }
            });
            // The key may have been found to have expired.
            db.effects.end_group();
            self.announce_changes(db, None);
        }
    }

    fn run_again(&mut self, client: ClientId, args: Args<'_>, db: &mut Dataset) {
        let Some(mut session) = self.clients.check_out(client) else { return };
        let request = Request::resolve(args, db).expect("it has run before");
        let mut reply = Reply::new(self.clients.protocol(client));
        // The reply goes before any invalidation that the command itself causes.
        let place = self.clients.mail_len(client);
        let mut cx = Context { db, reply: &mut reply, session: &mut session, services: self };
        if cx.session.flow != Flow::Close && cx.admit(&request, &NoHost).is_ok() {
            cx.session.flow = Flow::Continue;
            if let Err(error) = cx.call_again(&request) {
                cx.fail(&error);
            }
            cx.db.effects.end_group();
        }
        let is_served = session.flow == Flow::Continue;
        session.last_active = db.now();
        self.clients.check_in(session);
        if is_served {
            if !self.blocking.remove(client) {
                reply.bytes.clear();
            }
            self.clients
                .deliver(client, |mailbox| _ = mailbox.bytes.splice(place..place, reply.bytes));
        }
        if is_served || self.clients.has_mail(client) {
            self.clients.ring(client);
        }
    }
}
