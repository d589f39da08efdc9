//! The `skerry` binary: starts each role, and is the operator's tool.

mod bench;
mod connection;
mod drill;
mod failover;
mod flags;
mod health;
mod init;
mod lifeline;
mod operator;
#[cfg(test)]
mod reference;
mod sentinels;
mod status;
mod up;

use std::process::{self, ExitCode};
use std::{env, io, panic};

use anyhow::Result;
use clap::Parser;
use flags::RoleArgs;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use skerry_node::NodeSettings;
use skerry_proxy::ProxySettings;
use skerry_sentinel::SentinelSettings;

/// A sharded, replicated datastore that Redis clients use unchanged
#[derive(Parser)]
#[command(name = "skerry", version, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Stop when standard input closes
    #[arg(long = lifeline::FLAG, global = true, hide = true)]
    lifeline: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run a whole cluster on this machine, in the foreground
    Up(up::UpArgs),
    /// Run a node, which holds data: on its own, or as a member of a cluster
    Node(RoleArgs<NodeSettings>),
    /// Run a sentinel, which holds the topology and promotes replicas
    Sentinel(RoleArgs<SentinelSettings>),
    /// Run a proxy, for clients that know nothing of clusters
    Proxy(RoleArgs<ProxySettings>),
    /// Form a new cluster's shards from the nodes that have registered
    Init(init::InitArgs),
    /// Show a cluster's shards, nodes and sentinels
    Status(operator::OperatorArgs),
    /// Succeed only if every slot is served and every replica is in sync
    Check(status::CheckArgs),
    /// Make a replica the master of its shard, with no loss
    Failover(failover::FailoverArgs),
    /// Break a master under a checked load, and report the outage and any loss
    Drill(drill::DrillArgs),
    /// Give a running sentinel a vote in the cluster's sentinel group
    AddSentinel(sentinels::SentinelArgs),
    /// Take a sentinel out of the group, whether it is running or not
    RemoveSentinel(sentinels::SentinelArgs),
    /// Measure a Redis-compatible server or cluster under load
    Bench(Box<bench::BenchArgs>),
}

fn main() -> ExitCode {
    abort_on_panic();
    raise_open_file_limit();
    run(Cli::parse_from(flags::shield_addresses(env::args_os()))).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(cli: Cli) -> Result<ExitCode> {
    if cli.lifeline {
        lifeline::hold()?;
    }
    match cli.command {
        Command::Up(args) => block_on(up::run(args))??,
        Command::Node(args) => run_node(args.load()?)?,
        Command::Sentinel(args) => skerry_sentinel::run(args.load()?)?,
        Command::Proxy(args) => skerry_proxy::run(args.load()?)?,
        Command::Init(args) => block_on(init::run(args))??,
        Command::Status(args) => block_on(status::show(args))??,
        Command::Check(args) => return block_on(status::check(args))?,
        Command::Failover(args) => block_on(failover::run(args))??,
        Command::Drill(args) => return block_on(drill::run(args))?,
        Command::AddSentinel(args) => block_on(sentinels::add(args))??,
        Command::RemoveSentinel(args) => block_on(sentinels::remove(args))??,
        Command::Bench(args) => bench::run(*args)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Whoever reads the log file must find there why the node ended.
fn run_node(settings: NodeSettings) -> Result<()> {
    let has_log_file = settings.logfile.is_some();
    skerry_node::run(settings).inspect_err(|error| {
        if has_log_file {
            tracing::error!("{error:#}");
        }
    })
}

fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work))
}

/// A panic is a broken invariant. If only its thread died, the rest would serve on without it.
fn abort_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));
}

/// Each connection takes a descriptor, and the usual soft limit is 1,024.
fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // Where this is refused, the old limit still serves a smaller crowd.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
