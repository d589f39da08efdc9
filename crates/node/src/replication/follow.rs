//! The replica's end of a link: applies the master's log, and acknowledges what it has applied.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use parking_lot::MutexGuard;
use skerry_engine::{Batch, Bell, ClientId, ClientKind, Duty};
use skerry_net::dial::break_when_cut_off;
use skerry_net::stream::send;
use skerry_protocol::resp::encode_request;
use skerry_protocol::{Address, Offset, ReplicationId, SlotSet};
use skerry_store::Layout;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, interval, sleep, timeout};

use super::Credentials;
use super::download::{Download, Framing, download};
use super::record::Record;
use crate::aof::Mark;
use crate::clock::uptime;
use crate::log::{Acknowledgement, Reign};
use crate::node::{Core, Node};
use crate::persistence::{IncomingBase, Turn, load_facts, mark_from_aux};
use crate::rules::Grant;

const ACK_PERIOD: Duration = Duration::from_secs(1);
/// The pause before another attempt doubles between these.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// After a failed full sync, which has cost the master a snapshot.
const PAUSE_AFTER_SYNC: Duration = Duration::from_secs(1);
/// A Valkey master sends hash-field deadlines only to a replica that claims to be this new.
const VALKEY_VERSION: &str = "9.0.0";
/// Room for a reply of the handshake. Longer reads bypass the buffer.
const MAX_LINE: usize = 1024;

