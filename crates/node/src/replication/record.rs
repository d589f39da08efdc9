//! The records of the log that are not writes.
//!
//! Skerry's own are messages on a reserved channel, which a Redis replica passes over.

use skerry_engine::RESERVED_CHANNEL;
use skerry_protocol::Epoch;
use skerry_protocol::resp::{Args, encode_request};

use super::parse;
use crate::node::{Core, Holds, Node};
use crate::rules::InSync;

const RELEASE: &[u8] = b"release";

/// Opens an epoch. Until this is committed, so is nothing that the new master inherited.
pub(super) fn open_epoch(node: &Node, core: &mut Core, epoch: Epoch) {
    node.log.state().history.epoch = epoch;
    append(node, core, &[b"PUBLISH", RESERVED_CHANNEL, format!("epoch {epoch}").as_bytes()]);
}

/// Gives replicas something to acknowledge, and so to renew their leases with.
pub(crate) fn ask_for_leases(node: &Node, core: &mut Core) {
    append(node, core, &[b"PING"]);
}

/// Spares a successor the wait for this master's leases to end.
pub(crate) fn release_leases(node: &Node, core: &mut Core) {
    node.log.with_in_sync(InSync::release_leases);
    append(node, core, &[b"PUBLISH", RESERVED_CHANNEL, RELEASE]);
}

/// Shows replicas that a quiet master is alive.
pub(crate) fn ping_replicas(node: &Node, core: &mut Core) {
    // A node that is stopping or handing over must stay where its replicas are.
    if core.server.holds == Holds::default() {
        append_for_replicas(node, core, &[b"PING"]);
    }
}

/// Skerry's replicas acknowledge unasked, and Redis's only once a second.
pub(crate) fn ask_for_acknowledgements(node: &Node, core: &mut Core) {
    append_for_replicas(node, core, &[b"REPLCONF", b"GETACK", b"*"]);
}

/// What a record of the log is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Record {
    /// It is for the engine.
    Effect,
    Epoch(Epoch),
    RequestForAcknowledgement,
    /// The master relies on no lease that it has been given so far.
    Release,
    /// A ping, or a transaction's bound: those are not needed, since it is applied in one go.
    Filler,
}

impl Record {
    pub(super) fn of(record: Args<'_>) -> Record {
        let is = |name: &str| record[0].eq_ignore_ascii_case(name.as_bytes());
        if is("publish") && record.get(1) == Some(RESERVED_CHANNEL) {
            let epoch = record.get(2).and_then(|text| parse(text.strip_prefix(b"epoch ")?));
            let other =
                if record.get(2) == Some(RELEASE) { Record::Release } else { Record::Filler };
            epoch.map_or(other, |epoch| Record::Epoch(Epoch(epoch)))
        } else if is("replconf") {
            Record::RequestForAcknowledgement
        } else if ["ping", "multi", "exec"].into_iter().any(is) {
            Record::Filler
        } else {
            Record::Effect
        }
    }
}

pub(crate) fn is_effect(record: Args<'_>) -> bool {
    Record::of(record) == Record::Effect
}

fn append_for_replicas(node: &Node, core: &mut Core, record: &[&[u8]]) {
    let has_replicas = !node.log.state().followers.is_empty();
    if has_replicas && core.engine.services.duty.is_master() && node.log.state().fault().is_none() {
        append(node, core, record);
    }
}

fn append(node: &Node, core: &mut Core, record: &[&[u8]]) {
    let mut bytes = Vec::new();
    encode_request(&mut bytes, record);
    node.append(core, &bytes);
}
