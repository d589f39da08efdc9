//! Changes to users.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use skerry_protocol::CommandError;
use skerry_protocol::command::AclCommand;
use skerry_protocol::resp::{Args, Reply};

use crate::password::Hash;
use crate::rule::{conceal, is_one_word};
use crate::{DEFAULT, NewChannels, User, Users};

/// It holds hashes, and no password.
#[derive(Clone)]
pub struct Edit(pub(crate) Change);

#[derive(Clone)]
pub(crate) enum Change {
    Set {
        name: String,
        rules: Vec<String>,
    },
    Delete(BTreeSet<String>),
    /// The users of a member's settings, as it starts.
    Introduce(Users),
    /// Those of an ACL file, as it was last read and as it is.
    Load {
        old: Users,
        new: Users,
    },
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
    /// Changes nothing if it fails. A user that it creates has this `birth`.
    pub(crate) fn apply(
        &mut self,
        edit: &Edit,
        channels: NewChannels,
        birth: u64,
    ) -> Result<Edited, CommandError> {
        match &edit.0 {
            Change::Set { name, rules } => {
                let known = self.0.get(name).map(|user| (**user).clone());
                let user = known.unwrap_or_else(|| User::new(name, channels).born(birth));
                self.0.insert(name.clone(), Arc::new(user.with(rules, channels)?));
            }
            Change::Delete(names) => {
                let deleted = names.iter().filter_map(|name| self.0.remove(name));
                return Ok(Edited::Deleted(deleted.count()));
            }
            Change::Introduce(new) | Change::Load { new, .. } => {
                let inherit = |(name, user): (&String, &Arc<User>)| {
                    let birth = self.0.get(name).map_or(birth, |earlier| earlier.birth());
                    (name.clone(), Arc::new((**user).clone().born(birth)))
                };
                *self = Users(new.0.iter().map(inherit).collect());
            }
        }
        Ok(Edited::Set)
    }
}
