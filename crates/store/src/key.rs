//! A key, with what is needed to find it worked out once.

use std::hash::{BuildHasher, Hasher};
use std::sync::LazyLock;

use skerry_protocol::Slot;

/// Seeded afresh in each process, so that no client can choose keys that collide. Hashes are
/// therefore never stored or sent.
static HASHER: LazyLock<ahash::RandomState> = LazyLock::new(ahash::RandomState::new);

#[derive(Clone, Copy, Debug)]
pub struct Key<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) hash: Hash,
    pub(crate) slot: Slot,
}

/// Where a key belongs. Unlike a [`Key`], it borrows nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Locator {
    pub(crate) hash: Hash,
    pub(crate) slot: Slot,
}

impl Locator {
    /// `slot` must be the one that the keyspace's [`Layout`] gives.
    #[inline]
    pub fn new(key: &[u8], slot: Slot) -> Locator {
        Locator { hash: Hash::of(key), slot }
    }

    /// `bytes` must be those that it was made from.
    #[inline]
    pub fn key(self, bytes: &[u8]) -> Key<'_> {
        Key { bytes, hash: self.hash, slot: self.slot }
    }

    #[inline]
    pub fn slot(self) -> Slot {
        self.slot
    }
}

impl<'a> Key<'a> {
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    #[inline]
    pub fn locator(self) -> Locator {
        Locator { hash: self.hash, slot: self.slot }
    }
}

/// How a database divides its keys among tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// One table. Slots mean nothing to an unsharded node, so it does not pay to compute them.
    Whole,
    /// A table for each slot, so that a slot can be counted, listed or detached by itself.
    BySlot,
}

impl Layout {
    #[inline]
    pub fn key(self, bytes: &[u8]) -> Key<'_> {
        let slot = if self == Layout::BySlot { Slot::of(bytes) } else { Slot::FIRST };
        Locator::new(bytes, slot).key(bytes)
    }

    pub(crate) fn tables(self) -> usize {
        match self {
            Layout::Whole => 1,
            Layout::BySlot => Slot::COUNT,
        }
    }
}

/// A key's hash. Each user takes different bits, so that their choices are independent.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Hash(u64);

impl Hash {
    #[inline]
    pub(crate) fn of(bytes: &[u8]) -> Hash {
        let mut hasher = HASHER.build_hasher();
        hasher.write(bytes);
        Hash(hasher.finish())
    }

    /// The key's place in its table's order. Each segment covers a range of positions.
    #[inline]
    pub(crate) fn position(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// Which of `buckets` buckets to look in first.
    #[inline]
    pub(crate) fn bucket(self, buckets: usize) -> usize {
        (usize::from((self.0 >> 8) as u16) * buckets) >> 16
    }

    /// Tells most keys in a bucket apart. Never zero.
    #[inline]
    pub(crate) fn tag(self) -> u8 {
        (self.0 as u8).max(1)
    }
}
