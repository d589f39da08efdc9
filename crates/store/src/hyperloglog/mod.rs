//! HyperLogLog: an estimate of how many distinct elements have been seen, with a standard error of
//! 0.81%, kept in a string with exactly Redis's bytes.
//!
//! An element's hash picks one of 16,384 registers and gives a *rank*: the place of the first one
//! among its other bits. A register holds the highest rank that it has seen. The string is a header
//! and then the registers, *sparse* while that is short and *dense* from then on:
//!
//! | Bytes | |
//! |---|---|
//! | 0-3 | `HYLL` |
//! | 4 | 0 if dense, 1 if sparse |
//! | 8-15 | The last estimate, little-endian. Its top bit is set when it is stale. |
//!
//! A client can write anything to a string. Check [`is_valid`] before any other use; damage to
//! sparse registers is found as they are read.

mod dense;
mod estimate;
mod sparse;

use self::estimate::Histogram;
use crate::murmur;

const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
const SEED: u64 = 0xadc8_3b19;

const HEADER: usize = 16;
const FORM_AT: usize = 4;
const ESTIMATE_AT: usize = 8;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;

/// One that has seen nothing, and has not been counted.
pub const EMPTY: &[u8] = b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\x80\x7f\xff";

/// The sparse runs do not add up to the number of registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt;

/// Whether a string has the header of a HyperLogLog, and a length that goes with it.
#[inline]
pub fn is_valid(string: &[u8]) -> bool {
    match string {
        [b'H', b'Y', b'L', b'L', DENSE, ..] => string.len() == HEADER + dense::LEN,
        [b'H', b'Y', b'L', b'L', SPARSE, ..] => string.len() >= HEADER,
        _ => false,
    }
}

/// Returns whether any register rose. An error leaves the string as it was.
///
/// It turns dense when it would otherwise grow past `sparse_limit` bytes.
pub fn add<'e>(
    string: &mut Vec<u8>,
    mut elements: impl ExactSizeIterator<Item = &'e [u8]>,
    sparse_limit: usize,
) -> Result<bool, Corrupt> {
    let original = (elements.len() > 1 && !is_dense(string)).then(|| string.clone());
    let outcome = elements.try_fold(false, |has_risen, element| {
        let hash = murmur::hash(element, SEED);
        let rank = 1 + (hash >> INDEX_BITS).trailing_zeros().min(u64::BITS - INDEX_BITS);
        Ok(raise(string, hash as usize % REGISTERS, rank as u8, sparse_limit)? | has_risen)
    });
    match (outcome, original) {
        (Ok(true), _) => mark_stale(string),
        (Err(Corrupt), Some(original)) => *string = original,
        _ => {}
    }
    outcome
}

pub fn estimate(string: &[u8]) -> Result<i64, Corrupt> {
    let mut histogram = Histogram::default();
    if is_dense(string) {
        histogram.add_groups(dense::groups(&string[HEADER..]));
    } else {
        sparse::for_each_run(&string[HEADER..], |run, rank| histogram.add(rank, run.len()))?;
    }
    Ok(histogram.estimate())
}

/// The estimate in the header, unless it is stale.
#[inline]
pub fn cached_estimate(string: &[u8]) -> Option<i64> {
    Some(i64::from_le_bytes(*string[ESTIMATE_AT..].first_chunk()?)).filter(|&count| count >= 0)
}

pub fn cache_estimate(string: &mut [u8], estimate: i64) {
    string[ESTIMATE_AT..HEADER].copy_from_slice(&estimate.to_le_bytes());
}

/// The highest rank that each register has in any of several HyperLogLogs.
#[derive(Debug)]
pub struct Union {
    groups: [Group; REGISTERS / 8],
    has_dense_source: bool,
}

/// Eight registers, a byte each, with the first in the lowest byte.
type Group = u64;

/// Times a byte, it gives that byte in every place of a word.
const EACH_BYTE: u64 = u64::MAX / 0xff;

impl Default for Union {
    fn default() -> Union {
        Union { groups: [0; REGISTERS / 8], has_dense_source: false }
    }
}

impl Union {
    pub fn include(&mut self, string: &[u8]) -> Result<(), Corrupt> {
        if is_dense(string) {
            self.has_dense_source = true;
            let pairs = self.groups.iter_mut().zip(dense::groups(&string[HEADER..]));
            pairs.for_each(|(own, other)| *own = highest(*own, other));
            return Ok(());
        }
        sparse::for_each_run(&string[HEADER..], |run, rank| {
            if rank > 0 {
                for index in run {
                    let group = &mut self.groups[index / 8];
                    *group = highest(*group, Group::from(rank) << (index % 8 * 8));
                }
            }
        })
    }

    pub fn estimate(&self) -> i64 {
        let mut histogram = Histogram::default();
        histogram.add_groups(self.groups.iter().copied());
        histogram.estimate()
    }

    /// Writes the union to `string`, which is [`EMPTY`] or one of those included.
    pub fn store(&self, string: &mut Vec<u8>, sparse_limit: usize) {
        if self.has_dense_source {
            self.store_dense(string);
        } else {
            let ranks = self.groups.iter().flat_map(|group| group.to_le_bytes());
            for (index, rank) in ranks.enumerate().filter(|&(_, rank)| rank > 0) {
                raise(string, index, rank, sparse_limit).expect("it was read whole to include it");
            }
        }
        mark_stale(string);
    }

    fn store_dense(&self, string: &mut Vec<u8>) {
        string.resize(HEADER + dense::LEN, 0);
        string.shrink_to_fit();
        string[FORM_AT] = DENSE;
        dense::write_groups(&mut string[HEADER..], &self.groups);
    }
}

/// The higher of each pair of registers.
#[inline]
fn highest(a: Group, b: Group) -> Group {
    const TOP_BITS: u64 = 0x80 * EACH_BYTE;
    // A rank leaves the top bit of its byte free, and a borrow takes it only where `b` is higher.
    let a_wins = ((a | TOP_BITS) - b) & TOP_BITS;
    let from_a = a_wins - (a_wins >> 7);
    a & from_a | b & !from_a
}

/// Raises a register to `rank`, and returns whether it was lower. An error changes nothing.
#[inline]
fn raise(string: &mut Vec<u8>, index: usize, rank: u8, limit: usize) -> Result<bool, Corrupt> {
    if !is_dense(string) {
        if let Some(has_risen) = sparse::raise(string, index, rank, limit)? {
            return Ok(has_risen);
        }
        make_dense(string)?;
    }
    Ok(dense::raise(&mut string[HEADER..], index, rank))
}

#[cold]
fn make_dense(string: &mut Vec<u8>) -> Result<(), Corrupt> {
    let mut union = Union::default();
    union.include(string)?;
    union.store_dense(string);
    Ok(())
}

#[inline]
fn is_dense(string: &[u8]) -> bool {
    string[FORM_AT] == DENSE
}

#[inline]
fn mark_stale(string: &mut [u8]) {
    string[HEADER - 1] |= 0x80;
}

#[cfg(test)]
mod tests;
