//! The command line of `skerry bench`.

use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser, RangedU64ValueParser};
use skerry_protocol::Address;

use super::presets::PRESETS;
use super::template::Template;
use crate::credentials::{LoginArgs, TlsArgs};

#[derive(clap::Args)]
pub(crate) struct BenchArgs {
    /// What to run
    #[arg(default_value = "mixed", value_parser = presets(), conflicts_with = "commands")]
    pub(super) workload: String,

    /// A server, a proxy, or any node of a cluster
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7100")]
    pub(super) cluster: Address,

    /// Run this in place of a preset, such as 'HSET {key} {member} {value}'. Repeat it for a mix
    ///
    /// {key} is one of the keys and {member} one of that key's members, {value} has --value-size
    /// bytes, and {number} is below a million. In a cluster the keys of a request share a slot.
    /// {tag} is a hash tag that is the same throughout a request, as in 'MGET {tag}:a {tag}:b'.
    #[arg(long = "command", value_name = "TEMPLATE")]
    pub(super) commands: Vec<Template>,

    /// Send every --command in order, between MULTI and EXEC, and count that as one request
    #[arg(long, requires = "commands")]
    pub(super) multi: bool,

    /// Before the --command, run this for every key, or for every member if it has a {member}
    #[arg(long, value_name = "TEMPLATE", requires = "commands")]
    pub(super) preload: Vec<Template>,

    /// Skip the preload, because an earlier run left the keys in place
    #[arg(long)]
    pub(super) no_preload: bool,

    /// Connections in all, divided evenly among the masters
    #[arg(short, long, default_value_t = 48, value_parser = count(1, 100_000))]
    pub(super) connections: usize,

    /// Requests that a connection sends at a time
    #[arg(short = 'P', long, default_value_t = 1, value_parser = count(1, 100_000))]
    pub(super) pipeline: usize,

    /// Threads that generate the load
    #[arg(long, default_value_t = 1, value_parser = count(1, 1024))]
    pub(super) threads: usize,

    /// How long to measure
    #[arg(short, long, value_name = "SECONDS", default_value = "5", value_parser = some_seconds)]
    pub(super) duration: Duration,

    /// How long to run before measuring
    #[arg(long, value_name = "SECONDS", default_value = "0.2", value_parser = seconds)]
    pub(super) warmup: Duration,

    /// How long a server may stay silent before the run fails
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = some_seconds)]
    pub(super) timeout: Duration,

    /// Distinct keys [default: the preset's, or 1000000]
    #[arg(long, value_parser = count(1, 100_000_000))]
    pub(super) keys: Option<usize>,

    /// Distinct members of each key [default: the preset's, or 1]
    #[arg(long, value_parser = count(1, 100_000_000))]
    pub(super) members: Option<usize>,

    /// What every key starts with. The presets touch no other keys
    #[arg(long, default_value = "bench:")]
    pub(super) prefix: String,

    /// The length of a key, its prefix included
    #[arg(long, value_name = "BYTES", default_value_t = 16, value_parser = count(1, 4096))]
    pub(super) key_size: usize,

    /// The length of a value
    #[arg(long, value_name = "BYTES", default_value_t = 32, value_parser = count(0, 64 << 20))]
    pub(super) value_size: usize,

    /// Decides the order of the requests
    #[arg(long, default_value_t = 0)]
    pub(super) seed: u64,

    /// Speak RESP3
    #[arg(long)]
    pub(super) resp3: bool,

    /// Never sleep. On one machine, the server otherwise pays for waking the generator
    #[arg(long)]
    pub(super) spin: bool,

    /// Take CPU time from this local process and not from INFO (Linux). May be repeated
    #[arg(long = "pid", value_name = "PID")]
    pub(super) pids: Vec<u32>,

    /// Print the report as JSON
    #[arg(long)]
    pub(super) json: bool,

    #[command(flatten)]
    pub(super) login: LoginArgs,
    #[command(flatten)]
    pub(super) tls: TlsArgs,
}

fn presets() -> PossibleValuesParser {
    PRESETS.iter().map(|preset| PossibleValue::new(preset.name).help(preset.about)).into()
}

fn count(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=most)
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=1e6).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected seconds, from 0 to 1000000")
}

fn some_seconds(text: &str) -> Result<Duration, &'static str> {
    Some(seconds(text)?).filter(|time| !time.is_zero()).ok_or("expected more than 0 seconds")
}
