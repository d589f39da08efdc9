//! Settings, each stated once.
//!
//! A role declares its settings with [`settings!`](crate::settings!), which yields a plain struct
//! and a table that describes it. Files, variables, flags, `CONFIG`, `--help` and the reference
//! page all go through that table, so they cannot disagree about a name, a type or a default.

mod dialect;
mod file;
mod include;
mod rewrite;
mod source;
#[cfg(test)]
mod tests;
mod value;

use std::collections::BTreeMap;

pub use dialect::{Absent, Dialect, Directive, Loss};
pub use rewrite::rewrite;
use skerry_protocol::glob;
pub use source::{Assignment, Origin, Provenance, VARIABLE_PREFIX, load, resolve};
pub(crate) use value::as_arguments;
pub use value::{ByteSize, Millis, Seconds, SettingValue};

/// The settings of one role. Implemented by [`settings!`](crate::settings!).
pub trait Settings: Clone + Default + 'static {
    /// One row for each field, in the order of declaration.
    const TABLE: &'static [Setting<Self>];
    const DIALECT: Dialect = Dialect::PLAIN;

    fn provenance(&self) -> &Provenance;
    fn provenance_mut(&mut self) -> &mut Provenance;

    /// The names and values that `CONFIG GET` gives for these patterns.
    fn matching<'a>(&self, patterns: impl Iterator<Item = &'a [u8]>) -> BTreeMap<String, String> {
        let patterns: Vec<_> = patterns.map(<[u8]>::to_ascii_lowercase).collect();
        let is_wanted =
            |name: &String| patterns.iter().any(|it| glob::matches(it, name.as_bytes()));
        let found = |row: &'static Setting<Self>| {
            row.names().filter(is_wanted).map(|name| (name, (row.get)(self)))
        };
        Self::TABLE.iter().filter(|row| row.quirk != Some(Quirk::Lines)).flat_map(found).collect()
    }

    /// The setting with this name or alias, in any letter case.
    fn find(name: &str) -> Option<&'static Setting<Self>> {
        Self::TABLE.iter().find(|row| row.names().any(|known| known.eq_ignore_ascii_case(name)))
    }
}

/// One field of `S`, as its users see it.
pub struct Setting<S> {
    /// The field's name in Rust. Users know it by [`Setting::name`].
    pub field: &'static str,
    pub aliases: &'static [&'static str],
    pub help: &'static str,
    /// As a user would type it.
    pub default: &'static str,
    /// See [`SettingValue::FORM`].
    pub form: &'static str,
    /// See [`SettingValue::SEVERAL_WORDS`].
    pub several_words: bool,
    /// Whether `CONFIG SET` may change it.
    pub live: bool,
    pub quirk: Option<Quirk>,
    pub get: fn(&S) -> String,
    /// See [`SettingValue::arguments`].
    pub arguments: fn(&S) -> String,
    /// Changes nothing if it fails.
    pub set: fn(&mut S, &str) -> Result<(), String>,
}

/// A way in which a setting is unlike most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    /// Its value appears in no error and no log.
    Secret,
    /// Its lines in a `redis.conf`, and its flags, add up. An empty one clears those before it.
    Repeated,
    /// It is a list of lines, to which every source adds. An empty one clears those before it. Its
    /// value appears in no error, and `CONFIG GET` leaves it out.
    Lines,
    /// A rewritten file never has it.
    OneStart,
}

impl<S> Setting<S> {
    pub fn name(&self) -> String {
        self.field.replace('_', "-")
    }

    /// The name, then the aliases.
    pub fn names(&self) -> impl Iterator<Item = String> {
        std::iter::once(self.name()).chain(self.aliases.iter().map(|&alias| alias.to_owned()))
    }
}

