//! The master's end of a link: sends a replica the log, and takes its acknowledgements.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use skerry_net::stream::{Stream, send};
use skerry_protocol::resp::{Args, Requests};
use skerry_protocol::{Address, Member, Offset, ReplicationId};
use skerry_rdb::Flavor;
use tokio::io::{self, AsyncReadExt};
use tokio::time::timeout;

use super::ReplicaHello;
use super::hello::parse;
use super::spool::Spool;
use crate::log::{Acknowledgement, FollowerId, Reign};
use crate::node::Node;
use crate::persistence::Snapshot;
use crate::wire::Wire;

const WRITE_SIZE: u64 = 256 * 1024;
/// How often a replica that waits for its snapshot is sent a sign of life.
const KEEPALIVE: Duration = Duration::from_secs(1);

type ReadHalf<'a> = io::ReadHalf<&'a mut Stream>;
type WriteHalf<'a> = io::WriteHalf<&'a mut Stream>;

/// `PSYNC` or `SYNC`.
#[derive(Debug)]
pub(crate) struct FeedRequest {
    /// The reign in which the request was found acceptable.
    pub(crate) reign: Reign,
    /// The replica's history, and where its log ends.
    pub(crate) resume: Option<(ReplicationId, Offset)>,
    /// `SYNC` gets no status line, and its sender never acknowledges.
    pub(crate) is_psync: bool,
    pub(crate) timeout: Duration,
}

/// Serves a replica until the link ends.
pub(crate) async fn feed(
    node: &Arc<Node>,
    wire: &mut Wire,
    hello: &ReplicaHello,
    request: FeedRequest,
) {
    let Ok(peer) = wire.stream.socket().peer_addr() else { return };
    let address = Address::new(hello.host.clone().unwrap_or(peer.ip().to_string()), hello.port);
    let mut feed = Feed { node, hello, request, address, follower: None };
    let ended = tokio::select! {
        ended = feed.run(&mut wire.stream, &mut wire.batch.requests) => ended,
        () = wire.bell.rung() => Err(anyhow!("it was closed with CLIENT KILL")),
    };
    if let Err(error) = ended {
        tracing::info!("stopped feeding the replica at {}: {error:#}", feed.address);
    }
    feed.follower.inspect(|&follower| node.log.remove_follower(follower));
}

struct Feed<'a> {
    node: &'a Arc<Node>,
    hello: &'a ReplicaHello,
    request: FeedRequest,
    address: Address,
    follower: Option<FollowerId>,
}

