//! The command table: what each command is called, what it takes, and where its keys are.
//!
//! Each fact is stated once, in a row under `table/`. Dispatch, routing, `COMMAND` and the
//! reference page all read those rows.

mod describe;
mod keys;
mod lookup;
mod on_sentinel;
#[cfg(test)]
mod reference;
mod syntax;
mod table;

pub use describe::{reply_command, reply_command_among, reply_help};
pub use keys::{CrossSlot, KeyAccess, KeySearch, KeySpec, Keyword};
pub use lookup::{Unresolved, all, by_name, find, resolve};
pub use on_sentinel::{all_on_sentinel, resolve_on_sentinel};
pub use table::*;

/// One row of the command table.
#[derive(Debug)]
pub struct Command {
    pub id: CommandId,
    /// In lower case. A subcommand is named `container|subcommand`.
    pub name: &'static str,
    pub arity: Arity,
    pub flags: Flags,
    pub keys: &'static [KeySpec],
    /// The ACL categories that do not follow from the group and the flags.
    pub acl: Categories,
    pub route: Route,
    /// The arguments after the name, as the manual writes them.
    pub syntax: &'static str,
    pub summary: &'static str,
}

/// How many arguments a command takes, counting its name.
#[derive(Clone, Copy, Debug)]
pub enum Arity {
    Exactly(u8),
    AtLeast(u8),
}

impl Arity {
    #[inline]
    pub fn allows(self, count: usize) -> bool {
        match self {
            Arity::Exactly(expected) => count == usize::from(expected),
            Arity::AtLeast(least) => count >= usize::from(least),
        }
    }
}

bitflags::bitflags! {
    /// In the order, and with the names, that `COMMAND` reports.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Flags: u32 {
        /// May change the keyspace.
        const WRITE = 1;
        /// Reads the keyspace and never changes it.
        const READONLY = 1 << 1;
        /// May need more memory.
        const DENYOOM = 1 << 2;
        const ADMIN = 1 << 3;
        const PUBSUB = 1 << 4;
        /// Refused inside scripts.
        const NOSCRIPT = 1 << 5;
        const BLOCKING = 1 << 6;
        /// Allowed while data is loading.
        const LOADING = 1 << 7;
        /// Allowed on a replica that has lost its master.
        const STALE = 1 << 8;
        const SKIP_MONITOR = 1 << 9;
        const SKIP_SLOWLOG = 1 << 10;
        /// Takes constant or logarithmic time.
        const FAST = 1 << 11;
        const NO_AUTH = 1 << 12;
        /// A request may name no key at all.
        const NO_MANDATORY_KEYS = 1 << 13;
        /// Refused inside transactions.
        const NO_MULTI = 1 << 14;
        /// Allowed while a script has been running for too long.
        const ALLOW_BUSY = 1 << 15;
        /// Not a write, but may add to the log. `COMMAND` does not report it.
        const MAY_REPLICATE = 1 << 16;
        /// Only for those who have proved that they have the cluster's secret. Nor is this
        /// reported.
        const FOR_MEMBERS = 1 << 17;
    }

    /// ACL categories, in the order, and with the names, that `COMMAND` reports.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Categories: u32 {
        const KEYSPACE = 1;
        const READ = 1 << 1;
        const WRITE = 1 << 2;
        const SET = 1 << 3;
        const SORTEDSET = 1 << 4;
        const LIST = 1 << 5;
        const HASH = 1 << 6;
        const STRING = 1 << 7;
        const BITMAP = 1 << 8;
        const HYPERLOGLOG = 1 << 9;
        const GEO = 1 << 10;
        const STREAM = 1 << 11;
        const PUBSUB = 1 << 12;
        const ADMIN = 1 << 13;
        const FAST = 1 << 14;
        const SLOW = 1 << 15;
        const BLOCKING = 1 << 16;
        const DANGEROUS = 1 << 17;
        const CONNECTION = 1 << 18;
        const TRANSACTION = 1 << 19;
        const SCRIPTING = 1 << 20;
        const BLOOM = 1 << 21;
    }
}

/// Where a client or a proxy sends a command in a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// To the shard that owns its keys, or anywhere if it has none.
    ByKeys,
    /// To each shard that owns some of its keys, with just those keys.
    SplitByKeys(Merge),
    AllShards(Merge),
    AllNodes(Merge),
    /// By a rule of its own.
    Special,
}

/// How the replies of several nodes become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    Concatenate,
    AllSucceeded,
    OneSucceeded,
    Sum,
    Min,
    And,
    Special,
}

impl Command {
    /// Whether it empties a database, and so touches every slot.
    pub fn is_flush(&self) -> bool {
        matches!(self.id, CommandId::Key(KeyCommand::FlushAll | KeyCommand::FlushDb))
    }

    /// Whether it is `EVAL` or `FCALL`, in any of their forms.
    #[inline]
    pub fn runs_script(&self) -> bool {
        matches!(self.id, CommandId::Script(_)) && !self.keys.is_empty()
    }

    /// Whether it reads or changes keys without naming any.
    #[inline]
    pub fn is_about_every_key(&self) -> bool {
        matches!(self.id, CommandId::Key(_)) && self.keys.is_empty()
    }

    /// Whether running it twice could differ from running it once.
    #[inline]
    pub fn may_write(&self) -> bool {
        self.has(Flags::WRITE | Flags::MAY_REPLICATE) && !self.has(Flags::READONLY)
    }

    #[inline]
    pub fn has(&self, flags: Flags) -> bool {
        self.flags.intersects(flags)
    }

    pub fn categories(&self) -> Categories {
        let implied = [
            (Flags::WRITE, Categories::WRITE),
            (Flags::READONLY, Categories::READ),
            (Flags::ADMIN, Categories::ADMIN | Categories::DANGEROUS),
            (Flags::PUBSUB, Categories::PUBSUB),
            (Flags::BLOCKING, Categories::BLOCKING),
        ];
        let speed = if self.has(Flags::FAST) { Categories::FAST } else { Categories::SLOW };
        if self.needs_subcommand() {
            return speed;
        }
        let stated = self.acl | self.id.group().categories | speed;
        let implied = implied.into_iter().filter(|&(flag, _)| self.has(flag));
        let all = implied.fold(stated, |all, (_, category)| all | category);
        // Leave to read keys is not leave to run code.
        if all.contains(Categories::SCRIPTING) { all - Categories::READ } else { all }
    }

    /// Whether it does nothing on its own.
    fn needs_subcommand(&self) -> bool {
        !self.arity.allows(1) && self.subcommands().next().is_some()
    }

    pub fn subcommands(&self) -> impl Iterator<Item = &'static Command> + Clone {
        let rows = all().chain(on_sentinel::sentinel_rows());
        rows.filter(|command| command.container() == Some(self.name))
    }

    /// The name of the command that this is a subcommand of.
    pub fn container(&self) -> Option<&'static str> {
        self.name.split_once('|').map(|(container, _)| container)
    }

    /// The name as it is typed, and the arguments: `CONFIG GET pattern [pattern ...]`.
    pub fn usage(&self) -> String {
        let name = self.name.replace('|', " ").to_uppercase();
        format!("{name} {}", self.syntax).trim_end().to_owned()
    }
}
