//! The requests that are more than one command to one shard. Each is done alone, between rounds.

mod across;
mod admin;
mod blocking;
mod fan_out;
mod info;
mod transaction;
mod users;

use std::io;

use skerry_protocol::CommandError;
use skerry_protocol::command::Command;
use skerry_protocol::resp::{Args, Reply};
use tokio::time::timeout;
pub(crate) use transaction::Watch;

use crate::client::Client;
use crate::courier::Way;
use crate::host::for_a_node;
use crate::job::Job;
use crate::merge::{error, is_error};
use crate::round::Failure;
use crate::settings::ReadFrom;

/// A reply, or the end of the client's connection.
type Answer = io::Result<Vec<u8>>;

const OK: &[u8] = b"+OK\r\n";

impl Client {
    pub(crate) async fn perform(
        &mut self,
        mut job: Job,
        command: &'static Command,
        args: Args<'_>,
    ) -> Answer {
        if !matches!(
            job,
            Job::Local
                | Job::EditUsers
                | Job::ForOneNode
                | Job::Info
                | Job::Exec
                | Job::ReadFrom { .. }
        ) {
            if !self.await_shards().await {
                return Ok(error(self.proxy.meters.count(Failure::TimedOut)));
            }
            job = Job::of(command, args, self.is_unsharded(), &self.proxy.scripts.borrow());
        }
        match job {
            Job::ForOneNode => Ok(error(for_a_node(args))),
            Job::Local => Ok(self.answer_at_front(args)),
            Job::Forward(slot) => self.exchange(&[self.parcel(slot, args)]).await,
            Job::Block(_) | Job::Across => self.block(job, command, args).await,
            Job::Keyspace(merge) => self.ask_about_every_key(command, args, merge).await,
            Job::Scan => self.scan(args).await,
            Job::Code(merge) => self.share_code(command, args, merge).await,
            Job::Masters(merge) => self.ask_masters(command, args, merge).await,
            Job::Nodes(merge) => self.ask_nodes(command, args, merge).await,
            Job::Select => self.select(args).await,
            Job::ReadFrom { replicas } => {
                self.read_from = if replicas { ReadFrom::Replica } else { ReadFrom::Master };
                Ok(OK.to_vec())
            }
            Job::Watch => self.watch(args).await,
            Job::Exec => Box::pin(self.exec()).await,
            Job::EditUsers => Ok(self.edit_users(command, args).await),
            Job::Info => self.info(args).await,
            Job::ConfigGet => self.config_get(args).await,
        }
    }

    /// Waits until every master has heard of changes in what the clients listen to, so that a
    /// subscription is in force by the time that it is confirmed.
    pub(crate) async fn confirm_interests(&mut self) -> io::Result<()> {
        if self.proxy.pass_on_interests() {
            let parcels = self.for_each_live_shard(&["ECHO", ""]);
            self.exchange_by(Way::Messages, &parcels).await?;
        }
        Ok(())
    }

    /// Until there are shards, nobody knows whether slots matter.
    async fn await_shards(&mut self) -> bool {
        let proxy = &self.proxy;
        let formed = async {
            while !proxy.router.borrow().has_shards() {
                proxy.rerouted.notified().await;
            }
        };
        let patience = proxy.settings.shard_timeout.0 * u32::from(!self.overdue);
        let is_formed = timeout(patience, formed).await.is_ok();
        self.overdue |= !is_formed;
        is_formed
    }

    fn is_unsharded(&self) -> bool {
        self.proxy.router.borrow().is_unsharded
    }

    fn answer_at_front(&mut self, args: Args<'_>) -> Vec<u8> {
        self.at_desk(|desk, _| {
            let start = desk.reply().bytes.len();
            desk.answer_queued(args);
            desk.reply().bytes.split_off(start)
        })
    }

    /// Only a node knows how many databases it has.
    async fn select(&mut self, args: Args<'_>) -> Answer {
        if !self.is_unsharded() {
            return Ok(self.answer_at_front(args));
        }
        let reply = self.exchange(&[self.parcel(None, args)]).await?;
        self.heed_select(args, &reply);
        Ok(reply)
    }

    fn heed_select(&mut self, args: Args<'_>, reply: &[u8]) {
        if let (OK, Ok(db)) = (reply, skerry_engine::parse::count(&args[1])) {
            self.sender.db = db;
            self.at_desk(|desk, _| desk.select(db));
        }
    }

    /// An empty reply in the client's protocol.
    fn blank(&self) -> Reply {
        Reply::new(self.wire.reply.protocol)
    }
}

fn is_this_error(reply: &[u8], error: &CommandError) -> bool {
    reply.get(1..).is_some_and(|text| text.starts_with(error.as_str().as_bytes()))
}
