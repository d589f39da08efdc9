//! `skerry import`: copies a live Redis, Valkey or Redis Cluster, and follows it until the cutover.

mod change;
mod follow;
mod mirror;
mod source;

use std::io::{self, IsTerminal};
use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;

use self::follow::{Follower, Stage};
use self::source::{Origin, Source, SourceTlsArgs};
use super::target::{Cluster, Holdings, require_database};
use super::{Interrupts, TICK, on_thread, seconds_since};
use crate::operator::OperatorArgs;
use crate::progress::{Progress, Unit};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  skerry import redis://old-cache:6379
  SKERRY_IMPORT_PASSWORD=... skerry import redis://admin@old-cache:6379 --cluster db1:7101
  skerry import redis://old-cache:6379 --exit-when-synced --json

To cut over: wait until it has caught up, stop writing to the source, and press Enter or Ctrl-C.")]
pub(crate) struct ImportArgs {
    /// redis://[user:password@]host[:port] of a master, or of any node of a Redis Cluster. With
    /// rediss://, it is reached by TLS
    #[arg(value_name = "URL")]
    source: String,
    /// The source's password, if the URL has none. The variable keeps it out of `ps`
    #[arg(long, env = "SKERRY_IMPORT_PASSWORD", hide_env_values = true)]
    password: Option<String>,
    /// Cut over as soon as the lag is zero
    #[arg(long)]
    exit_when_synced: bool,
    /// Delete the cluster's keys and function libraries first
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    operator: OperatorArgs,
    #[command(flatten)]
    source_tls: SourceTlsArgs,
}

/// What the followers of the source's masters share.
struct Import {
    cluster: Cluster,
    databases: usize,
    source: Source,
    origins: Vec<Origin>,
    /// For each origin, how far its follower is, and the code of its function libraries.
    stages: Mutex<Vec<Stage>>,
    libraries: Mutex<Vec<Vec<Vec<u8>>>>,
    copied: AtomicU64,
    changes: AtomicU64,
    is_cutting_over: AtomicBool,
}

#[derive(Serialize)]
struct Report {
    keys: u64,
    changes: u64,
    seconds: f64,
    /// Changes were still arriving in the last second.
    source_was_changing: bool,
}

pub(crate) async fn run(args: ImportArgs) -> Result<()> {
    let start = Instant::now();
    let source = Source::parse(&args.source, args.password.as_deref(), &args.source_tls)?;
    let (cluster, inventory) = Cluster::connect(&args.operator).await?;
    let databases = inventory.databases();
    let room = inventory.0.iter().map(Holdings::room_once_empty).fold(0, u64::saturating_add);
    let prepared = async {
        let warning = inventory.warning(args.replace)?;
        let (source, origins, total) = on_thread(move || survey(source, databases, room)).await?;
        if let Some(warning) = warning {
            args.operator.confirm(&warning)?;
            let cluster = cluster.clone();
            on_thread(move || cluster.flush(None)).await?;
        }
        anyhow::Ok((source, origins, total))
    };
    let (source, origins, total) = prepared.await.context("nothing was imported")?;
    let import = Arc::new(Import {
        cluster,
        databases,
        source,
        stages: Mutex::new(vec![Stage::Copying; origins.len()]),
        libraries: Mutex::new(vec![Vec::new(); origins.len()]),
        origins,
        copied: AtomicU64::default(),
        changes: AtomicU64::default(),
        is_cutting_over: AtomicBool::default(),
    });
    let finished = async {
        let source_was_changing = watch(&import, total, args.exit_when_synced).await?;
        let cluster = import.cluster.clone();
        let keys = on_thread(move || cluster.require_no_evictions(&inventory)).await?;
        let (changes, seconds) = (import.changes.load(SeqCst), seconds_since(start));
        anyhow::Ok(Report { keys, changes, seconds, source_was_changing })
    };
    let report = finished.await.context(
        "the import has stopped, and the cluster is not a whole copy \
         (to start again, add --replace)",
    )?;
    args.operator.print(&report, |Report { keys, changes, seconds, source_was_changing }| {
        let [keys, changes] = [*keys, *changes].map(HumanCount);
        let caveat = match source_was_changing {
            true => {
                "\nThe source changed in the last second. Any later writes to it are not copied."
            }
            false => "",
        };
        format!("Imported {keys} keys and followed {changes} changes in {seconds:.1} s.{caveat}")
    })
}

