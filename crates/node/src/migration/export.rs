//! The source's end of a migration.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::MutexGuard;
use skerry_engine::{Batch, Exporter};
use skerry_net::cluster::{AttemptOutcome, MigrationChange, Transfer};
use skerry_net::stream::{Stream, send};
use skerry_protocol::command::Flags;
use skerry_protocol::resp::encode_request;
use skerry_protocol::{Migration, Offset, Topology};
use tokio::io::BufReader;
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};

use super::{CATCH_UP, SCRIPT, SEAL};
use crate::log::{FollowerId, Position, Reign};
use crate::node::{Core, Identity, Node};
use crate::persistence::walk_snapshot;
use crate::replication::{Credentials, Spool, read_line};

/// How long the target may take over anything.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long it may take while clients are held back.
const HELD_PATIENCE: Duration = Duration::from_secs(1);
/// The slots are held once a round of catching up is this quick, or after so many rounds.
const QUICK_ROUND: Duration = Duration::from_millis(2);
const MAX_ROUNDS: usize = 50;
const DRAIN_PAUSE: Duration = Duration::from_millis(1);
const READ_SIZE: u64 = 64 * 1024;
/// Each attempt waits this much longer than the last before it begins, up to the longest.
const PAUSE_STEP: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Why the target will never take the slots.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NoRoom(String);

/// Makes one attempt, and tells the sentinels how it went.
pub(super) async fn run(node: Arc<Node>, reign: Reign, migration: Migration) {
    let (me, attempt) = (node.identity.as_ref().expect("it leads a shard"), migration.attempt);
    let mut export = Export { node: &node, me, reign, migration: &migration, follower: None };
    let work = async {
        sleep(LONGEST_PAUSE.min(PAUSE_STEP * attempt.number.saturating_sub(1))).await;
        let outcome = match export.send().await {
            Ok(()) => {
                node.lock().await.server.moving.deciding = Some(attempt);
                AttemptOutcome::Moved
            }
            Err(error) => {
                tracing::warn!("{attempt} has failed: {error:#}");
                // The change of owner was never asked for, so it cannot happen.
                let core = &mut *node.lock().await;
                if core.server.moving.holding.take_if(|it| *it == attempt).is_some() {
                    core.engine.hold_slots(None);
                }
                let end = if error.is::<NoRoom>() {
                    AttemptOutcome::GiveUp
                } else {
                    AttemptOutcome::Retry
                };
                end(format!("{error:#}"))
            }
        };
        while let Err(error) =
            me.sentinels.migrate(MigrationChange::End(attempt, outcome.clone())).await
        {
            tracing::warn!("cannot end {attempt} yet: {error}");
            sleep(PAUSE_STEP).await;
        }
    };
    tokio::select! {
        biased;
        () = node.log.reign_over(reign) => {}
        () = node.attempt_over(attempt) => {}
        () = work => {}
    }
    export.follower.inspect(|&follower| node.log.remove_follower(follower));
    node.log.state().transfer.take_if(|it| it.attempt == attempt);
}

struct Export<'a> {
    node: &'a Arc<Node>,
    me: &'a Identity,
    reign: Reign,
    migration: &'a Migration,
    follower: Option<FollowerId>,
}

struct Link(BufReader<Stream>);

/// The part of the log that has been read, on its way to the target.
struct Tail {
    follower: FollowerId,
    read: Offset,
    batch: Batch,
}

impl<'a> Export<'a> {
    /// After `Ok` the target has committed all that the slots hold, and both sides hold them.
    async fn send(&mut self) -> Result<()> {
        let mut link = self.connect().await?;
        let mut tail = self.send_snapshot(&mut link).await?;
        // Without them the slots would be held for nothing.
        let status = self.me.sentinels.status().await?;
        ensure!(status.sentinels.iter().any(|it| it.leader), "the sentinels have no leader");
        for _ in 0..MAX_ROUNDS {
            let (started, end) = (Instant::now(), self.lock().await?.server.position.offset);
            self.forward(&mut tail, end, &mut link).await?;
            link.ask(&["PING", CATCH_UP]).await?;
            if started.elapsed() < QUICK_ROUND {
                break;
            }
        }

        {
            let mut core = self.lock().await?;
            core.engine.hold_slots(Some(self.migration.slots.clone()));
            core.server.moving.holding = Some(self.migration.attempt);
        }
        let seal = async {
            let end = self.drain().await?;
            self.forward(&mut tail, end.offset, &mut link).await?;
            link.ask(&["PING", SEAL]).await?;
            // This also shows that no earlier master is still reading the slots on a lease.
            Ok(self.node.log.committed(end).await?)
        };
        timeout(HELD_PATIENCE, seal).await.context("the last of it took too long")?
    }

    /// Waits for the transactions that have locked the slots. Returns where the log then ends.
    async fn drain(&self) -> Result<Position> {
        loop {
            {
                let core = self.lock().await?;
                if core.engine.may_hand_over(&self.migration.slots) {
                    return Ok(core.server.position);
                }
            }
            sleep(DRAIN_PAUSE).await;
        }
    }

