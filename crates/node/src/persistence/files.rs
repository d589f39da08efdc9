//! Where a node's files are, and what is known of them.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tokio::sync::OwnedMutexGuard;

use super::foreign::ForeignLog;
use crate::NodeSettings;
use crate::aof::{Folder, Manifest, Name};

/// A sync of this much holds up the log's own syncs for only a moment.
const SYNC_EVERY: u64 = 32 << 20;
/// Both ends of a file go into its fingerprint, up to this many bytes of each.
const SAMPLE: u64 = 4096;

/// The right to take a snapshot, since only one runs at a time, and to change the files.
pub(crate) type Turn = OwnedMutexGuard<Files>;

pub(crate) struct Files {
    pub(super) folder: PathBuf,
    pub(super) dump: PathBuf,
    pub(super) aof: Folder,
    /// Set while there is an append-only file.
    pub(super) manifest: Option<Manifest>,
    /// The segment that is being written.
    pub(super) segment: Name,
    /// What Redis had left when the node started, until it is set aside.
    pub(super) foreign: Option<ForeignLog>,
}

impl Files {
    pub(crate) fn new(settings: &NodeSettings) -> Files {
        Files {
            folder: settings.dir.clone(),
            dump: settings.dir.join(&settings.dbfilename.0),
            aof: Folder::within(&settings.dir),
            manifest: None,
            segment: Name::default(),
            foreign: None,
        }
    }

    /// The other files that a node could start from, each with its fingerprint.
    pub(super) fn rivals(&self) -> Result<Vec<(PathBuf, String)>> {
        let mut rivals = Vec::from_iter(fingerprint(&self.dump)?.map(|it| (self.dump.clone(), it)));
        if let Some(foreign) = &self.foreign {
            let parts = foreign.files.iter().filter_map(|file| fingerprint(file).transpose());
            rivals.push((foreign.path.clone(), parts.collect::<Result<Vec<_>>>()?.join("+")));
        }
        Ok(rivals)
    }

    pub(super) fn set_manifest(&mut self, manifest: Option<Manifest>) -> Result<()> {
        if let Err(error) = self.aof.set_manifest(manifest.as_ref()) {
            // Either manifest would do for a restart, but going on would make one of them wrong.
            if self.aof.manifest().ok().as_ref() != Some(&self.manifest) {
                tracing::error!("stopping, since a failing disk has left this in doubt: {error:#}");
                std::process::exit(1);
            }
            return Err(error);
        }
        self.manifest = manifest;
        Ok(())
    }

    /// Removes what the append-only file no longer needs, and returns the size of the rest.
    pub(super) fn sweep(&self) -> u64 {
        self.aof.sweep(self.manifest.as_ref()).unwrap_or_else(|error| {
            tracing::warn!("cannot tidy {}: {error}", self.aof.path().display());
            0
        })
    }
}

/// Tells a snapshot or a log from another that has taken its name, and survives being copied.
pub(super) fn fingerprint(path: &Path) -> Result<Option<String>> {
    let read = || -> io::Result<String> {
        let file = File::open(path)?;
        let len = file.metadata()?.len();
        let mut ends = [(); 2].map(|()| vec![0; len.min(SAMPLE) as usize]);
        file.read_exact_at(&mut ends[0], 0)?;
        file.read_exact_at(&mut ends[1], len.saturating_sub(SAMPLE))?;
        Ok(format!("{len}:{:08x}", crc_fast::crc32_iscsi(&ends.concat())))
    };
    match read() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// A large file that is synced as it grows.
pub(super) struct Steady {
    pub(super) file: File,
    unsynced: u64,
}

impl Steady {
    pub(super) fn new(file: File) -> Steady {
        Steady { file, unsynced: 0 }
    }

    /// Syncs the rest, and returns the file's length.
    pub(super) fn finish(&self) -> io::Result<u64> {
        self.file.sync_all()?;
        Ok(self.file.metadata()?.len())
    }
}

impl Write for Steady {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced >= SYNC_EVERY {
            self.file.sync_data()?;
            self.unsynced = 0;
            // Reusing these pages is faster than taking new ones, and evicts nothing. Only a hint.
            #[cfg(target_os = "linux")]
            let _ = rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed);
        }
        self.file.write(bytes).inspect(|&written| self.unsynced += written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
