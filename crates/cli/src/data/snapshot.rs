//! Snapshots as streams: from a master, through a meter, and into keys.

use std::io::{self, BufRead, Read};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use skerry_rdb::{Cause, Entry, Extras, LoadError};
use skerry_store::{Body, Content, Packing};

use super::now;
use crate::link::{Link, closed};

/// The snapshot that a master is sending, and nothing after it.
pub(super) struct Transfer<'a> {
    link: &'a mut Link,
    end: End,
}

enum End {
    After(u64),
    /// What has arrived is held back while it could be a part of the mark.
    AtMark {
        mark: Vec<u8>,
        held: Vec<u8>,
    },
}

impl Transfer<'_> {
    pub(super) fn begin(link: &mut Link) -> Result<Transfer<'_>> {
        Transfer::after(&link.line()?, link)
    }

    /// The same, when the line that announces it has been read.
    pub(super) fn after<'a>(line: &str, link: &'a mut Link) -> Result<Transfer<'a>> {
        let end = match line.strip_prefix("$EOF:") {
            Some(mark) => Some(End::AtMark { mark: mark.into(), held: Vec::new() }),
            None => line.strip_prefix('$').and_then(|len| len.parse().ok()).map(End::After),
        };
        Ok(Transfer { link, end: end.with_context(|| format!("it sent {line:?} for a snapshot"))? })
    }
}

impl Read for Transfer<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let stream = &mut self.link.stream;
        match &mut self.end {
            End::After(0) => Ok(0),
            End::After(left) => match stream.take(*left).read(out)? {
                0 => Err(closed()),
                len => {
                    *left -= len as u64;
                    Ok(len)
                }
            },
            End::AtMark { mark, held } => {
                while held.len() <= mark.len() && held != mark {
                    let arrived = stream.fill_buf()?;
                    let len = arrived.len().min(out.len());
                    if len == 0 {
                        return Err(closed());
                    }
                    held.extend_from_slice(&arrived[..len]);
                    stream.consume(len);
                }
                let len = (&held[..held.len() - mark.len()]).read(out)?;
                held.drain(..len);
                Ok(len)
            }
        }
    }
}

/// Counts the bytes that are read through it.
pub(super) struct Metered<'a, R>(pub(super) R, pub(super) &'a AtomicU64);

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out).inspect(|&len| _ = self.1.fetch_add(len as u64, Ordering::Relaxed))
    }
}

/// Keeps the SHA-256 of the bytes that are read through it.
pub(super) struct Hashed<R>(R, Sha256);

impl<R> Hashed<R> {
    pub(super) fn new(source: R) -> Hashed<R> {
        Hashed(source, Sha256::new())
    }

    pub(super) fn sha256(self) -> String {
        hex::encode(self.1.finalize())
    }
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out).inspect(|&len| self.1.update(&out[..len]))
    }
}

/// Reads a snapshot to its end, and hands `visit` each key whose deadline has not passed.
pub(super) fn for_each_key(
    mut source: impl Read,
    mut visit: impl FnMut(&Entry<'_>, Body<'_>) -> Result<()>,
) -> Result<Extras> {
    let (start, mut failure) = (now(), None);
    let scanned = skerry_rdb::scan(&mut source, usize::MAX, &Packing::default(), start, |entry| {
        if entry.deadline.is_some_and(|deadline| deadline.has_passed(start)) {
            return Ok(());
        }
        let body = match &entry.content {
            Content::Bytes(bytes) => Body::Bytes(bytes),
            Content::Object(object) => object.body(),
        };
        visit(&entry, body).map_err(|error| {
            failure = Some(error);
            io::ErrorKind::Other.into()
        })
    });
    let extras = scanned.map_err(|error| match (failure, error) {
        (Some(failure), _) => failure,
        (None, LoadError { cause: Cause::Io(error), .. }) => error.into(),
        (None, error) => error.into(),
    })?;
    io::copy(&mut source, &mut io::sink())?;
    Ok(extras)
}

pub(super) fn warn_of_skipped_modules(extras: &Extras) {
    for module in &extras.skipped_modules {
        eprintln!("warning: the settings of the module {module}, such as indexes, are left out");
    }
}