/// Finds the source's masters, and how many keys they have.
fn survey(source: Source, databases: usize, room: u64) -> Result<(Source, Vec<Origin>, u64)> {
    let (origins, mut total, mut bytes) = (source.origins(&source.address)?, 0, 0);
    for origin in &origins {
        let mut link = source.open(&origin.address)?;
        source::offset(&mut link).with_context(|| origin.address.to_string())?;
        let info = link.info()?;
        bytes += info.number("used_memory_dataset");
        for (db, keys) in info.databases() {
            require_database(databases, db, None)?;
            total += keys;
        }
    }
    // The same data can take far less here, so only a hopeless import is refused at the start.
    ensure!(
        bytes / 4 <= room,
        "the cluster has no room: the source's data takes {}, and maxmemory leaves {}",
        HumanBytes(bytes),
        HumanBytes(room),
    );
    Ok((source, origins, total))
}

/// Runs the followers to the cutover. Returns whether the source was changing until then.
async fn watch(import: &Arc<Import>, total: u64, exits_when_synced: bool) -> Result<bool> {
    let mut interrupts = Interrupts::listen()?;
    let mut followers = pin!(try_join_all((0..import.origins.len()).map(|index| {
        let import = import.clone();
        on_thread(move || Follower::new(&import, index)?.run())
    })));
    let mut enter = pin!(enter().fuse());
    let (mut progress, mut has_caught_up) = (Progress::new(Unit::Keys, total), false);
    let (mut is_copying, mut changes, mut last_change) = (true, 0, None::<Instant>);
    loop {
        let mut is_over = false;
        let is_asked = tokio::select! {
            outcome = &mut followers => {
                is_over = outcome.map(|_| true)?;
                false
            }
            () = interrupts.next() => true,
            () = &mut enter, if has_caught_up && !import.is_cutting_over.load(SeqCst) => true,
            () = tokio::time::sleep(TICK) => false,
        };
        if std::mem::replace(&mut changes, import.changes.load(SeqCst)) != changes {
            last_change = Some(Instant::now());
        }
        if is_over {
            return Ok(last_change.is_some_and(|at| at.elapsed() < Duration::from_secs(1)));
        }
        let stage = import.stage();
        if is_asked {
            if (stage == Stage::Copying && !has_caught_up)
                || import.is_cutting_over.swap(true, SeqCst)
            {
                bail!("it was interrupted");
            }
            progress.note("Cutting over: copying the last changes. Ctrl-C gives up.");
        }
        if std::mem::replace(&mut is_copying, stage == Stage::Copying) != is_copying {
            progress = Progress::new(Unit::Keys, total);
        }
        match stage {
            Stage::Copying => progress.show("copying", import.copied.load(SeqCst)),
            Stage::Reconnecting => progress.state("waiting for the source"),
            Stage::Following { lag } => {
                if lag == 0 && exits_when_synced {
                    import.is_cutting_over.store(true, SeqCst);
                } else if lag < CAUGHT_UP && !exits_when_synced && !has_caught_up {
                    has_caught_up = true;
                    progress.note(
                        "Caught up. To cut over, stop writing to the source, \
                         then press Enter or Ctrl-C.",
                    );
                }
                let (lag, changes) = (HumanBytes(lag), HumanCount(changes));
                progress.state(&format!("following: lag {lag}, {changes} changes so far"));
            }
        }
    }
}

/// A lag of fewer bytes is a moment's work. A busy source's is never zero.
const CAUGHT_UP: u64 = 1 << 20;

/// Ends when Enter is pressed on a terminal, and otherwise never.
async fn enter() {
    let read = || Ok(io::stdin().is_terminal() && io::stdin().read_line(&mut String::new())? > 0);
    if !on_thread(read).await.unwrap_or(false) {
        std::future::pending().await
    }
}

impl Import {
    /// That of the follower which is furthest behind, with the lag of them all.
    fn stage(&self) -> Stage {
        let stages = self.stages.lock().expect("a panic aborts");
        stages.iter().fold(Stage::Following { lag: 0 }, |all, &one| match (all, one) {
            (Stage::Following { lag }, Stage::Following { lag: more }) => {
                Stage::Following { lag: lag + more }
            }
            _ => all.min(one),
        })
    }
}
