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
}

impl<'a> Key<'a> {
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    #[inline]
    pub fn hash(self) -> Hash {
        self.hash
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
    #[inline(always)]
    pub fn key(self, bytes: &[u8]) -> Key<'_> {
        let slot = if self == Layout::BySlot { Slot::of(bytes) } else { Slot::FIRST };
        Hash::in_slot(bytes, slot).key(bytes)
    }

    pub(crate) fn tables(self) -> usize {
        match self {
            Layout::Whole => 1,
            Layout::BySlot => Slot::COUNT,
        }
    }
}

/// All that says where a key belongs, in one word.
///
/// ```text
/// position: 32 bits | slot: 14 | bucket: 10 | tag: 8
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Hash(u64);

impl Hash {
    const SLOT_SHIFT: u32 = 18;

    /// `slot` must be the one that the keyspace's [`Layout`] gives.
    #[inline(always)]
    pub fn in_slot(key: &[u8], slot: Slot) -> Hash {
        let mut hasher = HASHER.build_hasher();
        hasher.write(key);
        let field = |slot: Slot| (slot.index() as u64) << Hash::SLOT_SHIFT;
        Hash(hasher.finish() & !field(Slot::LAST) | field(slot))
    }

    /// For use within one table.
    #[inline]
    pub(crate) fn of(key: &[u8]) -> Hash {
        Hash::in_slot(key, Slot::FIRST)
    }

    /// That of no key in particular, for use within one table.
    pub(crate) fn random(rng: &mut fastrand::Rng) -> Hash {
        Hash(rng.u64(..))
    }

    /// `bytes` must be those that were hashed.
    #[inline]
    pub fn key(self, bytes: &[u8]) -> Key<'_> {
        Key { bytes, hash: self }
    }

    #[inline]
    pub fn slot(self) -> Slot {
        Slot::wrapping((self.0 >> Hash::SLOT_SHIFT) as u16)
    }

    #[inline]
    pub(crate) fn table(self) -> usize {
        self.slot().index()
    }

    /// The key's place in its table's order. Each segment covers a range of positions.
    #[inline]
    pub(crate) fn position(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// Which of `buckets` buckets to look in first.
    #[inline]
    pub(crate) fn bucket(self, buckets: usize) -> usize {
        (((self.0 >> 8) as usize & 0x3ff) * buckets) >> 10
    }

    /// Tells most keys in a bucket apart. Never zero.
    #[inline]
    pub(crate) fn tag(self) -> u8 {
        (self.0 as u8).max(1)
    }
}
