//! One key and its value, as bytes in a segment's arena.
//!
//! ```text
//! flags | key length | value length | key | value | [access: 3 bytes] | [deadline: 8 bytes]
//! ```
//!
//! A key or a value that does not fit is an object of the segment, and its field holds that
//! object's index in two bytes.

use crate::{Access, Body, Kind, Object, Time};

/// The longest key or value that lies inside its record.
pub(super) const MAX_INLINE: usize = u8::MAX as usize;

const HEADER: usize = 3;
const ACCESS_LEN: usize = 3;
const DEADLINE_LEN: usize = 8;

const KIND_BITS: u8 = 0b111;
const HAS_ACCESS: u8 = 1 << 3;
const HAS_DEADLINE: u8 = 1 << 4;
const KEY_IS_OBJECT: u8 = 1 << 5;
const VALUE_IS_OBJECT: u8 = 1 << 6;
const CAPTURED: u8 = 1 << 7;

/// All that a record holds besides its key and value.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Meta {
    pub(crate) kind: Kind,
    pub(crate) deadline: Option<Time>,
    pub(crate) access: Option<Access>,
    /// Written since the current snapshot began, which must therefore skip it.
    pub(crate) captured: bool,
}

/// A key or a value as it goes into a record.
#[derive(Clone, Copy)]
pub(super) enum Field<'a> {
    Inline(&'a [u8]),
    Object([u8; 2]),
}

impl Field<'_> {
    pub(super) fn object(index: usize) -> Self {
        Field::Object((index as u16).to_le_bytes())
    }

    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        match self {
            Field::Inline(bytes) => bytes,
            Field::Object(index) => index,
        }
    }
}

/// A record that is yet to be written.
pub(super) struct Draft<'a> {
    pub(super) key: Field<'a>,
    pub(super) value: Field<'a>,
    pub(super) meta: Meta,
}

impl Draft<'_> {
    pub(super) const MAX_SIZE: usize = HEADER + 2 * MAX_INLINE + ACCESS_LEN + DEADLINE_LEN;

    #[inline(always)]
    pub(super) fn size(&self) -> usize {
        size(self.header())
    }

    /// Writes the record at the start of `out`.
    #[inline(always)]
    pub(super) fn write(&self, out: &mut [u8]) {
        let key = self.key.bytes();
        out[HEADER..][..key.len()].copy_from_slice(key);
        self.write_around_key(out);
    }

    /// Writes over a record that has the same key and the same size.
    #[inline(always)]
    pub(super) fn write_around_key(&self, out: &mut [u8]) {
        let value = self.value.bytes();
        out[..HEADER].copy_from_slice(&self.header());
        let (field, mut rest) = out[HEADER + self.key.bytes().len()..].split_at_mut(value.len());
        field.copy_from_slice(value);
        if let Some(Access(access)) = self.meta.access {
            rest[..ACCESS_LEN].copy_from_slice(&access);
            rest = &mut rest[ACCESS_LEN..];
        }
        if let Some(Time(deadline)) = self.meta.deadline {
            rest[..DEADLINE_LEN].copy_from_slice(&deadline.to_le_bytes());
        }
    }

    #[inline(always)]
    fn header(&self) -> [u8; HEADER] {
        let flag = |set: bool, flag: u8| if set { flag } else { 0 };
        let flags = self.meta.kind as u8
            | flag(self.meta.access.is_some(), HAS_ACCESS)
            | flag(self.meta.deadline.is_some(), HAS_DEADLINE)
            | flag(matches!(self.key, Field::Object(_)), KEY_IS_OBJECT)
            | flag(matches!(self.value, Field::Object(_)), VALUE_IS_OBJECT)
            | flag(self.meta.captured, CAPTURED);
        [flags, self.key.bytes().len() as u8, self.value.bytes().len() as u8]
    }
}

/// A stored key and its value.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    header: &'a [u8; HEADER],
    /// The arena from the end of the header on.
    rest: &'a [u8],
    objects: &'a [Object],
}

