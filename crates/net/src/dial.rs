//! Connects to another server by name, in bounded time.
//!
//! A name is looked up afresh for every connection, so none clings to an old IP address. The
//! system's look-up cannot be cancelled, so it runs on a thread of its own, where one that is stuck
//! takes nothing from disk writes or from other names, and does not hold up a stop.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use skerry_protocol::Address;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
/// A look-up that has taken this long may have been lost, so another starts beside it.
const LOOKUP_PATIENCE: Duration = Duration::from_millis(500);
/// With this many stuck, callers only wait for one of them.
const LOOKUPS_PER_NAME: usize = 32;
/// The kernel would try again at ever longer intervals, and be slow to find a partition healed.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

static RESOLVER: Resolver =
    Resolver::new(|host| Ok((host, 0).to_socket_addrs()?.map(|found| found.ip()).collect()));

/// A connection with Nagle's algorithm off. It is "refused" only if every IP address refused it.
pub async fn dial(address: &Address) -> io::Result<TcpStream> {
    let ips = match address.host.parse() {
        Ok(ip) => vec![ip],
        Err(_) => RESOLVER.resolve(&address.host).await?,
    };
    let mut failure: Option<io::Error> = None;
    for &ip in &ips {
        let share = CONNECT_TIMEOUT.div_f64(ips.len() as f64);
        let error = match timeout(share, TcpStream::connect((ip, address.port))).await {
            Ok(Ok(stream)) => return stream.set_nodelay(true).map(|()| stream),
            Ok(Err(error)) => error,
            Err(_) => io::Error::new(ErrorKind::TimedOut, "it does not answer"),
        };
        failure = failure.filter(|it| it.kind() != ErrorKind::ConnectionRefused).or(Some(error));
    }
    Err(failure.unwrap_or_else(|| io::Error::other("its name has no IP address")))
}

/// Has the kernel break the connection when the other host acknowledges nothing for a second,
/// rather than retry at ever longer intervals. A process that is merely slow is not affected.
pub fn break_when_cut_off(stream: &TcpStream) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(stream).set_tcp_user_timeout(Some(Duration::from_secs(1)))?;
    #[cfg(not(target_os = "linux"))]
    let _ = stream;
    Ok(())
}

struct Resolver {
    look_up: fn(&str) -> io::Result<Vec<IpAddr>>,
    under_way: Mutex<BTreeMap<String, Lookups>>,
}

/// Those of one name. The first to end answers everyone who is waiting.
struct Lookups {
    count: usize,
    /// When the newest began, unless one has ended since: those that are left may all be lost.
    awaited_since: Option<Instant>,
    answer: watch::Sender<Answer>,
}

type Answer = Result<Vec<IpAddr>, String>;

impl Resolver {
    const fn new(look_up: fn(&str) -> io::Result<Vec<IpAddr>>) -> Resolver {
        Resolver { look_up, under_way: Mutex::new(BTreeMap::new()) }
    }

    async fn resolve(&'static self, host: &str) -> io::Result<Vec<IpAddr>> {
        let mut answer = self.ask(host)?;
        match timeout(LOOKUP_TIMEOUT, answer.changed()).await {
            Ok(_) => answer.borrow().clone().map_err(io::Error::other),
            Err(_) => Err(io::Error::new(ErrorKind::TimedOut, "its name does not resolve in time")),
        }
    }

    fn ask(&'static self, host: &str) -> io::Result<watch::Receiver<Answer>> {
        let mut under_way = self.under_way();
        let lookups = under_way.entry(host.to_owned()).or_insert_with(|| Lookups {
            count: 0,
            awaited_since: None,
            answer: watch::Sender::new(Ok(Vec::new())),
        });
        let is_due = lookups.awaited_since.is_none_or(|since| since.elapsed() >= LOOKUP_PATIENCE);
        if is_due && lookups.count < LOOKUPS_PER_NAME {
            let host = host.to_owned();
            thread::Builder::new().name("lookup".into()).spawn(move || self.answer(&host))?;
            (lookups.count, lookups.awaited_since) = (lookups.count + 1, Some(Instant::now()));
        }
        Ok(lookups.answer.subscribe())
    }

    fn answer(&self, host: &str) {
        let answer = (self.look_up)(host).map_err(|error| error.to_string());
        let mut under_way = self.under_way();
        let lookups = under_way.get_mut(host).expect("a name is kept while it is looked up");
        lookups.answer.send_modify(|last| *last = answer);
        (lookups.count, lookups.awaited_since) = (lookups.count - 1, None);
        if lookups.count == 0 {
            under_way.remove(host);
        }
    }

    fn under_way(&self) -> MutexGuard<'_, BTreeMap<String, Lookups>> {
        self.under_way.lock().expect("nothing panics with the lock")
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU8, Ordering};

    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn a_stuck_name_times_out_on_few_threads_and_holds_up_no_other() {
        static RESOLVER: Resolver = Resolver::new(|host| match host {
            "stuck" => loop {
                thread::park();
            },
            "gone" => Err(io::Error::other("no such name")),
            _ => Ok(vec![[127, 0, 0, 1].into()]),
        });
        for outcome in join_all((0..1000).map(|_| RESOLVER.resolve("stuck"))).await {
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::TimedOut);
        }
        assert!(RESOLVER.under_way()["stuck"].count <= LOOKUPS_PER_NAME);
        assert_eq!(RESOLVER.resolve("gone").await.unwrap_err().to_string(), "no such name");
        assert_eq!(RESOLVER.resolve("other").await.unwrap().len(), 1);
    }

    #[tokio::test]
    async fn neither_a_lost_lookup_nor_an_old_answer_is_held_on_to() {
        static CALLS: AtomicU8 = AtomicU8::new(0);
        static RESOLVER: Resolver = Resolver::new(|_| match CALLS.fetch_add(1, Ordering::SeqCst) {
            0 => loop {
                thread::park();
            },
            call => Ok(vec![[127, 0, 0, call].into()]),
        });
        RESOLVER.resolve("moving").await.unwrap_err();
        assert_eq!(RESOLVER.resolve("moving").await.unwrap(), [IpAddr::from([127, 0, 0, 1])]);
        assert_eq!(RESOLVER.resolve("moving").await.unwrap(), [IpAddr::from([127, 0, 0, 2])]);
    }
}
