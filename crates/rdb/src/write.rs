//! Writes a snapshot.

use std::io::{self, Write};

use crc_fast::Digest;
use skerry_store::{Kind, Part, Record, Time};

use crate::format::{MAGIC, checksum, length, opcode, value_type};

/// Output is handed on in pieces of about this size.
const PIECE: usize = 256 * 1024;

pub struct Writer<W> {
    out: W,
    pending: Vec<u8>,
    checksum: Digest,
    db: Option<usize>,
}

impl<W: Write> Writer<W> {
    /// Starts a file. `aux` holds named facts about it, which a reader may ignore.
    pub fn new(out: W, aux: &[(&str, String)]) -> Writer<W> {
        let mut pending = MAGIC.to_vec();
        for (name, value) in aux {
            pending.push(opcode::AUX);
            put_string(&mut pending, name.as_bytes());
            put_string(&mut pending, value.as_bytes());
        }
        Writer { out, pending, checksum: checksum(), db: None }
    }

    pub fn write_part(&mut self, part: &Part) -> io::Result<()> {
        if self.db.replace(part.db) != Some(part.db) {
            self.pending.push(opcode::SELECT_DB);
            put_length(&mut self.pending, part.db as u64);
        }
        for record in part.records() {
            put_record(&mut self.pending, record);
            if self.pending.len() >= PIECE {
                self.hand_on()?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.pending.push(opcode::END);
        self.hand_on()?;
        self.out.write_all(&self.checksum.finalize().to_le_bytes())?;
        Ok(self.out)
    }

    fn hand_on(&mut self) -> io::Result<()> {
        self.checksum.update(&self.pending);
        self.out.write_all(&self.pending)?;
        self.pending.clear();
        Ok(())
    }
}

fn put_record(out: &mut Vec<u8>, record: Record<'_>) {
    if let Some(Time(deadline)) = record.deadline() {
        out.push(opcode::DEADLINE_MILLIS);
        out.extend_from_slice(&deadline.to_le_bytes());
    }
    match record.kind() {
        Kind::String => {
            out.push(value_type::STRING);
            put_string(out, record.key());
            put_string(out, record.body().bytes());
        }
    }
}

#[inline]
fn put_string(out: &mut Vec<u8>, bytes: &[u8]) {
    put_length(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

#[inline]
fn put_length(out: &mut Vec<u8>, len: u64) {
    if len < 1 << 6 {
        out.push(len as u8);
    } else if len < 1 << 14 {
        out.extend_from_slice(&[length::BITS_14 | (len >> 8) as u8, len as u8]);
    } else if let Ok(len) = u32::try_from(len) {
        out.push(length::BITS_32);
        out.extend_from_slice(&len.to_be_bytes());
    } else {
        out.push(length::BITS_64);
        out.extend_from_slice(&len.to_be_bytes());
    }
}
