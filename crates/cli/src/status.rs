//! `skerry status` and `skerry check`: a cluster's [`Health`], for people and for programs.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use comfy_table::{Table, presets};
use indicatif::{HumanBytes, HumanCount};
use skerry_net::cluster::Status;
use skerry_net::process::stop_requested;
use skerry_protocol::{Migration, SlotRange, SlotSet};
use tokio::time::sleep;

use crate::health::{Health, MigrationHealth, ShardHealth, State, Verdict};
use crate::operator::OperatorArgs;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    skerry status --cluster 10.0.0.1:6379\n  \
    skerry status --watch\n  \
    skerry status --json | jq '.shards[].nodes[].memory'")]
pub(crate) struct StatusArgs {
    /// Show it anew every second, until Ctrl-C. With --json, one line each time
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    operator: OperatorArgs,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    skerry check --cluster 10.0.0.1:6379\n  \
    skerry check --data\n  \
    skerry check --member --cluster 127.0.0.1:6379    # as a container's health check")]
pub(crate) struct CheckArgs {
    /// Judge only the member at --cluster: a node serves or is in sync, a sentinel has a leader, a
    /// proxy reaches every shard
    #[arg(long)]
    member: bool,
    /// Also compare each replica's data with its master's. Clients are served meanwhile
    #[arg(long, conflicts_with = "member")]
    data: bool,
    #[command(flatten)]
    operator: OperatorArgs,
}

/// How many events and slot ranges the text shows. JSON has them all.
const RECENT_EVENTS: usize = 10;
const RANGES: usize = 3;
const BAR_WIDTH: usize = 32;
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

async fn examine(status: &Status) -> Health {
    let mut health = Health::examine(status).await;
    health.measure().await;
    health
}

pub(crate) async fn show(StatusArgs { watch, operator: args }: StatusArgs) -> Result<()> {
    let (sentinels, status) = args.connect().await?;
    if !watch {
        return args.print(&examine(&status).await, describe_health);
    }
    let frames = async {
        loop {
            // Trouble among the sentinels is just what someone who watches wants to see.
            let frame = match (sentinels.status().await, args.json) {
                (Ok(status), true) => serde_json::to_string(&examine(&status).await)?,
                (Ok(status), false) => describe_health(&examine(&status).await) + "\n",
                (Err(error), true) => serde_json::json!({ "error": error.to_string() }).to_string(),
                (Err(error), false) => format!("problem: {error}\n"),
            };
            let clear = if io::stdout().is_terminal() && !args.json { CLEAR_SCREEN } else { "" };
            writeln!(io::stdout(), "{clear}{frame}")?;
            sleep(WATCH_INTERVAL).await;
        }
    };
    tokio::select! {
        biased;
        () = stop_requested() => Ok(()),
        failure = frames => failure,
    }
}

pub(crate) async fn check(
    CheckArgs { member, data, operator: args }: CheckArgs,
) -> Result<ExitCode> {
    let mut verdict = Verdict::default();
    match args.connect().await {
        Ok((_, status)) if member => verdict = Verdict::of_member(&status, &args.cluster).await,
        Ok((_, status)) => {
            verdict = Health::examine(&status).await.verdict;
            if data {
                verdict.compare_data(&status.topology).await;
            }
        }
        Err(error) => verdict.add(
            format!("{error:#}"),
            "give --cluster the address of a running member, and see that a sentinel runs".into(),
        ),
    }
    let describe: fn(&Verdict) -> String =
        if member && verdict.healthy { |_| "ok".to_owned() } else { describe_verdict };
    args.print(&verdict, describe)?;
    Ok(if verdict.healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub(crate) fn describe_health(health: &Health) -> String {
    let count = |count: Option<u64>| count.map_or("-".to_owned(), |count| count.to_string());
    let mut nodes = Vec::new();
    for shard in &health.shards {
        let mut title = [shard.name.clone(), describe_ranges(shard), shard.epoch.to_string()];
        for node in &shard.nodes {
            let state = match node.state {
                State::Serving => "serving",
                State::InSync => "in sync",
                State::CatchingUp => "catching up",
                State::Down => "down",
            };
            let [name, slots, epoch] = std::mem::take(&mut title);
            let (address, role) = (node.address.to_string(), node.role.to_owned());
            let (lag, keys) = (count(node.lag), count(node.keys));
            let sizes = [node.memory, node.memory_limit].into_iter().flatten();
            let memory = Vec::from_iter(sizes.map(|it| HumanBytes(it).to_string())).join(" of ");
            nodes.push([name, slots, epoch, address, role, state.to_owned(), lag, keys, memory]);
        }
    }
    let sentinels = health.sentinels.iter().map(|sentinel| {
        let state = match (sentinel.reachable, sentinel.leader) {
            (true, true) => "leader",
            (true, false) => "follower",
            (false, _) => "down",
        };
        [sentinel.address.to_string(), state.to_owned()]
    });
    let bars = health.shards.iter();
    let bars = bars.map(|it| [it.name.clone(), bar(&it.owned), it.owned.len().to_string()]);

    let mut parts = vec![
        format!("cluster {}", health.cluster),
        table(
            ["SHARD", "SLOTS", "EPOCH", "NODE", "ROLE", "STATE", "LAG (BYTES)", "KEYS", "MEMORY"],
            nodes,
        ),
        table(["SHARD", "SLOTS 0 TO 16383", "COUNT"], bars),
    ];
    if !health.migrations.is_empty() {
        let migrations = health.migrations.iter().map(describe_migration);
        parts.push(table(["MIGRATION", "SLOTS", "FROM", "TO", "PROGRESS"], migrations));
    }
    if !health.spare_nodes.is_empty() {
        parts.push(table(["SPARE NODE"], health.spare_nodes.iter().map(|at| [at.to_string()])));
    }
    let recent = &health.events[health.events.len().saturating_sub(RECENT_EVENTS)..];
    let events = recent.iter().map(|event| [event.time.clone(), event.text.clone()]);
    parts.extend([
        table(["SENTINEL", "STATE"], sentinels),
        table(["TIME", "RECENT EVENT"], events),
        describe_verdict(&health.verdict),
    ]);
    parts.join("\n\n")
}

fn describe_ranges(ShardHealth { slots, .. }: &ShardHealth) -> String {
    match slots.len() {
        0 => "none".to_owned(),
        1..=RANGES => slots.join(","),
        count => format!("{} and {} more", slots[..RANGES].join(","), count - RANGES),
    }
}

/// Each character tells whether all, some or none of its slots are owned.
fn bar(owned: &SlotSet) -> String {
    let cells = SlotRange::divide(BAR_WIDTH).map(|range| {
        match range.slots().filter(|&slot| owned.contains(slot)).count() {
            0 => '.',
            count if count == range.slots().len() => '#',
            _ => '+',
        }
    });
    format!("[{}]", String::from_iter(cells))
}

fn describe_migration(MigrationHealth { migration, transfer }: &MigrationHealth) -> [String; 5] {
    let Migration { attempt, slots, from, to, state, setback, .. } = migration;
    let progress = match (transfer, setback) {
        (Some(it), _) => format!(
            "{}% of {} keys, {} sent",
            (100 * it.keys_sent).checked_div(it.keys).map_or(100, |share| share.min(100)),
            HumanCount(it.keys),
            HumanBytes(it.bytes_sent)
        ),
        (None, Some(setback)) => format!("trying again: {setback}"),
        (None, None) => state.to_string(),
    };
    [attempt.migration.to_string(), slots.len().to_string(), from.clone(), to.clone(), progress]
}

fn describe_verdict(verdict: &Verdict) -> String {
    let mut lines = Vec::new();
    if verdict.healthy {
        lines.push("ok: every slot is served and every replica is in sync".to_owned());
        lines.extend(verdict.replicas_compared.map(|count| match count {
            0 => "ok: there is no replica to compare".to_owned(),
            _ => format!("ok: every replica holds the same data as its master ({count} compared)"),
        }));
    }
    for (label, complaints) in [("problem", &verdict.problems), ("warning", &verdict.warnings)] {
        for complaint in complaints {
            lines.push(format!("{label}: {complaint}\n  to do: {}", verdict.remedies[complaint]));
        }
    }
    lines.join("\n")
}

/// Aligned columns with no borders, which suit a terminal and a pipe alike.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}
