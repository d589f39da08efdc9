//! Commands that wait for a key.
//!
//! The wait is here and not on a node. A node only says that the command would block, and later
//! that a key has changed, and then the command is tried again. So a waiting client has no write in
//! flight whose outcome a failover could leave unknown, and it takes up no connection.

use skerry_engine::{Blocked, Doorbell, Flow};
use skerry_protocol::command::{Command, CommandId, StreamCommand};
use skerry_protocol::resp::{Args, content, replies};
use skerry_protocol::{CommandError, Slot};
use skerry_store::Time;

use super::across::Errand;
use super::{Answer, error, is_this_error};
use crate::client::Client;
use crate::job::Job;
use crate::round::Failure;
use crate::waits::{Place, Wish};

impl Client {
    /// Any other request that it is given gets its reply at the first try.
    pub(super) async fn block(
        &mut self,
        job: Job,
        command: &'static Command,
        args: Args<'_>,
    ) -> Answer {
        let started = self.proxy.front.borrow().services.now();
        let reply = self.try_once(job, args, &[]).await?;
        let Some(blocked) = Blocked::read(&reply) else { return Ok(reply) };
        let after = |wait: std::time::Duration| started.0.saturating_add(wait.as_millis() as i64);
        let deadline = blocked.timeout.map_or(Time::NEVER, |wait| Time(after(wait)));
        let (keys, wish) = (blocked.keys.clone(), self.wish(command, &blocked));
        let place = Place::take(self.proxy.clone(), keys, wish, self.wire.bell.clone());
        loop {
            // From here on no change is missed: the node tracks the keys before it looks at them.
            self.overdue = false;
            let reply = self.try_once(job, blocked.request.args(), &blocked.keys).await?;
            let is_unavailable = reply == error(Failure::TimedOut);
            if !is_unavailable && !self.is_in_vain(&reply, &blocked).await? {
                return Ok(reply);
            }

            let manner = self.manner;
            self.at_desk(|desk, _| desk.block(&blocked.request, deadline, manner));
            if is_unavailable {
                place.signal();
            }
            if !self.await_signal(&place, deadline).await? {
                // A client that has been killed learns it at its next visit to the front.
                self.wire.bell.ring();
                return Ok(Vec::new());
            }
            if let Err(refusal) = self.at_desk(|desk, _| desk.authorize_blocked(command, args)) {
                return Ok(error(refusal));
            }
        }
    }

    async fn try_once(&mut self, job: Job, args: Args<'_>, awaited: &[Vec<u8>]) -> Answer {
        let Job::Block(slot) = job else {
            return self.across(Errand::Request(args, awaited)).await;
        };
        let mut parcel = self.parcel(slot, args);
        parcel.tracked.extend_from_slice(awaited);
        self.exchange(&[parcel]).await
    }

    /// Returns `false` if the front has ended the wait: with a reply, or by killing the client.
    async fn await_signal(&mut self, place: &Place, deadline: Time) -> std::io::Result<bool> {
        loop {
            self.await_bell(deadline).await?;
            let verdict = self.at_desk(|desk, _| match desk.resume() {
                Flow::Block(_) => place.take_signal().then(|| desk.unblock()).map(|()| true),
                _ => Some(false),
            });
            if let Some(is_signalled) = verdict {
                return Ok(is_signalled);
            }
        }
    }

    /// Whether a try has found nothing to end the wait. A key that has become another kind of value
    /// is an error only when the command has some other reason to run.
    async fn is_in_vain(&mut self, reply: &[u8], blocked: &Blocked) -> std::io::Result<bool> {
        if blocked.minds_removal || !is_this_error(reply, &CommandError::WRONG_TYPE) {
            return Ok(reply.starts_with(b"|"));
        }
        let ask = |key: &Vec<u8>| self.parcel_of(Some(Slot::of(key)), &[&b"TYPE"[..], key]);
        let kinds = self.exchange(&Vec::from_iter(blocked.keys.iter().map(ask))).await?;
        Ok(replies(&kinds).all(|kind| content(kind) != Some(&blocked.kind)))
    }

    fn wish(&self, command: &Command, blocked: &Blocked) -> Wish {
        let mut words = blocked.request.args().from(1);
        match command.id {
            CommandId::Stream(StreamCommand::ReadGroup) => {
                words.find(|word| word.eq_ignore_ascii_case(b"group"));
                Wish::Delivery(self.sender.db, words.next().unwrap_or_default().to_vec())
            }
            CommandId::Stream(_) => Wish::Own(self.id.number),
            _ => Wish::Element(self.sender.db, blocked.kind.clone()),
        }
    }
}
