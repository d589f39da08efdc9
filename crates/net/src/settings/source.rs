//! Where settings come from: a file, then `SKERRY_*` variables, then flags.
//!
//! Each source is first reduced to [`Assignment`]s of text, so one code path checks them all and
//! every error can say where the mistake is. Nothing is dropped in silence: a misspelt name stops
//! the start, and a Redis directive that has no effect is logged.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{self, Path, PathBuf};
use std::{env, fmt};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};

use super::file::Format;
use super::{Directive, Loss, Quirk, Setting, Settings, include};

/// Every environment variable that starts with this names a setting.
pub const VARIABLE_PREFIX: &str = "SKERRY_";

/// The defaults, overridden in turn by `file`, by the environment and by `flags`.
pub fn load<S: Settings>(file: Option<&Path>, flags: &[(String, String)]) -> Result<S> {
    let file = file.map(include::read).transpose()?;
    let mut assignments = file.as_ref().map(include::expand).transpose()?.unwrap_or_default();
    assignments.extend(Assignment::outside_files(flags)?);
    let mut settings: S = resolve(&assignments)?;
    if let Some(file) = file {
        settings.provenance_mut().file = Some((path::absolute(file.path)?, file.format));
    }
    Ok(settings)
}

/// The defaults, overridden by each of `assignments` in turn.
pub fn resolve<S: Settings>(assignments: &[Assignment]) -> Result<S> {
    let (mut settings, mut absent) = (S::default(), Vec::<(Directive, &Assignment)>::new());
    let mut gathered = BTreeMap::new();
    for assignment in assignments {
        if let Some(setting) = S::find(&assignment.name) {
            assignment.apply(setting, &mut settings)?;
            // Lines are set aside once they are checked, or each would be read again with the next.
            if setting.quirk == Some(Quirk::Lines) {
                let (_, lines) = gathered.entry(setting.field).or_insert((setting, Vec::new()));
                if assignment.value.is_empty() {
                    lines.clear();
                }
                lines.push((setting.get)(&settings));
                (setting.set)(&mut settings, "").map_err(anyhow::Error::msg)?;
            }
        } else if let Some(directive) = S::DIALECT.find(&assignment.name) {
            assignment.check_words(directive.several_words)?;
            absent
                .retain(|(earlier, _)| earlier.several_words || earlier.name() != directive.name());
            absent.push((directive, assignment));
        } else {
            return Err(assignment.unknown::<S>());
        }
    }
    for (setting, lines) in gathered.into_values() {
        (setting.set)(&mut settings, &lines.join("\n")).map_err(anyhow::Error::msg)?;
    }
    let provenance = settings.provenance_mut();
    for (directive, Assignment { name, value, origin, .. }) in absent {
        match directive.loss(value) {
            Loss::Nothing => _ = provenance.ignored.insert(name.clone()),
            Loss::Surprise(what) => {
                provenance.surprises.push(format!("`{name}` {origin} has no effect: {what}"));
            }
            Loss::Protection(why) => bail!(
                "cannot honour `{name}` {origin}: {why}\n\
                 Remove it to start without what it asks for."
            ),
        }
    }
    Ok(settings)
}

/// A value that the user gave to a name, not yet checked.
#[derive(Clone)]
pub struct Assignment {
    /// In lower case, with `-` between words.
    pub name: String,
    pub value: String,
    pub origin: Origin,
    /// Whether the value was joined from the words of a line.
    pub(super) has_several_words: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    File { path: PathBuf, line: usize, format: Format },
    Variable(String),
    Flag,
}

/// How a role's settings came to be.
#[derive(Clone, Debug, Default)]
pub struct Provenance {
    pub(super) file: Option<(PathBuf, Format)>,
    /// By each setting's own name.
    pub(super) origins: BTreeMap<String, Origin>,
    ignored: BTreeSet<String>,
    surprises: Vec<String>,
}

impl Assignment {
    /// What the environment and then `flags` assign.
    pub fn outside_files(flags: &[(String, String)]) -> Result<Vec<Assignment>> {
        let mut all = Vec::new();
        for (variable, value) in env::vars_os() {
            let variable = variable.to_string_lossy();
            if let Some(name) = variable.strip_prefix(VARIABLE_PREFIX) {
                let value = value.to_str().with_context(|| format!("{variable} is not UTF-8"))?;
                all.push(Assignment::new(name, value, Origin::Variable(variable.to_string())));
            }
        }
        all.extend(flags.iter().map(|(name, value)| Assignment::new(name, value, Origin::Flag)));
        Ok(all)
    }

