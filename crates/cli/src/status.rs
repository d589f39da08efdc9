//! `skerry status` and `skerry check`: a cluster's [`Health`], for people and for programs.

use std::process::ExitCode;

use anyhow::Result;
use comfy_table::{Table, presets};

use crate::health::{Health, State, Verdict};
use crate::operator::OperatorArgs;

#[derive(clap::Args)]
pub(crate) struct CheckArgs {
    /// Judge only the member at --cluster: a node serves or is in sync, a sentinel has a leader, a
    /// proxy reaches every shard
    #[arg(long)]
    member: bool,
    #[command(flatten)]
    operator: OperatorArgs,
}

/// How many events the text shows. JSON has all that the sentinels keep.
const RECENT_EVENTS: usize = 10;

async fn examine(args: &OperatorArgs) -> Result<Health> {
    Ok(Health::examine(&args.connect().await?.1).await)
}

pub(crate) async fn show(args: OperatorArgs) -> Result<()> {
    args.print(&examine(&args).await?, describe_health)
}

pub(crate) async fn check(CheckArgs { member, operator: args }: CheckArgs) -> Result<ExitCode> {
    let verdict = match args.connect().await {
        Ok((_, status)) if member => Verdict::of_member(&status, &args.cluster).await,
        Ok((_, status)) => Health::examine(&status).await.verdict,
        Err(error) => Verdict::new(vec![format!("{error:#}")], Vec::new()),
    };
    let describe: fn(&Verdict) -> String =
        if member && verdict.healthy { |_| "ok".to_owned() } else { describe_verdict };
    args.print(&verdict, describe)?;
    Ok(if verdict.healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub(crate) fn describe_health(health: &Health) -> String {
    let count = |count: Option<u64>| count.map_or("-".to_owned(), |count| count.to_string());
    let mut nodes = Vec::new();
    for shard in &health.shards {
        let mut title = [shard.name.clone(), shard.slots.join(","), shard.epoch.to_string()];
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
            nodes.push([name, slots, epoch, address, role, state.to_owned(), lag, keys]);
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

    let mut parts = vec![
        format!("cluster {}", health.cluster),
        table(["SHARD", "SLOTS", "EPOCH", "NODE", "ROLE", "STATE", "LAG (BYTES)", "KEYS"], nodes),
    ];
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

fn describe_verdict(verdict: &Verdict) -> String {
    let all_well = "ok: every slot is served and every replica is in sync";
    let problems = verdict.problems.iter().map(|problem| format!("problem: {problem}"));
    let warnings = verdict.warnings.iter().map(|warning| format!("warning: {warning}"));
    let lines = verdict.healthy.then(|| all_well.to_owned()).into_iter();
    Vec::from_iter(lines.chain(problems).chain(warnings)).join("\n")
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
