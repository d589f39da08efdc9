//! What to send: the table of presets, or the user's own templates.

use anyhow::{Result, anyhow};

use super::BenchArgs;
use super::template::Template;

pub(super) struct Workload {
    pub(super) name: &'static str,
    pub(super) family: &'static str,
    pub(super) keys: usize,
    pub(super) members: usize,
    pub(super) preload: Vec<Template>,
    pub(super) commands: Vec<Template>,
}

impl Workload {
    pub(super) fn from_args(args: &BenchArgs) -> Result<Workload> {
        let mut workload = if args.commands.is_empty() {
            let preset = PRESETS.iter().find(|preset| preset.name == args.workload);
            preset.ok_or_else(|| anyhow!("no preset is named {}", args.workload))?.compile()?
        } else {
            let (preload, commands) = (args.preload.clone(), args.commands.clone());
            Workload { preload, commands, ..CUSTOM.compile()? }
        };
        workload.keys = args.keys.unwrap_or(workload.keys);
        workload.members = args.members.unwrap_or(workload.members);
        if args.no_preload {
            workload.preload.clear();
        }
        Ok(workload)
    }
}

pub(super) struct Preset {
    pub(super) name: &'static str,
    pub(super) about: &'static str,
    /// Follows the prefix in each key. Presets share a family only if each can work on what the
    /// others leave, so that they can run against one server in any order.
    family: &'static str,
    keys: usize,
    members: usize,
    /// Steps, in order. Each runs once for every key, or for every member if it has a `{member}`.
    preload: &'static [&'static str],
    /// Each request is one of these, at random. One that is listed twice is twice as likely.
    commands: &'static [&'static str],
}

impl Preset {
    fn compile(&self) -> Result<Workload> {
        let parse = |texts: &[&str]| texts.iter().map(|text| text.parse()).collect::<Result<_>>();
        let Preset { name, family, keys, members, .. } = *self;
        let (preload, commands) = (parse(self.preload)?, parse(self.commands)?);
        Ok(Workload { name, family, keys, members, preload, commands })
    }
}

const GET: &str = "GET {key}";
const SET: &str = "SET {key} {value}";
const SET_EX: &str = "SET {key} {value} EX 3600";

const CUSTOM: Preset = Preset {
    name: "custom",
    about: "",
    family: "my",
    keys: 1_000_000,
    members: 1,
    preload: &[],
    commands: &[],
};
const STRINGS: Preset = Preset { family: "st", preload: &[SET], ..CUSTOM };
const EXPIRING: Preset = Preset { family: "ex", preload: &[SET_EX], ..CUSTOM };
const COUNTERS: Preset = Preset { family: "ct", preload: &["SET {key} {number}"], ..CUSTOM };

pub(super) const PRESETS: &[Preset] = &[
    Preset { name: "get", about: "Read strings", commands: &[GET], ..STRINGS },
    Preset { name: "set", about: "Overwrite strings", commands: &[SET], ..STRINGS },
    Preset {
        name: "mixed",
        about: "Three reads for every write",
        commands: &[GET, GET, GET, SET],
        ..STRINGS
    },
    Preset {
        name: "mget",
        about: "Read ten strings with each request",
        commands: &["MGET {key} {key} {key} {key} {key} {key} {key} {key} {key} {key}"],
        ..STRINGS
    },
    Preset {
        name: "mset",
        about: "Overwrite four strings with each request",
        commands: &["MSET {key} {value} {key} {value} {key} {value} {key} {value}"],
        ..STRINGS
    },
    Preset { name: "get-ex", about: "Read strings that expire", commands: &[GET], ..EXPIRING },
    Preset {
        name: "set-ex",
        about: "Overwrite strings and renew their expiry",
        commands: &[SET_EX],
        ..EXPIRING
    },
    Preset { name: "incr", about: "Increment counters", commands: &["INCR {key}"], ..COUNTERS },
    Preset { name: "ping", about: "Touch no key", commands: &["PING"], ..CUSTOM },
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_preset_compiles_and_has_its_own_name() {
        for (index, preset) in PRESETS.iter().enumerate() {
            assert!(!preset.compile().unwrap().commands.is_empty(), "{}", preset.name);
            assert!(PRESETS[..index].iter().all(|earlier| earlier.name != preset.name));
        }
    }
}
