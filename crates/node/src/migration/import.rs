//! The target's end of a migration.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use parking_lot::MutexGuard;
use skerry_engine::{Batch, ClientId};
use skerry_net::stream::{Stream, send};
use skerry_protocol::command::Flags;
use skerry_protocol::resp::{Args, encode_request};
use skerry_protocol::{Attempt, Offset, SlotSet, Tenure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::yield_now;
use tokio::time::timeout;

use super::{CATCH_UP, SCRIPT, SEAL};
use crate::log::Position;
use crate::node::{Core, Node};

/// How much is applied before clients have their turn: a fraction of a millisecond's worth.
const READ_SIZE: u64 = 128 * 1024;
/// How far the import may run ahead of the commit, for which clients then have to wait too. It is
/// a time, since a replica applies a byte of a large hash far more slowly than one of a string.
const LEAD: Duration = Duration::from_millis(2);
const MOST_BYTES_OF_LEAD: u64 = 2 * 1024 * 1024;
/// How long the source may have known of the attempt before this node hears of it.
const NEWS_TIMEOUT: Duration = Duration::from_secs(2);
const FAREWELL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error("the target would exceed its maxmemory")]
struct NoRoom;

/// Serves a source until the link ends. What has arrived stays until the attempt is over.
pub(crate) async fn import(
    node: &Arc<Node>,
    stream: &mut Stream,
    client: ClientId,
    attempt: Attempt,
) {
    let mut import = Import { node, client, attempt, slots: SlotSet::default(), flushes: 0 };
    let Err(error) = import.run(stream).await else { return };
    let code = if error.is::<NoRoom>() { "OOM" } else { "ERR" };
    let farewell = async {
        stream
            .write_all(format!("-{code} {error:#}").replace(['\r', '\n'], " ").as_bytes())
            .await?;
        stream.write_all(b"\r\n").await?;
        // Closing with input unread would reset the link, and the reason could be lost.
        stream.shutdown().await?;
        tokio::io::copy(stream, &mut tokio::io::sink()).await
    };
    let _ = timeout(FAREWELL, farewell).await;
}

/// How much can be applied in [`LEAD`], if `bytes` were in `time`.
fn bytes_of_lead(bytes: usize, time: Duration) -> u64 {
    ((bytes as f64 * LEAD.div_duration_f64(time)) as u64).min(MOST_BYTES_OF_LEAD)
}

struct Import<'a> {
    node: &'a Arc<Node>,
    client: ClientId,
    attempt: Attempt,
    slots: SlotSet,
    /// The keyspace's count of them when the import began.
    flushes: u64,
}

impl<'a> Import<'a> {
    async fn run(&mut self, stream: &mut Stream) -> Result<()> {
        self.begin().await?;
        send(stream, b"+OK\r\n").await?;
        let mut batch = Batch::for_log(self.node.layout);
        loop {
            let (mut input, buffer) = (stream.take(READ_SIZE), batch.requests.buffer());
            buffer.reserve(READ_SIZE as usize);
            tokio::select! {
                read = input.read_buf(buffer) => if read? == 0 { return Ok(()) },
                () = self.node.attempt_over(self.attempt) => return Ok(()),
            }
            batch.fill()?;
            while !batch.is_empty() {
                let last = batch.requests.get(batch.len() - 1);
                let question = Some(last).filter(|it| it[0].eq_ignore_ascii_case(b"ping"));
                let (count, started) =
                    (batch.len() - usize::from(question.is_some()), Instant::now());
                let end = self.apply(&batch, count).await?;
                let lead = bytes_of_lead(batch.requests.received(count).len(), started.elapsed());
                let offset = Offset(end.offset.0.saturating_sub(lead));
                self.node.log.committed(Position { offset, ..end }).await?;
                if let Some(question) = question {
                    self.answer(question).await?;
                    send(stream, b"+OK\r\n").await?;
                }
                batch.consume(batch.len());
                batch.fill()?;
            }
            yield_now().await;
        }
    }

