//! Values: what type they are, and the forms in which they are held.
//!
//! A string is a run of bytes. Short runs lie inside their record; anything else is an [`Object`]
//! that the record points to. Callers see a [`Body`], which hides the difference.

use std::sync::Arc;

/// The type of a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    String,
}

impl Kind {
    const ALL: [Kind; 1] = [Kind::String];

    /// As `TYPE` reports it.
    pub fn name(self) -> &'static str {
        match self {
            Kind::String => "string",
        }
    }

    #[inline]
    pub(crate) fn from_bits(bits: u8) -> Kind {
        Kind::ALL[usize::from(bits)]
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
}

/// From this size on, sharing bytes is cheaper than copying them.
const SHARE_FROM: usize = 4096;
/// From this size on, freeing bytes means a call to the kernel.
const SLOW_TO_FREE_FROM: usize = 1 << 20;

impl Object {
    #[inline]
    pub fn body(&self) -> Body<'_> {
        match self {
            Object::Vacant => Body::Bytes(&[]),
            Object::Bytes(bytes) => Body::Bytes(bytes),
            Object::SharedBytes(bytes) => Body::Bytes(bytes),
        }
    }

    /// The bytes of a string, to change in place.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut Vec<u8> {
        match self {
            Object::Bytes(bytes) => bytes,
            Object::SharedBytes(bytes) => Arc::make_mut(bytes),
            Object::Vacant => panic!("the value is not a run of bytes"),
        }
    }

    /// The form in which to keep it.
    pub(crate) fn settled(self) -> Object {
        match self {
            Object::Bytes(bytes) if bytes.len() >= SHARE_FROM => Object::SharedBytes(bytes.into()),
            other => other,
        }
    }

    pub(crate) fn is_slow_to_free(&self) -> bool {
        match self {
            Object::Vacant | Object::Bytes(_) => false,
            Object::SharedBytes(bytes) => bytes.capacity() >= SLOW_TO_FREE_FROM,
        }
    }
}

/// A stored value, to read.
#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    Bytes(&'a [u8]),
}

impl<'a> Body<'a> {
    /// The bytes of a string.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Body::Bytes(bytes) => bytes,
        }
    }
}

/// A value to store.
#[derive(Debug)]
pub enum Content<'a> {
    /// Copied, into the record if it fits.
    Bytes(&'a [u8]),
    /// Kept as it is, unless its bytes fit in the record.
    Object(Object),
}
