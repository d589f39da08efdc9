//! A proxy on a thread of its own, and nodes whose every reply a test decides.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use skerry_net::settings::Settings;
use skerry_protocol::resp::{Protocol, Reply, ReplyScanner, Requests};
use skerry_protocol::{Address, Member, Node, NodeId, Shard, SlotRange, Topology};
use tokio::sync::watch;

use crate::ProxySettings;
use crate::server::{runtime, start};

const PATIENCE: Duration = Duration::from_secs(30);

/// Keys of the first and of the second of two shards.
pub(super) const LEFT: &str = "b";
pub(super) const RIGHT: &str = "a";

pub(super) struct Rig {
    port: u16,
    topology: watch::Sender<Option<Arc<Topology>>>,
}

impl Rig {
    pub(super) fn start(masters: &[&MockNode], changes: &[(&str, &str)]) -> Rig {
        let mut settings = ProxySettings::default();
        for (name, value) in [("shard-timeout", "30000")].iter().chain(changes) {
            (ProxySettings::find(name).unwrap().set)(&mut settings, value).unwrap();
        }
        let (listener, port) = listen();
        listener.set_nonblocking(true).unwrap();
        let (topology, mut watch) = watch::channel(None);
        thread::spawn(move || {
            runtime().unwrap().block_on(async {
                start(
                    settings,
                    Default::default(),
                    vec![(listener, Default::default())],
                    watch.clone(),
                )
                .unwrap();
                while watch.changed().await.is_ok() {}
            });
        });
        let rig = Rig { port, topology };
        rig.appoint("shard", masters);
        rig
    }

    /// Divides the slots among `masters`, in shards that are all called `name`.
    pub(super) fn appoint(&self, name: &str, masters: &[&MockNode]) {
        let mut topology = Topology::default();
        for (master, slots) in masters.iter().zip(SlotRange::divide(masters.len().max(1))) {
            let member = Member { node: master.id, incarnation: Default::default() };
            let address = Address::new("127.0.0.1", master.port);
            let node = Node { incarnation: member.incarnation, address, down: false };
            topology.nodes.insert(master.id, node);
            topology.shards.push(Shard {
                name: name.to_owned(),
                slots: vec![slots],
                epoch: Default::default(),
                master: member,
                replicas: Default::default(),
                in_sync: [member].into(),
                in_sync_version: Default::default(),
            });
        }
        self.topology.send_replace(Some(Arc::new(topology)));
    }

    pub(super) fn connect(&self) -> Connection {
        let stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Connection { stream, input: Vec::new() }
    }
}

pub(super) struct Connection {
    pub(super) stream: TcpStream,
    input: Vec<u8>,
}

impl Connection {
    /// Sends inline requests, one for each line, in one write.
    pub(super) fn send(&mut self, lines: &str) {
        self.stream.write_all(format!("{lines}\r\n").as_bytes()).unwrap();
    }

    /// The next reply without its last line end, or nothing if the connection has closed.
    pub(super) fn receive(&mut self) -> String {
        let (mut scanner, mut chunk) = (ReplyScanner::default(), [0; 4096]);
        loop {
            if let Some(len) = scanner.scan(&self.input).unwrap() {
                let reply = String::from_utf8(self.input[..len - 2].to_vec()).unwrap();
                self.input.drain(..len);
                return reply;
            }
            match self.stream.read(&mut chunk).unwrap() {
                0 => return String::new(),
                count => self.input.extend_from_slice(&chunk[..count]),
            }
        }
    }

    pub(super) fn call(&mut self, line: &str) -> String {
        self.send(line);
        self.receive()
    }
}

/// What a mock node does with a request.
pub(super) enum Action {
    /// Replies with the request's words, as a status.
    Echo,
    /// Replies with these bytes and a line end.
    Say(String),
    /// Answers nothing more on this connection.
    Freeze,
    HangUp,
}

type Script = dyn Fn(&str, Protocol) -> Action + Send + Sync;

pub(super) struct MockNode {
    id: NodeId,
    port: u16,
    seen: Arc<Mutex<Vec<String>>>,
}

impl MockNode {
    pub(super) fn new(
        script: impl Fn(&str, Protocol) -> Action + Send + Sync + 'static,
    ) -> MockNode {
        let (listener, port) = listen();
        let node = MockNode { id: NodeId::random(), port, seen: Arc::default() };
        let (script, seen) = (Arc::new(script), node.seen.clone());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (script, seen) = (script.clone(), seen.clone());
                thread::spawn(move || serve(stream, &*script, &seen));
            }
        });
        node
    }

    pub(super) fn echoing() -> MockNode {
        MockNode::new(|_, _| Action::Echo)
    }

    /// Every request so far, greetings aside.
    pub(super) fn seen(&self) -> Vec<String> {
        self.seen.lock().unwrap().clone()
    }

    pub(super) fn wait_for_requests(&self, count: usize) {
        let deadline = Instant::now() + PATIENCE;
        while self.seen.lock().unwrap().len() < count {
            assert!(Instant::now() < deadline, "the node saw only {:?}", self.seen());
            thread::sleep(Duration::from_millis(1));
        }
    }
}

fn serve(mut stream: TcpStream, script: &Script, seen: &Mutex<Vec<String>>) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let (mut requests, mut reply) = (Requests::default(), Reply::default());
    let (mut chunk, mut frozen) = ([0; 16 << 10], false);
    loop {
        let count = stream.read(&mut chunk).ok().filter(|&count| count > 0)?;
        requests.buffer().extend_from_slice(&chunk[..count]);
        requests.parse(usize::MAX).unwrap();
        for args in requests.iter() {
            let request = args.from(0).map(String::from_utf8_lossy).collect::<Vec<_>>().join(" ");
            let action = if let Some(version) = request.strip_prefix("HELLO ") {
                reply.protocol = if version == "3" { Protocol::Resp3 } else { Protocol::Resp2 };
                Action::Echo
            } else if request.starts_with("SKERRY.") {
                Action::Echo
            } else {
                seen.lock().unwrap().push(request.clone());
                if frozen { Action::Freeze } else { script(&request, reply.protocol) }
            };
            match action {
                Action::Echo => reply.status(request),
                Action::Say(text) => reply.bytes = (text + "\r\n").into_bytes(),
                Action::Freeze => frozen = true,
                Action::HangUp => return None,
            }
            stream.write_all(&std::mem::take(&mut reply.bytes)).ok()?;
        }
        requests.consume(requests.len());
    }
}

fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

#[track_caller]
pub(super) fn assert_starts(reply: &str, start: &str) {
    assert!(reply.starts_with(start), "expected {start:?}, got {reply:.200?}");
}
