//! `skerry backup`: each master's snapshot as an RDB file, and a manifest.
//!
//! Each master is asked for slots that no other is asked for, and its snapshot says which of them
//! it owned at that instant. Those that had moved are asked of their new owner, for a further file.
//! So every slot is in exactly one file, however slots move meanwhile.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;
use skerry_net::process::sync_folder;
use skerry_protocol::SlotSet;

use super::link::{Link, may_pass};
use super::manifest::{self, Manifest, Part};
use super::snapshot::{Hashed, Metered, Transfer, for_each_key};
use super::target::{Cluster, Master};
use super::{Interrupts, Retries, in_parallel, seconds_since, with_progress};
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
        let (mut parts, mut missing, mut retries) =
            (Vec::new(), SlotSet::all(), Retries::default());
        loop {
            let mut masters = self.cluster.masters()?;
            masters.retain(|master| !(&master.slots & &missing).is_empty());
            let outcomes = in_parallel(&masters, |master| {
                let (name, file) = self.create(&master.shard)?;
                let path = self.folder.join(&name);
                let outcome = self
                    .download(master, &(&master.slots & &missing), name, file, done)
                    .with_context(|| {
                        format!("cannot save {} from {}", master.shard, master.address)
                    });
                if !matches!(outcome, Ok(Some(_))) {
                    fs::remove_file(path)?;
                }
                match outcome {
                    Err(error) if !may_pass(&error) => Err(error),
                    outcome => Ok(outcome),
                }
            })?;
            let mut setback = None;
            for outcome in outcomes {
                match outcome {
                    Ok(Some(part)) => {
                        (missing, retries) = (&missing - &part.slots, Retries::default());
                        parts.push(part);
                    }
                    Ok(None) => {}
                    Err(error) => setback = Some(error),
                }
            }
            if missing.is_empty() {
                return Ok(parts);
            }
            retries
                .wait(setback.unwrap_or_else(|| anyhow!("no master has the slots {missing}")))?;
        }
    }

    /// Returns nothing if the snapshot is of no use, because its slots or its master have moved.
    fn download(
        &self,
        master: &Master,
        wanted: &SlotSet,
        name: String,
        file: File,
        done: &AtomicU64,
    ) -> Result<Option<Part>> {
        let (mut link, slots) = (Link::open(&master.address)?, wanted.to_string());
        link.call(&["REPLCONF", "capa", "eof", "rdb-only", "1", "skerry-slots", &slots])?;
        link.send(&["SYNC"])?;
        let source = Hashed::new(Metered(Transfer::begin(&mut link)?, done));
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

        let slots = match self.cluster.is_sharded {
            true => skerry_rdb::tenure(&extras.aux).unwrap_or_default().owned,
            false => SlotSet::all(),
        };
        // A master that has been deposed may lack writes, or have some that were never committed.
        let is_master = self.cluster.masters()?.iter().any(|it| it.member == master.member);
        let part = Part { name, slots, keys, bytes: extras.len, sha256: tee.source.sha256() };
        Ok((is_master && !part.slots.is_empty()).then_some(part))
    }

    fn create(&self, shard: &str) -> Result<(String, File)> {
        let mut made = self.made.lock().expect("a panic aborts");
        let made = made.as_mut().context("the backup was abandoned")?;
        let stem = shard.replace(|it: char| !it.is_ascii_alphanumeric(), "-");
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
        for path in self.made.lock().expect("a panic aborts").take().into_iter().flatten() {
            // Some are gone already, and with no manifest the rest pass for no backup.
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
