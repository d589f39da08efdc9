//! The replica's end of a link: applies the master's log, and acknowledges what it has applied.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use parking_lot::MutexGuard;
use skerry_engine::{Batch, ClientId, ClientKind, Duty, SlotSet};
use skerry_protocol::resp::{RequestLimits, encode_request};
use skerry_protocol::{Address, Offset, ReplicationId};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::{Instant, interval, sleep, timeout};

use super::download::{Framing, download};
use super::hello::parse;
use super::spool::STREAM_DB;
use super::{Credentials, record};
use crate::log::Reign;
use crate::node::{Core, Node};
use crate::wire::Bell;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const ACK_PERIOD: Duration = Duration::from_secs(1);
/// The pause before another attempt doubles between these.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// After a failed full sync, which has cost the master a snapshot.
const PAUSE_AFTER_SYNC: Duration = Duration::from_secs(1);
/// Room for a reply of the handshake. Longer reads bypass the buffer.
const MAX_LINE: usize = 1024;

#[derive(Clone, Debug)]
pub(crate) struct MasterLink {
    pub(crate) address: Address,
    pub(crate) state: LinkState,
    /// When the master was last heard from, once the link has been up.
    pub(crate) last_heard: Option<Instant>,
    slots: SlotSet,
    credentials: Option<Credentials>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LinkState {
    Connecting,
    Syncing,
    Up,
}

impl MasterLink {
    pub(super) fn new(address: Address, slots: SlotSet, credentials: Option<Credentials>) -> Self {
        MasterLink { address, state: LinkState::Connecting, last_heard: None, slots, credentials }
    }
}

/// Follows the master, reconnecting as needed, until the reign is over.
pub(super) async fn run(node: Arc<Node>, reign: Reign, link: MasterLink) {
    let (mut pause, mut last_complaint) = (FIRST_PAUSE, String::new());
    loop {
        let mut attempt = Attempt { node: &node, reign, link: &link, client: None };
        let bell = Arc::new(Bell::default());
        let error = tokio::select! {
            Err(error) = attempt.run(bell.clone()) => error,
            () = bell.rung() => anyhow!("the link was closed with CLIENT KILL"),
            () = node.log.reign_over(reign) => anyhow!("this node's role changed"),
        };
        let reached = {
            let mut core = node.lock().await;
            attempt.client.inspect(|&client| core.engine.disconnect(client));
            if core.server.position.reign != reign {
                return;
            }
            std::mem::replace(&mut link_of(&mut core).state, LinkState::Connecting)
        };
        let complaint = format!("cannot follow the master at {}: {error:#}", link.address);
        pause = match reached {
            LinkState::Connecting => LONGEST_PAUSE.min(2 * pause),
            LinkState::Syncing => PAUSE_AFTER_SYNC,
            LinkState::Up => FIRST_PAUSE,
        };
        // A master that has yet to learn of its role refuses at first, which is no news.
        let is_news = reached != LinkState::Connecting || pause == LONGEST_PAUSE;
        if is_news && (reached == LinkState::Up || complaint != last_complaint) {
            tracing::warn!("{complaint}");
            last_complaint = complaint;
        }
        sleep(pause).await;
    }
}

fn link_of(core: &mut Core) -> &mut MasterLink {
    core.server.master.as_mut().expect("a replica has a link throughout its reign")
}

/// One connection to the master.
struct Attempt<'a> {
    node: &'a Node,
    reign: Reign,
    link: &'a MasterLink,
    client: Option<ClientId>,
}

type Stream = BufReader<TcpStream>;

impl<'a> Attempt<'a> {
    async fn run(&mut self, bell: Arc<Bell>) -> Result<std::convert::Infallible> {
        let connect = TcpStream::connect((&*self.link.address.host, self.link.address.port));
        let stream = timeout(CONNECT_TIMEOUT, connect).await.context("it does not answer")??;
        stream.set_nodelay(true)?;
        let addresses = [stream.peer_addr()?, stream.local_addr()?];
        let mut stream = BufReader::with_capacity(MAX_LINE, stream);

        let (handshake, patience, client) = {
            let mut core = self.lock().await?;
            let client = core.engine.connect(ClientKind::Master, addresses, bell);
            (self.handshake(&core), core.server.settings.repl_timeout.0, client)
        };
        self.client = Some(client);
        let mut answer = String::new();
        for request in handshake {
            let mut bytes = Vec::new();
            encode_request(&mut bytes, &request);
            stream.write_all(&bytes).await?;
            answer = read_line(&mut stream, patience).await?;
            ensure!(answer.starts_with('+'), "it answered {} with {answer:?}", request[0]);
        }
        match answer.split(' ').collect::<Vec<_>>()[..] {
            ["+CONTINUE"] => {}
            ["+CONTINUE", id] => self.resume(id.parse()?).await?,
            ["+FULLRESYNC", id, offset] => {
                self.sync_in_full(&mut stream, id.parse()?, Offset(offset.parse()?), patience)
                    .await?;
            }
            _ => bail!("it answered PSYNC with {answer:?}"),
        }
        self.apply_log(&mut stream, client, patience).await
    }

