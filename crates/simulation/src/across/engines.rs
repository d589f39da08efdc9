//! The engine of a cluster's node, with no process around it.

use std::sync::Arc;
use std::time::Duration;

use skerry_engine::{
    Batch, Bell, ClientId, ClientKind, Context, Digests, Duty, Engine, Host, HostCommand, Limits,
    Outcome,
};
use skerry_protocol::resp::Args;
use skerry_protocol::{CommandError, Slot, SlotSet};
use skerry_store::{Bin, Keyspace, Layout};

use super::sabotage::Sabotage;
use super::world::World;

/// When every run begins, since the Unix epoch.
const START: Duration = Duration::from_secs(1_000_000_000);

pub(super) fn limits() -> Limits {
    Limits {
        string_len: 1 << 20,
        transaction_len: 1 << 20,
        script_memory: 16 << 20,
        // A scratch engine reads the real clock.
        busy_after: Duration::from_secs(3600),
        ..Limits::default()
    }
}

pub(super) fn empty(world: &World) -> Engine {
    let (keyspace, start) = (Keyspace::new(Layout::BySlot, 1, Bin::default()), world.start);
    let clock = Box::new(move || START + start.elapsed());
    let mut engine = Engine::new(keyspace, Duty::Replica(SlotSet::default()), limits(), clock);
    engine.services.outbox = Some(Vec::new());
    engine
}

/// A replica that has loaded a snapshot of `engine`.
pub(super) fn copy_of(world: &World, engine: &mut Engine) -> Engine {
    let (mut file, ledger, keyspace) = (Vec::new(), engine.ledger(), &mut engine.db.keyspace);
    let mut writer = skerry_rdb::Writer::new(&mut file, &[], keyspace, Default::default());
    keyspace.begin_snapshot();
    keyspace.step_snapshot(usize::MAX).parts.iter().for_each(|it| writer.write_part(it).unwrap());
    writer.finish().unwrap();

    let (mut loaded, mut copy) = (keyspace.empty_like(), empty(world));
    skerry_rdb::load(&file[..], &mut loaded, Default::default()).unwrap();
    copy.replace_data(loaded);
    if !ledger.is_empty() && !world.is(Sabotage::SnapshotWithoutLedger) {
        world.reach("a snapshot with a ledger");
        copy.replace_ledger(&ledger).unwrap();
    }
    copy
}

pub(super) fn connect(engine: &mut Engine, kind: ClientKind, bell: Arc<Bell>) -> ClientId {
    let client = engine.connect(kind, [([127, 0, 0, 1], 0).into(); 2], bell);
    engine.admit_member(client);
    client
}

/// Applies whole records of a log.
pub(super) fn apply(engine: &mut Engine, records: &[u8]) {
    let master = connect(engine, ClientKind::Master, Arc::default());
    let is_effect = |args: Args<'_>| !matches!(&args[0], b"MULTI" | b"EXEC" | b"PUBLISH");
    let mut batch = Batch::for_log(Layout::BySlot);
    batch.requests.buffer().extend_from_slice(records);
    while batch.requests.buffered() > 0 {
        batch.fill_from_log().unwrap();
        engine.apply(master, &batch, is_effect).unwrap();
        batch.consume(batch.len());
    }
    engine.disconnect(master);
}

pub(super) fn are_equal(first: &Engine, second: &Engine) -> bool {
    let state = |engine: &Engine| {
        let (mut digests, keyspace) = (Digests::default(), &engine.db.keyspace);
        keyspace[0].records().for_each(|record| digests.add(0, record));
        (digests.to_bytes(), keyspace.tenure().cloned(), engine.ledger())
    };
    state(first) == state(second)
}

pub(super) struct NoProcess;

impl Host for NoProcess {
    fn serve(&mut self, _: HostCommand, _: &mut Context<'_>, _: Args<'_>) -> Outcome {
        Err("ERR there is no process".into())
    }

    fn refuse(&self, _: &Duty, _: Option<Slot>) -> CommandError {
        CommandError::ELSEWHERE
    }
}
