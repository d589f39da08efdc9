//! How a cluster's catalog records its users.
//!
//! Every user of a cluster is there, those of its members' settings too. So a member that starts
//! with no settings for users has them all.

use std::collections::BTreeMap;
use std::sync::Arc;

use skerry_protocol::{Amendment, Catalog, CommandError};

use crate::edit::Change;
use crate::password::Hash;
use crate::{DEFAULT, Edit, Edited, NewChannels, User, Users};

const DELETED: &str = "deleted";
/// How many definitions of one user are remembered.
const MAX_SOURCES: usize = 64;

/// A catalog's users, read.
#[derive(Clone, Default)]
pub(crate) struct Shared {
    revision: u64,
    entries: BTreeMap<String, Entry>,
}

#[derive(Clone, Default)]
struct Entry {
    /// `None` once it has been deleted.
    user: Option<Arc<User>>,
    /// A digest of the last edit. Cluster clients send each to every node, and some rules would
    /// fail or pile up if they were applied twice.
    last_edit: String,
    /// Digests of the definitions that members' settings have brought. Each counts only the first
    /// time, so that a restart undoes no later change.
    sources: Vec<String>,
    /// As the catalog has it: the rules, the birth, the last edit and the sources, a line each.
    text: String,
}

impl Entry {
    fn read(name: &str, text: &str) -> Entry {
        let mut lines = text.lines();
        let [rules, birth, last_edit, sources] = [(); 4].map(|()| lines.next().unwrap_or_default());
        let user = (rules != DELETED || name == DEFAULT).then(|| {
            // Rules from a newer version may not be understood, and must not then allow anything.
            let user = User::powerless(name).with(rules.split(' '), NewChannels::None);
            let user = user.unwrap_or_else(|_| User::powerless(name));
            Arc::new(user.born(birth.parse().unwrap_or_default()))
        });
        let sources = sources.split_whitespace().map(str::to_owned).collect();
        Entry { user, last_edit: last_edit.to_owned(), sources, text: text.to_owned() }
    }

    /// Empty if there is nothing to remember.
    fn write(&self) -> String {
        let (rules, birth) = match &self.user {
            Some(user) => (user.rules(), user.birth()),
            None if self.sources.is_empty() => return String::new(),
            None => (DELETED.to_owned(), 0),
        };
        format!("{rules}\n{birth}\n{}\n{}", self.last_edit, self.sources.join(" "))
    }
}

fn digest(text: &str) -> String {
    Hash::of(text.as_bytes()).to_string()[..16].to_owned()
}

impl Shared {
    /// Reads only the entries that differ from its own.
    pub(crate) fn updated(&self, catalog: &Catalog) -> Shared {
        let update = |(name, text): (&String, &String)| {
            let known = self.entries.get(name).filter(|known| known.text == *text).cloned();
            (name.clone(), known.unwrap_or_else(|| Entry::read(name, text)))
        };
        Shared { revision: catalog.revision, entries: catalog.users.iter().map(update).collect() }
    }

    pub(crate) fn users(&self) -> Users {
        let mut users = Users::default();
        let entries = self.entries.iter();
        users.0.extend(entries.filter_map(|(name, it)| Some((name.clone(), it.user.clone()?))));
        users
    }

    /// Those of a member's own users whose definitions the catalog has never had.
    pub(crate) fn news<'a>(&self, own: &'a Users) -> Vec<&'a Arc<User>> {
        let is_known = |user: &User| {
            let entry = self.entries.get(user.name());
            entry.is_some_and(|entry| entry.sources.contains(&digest(&user.rules())))
        };
        own.defined().filter(|user| !is_known(user)).collect()
    }

    pub(crate) fn draft(
        self,
        edit: &Edit,
        channels: NewChannels,
    ) -> Result<(Amendment, Edited), CommandError> {
        let (mut draft, mut edited) = (Draft { shared: self, changed: Vec::new() }, Edited::Set);
        match &edit.0 {
            Change::Set { name, rules } => {
                let (mut users, this_edit) = (draft.shared.users(), digest(&format!("{rules:?}")));
                let birth = draft.birth();
                let entry = draft.entry(name);
                if entry.last_edit != this_edit {
                    users.apply(edit, channels, birth)?;
                    (entry.user, entry.last_edit) = (users.0.remove(name), this_edit);
                }
            }
            Change::Delete(names) => {
                edited = Edited::Deleted(names.iter().filter(|name| draft.delete(name)).count());
            }
            Change::Introduce(own) => {
                draft.shared.news(own).into_iter().for_each(|user| draft.define(user));
            }
            Change::Load { old, new } => {
                let gone = old.0.keys().filter(|&name| !new.0.contains_key(name));
                gone.for_each(|name| _ = draft.delete(name));
                new.defined().for_each(|user| draft.define(user));
            }
        }
        let Draft { shared, changed } = draft;
        let users = changed.into_iter().map(|name| (name.clone(), shared.entries[&name].write()));
        Ok((Amendment { users: users.collect(), ..Amendment::default() }, edited))
    }
}

struct Draft {
    shared: Shared,
    changed: Vec<String>,
}