impl<'a> Record<'a> {
    /// The record at the start of `bytes`.
    #[inline(always)]
    pub(super) fn new(bytes: &'a [u8], objects: &'a [Object]) -> Record<'a> {
        let (header, rest) = bytes.split_first_chunk().expect("a record has a header");
        Record { header, rest, objects }
    }

    #[inline(always)]
    pub fn key(self) -> &'a [u8] {
        match self.key_object() {
            None => self.key_field(),
            Some(index) => self.objects[index].body().bytes(),
        }
    }

    #[inline(always)]
    pub fn kind(self) -> Kind {
        Kind::from_bits(self.header[0] & KIND_BITS)
    }

    #[inline(always)]
    pub fn body(self) -> Body<'a> {
        self.object().map_or_else(|| Body::Bytes(self.value_field()), Object::body)
    }

    /// The bytes that the key and its value take.
    pub fn memory_usage(self) -> usize {
        let objects = [self.key_object(), self.value_object()].into_iter().flatten();
        self.size() + objects.map(|index| self.objects[index].memory_usage()).sum::<usize>()
    }

    /// The bytes of its value that a snapshot, a copy or another thread could hold on to.
    pub fn shareable_memory(self) -> usize {
        let shareable = self.object().filter(|object| !matches!(object, Object::Bytes(_)));
        shareable.map_or(0, Object::memory_usage)
    }

    /// The deadline of the key or of one of its elements, whichever is earliest.
    pub(super) fn next_deadline(self) -> Time {
        let elements = self.object().map_or(Time::NEVER, Object::next_deadline);
        self.deadline().unwrap_or(Time::NEVER).min(elements)
    }

    /// A copy of the value, which shares what it can with the original.
    pub fn to_object(self) -> Object {
        self.object().cloned().unwrap_or_else(|| Object::Bytes(self.value_field().to_vec()))
    }

    #[inline(always)]
    pub fn deadline(self) -> Option<Time> {
        self.has(HAS_DEADLINE).then(|| {
            let bytes = self.rest[..self.size() - HEADER].last_chunk().expect("it has a deadline");
            Time(i64::from_le_bytes(*bytes))
        })
    }

    #[inline(always)]
    pub fn access(self) -> Option<Access> {
        self.has(HAS_ACCESS).then(|| {
            Access(*self.rest[fields_len(*self.header)..].first_chunk().expect("it has an access"))
        })
    }

    #[inline(always)]
    pub(crate) fn is_captured(self) -> bool {
        self.has(CAPTURED)
    }

    #[inline(always)]
    pub(crate) fn meta(self) -> Meta {
        let (kind, captured) = (self.kind(), self.is_captured());
        Meta { kind, deadline: self.deadline(), access: self.access(), captured }
    }

    #[inline(always)]
    pub(crate) fn object(self) -> Option<&'a Object> {
        self.value_object().map(|index| &self.objects[index])
    }

    /// The length of the value, if it lies inside the record.
    #[inline(always)]
    pub(super) fn inline_len(self) -> Option<usize> {
        (!self.has(VALUE_IS_OBJECT)).then_some(self.header[2].into())
    }

    #[inline(always)]
    pub(super) fn size(self) -> usize {
        size(*self.header)
    }

    #[inline(always)]
    pub(super) fn key_object(self) -> Option<usize> {
        self.has(KEY_IS_OBJECT).then(|| object_index(self.key_field()))
    }

    #[inline(always)]
    pub(super) fn value_object(self) -> Option<usize> {
        self.has(VALUE_IS_OBJECT).then(|| object_index(self.value_field()))
    }

    #[inline(always)]
    fn key_field(self) -> &'a [u8] {
        &self.rest[..self.header[1].into()]
    }

    #[inline(always)]
    fn value_field(self) -> &'a [u8] {
        &self.rest[self.header[1].into()..fields_len(*self.header)]
    }

    #[inline(always)]
    fn has(self, flag: u8) -> bool {
        self.header[0] & flag != 0
    }
}

/// Overwrites the value of the record at the start of `bytes`, which must have this length.
#[inline(always)]
pub(super) fn set_value(bytes: &mut [u8], value: &[u8]) {
    let at = HEADER + usize::from(bytes[1]);
    bytes[at..][..value.len()].copy_from_slice(value);
}

/// Restamps the record at the start of `bytes`, which must have a stamp.
#[inline(always)]
pub(super) fn set_access(bytes: &mut [u8], Access(access): Access) {
    let at = HEADER + fields_len([bytes[0], bytes[1], bytes[2]]);
    let stamp = bytes[at..].first_chunk_mut().expect("it has a stamp");
    // A line that is only read need not be written back to memory.
    if *stamp != access {
        *stamp = access;
    }
}

pub(super) fn clear_captured(bytes: &mut [u8]) {
    // As above: most records have no mark, and their lines stay clean.
    if bytes[0] & CAPTURED != 0 {
        bytes[0] &= !CAPTURED;
    }
}

#[inline(always)]
fn size(header: [u8; HEADER]) -> usize {
    let optional = |flag: u8, len: usize| if header[0] & flag != 0 { len } else { 0 };
    let stamps = optional(HAS_ACCESS, ACCESS_LEN) + optional(HAS_DEADLINE, DEADLINE_LEN);
    HEADER + fields_len(header) + stamps
}

#[inline(always)]
fn fields_len([_, key_len, value_len]: [u8; HEADER]) -> usize {
    usize::from(key_len) + usize::from(value_len)
}

#[inline(always)]
fn object_index(field: &[u8]) -> usize {
    u16::from_le_bytes([field[0], field[1]]).into()
}
