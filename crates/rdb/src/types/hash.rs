//! Hashes.
//!
//! Version 11 has no place for a field's deadline. A hash that has any is written as Redis 7.4
//! or as Valkey 9 writes it.

use skerry_store::hash::{HashMut, HashRef};
use skerry_store::{Body, Object, Packing, Time};

use super::WriteValue;
use crate::compact::{Entry, listpack, ziplist, zipmap};
use crate::input::Input;
use crate::output::Output;
use crate::{Cause, Flavor};

pub(super) const PLAIN: u8 = 4;
pub(super) const ZIPMAP: u8 = 9;
pub(super) const ZIPLIST: u8 = 13;
pub(super) const LISTPACK: u8 = 16;
/// In Valkey's flavor: each value is followed by its deadline, or by -1.
pub(super) const VALKEY_EXPIRING: u8 = 22;
/// In Redis's: the earliest deadline comes first, and each field follows its distance from that
/// plus one, or zero.
pub(super) const EXPIRING: u8 = 24;
/// In Redis's: the earliest deadline, then a listpack of field, value, and deadline or zero.
pub(super) const EXPIRING_LISTPACK: u8 = 25;

/// The latest deadline that Redis loads, in the year 10889. Valkey allows later ones.
const LATEST: i64 = (1 << 48) - 1;
const DAMAGED: Cause = Cause::Damaged("a hash");

pub(super) fn writer(body: Body<'_>, flavor: Flavor) -> (u8, WriteValue) {
    match flavor {
        _ if !HashRef::new(body).has_deadlines() => (PLAIN, write_plain),
        Flavor::Redis => (EXPIRING, write_expiring),
        Flavor::Valkey => (VALKEY_EXPIRING, write_valkey_expiring),
    }
}

fn write_plain(out: &mut Output<'_>, body: Body<'_>) {
    let hash = HashRef::new(body);
    out.length(hash.len() as u64);
    hash.for_each(|entry| {
        out.string(entry.field);
        out.string(entry.value);
    });
}

fn write_expiring(out: &mut Output<'_>, body: Body<'_>) {
    let hash = HashRef::new(body);
    let Time(earliest) = earliest_deadline(hash);
    out.raw(&earliest.to_le_bytes());
    out.length(hash.len() as u64);
    hash.for_each(|entry| {
        out.length(entry.deadline.map_or(0, |Time(deadline)| deadline.abs_diff(earliest) + 1));
        out.string(entry.field);
        out.string(entry.value);
    });
}

fn write_valkey_expiring(out: &mut Output<'_>, body: Body<'_>) {
    let hash = HashRef::new(body);
    out.length(hash.len() as u64);
    hash.for_each(|entry| {
        out.string(entry.field);
        out.string(entry.value);
        out.raw(&entry.deadline.map_or(-1, |Time(deadline)| deadline).to_le_bytes());
    });
}

/// Exact, where [`HashRef::next_deadline`] may be that of a field that has since lost it.
fn earliest_deadline(hash: HashRef<'_>) -> Time {
    let mut earliest = Time::NEVER;
    hash.for_each(|entry| earliest = earliest.min(entry.deadline.unwrap_or(Time::NEVER)));
    earliest
}

pub(super) fn read(
    value_type: u8,
    input: &mut Input<'_>,
    packing: &Packing,
) -> Result<Object, Cause> {
    let mut object = Object::empty();
    let hash = &mut HashMut::new(&mut object, packing);
    let earliest = match value_type {
        EXPIRING | EXPIRING_LISTPACK => i64::from_le_bytes(input.array()?),
        _ => 0,
    };
    match value_type {
        ZIPMAP => add_all(hash, &zipmap::entries(&input.owned_string()?)?, 2)?,
        ZIPLIST => add_all(hash, &ziplist::entries(&input.owned_string()?)?, 2)?,
        LISTPACK => add_all(hash, &listpack::entries(&input.owned_string()?)?, 2)?,
        EXPIRING_LISTPACK => add_all(hash, &listpack::entries(&input.owned_string()?)?, 3)?,
        _ => read_fields(hash, value_type, earliest, input)?,
    }
    Ok(object)
}

fn read_fields(
    hash: &mut HashMut<'_>,
    value_type: u8,
    earliest: i64,
    input: &mut Input<'_>,
) -> Result<(), Cause> {
    let (count, mut field, mut value) = (input.length()?, Vec::new(), Vec::new());
    hash.prepare_for(count as usize);
    for _ in 0..count {
        let mut deadline = None;
        if value_type == EXPIRING
            && let Some(distance) = input.length()?.checked_sub(1)
        {
            deadline = Some(earliest.checked_add_unsigned(distance).ok_or(DAMAGED)?);
        }
        input.string(&mut field)?;
        input.string(&mut value)?;
        if value_type == VALKEY_EXPIRING {
            deadline = Some(i64::from_le_bytes(input.array()?)).filter(|&at| at != -1);
        }
        add(hash, &field, &value, deadline)?;
    }
    Ok(())
}

/// Each field takes `width` entries: its name, its value, and perhaps its deadline.
fn add_all(hash: &mut HashMut<'_>, entries: &[Entry<'_>], width: usize) -> Result<(), Cause> {
    if !entries.len().is_multiple_of(width) {
        return Err(DAMAGED);
    }
    hash.prepare_for(entries.len() / width);
    entries.chunks(width).try_for_each(|field| {
        let deadline = field.get(2).map(|at| at.integer().ok_or(DAMAGED)).transpose()?;
        add(hash, &field[0].bytes(), &field[1].bytes(), deadline.filter(|&at| at != 0))
    })
}

fn add(
    hash: &mut HashMut<'_>,
    field: &[u8],
    value: &[u8],
    deadline: Option<i64>,
) -> Result<(), Cause> {
    let is_sound = deadline.is_none_or(|at| at >= 0)
        && hash.insert(field, value, deadline.map(|at| Time(at.min(LATEST))));
    if is_sound { Ok(()) } else { Err(DAMAGED) }
}
