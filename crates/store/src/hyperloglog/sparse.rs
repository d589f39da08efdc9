//! The sparse form: runs of registers with the same rank.
//!
//! | Bits | Run |
//! |---|---|
//! | `00llllll` | `l + 1` zeros |
//! | `01llllll llllllll` | The same, up to all the registers |
//! | `1rrrrrll` | `l + 1` registers of rank `r + 1` |
//!
//! The same registers can be divided into runs in many ways. To give Redis's bytes, a write splits
//! the one run that it falls in, and then joins equal neighbours only near there.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::{Corrupt, EACH_BYTE, HEADER, REGISTERS};

const LONG_ZEROS: u8 = 0x40;
const RANKED: u8 = 0x80;
const MAX_SHORT_ZEROS: usize = 64;
const MAX_RANKED: usize = 4;
const MAX_RANK: u8 = 32;
/// How many steps a write takes in search of runs to join.
const JOINING_STEPS: usize = 5;

#[derive(Clone, Copy)]
struct Run {
    rank: u8,
    len: usize,
}

impl Run {
    /// The run at `at` and the place of the next. A long run that is cut short ends in a zero.
    #[inline]
    fn read(bytes: &[u8], at: usize) -> Option<(Run, usize)> {
        let first = *bytes.get(at)?;
        let low = usize::from(first & 0x3f);
        Some(match first {
            ..LONG_ZEROS => (Run { rank: 0, len: low + 1 }, at + 1),
            LONG_ZEROS..RANKED => match bytes.get(at + 1) {
                Some(&next) => (Run { rank: 0, len: (low << 8) + usize::from(next) + 1 }, at + 2),
                None => (Run { rank: 0, len: (low << 8) + 1 }, at + 1),
            },
            RANKED.. => (Run { rank: (first >> 2 & 0x1f) + 1, len: low % 4 + 1 }, at + 1),
        })
    }

    fn write(self, out: &mut ArrayVec<u8, 5>) {
        let Some(stored_len) = self.len.checked_sub(1) else { return };
        if self.rank > 0 {
            out.push(RANKED | (self.rank - 1) << 2 | stored_len as u8);
        } else if self.len > MAX_SHORT_ZEROS {
            out.extend([LONG_ZEROS | (stored_len >> 8) as u8, stored_len as u8]);
        } else {
            out.push(stored_len as u8);
        }
    }
}

/// Calls `visit` with the registers and the rank of each run.
#[inline]
pub(super) fn for_each_run(
    runs: &[u8],
    mut visit: impl FnMut(Range<usize>, u8),
) -> Result<(), Corrupt> {
    let (mut at, mut first) = (0, 0);
    while let Some((run, next)) = Run::read(runs, at) {
        if first + run.len > REGISTERS {
            return Err(Corrupt);
        }
        visit(first..first + run.len, run.rank);
        (at, first) = (next, first + run.len);
    }
    if first == REGISTERS { Ok(()) } else { Err(Corrupt) }
}

/// Raises a register of a whole string to `rank`, and returns whether it was lower. Does nothing
/// and returns `None` if the rank is too high for this form, or the string would grow past `limit`.
pub(super) fn raise(
    string: &mut Vec<u8>,
    index: usize,
    rank: u8,
    limit: usize,
) -> Result<Option<bool>, Corrupt> {
    if rank > MAX_RANK {
        return Ok(None);
    }
    let Place { run, bytes, within, previous } = locate(string, index).ok_or(Corrupt)?;
    if run.rank >= rank {
        return Ok(Some(false));
    }
    let mut split = ArrayVec::new();
    Run { len: within, ..run }.write(&mut split);
    Run { len: 1, rank }.write(&mut split);
    Run { len: run.len - within - 1, ..run }.write(&mut split);
    if split.len() > bytes.len() && string.len() + split.len() - bytes.len() > limit {
        return Ok(None);
    }
    string.splice(bytes, split);
    join_from(string, previous);
    Ok(Some(true))
}

/// Where a register is.
struct Place {
    run: Run,
    bytes: Range<usize>,
    /// How many of the run's registers come before it.
    within: usize,
    /// Where the run before begins, or this one if it is the first.
    previous: usize,
}

#[inline]
fn locate(string: &[u8], index: usize) -> Option<Place> {
    let (mut previous, mut at, mut within) = (HEADER, HEADER, index);
    loop {
        while let Some(len) = eight_short_runs(&string[at..]).filter(|&len| len <= within) {
            (previous, at, within) = (at + 7, at + 8, within - len);
        }
        // Either the register is in the next eight bytes, or a long run is.
        let word_end = at + 8;
        while at < word_end {
            let (run, next) = Run::read(string, at)?;
            if within < run.len {
                return Some(Place { run, bytes: at..next, within, previous });
            }
            (previous, at, within) = (at, next, within - run.len);
        }
    }
}

/// How many registers the next eight bytes cover, if each of them is a run.
#[inline]
fn eight_short_runs(runs: &[u8]) -> Option<usize> {
    const EACH_PAIR: u64 = u64::MAX / 0xffff;
    let word = u64::from_le_bytes(*runs.first_chunk()?);
    let ranked = word >> 7 & EACH_BYTE;
    if word >> 6 & EACH_BYTE & !ranked != 0 {
        return None;
    }
    let lens = word & ((0x3f * EACH_BYTE) ^ (0x3c * ranked));
    let pair_sums = (lens + (lens >> 8)) & (0xff * EACH_PAIR);
    Some(8 + (pair_sums.wrapping_mul(EACH_PAIR) >> 48) as usize)
}

fn join_from(string: &mut Vec<u8>, mut at: usize) {
    for _ in 0..JOINING_STEPS {
        let Some((run, next)) = Run::read(string, at) else { return };
        let joins = |other: &Run| other.rank == run.rank && run.len + other.len <= MAX_RANKED;
        match Run::read(string, next) {
            Some((other, _)) if run.rank > 0 && joins(&other) => {
                string[at] += other.len as u8;
                string.remove(next);
            }
            _ => at = next,
        }
    }
}
