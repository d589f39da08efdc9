//! Loads a snapshot.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use skerry_protocol::number::parse_integer;
use skerry_protocol::{Tenure, excerpt};
use skerry_store::{Access, Content, DbBuilder, Duplicate, Keyspace, Kind, Packing, Time};

use crate::format::{TENURE, opcode};
use crate::input::Input;
use crate::{Cause, Flavor, LoadError, module, types};

/// What a snapshot holds besides keys.
#[derive(Debug, Default)]
pub struct Extras {
    /// Its named facts about itself.
    pub aux: BTreeMap<String, Vec<u8>>,
    /// The code of each function library.
    pub libraries: Vec<Vec<u8>>,
    /// The modules whose own state, such as the definitions of search indexes, was left out. The
    /// user must be told. Some write theirs even when unused, so it is no reason to refuse.
    pub skipped_modules: BTreeSet<String>,
    /// The number of bytes that it took. The source may have been read further.
    pub len: u64,
}

/// One key of a snapshot.
pub struct Entry<'a> {
    pub db: usize,
    pub key: &'a [u8],
    pub kind: Kind,
    pub content: Content<'a>,
    pub deadline: Option<Time>,
    access: Access,
}

/// Loads a snapshot into an empty keyspace, which is of no use after an error.
///
/// Keys past their deadline are loaded too: removing them is a master's decision.
pub fn load(source: impl Read, keyspace: &mut Keyspace, now: Time) -> Result<Extras, LoadError> {
    let layout = keyspace.layout();
    let mut builders = Vec::from_iter(keyspace.dbs().iter().map(|_| None));
    let extras = scan(source, builders.len(), &keyspace.packing, now, |entry| {
        let builder = builders[entry.db].get_or_insert_with(|| DbBuilder::new(layout));
        builder.add(entry.key, entry.kind, entry.content, entry.deadline, entry.access);
        Ok(())
    })?;
    for (db, builder) in builders.into_iter().enumerate() {
        let built = builder.map_or(Ok(()), |builder| builder.build_into(&mut keyspace[db]));
        built.map_err(|Duplicate(key)| LoadError {
            offset: extras.len,
            key: Some((db, excerpt(&key).into())),
            cause: Cause::Duplicate,
        })?;
    }
    if let Some(tenure) = tenure(&extras.aux) {
        keyspace.restore_tenure(tenure);
    }
    Ok(extras)
}

/// Hands each key of a snapshot to `visit`, and keeps none. The checksum is verified last.
pub fn scan(
    mut source: impl Read,
    databases: usize,
    packing: &Packing,
    now: Time,
    visit: impl FnMut(Entry<'_>) -> io::Result<()>,
) -> Result<Extras, LoadError> {
    let mut scanner =
        Scanner { input: Input::new(&mut source), databases, packing, now, blamed: None };
    let read = scanner.read_items(visit);
    read.map_err(|cause| LoadError { offset: scanner.input.offset(), key: scanner.blamed, cause })
}

/// Which slots a snapshot of a shard is the data of, by its named facts.
pub fn tenure(aux: &BTreeMap<String, Vec<u8>>) -> Option<Tenure> {
    str::from_utf8(aux.get(TENURE)?).ok()?.parse().ok()
}

/// Reads only the named facts with which a snapshot begins. Its checksum is not verified.
pub fn read_aux(mut source: impl Read) -> Result<BTreeMap<String, Vec<u8>>, LoadError> {
    let (mut input, mut aux) = (Input::new(&mut source), BTreeMap::new());
    let mut read = || {
        read_magic(&mut input)?;
        while input.byte()? == opcode::AUX {
            read_fact(&mut input, &mut aux)?;
        }
        Ok(())
    };
    read().map(|()| aux).map_err(|cause| LoadError { offset: input.offset(), key: None, cause })
}

struct Scanner<'a> {
    input: Input<'a>,
    databases: usize,
    packing: &'a Packing,
    now: Time,
    blamed: Option<(usize, String)>,
}

