//! Follows the `include` lines of a `redis.conf`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use glob::{MatchOptions, Pattern};

use super::Assignment;
use super::file::{File, Format};

pub(super) const INCLUDE: &str = "include";
/// Redis moves to this folder as soon as it reads the line, so later includes start from there.
pub(super) const DIR: &str = "dir";

pub(super) fn read(path: &Path) -> Result<File> {
    let bytes = fs::read(path);
    let bytes =
        bytes.with_context(|| format!("cannot read the settings file {}", path.display()))?;
    Ok(File::new(path, bytes))
}

/// All that `file` assigns, itself or through others, in order.
pub(super) fn expand(file: &File) -> Result<Vec<Assignment>> {
    let mut expansion = Expansion::default();
    expansion.add(file)?;
    Ok(expansion.assignments)
}

#[derive(Default)]
struct Expansion {
    assignments: Vec<Assignment>,
    /// The files that are being read, outermost first.
    open: Vec<PathBuf>,
    folder: PathBuf,
}

impl Expansion {
    fn add(&mut self, file: &File) -> Result<()> {
        // A pipe has no canonical path.
        let identity = fs::canonicalize(&file.path).unwrap_or_else(|_| file.path.clone());
        ensure!(!self.open.contains(&identity), "{} includes itself", file.path.display());
        self.open.push(identity);
        for statement in file.statements()? {
            let assignment = statement.assignment;
            match (file.format, assignment.name.as_str()) {
                (Format::Redis, INCLUDE) => {
                    assignment.check_words(false)?;
                    self.include(&assignment.value).with_context(|| {
                        format!("cannot follow `include` {}", assignment.origin)
                    })?;
                    continue;
                }
                (Format::Redis, DIR) => self.folder = assignment.value.clone().into(),
                _ => {}
            }
            self.assignments.push(assignment);
        }
        self.open.pop();
        Ok(())
    }

    /// As in Redis, a pattern may match nothing, but a plain path must exist.
    fn include(&mut self, path: &str) -> Result<()> {
        if !path.contains(['*', '?', '[']) {
            return self.add(&read(&self.folder.join(path))?);
        }
        let pattern = Path::new(&Pattern::escape(&self.folder.to_string_lossy())).join(path);
        let as_a_shell = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        let mut found = glob::glob_with(&pattern.to_string_lossy(), as_a_shell)?;
        found.try_for_each(|path| self.add(&read(&path?)?))
    }
}
