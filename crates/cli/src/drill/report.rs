//! The outcome of a drill, as text and as JSON.

use std::time::Duration;

use serde::Serialize;
use skerry_protocol::Address;

use super::{Drill, Fault};
use crate::status::table;

#[derive(Serialize)]
pub(super) struct Report {
    shard: String,
    fault: Fault,
    with_leader: bool,
    /// Every round was finished, with no write lost and no read stale.
    pub(super) passed: bool,
    #[serde(flatten)]
    totals: Counts,
    median: Times,
    worst: Times,
    rounds: Vec<Round>,
}

#[derive(Serialize)]
pub(super) struct Round {
    pub(super) old_master: Address,
    pub(super) new_master: Address,
    #[serde(flatten)]
    pub(super) times: Times,
    #[serde(flatten)]
    pub(super) counts: Counts,
}

/// From the fault until the master was found down, a replica promoted, and a write acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) struct Times {
    detection_ms: f64,
    promotion_ms: f64,
    outage_ms: f64,
}

#[derive(Serialize)]
pub(super) struct Counts {
    pub(super) acknowledged_writes: usize,
    pub(super) lost_writes: usize,
    pub(super) reads: usize,
    pub(super) stale_reads: usize,
}

impl Report {
    /// `None` if there is not one round to tell of.
    pub(super) fn new(drill: &Drill, rounds: Vec<Round>, is_finished: bool) -> Option<Report> {
        let total = |count: fn(&Counts) -> usize| rounds.iter().map(|it| count(&it.counts)).sum();
        let totals = Counts {
            acknowledged_writes: total(|it| it.acknowledged_writes),
            lost_writes: total(|it| it.lost_writes),
            reads: total(|it| it.reads),
            stale_reads: total(|it| it.stale_reads),
        };
        let times = Vec::from_iter(rounds.iter().map(|round| round.times));
        (!rounds.is_empty()).then(|| Report {
            shard: drill.shard.clone(),
            fault: drill.fault,
            with_leader: drill.with_leader,
            passed: is_finished && totals.is_clean(),
            totals,
            median: Times::summarize(&times, median),
            worst: Times::summarize(&times, |sorted| sorted[sorted.len() - 1]),
            rounds,
        })
    }

    pub(super) fn describe(&self) -> String {
        let row = |label: String, master: String, times: Times, counts: [String; 4]| {
            let [detection, promotion, outage] =
                [times.detection_ms, times.promotion_ms, times.outage_ms]
                    .map(|time| format!("{time:.0} ms"));
            let [writes, lost, reads, stale] = counts;
            [label, master, detection, promotion, outage, writes, lost, reads, stale]
        };
        let rounds = self.rounds.iter().zip(1..).map(|(round, number): (_, usize)| {
            let it = &round.counts;
            let counts = [it.acknowledged_writes, it.lost_writes, it.reads, it.stale_reads];
            let counts = counts.map(|count| count.to_string());
            row(number.to_string(), round.new_master.to_string(), round.times, counts)
        });
        let summaries = [("median", self.median), ("worst", self.worst)]
            .into_iter()
            .filter(|_| self.rounds.len() > 1)
            .map(|(label, times)| row(label.to_owned(), String::new(), times, Default::default()));
        let header = [
            "ROUND",
            "NEW MASTER",
            "DETECTED",
            "PROMOTED",
            "OUTAGE",
            "WRITES",
            "LOST",
            "READS",
            "STALE",
        ];
        let verdict = match (self.passed, self.totals.is_clean()) {
            (true, _) => "ok",
            (false, true) => "unfinished",
            (false, false) => "FAILED",
        };
        let Counts { acknowledged_writes, lost_writes, reads, stale_reads } = self.totals;
        format!(
            "{}\n\n{verdict}: {lost_writes} of {acknowledged_writes} acknowledged writes lost, \
             {stale_reads} of {reads} reads stale",
            table(header, rounds.chain(summaries))
        )
    }
}

impl Counts {
    fn is_clean(&self) -> bool {
        self.lost_writes == 0 && self.stale_reads == 0
    }
}

impl Times {
    pub(super) fn new(times: [Duration; 3]) -> Times {
        let [detection_ms, promotion_ms, outage_ms] = times.map(|it| it.as_micros() as f64 / 1e3);
        Times { detection_ms, promotion_ms, outage_ms }
    }

    fn summarize(rounds: &[Times], pick: fn(&[f64]) -> f64) -> Times {
        let column = |time: fn(&Times) -> f64| {
            let mut times = Vec::from_iter(rounds.iter().map(time));
            times.sort_by(f64::total_cmp);
            pick(&times)
        };
        Times {
            detection_ms: column(|it| it.detection_ms),
            promotion_ms: column(|it| it.promotion_ms),
            outage_ms: column(|it| it.outage_ms),
        }
    }
}

fn median(sorted: &[f64]) -> f64 {
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_time_has_its_own_median() {
        let times = |millis: [u64; 3]| Times::new(millis.map(Duration::from_millis));
        let rounds = [[1, 20, 900], [3, 10, 100], [2, 30, 200], [8, 40, 300]].map(times);
        assert_eq!(Times::summarize(&rounds[..3], median), times([2, 20, 200]));
        assert_eq!(Times::summarize(&rounds[1..3], median).outage_ms, 150.0);
    }
}
