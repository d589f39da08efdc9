//! The folder in which a process keeps its state.
//!
//! One process at a time holds a folder. The lock is the kernel's, so a crash leaves none behind.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{self, Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Holds the process id of its latest owner.
const LOCK_FILE: &str = "skerry.lock";
const PROBE_FILE: &str = "skerry.probe";
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

/// A folder that exists, can be written to, and is locked until this value is dropped.
#[derive(Debug)]
pub struct DataFolder {
    path: PathBuf,
    lock: File,
}

impl DataFolder {
    /// Creates the folder if need be.
    pub fn open(path: impl AsRef<Path>) -> Result<DataFolder> {
        let path = path::absolute(&path).context("cannot find the data folder")?;
        let unwritable = format!("cannot write to the data folder {}", path.display());
        let lock = open_lock_file(&path).with_context(|| unwritable.clone())?;
        // A process that has just been killed holds the lock until its memory is freed.
        let given_up_at = Instant::now() + LOCK_PATIENCE;
        while matches!(lock.try_lock(), Err(TryLockError::WouldBlock))
            && Instant::now() < given_up_at
        {
            thread::sleep(LOCK_PATIENCE / 100);
        }
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => bail!(
                "the data folder {} is locked by {}\nStop it, or choose another folder with --dir.",
                path.display(),
                match io::read_to_string(&lock).ok().and_then(|pid| pid.parse::<u32>().ok()) {
                    Some(pid) => format!("process {pid}"),
                    None => "another process".to_owned(),
                },
            ),
            Err(TryLockError::Error(error)) => {
                bail!("cannot lock the data folder {}: {error}", path.display())
            }
        }
        let folder = DataFolder { path, lock };
        folder.claim().context(unwritable)?;
        Ok(folder)
    }

    /// The folder's absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        read_json(&self.path.join(name))
    }

    pub fn write_json<T: Serialize>(&self, name: &str, value: &T) -> Result<()> {
        write_json(&self.path.join(name), value)
    }

    /// Signs the lock, and proves that new files can be made: an old lock file may stay writable
    /// in a folder that is not.
    fn claim(&self) -> io::Result<()> {
        self.lock.set_len(0)?;
        write!(&self.lock, "{}", std::process::id())?;
        let probe = self.path.join(PROBE_FILE);
        File::create(&probe)?;
        fs::remove_file(probe)
    }
}

/// The contents of a file, or `None` if there is no such file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let value = serde_json::from_slice(&bytes);
    value.map(Some).with_context(|| format!("{} is damaged", path.display()))
}

/// Replaces a file durably. A crash leaves either the old contents or the new.
pub fn write_json<T: Serialize>(path: &Path, value: &T) -> Result<()> {
    let draft = path.with_added_extension("new");
    let replace = || -> io::Result<()> {
        let mut file = File::create(&draft)?;
        file.write_all((serde_json::to_string_pretty(value)? + "\n").as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        sync_folder(path.parent().expect("a file is in a folder"))
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

/// Makes it durable which files a folder has.
pub fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn open_lock_file(folder: &Path) -> io::Result<File> {
    let made: Vec<_> = folder.ancestors().take_while(|folder| !folder.exists()).collect();
    fs::create_dir_all(folder)?;
    made.iter().filter_map(|folder| folder.parent()).try_for_each(sync_folder)?;
    File::options().read(true).append(true).create(true).open(folder.join(LOCK_FILE))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(path: &Path) -> String {
        format!("{:#}", DataFolder::open(path).unwrap_err())
    }

    #[test]
    fn a_folder_has_one_holder_at_a_time() {
        let parent = tempfile::tempdir().unwrap();
        let path = parent.path().join("made/on/demand");
        let holder = DataFolder::open(&path).unwrap();
        let expected = format!("{} is locked by process {}", path.display(), std::process::id());
        assert!(refusal(&path).contains(&expected), "{}", refusal(&path));
        drop(holder);
        DataFolder::open(&path).unwrap();
    }

    #[test]
    fn a_folder_that_cannot_be_made_is_named() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().join("data");
        let expected = format!("cannot write to the data folder {}: ", path.display());
        assert!(refusal(&path).starts_with(&expected), "{}", refusal(&path));
    }

    #[test]
    fn a_file_is_absent_or_read_back_or_reported_as_damaged() {
        let path = tempfile::tempdir().unwrap();
        let folder = DataFolder::open(&path).unwrap();
        assert_eq!(folder.read_json::<Vec<u8>>("state.json").unwrap(), None);
        for value in [vec![1, 2, 3], vec![4]] {
            folder.write_json("state.json", &value).unwrap();
            assert_eq!(folder.read_json("state.json").unwrap(), Some(value));
        }
        fs::write(folder.path().join("state.json"), "[4").unwrap();
        let error = folder.read_json::<Vec<u8>>("state.json").unwrap_err();
        assert!(error.to_string().ends_with("state.json is damaged"), "{error}");
    }
}
