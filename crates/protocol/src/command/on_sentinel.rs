//! The part of the command table that a sentinel answers.

use super::lookup::{unknown_command, unknown_subcommand};
use super::{Command, SentinelCommand, Unresolved, all, resolve};
use crate::resp::Args;

/// What sentinels have in common with nodes.
const SHARED: &[&str] = &[
    "acl",
    "auth",
    "client",
    "command",
    "hello",
    "info",
    "ping",
    "psubscribe",
    "punsubscribe",
    "quit",
    "reset",
    "role",
    "subscribe",
    "unsubscribe",
];

/// The rows of `SENTINEL`, itself first.
pub(super) fn sentinel_rows() -> &'static [Command] {
    SentinelCommand::Sentinel.id().group().commands
}

/// Every command and subcommand of a sentinel.
pub fn all_on_sentinel() -> impl Iterator<Item = &'static Command> + Clone {
    let is_shared = |it: &&Command| SHARED.contains(&it.container().unwrap_or(it.name));
    all().filter(is_shared).chain(sentinel_rows())
}

/// As [`resolve`], for a request that was sent to a sentinel.
pub fn resolve_on_sentinel(args: Args<'_>) -> Result<&'static Command, Unresolved> {
    let is = |word: &[u8], name: &str| word.eq_ignore_ascii_case(name.as_bytes());
    let (container, subcommands) = sentinel_rows().split_first().expect("it has rows");
    if SHARED.iter().any(|name| is(&args[0], name)) {
        return resolve(args);
    } else if !is(&args[0], container.name) {
        return Err(unknown_command(args));
    }
    let word = args.get(1).ok_or(Unresolved::WrongArity(container))?;
    match subcommands.iter().find(|it| is(word, &it.name[container.name.len() + 1..])) {
        Some(command) if command.arity.allows(args.len()) => Ok(command),
        Some(command) => Err(Unresolved::WrongArity(command)),
        None => Err(unknown_subcommand(container, word)),
    }
}
