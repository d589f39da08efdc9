//! Data in and out of a whole cluster: `backup`, `restore` and `import`.
//!
//! Snapshots are read as plain streams, so the work is done by threads on blocking sockets. The
//! runtime's thread talks to the sentinels, shows progress, and hears Ctrl-C.

pub(crate) mod backup;
mod census;
mod cut;
pub(crate) mod import;
mod manifest;
pub(crate) mod restore;
mod retries;
mod snapshot;
mod target;
mod writer;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};
use skerry_store::Time;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

use crate::progress::{Progress, Unit};

const TICK: Duration = Duration::from_millis(100);
/// How long a server may be silent or away. It outlasts any failover.
const PATIENCE: Duration = Duration::from_secs(60);

/// Ctrl-C, or a request to terminate.
struct Interrupts([Signal; 2]);

impl Interrupts {
    fn listen() -> Result<Interrupts> {
        Ok(Interrupts([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }

    /// Gives `work` up at the next interrupt.
    async fn unless<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            outcome = work => outcome,
            () = self.next() => bail!("it was interrupted"),
        }
    }
}

/// Runs `work`, which counts the bytes that it has dealt with, and shows how far it is.
async fn with_progress<T: Send + 'static>(
    doing: &str,
    total: u64,
    work: impl FnOnce(&AtomicU64) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (done, mut progress) = (Arc::<AtomicU64>::default(), Progress::new(Unit::Bytes, total));
    let counter = done.clone();
    let mut outcome = pin!(on_thread(move || work(&counter)));
    loop {
        tokio::select! {
            outcome = &mut outcome => return outcome,
            () = tokio::time::sleep(TICK) => progress.show(doing, done.load(Ordering::Relaxed)),
        }
    }
}

/// Unlike the runtime's own threads, this one does not keep the process from ending.
async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, outcome) = oneshot::channel();
    thread::spawn(move || sender.send(work()).is_ok());
    outcome.await?
}

/// Works on all the items, a bounded number at a time. After a failure, no more are begun.
fn in_parallel<I: Sync, T: Send>(
    items: &[I],
    work: impl Fn(&I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    const THREADS: usize = 16;
    let mut results = Vec::new();
    for group in items.chunks(THREADS) {
        results.extend(all_at_once(group, &work)?);
    }
    Ok(results)
}

/// Works on each item in a thread of its own.
fn all_at_once<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.into_iter().map(|item| scope.spawn(|| work(item))));
        threads.into_iter().map(|it| it.join().expect("a panic aborts")).collect()
    })
}

fn now() -> Time {
    Time(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64)
}

fn seconds_since(start: Instant) -> f64 {
    start.elapsed().as_millis() as f64 / 1000.0
}
