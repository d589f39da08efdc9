//! The connections that the engine knows, and how it reaches one that is not asking.
//!
//! Output that answers no request of the moment (a message, an invalidation, the reply to a command
//! that had blocked) goes into the client's *mailbox*, and its doorbell rings. The connection
//! collects it with its next batch, so that like any reply it waits for the log to commit.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use skerry_access::Login;
use skerry_protocol::resp::{Protocol, Reply};
use skerry_store::Time;
use slab::Slab;

use crate::{ClientKind, ClientLimits, Flow, Held, Session};

/// A proxy's connection serves many clients, so it is allowed this much whatever the limit on one.
/// So is a client whose commands are running, since it collects its mail after each.
const MAX_PROXY_MAIL: usize = 256 << 20;

/// Tells a connection to come to the engine even though it has nothing to ask.
pub trait Doorbell: Send + Sync {
    fn ring(&self);

    fn held(&self) -> Held {
        Held::default()
    }

    /// Whether any input has arrived since this was last asked.
    fn take_has_spoken(&self) -> bool {
        false
    }
}

/// Names a connection. No two ever share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId {
    /// As `CLIENT ID` reports it.
    pub number: u64,
    index: usize,
}

#[derive(Default)]
pub struct Clients {
    pub limits: ClientLimits,
    /// How many have been closed for the memory of all, and for their own output.
    pub(crate) evictions: u64,
    overflows: u64,
    pub(crate) last_review: Time,
    clients: Slab<Client>,
    last_number: u64,
}

struct Client {
    number: u64,
    /// Absent while its commands run, when the context has it.
    session: Option<Box<Session>>,
    mailbox: Reply,
    is_doomed: bool,
    doorbell: Arc<dyn Doorbell>,
}

impl Clients {
    pub(crate) fn add(
        &mut self,
        kind: ClientKind,
        addresses: [SocketAddr; 2],
        doorbell: Arc<dyn Doorbell>,
        login: Login,
        now: Time,
    ) -> ClientId {
        self.last_number += 1;
        let id = ClientId { number: self.last_number, index: self.clients.vacant_key() };
        let session = Some(Box::new(Session::new(id, kind, addresses, login, now)));
        let mailbox = Reply::default();
        self.clients.insert(Client {
            number: id.number,
            session,
            mailbox,
            is_doomed: false,
            doorbell,
        });
        id
    }

    pub(crate) fn remove(&mut self, id: ClientId) {
        assert_eq!(self.clients.remove(id.index).number, id.number);
    }

    /// The connection that has this number, if it is still there.
    pub(crate) fn find(&self, number: u64) -> Option<ClientId> {
        let (index, _) = self.clients.iter().find(|(_, client)| client.number == number)?;
        Some(ClientId { number, index }).filter(|&id| self.is_alive(id))
    }

    pub fn is_alive(&self, id: ClientId) -> bool {
        self.clients
            .get(id.index)
            .is_some_and(|client| client.number == id.number && !client.is_doomed)
    }

    /// For a client whose commands are not running.
    #[inline]
    pub fn is_proxy(&self, id: ClientId) -> bool {
        self.clients[id.index].session.as_ref().is_some_and(|session| session.is_proxy)
    }

    /// Every session but the one whose command is running, and those that are on their way out.
    pub fn sessions(&self) -> impl Iterator<Item = &Session> {
        let staying = self.clients.iter().filter(|(_, client)| !client.is_doomed);
        staying.filter_map(|(_, client)| client.session.as_deref())
    }

    /// The session of a client whose commands are not running.
    pub(crate) fn session_mut(&mut self, id: ClientId) -> &mut Session {
        self.clients[id.index].session.as_mut().expect("its commands are not running")
    }

    /// How long a client, whose commands are not running, has sent nothing. Part of a request
    /// counts, and so does one that waits behind a commit.
    pub(crate) fn silence(&mut self, id: ClientId, now: Time) -> Duration {
        let has_spoken = self.clients[id.index].doorbell.take_has_spoken();
        let last_active = &mut self.session_mut(id).last_active;
        if has_spoken {
            *last_active = now;
        }
        Duration::from_millis(now.0.abs_diff(last_active.0))
    }

