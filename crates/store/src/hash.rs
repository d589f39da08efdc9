//! Hashes.
//!
//! A small hash is packed, as fields and values in the order of their arrival. A large one is a
//! [`Dict`], and so is any hash once a field has been given a deadline, since that is what the
//! keyspace schedules. As with keys, a field past its deadline stays until the caller removes it.

use std::ops::ControlFlow;

use fastrand::Rng;

use crate::dict::DictBuilder;
use crate::sieve::Sieve;
use crate::strings::{self, Strings};
use crate::{Bin, Body, Dict, Draw, Form, FormMut, Object, Packing, Record, Structure, Time};

/// A hash, to read.
#[derive(Clone, Copy, Debug)]
pub struct HashRef<'a>(Form<'a, LargeHash>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub field: &'a [u8],
    pub value: &'a [u8],
    pub deadline: Option<Time>,
}

impl<'a> HashRef<'a> {
    #[inline]
    pub fn new(body: Body<'a>) -> HashRef<'a> {
        HashRef(body.form())
    }

    #[inline]
    pub fn len(self) -> usize {
        match self.0 {
            Form::Packed(packed) => Strings::new(packed).len() / 2,
            Form::Large(LargeHash(dict)) => dict.len(),
        }
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// A field's value and deadline.
    #[inline]
    pub fn get(self, field: &[u8]) -> Option<(&'a [u8], Option<Time>)> {
        match self.0 {
            Form::Packed(packed) => Strings::find::<2>(packed, field).map(|pair| (pair.last, None)),
            Form::Large(LargeHash(dict)) => dict.get(field).map(contents),
        }
    }

    /// Whether any field has a deadline.
    #[inline]
    pub fn has_deadlines(self) -> bool {
        matches!(self.0, Form::Large(hash) if hash.has_deadlines())
    }

    /// No field's deadline is earlier.
    #[inline]
    pub fn next_deadline(self) -> Time {
        match self.0 {
            Form::Packed(_) => Time::NEVER,
            Form::Large(hash) => hash.next_deadline(),
        }
    }

    #[inline]
    pub fn for_each(self, visit: impl FnMut(Entry<'a>)) {
        match self.0 {
            Form::Packed(packed) => packed_entries(packed).for_each(visit),
            Form::Large(LargeHash(dict)) => dict.iter().map(entry).for_each(visit),
        }
    }

    /// Like [`Dict::scan`]. A packed hash is visited whole.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut(Entry<'a>)) -> u64 {
        if let Form::Large(LargeHash(dict)) = self.0 {
            return dict.scan(cursor, count, |record| visit(entry(record)));
        }
        self.for_each(visit);
        0
    }

    /// Visits entries chosen at random from those whose deadline is not over.
    pub fn draw(
        self,
        draw: Draw,
        is_over: impl Fn(Option<Time>) -> bool,
        rng: &mut Rng,
        mut visit: impl FnMut(Entry<'a>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        match self.0 {
            Form::Packed(packed) => draw.among(packed_entries(packed), self.len(), rng, visit),
            Form::Large(LargeHash(dict)) => {
                draw.in_dict(dict, |it| !is_over(it.deadline()), rng, |it| visit(entry(it)))
            }
        }
    }
}

/// A hash, to change. It takes its large form when it outgrows its [`Packing`].
#[derive(Debug)]
pub struct HashMut<'a> {
    object: &'a mut Object,
    packing: &'a Packing,
}

impl<'a> HashMut<'a> {
    #[inline]
    pub fn new(object: &'a mut Object, packing: &'a Packing) -> HashMut<'a> {
        HashMut { object, packing }
    }

    #[inline]
    pub fn get(&self, field: &[u8]) -> Option<(&[u8], Option<Time>)> {
        HashRef::new(self.object.body()).get(field)
    }

    /// Spares packing so many fields that they would only be unpacked again.
    #[inline]
    pub fn prepare_for(&mut self, fields: usize) {
        if fields > self.packing.hash_entries {
            self.unpacked();
        }
    }

    /// Returns whether the field is new.
    #[inline]
    pub fn insert(&mut self, field: &[u8], value: &[u8], deadline: Option<Time>) -> bool {
        let mut is_new = false;
        self.update(field, |old| {
            is_new = old.is_none();
            Some((value, deadline))
        });
        is_new
    }

    /// Shows `decide` the field's value and deadline, and stores those that it returns, if any.
    #[inline]
    pub fn update<V: AsRef<[u8]>>(
        &mut self,
        field: &[u8],
        decide: impl FnOnce(Option<(&[u8], Option<Time>)>) -> Option<(V, Option<Time>)>,
    ) {
        let packed = match self.object.form_mut() {
            FormMut::Large(LargeHash(dict)) => {
                return dict.update(field, |record| decide(record.map(contents)));
            }
            FormMut::Packed(packed) => packed,
        };
        let old = Strings::find::<2>(packed, field);
        let Some((value, deadline)) = decide(old.as_ref().map(|pair| (pair.last, None))) else {
            return;
        };
        let (value, hash_entries) = (value.as_ref(), self.packing.hash_entries);
        let fits = may_pack(self.packing, field, value, deadline);
        match old.map(|pair| pair.last_place) {
            Some(place) if fits => strings::replace(packed, place, value),
            None if fits && Strings::new(packed).len() / 2 < hash_entries => {
                strings::push(packed, &[field, value]);
            }
            _ => _ = self.unpacked().insert(field, value, deadline),
        }
    }

