//! The connections that the engine knows, and the state that commands keep for each.

use std::net::SocketAddr;
use std::sync::Arc;

use skerry_protocol::command::Command;
use skerry_protocol::handshake::ClientNames;
use skerry_protocol::resp::Protocol;
use skerry_store::Time;
use slab::Slab;

/// Tells a connection to come to the engine even though it has nothing to ask.
pub trait Doorbell: Send + Sync {
    fn ring(&self);
}

/// Names a connection. No two ever share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId {
    /// As `CLIENT ID` reports it.
    pub number: u64,
    index: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientKind {
    Normal,
    /// Follows this node's log.
    Replica,
    /// This node follows its log.
    Master,
}

/// What a connection does after a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Continue,
    /// The host has business with the connection, and later requests must wait for that.
    Pause,
    /// Send the replies so far, and hang up.
    Close,
}

#[derive(Debug)]
pub struct Session {
    pub id: ClientId,
    pub kind: ClientKind,
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub flow: Flow,
    pub(crate) opened: Time,
    pub(crate) last_active: Time,
    pub(crate) last_command: Option<&'static Command>,
    pub(crate) names: ClientNames,
    pub(crate) protocol: Protocol,
    pub(crate) db: usize,
    /// Has sent `READONLY`.
    pub(crate) accepts_stale: bool,
}

#[derive(Default)]
pub struct Clients {
    clients: Slab<Client>,
    last_number: u64,
}

struct Client {
    number: u64,
    /// Absent while its batch runs, when the context has it.
    session: Option<Box<Session>>,
    doorbell: Arc<dyn Doorbell>,
}

impl Clients {
    pub(crate) fn add(
        &mut self,
        kind: ClientKind,
        [peer, local]: [SocketAddr; 2],
        doorbell: Arc<dyn Doorbell>,
        now: Time,
    ) -> ClientId {
        self.last_number += 1;
        let id = ClientId { number: self.last_number, index: self.clients.vacant_key() };
        let session = Session {
            id,
            kind,
            peer,
            local,
            flow: Flow::Continue,
            opened: now,
            last_active: now,
            last_command: None,
            names: ClientNames::default(),
            protocol: Protocol::Resp2,
            db: 0,
            accepts_stale: false,
        };
        self.clients.insert(Client {
            number: id.number,
            session: Some(Box::new(session)),
            doorbell,
        });
        id
    }

    pub(crate) fn remove(&mut self, id: ClientId) {
        assert_eq!(self.clients.remove(id.index).number, id.number);
    }

    pub fn count(&self) -> usize {
        self.clients.len()
    }

    /// Every session but the one whose batch is running, and those that are on their way out.
    pub fn sessions(&self) -> impl Iterator<Item = &Session> {
        let sessions = self.clients.iter().filter_map(|(_, client)| client.session.as_deref());
        sessions.filter(|session| session.flow != Flow::Close)
    }

    /// Closes the sessions that `is_doomed` picks, and returns their number.
    pub fn close(&mut self, is_doomed: impl Fn(&Session) -> bool) -> usize {
        let doomed: Vec<_> = self.sessions().filter(|s| is_doomed(s)).map(|s| s.id.index).collect();
        for &index in &doomed {
            let Client { session, doorbell, .. } = &mut self.clients[index];
            session.as_mut().expect("it was just listed").flow = Flow::Close;
            doorbell.ring();
        }
        doomed.len()
    }

    #[inline]
    pub(crate) fn check_out(&mut self, id: ClientId) -> Box<Session> {
        self.clients[id.index].session.take().expect("a client runs one batch at a time")
    }

    #[inline]
    pub(crate) fn check_in(&mut self, session: Box<Session>) {
        let index = session.id.index;
        self.clients[index].session = Some(session);
    }
}
