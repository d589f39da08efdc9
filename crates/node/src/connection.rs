//! A client's connection: read a batch, run it, wait for the log to commit, write the replies.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use skerry_engine::{ClientId, ClientKind, Flow};
use skerry_net::process;
use skerry_protocol::Offset;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use crate::commands::{Call, Errand};
use crate::log::Position;
use crate::node::{Node, now};
use crate::replication::{self, ReplicaHello};
use crate::wire::{Event, Wire};

/// How long a client that is being hung up on has to take its last replies.
const FAREWELL: Duration = Duration::from_secs(10);

pub(crate) async fn accept(node: Arc<Node>, listener: TcpListener) {
    loop {
        let (stream, peer) = process::accept(&listener).await;
        tokio::spawn(serve(node.clone(), stream, peer));
    }
}

async fn serve(node: Arc<Node>, stream: TcpStream, peer: SocketAddr) {
    let Ok(local) = stream.local_addr() else { return };
    let wire = Wire::new(stream, node.layout);
    let bell = wire.bell.clone();
    let client = node.lock().await.engine.connect(ClientKind::Normal, [peer, local], bell, now());
    let mut connection = Connection { node, client, wire, hello: ReplicaHello::default() };
    let outcome = connection.serve().await;
    connection.node.lock().await.engine.disconnect(client);
    match outcome {
        Ok(()) => _ = tokio::time::timeout(FAREWELL, hang_up(connection.wire)).await,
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
    wire: Wire,
    hello: ReplicaHello,
}

struct Executed {
    flow: Flow,
    errand: Option<Errand>,
    /// What must be committed before the replies may be sent.
    barrier: Option<Position>,
}

impl Connection {
    /// After `Ok` the remaining replies are to be sent. After an error they must not be.
    async fn serve(&mut self) -> io::Result<()> {
        let mut has_input = false;
        loop {
            let limits = *self.node.request_limits.read();
            let event = self.wire.next(has_input, limits.request as usize).await?;
            match event {
                Event::End => return self.wire.flush().await,
                Event::Bell => {}
                Event::Input => {
                    self.wire.batch.requests.set_limits(*self.node.request_limits.read());
                    if let Err(error) = self.wire.batch.fill() {
                        self.wire.reply.error(error.to_string());
                        return Ok(());
                    }
                    if self.wire.batch.is_empty() {
                        has_input = false;
                        continue;
                    }
                }
            }

            let Executed { flow, errand, barrier } = self.execute().await;
            if let Some(barrier) = barrier {
                // The commands have run, but a successor may not have them. Hanging up is the only
                // answer that neither promises that it does nor invites running them again.
                self.node.log.committed(barrier).await.map_err(io::Error::other)?;
            }
            if flow == Flow::Close {
                return Ok(());
            }
            if let Some(errand) = errand
                && Box::pin(self.run_errand(errand)).await? == Flow::Close
            {
                return Ok(());
            }
            has_input = self.wire.batch.requests.buffered() > 0;
            if has_input {
                tokio::task::yield_now().await;
            }
        }
    }

    #[inline]
    async fn execute(&mut self) -> Executed {
        let Connection { node, client, wire, hello } = self;
        let core = &mut *node.lock().await;
        let mut call = Call { node, server: &mut core.server, hello, errand: None };
        let flow = core.engine.run(*client, &mut wire.batch, &mut wire.reply, now(), &mut call);
        let mut errand = call.errand;
        node.log_effects(core);
        if let Some(Errand::Follow(master)) = errand.take_if(|e| matches!(e, Errand::Follow(_))) {
            node.follow_standalone(core, master);
        }
        let waits_for_replicas = node.identity.is_some() && core.engine.services.duty.is_master();
        Executed { flow, errand, barrier: waits_for_replicas.then_some(core.server.position) }
    }

    async fn run_errand(&mut self, errand: Errand) -> io::Result<Flow> {
        match errand {
            Errand::Follow(_) => unreachable!("it was done while the engine was held"),
            Errand::Wait { replicas, timeout } => self.wait(replicas, timeout).await,
            Errand::Feed(request) => {
                self.wire.flush().await?;
                replication::feed(&self.node, &mut self.wire, &self.hello, request).await;
                Err(io::ErrorKind::ConnectionAborted.into())
            }
        }
    }

    /// `WAIT`.
    async fn wait(&mut self, wanted: usize, timeout: Option<Duration>) -> io::Result<Flow> {
        let Connection { node, wire, .. } = self;
        let target: Offset = {
            let core = &mut *node.lock().await;
            let target = core.server.position.offset;
            if core.engine.services.duty.is_master() && node.log.count_holding(target) < wanted {
                replication::ask_for_acknowledgements(node, core);
            }
            target
        };
        let enough = node.log.held_by(wanted, target);
        let mut enough =
            std::pin::pin!(tokio::time::timeout(timeout.unwrap_or(Duration::MAX), enough));
        let input_limit = node.request_limits.read().request as usize;
        loop {
            tokio::select! {
                biased;
                _ = &mut enough => break,
                event = wire.next(false, input_limit) => if event? != Event::Input {
                    return Ok(Flow::Close);
                },
            }
        }
        wire.reply.count(node.log.count_holding(target));
        Ok(Flow::Continue)
    }
}