    /// The engine, unless the attempt is over.
    async fn lock(&self) -> Result<MutexGuard<'a, Core>> {
        let core = self.node.lock().await;
        let is_running = core.server.topology.running(self.migration.attempt).is_some();
        ensure!(is_running && core.server.position.reign == self.reign, "it is over");
        Ok(core)
    }

    async fn connect(&self) -> Result<Link> {
        let Migration { attempt, to, epochs: [epoch, _], .. } = self.migration;
        let target = |topology: &Topology| {
            let master =
                topology.shard(to).map(|shard| shard.master).filter(|&it| topology.is_up(it));
            master.map(|master| (topology.cluster, topology.nodes[&master.node].address.clone()))
        };
        let mut topology = self.node.topology.subscribe();
        let found = target(&*topology.wait_for(|it| target(it).is_some()).await?);
        let (cluster, address) = found.expect("it was awaited");
        let stream = self.node.dialer.dial(&address, PATIENCE).await;
        let stream = stream.with_context(|| format!("cannot reach {address}"))?;

        let mut link = Link(BufReader::new(stream));
        let credentials =
            Credentials { cluster, epoch: *epoch, member: self.me.member }.to_string();
        link.ask(&["REPLCONF", Credentials::OPTION, &credentials]).await?;
        link.ask(&["SKERRY.IMPORT", &attempt.migration.to_string(), &attempt.number.to_string()])
            .await?;
        let programs: Vec<_> = {
            let engine = &self.lock().await?.engine;
            engine.loaded_scripts().map(|(_, text)| text.to_vec()).collect()
        };
        for code in programs {
            link.ask(&[b"PING", SCRIPT.as_bytes(), &code]).await?;
        }
        Ok(link)
    }

    async fn send_snapshot(&mut self, link: &mut Link) -> Result<Tail> {
        let (turn, exported) =
            (self.node.files.clone().lock_owned().await, Arc::new(AtomicU64::new(0)));
        let (mut spool, keys, tail) = {
            let core = &mut *self.lock().await?;
            let (slots, read) = (&self.migration.slots, core.server.position.offset);
            let keys =
                slots.iter().map(|slot| core.engine.db.keyspace[0].slot_len(slot) as u64).sum();
            core.engine.set_exporting(Some(slots.clone()));
            let (node, exported, dir) =
                (self.node.clone(), exported.clone(), core.server.settings.dir.clone());
            let spool = Spool::begin(&dir, |sink| {
                core.engine.db.keyspace.begin_snapshot_of(slots);
                core.server.is_snapshotting = true;
                move || {
                    let (mut exporter, _turn) = (Exporter::new(sink), turn);
                    walk_snapshot(&node, |part| {
                        let count = part
                            .records()
                            .try_fold(0, |n, it| exporter.export(it).map(|()| n + 1))?;
                        exported.fetch_add(count, Ordering::Relaxed);
                        Ok(())
                    })?;
                    exporter.finish()
                }
            });
            let follower = *self.follower.insert(self.node.log.state().add_reader(read));
            let batch = Batch::for_log(self.node.layout);
            (spool.context("cannot spool the slots")?, keys, Tail { follower, read, batch })
        };
        let (attempt, mut bytes_sent) = (self.migration.attempt, 0);
        while let Some(bytes) = spool.next().await.context("cannot spool the slots")? {
            link.send(&bytes).await?;
            bytes_sent += bytes.len() as u64;
            let share = bytes_sent as f64 / spool.written().max(bytes_sent) as f64;
            let keys_sent = (exported.load(Ordering::Relaxed) as f64 * share) as u64;
            self.node.log.state().transfer =
                Some(Transfer { attempt, keys, keys_sent, bytes_sent });
            yield_now().await;
        }
        Ok(tail)
    }

    /// Sends the slots' writes from the log, as far as `end` at least.
    async fn forward(&self, tail: &mut Tail, end: Offset, link: &mut Link) -> Result<()> {
        let (mut bytes, mut out) = (Vec::new(), Vec::new());
        while tail.read < end {
            self.node.log.read(tail.follower, &mut bytes, READ_SIZE).await?;
            tail.read.0 += bytes.len() as u64;
            let batch = &mut tail.batch;
            batch.requests.buffer().extend_from_slice(&bytes);
            batch.fill()?;
            while !batch.is_empty() {
                for (args, (command, slot)) in batch.requests.iter().zip(batch.targets()) {
                    let Some(write) = command.filter(|it| it.has(Flags::WRITE)) else { continue };
                    ensure!(!write.is_flush(), "the source was flushed");
                    if slot.is_some_and(|it| self.migration.slots.contains(it)) {
                        out.extend_from_slice(args.resp());
                    }
                }
                batch.consume(batch.len());
                batch.fill()?;
            }
            link.send(&out).await?;
            out.clear();
            yield_now().await;
        }
        Ok(())
    }
}

impl Link {
    async fn send(&mut self, bytes: &[u8]) -> Result<()> {
        match timeout(PATIENCE, send(&mut self.0, bytes)).await.context("the target has stalled")? {
            Ok(()) => Ok(()),
            // It says why before it hangs up.
            Err(error) => self.answer().await.and(Err(error.into())),
        }
    }

    async fn ask(&mut self, words: &[impl AsRef<[u8]>]) -> Result<()> {
        let mut request = Vec::new();
        encode_request(&mut request, words);
        self.send(&request).await?;
        self.answer().await
    }

    async fn answer(&mut self) -> Result<()> {
        let line = read_line(&mut self.0, PATIENCE).await.context("the target")?;
        match line.split_once(' ') {
            _ if line == "+OK" => Ok(()),
            Some(("-OOM", why)) => Err(NoRoom(why.to_owned()).into()),
            _ => bail!("the target answered {line:?}"),
        }
    }
}
