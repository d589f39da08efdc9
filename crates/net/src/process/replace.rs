//! Replacing a file that belongs to the operator, such as one of settings or of users.

use std::fs::{self, Metadata};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::sync_folder;

/// Gives a file new contents, if it may be written. It keeps its owner and its permissions, and a
/// new one is for its owner alone.
pub(crate) fn replace_file(path: &Path, contents: impl FnOnce() -> Result<Vec<u8>>) -> Result<()> {
    let (target, old) = match fs::canonicalize(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => (std::path::absolute(path)?, None),
        found => {
            let target = found?;
            let old = fs::metadata(&target)?;
            ensure!(old.is_file(), "it is not a regular file");
            // Renaming over it would succeed all the same.
            ensure!(!old.permissions().readonly(), "it is read-only");
            fs::File::options().append(true).open(&target)?;
            (target, Some(old))
        }
    };
    replace(&target, old, &contents()?)
}

/// A crash leaves either the old contents or the new.
fn replace(path: &Path, old: Option<Metadata>, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().context("it is not in a folder")?;
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(bytes)?;
    if let Some(old) = old {
        // Only root can give a file away, but others can keep a group that they belong to.
        let _ = fchown(&draft, Some(old.uid()), Some(old.gid()))
            .or_else(|_| fchown(&draft, None, Some(old.gid())));
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.as_file().sync_all()?;
    draft.persist(path).map_err(|failure| failure.error)?;
    Ok(sync_folder(folder)?)
}
