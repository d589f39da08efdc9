//! The id of a stream's entry.

/// A time in milliseconds, and a sequence number within it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId {
    pub ms: u64,
    pub seq: u64,
}

impl StreamId {
    /// No entry has this id.
    pub const ZERO: StreamId = StreamId { ms: 0, seq: 0 };
    pub const MAX: StreamId = StreamId { ms: u64::MAX, seq: u64::MAX };

    #[inline]
    pub fn next(self) -> Option<StreamId> {
        u128::from(self).checked_add(1).map(StreamId::from)
    }

    #[inline]
    pub fn previous(self) -> Option<StreamId> {
        u128::from(self).checked_sub(1).map(StreamId::from)
    }
}

impl From<StreamId> for u128 {
    #[inline]
    fn from(id: StreamId) -> u128 {
        u128::from(id.ms) << 64 | u128::from(id.seq)
    }
}

impl From<u128> for StreamId {
    #[inline]
    fn from(number: u128) -> StreamId {
        StreamId { ms: (number >> 64) as u64, seq: number as u64 }
    }
}
