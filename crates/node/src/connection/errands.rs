//! What a command leaves for its connection to do, once that has let go of the engine.

use std::io;
use std::pin::pin;

use skerry_engine::{Doorbell, Flow};
use skerry_protocol::CommandError;
use skerry_store::Time;

use super::Connection;
use crate::commands::{Errand, Wanted};
use crate::log::Position;
use crate::node::now;
use crate::wire::Event;
use crate::{migration, replication};

enum Awaited<T> {
    Done(T),
    TimeUp,
    /// The client has left, or has been killed.
    Gone,
}

impl Connection {
    pub(super) async fn run_errand(
        &mut self,
        errand: Errand,
        position: Position,
        flow: Flow,
    ) -> io::Result<Flow> {
        match errand {
            Errand::Follow(_) | Errand::Tend => Ok(flow),
            Errand::Wait { wanted, deadline } => self.wait(wanted, position, deadline).await,
            Errand::Await { done, failure } => {
                match self.await_answer(done, Time::NEVER).await? {
                    Awaited::Done(Ok(Ok(()))) => self.wire.reply.ok(),
                    Awaited::Done(Ok(Err(why))) => {
                        self.wire.reply.error(format!("{failure} {why}"))
                    }
                    _ => return Ok(Flow::Close),
                }
                Ok(Flow::Continue)
            }
            Errand::ShareUsers(sharing) => {
                sharing.run(&self.node, &mut self.wire.reply).await;
                // The engine has yet to learn that the wait is over.
                self.wire.bell.ring();
                Ok(Flow::Continue)
            }
            Errand::Import(attempt) => {
                self.wire.flush().await?;
                migration::import(&self.node, &mut self.wire.stream, self.client, attempt).await;
                Err(io::ErrorKind::ConnectionAborted.into())
            }
            Errand::Feed(request) => {
                self.wire.flush().await?;
                replication::feed(&self.node, &mut self.wire, &self.hello, request).await;
                Err(io::ErrorKind::ConnectionAborted.into())
            }
        }
    }

    /// `WAIT` and `WAITAOF`.
    async fn wait(&mut self, wanted: Wanted, target: Position, deadline: Time) -> io::Result<Flow> {
        let (node, offset) = (self.node.clone(), target.offset);
        if !wanted.is_met(&node.log, offset) {
            wanted.hasten(&node, &mut *node.lock().await, offset);
        }
        let is_met = async {
            tokio::select! {
                biased;
                () = node.log.reign_over(target.reign) => false,
                () = node.log.progressed(|| wanted.is_met(&node.log, offset)) => true,
            }
        };
        match self.await_answer(is_met, deadline).await? {
            Awaited::Done(true) | Awaited::TimeUp => {
                wanted.reply(&node.log, offset, &mut self.wire.reply)
            }
            Awaited::Done(false) => {
                self.wire.reply.error(CommandError::ROLE_CHANGED.as_str());
                return Ok(Flow::Close);
            }
            Awaited::Gone => return Ok(Flow::Close),
        }
        Ok(Flow::Continue)
    }

    /// Keeps the client waiting, and sends it its earlier replies meanwhile.
    async fn await_answer<T>(
        &mut self,
        work: impl Future<Output = T>,
        deadline: Time,
    ) -> io::Result<Awaited<T>> {
        let mut work = pin!(work);
        let awaited = loop {
            tokio::select! {
                biased;
                answer = &mut work => break Awaited::Done(answer),
                event = self.stay_blocked(deadline) => {
                    if event? == Event::End || self.is_killed().await {
                        break Awaited::Gone;
                    }
                    if deadline <= now() {
                        break Awaited::TimeUp;
                    }
                }
            }
        };
        // The engine has yet to learn that the wait is over, and may have mail.
        self.wire.bell.ring();
        Ok(awaited)
    }

    async fn is_killed(&mut self) -> bool {
        !self.node.lock().await.engine.services.clients.is_alive(self.client)
    }
}
