//! Hashes.
//!
//! Version 11 has no place for a field's deadline. A hash that has any is written as Redis 7.4
//! or as Valkey 9 writes it.

use skerry_store::hash::{HashBuilder, HashRef};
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

/// The latest that Redis's commands give a field, in the year 4199. A later one, which Valkey
/// allows, is brought forward to it, since `HPEXPIREAT` is how it would be logged or migrated.
pub const LATEST_FIELD_DEADLINE: Time = Time((1 << 46) - 1);
const DAMAGED: Cause = Cause::Damaged("a hash");

pub(super) fn writer(body: Body<'_>, flavor: Flavor) -> (u8, WriteValue) {
    match flavor {
        _ if !HashRef::new(body).has_deadlines() => (PLAIN, write_plain),
        Flavor::Redis => (EXPIRING, write_expiring),
        Flavor::Valkey => (VALKEY_EXPIRING, write_valkey_expiring),
    }
}

pub(super) fn write_plain(out: &mut Output<'_>, body: Body<'_>) {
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
    let earliest = match value_type {
        EXPIRING | EXPIRING_LISTPACK => i64::from_le_bytes(input.array()?),
        _ => 0,
    };
    match value_type {
        ZIPMAP => from_entries(&zipmap::entries(&input.owned_string()?)?, 2, packing),
        ZIPLIST => from_entries(&ziplist::entries(&input.owned_string()?)?, 2, packing),
        LISTPACK => from_entries(&listpack::entries(&input.owned_string()?)?, 2, packing),
        EXPIRING_LISTPACK => from_entries(&listpack::entries(&input.owned_string()?)?, 3, packing),
        _ => read_fields(value_type, earliest, input, packing),
    }
}

fn read_fields(
    value_type: u8,
    earliest: i64,
    input: &mut Input<'_>,
    packing: &Packing,
) -> Result<Object, Cause> {
    let (count, mut field, mut value) = (input.length()?, Vec::new(), Vec::new());
    let mut hash = HashBuilder::new(packing, count as usize);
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
        hash.add(&field, &value, checked(deadline)?);
    }
    hash.build().ok_or(DAMAGED)
}

/// Each field takes `width` entries: its name, its value, and perhaps its deadline.
fn from_entries(entries: &[Entry<'_>], width: usize, packing: &Packing) -> Result<Object, Cause> {
    if !entries.len().is_multiple_of(width) {
        return Err(DAMAGED);
    }
    let mut hash = HashBuilder::new(packing, entries.len() / width);
    for field in entries.chunks(width) {
        let deadline = field.get(2).map(|at| at.integer().ok_or(DAMAGED)).transpose()?;
        hash.add(&field[0].bytes(), &field[1].bytes(), checked(deadline.filter(|&at| at != 0))?);
    }
    hash.build().ok_or(DAMAGED)
}

fn checked(deadline: Option<i64>) -> Result<Option<Time>, Cause> {
    match deadline {
        Some(..0) => Err(DAMAGED),
        _ => Ok(deadline.map(|at| Time(at).min(LATEST_FIELD_DEADLINE))),
    }
}