/// Declares a struct of settings and implements [`Settings`] for it.
///
/// A field's doc comment is its help. Its default is written as a user would type it. It is
/// `live` if `CONFIG SET` may change it, and otherwise `fixed`. A [`Quirk`] may follow, as in
/// `live + Secret`. The struct may be followed by `dialect = ...;`, which gives its [`Dialect`].
///
/// ```
/// use skerry_net::settings::{ByteSize, Settings};
///
/// skerry_net::settings! {
///     pub struct Example {
///         /// The port for clients.
///         port: u16 = "6379", fixed;
///         /// How much of the log is kept.
///         backlog_size: ByteSize = "1kb", live, aliases ["history-size"];
///     }
/// }
///
/// assert_eq!(Example::default().backlog_size, ByteSize(1024));
/// assert_eq!(Example::find("History-Size").unwrap().name(), "backlog-size");
/// ```
#[macro_export]
macro_rules! settings {
    (@is_live live) => { true };
    (@is_live fixed) => { false };
    (@quirk) => { None };
    (@quirk $quirk:ident) => { Some($crate::settings::Quirk::$quirk) };
    (
        $(#[$meta:meta])*
        $vis:vis struct $name:ident {$(
            $(#[doc = $help:literal])+
            $field:ident: $type:ty = $default:literal, $change:ident $(+ $quirk:ident)?
                $(, aliases [$($alias:literal),+])?;
        )*}
        $(dialect = $dialect:expr;)?
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug)]
        $vis struct $name {
            $($(#[doc = $help])+ $vis $field: $type,)*
            $vis provenance: $crate::settings::Provenance,
        }

        impl Default for $name {
            fn default() -> Self {
                Self {$(
                    $field: $crate::settings::SettingValue::parse($default)
                        .expect(concat!("the default of ", stringify!($field), " is valid")),
                )* provenance: Default::default() }
            }
        }

        impl $crate::settings::Settings for $name {
            const TABLE: &'static [$crate::settings::Setting<Self>] = &[$(
                $crate::settings::Setting {
                    field: stringify!($field),
                    aliases: &[$($($alias),+)?],
                    help: concat!($($help),+).trim_ascii(),
                    default: $default,
                    form: <$type as $crate::settings::SettingValue>::FORM,
                    several_words: <$type as $crate::settings::SettingValue>::SEVERAL_WORDS,
                    live: $crate::settings!(@is_live $change),
                    quirk: $crate::settings!(@quirk $($quirk)?),
                    get: |settings| $crate::settings::SettingValue::render(&settings.$field),
                    arguments: |it| $crate::settings::SettingValue::arguments(&it.$field),
                    set: |it, text| $crate::settings::SettingValue::update(&mut it.$field, text),
                },
            )*];
            $(const DIALECT: $crate::settings::Dialect = $dialect;)?

            fn provenance(&self) -> &$crate::settings::Provenance {
                &self.provenance
            }

            fn provenance_mut(&mut self) -> &mut $crate::settings::Provenance {
                &mut self.provenance
            }
        }
    };
}

/// Declares an enum whose values are words, and implements [`SettingValue`] for it.
///
/// ```
/// use skerry_net::settings::SettingValue;
///
/// skerry_net::choice! {
///     pub enum Sync {
///         Always = "always",
///         EverySecond = "everysec",
///     }
/// }
///
/// assert_eq!(Sync::parse("EVERYSEC"), Ok(Sync::EverySecond));
/// ```
#[macro_export]
macro_rules! choice {
    (@join $between:literal, $first:literal $($rest:literal)*) => {
        concat!($first $(, $between, $rest)*)
    };
    (
        $(#[$meta:meta])*
        $vis:vis enum $name:ident {
            $($(#[$variant_meta:meta])* $variant:ident = $word:literal),+ $(,)?
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $vis enum $name {
            $($(#[$variant_meta])* $variant,)+
        }

        impl $crate::settings::SettingValue for $name {
            const FORM: &'static str = $crate::choice!(@join "|", $($word)+);

            fn parse(text: &str) -> Result<Self, String> {
                let words = $crate::choice!(@join ", ", $($word)+);
                match text.to_ascii_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(format!("argument(s) must be one of the following: {words}")),
                }
            }

            fn render(&self) -> String {
                match self {
                    $(Self::$variant => $word.to_owned(),)+
                }
            }
        }
    };
}
