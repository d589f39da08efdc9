//! Takes a snapshot, for a file or for a replica, while the node goes on serving.

use std::collections::BTreeMap;
use std::io::{self, Write};

use skerry_engine::{Engine, Outcome};
use skerry_protocol::handshake::{REDIS_VERSION, SKERRY_VERSION};
use skerry_protocol::{Epoch, Offset, ReplicationId, SlotSet, Tenure};
use skerry_rdb::{Flavor, Writer};
use skerry_store::Part;

use super::Files;
use crate::aof::Mark;
use crate::node::{Core, Node, since_unix_epoch};
use crate::replication::parse;
use crate::rules::History;

/// How many segments are copied each time the engine is taken: some tens of microseconds' worth.
const SEGMENTS_PER_STEP: usize = 16;

/// The names of a snapshot's aux fields.
pub(super) const WRITTEN_BY_SKERRY: &str = "skerry-ver";
pub(super) const BEGUN_AT: &str = "ctime";
const ID: &str = "repl-id";
const OFFSET: &str = "repl-offset";
const STREAM_DB: &str = "repl-stream-db";
const EPOCH: &str = "skerry-epoch";
const LEDGER: &str = "skerry-ledger";
/// Followed by the script's digest.
const SCRIPT: &str = "skerry-script-";

/// The data at one instant. It must be written, which is what lets the next one begin.
#[must_use]
pub(crate) struct Snapshot<'a> {
    pub(crate) mark: Mark,
    writer: Writer<'a>,
    libraries: Vec<Vec<u8>>,
    /// Those aux fields that may be long.
    facts: Vec<(String, Vec<u8>)>,
}

impl<'a> Snapshot<'a> {
    /// Holding the [`Files`] proves that no other is running.
    pub(crate) fn begin(
        node: &Node,
        core: &mut Core,
        files: &Files,
        sink: impl Write + Send + 'a,
        flavor: Flavor,
    ) -> Snapshot<'a> {
        Snapshot::begin_of(node, core, files, sink, flavor, None)
    }

    /// With `wanted`, a shard's snapshot holds only those of the slots that it owns, and says
    /// which.
    pub(crate) fn begin_of(
        node: &Node,
        core: &mut Core,
        _: &Files,
        sink: impl Write + Send + 'a,
        flavor: Flavor,
        wanted: Option<&SlotSet>,
    ) -> Snapshot<'a> {
        let Core { engine, server } = core;
        let part = wanted.zip(engine.db.keyspace.tenure()).map(|(wanted, whole)| Tenure {
            owned: wanted & &whole.owned,
            importing: SlotSet::default(),
        });
        let db = engine.db.effects.selected_db().unwrap_or(0);
        let history = node.log.state().history.clone();
        let mark = Mark { offset: server.position.offset, history, db };
        let mut aux = vec![
            ("redis-ver", REDIS_VERSION.to_owned()),
            (WRITTEN_BY_SKERRY, SKERRY_VERSION.to_owned()),
            (BEGUN_AT, since_unix_epoch().as_secs().to_string()),
        ];
        // A part of the data is no place from which to follow the log.
        if engine.db.effects.is_replicated() && part.is_none() {
            aux.extend([
                (STREAM_DB, db.to_string()),
                (ID, mark.history.id.to_string()),
                (OFFSET, mark.offset.to_string()),
                (EPOCH, mark.history.epoch.to_string()),
            ]);
        }
        let keyspace = &mut engine.db.keyspace;
        let tenure = part.as_ref().or(keyspace.tenure());
        let writer = Writer::with_tenure(sink, &aux, keyspace, tenure, flavor);
        match &part {
            Some(part) => keyspace.begin_snapshot_of(&part.owned),
            None => keyspace.begin_snapshot(),
        }
        server.is_snapshotting = true;
        let scripts = engine.loaded_scripts().filter(|_| engine.db.effects.is_replicated());
        let scripts = scripts.map(|(digest, text)| (format!("{SCRIPT}{digest}"), text.to_vec()));
        let ledger = Some(engine.ledger()).filter(|it| !it.is_empty() && part.is_none());
        let facts = scripts.chain(ledger.map(|it| (LEDGER.to_owned(), it))).collect();
        Snapshot {
            mark,
            writer,
            facts,
            libraries: engine.libraries().map(<[u8]>::to_vec).collect(),
        }
    }

    /// It is for a thread that serves no sockets.
    pub(crate) fn write(self, node: &Node) -> io::Result<Mark> {
        let Snapshot { mark, mut writer, libraries, facts } = self;
        facts.iter().for_each(|(name, text)| writer.write_fact(name, text));
        libraries.iter().for_each(|code| writer.write_library(code));
        walk_snapshot(node, |part| writer.write_part(part))?;
        writer.finish().map(|()| mark)
    }
}

/// Hands each part of the snapshot that has begun to `write`, until that fails.
pub(crate) fn walk_snapshot(
    node: &Node,
    mut write: impl FnMut(&Part) -> io::Result<()>,
) -> io::Result<()> {
    let mut outcome = Ok(());
    // The walk goes on to its end even after a failure, since that is what clears its marks.
    loop {
        let step = {
            let core = &mut *node.lock_blocking();
            let step = core.engine.db.keyspace.step_snapshot(SEGMENTS_PER_STEP);
            core.server.is_snapshotting = !step.is_last;
            step
        };
        outcome = outcome.and_then(|()| step.parts.iter().try_for_each(&mut write));
        if step.is_last {
            return outcome;
        }
    }
}

/// Takes over a snapshot's scripts and its open transactions.
pub(crate) fn load_facts(engine: &mut Engine, aux: &BTreeMap<String, Vec<u8>>) -> Outcome {
    aux.iter()
        .filter(|(name, _)| name.starts_with(SCRIPT))
        .for_each(|(_, text)| engine.load_script(text));
    engine.replace_ledger(aux.get(LEDGER).map_or(&[], Vec::as_slice))
}

/// Where in a log a snapshot was taken: at `place` if that is known, or else where it says.
pub(crate) fn mark_from_aux(
    aux: &BTreeMap<String, Vec<u8>>,
    place: Option<(ReplicationId, Offset)>,
) -> Option<Mark> {
    let number = |name: &str| parse::<u64>(aux.get(name)?);
    let (id, offset) = place.or_else(|| Some((parse(aux.get(ID)?)?, Offset(number(OFFSET)?))))?;
    let history = History::new(id, Epoch(number(EPOCH).unwrap_or(0)));
    Some(Mark { offset, history, db: number(STREAM_DB).unwrap_or(0) as usize })
}
