//! The dense form: six bits for each register, filling each byte from its lowest bit.

use super::{Group, REGISTERS};

pub(super) const LEN: usize = REGISTERS * 6 / 8;

/// Raises a register to `rank`, and returns whether it was lower.
#[inline]
pub(super) fn raise(registers: &mut [u8], index: usize, rank: u8) -> bool {
    // Four registers fill three bytes.
    let (bytes, shift) = (&mut registers.as_chunks_mut::<3>().0[index / 4], index % 4 * 6);
    let four = u32::from_le_bytes([bytes[0], bytes[1], bytes[2], 0]);
    let is_lower = four >> shift & 0x3f < rank.into();
    if is_lower {
        let raised = four & !(0x3f << shift) | u32::from(rank) << shift;
        bytes.copy_from_slice(&raised.to_le_bytes()[..3]);
    }
    is_lower
}

/// Every register, in order.
#[inline]
pub(super) fn groups(registers: &[u8]) -> impl Iterator<Item = Group> {
    registers.as_chunks::<6>().0.iter().map(|&[a, b, c, d, e, f]| {
        // The upper half of the whole moves up, then of each half, then of each quarter.
        let word = u64::from_le_bytes([a, b, c, 0, d, e, f, 0]);
        let word = word & 0x0000_0fff_0000_0fff | word << 4 & 0x0fff_0000_0fff_0000;
        word & 0x003f_003f_003f_003f | word << 2 & 0x3f00_3f00_3f00_3f00
    })
}

pub(super) fn write_groups(registers: &mut [u8], groups: &[Group]) {
    for (bytes, &word) in registers.as_chunks_mut::<6>().0.iter_mut().zip(groups) {
        let word = word & 0x003f_003f_003f_003f | (word & 0x3f00_3f00_3f00_3f00) >> 2;
        let word = word & 0x0000_0fff_0000_0fff | (word & 0x0fff_0000_0fff_0000) >> 4;
        let [a, b, c, _, d, e, f, _] = word.to_le_bytes();
        *bytes = [a, b, c, d, e, f];
    }
}
