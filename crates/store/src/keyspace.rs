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
        if self.dbs[index].is_empty() {
            return;
        }
        let old = mem::replace(&mut self.dbs[index], Db::new(self.layout));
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
