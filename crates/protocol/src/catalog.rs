//! What is set once for a whole cluster: its users and its function libraries.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Catalog {
    /// Rises with every amendment.
    pub revision: u64,
    /// By name, the rules of each, with hashes in place of passwords.
    pub users: BTreeMap<String, String>,
    /// By name, the code of each in hexadecimal. A deleted one has `-` and the revision that
    /// deleted it, so that a shard which still has it can tell it from one that the catalog has yet
    /// to hear of.
    pub libraries: BTreeMap<String, String>,
}

/// A change to the catalog as it was at `revision`. It is ignored at any other.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amendment {
    pub revision: u64,
    /// Empty rules remove a user, and empty code deletes a library.
    pub users: BTreeMap<String, String>,
    pub libraries: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "a cluster's users may take 1 MiB, its function libraries 1 MiB, and a library's name 256 bytes"
)]
pub struct CatalogFull;

impl Catalog {
    /// The most bytes of users, and of code. Every member is sent them with every topology.
    pub const MAX_BYTES: usize = 1 << 20;
    pub const MAX_LIBRARY_NAME: usize = 256;
    /// Of more deleted libraries than this, the oldest are forgotten.
    const MAX_DELETED: usize = 1024;

    /// Returns whether anything has changed.
    pub fn amend(&mut self, amendment: &Amendment) -> Result<bool, CatalogFull> {
        if amendment.revision != self.revision || self.includes(amendment) {
            return Ok(false);
        }
        let mut next = Catalog { revision: self.revision + 1, ..self.clone() };
        for (name, code) in &amendment.libraries {
            let entry = if code.is_empty() { format!("-{}", next.revision) } else { code.clone() };
            next.libraries.insert(name.clone(), entry);
        }
        let deleted = next.libraries.iter().filter_map(|(name, it)| Some((deleted_at(it)?, name)));
        let mut deleted: Vec<_> = deleted.map(|(at, name)| (at, name.clone())).collect();
        deleted.sort_unstable();
        for (_, name) in deleted.iter().rev().skip(Catalog::MAX_DELETED) {
            next.libraries.remove(name);
        }
        next.users.extend(amendment.users.clone());
        next.users.retain(|_, rules| !rules.is_empty());
        let users: usize = next.users.iter().map(|(name, rules)| name.len() + rules.len()).sum();
        let code: usize = next.libraries().map(|(_, digits)| digits.len() / 2).sum();
        let longest_name = next.libraries.keys().map(String::len).max().unwrap_or(0);
        if users.max(code) > Catalog::MAX_BYTES || longest_name > Catalog::MAX_LIBRARY_NAME {
            return Err(CatalogFull);
        }
        *self = next;
        Ok(true)
    }

    /// The name and the code of each library, which is empty if it has been deleted.
    pub fn libraries(&self) -> impl Iterator<Item = (&String, &str)> {
        self.libraries.iter().map(|(name, entry)| (name, code_in(entry)))
    }

    /// Whether it is already as the amendment would have it.
    pub fn includes(&self, amendment: &Amendment) -> bool {
        let has_user = |(name, rules): (&String, &String)| {
            self.users.get(name).map_or("", String::as_str) == rules
        };
        let has_library = |(name, code): (&String, &String)| {
            self.libraries.get(name).is_some_and(|entry| code_in(entry) == code)
        };
        amendment.users.iter().all(has_user) && amendment.libraries.iter().all(has_library)
    }
}

fn deleted_at(entry: &str) -> Option<u64> {
    entry.strip_prefix('-')?.parse().ok()
}

fn code_in(entry: &str) -> &str {
    if deleted_at(entry).is_some() { "" } else { entry }
}

// Neither shows its contents, so that no log can.

impl fmt::Debug for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Catalog").field("revision", &self.revision).finish_non_exhaustive()
    }
}

impl fmt::Debug for Amendment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Amendment").field("revision", &self.revision).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user(revision: u64, rules: &str) -> Amendment {
        Amendment { revision, users: [("ann".into(), rules.into())].into(), ..Amendment::default() }
    }

    #[test]
    fn a_late_amendment_does_not_undo_a_later_one() {
        let mut catalog = Catalog::default();
        assert_eq!(catalog.amend(&user(0, "on")), Ok(true));
        assert_eq!(catalog.amend(&user(1, "")), Ok(true));
        assert_eq!(catalog.amend(&user(0, "on")), Ok(false));
        assert!(catalog.users.is_empty());
    }

    #[test]
    fn only_the_oldest_deletions_are_forgotten_and_no_name_is_long() {
        let mut catalog = Catalog::default();
        let mut delete = |names: Vec<String>| {
            let libraries = names.into_iter().map(|name| (name, String::new())).collect();
            catalog.amend(&Amendment { revision: catalog.revision, libraries, ..user(0, "") })
        };
        delete((0..Catalog::MAX_DELETED).map(|number| format!("old{number}")).collect()).unwrap();
        delete(vec!["a".into()]).unwrap();
        delete(vec!["b".into()]).unwrap();
        assert_eq!(delete(vec!["x".repeat(257)]), Err(CatalogFull));
        assert_eq!(catalog.libraries().count(), Catalog::MAX_DELETED);
        assert_eq!(catalog.libraries().next(), Some((&"a".to_owned(), "")));
    }

    #[test]
    fn one_that_does_not_fit_changes_nothing() {
        let mut catalog = Catalog::default();
        assert_eq!(catalog.amend(&user(0, &"x".repeat(Catalog::MAX_BYTES))), Err(CatalogFull));
        assert_eq!(catalog, Catalog::default());
    }
}
