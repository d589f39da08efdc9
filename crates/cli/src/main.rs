//! The `skerry` binary: starts each role, and is the operator's tool.

mod bench;
mod connection;
mod credentials;
mod data;
mod drill;
mod failover;
mod flags;
mod health;
mod hotkeys;
mod info;
mod init;
mod lifeline;
mod link;
mod migrate;
mod nodes;
mod operator;
mod progress;
#[cfg(test)]
mod reference;
mod sentinels;
mod slot_map;
mod status;
mod up;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{self, ExitCode};
use std::{env, panic};

use anyhow::Result;
use clap::{CommandFactory, Parser};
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
    #[command(after_help = flags::role_help("Examples:\n  \
        skerry node --port 6379 --dir data\n  \
        skerry node redis.conf --maxmemory 4gb\n  \
        skerry node --cluster-enabled yes --sentinels s1:26379,s2:26379,s3:26379"))]
    Node(RoleArgs<NodeSettings>),
    /// Run a sentinel, which holds the topology and promotes replicas
    #[command(after_help = flags::role_help("Examples:\n  \
        skerry sentinel --port 26379 --sentinels s1:26379,s2:26379,s3:26379\n  \
        skerry sentinel sentinel.toml"))]
    Sentinel(RoleArgs<SentinelSettings>),
    /// Run a proxy, for clients that know nothing of clusters
    #[command(after_help = flags::role_help("Examples:\n  \
        skerry proxy --port 6379 --cluster s1:26379"))]
    Proxy(RoleArgs<ProxySettings>),
    /// Make a file with a new cluster secret, which only its owner can read
    #[command(after_help = "A file that exists is left as it is.\n\nExamples:\n  \
        skerry secret /etc/skerry/cluster-secret")]
    Secret { file: PathBuf },
    /// Form a new cluster's shards from the nodes that have registered
    Init(init::InitArgs),
    /// Show a cluster's shards, nodes and sentinels
    Status(status::StatusArgs),
    /// Succeed only if every slot is served and every replica is in sync
    Check(status::CheckArgs),
    /// Find the busiest and the largest keys and slots
    Hotkeys(hotkeys::HotkeysArgs),
    /// Move slots to another shard, with no pause that clients would notice
    Migrate(migrate::MigrateArgs),
    /// Even out the shards, moving as little as possible
    Rebalance(migrate::RebalanceArgs),
    /// Save the whole cluster's data as RDB files, with a manifest
    Backup(data::backup::BackupArgs),
    /// Load a backup, or RDB files from Redis or Valkey
    Restore(data::restore::RestoreArgs),
    /// Copy a live Redis, Valkey or Redis Cluster, and follow it until the cutover
    Import(data::import::ImportArgs),
    /// Make a replica the master of its shard, with no loss
    Failover(failover::FailoverArgs),
    /// Break a master under a checked load, and report the outage and any loss
    Drill(drill::DrillArgs),
    /// Make running nodes a new shard, or replicas in one
    AddNode(nodes::AddArgs),
    /// Take a node or a whole shard out of the cluster, after draining it
    RemoveNode(nodes::RemoveArgs),
    /// Give a running sentinel a vote in the cluster's sentinel group
    #[command(after_help = "Examples:\n  \
        skerry add-sentinel s4:26379 --cluster s1:26379")]
    AddSentinel(sentinels::SentinelArgs),
    /// Take a sentinel out of the group, whether it is running or not
    #[command(after_help = "Examples:\n  \
        skerry remove-sentinel s2:26379 --cluster s1:26379")]
    RemoveSentinel(sentinels::SentinelArgs),
    /// Measure a Redis-compatible server or cluster under load
    #[command(after_help = "Examples:\n  \
        skerry bench\n  \
        skerry bench --cluster 10.0.0.1:6379 --connections 200\n  \
        skerry bench --command 'HSET {key} {member} {value}'")]
    Bench(Box<bench::BenchArgs>),
    /// Print a script that completes skerry's commands and flags in a shell
    #[command(after_help = "Examples:\n  \
        skerry completions bash > ~/.local/share/bash-completion/completions/skerry\n  \
        skerry completions zsh > ~/.zfunc/_skerry\n  \
        skerry completions fish > ~/.config/fish/completions/skerry.fish")]
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    abort_on_panic();
    raise_open_file_limit();
    run(Cli::parse_from(flags::shield_addresses(env::args_os()))).unwrap_or_else(|error| {
        skerry_net::process::report_fatal(&error);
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
        Command::Secret { file } => credentials::make_secret(&file)?,
        Command::Init(args) => block_on(init::run(args))??,
        Command::Status(args) => block_on(status::show(args))??,
        Command::Check(args) => return block_on(status::check(args))?,
        Command::Hotkeys(args) => block_on(hotkeys::run(args))??,
        Command::Migrate(args) => block_on(migrate::migrate(args))??,
        Command::Rebalance(args) => block_on(migrate::rebalance(args))??,
        Command::Backup(args) => block_on(data::backup::run(args))??,
        Command::Restore(args) => block_on(data::restore::run(args))??,
        Command::Import(args) => block_on(data::import::run(args))??,
        Command::Failover(args) => block_on(failover::run(args))??,
        Command::Drill(args) => return block_on(drill::run(args))?,
        Command::AddNode(args) => block_on(nodes::add(args))??,
        Command::RemoveNode(args) => block_on(nodes::remove(args))??,
        Command::AddSentinel(args) => block_on(sentinels::add(args))??,
        Command::RemoveSentinel(args) => block_on(sentinels::remove(args))??,
        Command::Bench(args) => bench::run(*args)?,
        Command::Completions { shell } => print_completions(shell)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn print_completions(shell: clap_complete::Shell) -> io::Result<()> {
    // The generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "skerry", &mut script);
    io::stdout().write_all(&script)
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