impl Scanner<'_> {
    fn read_items(
        &mut self,
        mut visit: impl FnMut(Entry<'_>) -> io::Result<()>,
    ) -> Result<Extras, Cause> {
        let Scanner { input, databases, packing, now, blamed } = self;
        let flavor = read_magic(input)?;
        let (mut db, fresh) = (0, Access::at(*now));
        let (mut extras, mut deadline, mut access) = (Extras::default(), None, None);
        let (mut name, mut value) = (Vec::new(), Vec::new());
        loop {
            match input.byte()? {
                opcode::END => {
                    verify_checksum(input)?;
                    return Ok(Extras { len: input.offset(), ..extras });
                }
                opcode::AUX => read_fact(input, &mut extras.aux)?,
                opcode::SELECT_DB => {
                    let (index, databases) = (input.length()?, *databases);
                    if index >= databases as u64 {
                        return Err(Cause::NoSuchDb { index, databases });
                    }
                    db = index as usize;
                }
                opcode::DEADLINE_MILLIS => {
                    deadline = Some(Time(i64::from_le_bytes(input.array()?)));
                }
                opcode::DEADLINE_SECONDS => {
                    deadline = Some(Time(i64::from(i32::from_le_bytes(input.array()?)) * 1000));
                }
                // Hints for sizing tables, which are built once all their keys are known.
                opcode::RESIZE_DB => _ = (input.length()?, input.length()?),
                opcode::SLOT_INFO => _ = (input.length()?, input.length()?, input.length()?),
                opcode::IDLE => access = Some(Access::before(*now, input.length()?)),
                opcode::FREQUENCY => access = Some(Access::with_frequency(input.byte()?, *now)),
                opcode::FUNCTION => extras.libraries.push(input.owned_string()?),
                opcode::MODULE_AUX => _ = extras.skipped_modules.insert(module::skip_aux(input)?),
                opcode::FLAVORED => {
                    return Err(Cause::Unsupported(match flavor {
                        Flavor::Redis => "the metadata that modules attach to keys".into(),
                        Flavor::Valkey => "Valkey's unfinished slot imports".into(),
                    }));
                }
                value_type => {
                    input.string(&mut name)?;
                    // A string is read in place, since most end up inside their record.
                    let read = if value_type == types::STRING {
                        input.string(&mut value).map(|()| (Kind::String, Content::Bytes(&value)))
                    } else {
                        let read = types::read(value_type, flavor, input, packing);
                        read.map(|(kind, object)| (kind, Content::Object(object)))
                    };
                    let (kind, content) =
                        read.inspect_err(|_| *blamed = Some((db, excerpt(&name).into())))?;
                    let (deadline, access) = (deadline.take(), access.take().unwrap_or(fresh));
                    // Old versions of Redis could save a collection with nothing in it.
                    if !matches!(&content, Content::Object(object) if object.is_spent()) {
                        visit(Entry { db, key: &name, kind, content, deadline, access })?;
                    }
                }
            }
        }
    }
}

fn read_fact(input: &mut Input<'_>, aux: &mut BTreeMap<String, Vec<u8>>) -> Result<(), Cause> {
    let name = excerpt(&input.owned_string()?).into_owned();
    input.string(aux.entry(name).or_default())
}

fn read_magic(input: &mut Input<'_>) -> Result<Flavor, Cause> {
    let magic: [u8; 9] = input.array()?;
    let version = |prefix: &[u8]| {
        let digits = magic.strip_prefix(prefix)?;
        parse_integer(&digits[digits.iter().position(|&digit| digit != b'0')?..])
    };
    // Files before version 5 have no checksum.
    match (version(b"REDIS"), version(b"VALKEY")) {
        (Some(5..=14), _) => Ok(Flavor::Redis),
        (_, Some(80)) => Ok(Flavor::Valkey),
        _ => Err(Cause::UnknownFormat),
    }
}

fn verify_checksum(input: &mut Input<'_>) -> Result<(), Cause> {
    let computed = input.checksum();
    match u64::from_le_bytes(input.array()?) {
        // Zero is what Redis writes when it is told not to compute one.
        stored if stored == computed || stored == 0 => Ok(()),
        _ => Err(Cause::Checksum),
    }
}
