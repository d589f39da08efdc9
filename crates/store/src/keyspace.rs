//! All of a node's databases.

use std::mem;
use std::ops::{Index, IndexMut};

use crate::{Db, Layout};

/// Something that would take long to drop. Drop it on another thread.
pub type Garbage = Box<dyn std::any::Any + Send>;

#[derive(Debug)]
pub struct Keyspace {
    layout: Layout,
    pub(crate) dbs: Vec<Db>,
    /// Databases that were flushed before the current snapshot had finished with them.
    pub(crate) flushed: Vec<Db>,
    pub(crate) garbage: Vec<Garbage>,
}

impl Keyspace {
    pub fn new(layout: Layout, databases: usize) -> Keyspace {
        let dbs = (0..databases).map(|_| Db::new(layout)).collect();
        Keyspace { layout, dbs, flushed: Vec::new(), garbage: Vec::new() }
    }

    #[inline]
    pub fn layout(&self) -> Layout {
        self.layout
    }

    #[inline]
    pub fn dbs(&self) -> &[Db] {
        &self.dbs
    }

    /// The number of keys in all databases.
    pub fn key_count(&self) -> usize {
        self.dbs.iter().map(Db::len).sum()
    }

    /// Empties a database at once, whatever its size.
    pub fn flush(&mut self, index: usize) {
        if !self.dbs[index].is_empty() {
            self.replace_db(index, Db::new(self.layout));
        }
    }

    /// Takes over the contents of a keyspace of the same shape. A running snapshot is unaffected.
    pub fn replace(&mut self, other: Keyspace) {
        assert_eq!((self.layout, self.dbs.len()), (other.layout, other.dbs.len()));
        other.dbs.into_iter().enumerate().for_each(|(index, db)| self.replace_db(index, db));
    }

    fn replace_db(&mut self, index: usize, new: Db) {
        let old = mem::replace(&mut self.dbs[index], new);
        if old.capture.is_some() {
            self.flushed.push(old)
        } else {
            self.garbage.push(Box::new(old))
        }
    }

    pub fn swap(&mut self, first: usize, second: usize) {
        self.dbs.swap(first, second);
    }

    /// Hands over what has been removed but not yet freed.
    #[inline]
    pub fn take_garbage(&mut self) -> Vec<Garbage> {
        for db in self.dbs.iter_mut().filter(|db| !db.garbage.is_empty()) {
            self.garbage.append(&mut db.garbage);
        }
        mem::take(&mut self.garbage)
    }
}

impl Index<usize> for Keyspace {
    type Output = Db;

    #[inline]
    fn index(&self, index: usize) -> &Db {
        &self.dbs[index]
    }
}

impl IndexMut<usize> for Keyspace {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut Db {
        &mut self.dbs[index]
    }
}
