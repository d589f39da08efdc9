//! What to send: a preset, or the user's own templates.

use anyhow::{Result, anyhow};

use super::BenchArgs;
use super::presets::{CUSTOM, PRESETS};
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
        if args.multi {
            workload.commands = vec![Template::transaction(&workload.commands)];
        }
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
    pub(super) family: &'static str,
    pub(super) keys: usize,
    pub(super) members: usize,
    /// Steps, in order. Each runs once for every key, or for every member if it has a `{member}`.
    pub(super) preload: &'static [&'static str],
    /// Each request is one of these, at random. One that is listed twice is twice as likely.
    pub(super) commands: &'static [&'static str],
}

impl Preset {
    fn compile(&self) -> Result<Workload> {
        let parse = |texts: &[&str]| texts.iter().map(|text| text.parse()).collect::<Result<_>>();
        let Preset { name, family, keys, members, .. } = *self;
        let (preload, commands) = (parse(self.preload)?, parse(self.commands)?);
        Ok(Workload { name, family, keys, members, preload, commands })
    }
}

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
