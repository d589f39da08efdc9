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
#[inline]
pub fn resolve(args: Args<'_>) -> Result<&'static Command, Unresolved> {
    let entry = INDEX.find(&args[0]).ok_or_else(|| unknown_command(args))?;
    let command = match args.get(1) {
        Some(name) if !entry.subcommands.is_empty() => entry.subcommand(name)?,
        _ => entry.command,
    };
    if command.arity.allows(args.len()) {
        Ok(command)
    } else {
        Err(Unresolved::WrongArity(command))
    }
}

static INDEX: LazyLock<Index> = LazyLock::new(Index::build);

/// An open-addressed table that is mostly empty, so that nearly every look-up takes one probe.
struct Index(Box<[Option<Box<Entry>>; Index::SIZE]>);

struct Entry {
    command: &'static Command,
    subcommands: Vec<&'static Command>,
}

impl Index {
    const SIZE: usize = 4096;

    fn build() -> Index {
        let mut cells = Box::new([const { None }; Index::SIZE]);
        for command in all().filter(|command| command.container().is_none()) {
            let mut cell = Index::home(command.name.as_bytes());
            while cells[cell].is_some() {
                cell = (cell + 1) % Index::SIZE;
            }
            let subcommands = command.subcommands().collect();
            cells[cell] = Some(Box::new(Entry { command, subcommands }));
        }
        Index(cells)
    }

    #[inline]
    fn find(&self, name: &[u8]) -> Option<&Entry> {
        let mut cell = Index::home(name);
        loop {
            let entry = self.0[cell].as_deref()?;
            let known = entry.command.name.as_bytes();
            if known.len() == name.len()
                && known.iter().zip(name).all(|(&known, typed)| known == typed.to_ascii_lowercase())
            {
                return Some(entry);
            }
            cell = (cell + 1) % Index::SIZE;
        }
    }

    /// Hashes the length and four of the letters, ignoring case.
    #[inline]
    fn home(name: &[u8]) -> usize {
        let [first, second, .., last] = *name else { return 0 };
        let letters = u32::from_le_bytes([first, second, name[name.len() / 2], last]) | 0x2020_2020;
        let mixed =
            (u64::from(letters) << 8 ^ name.len() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed >> (u64::BITS - Index::SIZE.ilog2())) as usize
    }
}

impl Entry {
    fn subcommand(&self, name: &[u8]) -> Result<&'static Command, Unresolved> {
        let prefix = self.command.name.len() + 1;
        let named = |sub: &&Command| sub.name.as_bytes()[prefix..].eq_ignore_ascii_case(name);
        self.subcommands.iter().copied().find(named).ok_or_else(|| {
            Unresolved::Unknown(format!(
                "ERR unknown subcommand '{}'. Try {} HELP.",
                excerpt(name),
                self.command.name.to_uppercase()
            ))
        })
    }
}

#[cold]
fn unknown_command(args: Args<'_>) -> Unresolved {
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
