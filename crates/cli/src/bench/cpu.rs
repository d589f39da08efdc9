//! The CPU time that the servers, and the generator itself, spend on a run.
//!
//! A server's time includes that of its finished children, since Redis writes its files in a fork.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::param::clock_ticks_per_second;
use rustix::time::{ClockId, clock_gettime};
use skerry_protocol::Address;

use super::target::Target;

pub(super) struct Meter<'a> {
    target: &'a Target,
    sources: Vec<Source>,
}

enum Source {
    Info(Address),
    Process(u32),
}

pub(super) struct CpuTime {
    /// One for each server process. `None` if any of them does not tell.
    pub(super) servers: Option<Vec<Duration>>,
    pub(super) generator: Duration,
}

impl Meter<'_> {
    /// Measures the processes `pids`, or without any, every server of `target`.
    pub(super) fn new<'a>(target: &'a Target, pids: &[u32]) -> Result<Meter<'a>> {
        let sources = match pids {
            [] => target.servers().cloned().map(Source::Info).collect(),
            pids => pids.iter().copied().map(Source::Process).collect(),
        };
        let meter = Meter { target, sources };
        // A wrong process id should fail now, and not after the preload.
        meter.read()?;
        Ok(meter)
    }

    pub(super) fn read(&self) -> Result<CpuTime> {
        let servers = self.sources.iter().map(|source| match source {
            Source::Info(server) => self.reported_time(server),
            Source::Process(pid) => process_time(*pid).map(Some),
        });
        let generator = clock_gettime(ClockId::ProcessCPUTime).try_into()?;
        Ok(CpuTime { servers: servers.collect::<Result<_>>()?, generator })
    }

    fn reported_time(&self, server: &Address) -> Result<Option<Duration>> {
        let info = self.target.open(server)?.info("cpu")?;
        let time = |field: &str| Duration::try_from_secs_f64(info.get(field)?.parse().ok()?).ok();
        let both = |suffix: &str| {
            let [system, user] = ["sys", "user"].map(|kind| format!("used_cpu_{kind}{suffix}"));
            time(&system)?.checked_add(time(&user)?)
        };
        Ok(both("").and_then(|own| own.checked_add(both("_children").unwrap_or_default())))
    }
}

impl CpuTime {
    pub(super) fn since(self, before: &CpuTime) -> Result<CpuTime> {
        let servers = self.servers.zip(before.servers.as_ref()).map(|(now, before)| {
            let spent = now.iter().zip(before).map(|(now, before)| now.checked_sub(*before));
            spent.collect::<Option<_>>().context("a server restarted during the run")
        });
        Ok(CpuTime { servers: servers.transpose()?, generator: self.generator - before.generator })
    }
}

fn process_time(pid: u32) -> Result<Duration> {
    let path = format!("/proc/{pid}/stat");
    let failure = || format!("cannot read the CPU time of process {pid} from {path}");
    let ticks = ticks(&fs::read_to_string(&path).with_context(failure)?).with_context(failure)?;
    Ok(Duration::from_secs_f64(ticks as f64 / clock_ticks_per_second() as f64))
}

/// Sums fields 14 to 17. Field 2 is the program's name, in parentheses, and may hold anything.
fn ticks(stat: &str) -> Option<u64> {
    let (_, from_field_3) = stat.rsplit_once(") ")?;
    from_field_3.split(' ').skip(11).take(4).map(|field| field.parse::<u64>().ok()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_spaces_and_parentheses_does_not_shift_the_fields() {
        let stat = "7 (a) b) S 1 7 7 0 -1 4194304 90 0 0 0 1000 200 30 4 20 0 1 0 5";
        assert_eq!(ticks(stat), Some(1234));
    }
}
