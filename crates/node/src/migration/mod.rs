//! A master's part in moving slots.
//!
//! The source `export`s a snapshot of the slots as commands, and then their part of its log. The
//! target `import`s both as replicated writes that clients cannot see. When little is left, both
//! hold back whatever could touch the slots, the target commits the rest, and the source asks the
//! sentinels to change the owner. Each side then does what the topology says, and nothing sooner.
//!
//! Besides commands, the link carries `PING WORD`. The source sends nothing more until the target
//! has answered it.

mod export;
mod import;

use std::sync::Arc;

pub(crate) use import::import;
use skerry_net::info::Info;
use skerry_protocol::{Attempt, Shard, Topology};

use crate::node::{Core, Node};
use crate::rules::next_tenure;

/// Answered once all that came before it is applied.
const CATCH_UP: &str = "catch-up";
/// Answered once it is all committed, and the target holds the slots.
const SEAL: &str = "seal";
/// With the text of a script after it.
const SCRIPT: &str = "SCRIPT";

/// What a master is doing about migrations. It ends with the reign.
#[derive(Debug, Default)]
pub(crate) struct Moving {
    exporting: Option<Attempt>,
    importing: Option<Attempt>,
    /// The attempt for which slots are being held.
    holding: Option<Attempt>,
    /// The attempt whose change of owner has been asked for.
    deciding: Option<Attempt>,
}

impl Moving {
    /// Its part of `INFO`, which tells why requests for some slots are waiting.
    pub(crate) fn report(&self, info: &mut Info) {
        let is_deciding = self.holding.is_some() && self.deciding == self.holding;
        info.field("migration_importing", u8::from(self.importing.is_some()))
            .field("migration_holding", u8::from(self.holding.is_some()))
            .field("migration_deciding", u8::from(is_deciding));
    }
}

/// Brings the master of `shard` into line with the topology.
pub(crate) fn follow_topology(
    node: &Arc<Node>,
    core: &mut Core,
    topology: &Topology,
    shard: &Shard,
) {
    let Core { engine, server } = core;
    let is_over = |attempt: &mut Attempt| topology.running(*attempt).is_none();
    server.moving.importing.take_if(is_over);
    if server.moving.exporting.take_if(is_over).is_some() {
        engine.set_exporting(None);
    }
    if server.moving.holding.take_if(is_over).is_some() {
        engine.hold_slots(None);
    }
    let is_importing = server.moving.importing.is_some();
    if let Some(tenure) = next_tenure(engine.db.keyspace.tenure(), shard, is_importing) {
        let record = engine.change_tenure(tenure);
        node.append(core, &record);
    }

    let mut outgoing = topology.migrations.iter().filter(|it| it.from == shard.name);
    if let Some(migration) = outgoing.find(|it| topology.running(it.attempt).is_some())
        && core.server.moving.exporting.replace(migration.attempt) != Some(migration.attempt)
    {
        tokio::spawn(export::run(node.clone(), core.server.position.reign, migration.clone()));
    }
}

impl Node {
    /// Waits until this node has acted on a topology in which the attempt is not running.
    async fn attempt_over(&self, attempt: Attempt) {
        let _ = self.topology.subscribe().wait_for(|it| it.running(attempt).is_none()).await;
    }
}