impl Draft {
    fn entry(&mut self, name: &str) -> &mut Entry {
        self.changed.push(name.to_owned());
        self.shared.entries.entry(name.to_owned()).or_default()
    }

    /// That of a user which it creates.
    fn birth(&self) -> u64 {
        self.shared.revision + 1
    }

    /// Returns whether there was such a user.
    fn delete(&mut self, name: &str) -> bool {
        let entry = self.entry(name);
        entry.last_edit.clear();
        entry.user.take().is_some()
    }

    fn define(&mut self, user: &User) {
        let birth = if user.name() == DEFAULT { 0 } else { self.birth() };
        let (entry, source) = (self.entry(user.name()), digest(&user.rules()));
        let birth = entry.user.as_ref().map_or(birth, |earlier| earlier.birth());
        entry.user = Some(Arc::new(user.clone().born(birth)));
        entry.last_edit.clear();
        entry.sources.retain(|earlier| *earlier != source);
        entry.sources.insert(0, source);
        entry.sources.truncate(MAX_SOURCES);
    }
}

#[cfg(test)]
mod tests {
    use skerry_protocol::command::AclCommand;
    use skerry_protocol::resp::OwnedArgs;

    use super::*;
    use crate::Access;

    fn edit(request: &str) -> Edit {
        let command =
            if request.starts_with("deluser") { AclCommand::DelUser } else { AclCommand::SetUser };
        let words = Vec::from_iter(["acl"].into_iter().chain(request.split(' ')));
        Edit::asked_by(command, OwnedArgs::new(&words).args()).unwrap()
    }

    /// Makes a change through a member, which does not hear of it yet.
    fn commit(member: &Access, catalog: &mut Catalog, edit: &Edit) -> Edited {
        let (amendment, edited) = member.draft(edit, catalog).unwrap();
        catalog.amend(&Amendment { revision: catalog.revision, ..amendment }).unwrap();
        edited
    }

    fn start(catalog: &mut Catalog, lines: &str, requirepass: &str) -> Access {
        let own = Users::parse(lines, requirepass, NewChannels::None).unwrap();
        let member = Access::new(own, Access::default().options(), true);
        member.follow(catalog);
        if let Some(edit) = member.introduction() {
            assert!(member.welcome().is_early());
            commit(&member, catalog, &edit);
            member.follow(catalog);
        }
        assert!(!member.welcome().is_early());
        member
    }

    fn admits(member: &Access, name: &str, password: &str) -> bool {
        member.users().verify(name.as_bytes(), password.as_bytes()).is_some()
    }

    #[test]
    fn an_edit_that_is_sent_to_every_node_is_made_once() {
        let catalog = &mut Catalog::default();
        let member = start(catalog, "user ann on >old", "");
        for _ in 0..2 {
            commit(&member, catalog, &edit("setuser ann <old >new ~a allkeys (+get)"));
            assert_eq!(catalog.revision, 2);
        }
        assert!(admits(&start(catalog, "", ""), "ann", "new"));
    }

    #[test]
    fn settings_count_when_they_are_new_and_undo_nothing_when_they_are_not() {
        let catalog = &mut Catalog::default();
        start(catalog, "user ann on >a", "one");
        let bare = start(catalog, "", "");
        assert!(bare.needs_password() && admits(&bare, "ann", "a"));
        assert_eq!(commit(&bare, catalog, &edit("deluser ann bob")), Edited::Deleted(1));

        start(catalog, "user ann on >a", "two");
        let outdated = start(catalog, "user ann on >a", "one");
        assert!(admits(&outdated, "default", "two") && !admits(&outdated, "default", "one"));
        assert!(!admits(&outdated, "ann", "a"));
        assert_eq!(outdated.overridden(), ["ann", "default"]);
    }

    #[test]
    fn a_login_does_not_pass_to_a_later_user_of_the_same_name() {
        let catalog = &mut Catalog::default();
        let member = start(catalog, "user ann on >old", "");
        let request = OwnedArgs::new(&["AUTH", "ann", "old"]);
        let login = member.auth(request.args(), || unreachable!()).unwrap();
        commit(&member, catalog, &edit("setuser ann +get"));
        member.follow(catalog);
        assert!(member.renew(&login).is_some());
        commit(&member, catalog, &edit("deluser ann"));
        commit(&member, catalog, &edit("setuser ann on >new"));
        member.follow(catalog);
        assert!(member.renew(&login).is_none());
    }

    #[test]
    fn a_deleted_user_that_no_settings_have_leaves_nothing() {
        let catalog = &mut Catalog::default();
        let member = start(catalog, "", "");
        commit(&member, catalog, &edit("setuser ann on"));
        commit(&member, catalog, &edit("deluser ann"));
        assert!(catalog.users.is_empty());
    }

    #[test]
    fn rules_that_are_not_understood_allow_nothing() {
        let catalog = &mut Catalog::default();
        catalog.users.insert(DEFAULT.to_owned(), "on nopass ~* +@all -novelty".to_owned());
        assert!(!admits(&start(catalog, "", ""), "default", ""));
    }
}
