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
    /// By name, the code of each in hexadecimal. That of a deleted one is empty, so that a shard
    /// which still has it can tell it from one that the catalog has yet to hear of.
    pub libraries: BTreeMap<String, String>,
}

/// A change to the catalog as it was at `revision`. It is ignored at any other.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amendment {
    pub revision: u64,
    /// Empty rules remove a user.
    pub users: BTreeMap<String, String>,
    pub libraries: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a cluster's users may take 1 MiB, and so may the code of its function libraries")]
pub struct CatalogFull;

impl Catalog {
    /// The most bytes of users, and of code. Every member is sent them with every topology.
    pub const MAX_BYTES: usize = 1 << 20;
    /// With more deleted libraries than this, they are all forgotten.
    const MAX_DELETED: usize = 1024;

    /// Returns whether anything has changed.
    pub fn amend(&mut self, amendment: &Amendment) -> Result<bool, CatalogFull> {
        if amendment.revision != self.revision || self.includes(amendment) {
            return Ok(false);
        }
        let mut next = Catalog { revision: self.revision + 1, ..self.clone() };
        if next.libraries.values().filter(|code| code.is_empty()).count() > Catalog::MAX_DELETED {
            next.libraries.retain(|_, code| !code.is_empty());
        }
        next.libraries.extend(amendment.libraries.clone());
        next.users.extend(amendment.users.clone());
        next.users.retain(|_, rules| !rules.is_empty());
        let users: usize = next.users.iter().map(|(name, rules)| name.len() + rules.len()).sum();
        let code: usize = next.libraries.values().map(|digits| digits.len() / 2).sum();
        if users.max(code) > Catalog::MAX_BYTES {
            return Err(CatalogFull);
        }
        *self = next;
        Ok(true)
    }

    /// Whether it is already as the amendment would have it.
    pub fn includes(&self, amendment: &Amendment) -> bool {
        let has_user = |(name, rules): (&String, &String)| {
            self.users.get(name).map_or("", String::as_str) == rules
        };
        amendment.users.iter().all(has_user)
            && amendment.libraries.iter().all(|(name, code)| self.libraries.get(name) == Some(code))
    }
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
    fn one_that_does_not_fit_changes_nothing() {
        let mut catalog = Catalog::default();
        assert_eq!(catalog.amend(&user(0, &"x".repeat(Catalog::MAX_BYTES))), Err(CatalogFull));
        assert_eq!(catalog, Catalog::default());
    }
}
