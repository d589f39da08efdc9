//! The timed loop: threads that each keep their connections busy from one readiness queue.
//!
//! A run ends only when every pipeline that was sent has been answered. So the work counted is
//! exactly the work that the servers did, and the connections are clean for the next run.

use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{panic, thread};

use anyhow::{Context, Result, bail, ensure};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::BenchArgs;
use super::connection::{Connection, Flight};
use super::ring::Ring;
use super::tally::Tally;
use super::target::Target;

/// How often a thread looks for a stalled connection, and for the failure of another thread.
const WATCH_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Load {
    workers: Vec<Worker>,
}

/// When to stop sending.
#[derive(Clone, Copy)]
pub(super) enum Until {
    /// Each pipeline of the rings has been sent once.
    AllSent,
    Time(Instant),
}

impl Load {
    pub(super) fn connect(target: &Target, args: &BenchArgs) -> Result<Load> {
        let BenchArgs { connections, threads, timeout, resp3, spin, .. } = *args;
        let masters = target.masters.len();
        ensure!(connections >= masters, "{masters} masters need --connections {masters} or more");
        ensure!(connections >= threads, "{threads} threads need --connections {threads} or more");

        let workers = (0..threads).map(|_| Worker::new(timeout, spin));
        let mut workers = workers.collect::<Result<Vec<_>>>()?;
        for index in 0..connections {
            let master = index % masters;
            let server = &target.masters[master].address;
            let mut session = target.open(server)?;
            // A server with too many clients accepts the connection, and refuses its first command.
            session.require(if resp3 { &["HELLO", "3"] } else { &["PING"] })?;
            let stream = session.into_stream();
            stream.socket().set_nonblocking(true)?;
            let connection = Connection::new(stream, server.clone(), master);
            workers[index * threads / connections].adopt(connection)?;
        }
        Ok(Load { workers })
    }

    /// Sends each master the pipelines of its ring.
    pub(super) fn run(&mut self, rings: &[Ring], until: Until) -> Result<Tally> {
        let run = &Run { rings, until, abandoned: AtomicBool::new(false) };
        thread::scope(|scope| {
            let threads = self.workers.iter_mut().map(|worker| {
                scope.spawn(move || {
                    worker.work(run).inspect_err(|_| run.abandoned.store(true, Ordering::Relaxed))
                })
            });
            let mut total = Tally::new();
            for thread in Vec::from_iter(threads) {
                total.merge(thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic))?);
            }
            Ok(total)
        })
    }
}

/// What the threads of one run share.
struct Run<'a> {
    rings: &'a [Ring],
    until: Until,
    /// Set by a thread that fails, whose error is then the outcome of the run.
    abandoned: AtomicBool,
}

impl<'a> Run<'a> {
    /// Sends the connection's next pipeline, if there is to be one.
    fn launch(&self, connection: &mut Connection, now: Instant) -> Result<Option<Flight<'a>>> {
        let ring = &self.rings[connection.master];
        let pipeline = match self.until {
            Until::AllSent => ring.next_unsent(),
            Until::Time(end) if now < end => ring.next_in_cycle(),
            Until::Time(_) => None,
        };
        let flight = pipeline.map(|pipeline| connection.launch(pipeline)).transpose();
        flight.with_context(|| lost(connection))
    }
}

struct Worker {
    poll: Poll,
    /// A connection's token is its index.
    connections: Vec<Connection>,
    timeout: Duration,
    longest_sleep: Duration,
}

impl Worker {
    fn new(timeout: Duration, spin: bool) -> Result<Worker> {
        let longest_sleep = if spin { Duration::ZERO } else { WATCH_INTERVAL };
        Ok(Worker { poll: Poll::new()?, connections: Vec::new(), timeout, longest_sleep })
    }

    fn adopt(&mut self, connection: Connection) -> Result<()> {
        let (token, both) =
            (Token(self.connections.len()), Interest::READABLE | Interest::WRITABLE);
        let socket = connection.stream.socket().as_raw_fd();
        self.poll.registry().register(&mut SourceFd(&socket), token, both)?;
        self.connections.push(connection);
        Ok(())
    }

    fn work(&mut self, run: &Run<'_>) -> Result<Tally> {
        let mut tally = Tally::new();
        let mut events = Events::with_capacity(self.connections.len());
        let mut watched = Instant::now();
        let flights = self.connections.iter_mut().map(|connection| run.launch(connection, watched));
        let mut flights = flights.collect::<Result<Vec<_>>>()?;
        let mut in_flight = flights.iter().flatten().count();

        while in_flight > 0 {
            match self.poll.poll(&mut events, Some(self.longest_sleep)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                outcome => outcome?,
            }
            let now = Instant::now();
            for Token(index) in events.iter().map(|event| event.token()) {
                let connection = &mut self.connections[index];
                let Some(flight) = &mut flights[index] else { continue };
                if connection.advance(flight, &mut tally).with_context(|| lost(connection))? {
                    flights[index] = run.launch(connection, now)?;
                    in_flight -= usize::from(flights[index].is_none());
                }
            }
            if now - watched >= WATCH_INTERVAL {
                if run.abandoned.load(Ordering::Relaxed) {
                    break;
                }
                self.check_progress(&flights, now)?;
                watched = now;
            }
        }
        Ok(tally)
    }

    fn check_progress(&self, flights: &[Option<Flight<'_>>], now: Instant) -> Result<()> {
        for (connection, flight) in self.connections.iter().zip(flights) {
            if flight.as_ref().is_some_and(|flight| now - flight.last_progress > self.timeout) {
                bail!("{} did not answer within {:?}", connection.server, self.timeout);
            }
        }
        Ok(())
    }
}

fn lost(connection: &Connection) -> String {
    format!("lost a connection to {}", connection.server)
}