    pub(super) fn new(name: &str, value: &str, origin: Origin) -> Assignment {
        let (name, value) = (normal_name(name), value.to_owned());
        Assignment { name, value, origin, has_several_words: false }
    }

    pub(super) fn apply<S: Settings>(&self, setting: &Setting<S>, settings: &mut S) -> Result<()> {
        let Assignment { name, value, origin, .. } = self;
        self.check_words(setting.several_words)?;
        let earlier = settings.provenance().origins.get(&setting.name());
        let adds = setting.quirk == Some(Quirk::Repeated)
            && !value.is_empty()
            && origin.is_read_as_redis_does()
            && earlier.is_some_and(Origin::is_read_as_redis_does);
        let whole = match setting.quirk {
            Some(Quirk::Lines) if !value.is_empty() => {
                &format!("{}\n{value}", (setting.get)(settings))
            }
            _ if adds => &format!("{} {value}", (setting.get)(settings)),
            _ => value,
        };
        (setting.set)(settings, whole).map_err(|why| match setting.quirk {
            Some(Quirk::Secret) => anyhow!("invalid value for `{name}` {origin}"),
            Some(Quirk::Lines) => anyhow!("invalid value for `{name}` {origin}: {why}"),
            _ => anyhow!("invalid value {value:?} for `{name}` {origin}: {why}"),
        })?;
        settings.provenance_mut().origins.insert(setting.name(), origin.clone());
        Ok(())
    }

    pub(super) fn check_words(&self, takes_several: bool) -> Result<()> {
        let Assignment { name, origin, .. } = self;
        ensure!(
            takes_several || !self.has_several_words,
            "`{name}` {origin} takes one value: quote one that has spaces, \
             leave out any `=`, and put a comment on a line of its own"
        );
        Ok(())
    }

    fn unknown<S: Settings>(&self) -> Error {
        let Assignment { name, origin, .. } = self;
        let absent = S::DIALECT.directives().flat_map(Directive::names).map(str::to_owned);
        let known = absent.chain(S::TABLE.iter().flat_map(|setting| setting.names()));
        let likeness = |known: &String| strsim::jaro_winkler(name, known);
        let nearest = known.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default();
        anyhow!("unknown setting `{name}` {origin}; the nearest known one is `{nearest}`")
    }
}

pub(super) fn normal_name(name: &str) -> String {
    name.to_ascii_lowercase().replace('_', "-")
}

impl Origin {
    /// Redis reads its flags as further lines of its file.
    fn is_read_as_redis_does(&self) -> bool {
        matches!(self, Origin::Flag | Origin::File { format: Format::Redis, .. })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Origin::File { path, line, .. } => write!(f, "on line {line} of {}", path.display()),
            Origin::Variable(name) => write!(f, "in the environment variable {name}"),
            Origin::Flag => f.write_str("on the command line"),
        }
    }
}

impl Provenance {
    /// The absolute path of the settings file.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_ref().map(|(path, _)| path.as_path())
    }

    /// Where the setting called `name` was given, if it was.
    pub fn origin(&self, name: &str) -> Option<&Origin> {
        self.origins.get(name)
    }

    /// The error for a value that is well formed and cannot be used.
    pub fn blame(&self, name: &str, why: impl fmt::Display) -> Error {
        let place = self.origins.get(name).map(|origin| format!(" {origin}")).unwrap_or_default();
        anyhow!("cannot use the setting `{name}`{place}: {why}")
    }

    /// Notes that a setting has been changed since the start.
    pub fn forget(&mut self, name: &str) {
        self.origins.remove(name);
    }

    /// The lines to log about directives that were accepted and have no effect.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let names = Vec::from_iter(self.ignored.iter().map(String::as_str)).join(", ");
        let ignored = format!("these Redis directives have no effect here: {names}");
        (!names.is_empty()).then_some(ignored).into_iter().chain(self.surprises.iter().cloned())
    }
}
