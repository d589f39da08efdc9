//! The values of the settings that are about files.

use std::path::Path;
use std::time::Duration;

use skerry_net::settings::{Seconds, SettingValue};
use skerry_rdb::Flavor;

skerry_net::choice! {
    /// When the append-only file is synced.
    pub enum Fsync {
        Auto = "auto",
        Always = "always",
        EverySecond = "everysec",
        Never = "no",
    }
}

skerry_net::choice! {
    /// Whose format a snapshot takes where Redis's and Valkey's differ.
    pub enum RdbFlavor {
        Redis = "redis",
        Valkey = "valkey",
    }
}

impl From<RdbFlavor> for Flavor {
    fn from(setting: RdbFlavor) -> Flavor {
        match setting {
            RdbFlavor::Redis => Flavor::Redis,
            RdbFlavor::Valkey => Flavor::Valkey,
        }
    }
}

/// When a snapshot is due: each rule is a time since the last, and a number of changes.
#[derive(Clone, Debug)]
pub struct SaveRules(Vec<(Seconds, u64)>);

impl SaveRules {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn is_due(&self, elapsed: Duration, changes: u64) -> bool {
        self.0.iter().any(|&(Seconds(wait), least)| elapsed >= wait && changes >= least)
    }
}

impl SettingValue for SaveRules {
    const FORM: &'static str = "SECONDS CHANGES...";
    const SEVERAL_WORDS: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        let rule = |words: &[&str]| match *words {
            [wait, changes] => {
                let wait = Seconds::parse(wait).ok().filter(|wait| !wait.0.is_zero());
                wait.zip(changes.parse().ok())
            }
            _ => None,
        };
        let words: Vec<_> = text.split_whitespace().collect();
        let rules = words.chunks(2).map(rule).collect::<Option<_>>();
        rules.map(SaveRules).ok_or("Invalid save parameters".into())
    }

    fn render(&self) -> String {
        let rules = self.0.iter().map(|(wait, changes)| format!("{} {changes}", wait.render()));
        rules.collect::<Vec<_>>().join(" ")
    }
}

/// A name within the data folder.
#[derive(Clone, Debug)]
pub struct FileName(pub(crate) String);

impl SettingValue for FileName {
    const FORM: &'static str = "NAME";

    fn parse(text: &str) -> Result<Self, String> {
        let is_plain = Path::new(text).file_name().is_some_and(|name| name == text);
        is_plain.then(|| FileName(text.into())).ok_or("it can't be a path, just a filename".into())
    }

    fn render(&self) -> String {
        self.0.clone()
    }
}
