//! Circles and boxes on the Earth, and the members that lie in them.
//!
//! An area is covered by the cell of its centre and up to eight around it, in a grid just coarse
//! enough. Only those cells' ranges of scores are read. The grid and the order of the cells are
//! Redis's, so unsorted results come in the same order.

use arrayvec::ArrayVec;
use skerry_store::sorted_set::{Cut, Entry, SortedSetRef};

use super::position::{Cell, EARTH_RADIUS, FINEST, Position};

/// Half the width of the Mercator map, in metres.
const HALF_MAP: f64 = 20_037_726.37;

/// Steps east and north.
const NEIGHBOURHOOD: [(i32, i32); 9] =
    [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)];

#[derive(Clone, Copy, Debug)]
pub(super) struct Area {
    pub(super) centre: Position,
    pub(super) shape: Shape,
}

/// In metres.
#[derive(Clone, Copy, Debug)]
pub(super) enum Shape {
    Circle { radius: f64 },
    Box { width: f64, height: f64 },
}

/// A member that lies in an area.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place<'a> {
    pub(super) entry: Entry<'a>,
    /// From the centre, in metres.
    pub(super) distance: f64,
}

impl Area {
    pub(super) fn places(self, set: SortedSetRef<'_>) -> impl Iterator<Item = Place<'_>> {
        let rank = move |score| set.count_before(Cut::at_score(score, false));
        let ranges = self.cells().into_iter().map(Cell::scores);
        let candidates = ranges.flat_map(move |it| set.range(rank(it.start)..rank(it.end)));
        candidates.filter_map(move |entry| {
            Some(Place { entry, distance: self.distance_within(Position::of_score(entry.1))? })
        })
    }

    /// The distance from the centre to a position, if that is in the area.
    fn distance_within(self, position: Position) -> Option<f64> {
        let Area { centre, shape } = self;
        match shape {
            Shape::Circle { radius } => Some(centre.distance_to(position)).filter(|&d| d <= radius),
            Shape::Box { width, height } => {
                let abreast = Position { longitude: centre.longitude, ..position };
                let is_within = position.distance_to_latitude(centre.latitude) <= height / 2.0
                    && position.distance_to(abreast) <= width / 2.0;
                is_within.then(|| centre.distance_to(position))
            }
        }
    }

    fn cells(self) -> ArrayVec<Cell, 9> {
        let Position { longitude, latitude } = self.centre;
        let (half_width, half_height, reach) = match self.shape {
            Shape::Circle { radius } => (radius, radius, radius),
            Shape::Box { width, height } => (width / 2.0, height / 2.0, width.hypot(height) / 2.0),
        };
        let up = (half_height / EARTH_RADIUS).to_degrees();
        // The edge nearer the pole spans the most longitude.
        let across = half_width / EARTH_RADIUS / (latitude.abs() + up).to_radians().cos();
        let (west, east) = (longitude - across.to_degrees(), longitude + across.to_degrees());
        let (south, north) = (latitude - up, latitude + up);

        let mut depth = depth_for(reach, latitude);
        let guess = self.centre.cell(depth);
        let falls_short = guess.moved(0, 1).latitudes().end < north
            || guess.moved(0, -1).latitudes().start > south
            || guess.moved(1, 0).longitudes().end < east
            || guess.moved(-1, 0).longitudes().start > west;
        depth -= u32::from(falls_short && depth > 1);

        let middle = self.centre.cell(depth);
        let (longitudes, latitudes) = (middle.longitudes(), middle.latitudes());
        let is_out_of_reach = |step: (i32, i32)| {
            (step.0 < 0 && longitudes.start < west)
                || (step.0 > 0 && longitudes.end > east)
                || (step.1 < 0 && latitudes.start < south)
                || (step.1 > 0 && latitudes.end > north)
        };
        let mut cells = ArrayVec::new();
        for step in NEIGHBOURHOOD.into_iter().filter(|&step| depth == 1 || !is_out_of_reach(step)) {
            let cell = middle.moved(step.0, step.1);
            // In the coarsest grid, the same cell lies on both sides.
            if !cells.contains(&cell) {
                cells.push(cell);
            }
        }
        cells
    }
}

/// The finest grid whose cells are likely to be wider than `reach` metres.
fn depth_for(reach: f64, latitude: f64) -> u32 {
    let narrowing = match latitude.abs() {
        ..=66.0 => 1,
        ..=80.0 => 2,
        _ => 3,
    };
    let doublings =
        (0..FINEST + narrowing).take_while(|&n| reach * f64::from(1u32 << n) < HALF_MAP);
    (doublings.count() as u32).saturating_sub(narrowing).max(1)
}
