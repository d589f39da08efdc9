//! The front's answers to commands about the process and the cluster.

use skerry_access::Chore;
use skerry_engine::{Context, Duty, Host, HostCommand, Outcome};
use skerry_net::cluster::describe;
use skerry_net::info;
use skerry_protocol::command::{ClusterCommand, ServerCommand, reply_help};
use skerry_protocol::resp::Args;
use skerry_protocol::{Address, CommandError, Node, Side, Slot, excerpt};

use crate::proxy::Proxy;

/// The proxy, as one client sees it.
pub(crate) struct Visit<'a> {
    pub(crate) proxy: &'a Proxy,
    pub(crate) side: Side,
}

impl Host for Visit<'_> {
    fn serve(&mut self, command: HostCommand, cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
        match command {
            HostCommand::Server(ServerCommand::Role) => {
                cx.reply.array(3);
                cx.reply.bulk("master");
                cx.reply.count(0);
                cx.reply.array(0);
            }
            HostCommand::Server(command) => {
                info::answer_alike(command, args, cx.reply).ok_or_else(|| for_a_node(args))?;
            }
            HostCommand::Cluster(command) => self.describe_cluster(command, cx, args)?,
        }
        Ok(())
    }

    fn tend_users(&mut self, chore: Chore, cx: &mut Context<'_>) -> Outcome {
        let (settings, access) = (self.proxy.settings.users(), &self.proxy.access);
        match chore {
            Chore::Save => settings.save(access, cx.reply),
            Chore::Load | Chore::Share(_) => unreachable!("that is a job, and not for the front"),
        }
    }

    /// Only in `redirect` mode does the front refuse anything.
    fn refuse(&self, _: &Duty, slot: Option<Slot>) -> CommandError {
        let router = self.proxy.router.borrow();
        if router.is_unsharded {
            return "ERR the proxy is in redirect mode, and its cluster is not sharded".into();
        }
        describe::redirection(&router.topology, self.side, slot.unwrap_or_default())
    }
}

impl Visit<'_> {
    fn describe_cluster(
        &self,
        command: ClusterCommand,
        cx: &mut Context<'_>,
        args: Args<'_>,
    ) -> Outcome {
        use ClusterCommand::*;

        cx.require_sharded()?;
        let (router, me) = (self.proxy.router.borrow(), self.proxy.id);
        let mut topology = router.topology.seen_from(self.side);
        match command {
            Cluster | Help => reply_help(&args[0], cx.reply),
            MyId => cx.reply.bulk(me.to_string()),
            KeySlot => cx.reply.count(Slot::of(&args[2]).index()),
            Info => cx.reply.text(&describe::info(&topology, me)),
            Slots => describe::slots(&topology, cx.reply),
            Shards => describe::shards(&topology, &[], cx.reply),
            // Clients expect to find the server that they have asked. It is a master with no slots.
            Nodes => {
                let local =
                    Address::new(cx.session.local.ip().to_string(), cx.session.local.port());
                let external = self.proxy.settings.external_address.clone();
                let address = external.filter(|_| self.side == Side::Outside).unwrap_or(local);
                let node = Node { incarnation: Default::default(), address, down: false };
                topology.to_mut().nodes.insert(me, node);
                cx.reply.text(&describe::nodes(&topology, me));
            }
            CountKeysInSlot | GetKeysInSlot | SlotStats | Failover => return Err(for_a_node(args)),
        }
        Ok(())
    }
}

pub(crate) fn for_a_node(args: Args<'_>) -> CommandError {
    let name = excerpt(&args[0]).to_lowercase();
    format!("ERR this is a proxy, and '{name}' is about one node: send it to that node").into()
}
