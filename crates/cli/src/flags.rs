//! Turns a table of settings into `--SETTING VALUE` flags and their help.

use std::ffi::OsString;
use std::marker::PhantomData;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use skerry_net::settings::{self, Directive, Quirk, Setting, SettingValue, Settings};
use skerry_net::trust::Secret;

/// The command line of a server role.
#[derive(Args)]
pub(crate) struct RoleArgs<S: Settings> {
    /// A file of settings: TOML, or a redis.conf
    file: Option<PathBuf>,
    #[command(flatten)]
    flags: SettingFlags<S>,
}

impl<S: Settings> RoleArgs<S> {
    pub(crate) fn load(&self) -> Result<S> {
        settings::load(self.file.as_deref(), &self.flags.given)
    }
}

/// What ends the help of a server role.
pub(crate) fn role_help(examples: &str) -> String {
    format!(
        "Settings are read from FILE, then from variables such as SKERRY_LOGLEVEL, then from \
         flags. The last one wins.\n\n{examples}"
    )
}

/// A flag for each setting of `S`, unless the command already has a flag of that name, and a hidden
/// one for each Redis directive that `S` does without.
pub(crate) struct SettingFlags<S> {
    /// Names and values, still as text: they are checked along with the other sources.
    pub(crate) given: Vec<(String, String)>,
    table: PhantomData<S>,
}

impl<S: Settings> Args for SettingFlags<S> {
    fn augment_args(command: Command) -> Command {
        let command = command.args(S::DIALECT.directives().map(hidden_flag));
        S::TABLE.iter().fold(command, |command, setting| {
            let taken = command.get_arguments().any(|arg| arg.get_long() == Some(&setting.name()));
            if taken { command } else { command.arg(flag(setting)) }
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<S: Settings> FromArgMatches for SettingFlags<S> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let directives = S::DIALECT.directives().map(|directive| directive.name().to_owned());
        let given = S::TABLE.iter().map(Setting::name).chain(directives).flat_map(|name| {
            let uses = matches.try_get_occurrences::<String>(&id(&name)).ok().flatten();
            let uses = uses.into_iter().flatten();
            uses.map(move |words| (name.clone(), Vec::from_iter(words.cloned()).join(" ")))
        });
        Ok(SettingFlags { given: given.collect(), table: PhantomData })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.given.extend(Self::from_arg_matches(matches)?.given);
        Ok(())
    }
}

fn flag<S>(setting: &Setting<S>) -> Arg {
    // The default goes in the help alone. As clap's default it would mask the other sources.
    let help = match setting.default {
        "" => setting.help.to_owned(),
        default => format!("{} [default: {default}]", setting.help),
    };
    let flag = bare_flag(&setting.name(), setting.several_words);
    let flag = match setting.quirk {
        // `redis-server --save` means `--save ""`.
        Some(Quirk::Repeated) => flag.num_args(0..).default_missing_value(""),
        // It is known only so that it can be refused with a reason.
        _ if setting.form == Secret::FORM => flag.allow_hyphen_values(true).hide(true),
        // The complaint about an unknown flag would show it.
        Some(Quirk::Secret) => flag.allow_hyphen_values(true),
        // Rules begin with hyphens too, so a line is one argument.
        Some(Quirk::Lines) => flag.num_args(1),
        _ => flag,
    };
    flag.visible_aliases(setting.aliases)
        .value_name(setting.form)
        .help(help)
        .help_heading("Settings")
}

fn hidden_flag(directive: Directive) -> Arg {
    bare_flag(directive.name(), directive.several_words)
        .aliases(directive.names().skip(1))
        .hide(true)
}

fn bare_flag(name: &str, several_words: bool) -> Arg {
    Arg::new(id(name))
        .long(name.to_owned())
        .action(ArgAction::Append)
        .num_args(1..=if several_words { usize::MAX } else { 1 })
        .allow_negative_numbers(true)
}

/// Keeps the `-::1` of `--bind 127.0.0.1 -::1` from being taken for flags, by putting a space
/// before it. Allowing values with a hyphen would make `--bind` swallow the flags that follow.
pub(crate) fn shield_addresses(words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut is_in_bind = false;
    let shield = |word: OsString| match word.to_str() {
        Some(flag) if flag.starts_with("--") || flag == "-h" => {
            is_in_bind = flag == "--bind";
            word
        }
        Some(address) if is_in_bind && address.starts_with('-') => format!(" {address}").into(),
        _ => word,
    };
    words.map(shield).collect()
}

/// Distinct from the id of any flag that a command declares itself.
fn id(name: &str) -> String {
    format!("setting {name}")
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};
    use skerry_protocol::Address;

    use super::*;
    use crate::{Cli, Command};

    #[test]
    fn no_two_flags_clash() {
        Cli::command().debug_assert();
    }

    #[test]
    fn flags_are_read_as_redis_server_reads_them() {
        let line = "skerry node --port 1 --slaveof db.example 6379 --bind 127.0.0.1 -::1 \
                    --save 1 1 --save --save 60 5 --hz 10 --save 9 9 --masterauth -x --port 2";
        let words = shield_addresses(line.split(' ').map(OsString::from));
        let Command::Node(args) = Cli::parse_from(words).command else { panic!() };
        let settings = args.load().unwrap();
        assert_eq!(settings.port, 2);
        assert_eq!(settings.replicaof, Some(Address::new("db.example", 6379)));
        assert_eq!(settings.bind.render(), "127.0.0.1 -::1");
        assert_eq!(settings.save.render(), "60 5 9 9");
        assert_eq!(settings.masterauth.render(), "-x");
    }
}
