//! Changes to users, and how a cluster's catalog records them.
//!
//! An entry of the catalog is a user's rules, then a line with a digest of the edit that made them.
//! Cluster clients send each edit to every node, and some rules would fail or pile up if they were
//! applied twice, so an edit that has just been made is not made again.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use skerry_protocol::CommandError;
use skerry_protocol::command::AclCommand;
use skerry_protocol::resp::{Args, Reply};

use crate::password::Hash;
use crate::rule::{conceal, is_one_word};
use crate::{DEFAULT, NewChannels, User, Users};

/// The entry that hides a user of the members' own settings.
const DELETED: &str = "deleted";

/// The entries of a catalog, by name.
pub(crate) type Entries = BTreeMap<String, String>;

/// It holds hashes, and no password.
#[derive(Clone)]
pub struct Edit(Change);

#[derive(Clone)]
enum Change {
    Set { name: String, rules: Vec<String> },
    Delete(BTreeSet<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edited {
    Set,
    Deleted(usize),
}

impl Edit {
    /// What `ACL SETUSER` or `ACL DELUSER` asks for.
    pub fn asked_by(command: AclCommand, args: Args<'_>) -> Result<Edit, CommandError> {
        match command {
            AclCommand::DelUser => Edit::delete(args.from(2)),
            _ => Edit::set(&args[2], args.from(3)),
        }
    }

    fn set<'a>(name: &[u8], rules: impl Iterator<Item = &'a [u8]>) -> Result<Edit, CommandError> {
        let text = |bytes: &[u8]| {
            String::from_utf8(bytes.to_vec()).or(Err("ERR Usernames and rules must be UTF-8"))
        };
        let name = text(name)?;
        if name.is_empty() {
            return Err("ERR Usernames can't be empty".into());
        } else if !is_one_word(&name) {
            return Err("ERR Usernames can't contain spaces or null characters".into());
        }
        let rules = rules.map(|rule| text(&conceal(rule))).collect::<Result<_, _>>()?;
        Ok(Edit(Change::Set { name, rules }))
    }

    fn delete<'a>(names: impl Iterator<Item = &'a [u8]>) -> Result<Edit, CommandError> {
        let names = BTreeSet::from_iter(names.filter_map(|it| String::from_utf8(it.to_vec()).ok()));
        if names.contains(DEFAULT) {
            return Err("ERR The 'default' user cannot be removed".into());
        }
        Ok(Edit(Change::Delete(names)))
    }

    /// What setting `requirepass` does.
    pub fn require_password(password: &[u8]) -> Edit {
        let rules = match password {
            [] => vec!["nopass".to_owned()],
            _ => vec!["resetpass".to_owned(), format!("#{}", Hash::of(password))],
        };
        Edit(Change::Set { name: DEFAULT.to_owned(), rules })
    }

    /// The entries that would record it, for a member that has the users `own`. An empty one is to
    /// be removed.
    pub(crate) fn draft(
        &self,
        own: &Users,
        shared: &Shared,
        channels: NewChannels,
    ) -> Result<(Entries, Edited), CommandError> {
        let mut users = own.under(shared);
        match &self.0 {
            Change::Set { name, rules } => {
                let digest = format!("\n{}", Hash::of(format!("{rules:?}").as_bytes()));
                let entry = match shared.0.get(name).filter(|(entry, _)| entry.ends_with(&digest)) {
                    Some((entry, _)) => entry.clone(),
                    None => users.apply(self, channels).map(|_| users.0[name].rules() + &digest)?,
                };
                Ok(([(name.clone(), entry)].into(), Edited::Set))
            }
            Change::Delete(names) => {
                let known = names.iter().filter(|&name| users.0.contains_key(name));
                let entry = |name| if own.0.contains_key(name) { DELETED } else { "" }.to_owned();
                let entries = Entries::from_iter(known.map(|name| (name.clone(), entry(name))));
                let count = entries.len();
                Ok((entries, Edited::Deleted(count)))
            }
        }
    }
}

impl fmt::Debug for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Edit").finish_non_exhaustive()
    }
}

impl Edited {
    pub fn write(self, reply: &mut Reply) {
        match self {
            Edited::Set => reply.ok(),
            Edited::Deleted(count) => reply.count(count),
        }
    }
}

