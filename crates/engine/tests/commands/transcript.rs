//! Plays a transcript against an engine, with a replica that follows its log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use skerry_engine::{
    Batch, ClientId, ClientKind, Context, Doorbell, Duty, Engine, Flow, Host, HostCommand, Limits,
    Outcome,
};
use skerry_protocol::SlotSet;
use skerry_protocol::resp::{Args, Reply, ReplyScanner, Requests, Value, encode_request};
use skerry_protocol::{CommandError, Slot};
use skerry_store::{Bin, Keyspace, Kind, Layout, Packing};

/// When every transcript begins, in Unix milliseconds.
const START: u64 = 1_000_000_000;

/// Each line is one of:
///
/// - `COMMAND => reply`: an inline command, and all that its client then receives. Strings are
///   quoted, and statuses and errors are not. A reply that ends in `...` is a prefix.
///   `A && B` sends two commands in one batch.
/// - `name> COMMAND => reply`: the same from another client. With no command, it only receives.
///   The client named `replica` talks to the replica.
/// - `log: A; B`: what the last command added to the log.
/// - `wait 50`: that many milliseconds pass. `sweep`: the master removes the keys that are due, and
///   those that it has no room for.
///
/// At the end, the replica and a reloaded snapshot must hold the same data as the master.
#[track_caller]
pub(crate) fn check(transcript: &str) {
    check_with(|_| {}, transcript);
}

/// The same, with collections that take their large form as early as they can.
#[track_caller]
pub(crate) fn check_unpacked(transcript: &str) {
    let unpacked = Packing {
        hash_entries: 0,
        set_entries: 0,
        set_integers: 0,
        sorted_set_entries: 0,
        list_size: 2,
        stream_node_entries: 2,
        hyperloglog_sparse_bytes: 0,
        ..Packing::default()
    };
    check_with(|engine| engine.db.keyspace.packing = unpacked, transcript);
}

/// Both [`check`] and [`check_unpacked`].
#[track_caller]
pub(crate) fn check_both(transcript: &str) {
    check(transcript);
    check_unpacked(transcript);
}

