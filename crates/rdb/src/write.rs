//! Writes a snapshot.

use std::io::{self, Write};

use skerry_store::{Part, Time};

use crate::format::{MAGIC, opcode};
use crate::output::Output;
use crate::types;

pub struct Writer<'a> {
    out: Output<'a>,
    db: Option<usize>,
}

impl<'a> Writer<'a> {
    /// Starts a file. `aux` holds named facts about it, which a reader may ignore.
    pub fn new(sink: impl Write + Send + 'a, aux: &[(&str, String)]) -> Writer<'a> {
        let mut out = Output::new(sink);
        out.raw(MAGIC);
        for (name, value) in aux {
            out.byte(opcode::AUX);
            out.string(name.as_bytes());
            out.string(value.as_bytes());
        }
        Writer { out, db: None }
    }

    /// A function library. These come before any part.
    pub fn write_library(&mut self, code: &[u8]) {
        write_library(&mut self.out, code);
    }

    pub fn write_part(&mut self, part: &Part) -> io::Result<()> {
        let out = &mut self.out;
        if self.db.replace(part.db) != Some(part.db) {
            out.byte(opcode::SELECT_DB);
            out.length(part.db as u64);
        }
        for record in part.records() {
            if let Some(Time(deadline)) = record.deadline() {
                out.byte(opcode::DEADLINE_MILLIS);
                out.raw(&deadline.to_le_bytes());
            }
            let (value_type, write) = types::writer(record.kind(), record.body());
            out.byte(value_type);
            out.string(record.key());
            write(out, record.body());
        }
        out.check()
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.out.byte(opcode::END);
        self.out.finish()
    }
}

pub(crate) fn write_library(out: &mut Output<'_>, code: &[u8]) {
    out.byte(opcode::FUNCTION);
    out.string(code);
}
