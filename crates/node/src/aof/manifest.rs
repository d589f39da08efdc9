//! The append-only file's folder, and which of the files in it count.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use skerry_net::process::{read_json, sync_folder, write_json};
use skerry_protocol::Offset;

use super::FORMAT;
use crate::rules::History;

/// Its name within the data folder.
const FOLDER: &str = "skerry-aof";
const MANIFEST: &str = "manifest.json";
const BASE: &str = "rdb";
const SEGMENT: &str = "aof";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// Names the base, and the first segment that is needed after it.
    pub(crate) base: Name,
    pub(crate) mark: Mark,
    /// The fingerprints of other files in the data folder that hold nothing newer.
    pub(crate) covers: Vec<String>,
}

/// The place in the log of which a snapshot is the data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) offset: Offset,
    pub(crate) history: History,
    /// The database that the log has selected there.
    pub(crate) db: usize,
}

/// Segments of one generation follow on from each other. Another generation starts afresh.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Name {
    generation: u64,
    number: u64,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    rest: T,
}

#[derive(Clone, Debug)]
pub(crate) struct Folder(PathBuf);

impl Folder {
    pub(crate) fn within(data_folder: &Path) -> Folder {
        Folder(data_folder.join(FOLDER))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn base(&self, name: Name) -> PathBuf {
        self.0.join(format!("{name}.{BASE}"))
    }

    pub(crate) fn segment(&self, name: Name) -> PathBuf {
        self.0.join(format!("{name}.{SEGMENT}"))
    }

    /// `None` if there is no append-only file.
    pub(crate) fn manifest(&self) -> Result<Option<Manifest>> {
        let path = self.0.join(MANIFEST);
        let Some(Versioned { format, rest }) = read_json::<Versioned<serde_json::Value>>(&path)?
        else {
            ensure!(
                self.files()?.is_empty(),
                "{} is missing, and the files beside it cannot be read without it",
                path.display()
            );
            return Ok(None);
        };
        ensure!(format == FORMAT, "{} was written by a newer Skerry", path.display());
        serde_json::from_value::<Contents>(rest)
            .map(|contents| contents.current)
            .with_context(|| format!("{} is damaged", path.display()))
    }

    /// With `None`, no file of the folder counts any longer.
    pub(crate) fn set_manifest(&self, manifest: Option<&Manifest>) -> Result<()> {
        let rest = Contents { current: manifest.cloned() };
        write_json(&self.0.join(MANIFEST), &Versioned { format: FORMAT, rest })
    }

    /// A name for the first files of a new generation. Makes the folder if need be.
    pub(crate) fn new_generation(&self) -> Result<Name> {
        if !self.0.join(MANIFEST).try_exists()? {
            fs::create_dir_all(&self.0)?;
            sync_folder(self.0.parent().expect("it is within the data folder"))?;
            self.set_manifest(None)?;
        }
        let last = self.files()?.into_iter().map(|(name, _)| name).max().unwrap_or_default();
        Ok(Name { generation: last.generation + 1, number: 1 })
    }

    /// The names of the segments from `first` on, in order.
    pub(crate) fn segments(&self, first: Name) -> io::Result<Vec<Name>> {
        let files = self.files()?.into_iter().filter(|(name, path)| *path == self.segment(*name));
        Ok(files.map(|(name, _)| name).filter(|name| name.follows(first)).collect())
    }

    /// Makes an empty segment file that a power cut will leave in place.
    pub(crate) fn create_segment(&self, name: Name) -> io::Result<File> {
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(true);
        let file = options.open(self.segment(name))?;
        sync_folder(&self.0).map(|()| file)
    }

    /// Removes the files that `manifest` does not need, and with `None`, the whole folder. Returns
    /// the size of the rest.
    pub(crate) fn sweep(&self, manifest: Option<&Manifest>) -> io::Result<u64> {
        let mut size = 0;
        for (name, path) in self.files()? {
            let is_needed = manifest.is_some_and(|Manifest { base, .. }| {
                name == *base || name.follows(*base) && path == self.segment(name)
            });
            if is_needed { size += path.metadata()?.len() } else { fs::remove_file(path)? }
        }
        if manifest.is_none() && self.0.try_exists()? {
            sync_folder(&self.0)?;
            fs::remove_dir_all(&self.0)?;
        }
        Ok(size)
    }

    /// The bases and segments, in order.
    fn files(&self) -> io::Result<Vec<(Name, PathBuf)>> {
        let entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?.collect::<io::Result<Vec<_>>>()?,
        };
        let named = entries.iter().filter_map(|entry| {
            let file_name = entry.file_name();
            let (stem, extension) = file_name.to_str()?.split_once('.')?;
            let (generation, number) = stem.split_once('-')?;
            let name = Name { generation: generation.parse().ok()?, number: number.parse().ok()? };
            [BASE, SEGMENT].contains(&extension).then(|| (name, entry.path()))
        });
        let mut files: Vec<_> = named.collect();
        files.sort();
        Ok(files)
    }
}

/// A manifest that names nothing tells files that are left over from files that have lost theirs.
#[derive(Serialize, Deserialize)]
struct Contents {
    #[serde(deserialize_with = "Option::deserialize")]
    current: Option<Manifest>,
}

impl Name {
    pub(crate) fn next(self) -> Name {
        Name { number: self.number + 1, ..self }
    }

    fn follows(self, first: Name) -> bool {
        self.generation == first.generation && self.number >= first.number
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.generation, self.number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mutated_manifest_is_refused_or_can_be_written_back() {
        let data = tempfile::tempdir().unwrap();
        let (folder, id) = (Folder::within(data.path()), "5a".repeat(20));
        fs::create_dir(folder.path()).unwrap();
        let sample = format!(
            r#"{{"format":1,"current":{{"base":{{"generation":1,"number":2}},"covers":["9:ab"],
            "mark":{{"offset":70,"db":3,"history":{{"id":"{id}","ancestors":[["{id}",9]],"epoch":4}}}}}}}}"#
        );
        skerry_fuzz::fuzz(&[sample], |text| {
            fs::write(folder.path().join(MANIFEST), text).unwrap();
            let Ok(Some(manifest)) = folder.manifest() else { return false };
            let written = serde_json::to_value(&manifest).unwrap();
            assert_eq!(serde_json::from_value::<Manifest>(written).unwrap(), manifest);
            true
        });
    }
}
