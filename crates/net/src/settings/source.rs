//! Where settings come from: a TOML file, then `SKERRY_*` variables, then flags.
//!
//! Each source is first reduced to [`Assignment`]s of text, so one code path checks them all and
//! every error can say where the mistake is. Nothing is ignored: a misspelt name stops the start.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use anyhow::{Context, Result, anyhow, bail};
use toml::{Spanned, Value};

use super::Settings;

/// Every environment variable that starts with this names a setting.
pub const VARIABLE_PREFIX: &str = "SKERRY_";

/// The defaults, overridden in turn by `file`, by the environment and by `flags`.
pub fn load<S: Settings>(file: Option<&Path>, flags: &[(String, String)]) -> Result<S> {
    let mut settings = S::default();
    for assignment in Assignment::gather(file, flags)? {
        assignment.apply(&mut settings)?;
    }
    Ok(settings)
}

/// A value that the user gave to a name, not yet checked.
#[derive(Clone, Debug)]
pub struct Assignment {
    /// In lower case, with `-` between words.
    pub name: String,
    pub value: String,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub enum Origin {
    File { path: PathBuf, line: usize },
    Variable(String),
    Flag,
}

impl Assignment {
    /// All that the user has assigned, in the order in which it takes effect.
    pub fn gather(file: Option<&Path>, flags: &[(String, String)]) -> Result<Vec<Assignment>> {
        let mut all = file.map(from_file).transpose()?.unwrap_or_default();
        all.extend(from_environment()?);
        all.extend(flags.iter().map(|(name, value)| Assignment::new(name, value, Origin::Flag)));
        Ok(all)
    }

    pub fn apply<S: Settings>(&self, settings: &mut S) -> Result<()> {
        let Assignment { name, value, origin } = self;
        let Some(setting) = S::find(name) else {
            let known = S::TABLE.iter().flat_map(|setting| setting.names());
            let likeness = |known: &String| strsim::jaro_winkler(name, known);
            let nearest = known.max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
            let nearest = nearest.unwrap_or_default();
            bail!("unknown setting `{name}` {origin}; the nearest known one is `{nearest}`");
        };
        (setting.set)(settings, value)
            .map_err(|why| anyhow!("invalid value {value:?} for `{name}` {origin}: {why}"))
    }

    fn new(name: &str, value: &str, origin: Origin) -> Assignment {
        let name = name.to_ascii_lowercase().replace('_', "-");
        Assignment { name, value: value.to_owned(), origin }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Origin::File { path, line } => write!(f, "on line {line} of {}", path.display()),
            Origin::Variable(name) => write!(f, "in the environment variable {name}"),
            Origin::Flag => f.write_str("on the command line"),
        }
    }
}

fn from_file(path: &Path) -> Result<Vec<Assignment>> {
    let text = fs::read_to_string(path)
        .with_context(|| format!("cannot read the settings file {}", path.display()))?;
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(&text)
        .with_context(|| format!("the settings file {} is not valid TOML", path.display()))?;
    let mut entries = Vec::from_iter(table);
    entries.sort_by_key(|(key, _)| key.span().start);

    let assignment = |(key, value): (Spanned<String>, Value)| {
        let line = 1 + text[..key.span().start].matches('\n').count();
        let origin = Origin::File { path: path.to_owned(), line };
        let value = as_typed(&value).with_context(|| {
            format!("`{key}` {origin} is a table: settings go at the top level of the file")
        })?;
        Ok(Assignment::new(key.get_ref(), &value, origin))
    };
    entries.into_iter().map(assignment).collect()
}

/// A TOML value as it would be typed after a flag. A table has no such form.
fn as_typed(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Boolean(yes) => Some(super::SettingValue::render(yes)),
        Value::Integer(_) | Value::Float(_) | Value::Datetime(_) => Some(value.to_string()),
        Value::Array(items) => {
            items.iter().map(as_typed).collect::<Option<Vec<_>>>().map(|words| words.join(" "))
        }
        Value::Table(_) => None,
    }
}

fn from_environment() -> Result<Vec<Assignment>> {
    let mut assignments = Vec::new();
    for (variable, value) in env::vars_os() {
        let variable = variable.to_string_lossy();
        if let Some(name) = variable.strip_prefix(VARIABLE_PREFIX) {
            let value = value.to_str().with_context(|| format!("{variable} is not UTF-8"))?;
            assignments.push(Assignment::new(name, value, Origin::Variable(variable.to_string())));
        }
    }
    Ok(assignments)
}

#[cfg(test)]
mod tests {
    use skerry_protocol::Address;

    use super::*;
    use crate::settings::ByteSize;

    crate::settings! {
        struct Sample {
            /// The port,
            /// for clients.
            port: u16 = "6379", fixed;
            /// A switch.
            cluster_enabled: bool = "no", fixed;
            /// A size.
            backlog_size: ByteSize = "1mb", live, aliases ["history-size"];
            /// A list.
            sentinels: Vec<Address> = "", fixed;
        }
    }

    fn load_text(text: &str, flags: &[(&str, &str)]) -> Result<String, String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("sample.toml");
        fs::write(&path, text).unwrap();
        let flags: Vec<_> =
            flags.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        match load::<Sample>(Some(&path), &flags) {
            Ok(sample) => {
                Ok(Vec::from_iter(Sample::TABLE.iter().map(|row| (row.get)(&sample))).join("|"))
            }
            Err(error) => Err(format!("{error:#}").replace(path.to_str().unwrap(), "FILE")),
        }
    }

    #[test]
    fn the_table_describes_the_struct() {
        let port = Sample::find("PORT").unwrap();
        assert_eq!((port.help, port.default, port.live), ("The port, for clients.", "6379", false));
        assert!(Sample::find("history-size").unwrap().live);
        assert_eq!(load_text("", &[]).unwrap(), "6379|no|1048576|");
    }

    #[test]
    fn a_file_may_use_natural_toml_and_come_from_windows() {
        let text = "port = 7000\ncluster_enabled = true\nHistory-Size = '2k'\n\
                    sentinels = [\n'a:1',\n'b:2',\n]\n";
        let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        for text in [text, &from_windows] {
            assert_eq!(load_text(text, &[]).unwrap(), "7000|yes|2000|a:1 b:2");
        }
    }

    #[test]
    fn a_flag_overrides_the_file() {
        assert_eq!(load_text("port = 1", &[("port", "2")]).unwrap(), "2|no|1048576|");
    }

    #[test]
    fn a_mistake_is_named_with_its_place() {
        assert_eq!(
            load_text("port = 1\n\nbaklog-size = 1", &[]).unwrap_err(),
            "unknown setting `baklog-size` on line 3 of FILE; \
             the nearest known one is `backlog-size`"
        );
        assert_eq!(
            load_text("", &[("port", "70000")]).unwrap_err(),
            "invalid value \"70000\" for `port` on the command line: \
             argument must be between 0 and 65535 inclusive"
        );
        assert_eq!(
            load_text("[node]\nport = 1", &[]).unwrap_err(),
            "`node` on line 1 of FILE is a table: settings go at the top level of the file"
        );
        assert!(load_text("port 6379", &[]).unwrap_err().contains("FILE is not valid TOML"));
    }
}