#[derive(Clone, Debug)]
pub(crate) struct MasterLink {
    pub(crate) address: Address,
    pub(crate) state: LinkState,
    /// When the master was last heard from, once the link has been up.
    pub(crate) last_heard: Option<Instant>,
    credentials: Option<Credentials>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LinkState {
    Connecting,
    Syncing,
    Up,
}

impl MasterLink {
    pub(super) fn new(address: Address, credentials: Option<Credentials>) -> Self {
        MasterLink { address, state: LinkState::Connecting, last_heard: None, credentials }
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
        let verb = if reached == LinkState::Up { "lost" } else { "cannot follow" };
        let complaint = format!("{verb} the master at {}: {error:#}", link.address);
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
    node: &'a Arc<Node>,
    reign: Reign,
    link: &'a MasterLink,
    client: Option<ClientId>,
}

type Stream = BufReader<skerry_net::stream::Stream>;

impl<'a> Attempt<'a> {
    async fn run(&mut self, bell: Arc<Bell>) -> Result<std::convert::Infallible> {
        self.check_disk()?;
        let patience = self.lock().await?.server.settings.repl_timeout.0;
        let stream = self.node.dialer.dial(&self.link.address, patience).await?;
        let socket = stream.socket();
        if self.link.credentials.is_some() {
            break_when_cut_off(socket)?;
        }
        let addresses = [socket.peer_addr()?, socket.local_addr()?];
        let mut stream = BufReader::with_capacity(MAX_LINE, stream);

        let (handshake, client) = {
            let mut core = self.lock().await?;
            let client = core.engine.connect(ClientKind::Master, addresses, bell);
            (self.handshake(&core), client)
        };
        self.client = Some(client);
        let mut answer = String::new();
        for request in handshake {
            let mut bytes = Vec::new();
            encode_request(&mut bytes, &request);
            send(&mut stream, &bytes).await?;
            answer = read_line(&mut stream, patience).await?;
            // Redis does not know this option of Valkey's.
            let is_optional = request[1] == "version";
            ensure!(
                answer.starts_with('+') || is_optional,
                "it answered {} with {answer:?}",
                request[0]
            );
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

    /// A replica that cannot store the log takes none of it.
    fn check_disk(&self) -> Result<()> {
        let fault = self.node.log.state().fault().cloned();
        fault.map_or(Ok(()), |fault| Err(fault).context("the append-only file takes no writes"))
    }

    fn handshake(&self, core: &Core) -> Vec<Vec<String>> {
        let words = |words: &[&str]| words.iter().map(|&word| word.to_owned()).collect::<Vec<_>>();
        let port = core.server.settings.announced_port().to_string();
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
        let psync = if core.has_history() {
            // PSYNC counts bytes from one.
            let (id, wanted) =
                (self.node.log.state().history.id, core.server.position.offset.next());
            words(&["PSYNC", &id.to_string(), &wanted.to_string()])
        } else {
            words(&["PSYNC", "?", "-1"])
        };
        if self.link.credentials.is_some() {
            return vec![hello, psync];
        }
        let settings = &core.server.settings;
        let auth = settings.masterauth.iter().map(|password| {
            let user = settings.masteruser.iter();
            ["AUTH".to_owned()].iter().chain(user).chain([password]).cloned().collect()
        });
        auth.chain([hello, words(&["REPLCONF", "version", VALKEY_VERSION]), psync]).collect()
    }

    async fn resume(&self, id: ReplicationId) -> Result<()> {
        let mut core = self.lock().await?;
        core.engine.db.effects.start_replicating();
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
        let (empty, copy) = {
            let mut core = self.lock().await?;
            link_of(&mut core).state = LinkState::Syncing;
            let is_stored = self.node.log.state().is_stored();
            let copy = is_stored.then(|| IncomingBase::create(&core.server.settings)).transpose();
            (core.engine.db.keyspace.empty_like(), copy.context("cannot store a snapshot")?)
        };
        let line = read_line(stream, patience).await?;
        let framing =
            Framing::parse(&line).with_context(|| format!("it sent {line:?} for a snapshot"))?;
        let download = download(stream, framing, empty, copy, patience).await?;
        let mark = mark_from_aux(&download.extras.aux, Some((id, offset))).expect("it has a place");
        ensure!(mark.db < download.keyspace.dbs().len(), "it has more databases");

        let keys = download.keyspace.key_count();
        let (node, reign, turn) =
            (self.node.clone(), self.reign, self.node.files.clone().lock_owned().await);
        spawn_blocking(move || take_over(&node, reign, turn, download, &mark)).await??;
        tracing::info!("loaded a snapshot of {keys} keys at offset {offset}");
        Ok(())
    }

    async fn apply_log(
        &self,
        stream: &mut Stream,
        client: ClientId,
        patience: Duration,
    ) -> Result<std::convert::Infallible> {
        {
            let mut core = self.lock().await?;
            let slots = match core.engine.db.keyspace.tenure() {
                Some(tenure) => tenure.owned.clone(),
                None if self.node.layout == Layout::Whole => SlotSet::all(),
                None => SlotSet::default(),
            };
            core.engine.set_duty(Duty::Replica(slots), false);
            let link = link_of(&mut core);
            (link.state, link.last_heard) = (LinkState::Up, Some(Instant::now()));
        }
        let mut batch = Batch::for_log(self.node.layout);
        let (mut ticks, mut last_heard) = (interval(ACK_PERIOD), Instant::now());
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let (log, mut message) = (&self.node.log, Vec::new());
        let mut synced = log.watch_synced();
        loop {
            tokio::select! {
                biased;
                read = stream.read_buf(batch.requests.buffer()) => {
                    ensure!(read? > 0, "it closed the connection");
                    last_heard = Instant::now();
                    batch.fill_from_log()?;
                    while !batch.is_empty() {
                        if self.apply(client, &mut batch, last_heard).await? {
                            self.node.let_snapshot_catch_up().await;
                        }
                        batch.fill_from_log()?;
                    }
                }
                _ = synced.changed() => {}
                _ = ticks.tick() => ensure!(last_heard.elapsed() < patience, "it has fallen silent"),
            }
            if !log.write_out() {
                self.check_disk()?;
            }
            let acknowledgement =
                log.acknowledgement(self.reign).context("this node's role changed")?;
            encode_acknowledgement(&mut message, acknowledgement);
            send(stream, &message).await?;
        }
    }

    /// Applies and consumes a batch. Returns whether that outruns a snapshot.
    async fn apply(&self, client: ClientId, batch: &mut Batch, heard: Instant) -> Result<bool> {
        let (core, log) = (&mut *self.lock().await?, &self.node.log);
        let (mut epoch, mut is_asked) = (None, false);
        let applied = core.engine.apply(client, batch, |record| {
            let record = Record::of(record);
            match record {
                Record::Epoch(opened) => epoch = Some(opened),
                Record::RequestForAcknowledgement => is_asked = true,
                Record::Effect | Record::Release | Record::Filler => {}
            }
            record == Record::Effect
        });
        if let Err(error) = applied {
            // The data now matches no offset of any history, so only a snapshot can mend it.
            log.disown();
            drop(core.server.chores.rewrite.request());
            bail!("cannot apply its log: {error}");
        }
        let count = batch.requests.len();
        let is_released = Record::of(batch.requests.get(count - 1)) == Record::Release;
        core.server.grant = if is_released { Grant::RELEASED } else { Grant::at(uptime()) };
        self.node.append(core, batch.requests.received(count));
        batch.consume(count);
        epoch.inspect(|&epoch| log.state().history.epoch = epoch);
        if is_asked {
            log.hasten_sync(core.server.position.offset);
        }
        link_of(core).last_heard = Some(heard);
        Ok(core.outruns_snapshot())
    }
}

/// Replaces the node's data, on disk and in memory together, with a master's snapshot.
fn take_over(
    node: &Node,
    reign: Reign,
    mut turn: Turn,
    download: Download,
    mark: &Mark,
) -> Result<()> {
    let Download { keyspace, extras, copy } = download;
    let outcome = (|| {
        let core = &mut *node.lock_blocking();
        ensure!(core.server.position.reign == reign, "this node's role changed");
        let is_stored = node.log.state().is_stored();
        let copy = copy.filter(|_| is_stored);
        ensure!(copy.is_some() == is_stored, "appendonly was turned on meanwhile");
        let old_libraries: Vec<_> = core.engine.libraries().map(<[u8]>::to_vec).collect();
        core.engine.replace_libraries(&extras.libraries).context("cannot load its functions")?;
        match copy {
            Some(copy) => copy
                .install(node, &mut turn, mark)
                .inspect_err(|_| _ = core.engine.replace_libraries(&old_libraries))?,
            None => node.log.restart(mark),
        }
        core.engine.db.stats.changes += keyspace.key_count() as u64 + 1;
        core.engine.replace_data(keyspace);
        load_facts(&mut core.engine, &extras.aux).expect("a master's records are well formed");
        core.resume_log_at(mark);
        core.server.grant = Grant::at(uptime());
        core.engine.db.effects.start_replicating();
        Ok(())
    })();
    node.tidy_files(&turn);
    outcome
}

fn encode_acknowledgement(out: &mut Vec<u8>, Acknowledgement { stored, synced }: Acknowledgement) {
    let [mut first, mut second] = [itoa::Buffer::new(); 2];
    let (stored, fack) = (first.format(stored.0), second.format(synced.unwrap_or_default().0));
    let words = ["REPLCONF", "ACK", stored, "FACK", fack];
    out.clear();
    encode_request(out, &words[..if synced.is_some() { 5 } else { 3 }]);
}

/// The next line that is not empty. A master sends empty ones while it prepares a snapshot.
pub(crate) async fn read_line(stream: &mut Stream, patience: Duration) -> Result<String> {
    loop {
        let (mut line, mut bounded) = (String::new(), stream.take(MAX_LINE as u64));
        let read = timeout(patience, bounded.read_line(&mut line));
        ensure!(read.await.context("it does not answer")?? > 0, "it closed the connection");
        if !line.trim_end().is_empty() {
            return Ok(line.trim_end().to_owned());
        }
    }
}
