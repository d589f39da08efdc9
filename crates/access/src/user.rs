//! A user: its passwords, and the selectors that say what it may do.

use std::fmt;
use std::sync::Arc;

use skerry_protocol::command::Command;
use skerry_protocol::resp::{Args, Reply};

use crate::password::Hash;
use crate::rule::{BadRule, Fault};
use crate::selector::{Denial, NewChannels, Selector};

#[derive(Clone)]
pub struct User {
    name: Arc<str>,
    is_enabled: bool,
    takes_any_password: bool,
    /// Only reported: every payload is checked, whoever sends it.
    sanitizes: bool,
    passwords: Vec<Hash>,
    /// The first has the rules that are outside any parentheses.
    selectors: Vec<Selector>,
    /// Tells it from an earlier user of the same name, which has been deleted.
    birth: u64,
}

impl User {
    /// It is off, and may do nothing.
    pub(crate) fn new(name: &str, channels: NewChannels) -> User {
        User {
            name: name.into(),
            is_enabled: false,
            takes_any_password: false,
            sanitizes: true,
            passwords: Vec::new(),
            selectors: vec![Selector::new(channels)],
            birth: 0,
        }
    }

    /// Stands in for one that is not known.
    pub fn powerless(name: &str) -> User {
        User::new(name, NewChannels::None)
    }

    /// Applies each rule in turn. A selector may be spread over several words.
    pub(crate) fn with(
        mut self,
        words: impl IntoIterator<Item = impl AsRef<str>>,
        channels: NewChannels,
    ) -> Result<User, BadRule> {
        let mut words = words.into_iter().enumerate();
        while let Some((index, first)) = words.next() {
            let mut rule = first.as_ref().to_owned();
            while rule.starts_with('(') && !rule.ends_with(')') {
                let Some((_, next)) = words.next() else {
                    let rule = first.as_ref().to_owned();
                    return Err(BadRule { index, rule, fault: Fault::Unmatched });
                };
                rule.extend([" ", next.as_ref()]);
            }
            self.apply(&rule, channels).map_err(|fault| BadRule { index, rule, fault })?;
        }
        Ok(self)
    }

    pub(crate) fn born(self, birth: u64) -> User {
        User { birth, ..self }
    }

    pub(crate) fn birth(&self) -> u64 {
        self.birth
    }

    fn apply(&mut self, rule: &str, channels: NewChannels) -> Result<(), Fault> {
        let hash = |digits| Hash::parse(digits).ok_or(Fault::MalformedHash);
        match rule.to_ascii_lowercase().as_str() {
            "" => {}
            "on" => self.is_enabled = true,
            "off" => self.is_enabled = false,
            "nopass" => (self.takes_any_password, self.passwords) = (true, Vec::new()),
            "resetpass" => (self.takes_any_password, self.passwords) = (false, Vec::new()),
            "sanitize-payload" => self.sanitizes = true,
            "skip-sanitize-payload" => self.sanitizes = false,
            "clearselectors" => self.selectors.truncate(1),
            "reset" => *self = User::new(&self.name, channels).born(self.birth),
            _ => match rule.split_at_checked(1).ok_or(Fault::Syntax)? {
                (">", password) => self.add_password(Hash::of(password.as_bytes())),
                ("#", digits) => self.add_password(hash(digits)?),
                ("<", password) => self.remove_password(Hash::of(password.as_bytes()))?,
                ("!", digits) => self.remove_password(hash(digits)?)?,
                ("(", rest) => self.add_selector(&rest[..rest.len() - 1], channels)?,
                _ => self.selectors[0].apply(rule)?,
            },
        }
        Ok(())
    }

    fn add_password(&mut self, hash: Hash) {
        self.takes_any_password = false;
        if !self.passwords.contains(&hash) {
            self.passwords.push(hash);
        }
    }

    fn remove_password(&mut self, hash: Hash) -> Result<(), Fault> {
        let index = self.passwords.iter().position(|&it| it == hash);
        self.passwords.remove(index.ok_or(Fault::NoSuchPassword)?);
        Ok(())
    }

