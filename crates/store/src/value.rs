//! Values: what type they are, and the forms in which they are held.
//!
//! A string is a run of bytes, and so is a small collection, which is *packed*. Short runs lie
//! inside their record. Longer ones are an [`Object`] that the record points to, and so is a large
//! collection, which is a [`Structure`]. Readers see a [`Body`], which hides where the bytes lie.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use crate::dict::Dict;
use crate::{Bin, Time};

/// The type of a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    String,
    List,
    Set,
    SortedSet,
    Hash,
    Stream,
    Bloom,
}

impl Kind {
    /// As `TYPE` reports it.
    pub fn name(self) -> &'static str {
        match self {
            Kind::String => "string",
            Kind::List => "list",
            Kind::Set => "set",
            Kind::SortedSet => "zset",
            Kind::Hash => "hash",
            Kind::Stream => "stream",
            Kind::Bloom => "MBbloom--",
        }
    }

    #[inline]
    pub(crate) fn from_bits(bits: u8) -> Kind {
        match bits {
            0 => Kind::String,
            1 => Kind::List,
            2 => Kind::Set,
            3 => Kind::SortedSet,
            4 => Kind::Hash,
            5 => Kind::Stream,
            _ => Kind::Bloom,
        }
    }
}

/// The large form of a value, made of shared chunks.
pub trait Structure: Any + Debug + Send + Sync {
    /// A copy that shares the chunks. A later write to either copies only the chunk it touches.
    fn share(&self) -> Box<dyn Structure>;

    /// A copy that shares nothing, if it can make one. Compaction moves it that way.
    fn copy(&self) -> Option<Box<dyn Structure>> {
        None
    }

    /// Moves a few kilobytes at `place` to new memory, unless they are shared, and bins the old.
    /// Returns the next place. The first is 0, and it may change between calls.
    fn relocate(&mut self, _place: u64, _: &Bin) -> Option<u64> {
        None
    }

    /// The table in which its members are found by name, if it has one.
    fn members(&self) -> Option<&Dict> {
        None
    }

    /// Prefetches one link of the chain of pointers to what is most likely to be used. It is called
    /// with each link in turn, from 0, for as long as it returns `true`.
    fn prefetch(&self, _link: usize) -> bool {
        false
    }

    /// The number of elements.
    fn elements(&self) -> usize;

    /// The bytes that it has allocated.
    fn memory_usage(&self) -> usize;

    /// Whether its key is to be deleted. Most collections do not outlive their last element.
    fn is_spent(&self) -> bool {
        self.elements() == 0
    }

    /// None of its elements expires earlier.
    fn next_deadline(&self) -> Time {
        Time::NEVER
    }

    /// Whether any element has a deadline. Exact, where [`Structure::next_deadline`] may be that of
    /// an element that has since lost it.
    fn has_deadlines(&self) -> bool {
        false
    }
}

impl Clone for Box<dyn Structure> {
    fn clone(&self) -> Self {
        self.share()
    }
}

/// A value with memory of its own. Cloning one for a snapshot is cheap whatever its size.
#[derive(Clone, Debug, Default)]
pub enum Object {
    /// No value: an unused place in a segment.
    #[default]
    Vacant,
    Bytes(Vec<u8>),
    /// Too many bytes to copy for a snapshot. A write copies them only if one still holds them.
    SharedBytes(Arc<Vec<u8>>),
    Structure(Box<dyn Structure>),
}

/// From this size on, sharing bytes is cheaper than copying them.
pub(crate) const SHARE_FROM: usize = 4096;
/// From these sizes on, freeing takes longer than handing over to another thread.
const SLOW_BYTES: usize = 1 << 20;
const SLOW_ELEMENTS: usize = 4096;
/// Compaction copies no larger value in one step.
const SMALL_BYTES: usize = 32 * 1024;

impl Object {
    /// An empty string, or an empty collection in its packed form.
    pub const fn empty() -> Object {
        Object::Bytes(Vec::new())
    }

    pub fn large(structure: impl Structure) -> Object {
        Object::Structure(Box::new(structure))
    }

