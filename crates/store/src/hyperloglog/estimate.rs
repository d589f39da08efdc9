//! The estimator of Otmar Ertl's "New cardinality estimation algorithms for HyperLogLog sketches",
//! which needs no table of corrections. Its arithmetic is in Redis's order, so it rounds alike.

use std::f64::consts::LN_2;

use super::{Group, INDEX_BITS, REGISTERS};

/// The rank of a hash that has only zeros after its index.
const TOP_RANK: usize = (u64::BITS - INDEX_BITS) as usize + 1;

/// How many registers have each rank.
pub(super) struct Histogram([u32; 64]);

impl Default for Histogram {
    fn default() -> Histogram {
        Histogram([0; 64])
    }
}

impl Histogram {
    #[inline]
    pub(super) fn add(&mut self, rank: u8, registers: usize) {
        self.0[usize::from(rank)] += registers as u32;
    }

    pub(super) fn add_groups(&mut self, groups: impl Iterator<Item = Group>) {
        // Neighbours often have the same rank. Counted apart, neither waits for the other.
        let (mut lanes, mut empty_groups) = ([[0_u16; 64]; 8], 0);
        for group in groups {
            if group == 0 {
                empty_groups += 1;
                continue;
            }
            for (lane, rank) in lanes.iter_mut().zip(group.to_le_bytes()) {
                lane[usize::from(rank % 64)] += 1;
            }
        }
        self.add(0, 8 * empty_groups);
        for lane in lanes {
            self.0.iter_mut().zip(lane).for_each(|(total, count)| *total += u32::from(count));
        }
    }

    pub(super) fn estimate(&self) -> i64 {
        let (m, count) = (REGISTERS as f64, |rank: usize| f64::from(self.0[rank]));
        let saturated = m * tau((m - count(TOP_RANK)) / m);
        let occupied = (1..TOP_RANK).rfold(saturated, |sum, rank| (sum + count(rank)) * 0.5);
        (0.5 / LN_2 * m * m / (occupied + m * sigma(count(0) / m))).round() as i64
    }
}

/// Corrects for the share of registers that are still empty.
fn sigma(share: f64) -> f64 {
    if share == 1.0 {
        return f64::INFINITY;
    }
    let (mut power, mut weight) = (share, 0.5);
    sum_series(share, || {
        (power, weight) = (power * power, weight * 2.0);
        power * weight
    })
}

/// Corrects for the registers that can rise no further, given the share that can.
fn tau(share: f64) -> f64 {
    if share == 0.0 || share == 1.0 {
        return 0.0;
    }
    let (mut root, mut weight) = (share, 1.0);
    let sum = sum_series(1.0 - share, || {
        (root, weight) = (root.sqrt(), weight * 0.5);
        -((1.0 - root) * (1.0 - root) * weight)
    });
    sum / 3.0
}

/// Adds terms until one is too small to matter.
fn sum_series(mut sum: f64, mut next_term: impl FnMut() -> f64) -> f64 {
    loop {
        let next = sum + next_term();
        if next == sum {
            return sum;
        }
        sum = next;
    }
}