    fn add_selector(&mut self, rules: &str, channels: NewChannels) -> Result<(), Fault> {
        let mut selector = Selector::new(channels);
        for rule in rules.split_whitespace() {
            // In the user's description, it would end the selector early.
            if rule.ends_with(')') {
                return Err(Fault::Syntax);
            }
            selector.apply(rule)?;
        }
        self.selectors.push(selector);
        Ok(())
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn shared_name(&self) -> Arc<str> {
        self.name.clone()
    }

    /// Whether it lets anyone in.
    pub(crate) fn is_open(&self) -> bool {
        self.is_enabled && self.takes_any_password
    }

    pub(crate) fn takes_any_password(&self) -> bool {
        self.takes_any_password
    }

    pub(crate) fn has_password(&self, password: Hash) -> bool {
        password.is_among(&self.passwords)
    }

    pub(crate) fn admits(&self, password: Hash) -> bool {
        self.is_enabled & (self.takes_any_password | self.has_password(password))
    }

    /// Whether no request of its need be checked.
    pub fn is_unrestricted(&self) -> bool {
        self.selectors.iter().any(Selector::is_unrestricted)
    }

    /// For a request of valid arity.
    pub fn check(&self, command: &Command, args: Args<'_>) -> Result<(), Denial> {
        let mut nearest = Denial::Command;
        for selector in &self.selectors {
            let Err(denial) = selector.check(command, args) else { return Ok(()) };
            nearest = nearest.max(denial);
        }
        Err(nearest)
    }

    /// Whether the request may also read keys that it does not name.
    pub fn may_read_any_key(&self, command: &Command, args: Args<'_>) -> bool {
        self.selectors.iter().any(|it| it.reads_all_keys() && it.check(command, args).is_ok())
    }

    pub fn may_listen(&self, name: &[u8], is_pattern: bool) -> bool {
        self.selectors.iter().any(|selector| selector.allows_channel(name, is_pattern))
    }

    /// Rules that make it again from a new user, with hashes in place of passwords.
    pub(crate) fn rules(&self) -> String {
        let mut words = Vec::from_iter(self.flags().map(str::to_owned));
        words.extend(self.passwords.iter().map(|hash| format!("#{hash}")));
        words.push(self.selectors[0].describe());
        words.extend(self.selectors[1..].iter().map(|it| format!("({})", it.describe())));
        words.join(" ")
    }

    /// The reply to `ACL GETUSER`.
    pub(crate) fn write(&self, reply: &mut Reply) {
        reply.map(6);
        reply.field("flags").set(self.flags().count());
        self.flags().for_each(|flag| reply.bulk(flag));
        reply.field("passwords").bulks(self.passwords.iter().map(Hash::to_string));
        self.selectors[0].write_fields(reply);
        reply.field("selectors").array(self.selectors.len() - 1);
        for selector in &self.selectors[1..] {
            reply.map(3);
            selector.write_fields(reply);
        }
    }

    fn flags(&self) -> impl Iterator<Item = &'static str> {
        let state = if self.is_enabled { "on" } else { "off" };
        let payloads = if self.sanitizes { "sanitize-payload" } else { "skip-sanitize-payload" };
        [Some(state), self.takes_any_password.then_some("nopass"), Some(payloads)]
            .into_iter()
            .flatten()
    }
}

/// It shows no hash, so that no log can.
impl fmt::Debug for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("User").field("name", &self.name).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use skerry_protocol::command::resolve;
    use skerry_protocol::resp::OwnedArgs;

    use super::*;

    fn user(rules: &str) -> Result<User, Fault> {
        User::powerless("ann").with(rules.split(' '), NewChannels::None).map_err(|bad| bad.fault)
    }

    #[test]
    fn a_request_must_fit_one_selector() {
        use Denial::*;

        for (rules, request, expected) in [
            ("+@read ~a*", "get ab", Ok(())),
            ("+@read ~a*", "mget a b", Err(Key(2))),
            ("+@read -get ~*", "get a", Err(Command)),
            ("+@all %W~a", "set a 1", Ok(())),
            ("+@all %W~a", "set a 1 get", Err(Key(1))),
            ("+@all %W~a", "lpop a", Err(Key(1))),
            ("+@all %W~a", "strlen a", Ok(())),
            ("+@all %R~a %W~b", "copy a b", Ok(())),
            ("(+@all %R~a) (+@all %W~b)", "copy a b", Err(Key(2))),
            ("+client -client|kill", "client id", Ok(())),
            ("+client -client|kill", "client kill id 1", Err(Command)),
            ("+select|0", "select 0", Ok(())),
            ("+select|0", "select 1", Err(Command)),
            ("+select|0 -@connection", "select 0", Err(Command)),
            ("-@all", "auth x", Ok(())),
            ("+@all &a*", "subscribe ab b", Err(Channel(2))),
            ("+@all &a*", "psubscribe a*", Ok(())),
            ("+@all &a?", "psubscribe a*", Err(Channel(1))),
            ("+@all &a", "spublish a b", Ok(())),
            ("+@all ~a", "spublish a a", Err(Channel(1))),
        ] {
            let args = OwnedArgs::new(&Vec::from_iter(request.split(' ')));
            let found = user(rules).unwrap().check(resolve(args.args()).unwrap(), args.args());
            assert_eq!(found, expected, "{rules}: {request}");
        }
    }

    #[test]
    fn a_description_makes_the_same_user_whatever_new_users_get() {
        for rules in [
            "on >a >b <a ~k %R~r %W~w &c +@all -@hash +hget -debug +debug|object",
            "nopass skip-sanitize-payload allkeys allchannels +select|0 (+get ~a) ( &* )",
            "%R~* ~a %W~* +config|get +config -config|set +@json +sentinel|masters",
            "~(a) &b) +get|c)",
        ] {
            let described = user(rules).unwrap().rules();
            let again = User::new("ann", NewChannels::All);
            let again = again.with(described.split(' '), NewChannels::All).unwrap();
            assert_eq!(again.rules(), described);
        }
    }

    #[test]
    fn a_mistake_is_never_taken_for_a_rule() {
        for (rules, fault) in [
            ("-flushal", Fault::UnknownName),
            ("-config|sett", Fault::UnknownName),
            ("-select|1", Fault::UnknownName),
            ("-@danger", Fault::UnknownName),
            ("db=0", Fault::Syntax),
            ("%~a", Fault::Syntax),
            ("é", Fault::Syntax),
            ("~a\nb", Fault::Syntax),
            ("(~a))", Fault::Syntax),
            ("(on)", Fault::Syntax),
            ("(", Fault::Unmatched),
            ("~* ~a", Fault::HasAllKeys),
            ("<a", Fault::NoSuchPassword),
            ("#abc", Fault::MalformedHash),
        ] {
            assert_eq!(user(rules).err(), Some(fault), "{rules}");
        }
    }
}
