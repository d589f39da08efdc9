//! Streams: entries in order of id, and the consumer groups that read them.
//!
//! A stream has no packed form, and it outlives its last entry: its last id and its groups remain.

mod chunk;
mod entries;
mod group;
mod id;
mod id_map;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use chunk::{Chunk, Entry, Fields};
pub use entries::{Entries, History, Retain};
pub use group::{Consumer, ConsumerId, Group, Pending, Position};
pub use id::StreamId;
pub use id_map::IdMap;

use crate::{Body, Form, FormMut, Object, Structure};

#[derive(Clone, Debug, Default)]
pub struct Stream {
    pub entries: Entries,
    pub groups: BTreeMap<Box<[u8]>, Group>,
}

impl Stream {
    #[inline]
    pub fn of(body: Body<'_>) -> &Stream {
        match body.form() {
            Form::Large(stream) => stream,
            Form::Packed(_) => panic!("a stream has no packed form"),
        }
    }

    /// The stream in an object. [`Object::empty`] becomes a new one.
    #[inline]
    pub fn of_mut(object: &mut Object) -> &mut Stream {
        if !matches!(object, Object::Structure(_)) {
            *object = Object::large(Stream::default());
        }
        match object.form_mut() {
            FormMut::Large(stream) => stream,
            FormMut::Packed(_) => unreachable!("it has just been made large"),
        }
    }
}

impl Structure for Stream {
    fn share(&self) -> Box<dyn Structure> {
        Box::new(self.clone())
    }

    fn prefetch(&self, link: usize) -> bool {
        self.entries.prefetch(link)
    }

    fn elements(&self) -> usize {
        let of_group = |group: &Group| group.pending().len() + group.consumers().len();
        self.entries.len() + self.groups.values().map(of_group).sum::<usize>()
    }

    fn memory_usage(&self) -> usize {
        let groups = self.groups.iter().map(|(name, group)| name.len() + group.memory_usage());
        size_of::<Stream>() + self.entries.memory_usage() + groups.sum::<usize>()
    }

    fn is_spent(&self) -> bool {
        false
    }
}
