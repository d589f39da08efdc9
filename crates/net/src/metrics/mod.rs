//! Metrics for Prometheus.
//!
//! Nothing is registered or kept for them. Each role counts what it counts anyway, and copies the
//! figures into a [`Metrics`] when it is scraped, so that scraping costs the data path nothing.

mod latency;
mod traffic;

use std::fmt::{self, Display};
use std::time::{Duration, Instant};

pub use latency::{Latencies, LatencyMeter};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeMetric, MetricEncoder, NoLabelSet, prometheus_text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;
use skerry_protocol::handshake::SKERRY_VERSION;
pub use traffic::Traffic;

use crate::process;

/// The figures of one scrape.
#[derive(Clone, Debug, Default)]
pub struct Metrics(Vec<Family>);

/// One metric, with a value for each set of labels.
#[derive(Clone, Debug)]
pub struct Family {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    series: Vec<(Labels, f64)>,
    latencies: Option<Box<Latencies>>,
}

type Labels = Vec<(&'static str, String)>;

/// What a metric can measure. A time is given in seconds, and a truth as 0 or 1.
pub trait Figure {
    fn as_f64(&self) -> f64;
}

impl Metrics {
    /// Adds a figure that only rises. `_total` is put after its name.
    pub fn counter(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.add(name, help, MetricType::Counter)
    }

    pub fn gauge(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.add(name, help, MetricType::Gauge)
    }

    pub fn histogram(&mut self, name: &'static str, help: &'static str, latencies: Latencies) {
        self.add(name, help, MetricType::Histogram).latencies = Some(Box::new(latencies));
    }

    pub fn append(&mut self, mut others: Metrics) {
        self.0.append(&mut others.0);
    }

    /// What every role reports.
    pub(crate) fn of_process(role: &str, started: Instant, is_ready: bool) -> Metrics {
        let mut metrics = Metrics::default();
        metrics
            .gauge("skerry_info", "The role and version of the process")
            .with([("role", &role), ("version", &SKERRY_VERSION)], 1_u64);
        metrics.gauge("skerry_ready", "Whether /readyz succeeds").is(is_ready);
        metrics.gauge("skerry_uptime_seconds", "Time since the start").is(started.elapsed());
        let [system, user] = process::cpu_times();
        metrics.counter("process_cpu_seconds", "Processor time used").is(system + user);
        if let Some(bytes) = process::resident_bytes() {
            metrics.gauge("process_resident_memory_bytes", "Memory that is resident").is(bytes);
        }
        metrics
    }

    /// In Prometheus's text format, version 0.0.4.
    pub(crate) fn into_text(self) -> String {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }

    fn add(&mut self, name: &'static str, help: &'static str, kind: MetricType) -> &mut Family {
        self.0.push_mut(Family { name, help, kind, series: Vec::new(), latencies: None })
    }
}

impl Family {
    pub fn is(&mut self, figure: impl Figure) {
        self.with([], figure);
    }

    pub fn with<const N: usize>(
        &mut self,
        labels: [(&'static str, &dyn Display); N],
        figure: impl Figure,
    ) -> &mut Family {
        let labels = labels.map(|(name, value)| (name, value.to_string()));
        self.series.push((labels.into(), figure.as_f64()));
        self
    }

    /// Gives it a figure for each value of one label.
    pub fn by(
        &mut self,
        label: &'static str,
        figures: impl IntoIterator<Item = (impl Display, impl Figure)>,
    ) {
        for (value, figure) in figures {
            self.with([(label, &value)], figure);
        }
    }

    fn encode_figure(&self, figure: f64, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        match self.kind {
            MetricType::Counter => ConstCounter::new(figure).encode(encoder),
            _ => encoder.encode_gauge(&figure),
        }
    }
}

impl Collector for Metrics {
    fn encode(&self, mut output: DescriptorEncoder<'_>) -> fmt::Result {
        for family in &self.0 {
            let Family { name, help, kind, series, latencies } = family;
            if let Some(latencies) = latencies {
                let (sum, buckets) = (latencies.sum.as_secs_f64(), latencies.buckets());
                let mut encoder = output.encode_descriptor(name, help, None, *kind)?;
                encoder.encode_histogram::<NoLabelSet>(sum, latencies.count(), &buckets, None)?;
            } else if let [(labels, figure)] = &series[..]
                && labels.is_empty()
            {
                family
                    .encode_figure(*figure, output.encode_descriptor(name, help, None, *kind)?)?;
            } else {
                let mut encoder = output.encode_descriptor(name, help, None, *kind)?;
                for (labels, figure) in series {
                    family.encode_figure(*figure, encoder.encode_family(labels)?)?;
                }
            }
        }
        Ok(())
    }
}

impl Figure for u64 {
    fn as_f64(&self) -> f64 {
        *self as f64
    }
}

impl Figure for usize {
    fn as_f64(&self) -> f64 {
        *self as f64
    }
}

impl Figure for bool {
    fn as_f64(&self) -> f64 {
        f64::from(*self)
    }
}

impl Figure for Duration {
    fn as_f64(&self) -> f64 {
        self.as_secs_f64()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_stays_a_label_whatever_it_holds() {
        let mut metrics = Metrics::default();
        metrics.counter("errors", "Errors").by("code", [("a\"} 1\nforged{b=\"\\", 2_u64)]);
        metrics.gauge("up", "Up").is(true);
        let text = metrics.into_text();
        let samples = Vec::from_iter(text.lines().filter(|line| !line.starts_with('#')));
        assert_eq!(samples, [r#"errors_total{code="a\"} 1\nforged{b=\"\\"} 2.0"#, "up 1.0"]);
    }
}