    async fn begin(&mut self) -> Result<()> {
        let mut topology = self.node.topology.subscribe();
        let news =
            timeout(NEWS_TIMEOUT, topology.wait_for(|it| it.running(self.attempt).is_some()));
        drop(news.await.with_context(|| format!("{} is not running", self.attempt))??);

        let core = &mut *self.node.lock().await;
        let (topology, me) = (core.server.topology.clone(), self.node.identity.as_ref());
        let migration = topology.running(self.attempt).context("it is over")?;
        let shard =
            topology.shard(&migration.to).filter(|it| me.is_some_and(|me| me.member == it.master));
        let shard = shard.context("this node is not the target's master")?;
        let is_repeat = core.server.moving.importing.replace(self.attempt) == Some(self.attempt);
        ensure!(!is_repeat, "{} has been begun before", self.attempt);
        (self.slots, self.flushes) = (migration.slots.clone(), core.engine.db.keyspace.flushes());
        let tenure = Tenure { owned: SlotSet::new(&shard.slots), importing: self.slots.clone() };
        let record = core.engine.change_tenure(tenure);
        self.node.append(core, &record);
        Ok(())
    }

    /// The engine, unless the import has been spoiled.
    async fn lock(&self) -> Result<MutexGuard<'a, Core>> {
        let core = self.node.lock().await;
        ensure!(core.server.moving.importing == Some(self.attempt), "it is over");
        ensure!(core.engine.db.keyspace.flushes() == self.flushes, "the target was flushed");
        ensure!(self.node.log.state().fault().is_none(), "the target's disk takes no writes");
        Ok(core)
    }

    /// Applies and logs the first `count` requests, which are all but a question.
    async fn apply(&self, batch: &Batch, count: usize) -> Result<Position> {
        let is_welcome = batch.targets().take(count).all(|(command, slot)| {
            command.is_some_and(|it| it.has(Flags::WRITE))
                && slot.is_some_and(|it| self.slots.contains(it))
        });
        ensure!(is_welcome, "the source sent what is not a write to the slots");
        let (position, outruns_snapshot) = {
            let core = &mut *self.lock().await?;
            // The shard's own keys are not evicted to make room.
            if !core.engine.has_room_for(batch.requests.received(count).len()) {
                ensure!(core.engine.db.keyspace.is_freeing(), NoRoom);
                bail!("the target has yet to free memory");
            }
            core.engine.apply(self.client, batch, |_| false).map_err(|error| anyhow!("{error}"))?;
            self.node.append(core, batch.requests.received(count));
            (core.server.position, core.outruns_snapshot())
        };
        if outruns_snapshot {
            self.node.let_snapshot_catch_up().await;
        }
        Ok(position)
    }

    async fn answer(&self, question: Args<'_>) -> Result<()> {
        match (question.get(1).and_then(|word| str::from_utf8(word).ok()), question.get(2)) {
            (Some(CATCH_UP), None) => Ok(()),
            (Some(SEAL), None) => {
                let end = {
                    let mut core = self.lock().await?;
                    // Clients that the source redirects may come before the news does.
                    core.engine.hold_slots(Some(self.slots.clone()));
                    core.server.moving.holding = Some(self.attempt);
                    core.server.position
                };
                self.node.log.committed(end).await?;
                // Even with `replica-ack async`, since a successor would serve half of a slot.
                let log = &self.node.log;
                let is_held =
                    || log.with_in_sync(|it| it.committed(end.offset)) == Some(end.offset);
                Ok(timeout(NEWS_TIMEOUT, log.progressed(is_held)).await?)
            }
            (Some(SCRIPT), Some(code)) => {
                let mut batch = Batch::for_log(self.node.layout);
                encode_request(batch.requests.buffer(), &[SCRIPT.as_bytes(), b"LOAD", code]);
                batch.fill()?;
                let core = &mut *self.lock().await?;
                if core.engine.apply(self.client, &batch, |_| true).is_ok() {
                    self.node.append(core, batch.requests.received(1));
                }
                Ok(())
            }
            _ => bail!("the source asked something unknown"),
        }
    }
}
