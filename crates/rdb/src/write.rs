//! Writes a snapshot.

use std::io::{self, Write};

use skerry_protocol::Tenure;
use skerry_store::{Db, Keyspace, Part, Time};

use crate::format::{TENURE, opcode};
use crate::output::Output;
use crate::{Flavor, types};

pub struct Writer<'a> {
    out: Output<'a>,
    flavor: Flavor,
    db: Option<usize>,
    /// For each database not yet opened: how many keys it has, and how many with deadlines.
    sizes: Vec<Option<[usize; 2]>>,
}

impl<'a> Writer<'a> {
    /// Starts a file for the snapshot that is about to begin: `keyspace` must not change in
    /// between.
    ///
    /// `aux` holds named facts about the file, which a reader may ignore. `flavor` matters only if
    /// some hash has a field with a deadline.
    pub fn new(
        sink: impl Write + Send + 'a,
        aux: &[(&str, String)],
        keyspace: &Keyspace,
        flavor: Flavor,
    ) -> Writer<'a> {
        Writer::with_tenure(sink, aux, keyspace, keyspace.tenure(), flavor)
    }

    /// The same for a snapshot that may be of only some of the keyspace's slots.
    pub fn with_tenure(
        sink: impl Write + Send + 'a,
        aux: &[(&str, String)],
        keyspace: &Keyspace,
        tenure: Option<&Tenure>,
        flavor: Flavor,
    ) -> Writer<'a> {
        let mut out = Output::new(sink);
        out.raw(flavor.magic(keyspace.dbs().iter().any(Db::has_field_deadlines)));
        let sizes = keyspace.dbs().iter().map(|db| Some([db.len(), db.volatile_len()])).collect();
        let mut writer = Writer { out, flavor, db: None, sizes };
        let tenure = tenure.map(|tenure| (TENURE, tenure.to_string()));
        aux.iter()
            .chain(&tenure)
            .for_each(|(name, value)| writer.write_fact(name, value.as_bytes()));
        writer
    }

    /// One more named fact. These come before any library.
    pub fn write_fact(&mut self, name: &str, value: &[u8]) {
        self.out.byte(opcode::AUX);
        self.out.string(name.as_bytes());
        self.out.string(value);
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
            if let Some(sizes) = self.sizes[part.db].take() {
                out.byte(opcode::RESIZE_DB);
                sizes.into_iter().for_each(|size| out.length(size as u64));
            }
        }
        for record in part.records() {
            if let Some(Time(deadline)) = record.deadline() {
                out.byte(opcode::DEADLINE_MILLIS);
                out.raw(&deadline.to_le_bytes());
            }
            let (value_type, write) = types::writer(record.kind(), record.body(), self.flavor);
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
