//! One set of commands, keys and channels. A request must fit wholly within one of its user's.

use skerry_protocol::command::{Command, CommandId, Flags, KeyAccess, PubSubCommand};
use skerry_protocol::glob;
use skerry_protocol::resp::{Args, Reply};

use crate::commands::Commands;
use crate::rule::{Fault, is_one_word};

const EVERYTHING: &str = "*";

#[derive(Clone)]
pub(crate) struct Selector {
    commands: Commands,
    keys: Vec<(String, Rights)>,
    channels: Vec<String>,
}

bitflags::bitflags! {
    #[derive(Clone, Copy, PartialEq, Eq)]
    struct Rights: u8 {
        const READ = 1;
        const WRITE = 2;
    }
}

/// The channels that a new user or selector has: `acl-pubsub-default`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NewChannels {
    #[default]
    None,
    All,
}

/// Why a request is not allowed. The greater is the one that came nearer to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Denial {
    Command,
    /// With the index of the argument.
    Key(usize),
    Channel(usize),
}

impl Selector {
    pub(crate) fn new(channels: NewChannels) -> Selector {
        let channels = Vec::from_iter((channels == NewChannels::All).then(|| EVERYTHING.into()));
        Selector { commands: Commands::all(false), keys: Vec::new(), channels }
    }

    pub(crate) fn apply(&mut self, rule: &str) -> Result<(), Fault> {
        match rule.to_ascii_lowercase().as_str() {
            "allkeys" | "~*" => self.keys = vec![(EVERYTHING.into(), Rights::all())],
            "resetkeys" => self.keys.clear(),
            "allchannels" | "&*" => self.channels = vec![EVERYTHING.into()],
            "resetchannels" => self.channels.clear(),
            "allcommands" => self.commands = Commands::all(true),
            "nocommands" => self.commands = Commands::all(false),
            // Valkey writes this in its files, for a user that is not kept to some databases.
            "alldbs" => {}
            _ => match rule.split_at_checked(1).ok_or(Fault::Syntax)? {
                ("~", pattern) => self.add_keys(pattern, Rights::all())?,
                ("%", rest) => {
                    let (letters, pattern) = rest.split_once('~').ok_or(Fault::Syntax)?;
                    let rights = match letters.to_ascii_lowercase().as_str() {
                        "r" => Rights::READ,
                        "w" => Rights::WRITE,
                        "rw" | "wr" => Rights::all(),
                        _ => return Err(Fault::Syntax),
                    };
                    self.add_keys(pattern, rights)?;
                }
                ("&", pattern) => self.add_channels(pattern)?,
                ("+", name) => self.commands.set(name, true)?,
                ("-", name) => self.commands.set(name, false)?,
                _ => return Err(Fault::Syntax),
            },
        }
        Ok(())
    }

    fn add_keys(&mut self, pattern: &str, rights: Rights) -> Result<(), Fault> {
        if self.has_all_keys(Rights::all()) {
            return Err(Fault::HasAllKeys);
        } else if !is_one_word(pattern) {
            return Err(Fault::Syntax);
        }
        match self.keys.iter_mut().find(|(known, _)| known == pattern) {
            Some((_, known)) => *known |= rights,
            None => self.keys.push((pattern.to_owned(), rights)),
        }
        // Otherwise its description would have patterns after `~*`, and could not be read back.
        if self.has_all_keys(Rights::all()) {
            self.keys.retain(|(pattern, _)| pattern == EVERYTHING);
        }
        Ok(())
    }

    fn add_channels(&mut self, pattern: &str) -> Result<(), Fault> {
        if self.has_all_channels() {
            return Err(Fault::HasAllChannels);
        } else if !is_one_word(pattern) {
            return Err(Fault::Syntax);
        } else if !self.channels.iter().any(|known| known == pattern) {
            self.channels.push(pattern.to_owned());
        }
        Ok(())
    }

    fn has_all_keys(&self, rights: Rights) -> bool {
        self.keys.iter().any(|(pattern, has)| pattern == EVERYTHING && has.contains(rights))
    }

