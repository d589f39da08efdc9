//! The patterns of `BY` and `GET`, which lead from an element to a value elsewhere.

use skerry_protocol::{Slot, hash_tag};
use skerry_store::Kind;
use skerry_store::hash::HashRef;

use crate::Dataset;

#[derive(Clone, Copy)]
pub(super) enum Pattern<'a> {
    /// `#`
    Element,
    /// Text without a `*`, which leads nowhere.
    Constant(&'a [u8]),
    /// `prefix*suffix` is a string, and `prefix*suffix->field` is in a hash.
    Key { prefix: &'a [u8], suffix: &'a [u8], field: Option<&'a [u8]> },
}

impl<'a> Pattern<'a> {
    pub(super) fn new(text: &'a [u8]) -> Pattern<'a> {
        let Some(star) = text.iter().position(|&byte| byte == b'*') else {
            return if text == b"#" { Pattern::Element } else { Pattern::Constant(text) };
        };
        let (prefix, rest) = (&text[..star], &text[star + 1..]);
        // An arrow with nothing after it is part of the key.
        match rest.windows(3).position(|window| window.starts_with(b"->")) {
            Some(at) => Pattern::Key { prefix, suffix: &rest[..at], field: Some(&rest[at + 2..]) },
            None => Pattern::Key { prefix, suffix: rest, field: None },
        }
    }

    /// Whether every key that it can lead to is in this slot.
    pub(super) fn stays_in(self, slot: Slot) -> bool {
        match self {
            Pattern::Element => true,
            Pattern::Constant(text) => Slot::of(text) == slot,
            Pattern::Key { prefix, .. } => hash_tag(prefix) != prefix && Slot::of(prefix) == slot,
        }
    }

    /// The value that an element leads to. `name` is scratch space.
    ///
    /// It changes nothing, not even to remove a key that has expired, so the values of a whole
    /// collection can be borrowed at once.
    #[inline]
    pub(super) fn follow<'d>(
        self,
        element: &'d [u8],
        db: &'d Dataset,
        name: &mut Vec<u8>,
    ) -> Option<&'d [u8]> {
        let (prefix, suffix, field) = match self {
            Pattern::Element => return Some(element),
            Pattern::Constant(_) => return None,
            Pattern::Key { prefix, suffix, field } => (prefix, suffix, field),
        };
        name.clear();
        [prefix, element, suffix].iter().for_each(|part| name.extend_from_slice(part));
        let Some((_, record)) = db.raw().find(db.key(name)) else {
            db.note_absence(name);
            return None;
        };
        let (value, field_deadline) = match (record.kind(), field) {
            (Kind::String, None) => (record.body().bytes(), None),
            (Kind::Hash, Some(field)) => HashRef::new(record.body()).get(field)?,
            _ => return None,
        };
        (!db.is_over(record.deadline()) && !db.is_over(field_deadline)).then_some(value)
    }
}
