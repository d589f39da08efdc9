//! Turns a table of settings into `--SETTING VALUE` flags and their help.

use std::marker::PhantomData;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use skerry_net::settings::{self, Setting, Settings};

/// The command line of a server role.
#[derive(Args)]
#[command(after_help = "Settings are read from FILE, then from variables such as \
                        SKERRY_LOGLEVEL, then from flags. The last one wins.")]
pub(crate) struct RoleArgs<S: Settings> {
    /// A TOML file of settings
    file: Option<PathBuf>,
    #[command(flatten)]
    flags: SettingFlags<S>,
}

impl<S: Settings> RoleArgs<S> {
    pub(crate) fn load(&self) -> Result<S> {
        settings::load(self.file.as_deref(), &self.flags.given)
    }
}

/// A flag for each setting of `S`, unless the command already has a flag of that name.
pub(crate) struct SettingFlags<S> {
    /// Names and values, still as text: they are checked along with the other sources.
    pub(crate) given: Vec<(String, String)>,
    table: PhantomData<S>,
}

impl<S: Settings> Args for SettingFlags<S> {
    fn augment_args(command: Command) -> Command {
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
        let given = S::TABLE.iter().filter_map(|setting| {
            let words = matches.try_get_many::<String>(&id(setting)).ok()??;
            Some((setting.name(), Vec::from_iter(words.cloned()).join(" ")))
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
    Arg::new(id(setting))
        .long(setting.name())
        .visible_aliases(setting.aliases)
        .value_name(setting.form)
        .num_args(1..=if setting.several_words { usize::MAX } else { 1 })
        .allow_negative_numbers(true)
        .help(help)
        .help_heading("Settings")
}

/// Distinct from the id of any flag that a command declares itself.
fn id<S>(setting: &Setting<S>) -> String {
    format!("setting {}", setting.field)
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};
    use skerry_protocol::Address;

    use crate::{Cli, Command};

    #[test]
    fn no_two_flags_clash() {
        Cli::command().debug_assert();
    }

    #[test]
    fn flags_are_read_as_redis_server_reads_them() {
        let line = "skerry node --port 1 --slaveof db.example 6379 --bind ::1 127.0.0.1 --port 2";
        let Command::Node(args) = Cli::parse_from(line.split(' ')).command else { panic!() };
        let settings = args.load().unwrap();
        assert_eq!(settings.port, 2);
        assert_eq!(settings.replicaof, Some(Address::new("db.example", 6379)));
        assert_eq!(settings.bind.len(), 2);
    }
}
