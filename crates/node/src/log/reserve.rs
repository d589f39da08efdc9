//! Disk space that is set aside for the moment the disk fills.
//!
//! A write runs before it is stored. Were there no room for it then, memory would hold what the
//! disk cannot, and not even reads could be answered. Giving the reserve up lets the writes under
//! way be stored, while later ones are refused before they run.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate, statvfs};

const MOST: u64 = 4 << 20;
const LEAST: u64 = 16 << 10;

/// A nameless file. Dropping it frees the space.
#[derive(Debug)]
pub(super) struct Reserve {
    _file: File,
}

impl Reserve {
    /// Fails if the disk is full, or nearly. `None` where space cannot be set aside.
    pub(super) fn make(folder: &Path) -> io::Result<Option<Reserve>> {
        let make = || {
            let disk = statvfs(folder)?;
            let size = (disk.f_blocks.saturating_mul(disk.f_frsize) / 32).clamp(LEAST, MOST);
            let file = tempfile::tempfile_in(folder)?;
            // There must be room for new writes besides.
            fallocate(&file, FallocateFlags::empty(), 0, 2 * size)?;
            file.set_len(size).map(|()| Reserve { _file: file })
        };
        match make() {
            Err(error) if is_lack_of_room(&error) => Err(error),
            made => Ok(made.ok()),
        }
    }
}

pub(super) fn is_lack_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}
