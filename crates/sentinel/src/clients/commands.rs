//! Runs one client's requests, and hands it the events that it has subscribed to.

use std::net::SocketAddr;
use std::time::Instant;
use std::{fmt, io};

use skerry_access::Login;
use skerry_net::info::Info;
use skerry_protocol::command::{
    ClientCommand, Command, CommandId, ConnectionCommand, PubSubCommand, ServerCommand, Unresolved,
    all_on_sentinel, reply_command_among, reply_help, resolve_on_sentinel,
};
use skerry_protocol::handshake::{self, ClientNames, Greeting};
use skerry_protocol::resp::{Args, Protocol, Reply};
use skerry_protocol::{CommandError, Side};

use super::subscriptions::{Subscriptions, Topic};
use super::{Server, info, queries};
use crate::notices;

pub(super) struct Session<'a> {
    pub reply: Reply,
    pub is_closing: bool,
    /// It has proved that it has the cluster's secret.
    pub is_member: bool,
    pub server: &'a Server,
    side: Side,
    pub profile: Profile,
    pub subscriptions: Subscriptions,
    /// The number of the last event that it has been offered. The history is its queue.
    seen: u64,
}

/// Displays as a line of `CLIENT LIST`.
#[derive(Clone)]
pub(super) struct Profile {
    id: u64,
    peer: SocketAddr,
    pub opened: Instant,
    pub login: Login,
    names: ClientNames,
    protocol: Protocol,
    subscriptions: [usize; 2],
}

impl<'a> Session<'a> {
    pub(super) fn new(server: &'a Server, profile: Profile, side: Side, is_member: bool) -> Self {
        let (reply, subscriptions) = Default::default();
        Session {
            reply,
            is_closing: false,
            is_member,
            server,
            side,
            profile,
            subscriptions,
            seen: 0,
        }
    }

    pub(super) fn is_subscribed(&self) -> bool {
        self.subscriptions.total() > 0
    }

    /// Fails if the history has moved on without it: reconnecting makes a client ask afresh.
    pub(super) fn deliver_events(&mut self) -> io::Result<()> {
        let history = self.server.sentinel.history.borrow().clone();
        if self.is_subscribed() {
            let topology = self.server.sentinel.topology().unwrap_or_default();
            for (event, expected) in history.after(self.seen).zip(self.seen + 1..) {
                if event.number != expected {
                    return Err(io::Error::other("it fell too far behind with its events"));
                }
                for notice in notices::of(event, &topology, self.side) {
                    self.subscriptions.deliver(&notice, &mut self.reply);
                }
            }
        }
        self.seen = history.latest();
        Ok(())
    }

    pub(super) fn update_profile(&mut self) {
        let counts = [Topic::Channel, Topic::Pattern].map(|topic| self.subscriptions.count(topic));
        (self.profile.protocol, self.profile.subscriptions) = (self.reply.protocol, counts);
        self.server.profiles.lock().insert(self.profile.id, self.profile.clone());
    }

    pub(super) async fn answer(&mut self, args: Args<'_>) {
        let outcome = match resolve_on_sentinel(args) {
            Ok(command) => self.run(command, args).await,
            Err(Unresolved::Unknown(_)) if handshake::is_http(args) => {
                self.is_closing = true;
                Ok(())
            }
            Err(error) => Err(queries::advice(args).unwrap_or_else(|| error.to_string().into())),
        };
        if let Err(error) = outcome {
            self.reply.error(error.as_str());
        }
    }

