//! From the first words of a request to its row in the table.

use std::sync::LazyLock;

use super::Command;
use super::table::GROUPS;
use crate::error::{CommandError, EXCERPT_LEN, excerpt};
use crate::resp::Args;

/// Why a request names no command that can run. Each reads as Redis's error for it.
#[derive(Debug, thiserror::Error)]
pub enum Unresolved {
    #[error("{0}")]
    Unknown(String),
    #[error("{}", CommandError::wrong_arity(.0.name))]
    WrongArity(&'static Command),
}

/// Every command and subcommand.
pub fn all() -> impl Iterator<Item = &'static Command> + Clone {
    GROUPS.iter().flat_map(|group| group.commands)
}

/// The command, or `container|subcommand`, with this name in any letter case.
pub fn by_name(name: &[u8]) -> Option<&'static Command> {
    all().find(|command| command.name.as_bytes().eq_ignore_ascii_case(name))
}

/// The command that a request calls, if its arguments are the right number.
#[inline(always)]
pub fn find(args: Args<'_>) -> Option<&'static Command> {
    INDEX
        .entry(&args[0])?
        .command_for(args.get(1))
        .filter(|command| command.arity.allows(args.len()))
}

/// The same, with the reason if there is none.
#[inline]
pub fn resolve(args: Args<'_>) -> Result<&'static Command, Unresolved> {
    find(args).ok_or_else(|| explain(args))
}

static INDEX: LazyLock<Index> = LazyLock::new(Index::build);

/// An open-addressed table that is mostly empty, so that nearly every look-up takes one probe.
struct Index(Box<[Option<Entry>; Index::SIZE]>);

struct Entry {
    signature: (u64, usize),
    /// Whether only its name, in any case, has that signature.
    is_decisive: bool,
    command: &'static Command,
    subcommands: Box<[&'static Command]>,
}

impl Index {
    const SIZE: usize = 2048;

    fn build() -> Index {
        let cells: Box<[_]> = (0..Index::SIZE).map(|_| None).collect();
        let mut index = Index(cells.try_into().ok().expect("it has that size"));
        for command in all().filter(|command| command.container().is_none()) {
            let name = command.name.as_bytes();
            let signature = signature(name).expect("a name has at least three letters");
            let is_decisive = name.len() <= 8 && name.iter().all(u8::is_ascii_alphabetic);
            let subcommands = command.subcommands().collect();
            let free = Index::cells(signature).find(|&cell| index.0[cell].is_none());
            let entry = Entry { signature, is_decisive, command, subcommands };
            index.0[free.expect("the search is endless")] = Some(entry);
        }
        index
    }

    #[inline(always)]
    fn entry(&self, name: &[u8]) -> Option<&Entry> {
        let signature = signature(name)?;
        for cell in Index::cells(signature) {
            let entry = self.0[cell].as_ref()?;
            if entry.signature == signature
                && (entry.is_decisive || entry.command.name.as_bytes().eq_ignore_ascii_case(name))
            {
                return Some(entry);
            }
        }
        None
    }

    #[inline(always)]
    fn cells((letters, _): (u64, usize)) -> impl Iterator<Item = usize> {
        let home = letters.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - Index::SIZE.ilog2());
        (home as usize..).map(|cell| cell % Index::SIZE)
    }
}

/// A name's first and last four bytes with the bit for lower case set, and its length.
#[inline(always)]
fn signature(name: &[u8]) -> Option<(u64, usize)> {
    let letters = match *name {
        [a, b, c] => u32::from_le_bytes([a, b, c, 0]).into(),
        _ => {
            let [first, last] =
                [name.first_chunk()?, name.last_chunk()?].map(|b| u32::from_le_bytes(*b));
            u64::from(first) | u64::from(last) << 32
        }
    };
    Some((letters | 0x2020_2020_2020_2020, name.len()))
}

impl Entry {
    #[inline(always)]
    fn command_for(&self, second_word: Option<&[u8]>) -> Option<&'static Command> {
        match second_word {
            Some(name) if !self.subcommands.is_empty() => self.subcommand(name),
            _ => Some(self.command),
        }
    }

    fn subcommand(&self, name: &[u8]) -> Option<&'static Command> {
        let prefix = self.command.name.len() + 1;
        let named = |sub: &&Command| sub.name.as_bytes()[prefix..].eq_ignore_ascii_case(name);
        self.subcommands.iter().copied().find(named)
    }
}

