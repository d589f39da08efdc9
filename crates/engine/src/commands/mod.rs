//! The commands, one file for each subject.

mod client;
mod connection;
mod counter;
mod database;
mod expiry;
mod key;
mod lcs;
mod long_double;
mod scan;
mod string;

use skerry_protocol::command::{CommandId, reply_command};

use crate::{Context, Host, HostCommand, Outcome, Request};

#[inline(always)]
pub(crate) fn dispatch(cx: &mut Context<'_>, req: &Request<'_>, host: &mut dyn Host) -> Outcome {
    match req.command.id {
        CommandId::String(command) => string::run(command, cx, req),
        CommandId::Key(command) => key::run(command, cx, req),
        CommandId::Connection(command) => connection::run(command, cx, req),
        CommandId::Client(command) => client::run(command, cx, req),
        CommandId::Introspection(command) => reply_command(command, req.args, cx.reply),
        CommandId::Server(command) => host.serve(HostCommand::Server(command), cx, req.args),
        CommandId::Cluster(command) => host.serve(HostCommand::Cluster(command), cx, req.args),
    }
}
