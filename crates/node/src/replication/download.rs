//! Receives a master's snapshot, and loads it as it arrives, beside the data that is being served.

use std::io::{self, Read, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use skerry_rdb::Extras;
use skerry_store::Keyspace;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tokio_util::io::SyncIoBridge;

use crate::node::now;
use crate::persistence::IncomingBase;

const PIECE: usize = 256 * 1024;
const PIPE: usize = 4 * PIECE;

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
    let (pipe_in, pipe_out) = tokio::io::duplex(PIPE);
    let mut source = Tee { source: SyncIoBridge::new(pipe_out), copy };
    let loader = tokio::task::spawn_blocking(move || {
        let extras = skerry_rdb::load(&mut source, &mut keyspace, now())?;
        io::copy(&mut source.source, &mut io::sink())?;
        source.copy.as_mut().map(|copy| copy.finish(extras.len)).transpose()?;
        anyhow::Ok(Download { keyspace, extras, copy: source.copy })
    });
    receive(master, framing, pipe_in, patience).await?;
    loader.await?.context("cannot load the master's snapshot")
}

async fn receive(
    master: &mut (impl AsyncRead + Unpin),
    mut framing: Framing,
    mut loader: impl AsyncWrite + Unpin,
    patience: Duration,
) -> Result<()> {
    let (mut buffer, mut tail) = (vec![0; PIECE], Vec::new());
    loop {
        let wanted = match &framing {
            Framing::Length(0) => return Ok(()),
            Framing::Length(left) => (*left).min(PIECE as u64) as usize,
            Framing::EndMark(mark) if tail == *mark => return Ok(()),
            Framing::EndMark(_) => PIECE,
        };
        let read = timeout(patience, master.read(&mut buffer[..wanted]));
        let len = read.await.context("the master's snapshot stalled")??;
        ensure!(len > 0, "the master hung up in the middle of its snapshot");
        match &mut framing {
            Framing::Length(left) => *left -= len as u64,
            Framing::EndMark(mark) => {
                tail.extend_from_slice(&buffer[len.saturating_sub(mark.len())..len]);
                tail.drain(..tail.len().saturating_sub(mark.len()));
            }
        }
        if loader.write_all(&buffer[..len]).await.is_err() {
            // The loader has given up, and has the reason.
            return Ok(());
        }
    }
}

struct Tee<R> {
    source: R,
    copy: Option<IncomingBase>,
}

impl<R: Read> Read for Tee<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.source.read(buffer)?;
        self.copy.as_mut().map(|copy| copy.write_all(&buffer[..len])).transpose().map(|_| len)
    }
}