#[cold]
fn explain(args: Args<'_>) -> Unresolved {
    if let Some(instead) = operator_command_for(args) {
        let error = format!("ERR Skerry's sentinels manage the cluster: use `skerry {instead}`");
        return Unresolved::Unknown(error);
    }
    let Some(entry) = INDEX.entry(&args[0]) else { return unknown_command(args) };
    let command = entry.command_for(args.get(1));
    command.map_or_else(|| unknown_subcommand(entry.command, &args[1]), Unresolved::WrongArity)
}

/// What to use in place of a command by which Redis's topology is changed.
fn operator_command_for(args: Args<'_>) -> Option<&'static str> {
    let is_cluster = args[0].eq_ignore_ascii_case(b"cluster");
    let name = excerpt(if is_cluster { args.get(1)? } else { &args[0] }).to_ascii_lowercase();
    Some(match (is_cluster, &*name) {
        (true, "meet" | "replicate") => "add-node",
        (true, "forget" | "reset") => "remove-node",
        (true, "addslots" | "addslotsrange" | "set-config-epoch") => "init",
        (true, "setslot" | "delslots" | "delslotsrange" | "flushslots") => "migrate",
        (true, "migration" | "migrateslots") | (false, "migrate") => "migrate",
        (true, "bumpepoch") | (false, "failover") => "failover",
        _ => return None,
    })
}

pub(super) fn unknown_subcommand(container: &Command, name: &[u8]) -> Unresolved {
    let (name, container) = (excerpt(name), container.name.to_uppercase());
    Unresolved::Unknown(format!("ERR unknown subcommand '{name}'. Try {container} HELP."))
}

pub(super) fn unknown_command(args: Args<'_>) -> Unresolved {
    let mut quoted = String::new();
    for arg in args.from(1) {
        let Some(room @ 1..) = EXCERPT_LEN.checked_sub(quoted.len()) else { break };
        quoted += &format!("'{}' ", excerpt(&arg[..arg.len().min(room)]));
    }
    let name = excerpt(&args[0]);
    Unresolved::Unknown(format!("ERR unknown command '{name}', with args beginning with: {quoted}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::Arity;
    use crate::resp::OwnedArgs;

    fn resolved(words: &[&str]) -> Result<&'static str, String> {
        resolve(OwnedArgs::new(words).args()).map(|c| c.name).map_err(|error| error.to_string())
    }

    #[test]
    fn every_command_is_found_in_any_case() {
        for command in all().filter(|command| command.subcommands().next().is_none()) {
            let (Arity::Exactly(arity) | Arity::AtLeast(arity)) = command.arity;
            for name in [command.name.to_owned(), command.name.to_uppercase()] {
                let mut words: Vec<_> = name.split('|').collect();
                words.resize(arity.into(), "x");
                assert_eq!(resolved(&words), Ok(command.name));
            }
        }
    }

    #[test]
    fn refusals_read_as_in_redis() {
        for (words, error) in [
            (&["foo", "a"][..], "ERR unknown command 'foo', with args beginning with: 'a' "),
            (&[""], "ERR unknown command '', with args beginning with: "),
            (
                &["config|get", "a"],
                "ERR unknown command 'config|get', with args beginning with: 'a' ",
            ),
            (&["client", "foo"], "ERR unknown subcommand 'foo'. Try CLIENT HELP."),
            (&["client"], "ERR wrong number of arguments for 'client' command"),
            (&["config", "get"], "ERR wrong number of arguments for 'config|get' command"),
        ] {
            assert_eq!(resolved(words), Err(error.to_owned()));
        }
    }
}
