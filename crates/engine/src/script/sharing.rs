//! Keeps the function libraries of a cluster's shards alike.
//!
//! A library is data of each shard, in its log and its snapshots. A master hands its own clients'
//! changes to the cluster's catalog before it acknowledges them, and adopts the other masters' from
//! there. Cluster clients send a change to every master themselves, so the first that repeats an
//! adopted one succeeds, where Redis would say that the library exists or is missing.

use std::collections::{BTreeMap, BTreeSet};

use skerry_protocol::{Catalog, CatalogFull};

use super::library::{Libraries, Library, Patience};
use crate::{Context, Engine, Outcome};

/// By name, the code of each library, which is empty if it has been deleted.
pub type LibraryChanges = BTreeMap<String, Vec<u8>>;

/// Past this many, it is forgotten which changes were adopted.
const MAX_ADOPTED: usize = 1024;

#[derive(Default)]
pub(super) struct Sharing {
    /// What this node's clients have changed, until the host takes it.
    changes: LibraryChanges,
    has_flushed: bool,
    /// The libraries whose last change came from the catalog, and has not been repeated.
    adopted: BTreeSet<String>,
}

impl Context<'_> {
    /// Whether giving the library this code, or deleting it, only repeats what was adopted.
    pub(super) fn repeats_adoption(&self, name: &str, code: Option<&[u8]>) -> bool {
        let scripts = &self.services.scripts;
        scripts.sharing.adopted.contains(name) && scripts.libraries.code(name) == code
    }

    /// Notes that libraries which this node has yet to adopt are to go too.
    pub(super) fn share_flush(&mut self) {
        self.services.scripts.sharing.has_flushed |= self.is_sharded() && !self.db.is_replaying();
    }

    /// Puts `libraries` in force, for a command that has `named` some of them.
    pub(super) fn install_libraries(&mut self, libraries: Libraries, named: &[&str]) -> Outcome {
        let is_shared = self.is_sharded() && !self.db.is_replaying();
        let scripts = &mut self.services.scripts;
        if is_shared {
            let is_too_long = |name: &&str| name.len() > Catalog::MAX_LIBRARY_NAME;
            if libraries.code_len() > Catalog::MAX_BYTES.max(scripts.libraries.code_len())
                || named.iter().any(is_too_long)
            {
                return Err(format!("ERR {CatalogFull}").into());
            }
            let gone = scripts.libraries.iter().map(|old| old.name.as_str());
            for name in gone.filter(|name| !libraries.contains(name)).chain(named.iter().copied()) {
                let code = libraries.code(name).unwrap_or_default();
                scripts.sharing.changes.insert(name.to_owned(), code.to_vec());
                scripts.sharing.adopted.remove(name);
            }
        }
        scripts.libraries = libraries;
        self.db.changed_silently();
        Ok(())
    }
}

impl Engine {
    /// What clients have changed, and whether they have deleted all other libraries.
    #[inline]
    pub fn take_library_changes(&mut self) -> Option<(LibraryChanges, bool)> {
        let Sharing { changes, has_flushed, .. } = &mut self.services.scripts.sharing;
        let is_any = *has_flushed || !changes.is_empty();
        is_any.then(|| (std::mem::take(changes), std::mem::take(has_flushed)))
    }

    /// Brings a master's libraries into line with `agreed`, and logs that. Returns those that
    /// `agreed` does not know, and why any of its own could not be loaded, or else `None` if
    /// nothing may be logged now.
    pub fn adopt_libraries(
        &mut self,
        agreed: &LibraryChanges,
    ) -> Option<(LibraryChanges, Vec<String>)> {
        self.begin(0);
        let Engine { db, services } = self;
        if !services.may_log(db.now()) {
            return None;
        }
        let (old, mut faults) = (services.scripts.libraries.clone(), Vec::new());
        let is_news =
            |(name, code): &(&String, &Vec<u8>)| old.code(name).unwrap_or_default() != *code;
        // All that change go first, since a function may have moved between two of them.
        for (name, _) in agreed.iter().filter(is_news) {
            if services.scripts.libraries.remove(name).is_some() {
                db.log(&[b"FUNCTION", &b"DELETE"[..], name.as_bytes()]);
            }
            let adopted = &mut services.scripts.sharing.adopted;
            if adopted.len() == MAX_ADOPTED {
                adopted.clear();
            }
            adopted.insert(name.clone());
        }
        for (name, code) in agreed.iter().filter(is_news).filter(|(_, code)| !code.is_empty()) {
            let library = Library::load(&services.vm(), code, Patience::Endless);
            match library.and_then(|it| services.scripts.libraries.replace(it.into())) {
                Ok(()) => db.log(&[b"FUNCTION", &b"LOAD"[..], code]),
                Err(why) => faults.push(format!("{name}: {why}")),
            }
        }
        db.finish_own_work();
        let unknown = old.iter().filter(|library| !agreed.contains_key(&library.name));
        Some((unknown.map(|it| (it.name.clone(), it.code.to_vec())).collect(), faults))
    }
}