    /// Does nothing to a field that is missing.
    pub fn set_deadline(&mut self, field: &[u8], deadline: Option<Time>) {
        self.unpacked().set_deadline(field, deadline);
    }

    /// Returns whether the field was there.
    #[inline]
    pub fn remove(&mut self, field: &[u8]) -> bool {
        match self.object.form_mut() {
            FormMut::Large(LargeHash(dict)) => dict.remove(field),
            FormMut::Packed(packed) => {
                let place = Strings::find::<2>(packed, field).map(|pair| pair.place);
                place.map(|place| strings::remove(packed, place, 2)).is_some()
            }
        }
    }

    /// Removes and returns the fields of one segment that are past their deadline, the earliest of
    /// all first. Call it until [`HashRef::next_deadline`] is in the future.
    pub fn sweep(&mut self, now: Time) -> Vec<Vec<u8>> {
        let FormMut::Large(LargeHash(dict)) = self.object.form_mut() else { return Vec::new() };
        let fields = dict.sweep(now);
        fields.iter().for_each(|field| _ = dict.remove(field));
        fields
    }

    fn unpacked(&mut self) -> &mut Dict {
        if let Body::Bytes(packed) = self.object.body() {
            let mut dict = Dict::default();
            packed_entries(packed).for_each(|it| _ = dict.insert(it.field, it.value, None));
            *self.object = Object::large(LargeHash(dict));
        }
        match self.object.form_mut() {
            FormMut::Large(LargeHash(dict)) => dict,
            FormMut::Packed(_) => unreachable!("it has just been unpacked"),
        }
    }
}

/// Makes a hash of fields that are all known, faster than inserting them would.
#[derive(Debug)]
pub struct HashBuilder<'a> {
    packing: &'a Packing,
    len: usize,
    packed: Vec<u8>,
    seen: Sieve,
    large: Option<DictBuilder>,
    has_repeat: bool,
}

impl<'a> HashBuilder<'a> {
    /// For `len` fields. Nothing is reserved for them.
    #[inline]
    pub fn new(packing: &'a Packing, len: usize) -> HashBuilder<'a> {
        let large = (len > packing.hash_entries).then(|| DictBuilder::new(len));
        let (packed, seen) = Default::default();
        HashBuilder { packing, len, packed, seen, large, has_repeat: false }
    }

    #[inline]
    pub fn add(&mut self, field: &[u8], value: &[u8], deadline: Option<Time>) {
        if self.large.is_none() && may_pack(self.packing, field, value, deadline) {
            self.has_repeat |= !self.seen.is_surely_new(field)
                && Strings::find::<2>(&self.packed, field).is_some();
            return strings::push(&mut self.packed, &[field, value]);
        }
        let large = self.large.get_or_insert_with(|| {
            let mut large = DictBuilder::new(self.len);
            packed_entries(&self.packed).for_each(|it| large.add(it.field, it.value, None));
            large
        });
        large.add(field, value, deadline);
    }

    /// `None` if a field came twice.
    #[inline]
    pub fn build(self) -> Option<Object> {
        match self.large {
            Some(large) => Some(Object::large(LargeHash(large.build()?))),
            None => (!self.has_repeat).then_some(Object::Bytes(self.packed)),
        }
    }
}

#[inline]
fn may_pack(packing: &Packing, field: &[u8], value: &[u8], deadline: Option<Time>) -> bool {
    deadline.is_none() && field.len().max(value.len()) <= packing.hash_value
}

#[derive(Clone, Debug)]
struct LargeHash(Dict);

impl Structure for LargeHash {
    fn share(&self) -> Box<dyn Structure> {
        Box::new(self.clone())
    }

    fn members(&self) -> Option<&Dict> {
        Some(&self.0)
    }

    fn copy(&self) -> Option<Box<dyn Structure>> {
        Some(Box::new(LargeHash(self.0.unshared())))
    }

    fn relocate(&mut self, place: u64, bin: &Bin) -> Option<u64> {
        self.0.relocate(place, bin)
    }

    fn elements(&self) -> usize {
        self.0.len()
    }

    fn memory_usage(&self) -> usize {
        size_of::<LargeHash>() + self.0.memory_usage()
    }

    #[inline]
    fn next_deadline(&self) -> Time {
        self.0.next_deadline()
    }

    #[inline]
    fn has_deadlines(&self) -> bool {
        self.0.has_deadlines()
    }
}

#[inline]
fn packed_entries(packed: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    let mut strings = Strings::new(packed);
    std::iter::from_fn(move || {
        Some(Entry { field: strings.next()?, value: strings.next()?, deadline: None })
    })
}

#[inline]
fn entry(record: Record<'_>) -> Entry<'_> {
    let (value, deadline) = contents(record);
    Entry { field: record.key(), value, deadline }
}

#[inline]
fn contents(record: Record<'_>) -> (&[u8], Option<Time>) {
    (record.body().bytes(), record.deadline())
}