    fn has_all_channels(&self) -> bool {
        self.channels == [EVERYTHING]
    }

    pub(crate) fn reads_all_keys(&self) -> bool {
        self.has_all_keys(Rights::READ)
    }

    pub(crate) fn is_unrestricted(&self) -> bool {
        self.commands.are_all_allowed()
            && self.has_all_keys(Rights::all())
            && self.has_all_channels()
    }

    /// For a request of valid arity.
    pub(crate) fn check(&self, command: &Command, args: Args<'_>) -> Result<(), Denial> {
        use PubSubCommand::{PSubscribe, Publish, SPublish, SSubscribe, Subscribe};

        if !command.has(Flags::NO_AUTH) && !self.commands.allow(command, args) {
            return Err(Denial::Command);
        }
        for spec in command.keys.iter().filter(|it| !it.access.contains(KeyAccess::NOT_KEY)) {
            let needed = Rights::for_access(command.key_access(spec, args));
            let is_denied = |&at: &usize| !self.allows_key(&args[at], needed);
            if let Some(at) = spec.search.positions(args).find(is_denied) {
                return Err(Denial::Key(at));
            }
        }
        let (mut channels, are_patterns) = match command.id {
            CommandId::PubSub(Publish | SPublish) => (1..2, false),
            CommandId::PubSub(Subscribe | SSubscribe) => (1..args.len(), false),
            CommandId::PubSub(PSubscribe) => (1..args.len(), true),
            _ => return Ok(()),
        };
        let denied = channels.find(|&at| !self.allows_channel(&args[at], are_patterns));
        denied.map_or(Ok(()), |at| Err(Denial::Channel(at)))
    }

    fn allows_key(&self, key: &[u8], needed: Rights) -> bool {
        let mut keys = self.keys.iter();
        keys.any(|(pattern, has)| has.contains(needed) && glob::matches(pattern.as_bytes(), key))
    }

    /// A pattern must be spelt as it is in a rule, since one that only matches it could be wider.
    pub(crate) fn allows_channel(&self, name: &[u8], is_pattern: bool) -> bool {
        let covers =
            |rule: &[u8]| if is_pattern { rule == name } else { glob::matches(rule, name) };
        self.has_all_channels() || self.channels.iter().any(|rule| covers(rule.as_bytes()))
    }

    /// Rules that make it again, whatever `acl-pubsub-default` says.
    pub(crate) fn describe(&self) -> String {
        let reset = if self.has_all_channels() { "" } else { "resetchannels" };
        let parts = [&self.key_rules(), reset, &self.channel_rules(), &self.commands.describe()];
        Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(" ")
    }

    /// Three fields of a map.
    pub(crate) fn write_fields(&self, reply: &mut Reply) {
        reply.field("commands").bulk(self.commands.describe());
        reply.field("keys").bulk(self.key_rules());
        reply.field("channels").bulk(self.channel_rules());
    }

    fn key_rules(&self) -> String {
        let rule = |(pattern, rights): &(String, Rights)| match *rights {
            Rights::READ => format!("%R~{pattern}"),
            Rights::WRITE => format!("%W~{pattern}"),
            _ => format!("~{pattern}"),
        };
        Vec::from_iter(self.keys.iter().map(rule)).join(" ")
    }

    fn channel_rules(&self) -> String {
        Vec::from_iter(self.channels.iter().map(|pattern| format!("&{pattern}"))).join(" ")
    }
}

impl Rights {
    /// Either right will do for a command that sees only a key's size, type or existence.
    fn for_access(access: KeyAccess) -> Rights {
        let (mut rights, changes) =
            (Rights::empty(), KeyAccess::INSERT | KeyAccess::UPDATE | KeyAccess::DELETE);
        rights.set(Rights::READ, access.contains(KeyAccess::ACCESS));
        rights.set(Rights::WRITE, access.intersects(changes));
        rights
    }
}
