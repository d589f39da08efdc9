//! All of a node's databases.

use std::mem;
use std::ops::{Index, IndexMut};

use skerry_protocol::Tenure;

use crate::{Bin, Db, Layout, Packing};

#[derive(Debug)]
pub struct Keyspace {
    pub packing: Packing,
    layout: Layout,
    pub(crate) dbs: Vec<Db>,
    /// Databases that were flushed before the current snapshot had finished with them.
    pub(crate) flushed: Vec<Db>,
    pub(crate) bin: Bin,
    pub(crate) tenure: Option<Tenure>,
    pub(crate) has_dropped_keys: bool,
    flushes: u64,
}

impl Keyspace {
    pub fn new(layout: Layout, databases: usize, bin: Bin) -> Keyspace {
        let dbs = (0..databases).map(|_| Db::new(layout, bin.clone())).collect();
        Keyspace {
            packing: Packing::default(),
            layout,
            dbs,
            flushed: Vec::new(),
            bin,
            tenure: None,
            has_dropped_keys: false,
            flushes: 0,
        }
    }

    /// An empty keyspace of the same shape.
    pub fn empty_like(&self) -> Keyspace {
        let empty = Keyspace::new(self.layout, self.dbs.len(), self.bin.clone());
        Keyspace { packing: self.packing, ..empty }
    }

    #[inline]
    pub fn layout(&self) -> Layout {
        self.layout
    }

    #[inline]
    pub fn dbs(&self) -> &[Db] {
        &self.dbs
    }

    pub fn bin(&self) -> &Bin {
        &self.bin
    }

    /// The number of keys in all databases.
    pub fn key_count(&self) -> usize {
        self.dbs.iter().map(Db::len).sum()
    }

    /// Empties a database at once, whatever its size.
    pub fn flush(&mut self, index: usize) {
        if self.dbs[index].len > 0 {
            self.replace_db(index, Db::new(self.layout, self.bin.clone()));
            self.tenure.take().into_iter().for_each(|tenure| self.restore_tenure(tenure));
        }
        self.flushes += 1;
    }

    /// How many times a database has been flushed.
    pub fn flushes(&self) -> u64 {
        self.flushes
    }

    /// Takes over the contents of a keyspace of the same shape. A running snapshot is unaffected.
    pub fn replace(&mut self, other: Keyspace) {
        assert_eq!((self.layout, self.dbs.len()), (other.layout, other.dbs.len()));
        self.tenure = other.tenure;
        other.dbs.into_iter().enumerate().for_each(|(index, db)| self.replace_db(index, db));
    }

    fn replace_db(&mut self, index: usize, new: Db) {
        let old = mem::replace(&mut self.dbs[index], new);
        if old.capture.is_some() { self.flushed.push(old) } else { self.bin.discard(old) }
    }

    pub fn swap(&mut self, first: usize, second: usize) {
        self.dbs.swap(first, second);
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
