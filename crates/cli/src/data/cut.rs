//! Has every master begin a snapshot, so that no transaction is in some and not in others.
//!
//! A master may have to wait long for its turn at a snapshot, so all get that first. Then all the
//! slots are locked, as for a read across shards, for just as long as the snapshots take to begin.
//! Turns and locks are taken in order of shard name, as a proxy takes its locks, so nothing
//! deadlocks. Both end with their connections.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use skerry_engine::across::{Claim, Envelope, LEASE, Mode, Order, Patience, Response, TxId};
use skerry_protocol::Version;
use skerry_protocol::resp::Protocol;

use super::retries::Unsettled;
use super::target::{Cluster, Master};
use crate::link::{Link, Refusal};

/// How long the first attempt may hold writes back. Each that fails doubles it, up to the longest,
/// which is short enough that a lock needs no renewing.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = LEASE.saturating_sub(Duration::from_millis(500));
/// After a pause that was in vain, writes get this many times as long to themselves.
const RESPITE: u32 = 4;
/// How often a master is asked whether it has granted a lock.
const POLL_PERIOD: Duration = Duration::from_millis(1);

pub(super) struct Cutter<'a> {
    cluster: &'a Cluster,
    pause: Duration,
}

/// A master whose snapshot has begun.
pub(super) struct Source {
    pub(super) master: Master,
    pub(super) link: Link,
    /// The line that has announced the snapshot.
    pub(super) header: String,
}

impl Cutter<'_> {
    pub(super) fn new(cluster: &Cluster) -> Cutter<'_> {
        Cutter { cluster, pause: FIRST_PAUSE }
    }

    /// Makes one attempt. Between them, the snapshots have every slot once.
    pub(super) fn cut(&mut self) -> Result<Vec<Source>> {
        let mut masters = self.cluster.masters()?;
        masters.retain(|master| !master.slots.is_empty());
        masters.sort_by(|one, other| one.shard.cmp(&other.shard));
        let turns = masters.iter().map(|it| take_turn(it).with_context(|| it.to_string()));
        let turns = turns.collect::<Result<Vec<_>>>()?;
        if !self.cluster.is_sharded {
            return begin(&masters, turns, Instant::now() + super::PATIENCE);
        }

        let locks = masters.iter().map(|it| Lock::connect(it).with_context(|| it.to_string()));
        let (mut locks, start) = (locks.collect::<Result<Vec<_>>>()?, Instant::now());
        let deadline = start + self.pause;
        let begun = on_each(&mut locks, |lock| lock.acquire(deadline))
            .and_then(|()| begin(&masters, turns, deadline));
        if begun.is_ok() {
            on_each(&mut locks, Lock::release)?;
            on_each(&mut locks, Lock::require_to_have_lasted)?;
        } else {
            drop(locks);
            thread::sleep(RESPITE * start.elapsed());
            self.pause = LONGEST_PAUSE.min(2 * self.pause);
        }
        begun
    }
}

/// Returns a link on which the master needs only a cue to begin. Naming the slots leaves out the
/// keys of any that are on their way in or out.
fn take_turn(master: &Master) -> Result<Link> {
    let (mut link, slots) = (master.connect()?, master.slots.to_string());
    link.call(&["REPLCONF", "capa", "eof", "rdb-only", "1"])?;
    link.call(&["REPLCONF", "skerry-slots", &slots, "skerry-cue", "1"])?;
    link.send(&["SYNC"])?;
    let line = link.line()?;
    ensure!(line == "+READY", "it sent {line:?} when asked for a snapshot");
    Ok(link)
}

fn begin(masters: &[Master], mut turns: Vec<Link>, deadline: Instant) -> Result<Vec<Source>> {
    for (master, link) in masters.iter().zip(&mut turns) {
        link.send_bytes(b"\n").with_context(|| master.to_string())?;
    }
    let source = |(master, mut link): (&Master, Link)| {
        let header = link.until(deadline, Link::line);
        let header = header.with_context(|| format!("{master} has not begun its snapshot"))?;
        Ok(Source { master: master.clone(), link, header })
    };
    masters.iter().zip(turns).map(source).collect()
}

fn on_each<'a>(locks: &mut [Lock<'a>], step: impl Fn(&mut Lock<'a>) -> Result<()>) -> Result<()> {
    locks.iter_mut().try_for_each(|lock| {
        step(lock).with_context(|| format!("cannot hold back the writes to {}", lock.master))
    })
}

/// Holds back the writes to all of a master's slots.
struct Lock<'a> {
    master: &'a Master,
    link: Link,
    request: Vec<u8>,
    release: Vec<u8>,
}

impl Lock<'_> {
    fn connect(master: &Master) -> Result<Lock<'_>> {
        let id = TxId(fastrand::u128(..));
        let envelope = Envelope { id, shard: &master.shard, protocol: Protocol::Resp2 };
        let claim = Claim::new(Mode::Read, master.slots.iter());
        let request = Order::Lock { claim, patience: Patience::Wait, needs: &[], limit: 0 };
        let release = Order::Commit { work: &[], version: Version(0), participants: Vec::new() };
        let [request, release] = [request, release].map(|order| order.request(envelope));
        Ok(Lock { master, link: master.connect()?, request, release })
    }

    fn acquire(&mut self, deadline: Instant) -> Result<()> {
        loop {
            self.link.send_bytes(&self.request)?;
            if self.link.until(deadline, is_carried_out)? {
                return Ok(());
            }
            thread::sleep(POLL_PERIOD);
            ensure!(Instant::now() < deadline, Unsettled("a transaction keeps its slots locked"));
        }
    }

    fn release(&mut self) -> Result<()> {
        self.link.send_bytes(&self.release)
    }

    /// As with any read, the reply also shows that all that the snapshot holds is committed.
    fn require_to_have_lasted(&mut self) -> Result<()> {
        is_carried_out(&mut self.link).map(drop)
    }
}

/// Reads the answer to an order. One that has not been carried out is waiting for its lock.
fn is_carried_out(link: &mut Link) -> Result<bool> {
    let reply = link.receive_bytes()?;
    match Response::read(reply) {
        Response::Replies(_) => Ok(true),
        Response::Queued => Ok(false),
        Response::Refused => bail!(Unsettled("its slots or its master are changing")),
        _ => bail!(Refusal(String::from_utf8_lossy(&reply[1..]).trim_end().to_owned())),
    }
}
