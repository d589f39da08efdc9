//! Samples of a database's keys, however unevenly its tables hold them.

use arrayvec::ArrayVec;
use fastrand::Rng;

use crate::prefetch::prefetch;
use crate::table::{Entry, Table};
use crate::{Db, Hash, Record};

pub(crate) const MAX_DRAWS: usize = 8;
/// A census reads every table, so one serves for up to this many samples.
const CENSUS_LIFE: usize = 4096;
/// How many samples of its life it loses by leading to a table that has since been emptied.
const MISS_COST: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct Sampler {
    /// Each table that had keys, after the number of keys in it and in those before it.
    census: Vec<(usize, usize)>,
    samples_left: usize,
    /// Where the tour of the segments that have deadlines has got to, in each of the two schedules.
    table: Option<Entry>,
    segment: Option<Entry>,
}

impl Db {
    /// Visits a few keys, or by chance none, for each of up to [`MAX_DRAWS`] draws. Each key is
    /// about as likely as another. The draws go a step at a time together, so their cache misses
    /// overlap.
    pub(crate) fn sample(&mut self, rng: &mut Rng, draws: usize, visit: impl FnMut(Record<'_>)) {
        if self.tables.len() > 1 && self.sampler.samples_left == 0 {
            let census = self.visible_tables().scan(0, |passed, (index, table)| {
                *passed += table.len();
                Some((*passed, index))
            });
            self.sampler.census = census.collect();
            self.sampler.samples_left = self.len().min(CENSUS_LIFE);
        }
        let mut places = ArrayVec::<_, MAX_DRAWS>::new();
        for _ in 0..draws.min(MAX_DRAWS) {
            let chosen = self.sampler.choose_table(&self.tables, rng);
            let Some(index) = chosen.filter(|&index| !self.hides(index)) else { continue };
            let hash = Hash::random(rng);
            let segment = self.tables[index].segment(hash.position());
            prefetch(segment);
            places.push((segment, hash));
        }
        places.iter().for_each(|&(segment, hash)| prefetch(segment.bucket_address(hash)));
        places.iter().for_each(|&(segment, hash)| segment.prefetch_neighbours(hash));
        places.iter().flat_map(|&(segment, hash)| segment.neighbours(hash)).for_each(visit);
    }

    /// Visits the keys of a segment that has a deadline. Repeated calls tour all such segments, so
    /// the keys that have none cost nothing, however many they are.
    pub(crate) fn sample_volatile(&mut self, visit: impl FnMut(Record<'_>)) {
        let Sampler { table, segment, .. } = &mut self.sampler;
        if segment.is_none() {
            *table = self.schedule.after(*table).or_else(|| self.schedule.first());
        }
        let Some((_, index)) = *table else { return };
        let position = self.tables[index].next_scheduled(segment);
        self.change_table(index, |table| {
            table.change(position, |segment| {
                // This takes it off the tour once its deadlines have gone.
                segment.review_deadline();
                segment.records().for_each(visit);
            });
        });
    }
}

impl Sampler {
    fn choose_table(&mut self, tables: &[Table], rng: &mut Rng) -> Option<usize> {
        if tables.len() == 1 {
            return Some(0);
        }
        let nth = rng.usize(..self.census.last()?.0);
        let (_, index) = self.census[self.census.partition_point(|&(passed, _)| passed <= nth)];
        let cost = if tables[index].len() == 0 { MISS_COST } else { 1 };
        self.samples_left = self.samples_left.saturating_sub(cost);
        Some(index)
    }
}
