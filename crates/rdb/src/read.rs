//! Loads a snapshot.

use std::collections::BTreeMap;
use std::io::{self, Read};

use skerry_protocol::excerpt;
use skerry_protocol::number::parse_integer;
use skerry_store::{Access, Content, Keyspace, Kind, Time};

use crate::format::opcode;
use crate::input::Input;
use crate::{Flavor, types};

/// What a snapshot holds besides keys.
#[derive(Debug, Default)]
pub struct Extras {
    /// Its named facts about itself.
    pub aux: BTreeMap<String, Vec<u8>>,
    /// The code of each function library.
    pub libraries: Vec<Vec<u8>>,
    /// The number of bytes that it took. The source may have been read further.
    pub len: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("{cause}, at byte {offset}")]
pub struct LoadError {
    pub offset: u64,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not an RDB snapshot of a version that Skerry reads")]
    UnknownFormat,
    #[error("the snapshot ends too soon")]
    Truncated,
    #[error("{0} is damaged")]
    Damaged(&'static str),
    #[error("the snapshot fails its checksum")]
    Checksum,
    #[error("the snapshot holds {0}, which Skerry does not have")]
    Unsupported(&'static str),
    #[error("key {key:?} is of RDB type {value_type}, which Skerry does not have")]
    UnsupportedType { key: String, value_type: u8 },
    #[error("key {0:?} comes twice")]
    Duplicate(String),
    #[error("the snapshot uses database {index}, and this node has only {databases}")]
    NoSuchDb { index: u64, databases: usize },
}

/// Loads a snapshot into an empty keyspace, which is of no use after an error.
///
/// Keys past their deadline are loaded too: removing them is a master's decision.
pub fn load(
    mut source: impl Read,
    keyspace: &mut Keyspace,
    now: Time,
) -> Result<Extras, LoadError> {
    let mut input = Input::new(&mut source);
    let loaded = read_items(&mut input, keyspace, Access::at(now));
    loaded.map_err(|cause| LoadError { offset: input.offset(), cause })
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
    read().map(|()| aux).map_err(|cause| LoadError { offset: input.offset(), cause })
}

fn read_fact(input: &mut Input<'_>, aux: &mut BTreeMap<String, Vec<u8>>) -> Result<(), Cause> {
    let name = excerpt(&input.owned_string()?).into_owned();
    input.string(aux.entry(name).or_default())
}

fn read_items(
    input: &mut Input<'_>,
    keyspace: &mut Keyspace,
    access: Access,
) -> Result<Extras, Cause> {
    let flavor = read_magic(input)?;
    let (mut extras, mut db, mut deadline) = (Extras::default(), 0, None);
    let (mut name, mut value) = (Vec::new(), Vec::new());
    loop {
        match input.byte()? {
            opcode::END => {
                return verify_checksum(input).map(|()| Extras { len: input.offset(), ..extras });
            }
            opcode::AUX => read_fact(input, &mut extras.aux)?,
            opcode::SELECT_DB => {
                let (index, databases) = (input.length()?, keyspace.dbs().len());
                if index >= databases as u64 {
                    return Err(Cause::NoSuchDb { index, databases });
                }
                db = index as usize;
            }
            opcode::DEADLINE_MILLIS => deadline = Some(Time(i64::from_le_bytes(input.array()?))),
            opcode::DEADLINE_SECONDS => {
                deadline = Some(Time(i64::from(i32::from_le_bytes(input.array()?)) * 1000));
            }
            // Hints for sizing tables and for eviction.
            opcode::RESIZE_DB => _ = (input.length()?, input.length()?),
            opcode::SLOT_INFO => _ = (input.length()?, input.length()?, input.length()?),
            opcode::IDLE => _ = input.length()?,
            opcode::FREQUENCY => _ = input.byte()?,
            opcode::FUNCTION => extras.libraries.push(input.owned_string()?),
            opcode::MODULE_AUX => return Err(Cause::Unsupported("a module's data")),
            value_type => {
                input.string(&mut name)?;
                // A string is read in place, since most end up inside their record.
                let (kind, content) = if value_type == types::STRING {
                    input.string(&mut value)?;
                    (Kind::String, Content::Bytes(&value))
                } else {
                    match types::read(value_type, flavor, input, &keyspace.packing)? {
                        // Old versions of Redis could save a collection with nothing in it.
                        Some((_, object)) if object.is_spent() => {
                            deadline = None;
                            continue;
                        }
                        Some((kind, object)) => (kind, Content::Object(object)),
                        None => {
                            return Err(Cause::UnsupportedType {
                                key: excerpt(&name).into(),
                                value_type,
                            });
                        }
                    }
                };
                let key = keyspace.layout().key(&name);
                if keyspace[db].find(key).is_some() {
                    return Err(Cause::Duplicate(excerpt(&name).into()));
                }
                keyspace[db].put(key, None, kind, content, deadline.take(), access);
            }
        }
    }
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