    #[inline]
    pub fn body(&self) -> Body<'_> {
        match self {
            Object::Vacant => Body::Bytes(&[]),
            Object::Bytes(bytes) => Body::Bytes(bytes),
            Object::SharedBytes(bytes) => Body::Bytes(bytes),
            Object::Structure(structure) => Body::Structure(&**structure),
        }
    }

    /// The bytes of a string or of a packed collection, to change in place.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut Vec<u8> {
        match self {
            Object::Bytes(bytes) => bytes,
            Object::SharedBytes(bytes) => Arc::make_mut(bytes),
            Object::Vacant | Object::Structure(_) => panic!("the value is not a run of bytes"),
        }
    }

    /// A collection whose large form is `L`, to change in place.
    #[inline]
    pub fn form_mut<L: Structure>(&mut self) -> FormMut<'_, L> {
        match self {
            Object::Structure(structure) => {
                FormMut::Large((&mut **structure as &mut dyn Any).downcast_mut().expect(MISTYPED))
            }
            packed => FormMut::Packed(packed.bytes_mut()),
        }
    }

    /// Whether the key of this collection is to be deleted. Packed, no elements take no bytes.
    #[inline]
    pub fn is_spent(&self) -> bool {
        match self.body() {
            Body::Bytes(packed) => packed.is_empty(),
            Body::Structure(structure) => structure.is_spent(),
        }
    }

    /// The bytes that it has allocated.
    pub fn memory_usage(&self) -> usize {
        match self {
            Object::Vacant => 0,
            Object::Bytes(bytes) => bytes.capacity(),
            Object::SharedBytes(bytes) => bytes.capacity(),
            Object::Structure(structure) => structure.memory_usage(),
        }
    }

    #[inline]
    pub(crate) fn next_deadline(&self) -> Time {
        if let Object::Structure(structure) = self {
            structure.next_deadline()
        } else {
            Time::NEVER
        }
    }

    #[inline]
    pub(crate) fn has_deadlines(&self) -> bool {
        matches!(self, Object::Structure(structure) if structure.has_deadlines())
    }

    pub(crate) fn is_small(&self) -> bool {
        !self.is_slow_to_free() && self.memory_usage() <= SMALL_BYTES
    }

    /// A copy in memory of its own, if that is quick to make.
    pub(crate) fn small_copy(&self) -> Option<Object> {
        match self.body() {
            _ if matches!(self, Object::Vacant) || !self.is_small() => None,
            Body::Bytes(bytes) => Some(Object::Bytes(bytes.to_vec()).settled()),
            Body::Structure(structure) => structure.copy().map(Object::Structure),
        }
    }

    /// The form in which to keep it.
    #[inline]
    pub(crate) fn settled(self) -> Object {
        match self {
            Object::Bytes(bytes) if bytes.len() >= SHARE_FROM => Object::SharedBytes(bytes.into()),
            other => other,
        }
    }

    #[inline]
    pub(crate) fn is_slow_to_free(&self) -> bool {
        match self {
            Object::Vacant | Object::Bytes(_) => false,
            Object::SharedBytes(bytes) => bytes.capacity() >= SLOW_BYTES,
            Object::Structure(structure) => structure.elements() >= SLOW_ELEMENTS,
        }
    }
}

const MISTYPED: &str = "a value's kind says what its structure is";

/// A stored value, to read.
#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    Bytes(&'a [u8]),
    Structure(&'a dyn Structure),
}

impl<'a> Body<'a> {
    /// An empty string, or an empty collection: what most commands take a missing key for.
    pub const EMPTY: Body<'static> = Body::Bytes(&[]);

    /// The bytes of a string.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Body::Bytes(bytes) => bytes,
            Body::Structure(_) => panic!("the value is not a run of bytes"),
        }
    }

    /// A collection whose large form is `L`.
    #[inline]
    pub fn form<L: Structure>(self) -> Form<'a, L> {
        match self {
            Body::Bytes(packed) => Form::Packed(packed),
            Body::Structure(it) => Form::Large((it as &dyn Any).downcast_ref().expect(MISTYPED)),
        }
    }
}

/// A collection, in whichever of its two forms it has.
#[derive(Debug)]
pub enum Form<'a, L> {
    Packed(&'a [u8]),
    Large(&'a L),
}

impl<L> Clone for Form<'_, L> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<L> Copy for Form<'_, L> {}

#[derive(Debug)]
pub enum FormMut<'a, L> {
    Packed(&'a mut Vec<u8>),
    Large(&'a mut L),
}

/// A value to store.
#[derive(Debug)]
pub enum Content<'a> {
    /// Copied, into the record if it fits.
    Bytes(&'a [u8]),
    /// Kept as it is, unless its bytes fit in the record.
    Object(Object),
}
