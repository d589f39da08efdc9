//! The commands that the engine hands back: those about the process and the cluster.

mod cluster;
mod config;
mod info;
mod relay;
mod replication;

use std::sync::Arc;

use skerry_engine::parse::keyword;
use skerry_engine::{Context, Duty, Flow, Host, HostCommand, Outcome};
use skerry_protocol::command::{ServerCommand, reply_help};
use skerry_protocol::handshake::SKERRY_VERSION;
use skerry_protocol::resp::Args;
use skerry_protocol::{Address, CommandError, Slot};

use crate::node::{Node, Server, since_unix_epoch};
use crate::replication::{FeedRequest, ReplicaHello};

/// The node, as one batch of one connection sees it.
pub(crate) struct Call<'a> {
    pub(crate) node: &'a Arc<Node>,
    pub(crate) server: &'a mut Server,
    pub(crate) hello: &'a mut ReplicaHello,
    pub(crate) errand: Option<Errand>,
}

/// What a command has left for its connection to do once the batch is over.
#[derive(Debug)]
pub(crate) enum Errand {
    /// Follow this master, or none.
    Follow(Option<Address>),
    /// Reply to `WAIT`.
    Wait { replicas: usize, deadline: skerry_store::Time },
    /// Become a replication link.
    Feed(FeedRequest),
}

impl Call<'_> {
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
            Config | ConfigHelp | Module | ModuleHelp => reply_help(&args[0], cx.reply),
            ModuleList => cx.reply.array(0),
            Lolwut => cx.reply.text(&format!("Skerry ver. {SKERRY_VERSION}\n")),
            ConfigGet => config::get(self, cx, args),
            ConfigSet => config::set(self, cx, args)?,
            ConfigRewrite => config::rewrite(self, cx)?,
            BgRewriteAof | BgSave | LastSave | Save | WaitAof => return Err(CommandError::SYNTAX),
            ConfigResetStat => config::reset_stats(self, cx),
            Info => info::report(self, cx, args),
            Time => {
                let time = since_unix_epoch();
                cx.reply
                    .bulks([time.as_secs(), time.subsec_micros().into()].map(|n| n.to_string()));
            }
            Shutdown => {
                if args
                    .from(1)
                    .any(|mode| !matches!(&*keyword(mode), b"nosave" | b"now" | b"force"))
                {
                    return Err(CommandError::SYNTAX);
                }
                self.node.shutdown.notify_one();
                cx.session.flow = Flow::Close;
            }
            ReplicaOf | SlaveOf => replication::replica_of(self, cx, args)?,
            ReplConf => replication::configure(self, cx, args)?,
            PSync | Sync => replication::sync(self, cx, args)?,
            Relay => relay::receive(self, cx, args)?,
            Role => replication::role(self, cx),
            Wait => replication::wait(self, cx, args)?,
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

    fn step_aside(&mut self) {
        crate::busy::step_aside();
    }

    fn refuse(&self, duty: &Duty, slot: Option<Slot>) -> CommandError {
        let Some(slot) = slot else {
            return CommandError::new(match duty {
                Duty::Idle | Duty::Loading => "LOADING Redis is loading the dataset in memory",
                _ => "READONLY You can't write against a read only replica.",
            });
        };
        let (topology, me) = (&self.server.topology, self.node.identity.as_ref());
        match topology.owner(slot) {
            None => "CLUSTERDOWN Hash slot not served".into(),
            // This node has restarted, and its successor has yet to be chosen.
            Some(shard) if me.is_some_and(|me| me.member.node == shard.master.node) => {
                "CLUSTERDOWN The cluster is down".into()
            }
            Some(shard) => {
                let Address { host, port } = &topology.nodes[&shard.master.node].address;
                format!("MOVED {slot} {host}:{port}").into()
            }
        }
    }
}
