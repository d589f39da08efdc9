//! The records of the log that are not writes.
//!
//! Skerry's own are messages on a reserved channel, which a Redis replica passes over.

use skerry_engine::RESERVED_CHANNEL;
use skerry_protocol::Epoch;
use skerry_protocol::resp::{Args, encode_request};

use crate::node::{Core, Node};

/// Opens an epoch. Until this is committed, so is nothing that the new master inherited.
pub(super) fn open_epoch(node: &Node, core: &mut Core, epoch: Epoch) {
    append(node, core, &[b"PUBLISH", RESERVED_CHANNEL, format!("epoch {epoch}").as_bytes()]);
}

/// Shows replicas that a quiet master is alive.
pub(crate) fn ping_replicas(node: &Node, core: &mut Core) {
    append_for_replicas(node, core, &[b"PING"]);
}

/// Skerry's replicas acknowledge unasked, and Redis's only once a second.
pub(crate) fn ask_for_acknowledgements(node: &Node, core: &mut Core) {
    append_for_replicas(node, core, &[b"REPLCONF", b"GETACK", b"*"]);
}

/// Whether a record is for the engine. A transaction's bounds are not: it is applied in one go.
pub(super) fn is_effect(record: Args<'_>) -> bool {
    let is = |name: &str| record[0].eq_ignore_ascii_case(name.as_bytes());
    let is_own = is("publish") && record.get(1) == Some(RESERVED_CHANNEL);
    !is_own && !["ping", "replconf", "multi", "exec"].into_iter().any(is)
}

fn append_for_replicas(node: &Node, core: &mut Core, record: &[&[u8]]) {
    let has_replicas = !node.log.state().followers.is_empty();
    if has_replicas && core.engine.services.duty.is_master() {
        append(node, core, record);
    }
}

fn append(node: &Node, core: &mut Core, record: &[&[u8]]) {
    let mut bytes = Vec::new();
    encode_request(&mut bytes, record);
    node.append(core, &bytes);
}
