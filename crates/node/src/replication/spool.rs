//! A snapshot on its way to a replica.
//!
//! It is written to a nameless file as fast as the disk takes it, and sent from there. So the time
//! for which writes must save their old values does not depend on how fast the replica reads.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use skerry_rdb::Flavor;
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::node::{Core, Node};
use crate::persistence::{Snapshot, Turn};

const READ_SIZE: u64 = 1 << 20;

pub(super) struct Spool {
    file: Arc<File>,
    written: watch::Receiver<u64>,
    writer: Option<JoinHandle<io::Result<()>>>,
    read: u64,
}

impl Spool {
    /// Begins a snapshot of the data as it is now.
    pub(super) fn begin(
        node: &Arc<Node>,
        core: &mut Core,
        turn: Turn,
        flavor: Flavor,
    ) -> io::Result<Spool> {
        let file = Arc::new(tempfile::tempfile_in(&core.server.settings.dir)?);
        let (progress, written) = watch::channel(0);
        let sink = SpoolWriter { file: file.clone(), progress };
        let (snapshot, node) = (Snapshot::begin(node, core, &turn, sink, flavor), node.clone());
        let writer = spawn_blocking(move || {
            let outcome = snapshot.write(&node).map(drop);
            drop(turn);
            outcome
        });
        Ok(Spool { file, written, writer: Some(writer), read: 0 })
    }

    /// Waits until it is all written, and returns its length.
    pub(super) async fn finished(&mut self) -> io::Result<u64> {
        if let Some(writer) = &mut self.writer {
            let outcome = writer.await;
            self.writer = None;
            outcome??;
        }
        Ok(*self.written.borrow())
    }

    /// The next bytes, as soon as there are any. `None` at the end.
    pub(super) async fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        let from = self.read;
        let written =
            self.written.wait_for(|&written| written > from).await.map(|written| *written);
        let Ok(written) = written else { return self.finished().await.map(|_| None) };
        self.read = written.min(from + READ_SIZE);
        let (file, mut bytes) = (self.file.clone(), vec![0; (self.read - from) as usize]);
        spawn_blocking(move || file.read_exact_at(&mut bytes, from).map(|()| Some(bytes))).await?
    }
}

struct SpoolWriter {
    file: Arc<File>,
    progress: watch::Sender<u64>,
}

impl Write for SpoolWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.progress.is_closed() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let written = self.file.write(bytes)?;
        self.progress.send_modify(|total| *total += written as u64);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
