//! Sets.
//!
//! A small set is packed: as sorted integers while it has nothing else, and then as strings in the
//! order of their arrival. A large one is a [`Dict`]. A set never returns to an earlier form.

mod integers;

use std::ops::ControlFlow;

use fastrand::Rng;
use integers::Integers;
use skerry_protocol::number::parse_integer;

use crate::dict::DictBuilder;
use crate::sieve::Sieve;
use crate::strings::{self, Strings};
use crate::{Bin, Body, Dict, Draw, Form, FormMut, Object, Packing, Structure};

/// A set, to read.
#[derive(Clone, Copy, Debug)]
pub struct SetRef<'a>(Shape<'a>);

#[derive(Clone, Copy, Debug)]
enum Shape<'a> {
    Integers(Integers<'a>),
    Strings(&'a [u8]),
    Large(&'a Dict),
}

impl<'a> SetRef<'a> {
    #[inline]
    pub fn new(body: Body<'a>) -> SetRef<'a> {
        SetRef(match body.form::<LargeSet>() {
            Form::Packed(packed) => {
                Integers::new(packed).map_or(Shape::Strings(packed), Shape::Integers)
            }
            Form::Large(LargeSet(dict)) => Shape::Large(dict),
        })
    }

    /// Redis's name for the nearest of its own forms.
    pub fn encoding(self) -> &'static str {
        match self.0 {
            Shape::Integers(_) => "intset",
            Shape::Strings(_) => "listpack",
            Shape::Large(_) => "hashtable",
        }
    }

    #[inline]
    pub fn len(self) -> usize {
        match self.0 {
            Shape::Integers(integers) => integers.len(),
            Shape::Strings(packed) => Strings::new(packed).len(),
            Shape::Large(dict) => dict.len(),
        }
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn contains(self, member: &[u8]) -> bool {
        match self.0 {
            Shape::Integers(integers) => {
                parse_integer(member).is_some_and(|number| integers.search(number).is_ok())
            }
            Shape::Strings(packed) => Strings::find::<1>(packed, member).is_some(),
            Shape::Large(dict) => dict.get(member).is_some(),
        }
    }

    #[inline]
    pub fn for_each(self, mut visit: impl FnMut(&[u8])) {
        _ = self.try_for_each(|member| {
            visit(member);
            ControlFlow::Continue(())
        });
    }

    #[inline]
    pub fn try_for_each(self, mut visit: impl FnMut(&[u8]) -> ControlFlow<()>) -> ControlFlow<()> {
        match self.0 {
            Shape::Integers(integers) => integers.iter().try_for_each(|n| as_text(n, &mut visit)),
            Shape::Strings(packed) => Strings::new(packed).try_for_each(visit),
            Shape::Large(dict) => dict.iter().try_for_each(|record| visit(record.key())),
        }
    }

    /// Like [`Dict::scan`]. A packed set is visited whole.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut(&[u8])) -> u64 {
        if let Shape::Large(dict) = self.0 {
            return dict.scan(cursor, count, |record| visit(record.key()));
        }
        self.for_each(visit);
        0
    }

    /// Visits members chosen at random.
    pub fn draw(
        self,
        draw: Draw,
        rng: &mut Rng,
        mut visit: impl FnMut(&[u8]) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let len = self.len();
        match self.0 {
            Shape::Integers(integers) => {
                draw.among(0..len, len, rng, |index| as_text(integers.at(index), &mut visit))
            }
            Shape::Strings(packed) => draw.among(Strings::new(packed), len, rng, visit),
            Shape::Large(dict) => draw.in_dict(dict, |_| true, rng, |record| visit(record.key())),
        }
    }

    /// A new set of the members of them all.
    pub fn union(sets: &[SetRef<'_>], packing: &Packing) -> Object {
        // If the result cannot be packed, it starts by sharing the chunks of the largest.
        let most_packed = packing.set_entries.max(packing.set_integers);
        let largest = sets.iter().enumerate().max_by_key(|(_, set)| set.len());
        let (mut union, shared) = match largest {
            Some((index, SetRef(Shape::Large(dict)))) if dict.len() > most_packed => {
                (Object::large(LargeSet(Dict::clone(dict))), Some(index))
            }
            _ => (Object::empty(), None),
        };
        let mut members = SetMut::new(&mut union, packing);
        for (_, set) in sets.iter().enumerate().filter(|&(index, _)| Some(index) != shared) {
            set.for_each(|member| _ = members.insert(member));
        }
        union
    }
}

/// A set, to change. It takes a larger form when it outgrows its [`Packing`].
#[derive(Debug)]
pub struct SetMut<'a> {
    object: &'a mut Object,
    packing: &'a Packing,
}

impl<'a> SetMut<'a> {
    #[inline]
    pub fn new(object: &'a mut Object, packing: &'a Packing) -> SetMut<'a> {
        SetMut { object, packing }
    }

    /// Returns whether the member is new.
    #[inline]
    pub fn insert(&mut self, member: &[u8]) -> bool {
        let packed = match self.object.form_mut() {
            FormMut::Large(LargeSet(dict)) => return dict.insert(member, &[], None),
            FormMut::Packed(packed) => packed,
        };
        let Packing { set_entries, set_value, set_integers, .. } = *self.packing;
        let fits = |len: usize| len < set_entries && member.len() <= set_value;
        match Integers::new(packed).map(|integers| (integers, parse_integer(member))) {
            Some((integers, Some(number))) => match integers.search(number) {
                Ok(_) => return false,
                Err(index) if integers.len() < set_integers => {
                    integers::insert(packed, index, number);
                }
                Err(_) => self.unpack_with(member),
            },
            Some((integers, None))
                if fits(integers.len())
                    && integers.iter().all(|n| as_text(n, <[u8]>::len) <= set_value) =>
            {
                let numbers: Vec<i64> = integers.iter().collect();
                packed.clear();
                numbers.into_iter().for_each(|n| as_text(n, |text| strings::push(packed, &[text])));
                strings::push(packed, &[member]);
            }
            None if Strings::find::<1>(packed, member).is_some() => return false,
            None if fits(Strings::new(packed).len()) => strings::push(packed, &[member]),
            _ => self.unpack_with(member),
        }
        true
    }

    /// Returns whether the member was there.
    #[inline]
    pub fn remove(&mut self, member: &[u8]) -> bool {
        let packed = match self.object.form_mut() {
            FormMut::Large(LargeSet(dict)) => return dict.remove(member),
            FormMut::Packed(packed) => packed,
        };
        if let Some(integers) = Integers::new(packed) {
            let index = parse_integer(member).and_then(|number| integers.search(number).ok());
            index.map(|index| integers::remove(packed, index)).is_some()
        } else {
            let place = Strings::find::<1>(packed, member).map(|group| group.place);
            place.map(|place| strings::remove(packed, place, 1)).is_some()
        }
    }

    /// Removes a member chosen at random, if there is any, after showing it to `visit`.
    #[inline]
    pub fn pop(&mut self, rng: &mut Rng, visit: impl FnOnce(&[u8])) {
        let packed = match self.object.form_mut() {
            FormMut::Large(LargeSet(dict)) => return dict.pop(rng, |record| visit(record.key())),
            FormMut::Packed(packed) if packed.is_empty() => return,
            FormMut::Packed(packed) => packed,
        };
        if let Some(integers) = Integers::new(packed) {
            let index = rng.usize(..integers.len());
            as_text(integers.at(index), visit);
            integers::remove(packed, index);
        } else {
            let (member, place) = Strings::at(packed, rng.usize(..Strings::new(packed).len()));
            visit(member);
            strings::remove(packed, place, 1);
        }
    }

    #[cold]
    fn unpack_with(&mut self, newcomer: &[u8]) {
        let mut dict = Dict::default();
        SetRef::new(self.object.body()).for_each(|member| _ = dict.insert(member, &[], None));
        dict.insert(newcomer, &[], None);
        *self.object = Object::large(LargeSet(dict));
    }
}

/// Makes a set of members that are all known, faster than inserting them would.
#[derive(Debug)]
pub struct SetBuilder<'a> {
    packing: &'a Packing,
    small: Object,
    seen: Sieve,
    /// Whether the count allows the set to be packed as strings.
    is_few: bool,
    large: Option<DictBuilder>,
    has_repeat: bool,
}

