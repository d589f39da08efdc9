//! All that passes between the simulated processes.

use std::rc::Rc;

use skerry_net::cluster::{FailoverRequest, NodeReport};
use skerry_node::rules::History;
use skerry_protocol::{
    Address, Attempt, Epoch, Member, Offset, ReplicationId, Slot, Tenure, Topology, Version,
};
use skerry_sentinel::rules::change::Change;
use skerry_sentinel::rules::evidence::Observation;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Host {
    Node(usize),
    Sentinel(usize),
    Raft,
    Clients,
    Faults,
    Operator,
}

impl Host {
    pub(crate) fn at(address: &Address) -> Host {
        Host::Node(address.port.into())
    }

    pub(crate) fn of(member: Member, topology: &Topology) -> Host {
        Host::at(&topology.nodes[&member.node].address)
    }
}

/// Names a connection, a question or a timer's owner, and is never used again.
pub(crate) type Token = u64;
pub(crate) type RequestId = usize;

/// Where slots move, each list begins with this, so that an empty one is always a missing key.
pub(crate) const PRELOADED: RequestId = RequestId::MAX;

/// Each slot has one key, which holds a list. A write appends its own id, and every reply is the
/// whole list, so that it shows exactly which writes have been applied.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) id: RequestId,
    pub(crate) slot: Slot,
    pub(crate) is_write: bool,
    /// As after `READONLY`.
    pub(crate) accepts_stale: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Reply {
    pub(crate) request: Request,
    pub(crate) list: Vec<RequestId>,
    /// The topology that made its sender a master, or last changed its slots. It tells a stale read
    /// from a lost write.
    pub(crate) reign: Version,
}

/// Each takes up one offset of a log.
#[derive(Clone, Debug)]
pub(crate) enum Record {
    Write(Slot, RequestId),
    Epoch(Epoch),
    Tenure(Rc<Tenure>),
    Ping,
    Release,
}

#[derive(Clone, Debug)]
pub(crate) enum Message {
    Request(Request),
    Reply(Reply),
    ReplicaReply(Slot, Vec<RequestId>),
    Moved(Request, Host),

    Link(Token, OnLink),
    Export(Attempt, Transfer),
    Imported(Attempt, Result<(), Refusal>),

    Heartbeat(NodeReport),
    /// A node's port refuses a sentinel's connection.
    Refused,
    Gossip(Vec<Observation>),
    Probe(Token),
    /// `None` if nothing listens.
    Answer(Token, Option<NodeReport>),
    FailOver(FailoverRequest),
    Drain(Token, Epoch),
    /// It has drained, or has failed to.
    Drained(Token),

    Propose(Change),
    Topology(Rc<Topology>),

    Timer(Token, Timer),
    Start,
    Resume,
}

/// What a replication link carries.
#[derive(Clone, Debug)]
pub(crate) enum OnLink {
    Psync { replica: Member, epoch: Epoch, resume: (ReplicationId, Offset) },
    Continue(ReplicationId),
    Snapshot(History, Vec<Record>),
    Log(Offset, Vec<Record>),
    Ack(Offset),
    Closed,
}

/// What the source of a migration sends. The target answers all but writes that it takes.
#[derive(Clone, Debug)]
pub(crate) enum Transfer {
    Begin,
    Writes(Vec<(Slot, RequestId)>),
    CatchUp,
    Seal,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Refusal {
    NoRoom,
    Closed,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Timer {
    Tick,
    /// A node writes its log, feeds its replicas and sends the replies that are due.
    Turn,
    /// The sync of this many writes is done.
    Synced(u64),
    Redial,
    GrantOver,
    HoldOver,
    GiveUp,
    Export(Attempt),
    HeldTooLong(Attempt),
    NoNews(Attempt),
}
