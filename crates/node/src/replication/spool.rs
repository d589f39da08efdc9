//! A snapshot on its way to a replica, or to the shard that slots are moving to.
//!
//! While the replica reads about as fast as a disk would, it gets the snapshot straight from
//! memory. Otherwise the rest is written to a nameless file, and sent from there. So a slow replica
//! does not prolong the time for which writes must save their old values.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, spawn_blocking};

const READ_SIZE: u64 = 1 << 20;
/// How many of the writer's pieces, of 256 KiB each, may wait in memory.
const DIRECT_PIECES: usize = 16;
/// Waiting for the replica uses up the writer's patience, and what the replica takes restores it.
/// These allow no long pause, and no less than 400 MB a second.
const MOST_PATIENCE: Duration = Duration::from_millis(100);
const PATIENCE_PER_KIB: Duration = Duration::from_nanos(2500);

pub(crate) struct Spool {
    /// What comes before the file.
    direct: mpsc::Receiver<Vec<u8>>,
    file: Arc<File>,
    written: watch::Receiver<Written>,
    writer: Option<JoinHandle<io::Result<()>>>,
    read: u64,
}

#[derive(Clone, Copy, Default)]
struct Written {
    in_all: u64,
    to_file: u64,
}

impl Spool {
    /// `begin` is given where to write, and returns the writing, which gets a thread of its own.
    pub(crate) fn begin<F>(folder: &Path, begin: impl FnOnce(SpoolWriter) -> F) -> io::Result<Spool>
    where
        F: FnOnce() -> io::Result<()> + Send + 'static,
    {
        let file = Arc::new(tempfile::tempfile_in(folder)?);
        let (progress, written) = watch::channel(Written::default());
        let (sender, direct) = mpsc::channel(DIRECT_PIECES);
        let sink = SpoolWriter {
            direct: Some(sender),
            patience: MOST_PATIENCE,
            file: file.clone(),
            progress,
        };
        let writer = spawn_blocking(begin(sink));
        Ok(Spool { direct, file, written, writer: Some(writer), read: 0 })
    }

    pub(crate) fn written(&self) -> u64 {
        self.written.borrow().in_all
    }

    /// Waits until it is all written, and returns its length.
    pub(super) async fn finished(&mut self) -> io::Result<u64> {
        if let Some(writer) = &mut self.writer {
            let outcome = writer.await;
            self.writer = None;
            outcome??;
        }
        Ok(self.written())
    }

    /// The next bytes, as soon as there are any. `None` at the end.
    pub(crate) async fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        if let Some(piece) = self.direct.recv().await {
            return Ok(Some(piece));
        }
        let from = self.read;
        let written = self.written.wait_for(|it| it.to_file > from).await.map(|it| it.to_file);
        let Ok(written) = written else { return self.finished().await.map(|_| None) };
        self.read = written.min(from + READ_SIZE);
        let (file, mut bytes) = (self.file.clone(), vec![0; (self.read - from) as usize]);
        spawn_blocking(move || file.read_exact_at(&mut bytes, from).map(|()| Some(bytes))).await?
    }
}

pub(crate) struct SpoolWriter {
    /// Until patience runs out.
    direct: Option<mpsc::Sender<Vec<u8>>>,
    patience: Duration,
    file: Arc<File>,
    progress: watch::Sender<Written>,
}

impl SpoolWriter {
    fn hand_over(&mut self, bytes: &[u8]) -> bool {
        let Some(direct) = &self.direct else { return false };
        let (piece, start) = (bytes.to_vec(), Instant::now());
        let is_taken =
            Handle::current().block_on(direct.send_timeout(piece, self.patience)).is_ok();
        let earned = PATIENCE_PER_KIB * (bytes.len() >> 10) as u32;
        self.patience = MOST_PATIENCE.min(self.patience.saturating_sub(start.elapsed()) + earned);
        if !is_taken {
            self.direct = None;
        }
        is_taken
    }
}

impl Write for SpoolWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.progress.is_closed() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        if !self.hand_over(bytes) {
            self.file.write_all(bytes)?;
        }
        self.progress.send_modify(|written| {
            written.in_all += bytes.len() as u64;
            written.to_file += if self.direct.is_none() { bytes.len() as u64 } else { 0 };
        });
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
