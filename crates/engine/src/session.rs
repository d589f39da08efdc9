//! The state that commands keep for one connection.

use std::net::SocketAddr;

use skerry_access::Login;
use skerry_protocol::command::Command;
use skerry_protocol::handshake::ClientNames;
use skerry_protocol::resp::{Reply, Requests};
use skerry_store::Time;

use crate::ClientId;
use crate::access::Principal;
use crate::commands::Transaction;

#[derive(Debug)]
pub struct Session {
    pub id: ClientId,
    pub kind: ClientKind,
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub flow: Flow,
    /// It has proved that it has the cluster's secret, so it is no user, and may do anything.
    pub is_member: bool,
    pub(crate) login: Login,
    /// On a proxy's connection, the restricted user whose requests these are.
    pub(crate) principal: Option<Principal>,
    /// The proxy knows of a change to the users that this node has yet to hear of.
    pub(crate) is_ahead: bool,
    pub(crate) opened: Time,
    pub(crate) last_active: Time,
    pub(crate) last_command: Option<&'static Command>,
    pub(crate) names: ClientNames,
    pub(crate) db: usize,
    pub(crate) replies: Replies,
    /// Set between `MULTI` and `EXEC`.
    pub(crate) transaction: Option<Box<Transaction>>,
    pub(crate) caller: Caller,
    /// Has sent `READONLY`.
    pub(crate) accepts_stale: bool,
    pub(crate) no_touch: bool,
    pub(crate) no_evict: bool,
    /// Since when its output has been over the soft limit.
    pub(crate) over_soft_limit: Option<Time>,
    /// Has a subscription, and has tracking on. These spare other clients the look-ups.
    pub(crate) is_subscribed: bool,
    pub(crate) is_tracking: bool,
    /// It is a proxy's, and shared by that proxy's clients.
    pub(crate) is_proxy: bool,
    /// Whose its writes are, and whose its watches: its own number, unless it is a proxy's.
    pub(crate) author: u64,
    pub(crate) watcher: u64,
    /// How many watches a proxy believes that the watcher has here.
    pub(crate) watched: usize,
    pub(crate) totals: Totals,
    pub(crate) buffers: Buffers,
}

/// What a connection has done so far. Bytes are counted at the end of each batch.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    pub(crate) input_bytes: u64,
    pub(crate) output_bytes: u64,
    /// Those of its transactions and scripts too, and one that is blocked.
    pub(crate) commands: u64,
}

/// The bytes in a connection's buffers, and allocated for them, as its latest batch began.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Buffers {
    pub(crate) input: usize,
    pub(crate) input_capacity: usize,
    pub(crate) output: usize,
    pub(crate) output_capacity: usize,
}

impl Buffers {
    #[inline]
    pub(crate) fn of(input: &Requests, output: &Reply) -> Buffers {
        Buffers {
            input: input.buffered(),
            input_capacity: input.capacity(),
            output: output.bytes.len(),
            output_capacity: output.bytes.capacity(),
        }
    }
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
    /// Its requests wait. Come back when the doorbell rings, or else at this time.
    Block(Time),
    /// Send the replies so far, and hang up.
    Close,
}

/// What has called the running command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caller {
    Client,
    Transaction,
    Script,
}

/// `CLIENT REPLY`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Replies {
    On,
    Off,
    SkipNext,
}

impl Session {
    pub(crate) fn new(
        id: ClientId,
        kind: ClientKind,
        [peer, local]: [SocketAddr; 2],
        login: Login,
        now: Time,
    ) -> Self {
        Session {
            id,
            kind,
            peer,
            local,
            flow: Flow::Continue,
            is_member: false,
            login,
            principal: None,
            is_ahead: false,
            opened: now,
            last_active: now,
            last_command: None,
            names: ClientNames::default(),
            db: 0,
            replies: Replies::On,
            transaction: None,
            caller: Caller::Client,
            accepts_stale: false,
            no_touch: false,
            no_evict: false,
            over_soft_limit: None,
            is_subscribed: false,
            is_tracking: false,
            is_proxy: false,
            author: id.number,
            watcher: id.number,
            watched: 0,
            totals: Totals::default(),
            buffers: Buffers::default(),
        }
    }
}