    /// The engine, unless this link's time is over. So nothing is applied, and therefore nothing
    /// acknowledged, after a promotion.
    async fn lock(&self) -> Result<MutexGuard<'a, Core>> {
        let core = self.node.lock().await;
        ensure!(core.server.position.reign == self.reign, "this node's role changed");
        Ok(core)
    }

    fn handshake(&self, core: &Core) -> [Vec<String>; 2] {
        let words = |words: &[&str]| words.iter().map(|&word| word.to_owned()).collect::<Vec<_>>();
        let port = core.server.settings.port.to_string();
        let mut hello =
            words(&["REPLCONF", "listening-port", &port, "capa", "eof", "capa", "psync2"]);
        if let (Some(credentials), Some(me)) = (self.link.credentials, &self.node.identity) {
            let credentials = credentials.to_string();
            hello.extend(words(&[
                "ip-address",
                &me.address.host,
                Credentials::OPTION,
                &credentials,
            ]));
        }
        let psync = if core.engine.db.effects.is_recording() {
            // PSYNC counts bytes from one.
            let (id, wanted) =
                (self.node.log.state().history.id, core.server.position.offset.next());
            words(&["PSYNC", &id.to_string(), &wanted.to_string()])
        } else {
            words(&["PSYNC", "?", "-1"])
        };
        [hello, psync]
    }

    async fn resume(&self, id: ReplicationId) -> Result<()> {
        let core = self.lock().await?;
        let is_new = self.node.log.state().history.id != id;
        if is_new {
            self.node.log.fork(id);
        }
        tracing::info!("resumed from offset {}", core.server.position.offset);
        Ok(())
    }

    /// The old data stays until the new has fully arrived.
    async fn sync_in_full(
        &self,
        stream: &mut Stream,
        id: ReplicationId,
        offset: Offset,
        patience: Duration,
    ) -> Result<()> {
        let empty = {
            let mut core = self.lock().await?;
            link_of(&mut core).state = LinkState::Syncing;
            core.engine.db.keyspace.empty_like()
        };
        let line = read_line(stream, patience).await?;
        let framing =
            Framing::parse(&line).with_context(|| format!("it sent {line:?} for a snapshot"))?;
        let (keyspace, extras) = download(stream, framing, empty, patience).await?;
        let stream_db = extras.aux.get(STREAM_DB).and_then(|db| parse(db));
        ensure!(stream_db.is_none_or(|db| db < keyspace.dbs().len()), "it has more databases");
        let keys = keyspace.key_count();

        let mut core = self.lock().await?;
        core.engine.replace_libraries(&extras.libraries).context("cannot load its functions")?;
        core.engine.replace_data(keyspace);
        core.engine.db.effects.set_selected_db(stream_db);
        core.engine.db.effects.start_replicating();
        self.node.log.restart(id, offset);
        core.server.position.offset = offset;
        tracing::info!("loaded a snapshot of {keys} keys at offset {offset}");
        Ok(())
    }

    async fn apply_log(
        &self,
        stream: &mut Stream,
        client: ClientId,
        patience: Duration,
    ) -> Result<std::convert::Infallible> {
        let mut applied = {
            let mut core = self.lock().await?;
            core.engine.set_duty(Duty::Replica(self.link.slots.clone()), false);
            let link = link_of(&mut core);
            (link.state, link.last_heard) = (LinkState::Up, Some(Instant::now()));
            core.server.position.offset
        };
        let mut batch = Batch::new(self.node.layout);
        // What the master has accepted is not this node's to refuse.
        batch.requests.set_limits(RequestLimits::NONE);
        let (mut ticks, mut last_heard, mut ack) =
            (interval(ACK_PERIOD), Instant::now(), Vec::new());
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                read = stream.read_buf(batch.requests.buffer()) => {
                    ensure!(read? > 0, "it closed the connection");
                    last_heard = Instant::now();
                    batch.fill_from_log()?;
                    while !batch.is_empty() {
                        applied = self.apply(client, &mut batch, last_heard).await?;
                        batch.fill_from_log()?;
                    }
                }
                _ = ticks.tick() => ensure!(last_heard.elapsed() < patience, "it has fallen silent"),
            }
            ack.clear();
            encode_request(&mut ack, &["REPLCONF", "ACK", itoa::Buffer::new().format(applied.0)]);
            stream.write_all(&ack).await?;
        }
    }

    /// Applies and consumes a batch. Returns where the log then ends.
    async fn apply(&self, client: ClientId, batch: &mut Batch, heard: Instant) -> Result<Offset> {
        let core = &mut *self.lock().await?;
        if let Err(error) = core.engine.apply(client, batch, record::is_effect) {
            // The data now matches no offset of any history, so only a snapshot can mend it.
            self.node.log.restart(ReplicationId::random(), core.server.position.offset);
            bail!("cannot apply its log: {error}");
        }
        let count = batch.requests.len();
        self.node.append(core, batch.requests.received(count));
        batch.consume(count);
        link_of(core).last_heard = Some(heard);
        Ok(core.server.position.offset)
    }
}

/// The next line that is not empty. A master sends empty ones while it prepares a snapshot.
async fn read_line(stream: &mut Stream, patience: Duration) -> Result<String> {
    loop {
        let (mut line, mut bounded) = (String::new(), stream.take(MAX_LINE as u64));
        let read = timeout(patience, bounded.read_line(&mut line));
        ensure!(read.await.context("it does not answer")?? > 0, "it closed the connection");
        if !line.trim_end().is_empty() {
            return Ok(line.trim_end().to_owned());
        }
    }
}
