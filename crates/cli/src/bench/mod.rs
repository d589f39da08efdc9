//! `skerry bench`: a load generator for any server or cluster that speaks RESP.
//!
//! It has to cost less than the server that it measures. So every request is rendered before the
//! clock starts ([`ring`]), and the timed loop only writes slices and finds where replies end
//! ([`load`]). The load is a closed loop: a connection sends its next pipeline when the last is
//! answered, so latencies are those of a saturated server, and not those at a given request rate.

mod args;
mod connection;
mod cpu;
mod keyspace;
mod load;
mod presets;
mod report;
mod ring;
mod session;
mod tally;
mod target;
mod template;
mod workload;

use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Context, Result};
use skerry_net::trust::Dialer;

pub(crate) use args::BenchArgs;
use cpu::Meter;
use keyspace::Keyspace;
use load::{Load, Until};
use report::Report;
use ring::Renderer;
use target::Target;
use workload::Workload;

use crate::connection::Pass;

/// Long enough to hide round trips, whatever pipeline is measured afterwards.
const PRELOAD_PIPELINE: usize = 64;

pub(crate) fn run(args: BenchArgs) -> Result<()> {
    let workload = Workload::from_args(&args)?;
    let dialer = Dialer { secret: None, tls: args.tls.load()? };
    let pass = Pass { dialer, login: args.login.words()? };
    let target = Target::discover(&args.cluster, pass, args.timeout)?;
    let meter = Meter::new(&target, &args.pids)?;
    let keyspace = Keyspace::new(&args, &workload, &target)?;
    let mut renderer = Renderer::new(&keyspace, &workload, args.value_size, args.seed);
    let rings = renderer.mix(&workload.commands, args.pipeline)?;
    let mut load = Load::connect(&target, &args)?;

    for step in &workload.preload {
        let rings = renderer.sweep(step, PRELOAD_PIPELINE)?;
        load.run(&rings, Until::AllSent)?.check().context("the preload failed")?;
    }
    // Errors in the warm-up are left for the timed run to meet again and report.
    load.run(&rings, Until::Time(Instant::now() + args.warmup))?;

    target.wait_for_replicas()?;
    let before = meter.read()?;
    let start = Instant::now();
    let tally = load.run(&rings, Until::Time(start + args.duration))?;
    let elapsed = start.elapsed();
    target.wait_for_replicas()?;
    let cpu = meter.read()?.since(&before)?;

    let report = Report::new(&args, &workload, &target, &tally, elapsed, &cpu);
    let text = if args.json { serde_json::to_string_pretty(&report)? } else { report.to_string() };
    writeln!(io::stdout(), "{text}")?;
    tally.check()
}
