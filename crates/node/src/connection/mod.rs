//! A client's connection: read a batch, run it, wait for the log to commit, write the replies.

mod errands;

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use skerry_engine::{ClientId, ClientKind, Flow, Message, Missed, Standing};
use skerry_net::trust::{Arrival, Door};
use skerry_protocol::Side;
use skerry_protocol::command::Flags;
use skerry_protocol::resp::RequestLimits;
use skerry_store::{Layout, Time};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::commands::{Call, Errand};
use crate::libraries::Precedence;
use crate::log::Position;
use crate::node::{Node, now};
use crate::replication::{self, ReplicaHello};
use crate::rules::Lease;
use crate::wire::{Event, Wire};
use crate::{busy, libraries, persistence};

/// How long a client that is being hung up on has to take its last replies.
pub(crate) const FAREWELL: Duration = Duration::from_secs(10);
const NOT_THE_MASTER: &str = "READONLY This node is no longer the master.";

pub(crate) async fn accept(node: Arc<Node>, listener: TcpListener, side: Side, door: Door) {
    loop {
        let visitor = node.seats.accept(&listener).await;
        let (node, door) = (node.clone(), door.clone());
        tokio::spawn(async move {
            let is_protected =
                node.is_protected.load(Ordering::Relaxed) && !node.access.needs_password();
            if let Some((arrival, _seat)) = visitor.enter(&door, is_protected).await {
                serve(node, arrival, side).await;
            }
        });
    }
}

async fn serve(node: Arc<Node>, arrival: Arrival, side: Side) {
    let Arrival { stream, peer, local, is_member, input } = arrival;
    let standing = Standing { login: node.access.welcome(), is_member };
    let (mut wire, mut missed) = (Wire::new(stream, node.layout, standing), None);
    wire.batch.requests.buffer().extend(input);
    let client = match busy::lock(&node, &mut wire, &mut missed).await {
        Ok(mut core) => {
            let client = core.engine.connect(ClientKind::Normal, [peer, local], wire.bell.clone());
            if is_member {
                core.engine.admit_member(client);
            }
            client
        }
        Err(_) => return,
    };
    let mut connection = Connection {
        node,
        client,
        side,
        wire,
        hello: ReplicaHello::default(),
        missed,
        has_met_master: false,
        is_proxy: false,
    };
    let outcome = connection.serve().await;
    {
        let (node, core) = (&connection.node, &mut *connection.node.lock().await);
        core.engine.disconnect(client);
        // A client that the disk has let down must find writes refused when it comes back.
        if outcome.is_err() && node.log.state().fault().is_some() {
            persistence::tend(node, core);
        }
    }
    match outcome {
        Ok(()) => _ = timeout(FAREWELL, hang_up(connection.wire)).await,
        Err(error) if error.kind() == io::ErrorKind::QuotaExceeded => {
            tracing::warn!("closed the client at {peer}: {error}");
        }
        Err(error) => tracing::debug!("lost the client at {peer}: {error}"),
    }
}

/// Closing a socket with unread input resets it, which could cost the client its last replies.
async fn hang_up(mut wire: Wire) -> io::Result<()> {
    wire.flush().await?;
    wire.stream.shutdown().await?;
    let mut stream = { wire }.stream;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop)
}

struct Connection {
    node: Arc<Node>,
    client: ClientId,
    side: Side,
    wire: Wire,
    hello: ReplicaHello,
    /// What the engine has yet to learn of the requests that were answered without it.
    missed: Option<Box<Missed>>,
    /// It has been served by this node as the master of an unsharded group.
    has_met_master: bool,
    is_proxy: bool,
}

struct Executed {
    flow: Flow,
    errand: Option<Errand>,
    /// Where the log ended after the batch.
    position: Position,
    /// Whether the replies must wait until that is committed.
    awaits_commit: bool,
    outruns_snapshot: bool,
    /// What the batch has published for other nodes.
    messages: Vec<Message>,
    /// Ends when the cluster has agreed to the batch's changes to function libraries.
    sharing: Option<JoinHandle<Result<(), skerry_net::cluster::Error>>>,
}