    async fn run(&mut self, command: &Command, args: Args<'_>) -> Result<(), CommandError> {
        use ClientCommand::{GetName, Help, Id, List, SetInfo, SetName};
        use CommandId::{Client, Connection, Introspection, PubSub, Sentinel, Server};
        use ConnectionCommand::{Auth, Hello, Ping, Quit, Reset};
        use PubSubCommand::{PSubscribe, PUnsubscribe, Subscribe, Unsubscribe};

        self.authorize(command, args).await?;
        let expects_only_messages = self.is_subscribed() && !self.reply.is_resp3();
        let Session { reply, server, subscriptions, profile, .. } = self;
        let Profile { id, names, login, .. } = profile;
        let access = &server.sentinel.access;
        match command.id {
            PubSub(Subscribe) => subscriptions.subscribe(Topic::Channel, args, reply)?,
            PubSub(PSubscribe) => subscriptions.subscribe(Topic::Pattern, args, reply)?,
            PubSub(Unsubscribe) => subscriptions.unsubscribe(Topic::Channel, args, reply),
            PubSub(PUnsubscribe) => subscriptions.unsubscribe(Topic::Pattern, args, reply),
            Connection(Ping) => match args.get(1) {
                _ if args.len() > 2 => return Err(CommandError::wrong_arity(command.name)),
                message if expects_only_messages => {
                    reply.bulks([b"pong", message.unwrap_or_default()]);
                }
                Some(message) => reply.bulk(message),
                None => reply.status("PONG"),
            },
            Connection(Quit) => {
                reply.ok();
                self.is_closing = true;
            }
            Connection(Reset) => {
                (names.name, *subscriptions, reply.protocol) = Default::default();
                *login = access.welcome();
                reply.status("RESET");
            }
            _ if expects_only_messages => return Err(CommandError::while_subscribed(command.name)),
            Connection(Auth) => {
                self.profile.login = access.auth(args, || self.scene())?;
                self.reply.ok();
            }
            CommandId::Acl(which) => self.acl(which, args).await?,
            Connection(Hello) => {
                let greeting = Greeting { client_id: *id, mode: "sentinel", role: None };
                let hello = handshake::Hello::parse(args)?;
                if hello.credentials.is_some() || !self.is_member {
                    self.profile.login =
                        access.greet(&hello, &self.profile.login, || self.scene())?;
                }
                hello.answer(&mut self.profile.names, greeting, &mut self.reply);
            }
            Client(Help) => reply_help(&args[0], reply),
            Client(Id) => reply.integer(*id as i64),
            Client(GetName) => reply.bulk_or_null((!names.name.is_empty()).then_some(&names.name)),
            Client(SetName) => names.set_name(&args[2]).map(|()| reply.ok())?,
            Client(SetInfo) => names.set_info(&args[2], &args[3]).map(|()| reply.ok())?,
            Client(ClientCommand::Info) => {
                self.update_profile();
                self.reply.text(&self.profile.to_string());
            }
            Client(List) if args.len() > 2 => {
                return Err("ERR a sentinel's CLIENT LIST takes no filter".into());
            }
            Client(List) => {
                self.update_profile();
                let profiles = self.server.profiles.lock();
                self.reply.text(&String::from_iter(profiles.values().map(Profile::to_string)));
            }
            Introspection(which) => reply_command_among(all_on_sentinel(), which, args, reply)?,
            Server(ServerCommand::Info) => {
                // A plain string in RESP3 too, as from Redis Sentinel.
                reply.bulk(Info::report(&info::sections(), &(*server, self.side), args));
            }
            Server(ServerCommand::Role) => {
                let topology = server.sentinel.topology().unwrap_or_default();
                reply.array(2);
                reply.bulk("sentinel");
                reply.bulks(topology.shards.iter().map(|shard| &shard.name));
            }
            Sentinel(which) => queries::run(server, self.side, which, args, reply).await?,
            _ => return Err(format!("ERR a sentinel does not support '{}'", command.name).into()),
        }
        Ok(())
    }
}

impl Profile {
    pub(super) fn new(id: u64, peer: SocketAddr, login: Login) -> Profile {
        let (names, protocol, subscriptions) = Default::default();
        Profile { id, peer, opened: Instant::now(), login, names, protocol, subscriptions }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Profile { id, peer, opened, login, names, protocol, subscriptions: [sub, psub] } = self;
        let ClientNames { name, library, library_version } = names;
        let (age, resp) = (opened.elapsed().as_secs(), *protocol as u8);
        let user = login.user().name();
        let flags = if sub + psub > 0 { 'P' } else { 'N' };
        writeln!(
            f,
            "id={id} addr={peer} name={name} age={age} flags={flags} db=0 sub={sub} psub={psub} \
             user={user} resp={resp} lib-name={library} lib-ver={library_version}"
        )
    }
}
