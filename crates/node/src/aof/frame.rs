//! The bytes of a segment. Numbers are little-endian, and checksums are CRC-32C.
//!
//! ```text
//! segment:  "SKERRYAOF\r\n\0" | format: 4 | log offset: 8 | checksum: 4 | frame...
//! frame:    length: 3 | flags: 1 | unsynced: 4 | payload's checksum: 4 | checksum: 4 | payload
//! ```
//!
//! A frame's own checksum covers its position too, so a copy of one inside a value is not a frame.

use crc_fast::crc32_iscsi as checksum;
use skerry_protocol::Offset;

use super::FORMAT;

const MAGIC: &[u8; 12] = b"SKERRYAOF\r\n\0";
pub(super) const PREAMBLE: usize = 28;
pub(super) const HEADER: usize = 16;
pub(super) const MAX_PAYLOAD: usize = 1 << 20;

/// The bits that every frame's flags have, which makes searching for one quick.
const FRAME: u8 = 0xa4;
const NOTE: u8 = 1;
const CONTINUED: u8 = 2;

pub(super) fn preamble(start: Offset) -> Vec<u8> {
    let mut bytes = [&MAGIC[..], &FORMAT.to_le_bytes(), &start.0.to_le_bytes()].concat();
    bytes.extend(checksum(&bytes).to_le_bytes());
    bytes
}

/// The log offset at which a segment starts, if `bytes` are a sound preamble.
pub(super) fn read_preamble(bytes: &[u8]) -> Option<Offset> {
    let start = Offset(u64::from_le_bytes(*bytes.get(MAGIC.len() + 4..)?.first_chunk()?));
    (preamble(start) == bytes).then_some(start)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub(super) len: usize,
    /// The payload is not log, but a note about it.
    pub(super) is_note: bool,
    /// The frame counts only along with the next. Frames that count together are a *group*, which
    /// holds whole transactions.
    pub(super) is_continued: bool,
    /// How many of the bytes before the frame were not known to be synced when it was written.
    pub(super) unsynced: u32,
    pub(super) checksum: u32,
}

impl Header {
    pub(super) fn new(payload: &[u8], is_note: bool, is_continued: bool, unsynced: u64) -> Header {
        let unsynced = unsynced.try_into().unwrap_or(u32::MAX);
        Header { len: payload.len(), is_note, is_continued, unsynced, checksum: checksum(payload) }
    }

    pub(super) fn encode(self, position: u64) -> [u8; HEADER] {
        let flags =
            FRAME | (u8::from(self.is_note) * NOTE) | (u8::from(self.is_continued) * CONTINUED);
        let first = self.len as u32 | u32::from(flags) << 24;
        let mut words =
            [first, self.unsynced, self.checksum, position as u32].map(u32::to_le_bytes);
        words[3] = checksum(words.as_flattened()).to_le_bytes();
        words.as_flattened().try_into().expect("four words make a header")
    }

    /// The header at the start of `bytes`, if there is a sound one.
    pub(super) fn decode(bytes: &[u8], position: u64) -> Option<Header> {
        let bytes = bytes.first_chunk().filter(|bytes| bytes[3] & !(NOTE | CONTINUED) == FRAME)?;
        let header = Header::unchecked(bytes);
        (header.len <= MAX_PAYLOAD && header.encode(position) == *bytes).then_some(header)
    }

    /// What `bytes` would mean if they were sound.
    pub(super) fn unchecked(bytes: &[u8; HEADER]) -> Header {
        let word = |index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
        Header {
            len: word(0) as usize & 0xff_ffff,
            is_note: bytes[3] & NOTE != 0,
            is_continued: bytes[3] & CONTINUED != 0,
            unsynced: word(1),
            checksum: word(2),
        }
    }

    pub(super) fn matches(self, payload: &[u8]) -> bool {
        checksum(payload) == self.checksum
    }

    /// Whether this frame, at `position`, proves that the byte at `earlier` had been synced.
    pub(super) fn vouches_for(self, position: u64, earlier: u64) -> bool {
        self.unsynced != u32::MAX && earlier + u64::from(self.unsynced) < position
    }
}
