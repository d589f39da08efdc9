//! The outcome of a run, as text and as JSON.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::BenchArgs;
use super::cpu::CpuTime;
use super::tally::{ErrorKind, Tally};
use super::target::Target;
use super::workload::Workload;

#[derive(Serialize)]
pub(super) struct Report {
    workload: &'static str,
    masters: usize,
    replicas: usize,
    connections: usize,
    pipeline: usize,
    keys: usize,
    seconds: f64,
    /// Requests that succeeded.
    operations: u64,
    operations_per_second: f64,
    misses: u64,
    errors: u64,
    error_kinds: Vec<ErrorKind>,
    latency_us: Latency,
    server_cpu: Option<ServerCpu>,
    generator_cpu_seconds: f64,
}

#[derive(Serialize)]
struct Latency {
    p50: f64,
    p90: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

#[derive(Serialize)]
struct ServerCpu {
    processes: usize,
    seconds: f64,
    operations_per_second: f64,
}

impl Report {
    pub(super) fn new(
        args: &BenchArgs,
        workload: &Workload,
        target: &Target,
        tally: &Tally,
        elapsed: Duration,
        cpu: &CpuTime,
    ) -> Report {
        let operations = tally.operations();
        let [p50, p90, p99, p999, max] = [0.5, 0.9, 0.99, 0.999, 1.0]
            .map(|quantile| tally.latency.value_at_quantile(quantile) as f64 / 1e3);
        let server_cpu = cpu.servers.as_ref().and_then(|servers| {
            let seconds: f64 = servers.iter().map(Duration::as_secs_f64).sum();
            (seconds > 0.0).then(|| ServerCpu {
                processes: servers.len(),
                seconds,
                operations_per_second: operations as f64 / seconds,
            })
        });
        Report {
            workload: workload.name,
            masters: target.masters.len(),
            replicas: target.masters.iter().map(|master| master.replicas.len()).sum(),
            connections: args.connections,
            pipeline: args.pipeline,
            keys: workload.keys,
            seconds: elapsed.as_secs_f64(),
            operations,
            operations_per_second: operations as f64 / elapsed.as_secs_f64(),
            misses: tally.misses,
            errors: tally.errors,
            error_kinds: tally.error_kinds.values().cloned().collect(),
            latency_us: Latency { p50, p90, p99, p999, max },
            server_cpu,
            generator_cpu_seconds: cpu.generator.as_secs_f64(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { workload, masters, replicas, connections, pipeline, keys, .. } = self;
        let Report { seconds, operations, misses, errors, .. } = self;
        let Latency { p50, p90, p99, p999, max } = self.latency_us;
        let cores = |cpu_seconds: f64| format!("{:.2} cores busy", cpu_seconds / seconds);

        writeln!(
            f,
            "workload    {workload}: keys {keys}, connections {connections}, pipeline {pipeline}"
        )?;
        writeln!(f, "servers     masters {masters}, replicas {replicas}")?;
        let throughput = Rate(self.operations_per_second);
        writeln!(
            f,
            "throughput  {throughput} operations a second ({operations} in {seconds:.2} s)"
        )?;
        writeln!(
            f,
            "latency µs  p50 {p50:.0}, p90 {p90:.0}, p99 {p99:.0}, p99.9 {p999:.0}, max {max:.0}"
        )?;
        match &self.server_cpu {
            Some(cpu) => {
                let (rate, busy) = (Rate(cpu.operations_per_second), cores(cpu.seconds));
                writeln!(f, "server CPU  {rate} operations a CPU-second ({busy})")?;
            }
            None => writeln!(f, "server CPU  not reported: name the server's process with --pid")?,
        }
        writeln!(f, "generator   {}", cores(self.generator_cpu_seconds))?;
        writeln!(f, "misses      {misses}")?;
        write!(f, "errors      {errors}")?;
        for ErrorKind { count, example } in &self.error_kinds {
            write!(f, "\n            {count} like: {example}")?;
        }
        Ok(())
    }
}

struct Rate(f64);

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            rate @ 1e6.. => write!(f, "{:.2} M", rate / 1e6),
            rate @ 1e3.. => write!(f, "{:.1} k", rate / 1e3),
            rate => write!(f, "{rate:.0}"),
        }
    }
}
