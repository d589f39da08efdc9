//! Plays a transcript against an engine, with a replica that follows its log.

use std::collections::BTreeMap;
use std::sync::Arc;

use skerry_engine::{
    Batch, ClientId, ClientKind, Context, Doorbell, Duty, Engine, Flow, Host, HostCommand, Limits,
    Outcome, SlotSet,
};
use skerry_protocol::resp::{Args, Reply, ReplyScanner, Requests, Value};
use skerry_protocol::{CommandError, Slot};
use skerry_store::{Bin, Keyspace, Layout, Time};

/// When every transcript begins.
const START: Time = Time(1_000_000_000);

/// Each line is one of:
///
/// - `COMMAND => reply`: an inline command, and all that its client then receives. Strings are
///   quoted, and statuses and errors are not. A reply that ends in `...` is a prefix.
/// - `name> COMMAND => reply`: the same from another client. With no command, it only receives.
///   The client named `replica` talks to the replica.
/// - `log: A; B`: what the last command added to the log.
/// - `wait 50`: that many milliseconds pass. `sweep`: the master removes the keys that are due.
///
/// At the end, the replica must hold the same data as the master.
#[track_caller]
pub(crate) fn check(transcript: &str) {
    let mut world = World::new();
    for line in transcript.lines().map(str::trim).filter(|line| !line.is_empty()) {
        if let Some(millis) = line.strip_prefix("wait ") {
            world.now.0 += millis.parse::<i64>().unwrap();
        } else if line == "sweep" {
            while world.master.expire_some(world.now) {}
            world.replicate();
        } else if let Some(expected) = line.strip_prefix("log:") {
            assert_eq!(world.last_logged.join("; "), expected.trim(), "in: {line}");
        } else {
            let (request, expected) = line.split_once("=>").expect("a line has `=>`");
            let named = request.split_once("> ").filter(|(name, _)| !name.contains(' '));
            let (client, command) = named.unwrap_or(("main", request));
            let (found, expected) = (world.send(client, command.trim()), expected.trim());
            let is_prefix = expected.strip_suffix("...").is_some_and(|p| found.starts_with(p));
            assert!(is_prefix || found == expected, "in: {line}\nfound: {found}");
        }
    }
    assert_eq!(contents(&world.replica), contents(&world.master), "the replica differs");
}

struct World {
    master: Engine,
    replica: Engine,
    link: ClientId,
    clients: BTreeMap<String, (ClientId, Batch, Reply)>,
    now: Time,
    last_logged: Vec<String>,
}

impl World {
    fn new() -> World {
        let engine = |duty| {
            let keyspace = Keyspace::new(Layout::Whole, 16, Bin::default());
            Engine::new(keyspace, duty, Limits { string_len: 1 << 20 })
        };
        let mut master = engine(Duty::Master(SlotSet::all()));
        let mut replica = engine(Duty::Replica(SlotSet::all()));
        master.db.effects.start_recording();
        let link = connect(&mut replica, ClientKind::Master, 0);
        World {
            master,
            replica,
            link,
            clients: BTreeMap::new(),
            now: START,
            last_logged: Vec::new(),
        }
    }

    fn send(&mut self, client: &str, command: &str) -> String {
        let engine = if client == "replica" { &mut self.replica } else { &mut self.master };
        let port = 1 + self.clients.len() as u16;
        let (id, batch, reply) = self.clients.entry(client.to_owned()).or_insert_with(|| {
            (connect(engine, ClientKind::Normal, port), Batch::new(Layout::Whole), Reply::default())
        });
        batch.requests.buffer().extend_from_slice(format!("{command}\r\n").as_bytes());
        batch.fill().unwrap();
        let flow = engine.run(*id, batch, reply, self.now, &mut NoProcess);

        let (bytes, mut received) = (std::mem::take(&mut reply.bytes), Vec::new());
        let mut rest = &bytes[..];
        while let Some(len) = ReplyScanner::default().scan(rest).unwrap() {
            received.push(show(&Value::decode(rest.split_off(..len).unwrap()).unwrap()));
        }
        assert!(rest.is_empty(), "{command} left an incomplete reply");
        received.extend((flow == Flow::Close).then(|| "(closed)".to_owned()));
        self.replicate();
        received.join(" ")
    }

    fn replicate(&mut self) {
        let (mut batch, mut records) = (Batch::new(Layout::Whole), Requests::default());
        self.master.db.effects.drain(|bytes| {
            batch.requests.buffer().extend_from_slice(bytes);
            records.buffer().extend_from_slice(bytes);
        });
        records.parse(usize::MAX).unwrap();
        let words =
            |args: Args<'_>| args.from(0).map(|w| w.escape_ascii().to_string()).collect::<Vec<_>>();
        let records = records.iter().map(|args| words(args).join(" "));
        self.last_logged = records.skip_while(|record| record == "SELECT 0").collect();

        // Its clock is far ahead, which must make no difference to what it applies.
        let late = Time(self.now.0 + 1_000_000_000);
        let is_effect = |args: Args<'_>| !matches!(&args[0], b"MULTI" | b"EXEC");
        while batch.requests.buffered() > 0 {
            batch.fill_from_log().unwrap();
            self.replica.apply(self.link, &batch, late, &mut NoProcess, is_effect).unwrap();
            batch.consume(batch.requests.len());
        }
    }
}

fn connect(engine: &mut Engine, kind: ClientKind, port: u16) -> ClientId {
    let addresses = [port, 6379].map(|port| ([127, 0, 0, 1], port).into());
    engine.connect(kind, addresses, Arc::new(NoProcess), START)
}

fn contents(engine: &Engine) -> BTreeMap<(usize, Vec<u8>), (Vec<u8>, Option<Time>)> {
    let dbs = engine.db.keyspace.dbs().iter().enumerate();
    let records = dbs.flat_map(|(index, db)| db.records().map(move |record| (index, record)));
    records
        .map(|(db, r)| ((db, r.key().to_vec()), (r.body().bytes().to_vec(), r.deadline())))
        .collect()
}

fn show(value: &Value) -> String {
    let list = |items: &[Value]| items.iter().map(show).collect::<Vec<_>>().join(", ");
    match value {
        Value::Null => "nil".to_owned(),
        Value::Status(text) | Value::Error(text) | Value::BigNumber(text) => text.clone(),
        Value::Integer(number) => number.to_string(),
        Value::Double(number) => format!("{number:?}"),
        Value::Boolean(truth) => truth.to_string(),
        Value::Bulk(bytes) => format!("\"{}\"", bytes.escape_ascii()),
        Value::Array(items) => format!("[{}]", list(items)),
        Value::Set(items) => format!("~[{}]", list(items)),
        Value::Push(items) => format!(">[{}]", list(items)),
        Value::Map(pairs) => {
            let pairs = pairs.iter().map(|(key, value)| format!("{}: {}", show(key), show(value)));
            format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))
        }
    }
}

/// Stands in for the node.
struct NoProcess;

impl Host for NoProcess {
    fn serve(&mut self, _: HostCommand, _: &mut Context<'_>, _: Args<'_>) -> Outcome {
        Err("ERR there is no process".into())
    }

    fn refuse(&self, _: &Duty, _: Option<Slot>) -> CommandError {
        "READONLY".into()
    }
}

impl Doorbell for NoProcess {
    fn ring(&self) {}
}
