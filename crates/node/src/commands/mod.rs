//! The commands that the engine hands back: those about the process and the cluster.

mod cluster;
mod config;
mod digest;
mod info;
mod persistence;
mod relay;
mod replication;
mod users;
mod wait;

use std::sync::Arc;

use skerry_access::Chore;
use skerry_engine::parse::count;
use skerry_engine::{Context, Duty, Flow, Host, HostCommand, Outcome};
use skerry_net::cluster::describe;
use skerry_net::info::answer_alike;
use skerry_protocol::command::ServerCommand;
use skerry_protocol::resp::Args;
use skerry_protocol::{Address, Attempt, CommandError, Member, Side, Slot};

pub(crate) use digest::Digesting;
pub(crate) use users::Sharing;
pub(crate) use wait::Wanted;

use crate::node::{Node, Server};
use crate::persistence::Done;
use crate::replication::{FeedRequest, ReplicaHello};

/// The node, as one batch of one connection sees it.
pub(crate) struct Call<'a> {
    pub(crate) node: &'a Arc<Node>,
    pub(crate) server: &'a mut Server,
    pub(crate) side: Side,
    pub(crate) hello: &'a mut ReplicaHello,
    pub(crate) errand: Option<Errand>,
}

/// What a command has left for its connection to do once the batch is over.
pub(crate) enum Errand {
    /// Follow this master, or none.
    Follow(Option<Address>),
    /// Begin whatever chore is now due.
    Tend,
    /// Reply `OK` when a chore is done, or else `failure` and the cause.
    Await { done: Done, failure: &'static str },
    /// Reply to `WAIT` or `WAITAOF`.
    Wait { wanted: Wanted, deadline: skerry_store::Time },
    /// Have the sentinels record a change to the users, and reply.
    ShareUsers(Box<Sharing>),
    /// Take in the slots of a migration.
    Import(Attempt),
    /// Become a replication link.
    Feed(FeedRequest),
}

impl Call<'_> {
    /// Where this client reaches the member at `address`.
    fn reach<'a>(&'a self, address: &'a Address) -> &'a Address {
        self.server.topology.address_from(self.side, address)
    }

    /// Who the client has said it is, if that is a member of this node's cluster.
    fn member(&self) -> Option<Member> {
        let credentials = self.hello.credentials?;
        (credentials.cluster == self.server.topology.cluster).then_some(credentials.member)
    }

    /// Ends the batch, so that the errand comes before the connection's next request.
    fn leave(&mut self, cx: &mut Context<'_>, errand: Errand) {
        self.errand = Some(errand);
        cx.session.flow = Flow::Pause;
    }

    fn serve_own(
        &mut self,
        command: ServerCommand,
        cx: &mut Context<'_>,
        args: Args<'_>,
    ) -> Outcome {
        use ServerCommand::*;

        match command {
            Config | ConfigHelp | Module | ModuleHelp | ModuleList | Lolwut | Time => {
                answer_alike(command, args, cx.reply);
            }
            MemoryPurge => {
                tokio::task::spawn_blocking(crate::memory::purge);
                cx.reply.ok();
            }
            ConfigGet => config::get(self, cx, args),
            ConfigSet if users::sets_shared_password(self, args) => {
                users::share_password(self, cx, &args[3])?;
            }
            ConfigSet => persistence::configure(self, cx, args)?,
            ConfigRewrite => config::rewrite(self, cx)?,
            ConfigResetStat => config::reset_stats(self, cx),
            Info => info::report(self, cx, args),
            Shutdown => persistence::shut_down(self, cx, args)?,
            Save => persistence::save(self, cx),
            BgSave => persistence::save_in_background(self, cx, args)?,
            BgRewriteAof => persistence::rewrite(self, cx)?,
            LastSave => cx.reply.integer(self.server.chores.last_save.as_secs() as i64),
            ReplicaOf | SlaveOf => replication::replica_of(self, cx, args)?,
            ReplConf => replication::configure(self, cx, args)?,
            PSync | Sync => replication::sync(self, cx, args)?,
            Digest => digest::run(self, cx, args)?,
            Import => {
                self.member()
                    .ok_or("ERR only a member of this node's cluster may hand slots to it")?;
                let (migration, number) = (count(&args[1])? as u64, count(&args[2])? as u32);
                self.leave(cx, Errand::Import(Attempt { migration, number }));
            }
            Relay => relay::receive(self, cx, args)?,
            Role => replication::role(self, cx),
            Wait => wait::for_replicas(self, cx, args)?,
            WaitAof => wait::for_disks(self, cx, args)?,
        }
        Ok(())
    }
}

impl Host for Call<'_> {
    fn serve(&mut self, command: HostCommand, cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
        match command {
            HostCommand::Server(command) => self.serve_own(command, cx, args),
            HostCommand::Cluster(command) => cluster::run(command, self, cx, args),
        }
    }

    fn tend_users(&mut self, chore: Chore, cx: &mut Context<'_>) -> Outcome {
        users::tend(self, cx, chore)
    }

    fn step_aside(&mut self) {
        crate::busy::step_aside();
    }

    fn refuse(&self, duty: &Duty, slot: Option<Slot>) -> CommandError {
        let Some(slot) = slot.filter(|_| *duty != Duty::Loading) else {
            return CommandError::new(match duty {
                Duty::Idle | Duty::Loading => "LOADING Redis is loading the dataset in memory",
                _ => "READONLY You can't write against a read only replica.",
            });
        };
        let (topology, me) = (&self.server.topology, self.node.identity.as_ref());
        match topology.owner(slot) {
            // This node has restarted, and its successor has yet to be chosen.
            Some(shard) if me.is_some_and(|me| me.member.node == shard.master.node) => {
                "CLUSTERDOWN The cluster is down".into()
            }
            _ => describe::redirection(topology, self.side, slot),
        }
    }
}
