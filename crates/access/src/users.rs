//! A set of users, and the lines that describe it in a file.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::password::Hash;
use crate::rule::is_one_word;
use crate::{Edit, NewChannels, User};

/// The user of a connection that has named no other. It always exists.
pub const DEFAULT: &str = "default";

#[derive(Clone, Debug)]
pub struct Users(pub(crate) BTreeMap<String, Arc<User>>);

/// Any word could be a password, so this quotes none.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {why}")]
pub struct LineError {
    /// Counted from 1.
    pub line: usize,
    pub why: String,
}

/// Just `default`, which lets anyone do anything.
impl Default for Users {
    fn default() -> Users {
        let open =
            User::powerless(DEFAULT).with(["on", "nopass", "~*", "&*", "+@all"], NewChannels::None);
        let open = open.expect("these rules are sound");
        Users([(DEFAULT.to_owned(), Arc::new(open))].into())
    }
}

impl Users {
    /// Reads lines of the form `user NAME RULE...`. `requirepass` goes to a `default` that they
    /// leave without a password.
    pub fn parse(text: &str, requirepass: &str, channels: NewChannels) -> Result<Users, LineError> {
        let mut named = BTreeMap::new();
        for (line, text) in (1..).zip(text.lines()) {
            let fail = |why: String| LineError { line, why };
            let (name, rules) = match Vec::from_iter(text.split_whitespace())[..] {
                [] => continue,
                [first, ..] if first.starts_with('#') => continue,
                ["user", name, ref rules @ ..] if is_one_word(name) => (name, rules.to_vec()),
                _ => return Err(fail("it should start with `user` and a name".into())),
            };
            let user = User::new(name, channels).with(rules, channels).map_err(|bad| {
                fail(format!("rule {} of user '{name}': {}", bad.index + 1, bad.fault))
            })?;
            if named.insert(name.to_owned(), Arc::new(user)).is_some() {
                return Err(fail(format!("Duplicate user '{name}' found")));
            }
        }
        let mut users = Users::default();
        users.0.extend(named);
        if users.default_user().takes_any_password() {
            let edit = Edit::require_password(requirepass.as_bytes());
            users.apply(&edit, channels, 0).expect("any text is a password");
        }
        Ok(users)
    }

    pub fn get(&self, name: &[u8]) -> Option<&Arc<User>> {
        self.0.get(str::from_utf8(name).ok()?)
    }

    pub(crate) fn default_user(&self) -> &Arc<User> {
        &self.0[DEFAULT]
    }

    /// In order of name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<User>> {
        self.0.values()
    }

    /// All but a `default` that is as it would be with no settings.
    pub(crate) fn defined(&self) -> impl Iterator<Item = &Arc<User>> {
        let is_untouched = |it: &User| it.name() == DEFAULT && it.is_open() && it.is_unrestricted();
        self.iter().filter(move |user| !is_untouched(user))
    }

    /// What [`Users::parse`] reads.
    pub fn lines(&self) -> impl ExactSizeIterator<Item = String> {
        self.iter().map(|user| format!("user {} {}", user.name(), user.rules()))
    }

    /// Whether this is among the passwords of `default`.
    pub fn has_default_password(&self, password: &str) -> bool {
        self.default_user().has_password(Hash::of(password.as_bytes()))
    }

    /// The user, if it is on and this is its password.
    pub(crate) fn verify(&self, name: &[u8], password: &[u8]) -> Option<&Arc<User>> {
        // Hashed first, so that an unknown name takes about as long.
        let password = Hash::of(password);
        self.get(name).filter(|user| user.admits(password))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str, requirepass: &str) -> Result<Users, LineError> {
        Users::parse(text, requirepass, NewChannels::None)
    }

    #[test]
    fn no_file_leaves_default_open_despite_requirepass() {
        for text in ["", "user ann on", "user default on nopass ~* +@all"] {
            let users = parse(text, "secret").unwrap();
            assert!(users.verify(b"default", b"secret").is_some(), "{text}");
            assert!(users.verify(b"default", b"").is_none(), "{text}");
        }
        let users = parse("user default on >own", "secret").unwrap();
        assert!(users.has_default_password("own") && !users.has_default_password("secret"));
    }

    #[test]
    fn an_error_says_where_and_quotes_no_rule() {
        for (text, error) in [
            ("# ann\n\nuser ann on hunter2", "line 3: rule 2 of user 'ann': Syntax error"),
            ("hunter2", "line 1: it should start with `user` and a name"),
            ("user ann\nuser ann", "line 2: Duplicate user 'ann' found"),
        ] {
            assert_eq!(parse(text, "").unwrap_err().to_string(), error);
        }
    }
}
