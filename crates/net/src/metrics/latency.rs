//! How long clients wait, as a histogram.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// The upper bound of each bucket but the last, in microseconds.
const BOUNDS: [u64; 19] = [
    10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000,
    500_000, 1_000_000, 2_500_000, 5_000_000, 10_000_000,
];

/// One batch in this many is timed. The others pay for a random number, and read no clock.
const SAMPLING: u8 = 16;

/// Times a random sample of batches, from any thread.
#[derive(Debug, Default)]
pub struct LatencyMeter {
    counts: [AtomicU64; BOUNDS.len() + 1],
    nanos: AtomicU64,
}

/// What a meter has counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Latencies {
    pub counts: [u64; BOUNDS.len() + 1],
    pub sum: Duration,
}

impl LatencyMeter {
    /// The time, if this batch is to be in the sample.
    #[inline]
    pub fn start(&self) -> Option<Instant> {
        (fastrand::u8(..) < u8::MAX / SAMPLING + 1).then(Instant::now)
    }

    #[inline]
    pub fn stop(&self, started: Option<Instant>) {
        if let Some(started) = started {
            self.record(started.elapsed());
        }
    }

    pub fn read(&self) -> Latencies {
        let counts = self.counts.each_ref().map(|count| count.load(Relaxed));
        Latencies { counts, sum: Duration::from_nanos(self.nanos.load(Relaxed)) }
    }

    fn record(&self, time: Duration) {
        let bucket = BOUNDS.partition_point(|&bound| Duration::from_micros(bound) < time);
        self.counts[bucket].fetch_add(1, Relaxed);
        self.nanos.fetch_add(time.as_nanos() as u64, Relaxed);
    }
}

impl Latencies {
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Adds what was counted between two readings of a meter.
    pub fn add_between(&mut self, earlier: &Latencies, later: &Latencies) {
        for (index, count) in self.counts.iter_mut().enumerate() {
            *count += later.counts[index].saturating_sub(earlier.counts[index]);
        }
        self.sum += later.sum.saturating_sub(earlier.sum);
    }

    /// The time within which a `share` of them ended, estimated as Prometheus does.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        let (mut rank, mut lower) = (share * self.count() as f64, 0.0);
        for (&count, upper) in self.counts.iter().zip(BOUNDS) {
            let (count, upper) = (count as f64, upper as f64);
            if count > 0.0 && rank <= count {
                return Some(Duration::from_micros(
                    (lower + (upper - lower) * rank / count) as u64,
                ));
            }
            (rank, lower) = (rank - count, upper);
        }
        (self.count() > 0).then(|| Duration::from_micros(lower as u64))
    }

    /// Each upper bound in seconds, with its own count.
    pub(super) fn buckets(&self) -> Vec<(f64, u64)> {
        let bounds = BOUNDS.into_iter().map(|micros| micros as f64 / 1e6);
        bounds.chain([f64::INFINITY]).zip(self.counts).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_of_what_came_between_two_readings() {
        let meter = LatencyMeter::default();
        meter.record(Duration::from_secs(3));
        let earlier = meter.read();
        (0..99).for_each(|_| meter.record(Duration::from_micros(100)));
        meter.record(Duration::from_secs(60));

        let mut between = Latencies::default();
        assert_eq!(between.quantile(0.5), None);
        between.add_between(&earlier, &meter.read());
        let micros = |share| between.quantile(share).unwrap().as_micros();
        assert_eq!([0.5, 0.99, 1.0].map(micros), [75, 100, 10_000_000]);
    }
}
