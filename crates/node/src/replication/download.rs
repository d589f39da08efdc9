//! Receives a master's snapshot, and loads it as it arrives, beside the data that is being served.

use std::io::{self, Cursor, Read, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use skerry_rdb::Extras;
use skerry_store::Keyspace;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::node::now;
use crate::persistence::{IncomingBase, warn_of_skipped_modules};

const PIECE: usize = 256 * 1024;
/// How many pieces may wait for the loader.
const PIECES: usize = 16;

pub(super) struct Download {
    pub(super) keyspace: Keyspace,
    pub(super) extras: Extras,
    pub(super) copy: Option<IncomingBase>,
}

/// How the end of a snapshot is recognised.
pub(super) enum Framing {
    Length(u64),
    EndMark(Vec<u8>),
}

impl Framing {
    /// From the line that precedes a snapshot.
    pub(super) fn parse(line: &str) -> Option<Framing> {
        match line.strip_prefix("$EOF:") {
            Some(mark) => (mark.len() == 40).then(|| Framing::EndMark(mark.into())),
            None => line.strip_prefix('$')?.parse().ok().map(Framing::Length),
        }
    }
}

/// Reads a snapshot, and nothing after it, into the empty `keyspace`, and into `copy` too.
pub(super) async fn download(
    master: &mut (impl AsyncRead + Unpin),
    framing: Framing,
    mut keyspace: Keyspace,
    copy: Option<IncomingBase>,
    patience: Duration,
) -> Result<Download> {
    let (sender, pieces) = mpsc::channel(PIECES);
    let mut source = Source { pieces, piece: Cursor::default(), copy };
    let loader = tokio::task::spawn_blocking(move || {
        let extras = skerry_rdb::load(&mut source, &mut keyspace, now())?;
        warn_of_skipped_modules(&extras);
        while source.pieces.blocking_recv().is_some() {}
        source.copy.as_mut().map(|copy| copy.finish(extras.len)).transpose()?;
        anyhow::Ok(Download { keyspace, extras, copy: source.copy })
    });
    receive(master, framing, sender, patience).await?;
    loader.await?.context("cannot load the master's snapshot")
}

async fn receive(
    master: &mut (impl AsyncRead + Unpin),
    mut framing: Framing,
    loader: mpsc::Sender<Vec<u8>>,
    patience: Duration,
) -> Result<()> {
    let mut tail = Vec::new();
    loop {
        let wanted = match &framing {
            Framing::Length(0) => return Ok(()),
            Framing::Length(left) => (*left).min(PIECE as u64) as usize,
            Framing::EndMark(mark) if tail == *mark => return Ok(()),
            Framing::EndMark(_) => PIECE,
        };
        let (mut piece, mut bounded) = (Vec::with_capacity(wanted), master.take(wanted as u64));
        let read = timeout(patience, bounded.read_buf(&mut piece));
        let len = read.await.context("the master's snapshot stalled")??;
        ensure!(len > 0, "the master hung up in the middle of its snapshot");
        match &mut framing {
            Framing::Length(left) => *left -= len as u64,
            Framing::EndMark(mark) => {
                tail.extend_from_slice(&piece[len.saturating_sub(mark.len())..]);
                tail.drain(..tail.len().saturating_sub(mark.len()));
            }
        }
        if loader.send(piece).await.is_err() {
            // The loader has given up, and has the reason.
            return Ok(());
        }
    }
}

/// The loader's end. It writes each piece to the copy as it takes it.
struct Source {
    pieces: mpsc::Receiver<Vec<u8>>,
    piece: Cursor<Vec<u8>>,
    copy: Option<IncomingBase>,
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.position() == self.piece.get_ref().len() as u64 {
            let piece = self.pieces.blocking_recv().unwrap_or_default();
            self.copy.as_mut().map(|copy| copy.write_all(&piece)).transpose()?;
            self.piece = Cursor::new(piece);
        }
        Read::read(&mut self.piece, buffer)
    }
}