impl Users {
    /// Changes nothing if it fails.
    pub(crate) fn apply(
        &mut self,
        edit: &Edit,
        channels: NewChannels,
    ) -> Result<Edited, CommandError> {
        match &edit.0 {
            Change::Set { name, rules } => {
                let user =
                    self.0.get(name).map_or_else(|| User::new(name, channels), |it| (**it).clone());
                self.0.insert(name.clone(), Arc::new(user.with(rules, channels)?));
                Ok(Edited::Set)
            }
            Change::Delete(names) => {
                Ok(Edited::Deleted(names.iter().filter_map(|name| self.0.remove(name)).count()))
            }
        }
    }

    /// These users, as a catalog overrides them.
    pub(crate) fn under(&self, shared: &Shared) -> Users {
        let mut users = self.clone();
        for (name, (_, user)) in &shared.0 {
            match user {
                Some(user) => users.0.insert(name.clone(), user.clone()),
                None => users.0.remove(name),
            };
        }
        users
    }
}

/// The entries of a catalog, each with the user that it makes, if any.
#[derive(Clone, Default)]
pub(crate) struct Shared(BTreeMap<String, (String, Option<Arc<User>>)>);

impl Shared {
    /// Reads only the entries that differ from its own.
    pub(crate) fn updated(&self, entries: &Entries) -> Shared {
        let update = |(name, entry): (&String, &String)| {
            let known = self.0.get(name).filter(|(known, _)| known == entry).cloned();
            (name.clone(), known.unwrap_or_else(|| (entry.clone(), read(name, entry))))
        };
        Shared(entries.iter().map(update).collect())
    }
}

fn read(name: &str, entry: &str) -> Option<Arc<User>> {
    if entry == DELETED && name != DEFAULT {
        return None;
    }
    // Rules from a newer version may not be understood, and must not then allow anything.
    let rules = entry.lines().next().unwrap_or_default().split(' ');
    let user = User::powerless(name).with(rules, NewChannels::None);
    Some(Arc::new(user.unwrap_or_else(|_| User::powerless(name)).in_catalog()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(own: &Users, entries: &mut Entries, edit: &Edit) -> Edited {
        let (drafted, edited) = edit.draft(own, &parsed(entries), NewChannels::None).unwrap();
        entries.extend(drafted);
        entries.retain(|_, entry| !entry.is_empty());
        edited
    }

    fn parsed(entries: &Entries) -> Shared {
        Shared::default().updated(entries)
    }

    fn set(rules: &str) -> Edit {
        Edit::set(b"ann", rules.split(' ').map(str::as_bytes)).unwrap()
    }

    #[test]
    fn an_edit_that_is_sent_to_every_node_is_made_once() {
        let (own, mut entries) = (Users::default(), Entries::new());
        record(&own, &mut entries, &set("on >old"));
        let edit = set("<old >new ~a allkeys (+get)");
        record(&own, &mut entries, &edit);
        let once = entries.clone();
        record(&own, &mut entries, &edit);
        assert_eq!(entries, once);
        assert!(own.under(&parsed(&entries)).verify(b"ann", b"new").is_some());
        assert!(!entries["ann"].contains("new"));
    }

    #[test]
    fn a_deleted_user_does_not_come_back_from_the_settings() {
        let delete = Edit::delete([&b"ann"[..]].into_iter()).unwrap();
        for (text, entries_left) in [("user ann on nopass", 1), ("", 0)] {
            let own = Users::parse(text, "", NewChannels::None).unwrap();
            let mut entries = Entries::new();
            record(&own, &mut entries, &set("+get"));
            assert_eq!(record(&own, &mut entries, &delete), Edited::Deleted(1));
            assert_eq!(record(&own, &mut entries, &delete), Edited::Deleted(0));
            assert!(own.under(&parsed(&entries)).get(b"ann").is_none());
            assert_eq!(entries.len(), entries_left);
        }
    }

    #[test]
    fn rules_that_are_not_understood_allow_nothing() {
        let entries = [(DEFAULT.to_owned(), "on nopass ~* +@all -novelty".to_owned())].into();
        assert!(Users::default().under(&parsed(&entries)).verify(b"default", b"").is_none());
    }
}
