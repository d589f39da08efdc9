//! The format's primitives, read from a stream whose checksum is kept along the way.
//!
//! A declared length reserves nothing: memory follows the bytes that have really been read.

use std::io::Read;

use crc_fast::Digest;

use crate::format::{checksum, length};
use crate::{Cause, lzf};

const BUFFER: usize = 256 * 1024;

pub(crate) struct Input<'a> {
    source: &'a mut dyn Read,
    buffer: Vec<u8>,
    /// How much of `buffer` has been read.
    at: usize,
    /// The length and checksum of all that came before `buffer`.
    passed: u64,
    checksum: Digest,
}

impl<'a> Input<'a> {
    pub(crate) fn new(source: &'a mut dyn Read) -> Input<'a> {
        Input { source, buffer: Vec::new(), at: 0, passed: 0, checksum: checksum() }
    }

    pub(crate) fn offset(&self) -> u64 {
        self.passed + self.at as u64
    }

    /// The checksum of all that has been read.
    pub(crate) fn checksum(&mut self) -> u64 {
        self.pass();
        self.checksum.finalize()
    }

    #[inline]
    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N], Cause> {
        loop {
            if let Some(&bytes) = self.buffer[self.at..].first_chunk() {
                self.at += N;
                return Ok(bytes);
            }
            self.refill()?;
        }
    }

    #[inline]
    pub(crate) fn byte(&mut self) -> Result<u8, Cause> {
        self.array().map(|[byte]| byte)
    }

    #[inline]
    pub(crate) fn length(&mut self) -> Result<u64, Cause> {
        let first = self.byte()?;
        self.length_from(first)
    }

    /// Reads a string, in any of its encodings, in place of the contents of `out`.
    #[inline]
    pub(crate) fn string(&mut self, out: &mut Vec<u8>) -> Result<(), Cause> {
        out.clear();
        let number = match self.byte()? {
            length::INT_8 => i8::from_le_bytes(self.array()?).into(),
            length::INT_16 => i16::from_le_bytes(self.array()?).into(),
            length::INT_32 => i32::from_le_bytes(self.array()?),
            length::LZF => {
                let (compressed_len, len) = (self.length()?, self.length()?);
                let mut compressed = Vec::new();
                self.bytes(compressed_len, &mut compressed)?;
                return lzf::expand(&compressed, len, out)
                    .ok_or(Cause::Damaged("a compressed string"));
            }
            first => {
                let len = self.length_from(first)?;
                return self.bytes(len, out);
            }
        };
        out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        Ok(())
    }

    pub(crate) fn owned_string(&mut self) -> Result<Vec<u8>, Cause> {
        let mut string = Vec::new();
        self.string(&mut string).map(|()| string)
    }

    #[inline]
    fn length_from(&mut self, first: u8) -> Result<u64, Cause> {
        Ok(match first {
            ..length::BITS_14 => first.into(),
            length::BITS_14..length::BITS_32 => {
                u16::from_be_bytes([first - length::BITS_14, self.byte()?]).into()
            }
            length::BITS_32 => u32::from_be_bytes(self.array()?).into(),
            length::BITS_64 => u64::from_be_bytes(self.array()?),
            _ => return Err(Cause::Damaged("a length")),
        })
    }

    #[inline]
    fn bytes(&mut self, mut len: u64, out: &mut Vec<u8>) -> Result<(), Cause> {
        loop {
            let available = &self.buffer[self.at..];
            let taken = len.min(available.len() as u64);
            out.extend_from_slice(&available[..taken as usize]);
            self.at += taken as usize;
            len -= taken;
            if len == 0 {
                return Ok(());
            }
            self.refill()?;
        }
    }

    #[cold]
    fn refill(&mut self) -> Result<(), Cause> {
        self.pass();
        match (&mut self.source).take(BUFFER as u64).read_to_end(&mut self.buffer)? {
            0 => Err(Cause::Truncated),
            _ => Ok(()),
        }
    }

    fn pass(&mut self) {
        self.checksum.update(&self.buffer[..self.at]);
        self.buffer.drain(..self.at);
        self.passed += std::mem::take(&mut self.at) as u64;
    }
}
