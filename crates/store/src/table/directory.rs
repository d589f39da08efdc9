//! Extendible hashing: which segment covers each range of positions.
//!
//! A segment covers the positions that share their first `depth` bits. A full one splits in two,
//! and two sparse neighbours join again, so a table of any size changes one segment at a time.

use std::mem;

use super::schedule::Schedule;
use super::{Extent, Holder, Segment};
use crate::Time;

#[derive(Clone, Debug)]
pub(super) struct Directory<H> {
    /// An index into `segments` for each value of a position's first bits. A power of two long.
    routes: Vec<u32>,
    pub(super) segments: Vec<H>,
    pub(super) extents: Vec<Extent>,
    pub(super) schedule: Schedule,
    pub(super) len: usize,
}

impl<H: Holder> Directory<H> {
    /// The segments must together cover every position.
    pub(super) fn new(parts: impl IntoIterator<Item = (Extent, Segment)>) -> Directory<H> {
        let (extents, segments): (Vec<_>, Vec<_>) =
            parts.into_iter().map(|(extent, segment)| (extent, H::hold(segment))).unzip();
        let mut directory = Directory {
            routes: vec![0; 1 << extents.iter().map(|extent| extent.depth).max().unwrap_or(0)],
            len: segments.iter().map(|segment| segment.get().len()).sum(),
            segments,
            extents,
            schedule: Schedule::default(),
        };
        (0..directory.segments.len()).for_each(|index| directory.enter(index));
        directory
    }

    #[inline]
    pub(super) fn route(&self, position: u32) -> usize {
        self.routes[self.route_index(position.into())] as usize
    }

    pub(super) fn split(&mut self, index: usize) {
        let (extent, segment) = self.detach(index);
        let [lower, upper] = extent.halves();
        if self.routes.len() < 1 << upper.depth {
            self.routes = self.routes.iter().flat_map(|&route| [route, route]).collect();
        }
        for (extent, half) in [lower, upper].into_iter().zip(segment.release().split(upper.start)) {
            self.attach(extent, H::hold(half));
        }
    }

    /// Joins the segment at `position` with its other half, for as long as both are sparse.
    pub(super) fn merge(&mut self, position: u32) {
        while let Some(sibling) = self.extents[self.route(position)].sibling()
            && self.extents[self.route(sibling.start)] == sibling
            && [position, sibling.start]
                .iter()
                .all(|&at| self.segments[self.route(at)].get().is_sparse())
        {
            let [first, second] = [position, sibling.start].map(|at| self.detach(self.route(at)).1);
            self.attach(
                sibling.parent(),
                H::hold(Segment::merge(first.release(), second.release())),
            );
            if self.segments.len().is_power_of_two() {
                self.shrink();
            }
        }
    }

    fn shrink(&mut self) {
        let depth = self.extents.iter().map(|extent| extent.depth).max().unwrap_or(0);
        let stride = self.routes.len() >> depth;
        self.routes = mem::take(&mut self.routes).into_iter().step_by(stride).collect();
        self.routes.shrink_to_fit();
        self.segments.shrink_to(2 * self.segments.len());
        self.extents.shrink_to(2 * self.extents.len());
    }

    fn attach(&mut self, extent: Extent, segment: H) {
        self.segments.push(segment);
        self.extents.push(extent);
        self.enter(self.segments.len() - 1);
    }

    /// Leaves the segment's positions without a route until something is attached there.
    fn detach(&mut self, index: usize) -> (Extent, H) {
        let last = self.segments.len() - 1;
        for leaving in [index, last] {
            self.schedule.update(
                leaving,
                self.segments[leaving].get().next_deadline(),
                Time::NEVER,
            );
        }
        let detached = (self.extents.swap_remove(index), self.segments.swap_remove(index));
        if index != last {
            self.enter(index);
        }
        detached
    }

    /// Points the routes and the schedule at the segment that is now at `index`.
    fn enter(&mut self, index: usize) {
        let extent = self.extents[index];
        let covered = self.route_index(extent.start.into())..self.route_index(extent.end());
        self.routes[covered].fill(index as u32);
        self.schedule.update(index, Time::NEVER, self.segments[index].get().next_deadline());
    }

    #[inline]
    fn route_index(&self, position: u64) -> usize {
        ((position * self.routes.len() as u64) >> 32) as usize
    }
}
