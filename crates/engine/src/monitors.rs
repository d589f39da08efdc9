//! `MONITOR`: shows each command to those who have asked.
//!
//! Sampling for hot keys listens in the same place, so that it costs nothing while it is off.

use std::collections::BTreeMap;
use std::fmt::Write;

use skerry_protocol::command::{AclCommand, CommandId, ConnectionCommand, Flags, ServerCommand};

use crate::hot_keys::Sampler;
use crate::session::Caller;
use crate::{ClientId, ClientKind, Context, Request};

pub(crate) type Monitors = BTreeMap<ClientId, Monitor>;

pub(crate) enum Monitor {
    Commands,
    Keys(Box<Sampler>),
}

impl Context<'_> {
    #[inline(always)]
    pub(crate) fn show_to_monitors(&mut self, request: &Request<'_>) {
        if !self.services.monitors.is_empty() && !request.command.has(Flags::ADMIN) {
            self.show(request);
        }
    }

    #[cold]
    fn show(&mut self, request: &Request<'_>) {
        // A log repeats what the master has counted, and a script's commands are each seen.
        let is_use = self.session.kind == ClientKind::Normal
            && !matches!(request.command.id, CommandId::Script(_));
        let (is_sharded, mut is_watched) = (self.is_sharded(), false);
        for monitor in self.services.monitors.values_mut() {
            match monitor {
                Monitor::Keys(sampler) if is_use => {
                    sampler.note(request, self.db.selected, is_sharded)
                }
                Monitor::Keys(_) => {}
                Monitor::Commands => is_watched = true,
            }
        }
        if is_watched {
            self.describe(request);
        }
    }

    fn describe(&mut self, request: &Request<'_>) {
        let (time, db) = ((self.services.clock)(), self.db.selected);
        let is_script = self.session.caller == Caller::Script;
        let source = if is_script { "lua".to_owned() } else { self.session.peer.to_string() };
        let mut line = format!("{}.{:06} [{db} {source}]", time.as_secs(), time.subsec_micros());
        for arg in redacted(request) {
            line.push_str(" \"");
            for &byte in arg {
                let _ = match byte {
                    0x07 => line.write_str("\\a"),
                    0x08 => line.write_str("\\b"),
                    b'\'' => line.write_str("'"),
                    _ => write!(line, "{}", byte.escape_ascii()),
                };
            }
            line.push('"');
        }
        let monitors = self.services.monitors.iter();
        for (&monitor, _) in monitors.filter(|(_, it)| matches!(it, Monitor::Commands)) {
            self.services.clients.deliver(monitor, |mailbox| mailbox.status(&line));
        }
    }
}

/// A request's arguments, without any credentials.
pub(crate) fn redacted<'a>(request: &Request<'a>) -> impl Iterator<Item = &'a [u8]> {
    let (args, id) = (request.args, request.command.id);
    let is_auth =
        move |at: usize| args.get(at).is_some_and(|word| word.eq_ignore_ascii_case(b"auth"));
    args.from(0).enumerate().map(move |(at, arg)| {
        let is_secret = match id {
            CommandId::Connection(ConnectionCommand::Auth) => at > 0,
            CommandId::Connection(ConnectionCommand::Hello) => {
                at > 2 && (is_auth(at - 1) || is_auth(at - 2))
            }
            CommandId::Acl(AclCommand::SetUser | AclCommand::GetUser | AclCommand::DelUser) => {
                at > 1
            }
            CommandId::Acl(AclCommand::DryRun) => at > 3,
            CommandId::Server(ServerCommand::ConfigSet) => {
                // A setting that is refused is shown all the same, and `user` has several words.
                let is_user = |name: &[u8]| name.eq_ignore_ascii_case(b"user");
                let name = args[at.saturating_sub(1)].to_ascii_lowercase();
                let is_password =
                    ["auth", "pass", "secret"].iter().any(|it| name.ends_with(it.as_bytes()));
                at % 2 == 1 && at > 2 && is_password
                    || args.from(0).take(at).step_by(2).any(is_user)
            }
            _ => false,
        };
        if is_secret { b"(redacted)" } else { arg }
    })
}