    pub(crate) fn protocol(&self, id: ClientId) -> Protocol {
        self.clients[id.index].mailbox.protocol
    }

    pub(crate) fn set_protocol(&mut self, id: ClientId, protocol: Protocol) {
        self.clients[id.index].mailbox.protocol = protocol;
    }

    /// Writes to a client's mailbox, unless it has gone. The client whose command is running gets
    /// it right after that command's reply.
    #[inline]
    pub(crate) fn deliver(&mut self, id: ClientId, write: impl FnOnce(&mut Reply)) {
        if !self.is_alive(id) {
            return;
        }
        let client = &mut self.clients[id.index];
        // What is waiting counts, and not what is delivered, so any one message gets through.
        let waiting = || client.mailbox.bytes.len() + client.doorbell.held().unsent;
        let is_proxy = client.session.as_ref().is_none_or(|session| session.is_proxy);
        let least = if is_proxy { MAX_PROXY_MAIL } else { 0 };
        if self.limits.mail.hard.is_some_and(|limit| waiting() > limit.max(least)) {
            return self.close_for_output(id);
        }
        if client.mailbox.bytes.is_empty() && client.session.is_some() {
            client.doorbell.ring();
        }
        write(&mut client.mailbox);
    }

    pub(crate) fn ring(&self, id: ClientId) {
        self.clients[id.index].doorbell.ring();
    }

    /// Disconnects a client, without what is in its mailbox.
    pub(crate) fn close(&mut self, id: ClientId) {
        let client = &mut self.clients[id.index];
        (client.is_doomed, client.mailbox.bytes) = (true, Vec::new());
        client.doorbell.ring();
    }

    pub(crate) fn close_for_output(&mut self, id: ClientId) {
        self.overflows += 1;
        self.close(id);
    }

    pub(crate) fn held(&self, id: ClientId) -> Held {
        self.clients[id.index].doorbell.held()
    }

    /// How many have been closed at a limit, under the names that `INFO` uses.
    pub fn closure_counts(&self) -> [(&'static str, u64); 2] {
        [
            ("evicted_clients", self.evictions),
            ("client_output_buffer_limit_disconnections", self.overflows),
        ]
    }

    /// Disconnects those that have mail that they have not collected.
    pub(crate) fn close_those_with_mail(&mut self) {
        let has_mail = self.clients.iter().filter(|(_, client)| !client.mailbox.bytes.is_empty());
        let ids: Vec<_> = has_mail.map(|(index, c)| ClientId { number: c.number, index }).collect();
        ids.into_iter().for_each(|id| self.close(id));
    }

    #[inline]
    pub fn has_mail(&self, id: ClientId) -> bool {
        !self.clients[id.index].mailbox.bytes.is_empty()
    }

    pub(crate) fn mail_len(&self, id: ClientId) -> usize {
        self.clients[id.index].mailbox.bytes.len()
    }

    pub(crate) fn collect_mail(&mut self, id: ClientId, reply: &mut Reply) {
        let mail = &mut self.clients[id.index].mailbox.bytes;
        if reply.bytes.is_empty() {
            std::mem::swap(&mut reply.bytes, mail)
        } else {
            reply.bytes.append(mail)
        }
        mail.shrink_to(64 * 1024);
    }

    /// `None` if its commands are running.
    #[inline]
    pub(crate) fn check_out(&mut self, id: ClientId) -> Option<Box<Session>> {
        let client = &mut self.clients[id.index];
        let mut session = client.session.take()?;
        if client.is_doomed {
            session.flow = Flow::Close;
        }
        Some(session)
    }

    #[inline]
    pub(crate) fn check_in(&mut self, session: Box<Session>) {
        let client = &mut self.clients[session.id.index];
        client.is_doomed |= session.flow == Flow::Close;
        client.session = Some(session);
    }
}
