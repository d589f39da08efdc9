//! A disk that crashes a node, fails, and loses what was not synced. See `unreliable_disk.rs`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use super::skerry;

const SECTOR: usize = 512;

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/e2e/harness/unreliable_disk.rs");
    let built = folder.path().join("library.so");
    let mut rustc = Command::new(Path::new(env!("CARGO")).with_file_name("rustc"));
    rustc.args(["--edition", "2024", "--crate-type", "cdylib", source, "-o"]).arg(&built);
    assert!(rustc.status().unwrap().success());
    // Another test process may be using the last one.
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("unreliable_disk.so");
    fs::rename(built, &library).map(|()| library).unwrap()
});

pub(crate) struct Disk {
    folder: PathBuf,
    ledger: TempDir,
}

/// A file's bytes, or a folder's entries.
enum Entry {
    File(Vec<u8>),
    Folder(Vec<(String, Entry)>),
}

impl Disk {
    /// All that `folder` holds when a node first starts on it counts as synced.
    pub(crate) fn under(folder: &TempDir) -> Disk {
        Disk { folder: folder.path().canonicalize().unwrap(), ledger: TempDir::new().unwrap() }
    }

    /// `skerry node` with `args`, on this disk.
    pub(crate) fn node(&self, args: &[&str]) -> Command {
        let mut command = skerry(&["node"]);
        command.args(args).env("LD_PRELOAD", &*LIBRARY);
        command.env("DISK_FOLDER", &self.folder).env("DISK_LEDGER", self.ledger.path());
        command
    }

    /// The same, to be killed in the middle of its `call`th change to the disk.
    pub(crate) fn doomed_node(&self, args: &[&str], call: u64) -> Command {
        let mut command = self.node(args);
        command.env("DISK_CRASH_AT", call.to_string());
        command
    }

    /// The kind of call and the file at which the last doomed node was killed.
    #[track_caller]
    pub(crate) fn crash_site(&self) -> String {
        let note = self.ledger.path().join("crash");
        let site = fs::read_to_string(&note).expect("the node was killed by its disk");
        fs::remove_file(note).map(|()| site).unwrap()
    }

    /// Makes every `write` or every `sync` fail, or with `""`, neither.
    pub(crate) fn fail(&self, kind: &str) {
        fs::write(self.ledger.path().join("fault"), kind).unwrap();
    }

    /// Leaves of the folder what a power cut might: what was synced, and by chance some of the
    /// rest.
    pub(crate) fn cut_power(&mut self, rng: &mut fastrand::Rng) {
        let Entry::Folder(entries) =
            self.survivor(self.folder.metadata().unwrap().ino(), &self.folder, rng)
        else {
            unreachable!("it is a folder")
        };
        fs::remove_dir_all(&self.folder).unwrap();
        Entry::Folder(entries).put(&self.folder);
        self.ledger = TempDir::new().unwrap();
    }

    fn survivor(&self, inode: u64, path: &Path, rng: &mut fastrand::Rng) -> Entry {
        let synced =
            fs::read(self.ledger.path().join(format!("{inode}.synced"))).unwrap_or_default();
        if !path.is_dir() {
            let pinned = fs::read(self.ledger.path().join(inode.to_string()));
            let latest = pinned.or_else(|_| fs::read(path)).unwrap_or_default();
            return Entry::File(with_some_of(synced, &latest, rng));
        }
        let entries: Vec<(u64, String)> = if rng.u8(..4) == 0 {
            let entries = fs::read_dir(path).unwrap().flatten();
            entries
                .map(|it| (it.metadata().unwrap().ino(), it.file_name().display().to_string()))
                .collect()
        } else {
            let lines =
                str::from_utf8(&synced).unwrap().lines().flat_map(|line| line.split_once(' '));
            lines.map(|(inode, name)| (inode.parse().unwrap(), name.to_owned())).collect()
        };
        let entry = |(inode, name): (u64, String)| {
            let entry = self.survivor(inode, &path.join(&name), rng);
            (name, entry)
        };
        Entry::Folder(entries.into_iter().map(entry).collect())
    }
}

/// Half the time, adds a part of what was appended since the sync, with some sectors unwritten.
fn with_some_of(mut synced: Vec<u8>, latest: &[u8], rng: &mut fastrand::Rng) -> Vec<u8> {
    if rng.bool() && latest.starts_with(&synced) {
        let end = rng.usize(synced.len()..=latest.len());
        while synced.len() < end {
            let (from, to) = (synced.len(), (synced.len() + 1).next_multiple_of(SECTOR).min(end));
            if rng.u8(..4) == 0 { synced.resize(to, 0) } else { synced.extend(&latest[from..to]) }
        }
    }
    synced
}

impl Entry {
    fn put(&self, path: &Path) {
        match self {
            Entry::File(bytes) => fs::write(path, bytes).unwrap(),
            Entry::Folder(entries) => {
                fs::create_dir(path).unwrap();
                entries.iter().for_each(|(name, entry)| entry.put(&path.join(name)));
            }
        }
    }
}
