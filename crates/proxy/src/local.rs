//! The requests that never reach a shard: the proxy answers them as a standalone server would, or
//! says that it does not route them.

use skerry_net::info::Info;
use skerry_protocol::CommandError;
use skerry_protocol::command::{
    ClientCommand, Command, CommandId, ConnectionCommand, ServerCommand, Unresolved, reply_command,
    resolve,
};
use skerry_protocol::handshake::{self, ClientNames, Greeting};
use skerry_protocol::number::parse_integer;
use skerry_protocol::resp::{Args, Protocol, Reply};

use crate::info;
use crate::server::Proxy;

/// What a client has said about its own connection.
pub(crate) struct Session {
    id: u64,
    names: ClientNames,
    closing: bool,
}

impl Session {
    pub(crate) fn new(id: u64) -> Session {
        Session { id, names: ClientNames::default(), closing: false }
    }

    /// Whether the client has asked for no more of its requests to be run.
    pub(crate) fn is_closing(&self) -> bool {
        self.closing
    }

    pub(crate) fn answer(&mut self, proxy: &Proxy, args: Args<'_>, reply: &mut Reply) {
        match resolve(args).map(|command| self.run(proxy, command, args, reply)) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => reply.error(error.as_str()),
            Err(Unresolved::Unknown(_)) if handshake::is_http(args) => self.closing = true,
            Err(error) => reply.error(error.to_string()),
        }
    }

    fn run(
        &mut self,
        proxy: &Proxy,
        command: &Command,
        args: Args<'_>,
        reply: &mut Reply,
    ) -> Result<(), CommandError> {
        use ClientCommand::{GetName, Id, SetInfo, SetName};
        use CommandId::{Client, Connection, Introspection, Server};
        use ConnectionCommand::{Auth, Echo, Hello, Ping, Quit, Reset, Select};

        match command.id {
            Connection(Ping) if args.len() == 1 => reply.status("PONG"),
            Connection(Ping | Echo) if args.len() == 2 => reply.bulk(&args[1]),
            Connection(Ping) => {
                return Err(CommandError::wrong_arity(command.name));
            }
            Connection(Auth) => handshake::auth(args, reply)?,
            Connection(Hello) => {
                let greeting =
                    Greeting { client_id: self.id, mode: "standalone", role: Some("master") };
                handshake::hello(args, &mut self.names, greeting, reply)?;
            }
            Connection(Quit) => {
                self.closing = true;
                reply.ok();
            }
            Connection(Reset) => {
                self.names.name.clear();
                reply.protocol = Protocol::Resp2;
                reply.status("RESET");
            }
            Connection(Select) => match parse_integer(&args[1]) {
                Some(0) => reply.ok(),
                Some(_) => {
                    return Err(
                        "ERR DB index is out of range: the proxy serves only database 0".into()
                    );
                }
                None => return Err(CommandError::NOT_AN_INTEGER),
            },
            Client(Id) => reply.integer(self.id as i64),
            Client(GetName) => reply.bulk_or_null(Some(&self.names.name).filter(|n| !n.is_empty())),
            Client(SetName) => self.names.set_name(&args[2]).map(|()| reply.ok())?,
            Client(SetInfo) => self.names.set_info(&args[2], &args[3]).map(|()| reply.ok())?,
            Introspection(which) => reply_command(which, args, reply)?,
            Server(ServerCommand::Info) => reply.text(&Info::report(info::SECTIONS, proxy, args)),
            _ => {
                let name = command.name;
                return Err(
                    format!("ERR the proxy does not route '{name}': send it to a node").into()
                );
            }
        }
        Ok(())
    }
}
