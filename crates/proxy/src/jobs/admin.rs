//! Commands about the nodes themselves: their settings, their files and their replicas.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use skerry_net::settings::{SettingValue, Settings};
use skerry_protocol::command::{Command, CommandId, Flags, Merge, ServerCommand};
use skerry_protocol::excerpt;
use skerry_protocol::resp::{Args, content, elements};
use skerry_store::Time;
use tokio::time::{Instant, timeout};

use super::{Answer, error, is_error};
use crate::ProxySettings;
use crate::client::Client;
use crate::merge::merge;
use crate::router::Peer;
use crate::settings::Mode;

const RETRY_PAUSE: Duration = Duration::from_millis(20);

impl Client {
    pub(super) async fn ask_masters(
        &mut self,
        command: &Command,
        args: Args<'_>,
        how: Merge,
    ) -> Answer {
        let deadline = Instant::now() + self.proxy.settings.shard_timeout.0;
        loop {
            let masters = self.proxy.router.borrow().masters().cloned().collect();
            let (reply, is_complete) = self.ask_each(masters, command, args, how).await?;
            if matches!(command.id, CommandId::Script(_)) && command.may_write() {
                let until = Instant::now() + self.proxy.settings.shard_timeout.0;
                self.proxy.scripts.borrow_mut().doubt_functions(until.into_std());
            }
            // `WAIT` does nothing, so it can be asked again of the master that takes over.
            if is_complete || !command.has(Flags::BLOCKING) || Instant::now() >= deadline {
                return Ok(reply);
            }
            let _ = timeout(RETRY_PAUSE, self.proxy.rerouted.notified()).await;
        }
    }

    pub(super) async fn ask_nodes(
        &mut self,
        command: &Command,
        args: Args<'_>,
        how: Merge,
    ) -> Answer {
        let mut names = args.pairs_from(2).map(|(name, _)| excerpt(name));
        if command.id == CommandId::Server(ServerCommand::ConfigSet)
            && let Some(name) = names.find(|name| ProxySettings::find(name).is_some())
        {
            let why = match name.eq_ignore_ascii_case("requirepass") {
                true => "it is for the whole cluster, so set it by itself",
                false => "it is the proxy's own setting, and is fixed at its start",
            };
            let failure = "ERR CONFIG SET failed (possibly related to argument";
            return Ok(error(format_args!("{failure} '{name}') - {why}")));
        }
        if command.id == CommandId::Server(ServerCommand::ConfigResetStat) {
            self.proxy.front.borrow_mut().services.stats = Default::default();
            self.proxy.access.reset_denials();
        }
        let nodes = {
            let router = self.proxy.router.borrow();
            router.masters().chain(router.bystanders()).cloned().collect()
        };
        Ok(self.ask_each(nodes, command, args, how).await?.0)
    }

    /// Returns the merged reply, and whether every node has given its own.
    async fn ask_each(
        &mut self,
        nodes: Vec<Rc<Peer>>,
        command: &Command,
        args: Args<'_>,
        how: Merge,
    ) -> std::io::Result<(Vec<u8>, bool)> {
        let protocol = self.wire.reply.protocol;
        let asking = join_all(nodes.iter().map(|node| node.ask(args.resp(), protocol)));
        let mut asking = std::pin::pin!(asking);
        let answers = loop {
            self.at_desk(|desk, _| desk.pause());
            tokio::select! {
                biased;
                answers = &mut asking => break answers,
                rung = self.await_bell(Time::NEVER), if command.has(Flags::BLOCKING) => rung?,
            }
            if self.at_desk(|desk, _| desk.resume()) == skerry_engine::Flow::Close {
                return Err(std::io::ErrorKind::ConnectionAborted.into());
            }
        };
        // So that it stops counting as one that waits.
        skerry_engine::Doorbell::ring(&*self.wire.bell);
        let is_deposed = |reply: &Vec<u8>| reply.starts_with(b"-UNBLOCKED");
        let is_complete = answers.iter().all(|it| it.as_ref().is_ok_and(|it| !is_deposed(it)));
        let replies = Vec::from_iter(answers.into_iter().zip(&nodes).map(|(answer, node)| {
            let address = &node.address;
            answer.unwrap_or_else(|why| {
                error(format_args!(
                    "ERR outcome unknown: the node at {address} did not answer ({why}), and the \
                     command may have run on others"
                ))
            })
        }));
        Ok((merge(how, &Vec::from_iter(replies.iter().map(Vec::as_slice)), false), is_complete))
    }

    /// A master's settings, under the proxy's own.
    pub(super) async fn config_get(&mut self, args: Args<'_>) -> Answer {
        let answer = self.exchange(&[self.parcel(None, args)]).await?;
        if is_error(&answer) {
            return Ok(answer);
        }
        let mut words = elements(&answer).filter_map(content).map(String::from_utf8_lossy);
        let pairs = std::iter::from_fn(|| Some((words.next()?.into(), words.next()?.into())));
        let mut found: BTreeMap<String, String> = pairs.collect();
        let is_cluster = self.proxy.settings.mode == Mode::Redirect;
        found.entry("cluster-enabled".into()).and_modify(|it| *it = is_cluster.render());
        if !self.is_unsharded() {
            found.entry("databases".into()).and_modify(|count| *count = "1".into());
        }
        found.extend(self.proxy.settings.matching(args.from(2)));
        if let Some(password) = &*self.proxy.password.borrow() {
            found.entry("requirepass".into()).and_modify(|it| it.clone_from(password));
        }
        let mut reply = self.blank();
        reply.map(found.len());
        found.iter().for_each(|(name, value)| reply.field(name).bulk(value));
        Ok(reply.bytes)
    }
}
