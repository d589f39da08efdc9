//! The commands that a selector allows.

use std::sync::LazyLock;

use skerry_protocol::command::{COMMAND_INDEXES, Categories, Command, all, all_on_sentinel};
use skerry_protocol::resp::Args;

use crate::rule::{Fault, is_one_word};

/// Commands of Redis and Valkey that Skerry does not have. Rules that were written for those may
/// name them, to no effect. Any other unknown name is a mistake, which could leave a command
/// allowed.
const ABSENT: &str = "
    client|capa client|import-source cluster|addslots cluster|addslotsrange cluster|bumpepoch
    cluster|count-failure-reports cluster|delslots cluster|delslotsrange cluster|flushslots
    cluster|forget cluster|links cluster|meet cluster|migrateslots cluster|migration
    cluster|myshardid cluster|replicas cluster|replicate cluster|reset cluster|saveconfig
    cluster|set-config-epoch cluster|setslot cluster|slaves commandlog debug delex delifeq digest
    failover latency memory|doctor memory|malloc-stats memory|stats migrate
    module|load module|loadex module|unload msetex pfdebug pfselftest restore-asking
    sentinel|config sentinel|debug sentinel|flushconfig sentinel|info-cache sentinel|monitor
    sentinel|is-master-down-by-addr sentinel|remove sentinel|reset sentinel|set
    sentinel|simulate-failure xackdel xdelex";
/// Likewise the categories.
const ABSENT_CATEGORIES: &str = "array cms cuckoo json search tdigest timeseries topk";

#[derive(Clone)]
pub(crate) struct Commands {
    /// A bit for each command's index.
    allowed: [u64; COMMAND_INDEXES.div_ceil(64)],
    /// Commands, by index, that are allowed with just this first argument.
    with_argument: Vec<(usize, String)>,
    /// The rules that have led here, from `+@all` or `-@all` on.
    rules: Vec<String>,
}

/// The rows of every role, so that a rule means the same on each, with their categories.
static ROWS: LazyLock<Vec<(&Command, Categories)>> = LazyLock::new(|| {
    let own = all_on_sentinel().filter(|it| it.container().unwrap_or(it.name) == "sentinel");
    all().chain(own).map(|command| (command, command.categories())).collect()
});

fn named(name: &str) -> Option<&'static Command> {
    ROWS.iter().map(|&(command, _)| command).find(|command| command.name == name)
}

pub(crate) fn members(category: Categories) -> impl Iterator<Item = &'static Command> {
    ROWS.iter().filter(move |(_, its)| its.intersects(category)).map(|&(command, _)| command)
}

pub(crate) fn category(name: &str) -> Option<Categories> {
    Categories::from_name(&name.to_ascii_uppercase())
}

impl Commands {
    pub(crate) fn all(are_allowed: bool) -> Commands {
        Commands {
            allowed: [if are_allowed { u64::MAX } else { 0 }; _],
            with_argument: Vec::new(),
            rules: vec![if are_allowed { "+@all" } else { "-@all" }.to_owned()],
        }
    }

    pub(crate) fn are_all_allowed(&self) -> bool {
        self.allowed == [u64::MAX; _]
    }

    #[inline]
    pub(crate) fn allow(&self, command: &Command, args: Args<'_>) -> bool {
        let index = command.id.index();
        let is_given = |(with, argument): &(usize, String)| {
            *with == index
                && args.get(1).is_some_and(|it| it.eq_ignore_ascii_case(argument.as_bytes()))
        };
        self.allowed[index / 64] >> (index % 64) & 1 == 1 || self.with_argument.iter().any(is_given)
    }

    /// Applies `+name` or `-name`.
    pub(crate) fn set(&mut self, name: &str, is_allowed: bool) -> Result<(), Fault> {
        let name = &name.to_ascii_lowercase();
        let is_in = |list: &str, name: &str| list.split_whitespace().any(|it| it == name);
        if name == "@all" {
            *self = Commands::all(is_allowed);
            return Ok(());
        } else if let Some(name) = name.strip_prefix('@') {
            let absent = is_in(ABSENT_CATEGORIES, name).then_some(Categories::empty());
            let category = category(name).or(absent).ok_or(Fault::UnknownName)?;
            members(category).for_each(|command| self.set_one(command, is_allowed));
        } else if let Some(command) = named(name) {
            command.subcommands().chain([command]).for_each(|it| self.set_one(it, is_allowed));
        } else if !is_in(ABSENT, name) {
            let (head, argument) = name.rsplit_once('|').ok_or(Fault::UnknownName)?;
            match named(head) {
                _ if argument.is_empty() || !is_one_word(argument) => return Err(Fault::Syntax),
                None if is_in(ABSENT, head) => {}
                Some(command) if is_allowed && command.container().is_some() => {
                    return Err(Fault::ArgumentOfSubcommand);
                }
                Some(command) if is_allowed && command.subcommands().next().is_none() => {
                    let entry = (command.id.index(), argument.to_owned());
                    self.with_argument.retain(|other| *other != entry);
                    self.with_argument.push(entry);
                }
                _ => return Err(Fault::UnknownName),
            }
        }
        // Only the rules that this one wholly overrides are dropped.
        let is_overridden = |rule: &String| {
            rule[1..].strip_prefix(name).is_some_and(|it| it.is_empty() || it.starts_with('|'))
        };
        self.rules.retain(|rule| !is_overridden(rule));
        self.rules.push(format!("{}{name}", if is_allowed { '+' } else { '-' }));
        Ok(())
    }

    fn set_one(&mut self, command: &Command, is_allowed: bool) {
        let index = command.id.index();
        let (word, bit) = (&mut self.allowed[index / 64], 1 << (index % 64));
        *word = if is_allowed { *word | bit } else { *word & !bit };
        self.with_argument.retain(|&(with, _)| with != index);
    }

    pub(crate) fn describe(&self) -> String {
        self.rules.join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_listed_as_absent_is() {
        for name in ABSENT.split_whitespace() {
            assert!(named(name).is_none(), "{name} exists: delete it here");
        }
        assert!(ABSENT_CATEGORIES.split_whitespace().all(|name| category(name).is_none()));
    }
}
