//! `skerry restore`: loads a backup, or plain RDB files, into a cluster of any shape.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;

use super::census::{Census, Input};
use super::manifest::Manifest;
use super::target::{Cluster, Inventory};
use super::writer::Writer;
use super::{Interrupts, in_parallel, on_thread, seconds_since, with_progress};
use crate::operator::OperatorArgs;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  skerry restore /backups/monday
  skerry restore redis-1/dump.rdb redis-2/dump.rdb --cluster db1:7101
  skerry restore /backups/monday --replace --yes")]
pub(crate) struct RestoreArgs {
    /// A backup's folder, or RDB files from Redis, Valkey or Skerry
    #[arg(value_name = "DIR|FILE", required = true)]
    paths: Vec<PathBuf>,
    /// Delete the cluster's keys and function libraries, once the files have been checked
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    operator: OperatorArgs,
}

#[derive(Serialize)]
struct Report {
    files: usize,
    keys: u64,
    libraries: usize,
    seconds: f64,
}

pub(crate) async fn run(args: RestoreArgs) -> Result<()> {
    let start = Instant::now();
    let restore = Restore::prepare(&args).await.context("nothing was restored")?;
    let (files, libraries) = (restore.inputs.len(), restore.census.libraries.len());
    let mut interrupts = Interrupts::listen()?;
    let loaded =
        interrupts.unless(with_progress("loading", restore.bytes, move |done| restore.load(done)));
    let keys = loaded.await.context(
        "the cluster holds only a part of the data, and nothing more is being loaded \
         (to start again, add --replace)",
    )?;
    let report = Report { files, keys, libraries, seconds: seconds_since(start) };
    args.operator.print(&report, |Report { files, keys, libraries, seconds }| {
        let keys = HumanCount(*keys);
        format!(
            "Restored {keys} keys and {libraries} function libraries from {files} files \
             in {seconds:.1} s."
        )
    })
}

struct Restore {
    cluster: Cluster,
    inventory: Inventory,
    inputs: Arc<[Input]>,
    bytes: u64,
    census: Census,
    flushes: bool,
}

impl Restore {
    /// Changes nothing, so Ctrl-C may simply end the process.
    async fn prepare(args: &RestoreArgs) -> Result<Restore> {
        let inputs: Arc<[Input]> = list_inputs(&args.paths)?.into();
        let sizes = inputs.iter().map(|Input { path, .. }| {
            path.metadata().map(|it| it.len()).with_context(|| path.display().to_string())
        });
        let bytes = sizes.sum::<Result<u64>>()?;
        let (cluster, inventory) = Cluster::connect(&args.operator).await?;
        inventory.warning(args.replace)?;

        let (files, databases) = (inputs.clone(), inventory.databases());
        let census =
            with_progress("checking", bytes, move |done| Census::take(&files, databases, done));
        let census = census.await?;
        // The check may have taken long.
        let (cluster, inventory) =
            on_thread(move || cluster.inventory().map(|it| (cluster, it))).await?;
        let warning = inventory.warning(args.replace)?;
        for holdings in &inventory.0 {
            let needed = census.bytes_of(&holdings.master.slots);
            let room = holdings.room_once_empty();
            ensure!(
                needed <= room,
                "{} has no room: its keys take about {}, and its maxmemory leaves {}",
                holdings.master.shard,
                HumanBytes(needed),
                HumanBytes(room),
            );
        }
        warning.as_ref().map_or(Ok(()), |warning| args.operator.confirm(warning))?;
        Ok(Restore { cluster, inventory, inputs, bytes, census, flushes: warning.is_some() })
    }

    fn load(&self, done: &AtomicU64) -> Result<u64> {
        // These go first, since one that does not compile is refused with nothing changed.
        self.cluster.set_libraries(self.census.libraries.values().map(Vec::as_slice))?;
        if self.flushes {
            self.cluster.flush(None)?;
        }
        let counts = in_parallel(&self.inputs, |input| {
            let (mut writer, mut keys) = (Writer::new(&self.cluster)?, 0);
            input.for_each_key(done, |entry, body| {
                keys += 1;
                writer.put((entry.db, entry.key), entry.kind, body, entry.deadline).map(drop)
            })?;
            writer.finish().map(|_| keys)
        })?;
        self.cluster.require_no_evictions(&self.inventory)?;
        Ok(counts.iter().sum())
    }
}

fn list_inputs(paths: &[PathBuf]) -> Result<Vec<Input>> {
    let mut inputs = Vec::new();
    for path in paths {
        if path.is_dir() {
            let parts = Manifest::read(path)?.files.into_iter();
            inputs.extend(
                parts.map(|it| Input { path: path.join(it.name), sha256: Some(it.sha256) }),
            );
        } else {
            inputs.push(Input { path: path.clone(), sha256: None });
        }
    }
    Ok(inputs)
}
