//! What a role makes of the Redis directives that are not among its settings.

/// How a role differs from the server that a `redis.conf` was written for.
pub struct Dialect {
    /// The directives that it knows and does not have.
    pub absent: &'static [Absent],
}

/// Directives that a role does without, all in the same way.
pub struct Absent {
    /// Separated by spaces. `|` joins a name to its aliases. A final `...` marks a directive that
    /// takes several words and may be repeated: each use counts, and not only the last.
    names: &'static str,
    /// Whether a value, in lower case, asks for nothing that would be missed.
    is_harmless: fn(&str) -> bool,
    otherwise: Loss,
}

/// What it costs to do without a directive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Nothing,
    /// The process starts, and warns with these words.
    Surprise(&'static str),
    /// The process does not start, for this reason.
    Protection(&'static str),
}

/// One directive of an [`Absent`] row.
#[derive(Clone, Copy)]
pub struct Directive {
    spellings: &'static str,
    pub several_words: bool,
    row: &'static Absent,
}

impl Dialect {
    pub const PLAIN: Dialect = Dialect { absent: &[] };

    pub fn directives(&self) -> impl Iterator<Item = Directive> + use<> {
        self.absent.iter().flat_map(|row| {
            row.names.split_whitespace().map(move |entry| Directive {
                spellings: entry.trim_end_matches('.'),
                several_words: entry.ends_with("..."),
                row,
            })
        })
    }

    /// The directive with this name or alias, in any letter case.
    pub fn find(&self, name: &str) -> Option<Directive> {
        let name = super::source::normal_name(name);
        self.directives().find(|directive| directive.names().any(|known| known == name))
    }
}

impl Absent {
    pub const fn ignored(names: &'static str) -> Absent {
        Absent { names, is_harmless: |_| true, otherwise: Loss::Nothing }
    }

    pub const fn warned(names: &'static str, unless: fn(&str) -> bool, of: &'static str) -> Absent {
        Absent { names, is_harmless: unless, otherwise: Loss::Surprise(of) }
    }

    pub const fn refused(
        names: &'static str,
        unless: fn(&str) -> bool,
        why: &'static str,
    ) -> Absent {
        Absent { names, is_harmless: unless, otherwise: Loss::Protection(why) }
    }
}

impl Directive {
    pub fn name(self) -> &'static str {
        self.spellings.split_once('|').map_or(self.spellings, |(name, _)| name)
    }

    /// The name, then the aliases.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        self.spellings.split('|')
    }

    pub fn loss(self, value: &str) -> Loss {
        let is_harmless = (self.row.is_harmless)(&value.to_ascii_lowercase());
        if is_harmless { Loss::Nothing } else { self.row.otherwise }
    }
}