impl<'a> SetBuilder<'a> {
    /// For `len` members. Nothing is reserved for them.
    #[inline]
    pub fn new(packing: &'a Packing, len: usize) -> SetBuilder<'a> {
        let is_few = len <= packing.set_entries;
        let large = (!is_few && len > packing.set_integers).then(|| DictBuilder::new(len));
        let (small, seen) = (Object::empty(), Sieve::default());
        SetBuilder { packing, small, seen, is_few, large, has_repeat: false }
    }

    #[inline]
    pub fn add(&mut self, member: &[u8]) {
        if let Some(large) = &mut self.large {
            return large.add(member, &[], None);
        }
        let is_new = self.is_few && self.seen.is_surely_new(member);
        match &mut self.small {
            Object::Bytes(packed)
                if is_new
                    && member.len() <= self.packing.set_value
                    && Integers::new(packed).is_none() =>
            {
                strings::push(packed, &[member]);
            }
            small => self.has_repeat |= !SetMut::new(small, self.packing).insert(member),
        }
    }

    /// `None` if a member came twice.
    #[inline]
    pub fn build(self) -> Option<Object> {
        match self.large {
            Some(large) => Some(Object::large(LargeSet(large.build()?))),
            None => (!self.has_repeat).then_some(self.small),
        }
    }
}

#[derive(Clone, Debug)]
struct LargeSet(Dict);

impl Structure for LargeSet {
    fn share(&self) -> Box<dyn Structure> {
        Box::new(self.clone())
    }

    fn members(&self) -> Option<&Dict> {
        Some(&self.0)
    }

    fn copy(&self) -> Option<Box<dyn Structure>> {
        Some(Box::new(LargeSet(self.0.unshared())))
    }

    fn relocate(&mut self, place: u64, bin: &Bin) -> Option<u64> {
        self.0.relocate(place, bin)
    }

    fn elements(&self) -> usize {
        self.0.len()
    }

    fn memory_usage(&self) -> usize {
        size_of::<LargeSet>() + self.0.memory_usage()
    }
}

#[inline]
fn as_text<R>(number: i64, visit: impl FnOnce(&[u8]) -> R) -> R {
    visit(itoa::Buffer::new().format(number).as_bytes())
}