impl Executed {
    fn closing(position: Position) -> Executed {
        let (flow, messages) = (Flow::Close, Vec::new());
        Executed {
            flow,
            errand: None,
            position,
            awaits_commit: false,
            outruns_snapshot: false,
            messages,
            sharing: None,
        }
    }
}

impl Connection {
    /// After `Ok` the remaining replies are to be sent. After an error they must not be.
    async fn serve(&mut self) -> io::Result<()> {
        let (mut has_input, mut flow) = (self.wire.batch.requests.buffered() > 0, Flow::Continue);
        loop {
            let event = match flow {
                Flow::Block(deadline) => Box::pin(self.stay_blocked(deadline)).await?,
                _ => self.wire.wait(has_input, self.input_limit()).await?,
            };
            match event {
                // A blocked client must be forgotten at once, or it could be handed an element.
                Event::End if flow != Flow::Continue => return Ok(()),
                Event::End => return self.wire.flush().await,
                Event::Bell => {}
                Event::Input => {
                    let limits = self.request_limits();
                    self.wire.set_limits(limits);
                    if let Err(error) = self.wire.batch.fill() {
                        self.wire.reply.error(error.to_string());
                        return Ok(());
                    }
                    if self.wire.batch.is_empty() {
                        has_input = false;
                        continue;
                    }
                    self.node.upcoming.announce(&self.wire.batch).await;
                }
            }

            let timed = (event == Event::Input).then(|| self.node.latency.start()).flatten();
            if self.node.log.is_far_ahead() && self.wire.batch.is_about_data() {
                Box::pin(self.let_commit_catch_up()).await?;
            }
            let executed = self.execute(flow).await?;
            flow = executed.flow;
            if !executed.messages.is_empty() {
                Box::pin(relay(&self.node, &executed)).await?;
            }
            if executed.awaits_commit {
                self.commit(executed.position, flow).await?;
            }
            if let Some(sharing) = executed.sharing {
                // As with a commit that fails, the outcome is unknown.
                sharing.await?.map_err(io::Error::other)?;
            }
            self.node.latency.stop(timed);
            if executed.outruns_snapshot {
                Box::pin(self.node.let_snapshot_catch_up()).await;
            }
            if let Some(errand) = executed.errand {
                flow = Box::pin(self.run_errand(errand, executed.position, flow)).await?;
            }
            match flow {
                Flow::Close => return Ok(()),
                Flow::Pause => flow = Flow::Continue,
                Flow::Continue | Flow::Block(_) => {}
            }
            has_input = self.wire.batch.requests.buffered() > 0;
            if has_input {
                tokio::task::yield_now().await;
            }
        }
    }

    /// Waits for the bell, the deadline or the client's departure, while its input piles up.
    async fn stay_blocked(&mut self, deadline: Time) -> io::Result<Event> {
        let (input_limit, mut time_up) = (self.input_limit(), pin!(sleep(time_until(deadline))));
        loop {
            tokio::select! {
                event = self.wire.wait(false, input_limit) => match event? {
                    Event::Input => {}
                    event => return Ok(event),
                },
                () = &mut time_up => return Ok(Event::Bell),
            }
        }
    }

