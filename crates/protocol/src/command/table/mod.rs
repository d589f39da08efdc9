//! The rows of the command table, one file for each group of commands.
//!
//! Each group is an enum, so whoever runs the group matches on it exhaustively, and a row without
//! an implementation does not compile.

use super::{
    Arity, Categories, Command, Flags, KeyAccess, KeySearch, KeySpec, Keyword, Merge, Route,
};

/// Commands about one subject.
#[derive(Debug)]
pub struct Group {
    /// As `COMMAND DOCS` reports it.
    pub name: &'static str,
    /// The ACL categories that all its commands are in.
    pub categories: Categories,
    pub commands: &'static [Command],
}

/// Declares a group. A row is: a summary, then `Variant("name", arity, FLAGS, "syntax")`, then any
/// of `keys [...]`, `acl(...)` and `route(...)`.
macro_rules! group {
    (
        $(#[$doc:meta])*
        $group:ident($group_name:literal $(, $group_acl:ident)?);
        $(
            $(#[doc = $summary:literal])+
            $variant:ident($name:literal, $arity:expr, $($flag:ident)|*, $syntax:literal)
            $(keys [$($key:expr),+])?
            $(acl($($acl:ident)|+))?
            $(route($route:expr))?;
        )+
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $group {
            $($(#[doc = $summary])+ $variant,)+
        }

        pub(super) static GROUP: Group = Group {
            name: $group_name,
            categories: Categories::empty()$(.union(Categories::$group_acl))?,
            commands: &[$(Command {
                id: $group::$variant.id(),
                name: $name,
                arity: { use Arity::*; $arity },
                flags: Flags::empty()$(.union(Flags::$flag))*,
                keys: &[$($($key),+)?],
                acl: Categories::empty()$($(.union(Categories::$acl))+)?,
                route: { let routes = [$($route,)? Route::ByKeys]; routes[0] },
                syntax: $syntax,
                summary: concat!($($summary),+),
            }),+],
        };
    };
}

/// Declares [`CommandId`], with one variant for each group.
macro_rules! groups {
    ($($variant:ident($module:ident::$group:ident),)+) => {
        $(pub use $module::$group;)+

        /// Names a row of the table.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum CommandId {
            $($variant($group),)+
        }

        $(impl $group {
            pub const fn id(self) -> CommandId {
                CommandId::$variant(self)
            }
        })+

        static EVERY_GROUP: &[&Group] = &[$(&$module::GROUP),+];

        impl CommandId {
            pub fn group(self) -> &'static Group {
                match self {
                    $(CommandId::$variant(_) => &$module::GROUP,)+
                }
            }

            /// A small number that no other command has, for tables indexed by command.
            #[inline]
            pub fn index(self) -> usize {
                match self {
                    $(CommandId::$variant(row) => GroupIndex::$variant as usize * ROWS + row as usize,)+
                }
            }
        }

        enum GroupIndex {
            $($variant,)+
        }

        /// Every [`CommandId::index`] is below this.
        pub const COMMAND_INDEXES: usize = [$(GroupIndex::$variant),+].len() * ROWS;
    };
}

/// The most rows in one group.
const ROWS: usize = 64;

mod acl;
mod across;
mod bitmap;
mod bloom;
mod client;
mod cluster;
mod connection;
mod diagnostic;
mod geo;
mod hash;
mod hyperloglog;
mod introspection;
mod key;
mod list;
mod object;
mod proxy;
mod pubsub;
mod script;
mod sentinel;
mod server;
mod set;
mod sort;
mod sorted_set;
mod stream;
mod string;
mod transaction;

groups! {
    String(string::StringCommand),
    Stream(stream::StreamCommand),
    SortedSet(sorted_set::SortedSetCommand),
    Geo(geo::GeoCommand),
    List(list::ListCommand),
    Sort(sort::SortCommand),
    Bitmap(bitmap::BitmapCommand),
    HyperLogLog(hyperloglog::HyperLogLogCommand),
    Bloom(bloom::BloomCommand),
    Hash(hash::HashCommand),
    Set(set::SetCommand),
    Key(key::KeyCommand),
    Object(object::ObjectCommand),
    Transaction(transaction::TransactionCommand),
    PubSub(pubsub::PubSubCommand),
    Script(script::ScriptCommand),
    Diagnostic(diagnostic::DiagnosticCommand),
    Connection(connection::ConnectionCommand),
    Client(client::ClientCommand),
    Acl(acl::AclCommand),
    Introspection(introspection::IntrospectionCommand),
    Server(server::ServerCommand),
    Cluster(cluster::ClusterCommand),
    Proxy(proxy::ProxyCommand),
    Across(across::AcrossCommand),
    Sentinel(sentinel::SentinelCommand),
}

/// The groups that nodes know: all but the last, which is the sentinels' own.
pub static GROUPS: &[&Group] = EVERY_GROUP.split_last().unwrap().1;

// The ways in which commands use their keys.

/// Its data is returned, or copied elsewhere.
const READ: KeyAccess = KeyAccess::RO.union(KeyAccess::ACCESS);
/// Only its size, type or existence is seen.
const INSPECT: KeyAccess = KeyAccess::RO;
/// Added to, with nothing revealed or lost.
const INSERT: KeyAccess = KeyAccess::RW.union(KeyAccess::INSERT);
/// Changed, with nothing revealed.
const UPDATE: KeyAccess = KeyAccess::RW.union(KeyAccess::UPDATE);
/// Changed, and its data returned.
const READ_UPDATE: KeyAccess = UPDATE.union(KeyAccess::ACCESS);
/// Data is taken out of it and returned.
const TAKE: KeyAccess = KeyAccess::RW.union(KeyAccess::ACCESS).union(KeyAccess::DELETE);
/// Data is taken out of it, and not returned.
const TRIM: KeyAccess = KeyAccess::RW.union(KeyAccess::DELETE);
const OVERWRITE: KeyAccess = KeyAccess::OW.union(KeyAccess::UPDATE);
/// Written only if it is missing.
const CREATE: KeyAccess = KeyAccess::OW.union(KeyAccess::INSERT);
const REMOVE: KeyAccess = KeyAccess::RM.union(KeyAccess::DELETE);

/// One key, at this index.
const fn at(index: u8, access: KeyAccess) -> KeySpec {
    range(index, index as i8, 1, access)
}

/// Every argument from this index on.
const fn rest(first: u8, access: KeyAccess) -> KeySpec {
    range(first, -1, 1, access)
}

/// As many keys as the argument at this index says, right after it.
const fn counted(at: u8, access: KeyAccess) -> KeySpec {
    KeySpec { search: KeySearch::Counted { at }, access }
}

const fn range(first: u8, last: i8, step: u8, access: KeyAccess) -> KeySpec {
    KeySpec { search: KeySearch::Range { first, last, step }, access }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use crate::command::{Flags, all};

    #[test]
    fn skerrys_own_commands_are_for_members() {
        for command in all().filter(|it| it.name != "skerry.member") {
            let is_own = command.name.starts_with("skerry.");
            assert_eq!(command.has(Flags::FOR_MEMBERS), is_own, "{}", command.name);
        }
    }

    #[test]
    fn names_and_indexes_are_unique() {
        let names: BTreeSet<_> = all().map(|command| command.name).collect();
        let indexes: BTreeSet<_> = all().map(|command| command.id.index()).collect();
        assert_eq!((names.len(), indexes.len()), (all().count(), all().count()));
    }
}