impl Feed<'_> {
    async fn run(&mut self, stream: &mut Stream, input: &mut Requests) -> Result<()> {
        let (mut reader, mut writer) = io::split(stream);
        if !self.resume(&mut writer).await? {
            if self.hello.wants_snapshot_only {
                return self.sync_in_full(&mut reader, &mut writer).await;
            }
            let log = &self.node.log;
            self.member().and_then(|member| log.with_in_sync(|it| it.give_up_on(member)));
            let _place = self.keeping_alive(&mut writer, log.take_sync_place()).await?;
            self.sync_in_full(&mut reader, &mut writer).await?;
            if self.hello.takes_end_mark && self.request.is_psync {
                // The replica looks for the mark at the end of what it has read, so nothing may
                // follow until it has found it.
                self.take_acknowledgements(&mut reader, input).await?;
            }
        }
        tokio::try_join!(self.send_log(&mut writer), self.listen(&mut reader, input)).map(drop)
    }

    /// Returns whether the replica can go on from where its log ends.
    async fn resume(&mut self, writer: &mut WriteHalf<'_>) -> Result<bool> {
        let Some((id, end)) = self.request.resume else { return Ok(false) };
        let current = {
            let mut core = self.node.lock().await;
            ensure!(core.server.position.reign == self.request.reign, "this node's role changed");
            let mut log = self.node.log.state();
            // Until it records effects, a node's log says nothing about its data.
            if !(core.engine.db.effects.is_recording()
                && log.can_resume(id, end, self.member().is_some()))
            {
                log.syncs.partial_refused += 1;
                return Ok(false);
            }
            log.syncs.partial += 1;
            core.engine.db.effects.start_replicating();
            self.follower = Some(log.add_follower(self.address.clone(), self.member(), end));
            log.history.id
        };
        tracing::info!("the replica at {} resumes from offset {end}", self.address);
        let id = if self.hello.takes_new_id { format!(" {current}") } else { String::new() };
        self.send(writer, format!("+CONTINUE{id}\r\n").as_bytes()).await.map(|()| true)
    }

    async fn sync_in_full(
        &mut self,
        reader: &mut ReadHalf<'_>,
        writer: &mut WriteHalf<'_>,
    ) -> Result<()> {
        let turn = self.keeping_alive(writer, self.node.files.clone().lock_owned()).await?;
        if self.hello.gives_cue {
            self.send(writer, b"+READY\r\n").await?;
            let cue = timeout(self.request.timeout, reader.read_u8()).await;
            cue.context("it gave no cue for repl-timeout")?.context("it left before its cue")?;
        }
        let (mut spool, id, offset) = {
            let core = &mut *self.node.lock().await;
            ensure!(core.server.position.reign == self.request.reign, "this node's role changed");
            if !self.hello.wants_snapshot_only {
                core.engine.db.effects.start_replicating();
            }
            let flavor =
                if self.hello.takes_valkey_format { Flavor::Valkey } else { Flavor::Redis };
            let (node, folder) = (self.node.clone(), core.server.settings.dir.clone());
            let spool = Spool::begin(&folder, |sink| {
                let slots = self.hello.slots.as_ref().filter(|_| self.hello.wants_snapshot_only);
                let snapshot = Snapshot::begin_of(&node, core, &turn, sink, flavor, slots);
                move || {
                    let _turn = turn;
                    snapshot.write(&node).map(drop)
                }
            });
            let spool = spool.context("cannot spool a snapshot")?;
            let (mut log, offset) = (self.node.log.state(), core.server.position.offset);
            log.syncs.full += 1;
            if !self.hello.wants_snapshot_only {
                self.follower = Some(log.add_follower(self.address.clone(), self.member(), offset));
            }
            (spool, log.history.id, offset)
        };
        tracing::info!("sending the replica at {} a snapshot at offset {offset}", self.address);
        if self.request.is_psync {
            self.send(writer, format!("+FULLRESYNC {id} {offset}\r\n").as_bytes()).await?;
        }

        let (header, end_mark) = if self.hello.takes_end_mark {
            let mark = ReplicationId::random().to_string();
            (format!("$EOF:{mark}\r\n"), mark)
        } else {
            (
                format!("${}\r\n", self.keeping_alive(writer, spool.finished()).await??),
                String::new(),
            )
        };
        self.send(writer, header.as_bytes()).await?;
        while let Some(bytes) = spool.next().await.context("cannot spool the snapshot")? {
            self.send(writer, &bytes).await?;
        }
        self.send(writer, end_mark.as_bytes()).await
    }

    async fn send_log(&self, writer: &mut WriteHalf<'_>) -> Result<()> {
        let (follower, mut bytes) = (self.follower(), Vec::new());
        loop {
            self.node.log.read(follower, &mut bytes, WRITE_SIZE).await?;
            send(writer, &bytes).await?;
        }
    }

    async fn listen(&self, reader: &mut ReadHalf<'_>, input: &mut Requests) -> Result<()> {
        loop {
            self.take_acknowledgements(reader, input).await?;
        }
    }

    /// Waits for at least one acknowledgement.
    async fn take_acknowledgements(
        &self,
        reader: &mut ReadHalf<'_>,
        input: &mut Requests,
    ) -> Result<()> {
        let patience = if self.request.is_psync { self.request.timeout } else { Duration::MAX };
        loop {
            input.parse(usize::MAX)?;
            let is_ack = |word: &[u8]| word.eq_ignore_ascii_case(b"ack");
            let acks = input.iter().filter(|args| args.len() >= 3 && is_ack(&args[1]));
            let read = |args: Args<'_>| {
                let synced = args.get(4).filter(|_| args[3].eq_ignore_ascii_case(b"fack"));
                let synced = synced.and_then(parse).map(Offset);
                Some(Acknowledgement { stored: Offset(parse(&args[2])?), synced })
            };
            let latest = acks.filter_map(read).next_back();
            input.consume(input.len());
            if let Some(latest) = latest {
                self.node.log.acknowledge(self.follower(), latest);
                return Ok(());
            }
            // Any byte is a sign of life: while it loads, Redis sends only empty lines.
            let read = timeout(patience, reader.read_buf(input.buffer())).await;
            ensure!(
                read.context("it was silent for repl-timeout")?? > 0,
                "it closed the connection"
            );
        }
    }

    async fn send(&self, writer: &mut WriteHalf<'_>, bytes: &[u8]) -> Result<()> {
        Ok(timeout(self.request.timeout, send(writer, bytes))
            .await
            .context("it stopped reading")??)
    }

    async fn keeping_alive<T>(
        &self,
        writer: &mut WriteHalf<'_>,
        work: impl Future<Output = T>,
    ) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            match timeout(KEEPALIVE, &mut work).await {
                Ok(result) => return Ok(result),
                Err(_) => self.send(writer, b"\n").await?,
            }
        }
    }

    fn member(&self) -> Option<Member> {
        self.hello.credentials.map(|credentials| credentials.member)
    }

    fn follower(&self) -> FollowerId {
        self.follower.expect("it was added when the sync began")
    }
}
