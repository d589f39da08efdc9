//! Passwords, of which only hashes are kept.

use std::fmt;

use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

/// The SHA-256 of a password. Displays in hexadecimal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Hash([u8; 32]);

impl Hash {
    pub(crate) fn of(password: &[u8]) -> Hash {
        Hash(Sha256::digest(password).into())
    }

    pub(crate) fn parse(digits: &str) -> Option<Hash> {
        let is_lower_case = !digits.bytes().any(|digit| digit.is_ascii_uppercase());
        hex::FromHex::from_hex(digits).ok().filter(|_| is_lower_case).map(Hash)
    }

    /// Takes the same time whichever of them it is, and however nearly it is any.
    pub(crate) fn is_among(self, hashes: &[Hash]) -> bool {
        hashes.iter().fold(Choice::from(0), |found, hash| found | hash.0.ct_eq(&self.0)).into()
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// Hexadecimal digits that hold at least this many random bits.
pub(crate) fn generate(bits: usize) -> Result<String, getrandom::Error> {
    let mut bytes = vec![0; bits.div_ceil(8)];
    getrandom::fill(&mut bytes)?;
    let mut digits = hex::encode(bytes);
    digits.truncate(bits.div_ceil(4));
    Ok(digits)
}
