//! The recent past of the cluster's throughput, latency and memory.
//!
//! Each sentinel asks every node for its vitals once a second. The history is in memory, so a
//! restarted sentinel begins a new one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::Serialize;
use skerry_net::cluster::transport::Link;
use skerry_net::cluster::{Vitals, unix_ms_now};
use skerry_net::metrics::Latencies;
use skerry_net::process::beat;
use skerry_protocol::{Member, Topology};
use tokio::time::timeout;

use crate::sentinel::Sentinel;

const PERIOD: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_millis(800);
/// A quarter of an hour.
const CAPACITY: usize = 900;

#[derive(Default)]
pub(super) struct Trends {
    /// Of the nodes that answered last time.
    pub(super) readings: BTreeMap<Member, Reading>,
    /// Those that were asked, and did not.
    pub(super) silent: BTreeSet<Member>,
    samples: VecDeque<Sample>,
}

pub(super) struct Reading {
    pub(super) vitals: Vitals,
    /// Commands a second. It takes two readings.
    pub(super) rate: Option<u64>,
}

/// One second of the masters' work.
#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Sample {
    unix_ms: u64,
    /// In microseconds, if any batch was timed.
    p50: Option<u64>,
    p99: Option<u64>,
    /// Those whose masters answered.
    shards: BTreeMap<String, Load>,
}

#[derive(Debug, PartialEq, Serialize)]
struct Load {
    rate: Option<u64>,
    memory: u64,
}

pub(super) async fn keep(sentinel: Arc<Sentinel>, trends: Arc<Mutex<Trends>>) {
    let mut links = BTreeMap::<Member, Link>::new();
    loop {
        beat(PERIOD).await;
        let Some(topology) = sentinel.topology() else { continue };
        links.retain(|&member, _| topology.is_up(member));
        for (&node, entry) in topology.nodes.iter().filter(|(_, entry)| !entry.down) {
            let member = Member { node, incarnation: entry.incarnation };
            if !links.contains_key(&member) {
                let link = Link::new(&entry.address, sentinel.affiliation.clone());
                links.extend(link.map(|link| (member, link)));
            }
        }
        let unix_ms = unix_ms_now();
        let answers = join_all(links.iter().map(|(&member, link)| async move {
            Some((member, timeout(ANSWER_TIMEOUT, Vitals::ask(link)).await.ok()?.ok()?))
        }));
        let answers = answers.await.into_iter().flatten();
        let trends = &mut *trends.lock();
        trends.record(unix_ms, &topology, answers);
        trends.silent =
            links.keys().filter(|it| !trends.readings.contains_key(it)).copied().collect();
    }
}

impl Trends {
    pub(super) fn after(&self, unix_ms: u64) -> impl Iterator<Item = &Sample> {
        self.samples.range(self.samples.partition_point(|sample| sample.unix_ms <= unix_ms)..)
    }

    fn record(
        &mut self,
        unix_ms: u64,
        topology: &Topology,
        answers: impl IntoIterator<Item = (Member, Vitals)>,
    ) {
        let earlier = std::mem::take(&mut self.readings);
        for (member, vitals) in answers {
            let rate = earlier.get(&member).map(|earlier| rate(&earlier.vitals, &vitals));
            self.readings.insert(member, Reading { vitals, rate });
        }
        let (mut latencies, mut shards) = (Latencies::default(), BTreeMap::new());
        for shard in &topology.shards {
            let Some(Reading { vitals, rate }) = self.readings.get(&shard.master) else { continue };
            if let Some(earlier) = earlier.get(&shard.master) {
                latencies.add_between(&earlier.vitals.latencies, &vitals.latencies);
            }
            shards.insert(shard.name.clone(), Load { rate: *rate, memory: vitals.memory });
        }
        let [p50, p99] = [0.5, 0.99].map(|it| Some(latencies.quantile(it)?.as_micros() as u64));
        // The samples stay in order even if the clock is set back.
        self.samples.retain(|sample| sample.unix_ms < unix_ms);
        self.samples.push_back(Sample { unix_ms, p50, p99, shards });
        self.samples.drain(..self.samples.len().saturating_sub(CAPACITY));
    }
}

/// `CONFIG RESETSTAT` lowers the count, and that second then shows as idle.
fn rate(earlier: &Vitals, later: &Vitals) -> u64 {
    let seconds = later.counted_at.saturating_sub(earlier.counted_at).as_secs_f64();
    let commands = later.commands.saturating_sub(earlier.commands);
    if seconds > 0.0 { (commands as f64 / seconds).round() as u64 } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::fixtures::{A, B, cluster};

    fn vitals(seconds: u64, commands: u64) -> Vitals {
        Vitals { counted_at: Duration::from_secs(seconds), commands, ..Vitals::default() }
    }

    #[test]
    fn a_rate_is_the_masters_and_is_never_made_up() {
        let (topology, mut trends) = (cluster(&[A, B]), Trends::default());
        let masters =
            [Some((1, 10)), Some((3, 50)), Some((3, 50)), Some((4, 0)), None, Some((6, 9))];
        for (time, master) in (1..).zip(masters) {
            let master = master.map(|(seconds, commands)| (A, vitals(seconds, commands)));
            trends.record(time, &topology, master.into_iter().chain([(B, vitals(time, time))]));
        }
        let rates = trends.after(0).map(|sample| sample.shards.get("shard-1")?.rate);
        assert_eq!(Vec::from_iter(rates), [None, Some(20), Some(0), Some(0), None, None]);
    }

    #[test]
    fn the_history_is_bounded_and_in_order() {
        let (topology, mut trends) = (cluster(&[A]), Trends::default());
        (1..=1000).for_each(|time| trends.record(time, &topology, []));
        assert_eq!(trends.after(0).count(), CAPACITY);
        trends.record(998, &topology, []);
        assert_eq!(Vec::from_iter(trends.after(996).map(|sample| sample.unix_ms)), [997, 998]);
    }
}
