//! Clients that write down every call and what came of it.

use std::io::Write;
use std::net::TcpStream;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};
use std::thread;
use std::time::Duration;

use redis::Value;

use super::checker::{Call, Request, STRIDE};
use crate::harness::{address, wait_until};

pub(super) const KEYS: [&str; 3] = ["a", "b", "c"];
const SWAP: &str = "local found = redis.call('GET', KEYS[1]) or '0' \
    if found == ARGV[1] then redis.call('SET', KEYS[1], ARGV[2]) end return found";
/// Errors that promise that the command was not run. Any other leaves that unknown.
const REFUSALS: [&str; 4] = ["MOVED", "CLUSTERDOWN", "LOADING", "TRYAGAIN"];
/// When a client gives up on a call.
const TIMEOUT: Duration = Duration::from_millis(300);
/// Keeps the history to a size that is quick to check.
const PAUSE: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct Recorder {
    /// Orders calls and returns as real time does.
    clock: AtomicU64,
    values_used: AtomicI64,
    histories: [Mutex<Vec<Call>>; KEYS.len()],
    writes: AtomicUsize,
    pub(super) is_over: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Habit {
    /// Tries another server after any failure.
    Roaming,
    /// Keeps calling on a server that is silent or gone, and mostly ignores a redirection.
    Clinging,
}

pub(super) enum Outcome {
    Reply(i64),
    Refused,
    Unknown,
}

impl Recorder {
    /// Makes random calls on `servers`, until the recording is over.
    pub(super) fn run_client(&self, servers: &[u16], habit: Habit, mut random: fastrand::Rng) {
        let (mut server, mut connection, mut last_seen) = (servers[0], None, [0; KEYS.len()]);
        while !self.is_over.load(SeqCst) {
            thread::sleep(PAUSE);
            let key = random.usize(..KEYS.len());
            let new = (self.values_used.fetch_add(1, SeqCst) + 1) * STRIDE;
            let request = match random.u8(..10) {
                0..4 => Request::Get,
                4..7 => Request::Incr,
                7..9 => Request::Swap { expected: last_seen[key], new },
                _ => Request::Set(new),
            };
            connection = connection.or_else(|| connect(server, TIMEOUT));
            let outcome = connection.as_mut().map(|stream| self.call(stream, key, request));
            let moves_on = match outcome {
                Some(Outcome::Reply(reply)) => {
                    last_seen[key] = reply;
                    false
                }
                Some(Outcome::Refused) => habit == Habit::Roaming || random.u8(..20) == 0,
                Some(Outcome::Unknown) | None => {
                    connection = None;
                    habit == Habit::Roaming
                }
            };
            if moves_on {
                (server, connection) = (*random.choice(servers).unwrap(), None);
            }
        }
    }

    pub(super) fn call(&self, stream: &mut TcpStream, key: usize, request: Request) -> Outcome {
        let name = KEYS[key];
        let command = match request {
            Request::Get => format!("GET {name}\r\n"),
            Request::Set(new) => format!("SET {name} {new}\r\n"),
            Request::Incr => format!("INCR {name}\r\n"),
            Request::Swap { expected, new } => {
                format!("EVAL \"{SWAP}\" 1 {name} {expected} {new}\r\n")
            }
        };
        let sent = self.clock.fetch_add(1, SeqCst);
        let written = stream.write_all(command.as_bytes()).ok();
        let reply = match written.and_then(|()| redis::Parser::new().parse_value(stream).ok()) {
            Some(Value::ServerError(error)) if REFUSALS.contains(&error.code()) => {
                return Outcome::Refused;
            }
            Some(Value::ServerError(_)) | None => None,
            Some(Value::Nil | Value::Okay) => Some(0),
            Some(number) => Some(redis::from_redis_value(number).unwrap()),
        };
        let call =
            Call { request, sent, reply: reply.map(|it| (self.clock.fetch_add(1, SeqCst), it)) };
        self.histories[key].lock().unwrap().push(call);
        self.writes.fetch_add(usize::from(reply.is_some() && request == Request::Incr), SeqCst);
        reply.map_or(Outcome::Unknown, Outcome::Reply)
    }

    #[track_caller]
    pub(super) fn wait_for_writes(&self) {
        let goal = self.writes.load(SeqCst) + 60;
        wait_until("writes are acknowledged", || self.writes.load(SeqCst) >= goal);
    }

    pub(super) fn into_histories(self) -> [Vec<Call>; KEYS.len()] {
        self.histories.map(|history| history.into_inner().unwrap())
    }
}

pub(super) fn connect(port: u16, timeout: Duration) -> Option<TcpStream> {
    let stream = TcpStream::connect_timeout(&address(port), timeout).ok()?;
    stream.set_read_timeout(Some(timeout)).unwrap();
    Some(stream)
}
