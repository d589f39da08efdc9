//! `skerry backup`: each master's snapshot as an RDB file, and a manifest.
//!
//! The snapshots are one [cut](super::cut). A later one would not fit with the rest, so if any is
//! lost, the whole backup starts over.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;
use skerry_net::process::sync_folder;

use super::cut::{Cutter, Source};
use super::manifest::{self, Manifest, Part};
use super::retries::{Retries, Unsettled, may_pass};
use super::snapshot::{Hashed, Metered, Transfer, for_each_key};
use super::target::Cluster;
use super::{Interrupts, all_at_once, seconds_since, with_progress};
use crate::operator::OperatorArgs;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  skerry backup /backups/monday
  skerry backup /backups/monday --cluster db1:7101 --json")]
pub(crate) struct BackupArgs {
    /// The folder to write to. It is made if need be, and must hold no backup
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    #[command(flatten)]
    operator: OperatorArgs,
}

#[derive(Serialize)]
struct Report {
    folder: PathBuf,
    keys: u64,
    bytes: u64,
    seconds: f64,
    files: Vec<Part>,
}

pub(crate) async fn run(BackupArgs { folder, operator }: BackupArgs) -> Result<()> {
    let (start, begun) = (Instant::now(), humantime::format_rfc3339_seconds(SystemTime::now()));
    require_unused(&folder)?;
    let (cluster, inventory) = Cluster::connect(&operator).await?;
    let mut interrupts = Interrupts::listen()?;
    make_folder(&folder).with_context(|| format!("cannot make {}", folder.display()))?;

    let backup = Arc::new(Backup { cluster, folder, made: Mutex::new(Some(Vec::new())) });
    let (worker, estimate) = (backup.clone(), inventory.0.iter().map(|it| it.bytes).sum());
    let saved =
        interrupts.unless(with_progress("saving", estimate, move |done| worker.save(done))).await;
    let sealed = saved.and_then(|files| {
        let (cluster, begun) = (backup.cluster.id.clone(), begun.to_string());
        let manifest = Manifest { cluster, begun, files };
        manifest.write(&backup.folder).context("cannot write the manifest").map(|()| manifest.files)
    });
    let files = sealed.inspect_err(|_| backup.abandon()).context("no backup was made")?;

    let report = Report {
        folder: backup.folder.clone(),
        keys: files.iter().map(|it| it.keys).sum(),
        bytes: files.iter().map(|it| it.bytes).sum(),
        seconds: seconds_since(start),
        files,
    };
    operator.print(&report, |Report { folder, keys, bytes, seconds, files }| {
        let size = |keys, bytes| format!("{} keys, {}", HumanCount(keys), HumanBytes(bytes));
        let lines = files
            .iter()
            .map(|it| format!("{}: {}, slots {}\n", it.name, size(it.keys, it.bytes), it.slots));
        let (size, folder) = (size(*keys, *bytes), folder.display());
        String::from_iter(lines) + &format!("Saved {size}, to {folder} in {seconds:.1} s.")
    })
}

fn require_unused(folder: &Path) -> Result<()> {
    let shown = folder.display();
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries.with_context(|| format!("cannot use {shown} as a folder"))?,
    };
    ensure!(!folder.join(manifest::NAME).exists(), "{shown} already holds a backup");
    for entry in entries {
        let path = entry?.path();
        ensure!(
            path.extension().is_none_or(|it| it != "rdb"),
            "{shown} already holds RDB files, such as {}. Remove them, or name another folder",
            path.display()
        );
    }
    Ok(())
}

fn make_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    Ok(folder.canonicalize()?.parent().map_or(Ok(()), sync_folder)?)
}

struct Backup {
    cluster: Cluster,
    folder: PathBuf,
    /// The files so far, until the backup is abandoned.
    made: Mutex<Option<Vec<PathBuf>>>,
}

impl Backup {
    fn save(&self, done: &AtomicU64) -> Result<Vec<Part>> {
        let (mut cutter, mut retries) = (Cutter::new(&self.cluster), Retries::default());
        loop {
            let download = |source: Source| {
                let failure = format!("cannot save {}", source.master);
                self.download(source, done).context(failure)
            };
            match cutter.cut().and_then(|sources| all_at_once(sources, download)) {
                Err(error) if may_pass(&error) => retries.wait(error)?,
                outcome => return outcome,
            }
            self.files()
                .iter_mut()
                .flat_map(|made| made.drain(..))
                .try_for_each(fs::remove_file)?;
            done.store(0, Ordering::Relaxed);
        }
    }

    fn download(&self, source: Source, done: &AtomicU64) -> Result<Part> {
        let Source { master, mut link, header } = source;
        let (name, file) = self.create(&master.shard)?;
        let source = Hashed::new(Metered(Transfer::after(&header, &mut link)?, done));
        let (mut tee, mut keys) = (Tee { source, file, failure: None }, 0);
        // Reading it as it arrives proves that it can be restored.
        let read = for_each_key(&mut tee, |_, _| {
            keys += 1;
            Ok(())
        });
        let stored = tee.failure.map_or_else(|| tee.file.sync_all(), Err);
        // Flattened, since no wait cures a full disk.
        stored.map_err(|error| anyhow!("cannot write {name}: {error}"))?;
        let extras = read?;

        if self.cluster.is_sharded {
            let slots = skerry_rdb::tenure(&extras.aux).unwrap_or_default().owned;
            ensure!(slots == master.slots, Unsettled("its snapshot lacks some of its slots"));
        } else {
            // One that has been deposed may lack writes, or have some that were never committed.
            // The master of a shard has shown by its lock that it was not.
            ensure!(self.cluster.masters()?.contains(&master), Unsettled("it has been deposed"));
        }
        Ok(Part { name, slots: master.slots, keys, bytes: extras.len, sha256: tee.source.sha256() })
    }

    fn files(&self) -> MutexGuard<'_, Option<Vec<PathBuf>>> {
        self.made.lock().expect("a panic aborts")
    }

    fn create(&self, shard: &str) -> Result<(String, File)> {
        let mut made = self.files();
        let made = made.as_mut().context("the backup was abandoned")?;
        let stem = shard.replace(|it: char| !it.is_ascii_alphanumeric(), "-");
        // The names of two shards may come to the same stem.
        let further = (2..).map(|number| format!("{stem}.{number}.rdb"));
        let mut names = [format!("{stem}.rdb")].into_iter().chain(further);
        let name = names.find(|name| !self.folder.join(name).exists()).expect("they never end");
        let path = self.folder.join(&name);
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
        let file = file.with_context(|| format!("cannot create {}", path.display()))?;
        made.push(path);
        Ok((name, file))
    }

    fn abandon(&self) {
        for path in self.files().take().into_iter().flatten() {
            // With no manifest, one that is left passes for no backup.
            let _ = fs::remove_file(path);
        }
    }
}

/// Writes to a file what is read through it.
struct Tee<R> {
    source: R,
    file: File,
    failure: Option<io::Error>,
}

impl<R: Read> Read for Tee<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.source.read(out)?;
        self.failure = self.file.write_all(&out[..len]).err();
        if self.failure.is_some() { Err(io::ErrorKind::Other.into()) } else { Ok(len) }
    }
}
