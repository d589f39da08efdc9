//! The format's primitives, written to a stream whose checksum is kept along the way.

use std::io::{self, Write};

use crc_fast::Digest;

use crate::format::{checksum, length};

/// Output is handed on in pieces of this size, so a large value is never held whole.
const PIECE: usize = 256 * 1024;

/// Writing to it cannot fail. A failure of the stream is kept for [`Output::check`].
pub(crate) struct Output<'a> {
    sink: Box<dyn Write + Send + 'a>,
    pending: Vec<u8>,
    checksum: Digest,
    failure: Option<io::Error>,
}

impl<'a> Output<'a> {
    pub(crate) fn new(sink: impl Write + Send + 'a) -> Output<'a> {
        Output { sink: Box::new(sink), pending: Vec::new(), checksum: checksum(), failure: None }
    }

    #[inline]
    pub(crate) fn byte(&mut self, byte: u8) {
        self.pending.push(byte);
    }

    #[inline]
    pub(crate) fn raw(&mut self, bytes: &[u8]) {
        if self.pending.len() + bytes.len() < PIECE {
            return self.pending.extend_from_slice(bytes);
        }
        self.overflow(bytes);
    }

    #[inline]
    pub(crate) fn string(&mut self, bytes: &[u8]) {
        self.length(bytes.len() as u64);
        self.raw(bytes);
    }

    #[inline]
    pub(crate) fn length(&mut self, len: u64) {
        if len < 1 << 6 {
            self.byte(len as u8);
        } else if len < 1 << 14 {
            self.raw(&[length::BITS_14 | (len >> 8) as u8, len as u8]);
        } else if let Ok(len) = u32::try_from(len) {
            self.byte(length::BITS_32);
            self.raw(&len.to_be_bytes());
        } else {
            self.byte(length::BITS_64);
            self.raw(&len.to_be_bytes());
        }
    }

    /// Returns the stream's first failure, after which the output is of no use.
    pub(crate) fn check(&mut self) -> io::Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Ends with the checksum of all that came before.
    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.hand_on();
        self.check()?;
        self.sink.write_all(&self.checksum.finalize().to_le_bytes())
    }

    #[cold]
    fn overflow(&mut self, mut bytes: &[u8]) {
        while let Some(rest) = bytes.split_off(..PIECE.saturating_sub(self.pending.len())) {
            self.pending.extend_from_slice(rest);
            self.hand_on();
        }
        self.pending.extend_from_slice(bytes);
    }

    fn hand_on(&mut self) {
        self.checksum.update(&self.pending);
        if self.failure.is_none() {
            self.failure = self.sink.write_all(&self.pending).err();
        }
        self.pending.clear();
    }
}