    #[inline]
    async fn execute(&mut self, flow: Flow) -> io::Result<Executed> {
        let Connection { node, client, side, wire, hello, missed, has_met_master, is_proxy } = self;
        // The later requests of a blocked client must not be answered before the one that waits.
        // Nor may a proxy's request be run when what was to say whose it is has been refused.
        let core = &mut *match flow {
            Flow::Block(_) => node.lock().await,
            _ if *is_proxy => node.lock().await,
            _ => busy::lock(node, wire, missed).await?,
        };
        if let Some(missed) = missed.take() {
            core.engine.catch_up(*client, *missed);
        }
        let (services, changes) = (&core.engine.services, core.engine.db.stats.changes);
        let (is_master, before) =
            (services.duty.is_master(), (core.server.position.offset, wire.reply.bytes.len()));
        if *has_met_master && !is_master && !*is_proxy && wire.batch.is_about_data() {
            // Nothing else tells a client of an unsharded group that its reads have gone stale.
            wire.reply.error(NOT_THE_MASTER);
            return Ok(Executed::closing(core.server.position));
        }
        *has_met_master |= is_master && node.identity.is_some() && node.layout == Layout::Whole;
        // Other replies, such as a replica's greeting, must come even while the commit is held up.
        let tells_of_data = is_master
            && core.engine.db.effects.is_recording()
            && (services.clients.has_mail(*client)
                || (wire.batch.is_empty() || wire.batch.is_about_data())
                    && !services
                        .bar
                        .as_ref()
                        .is_some_and(|bar| bar.flags.contains(Flags::READONLY)));
        node.upcoming.prefetch(&core.engine);
        let mut call = Call { node, server: &mut core.server, side: *side, hello, errand: None };
        let flow = core.engine.run(*client, &mut wire.batch, &mut wire.reply, &mut call);
        let mut errand = call.errand;
        *is_proxy = core.engine.services.clients.is_proxy(*client);
        core.engine.services.clients.update_standing(*client, &mut wire.standing);
        node.log_effects(core);
        let has_logged = core.server.position.offset != before.0;
        let awaits_commit = tells_of_data && (has_logged || wire.reply.bytes.len() != before.1);
        let mut position = core.server.position;
        // The commit of a write shows that this was still the master. A read needs a lease.
        if awaits_commit && !has_logged && node.identity.is_some() {
            match node.log.check_lease() {
                Lease::Held => {}
                Lease::Waning => replication::ask_for_leases(node, core),
                Lease::Lapsed => {
                    replication::ask_for_leases(node, core);
                    position = core.server.position;
                }
            }
        }
        wire.declare_buffers();
        core.server.review_memory_if_due(&mut core.engine.services);
        if errand.is_some() {
            if let Some(Errand::Follow(master)) = errand.take_if(|e| matches!(e, Errand::Follow(_)))
            {
                node.follow_standalone(core, master);
                position = core.server.position;
            }
            persistence::tend(node, core);
        }
        let changed = core.engine.take_library_changes();
        Ok(Executed {
            sharing: changed.map(|(changes, is_flush)| {
                let precedence = if is_flush { Precedence::Flush } else { Precedence::Replace };
                libraries::publish(node, core, changes, precedence)
            }),
            flow,
            errand,
            position,
            awaits_commit,
            outruns_snapshot: core.engine.db.stats.changes != changes && core.outruns_snapshot(),
            messages: core.engine.services.outbox.as_mut().map(std::mem::take).unwrap_or_default(),
        })
    }

    /// If this fails the commands have run, but a successor or the disk may not have them. Hanging
    /// up is then the only answer that neither promises that it does nor invites running them
    /// again.
    async fn commit(&mut self, position: Position, flow: Flow) -> io::Result<()> {
        let (input_limit, is_blocked) = (self.input_limit(), matches!(flow, Flow::Block(_)));
        tokio::select! {
            biased;
            committed = self.node.log.committed(position) => committed.map_err(io::Error::other),
            error = self.wire.abandoned(input_limit, is_blocked) => Err(error),
        }
    }

    async fn let_commit_catch_up(&mut self) -> io::Result<()> {
        let (input_limit, log) = (self.input_limit(), &self.node.log);
        tokio::select! {
            () = log.caught_up() => Ok(()),
            error = self.wire.abandoned(input_limit, false) => Err(error),
        }
    }

    /// A proxy has limits of its own, and closing its link would harm all who share it.
    fn request_limits(&self) -> RequestLimits {
        if self.is_proxy { RequestLimits::NONE } else { *self.node.request_limits.read() }
    }

    fn input_limit(&self) -> usize {
        self.request_limits().request as usize
    }
}

/// Hands on what a batch has published once that is committed, even if its client has gone by then.
async fn relay(node: &Node, executed: &Executed) -> io::Result<()> {
    let is_logged = executed.awaits_commit;
    if is_logged {
        node.log.committed(executed.position).await.map_err(io::Error::other)?;
    }
    node.relay.send(&executed.messages, is_logged);
    Ok(())
}

fn time_until(deadline: Time) -> Duration {
    Duration::from_millis(deadline.0.saturating_sub(now().0).max(0) as u64)
}
