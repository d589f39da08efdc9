//! Positions on the Earth, the scores that stand for them, and the distances between them.
//!
//! The map is a grid of 2^26 by 2^26 cells, and a score is a cell's column and row with their bits
//! interleaved. Each cell of a coarser grid is therefore one range of scores. The arithmetic keeps
//! to Redis's order of operations, so that results agree to the last bit.

use std::ops::Range;

/// In metres.
pub(super) const EARTH_RADIUS: f64 = 6_372_797.560_856;

/// The bits in a column or a row of the finest grid.
pub(super) const FINEST: u32 = 26;

const LONGITUDE: Axis = Axis { limit: 180.0 };
/// As far as the square Mercator map reaches.
const LATITUDE: Axis = Axis { limit: 85.051_128_78 };
/// What geohash strings use.
const POLE_TO_POLE: Axis = Axis { limit: 90.0 };

/// In degrees.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Position {
    pub(super) longitude: f64,
    pub(super) latitude: f64,
}

impl Position {
    /// The middle of the cell that a score stands for.
    pub(super) fn of_score(score: f64) -> Position {
        let bits = score as u64;
        let cell = Cell { column: even_bits(bits >> 1), row: even_bits(bits), depth: FINEST };
        Position {
            longitude: LONGITUDE.middle(cell.longitudes()),
            latitude: LATITUDE.middle(cell.latitudes()),
        }
    }

    pub(super) fn score(self) -> f64 {
        self.cell(FINEST).bits() as f64
    }

    pub(super) fn is_on_map(self) -> bool {
        self.longitude.abs() <= LONGITUDE.limit && self.latitude.abs() <= LATITUDE.limit
    }

    pub(super) fn cell(self, depth: u32) -> Cell {
        let column = LONGITUDE.index(self.longitude, depth);
        Cell { column, row: LATITUDE.index(self.latitude, depth), depth }
    }

    /// Eleven characters, of which the last is always zero: a score has too few bits for it.
    pub(super) fn geohash(self) -> [u8; 11] {
        const ALPHABET: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";
        let row = POLE_TO_POLE.index(self.latitude, FINEST);
        let bits = Cell { row, ..self.cell(FINEST) }.bits() >> 2 << 5;
        std::array::from_fn(|index| ALPHABET[(bits >> (50 - 5 * index)) as usize % 32])
    }

    /// In metres along a great circle, by the haversine formula.
    pub(super) fn distance_to(self, other: Position) -> f64 {
        let across = ((other.longitude.to_radians() - self.longitude.to_radians()) / 2.0).sin();
        if across == 0.0 {
            return self.distance_to_latitude(other.latitude);
        }
        let (from, to) = (self.latitude.to_radians(), other.latitude.to_radians());
        let along = ((to - from) / 2.0).sin();
        let haversine = along * along + from.cos() * to.cos() * across * across;
        2.0 * EARTH_RADIUS * haversine.sqrt().min(1.0).asin()
    }

    /// In metres, due north or south.
    pub(super) fn distance_to_latitude(self, latitude: f64) -> f64 {
        EARTH_RADIUS * (latitude.to_radians() - self.latitude.to_radians()).abs()
    }
}

/// A cell of the grid that has 2^`depth` columns, and as many rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cell {
    column: u32,
    row: u32,
    depth: u32,
}

impl Cell {
    /// The cell so many steps east and north. The grid wraps around at every edge.
    pub(super) fn moved(self, east: i32, north: i32) -> Cell {
        let step = |index: u32, by: i32| match by {
            0 => index,
            _ => index.wrapping_add_signed(by) % (1 << self.depth),
        };
        Cell { column: step(self.column, east), row: step(self.row, north), ..self }
    }

    pub(super) fn longitudes(self) -> Range<f64> {
        LONGITUDE.extent(self.column, self.depth)
    }

    pub(super) fn latitudes(self) -> Range<f64> {
        LATITUDE.extent(self.row, self.depth)
    }

    pub(super) fn scores(self) -> Range<f64> {
        let score = |bits: u64| (bits << (2 * (FINEST - self.depth))) as f64;
        score(self.bits())..score(self.bits() + 1)
    }

    fn bits(self) -> u64 {
        spread(self.column) << 1 | spread(self.row)
    }
}

/// The degrees from `-limit` to `limit`.
#[derive(Clone, Copy)]
struct Axis {
    limit: f64,
}

impl Axis {
    /// As in Redis, the limit itself lies just beyond the last cell.
    fn index(self, degrees: f64, depth: u32) -> u32 {
        ((degrees + self.limit) / (2.0 * self.limit) * f64::from(1u32 << depth)) as u32
    }

    fn extent(self, index: u32, depth: u32) -> Range<f64> {
        let edge = |index: f64| index / f64::from(1u32 << depth) * (2.0 * self.limit) - self.limit;
        edge(index.into())..edge(f64::from(index) + 1.0)
    }

    fn middle(self, extent: Range<f64>) -> f64 {
        ((extent.start + extent.end) / 2.0).clamp(-self.limit, self.limit)
    }
}

/// Alternate groups of 1, 2, 4, 8, 16 and 32 bits.
const MASKS: [u64; 6] = [
    0x5555_5555_5555_5555,
    0x3333_3333_3333_3333,
    0x0f0f_0f0f_0f0f_0f0f,
    0x00ff_00ff_00ff_00ff,
    0x0000_ffff_0000_ffff,
    0x0000_0000_ffff_ffff,
];

/// Moves each bit to twice its place.
fn spread(index: u32) -> u64 {
    (0..5).rev().fold(index.into(), |bits, level| (bits | bits << (1 << level)) & MASKS[level])
}

/// The inverse of [`spread`].
fn even_bits(bits: u64) -> u32 {
    let gather = |bits: u64, level: usize| (bits | bits >> (1 << level)) & MASKS[level + 1];
    (0..5).fold(bits & MASKS[0], gather) as u32
}
