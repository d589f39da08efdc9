//! The numbers that the format is made of.

use crc_fast::{CrcAlgorithm, Digest};

/// Whose format a snapshot is in. The two agree up to version 11, and since then refuse each
/// other's files and give some bytes different meanings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flavor {
    #[default]
    Redis,
    Valkey,
}

impl Flavor {
    /// What a file starts with: the oldest version that can hold the data.
    pub(crate) fn magic(self, has_field_deadlines: bool) -> &'static [u8] {
        match self {
            _ if !has_field_deadlines => b"REDIS0011",
            Flavor::Redis => b"REDIS0012",
            Flavor::Valkey => b"VALKEY080",
        }
    }
}

/// The aux field that says which slots a shard has.
pub(crate) const TENURE: &str = "skerry-slots";

/// What a byte that starts an item can be, besides a value's type.
pub(crate) mod opcode {
    /// A key's metadata for Redis, and a slot import for Valkey.
    pub(crate) const FLAVORED: u8 = 0xf3;
    pub(crate) const SLOT_INFO: u8 = 0xf4;
    pub(crate) const FUNCTION: u8 = 0xf5;
    pub(crate) const MODULE_AUX: u8 = 0xf7;
    pub(crate) const IDLE: u8 = 0xf8;
    pub(crate) const FREQUENCY: u8 = 0xf9;
    pub(crate) const AUX: u8 = 0xfa;
    pub(crate) const RESIZE_DB: u8 = 0xfb;
    pub(crate) const DEADLINE_MILLIS: u8 = 0xfc;
    pub(crate) const DEADLINE_SECONDS: u8 = 0xfd;
    pub(crate) const SELECT_DB: u8 = 0xfe;
    pub(crate) const END: u8 = 0xff;
}

/// The first byte of a length.
pub(crate) mod length {
    /// Its low six bits and the next byte are the length. Below this, the byte itself is.
    pub(crate) const BITS_14: u8 = 0x40;
    pub(crate) const BITS_32: u8 = 0x80;
    pub(crate) const BITS_64: u8 = 0x81;
    // In place of a string's length: the string is a number, or is compressed.
    pub(crate) const INT_8: u8 = 0xc0;
    pub(crate) const INT_16: u8 = 0xc1;
    pub(crate) const INT_32: u8 = 0xc2;
    pub(crate) const LZF: u8 = 0xc3;
}

pub(crate) fn checksum() -> Digest {
    Digest::new(CrcAlgorithm::Crc64Redis)
}