/// Like [`check`], with engines whose settings `configure` has changed.
#[track_caller]
pub(crate) fn check_with(configure: impl Fn(&mut Engine), transcript: &str) {
    let mut world = World::new(&configure);
    for line in transcript.lines().map(str::trim).filter(|line| !line.is_empty()) {
        if let Some(millis) = line.strip_prefix("wait ") {
            world.now.fetch_add(millis.parse().unwrap(), Ordering::Relaxed);
        } else if line == "sweep" {
            while world.master.expire_some()
                || world.master.free_some()
                || world.master.groom_some()
            {}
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
    // With the clock turned back, what has expired and not been removed is compared too.
    world.now.store(0, Ordering::Relaxed);
    let expected = contents(&mut world.master);
    assert_eq!(contents(&mut world.replica), expected, "the replica differs");
    let mut reloaded = world.reloaded();
    assert_eq!(contents(&mut reloaded), expected, "a reloaded snapshot differs");
    for copy in [&world.replica, &reloaded] {
        assert!(copy.libraries().eq(world.master.libraries()), "a copy's libraries differ");
    }
}

/// Runs `test` on a thread like those on which servers run scripts.
pub(crate) fn with_script_stack(test: impl FnOnce() + Send + 'static) {
    let thread = std::thread::Builder::new().stack_size(skerry_engine::SCRIPT_STACK);
    thread.spawn(test).unwrap().join().unwrap();
}

/// A master on its own, for tests that make up their requests.
pub(crate) struct Lone {
    pub(crate) engine: Engine,
    client: Client,
}

impl Lone {
    pub(crate) fn new() -> Lone {
        let mut engine = engine(Duty::Master(SlotSet::all()), &Arc::new(AtomicU64::new(START)));
        Lone { client: Client::connect(&mut engine, ClientKind::Normal, 1), engine }
    }

    /// The reply to a request that does not block.
    pub(crate) fn ask(&mut self, words: &[impl AsRef<[u8]>]) -> Value {
        let mut request = Vec::new();
        encode_request(&mut request, words);
        self.client.send(&mut self.engine, &request).0.pop().expect("it has not blocked")
    }
}

struct World {
    master: Engine,
    replica: Engine,
    link: ClientId,
    clients: BTreeMap<String, Client>,
    now: Arc<AtomicU64>,
    last_logged: Vec<String>,
}

impl World {
    fn new(configure: &impl Fn(&mut Engine)) -> World {
        let now = Arc::new(AtomicU64::new(START));
        let mut master = engine(Duty::Master(SlotSet::all()), &now);
        let mut replica = engine(Duty::Replica(SlotSet::all()), &now);
        [&mut master, &mut replica].into_iter().for_each(configure);
        master.db.effects.start_replicating();
        let link = Client::connect(&mut replica, ClientKind::Master, 0).id;
        World { master, replica, link, clients: BTreeMap::new(), now, last_logged: Vec::new() }
    }

    fn send(&mut self, name: &str, command: &str) -> String {
        let engine = if name == "replica" { &mut self.replica } else { &mut self.master };
        let port = 1 + self.clients.len() as u16;
        let client = self.clients.entry(name.to_owned());
        let client = client.or_insert_with(|| Client::connect(engine, ClientKind::Normal, port));
        let (replies, flow) =
            client.send(engine, (command.replace(" && ", "\r\n") + "\r\n").as_bytes());
        let state = match flow {
            Flow::Close => Some("(closed)".to_owned()),
            Flow::Block(_) => Some("(blocked)".to_owned()),
            Flow::Continue | Flow::Pause => None,
        };
        self.replicate();
        replies.iter().map(show).chain(state).collect::<Vec<_>>().join(" ")
    }

    fn replicate(&mut self) {
        let (mut batch, mut records) = (Batch::new(Layout::Whole), Requests::default());
        self.master.db.effects.drain(|bytes| {
            batch.requests.buffer().extend_from_slice(bytes);
            records.buffer().extend_from_slice(bytes);
        });
        records.parse(usize::MAX).unwrap();
        let line = |args: Args<'_>| {
            args.from(0).map(|word| word.escape_ascii().to_string()).collect::<Vec<_>>().join(" ")
        };
        self.last_logged = records.iter().map(line).skip_while(|line| line == "SELECT 0").collect();

        // The log arrives much later, which must make no difference to what it does.
        let now = self.now.fetch_add(START, Ordering::Relaxed);
        let is_effect = |args: Args<'_>| !matches!(&args[0], b"MULTI" | b"EXEC");
        while batch.requests.buffered() > 0 {
            batch.fill_from_log().unwrap();
            self.replica.apply(self.link, &batch, is_effect).unwrap();
            batch.consume(batch.len());
        }
        self.now.store(now, Ordering::Relaxed);
    }

    fn reloaded(&mut self) -> Engine {
        let mut file = Vec::new();
        let mut writer =
            skerry_rdb::Writer::new(&mut file, &[], &self.master.db.keyspace, Default::default());
        self.master.libraries().for_each(|code| writer.write_library(code));
        let keyspace = &mut self.master.db.keyspace;
        keyspace.begin_snapshot();
        keyspace.step_snapshot(usize::MAX).parts.iter().for_each(|p| writer.write_part(p).unwrap());
        writer.finish().unwrap();

        let (mut copy, mut engine) =
            (keyspace.empty_like(), engine(Duty::Master(SlotSet::all()), &self.now));
        let extras = skerry_rdb::load(&file[..], &mut copy, Default::default()).unwrap();
        let counted = |it: &Keyspace| it.dbs().iter().any(|db| db.has_field_deadlines());
        assert_eq!(counted(keyspace), counted(&copy), "the count of hashes with deadlines is off");
        engine.replace_libraries(&extras.libraries).unwrap();
        engine.replace_data(copy);
        engine
    }
}

fn engine(duty: Duty, now: &Arc<AtomicU64>) -> Engine {
    let limits = Limits {
        string_len: 1 << 20,
        keyspace_events: Default::default(),
        tracked_keys: usize::MAX,
        transaction_len: 1 << 20,
        slow_from: Some(Duration::from_millis(10)),
        slowlog_len: 128,
        script_memory: 16 << 20,
        busy_after: Duration::from_secs(5),
        memory: Default::default(),
    };
    let (keyspace, now) = (Keyspace::new(Layout::Whole, 16, Bin::default()), now.clone());
    Engine::new(
        keyspace,
        duty,
        limits,
        Box::new(move || Duration::from_millis(now.load(Ordering::Relaxed))),
    )
}

struct Client {
    id: ClientId,
    batch: Batch,
    reply: Reply,
}

impl Client {
    fn connect(engine: &mut Engine, kind: ClientKind, port: u16) -> Client {
        let addresses = [port, 6379].map(|port| ([127, 0, 0, 1], port).into());
        let id = engine.connect(kind, addresses, Arc::new(NoProcess));
        Client { id, batch: Batch::new(Layout::Whole), reply: Reply::default() }
    }

    fn send(&mut self, engine: &mut Engine, input: &[u8]) -> (Vec<Value>, Flow) {
        self.batch.requests.buffer().extend_from_slice(input);
        self.batch.fill().unwrap();
        let flow = engine.run(self.id, &mut self.batch, &mut self.reply, &mut NoProcess);

        let (bytes, mut replies) = (std::mem::take(&mut self.reply.bytes), Vec::new());
        let mut rest = &bytes[..];
        while let Some(len) = ReplyScanner::default().scan(rest).unwrap() {
            replies.push(Value::decode(rest.split_off(..len).unwrap()).unwrap());
        }
        assert!(rest.is_empty(), "{} left an incomplete reply", input.escape_ascii());
        (replies, flow)
    }
}

/// Every key, as clients can read it.
fn contents(engine: &mut Engine) -> BTreeMap<(usize, String), String> {
    let dbs = engine.db.keyspace.dbs().iter().enumerate();
    let keys =
        dbs.flat_map(|(db, keys)| keys.records().map(move |r| (db, r.key().to_vec(), r.kind())));
    let (keys, mut client) =
        (keys.collect::<Vec<_>>(), Client::connect(engine, ClientKind::Normal, 0));
    let mut ask = |words: &[&[u8]]| {
        let mut request = Vec::new();
        encode_request(&mut request, words);
        let reply =
            client.send(engine, &request).0.pop().expect("it is neither blocked nor paused");
        assert!(!matches!(reply, Value::Error(_)), "{reply:?}");
        reply
    };
    let describe = |(db, key, kind): (usize, Vec<u8>, Kind)| {
        ask(&[b"SELECT", db.to_string().as_bytes()]);
        let mut parts = match kind {
            Kind::String => vec![show(&ask(&[b"GET", &key]))],
            Kind::List => vec![show(&ask(&[b"LRANGE", &key, b"0", b"-1"]))],
            Kind::SortedSet => vec![show(&ask(&[b"ZRANGE", &key, b"0", b"-1", b"WITHSCORES"]))],
            Kind::Set => ask(&[b"SMEMBERS", &key]).as_array().unwrap().iter().map(show).collect(),
            Kind::Hash => {
                let fields = ask(&[b"HKEYS", &key]);
                let describe_field = |field: &Value| {
                    let Value::Bulk(name) = field else { panic!("{field:?} is no field") };
                    let deadline = ask(&[b"HPEXPIRETIME", &key, b"FIELDS", b"1", name]);
                    [field, &ask(&[b"HGET", &key, name]), &deadline].map(show).join(" ")
                };
                fields.as_array().unwrap().iter().map(describe_field).collect()
            }
            Kind::Stream => vec![
                show(&ask(&[b"XRANGE", &key, b"-", b"+"])),
                show(&ask(&[b"XINFO", b"GROUPS", &key])),
            ],
            Kind::Bloom => vec![show(&ask(&[b"DUMP", &key]))],
        };
        parts.sort();
        parts.push(show(&ask(&[b"PEXPIRETIME", &key])));
        ((db, key.escape_ascii().to_string()), parts.join(", "))
    };
    keys.into_iter().map(describe).collect()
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
