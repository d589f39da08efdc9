//! Brings files' contents into the engine at the start: a snapshot, and then commands.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use skerry_engine::{Batch, Bell, ClientId, ClientKind};
use skerry_protocol::resp::Args;
use skerry_rdb::Extras;

use crate::node::{Node, now};
use crate::replication::is_effect;

/// Makes the snapshot at the start of a file the node's data.
pub(super) fn load_snapshot(node: &Node, path: &Path) -> Result<Extras> {
    let load = || {
        let mut keyspace = node.lock_blocking().engine.db.keyspace.empty_like();
        let extras = skerry_rdb::load(File::open(path)?, &mut keyspace, now())?;
        warn_of_skipped_modules(&extras);
        let engine = &mut node.lock_blocking().engine;
        engine.replace_libraries(&extras.libraries).context("cannot load its functions")?;
        engine.replace_data(keyspace);
        super::load_facts(engine, &extras.aux)?;
        anyhow::Ok(extras)
    };
    load().with_context(|| format!("cannot load {}", path.display()))
}

pub(crate) fn warn_of_skipped_modules(extras: &Extras) {
    for name in &extras.skipped_modules {
        tracing::warn!(
            "left out the state of the Redis module {name}, such as search indexes: \
             Skerry has no modules"
        );
    }
}

/// Applies a log that arrives in pieces of any size.
pub(super) struct Replay<'a> {
    node: &'a Node,
    client: ClientId,
    batch: Batch,
}

impl<'a> Replay<'a> {
    /// `db` is the database that the log has selected where it begins.
    pub(super) fn new(node: &'a Node, db: usize) -> Replay<'a> {
        let engine = &mut node.lock_blocking().engine;
        let nowhere = ([0, 0, 0, 0], 0).into();
        let client = engine.connect(ClientKind::Master, [nowhere; 2], Arc::new(Bell::default()));
        engine.db.effects.set_selected_db(Some(db));
        Replay { node, client, batch: Batch::for_log(node.layout) }
    }

    /// Applies all the whole transactions that have arrived.
    pub(super) fn feed(&mut self, bytes: &[u8]) -> Result<()> {
        // Redis notes the time in its files, on lines of their own.
        let is_effect = |record: Args<'_>| !record[0].starts_with(b"#TS:") && is_effect(record);
        self.batch.requests.buffer().extend_from_slice(bytes);
        loop {
            self.batch.fill_from_log()?;
            if self.batch.is_empty() {
                return Ok(());
            }
            let applied =
                self.node.lock_blocking().engine.apply(self.client, &self.batch, is_effect);
            applied.map_err(|error| anyhow!("{error}"))?;
            self.batch.consume(self.batch.len());
        }
    }

    /// Applies what is held back only because a transaction that follows it is unfinished. Nothing
    /// may be fed afterwards. Returns how many of the last bytes are then left out.
    pub(super) fn finish(&mut self) -> Result<usize> {
        let held = std::mem::replace(&mut self.batch, Batch::for_log(self.node.layout)).requests;
        let opening = held.iter().rposition(|args| args[0].eq_ignore_ascii_case(b"multi"));
        let whole = held.received(opening.unwrap_or(0));
        self.feed(whole).map(|()| held.buffered() - whole.len())
    }

    /// How many of the last bytes have not been applied.
    pub(super) fn pending(&self) -> usize {
        self.batch.requests.buffered()
    }
}

impl Drop for Replay<'_> {
    fn drop(&mut self) {
        self.node.lock_blocking().engine.disconnect(self.client);
    }
}
