//! A snapshot on its way to a replica.
//!
//! It is written to a nameless file as fast as the disk takes it, and sent from there. So the time
//! for which writes must save their old values does not depend on how fast the replica reads.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use skerry_protocol::handshake::{REDIS_VERSION, SKERRY_VERSION};
use skerry_rdb::Writer;
use skerry_store::Part;
use tokio::sync::{OwnedMutexGuard, watch};
use tokio::task::{JoinHandle, spawn_blocking};

use crate::node::{Core, Node};

/// How many segments are copied each time the engine is taken: some tens of microseconds' worth.
const SEGMENTS_PER_STEP: usize = 16;
const READ_SIZE: u64 = 1 << 20;

/// The database that the log has selected at the snapshot's offset.
pub(super) const STREAM_DB: &str = "repl-stream-db";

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
        turn: OwnedMutexGuard<()>,
    ) -> io::Result<Spool> {
        let file = Arc::new(tempfile::tempfile_in(&core.server.settings.dir)?);
        let stream_db = core.engine.db.effects.selected_db().unwrap_or(0);
        let aux = [
            ("redis-ver", REDIS_VERSION.to_owned()),
            ("skerry-ver", SKERRY_VERSION.to_owned()),
            (STREAM_DB, stream_db.to_string()),
        ];
        let (progress, written) = watch::channel(0);
        let mut writer = Writer::new(
            SpoolWriter { file: file.clone(), progress },
            &aux,
            &core.engine.db.keyspace,
            skerry_rdb::Flavor::Redis,
        );
        let libraries: Vec<_> = core.engine.libraries().map(<[u8]>::to_vec).collect();

        core.engine.db.keyspace.begin_snapshot();
        let node = node.clone();
        let writer = spawn_blocking(move || {
            libraries.iter().for_each(|code| writer.write_library(code));
            let outcome = write_snapshot(&node, writer);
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

fn write_snapshot(node: &Node, mut writer: Writer<'_>) -> io::Result<()> {
    let mut outcome = Ok(());
    // The walk goes on to its end even after a failure, since that is what clears its marks.
    loop {
        let step = node.lock_blocking().engine.db.keyspace.step_snapshot(SEGMENTS_PER_STEP);
        let write = |part: &Part| writer.write_part(part);
        outcome = outcome.and_then(|()| step.parts.iter().try_for_each(write));
        if step.is_last {
            return outcome.and_then(|()| writer.finish());
        }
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
