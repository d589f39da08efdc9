//! The commands, one file for each subject.

mod acl;
mod bitfield;
mod bitmap;
mod bloom;
mod client;
mod connection;
mod counter;
mod database;
mod diagnostic;
mod draw;
mod dump;
mod expiry;
mod geo;
mod hash;
mod hyperloglog;
mod key;
mod lcs;
mod list;
mod long_double;
mod object;
mod pop;
mod pubsub;
mod scan;
mod set;
mod sort;
mod sorted_set;
mod stream;
mod string;
mod tracking;
mod transaction;

pub(crate) use client::describe as describe_clients;
use skerry_protocol::CommandError;
use skerry_protocol::command::{CommandId, Flags, StringCommand, reply_command};
use skerry_protocol::resp::Reply;
pub use sort::sort_leaves_slot;
pub use transaction::aborted;
pub(crate) use transaction::{Transaction, bounds_effects, is_never_queued};

use crate::context::REPLY_TOO_LONG;
use crate::{Context, Host, HostCommand, Outcome, Request};

/// Only the two commonest commands are inlined into the loop that runs a batch.
#[inline(always)]
pub(crate) fn dispatch(cx: &mut Context<'_>, req: &Request<'_>, host: &mut dyn Host) -> Outcome {
    match req.command.id {
        CommandId::String(StringCommand::Get) => string::get(cx, req),
        CommandId::String(StringCommand::Set) => string::set(cx, req),
        _ => dispatch_out_of_line(cx, req, host),
    }
}

#[inline(never)]
pub(crate) fn dispatch_out_of_line(
    cx: &mut Context<'_>,
    req: &Request<'_>,
    host: &mut dyn Host,
) -> Outcome {
    if req.command.has(Flags::FOR_MEMBERS) {
        admit_internal(cx, req)?;
    }
    match req.command.id {
        CommandId::String(command) => string::run(command, cx, req),
        CommandId::Stream(command) => stream::run(command, cx, req),
        CommandId::SortedSet(command) => sorted_set::run(command, cx, req),
        CommandId::Geo(command) => geo::run(command, cx, req),
        CommandId::List(command) => list::run(command, cx, req),
        CommandId::Sort(command) => sort::run(command, cx, req),
        CommandId::Bitmap(command) => bitmap::run(command, cx, req),
        CommandId::HyperLogLog(command) => hyperloglog::run(command, cx, req),
        CommandId::Bloom(command) => bloom::run(command, cx, req),
        CommandId::Hash(command) => hash::run(command, cx, req),
        CommandId::Set(command) => set::run(command, cx, req),
        CommandId::Key(command) => key::run(command, cx, req),
        CommandId::Object(command) => object::run(command, cx, req),
        CommandId::Transaction(command) => transaction::run(command, cx, req, host),
        CommandId::PubSub(command) => pubsub::run(command, cx, req),
        CommandId::Script(command) => crate::script::run(command, cx, req, host),
        CommandId::Diagnostic(command) => diagnostic::run(command, cx, req),
        CommandId::Connection(command) => connection::run(command, cx, req),
        CommandId::Client(command) => client::run(command, cx, req),
        CommandId::Acl(command) => acl::run(command, cx, req, host),
        CommandId::Introspection(command) => reply_command(command, req.args, cx.reply),
        CommandId::Server(command) => host.serve(HostCommand::Server(command), cx, req.args),
        CommandId::Cluster(command) => host.serve(HostCommand::Cluster(command), cx, req.args),
        CommandId::Proxy(command) => crate::proxies::run(command, cx, req),
        CommandId::Across(command) => crate::across::run(command, cx, req, host),
        CommandId::Sentinel(_) => Err("ERR only a sentinel answers this command".into()),
    }
}

/// One of a reply's many values.
#[inline]
fn reply_value(reply: &mut Reply, value: Option<&[u8]>, limit: usize) {
    if reply.bytes.len() > limit { reply.error(REPLY_TOO_LONG) } else { reply.bulk_or_null(value) }
}

/// A standalone node has no members. Its users may send what only observes, if their rules allow.
#[cold]
fn admit_internal(cx: &Context<'_>, req: &Request<'_>) -> Outcome {
    let is_standalone = cx.services.outbox.is_none();
    let only_observes = matches!(req.command.id, CommandId::Diagnostic(_));
    if is_standalone && only_observes { Ok(()) } else { cx.require_member() }
}

/// For a subcommand with more arguments than it can use.
pub(crate) fn subcommand_syntax(req: &Request<'_>) -> CommandError {
    CommandError::subcommand_syntax(req.args)
}
