//! `skerry migrate` and `skerry rebalance`.
//!
//! They only ask for migrations and watch them. The cluster carries them out, whether or not the
//! command lives to see it.

mod balance;
mod survey;
mod watch;

use anyhow::{Context, Result, bail, ensure};
pub(crate) use balance::{Measure, plan};
use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;
use skerry_net::cluster::{MigrationChange, Move, Sentinels, Status};
use skerry_protocol::{Migration, MigrationState, Shard, SlotSet, Topology};
pub(crate) use survey::Survey;

use crate::operator::{self, OperatorArgs};
use crate::status::table;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(after_help = "Examples:\n  \
    skerry migrate --slots 0-1819 --to shard-2\n  \
    skerry migrate status\n  \
    skerry migrate cancel 3")]
pub(crate) struct MigrateArgs {
    #[command(subcommand)]
    action: Option<Action>,
    /// The slots to move, such as 0-1819,4000, from whichever shards have them
    #[arg(long, required = true, allow_hyphen_values = true)]
    slots: Option<SlotSet>,
    /// The shard to move them to
    #[arg(long, required = true, value_name = "SHARD")]
    to: Option<String>,
    #[command(flatten)]
    manner: Manner,
    #[command(flatten)]
    operator: OperatorArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the migrations that are under way, and the latest that are over
    Status(OperatorArgs),
    /// Stop migrations. Their slots stay where they were
    Cancel {
        /// As `skerry migrate status` shows them. By default, all that are under way
        numbers: Vec<u64>,
        #[command(flatten)]
        operator: OperatorArgs,
    },
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    skerry rebalance --dry-run\n  \
    skerry rebalance --by memory")]
pub(crate) struct RebalanceArgs {
    /// What each shard is to have an equal share of
    #[arg(long, value_enum, default_value_t = Measure::Slots)]
    by: Measure,
    #[command(flatten)]
    manner: Manner,
    #[command(flatten)]
    operator: OperatorArgs,
}

#[derive(Clone, Copy, Default, clap::Args)]
pub(crate) struct Manner {
    /// Show what would move, and move nothing
    #[arg(long)]
    dry_run: bool,
    /// Return once the moves have been accepted
    #[arg(long, conflicts_with = "dry_run")]
    no_wait: bool,
}

/// One move, as it is planned or as it went.
#[derive(Serialize)]
pub(crate) struct Report {
    /// This and the state are `None` in a dry run.
    migration: Option<u64>,
    #[serde(flatten)]
    planned: Move,
    /// As they were before the move.
    keys: u64,
    bytes: u64,
    state: Option<MigrationState>,
}

pub(crate) async fn migrate(args: MigrateArgs) -> Result<()> {
    match args.action {
        Some(Action::Status(operator)) => {
            return operator.print(&operator.connect().await?.1.topology.migrations, describe_all);
        }
        Some(Action::Cancel { numbers, operator }) => return cancel(numbers, &operator).await,
        None => {}
    }
    let (slots, to) = args.slots.zip(args.to).expect("both are required");
    let (sentinels, status) = args.operator.connect().await?;
    operator::shard(&status.topology, &to)?;
    ensure!(!slots.is_empty(), "--slots names no slot");
    let sources = status.topology.shards.iter().filter(|shard| shard.name != to);
    let moves = sources.map(|shard| Move {
        slots: &slots & &SlotSet::new(&shard.slots),
        from: shard.name.clone(),
        to: to.clone(),
    });
    let moves: Vec<_> = moves.filter(|it| !it.slots.is_empty()).collect();
    let moving = moves.iter().fold(SlotSet::default(), |all, it| &all | &it.slots);
    let survey = Survey::take(&status, &moving).await?;
    let reports = carry_out(&sentinels, &status, &survey, moves, args.manner).await?;
    args.operator.print(&reports, describe)
}

pub(crate) async fn rebalance(args: RebalanceArgs) -> Result<()> {
    let (sentinels, status) = args.operator.connect().await?;
    require_none_under_way(&status.topology)?;
    let survey = Survey::take(&status, &SlotSet::all()).await?;
    let moves = plan(&status.topology.shards, None, args.by, &survey);
    let reports = carry_out(&sentinels, &status, &survey, moves, args.manner).await?;
    args.operator.print(&reports, describe)
}

/// A plan for the whole cluster would be out of date at once.
pub(crate) fn require_none_under_way(topology: &Topology) -> Result<()> {
    let is_idle = topology.migrations.iter().all(Migration::is_over);
    ensure!(is_idle, "slots are being moved: wait for that, or see `skerry migrate status`");
    Ok(())
}

/// Refuses moves that cannot work before any begins. Fails unless all are done.
pub(crate) async fn carry_out(
    sentinels: &Sentinels,
    status: &Status,
    survey: &Survey,
    moves: Vec<Move>,
    manner: Manner,
) -> Result<Vec<Report>> {
    let topology = &status.topology;
    ensure!(topology.shard(Shard::UNSHARDED).is_none(), "an unsharded group has no slots to move");
    survey.require_room(topology, &moves).await?;
    let report = |planned: &Move| {
        let (keys, bytes) = survey.size_of(&planned.slots);
        Report { migration: None, planned: planned.clone(), keys, bytes, state: None }
    };
    let mut reports: Vec<_> = moves.iter().map(report).collect();
    if manner.dry_run || moves.is_empty() {
        return Ok(reports);
    }

    operator::require_quorum(status)?;
    let first = topology.next_migration();
    let topology = sentinels.migrate(MigrationChange::Start { first, moves }).await;
    let topology = topology.context("cannot start moving")?;
    for (report, number) in reports.iter_mut().zip(first..) {
        let Move { slots, to, .. } = &report.planned;
        let started = find(&topology, number).filter(|it| (&it.slots, &it.to) == (slots, to));
        let started = started.context("someone else has just started a migration: try again")?;
        (report.migration, report.state) = (Some(number), Some(started.state));
    }
    if !manner.no_wait {
        watch::until_done(sentinels, &mut reports).await?;
    }
    Ok(reports)
}

async fn cancel(mut numbers: Vec<u64>, operator: &OperatorArgs) -> Result<()> {
    let (sentinels, status) = operator.connect().await?;
    operator::require_quorum(&status)?;
    if let Some(unknown) = numbers.iter().find(|&&number| find(&status.topology, number).is_none())
    {
        bail!("there is no migration {unknown}: `skerry migrate status` lists them");
    }
    if numbers.is_empty() {
        let under_way = status.topology.migrations.iter().filter(|it| !it.is_over());
        numbers.extend(under_way.map(|it| it.attempt.migration));
    }
    let topology = sentinels.migrate(MigrationChange::Cancel(numbers.clone())).await?;
    let named = numbers.iter().filter_map(|&number| find(&topology, number)).cloned();
    operator.print(&named.collect(), describe_all)
}

fn find(topology: &Topology, number: u64) -> Option<&Migration> {
    topology.migrations.iter().find(|it| it.attempt.migration == number)
}

#[expect(clippy::ptr_arg, reason = "it describes the very type that is printed as JSON")]
fn describe(reports: &Vec<Report>) -> String {
    if reports.is_empty() {
        return "nothing needs to move".to_owned();
    }
    let row = |Report { planned: Move { slots, from, to }, keys, bytes, state, .. }: &Report| {
        let (keys, bytes) = (HumanCount(*keys).to_string(), HumanBytes(*bytes).to_string());
        [
            slots.to_string(),
            from.clone(),
            to.clone(),
            keys,
            bytes,
            state.map_or("planned".into(), |it| it.to_string()),
        ]
    };
    table(["SLOTS", "FROM", "TO", "KEYS", "MEMORY", "STATE"], reports.iter().map(row))
}

#[expect(clippy::ptr_arg, reason = "it describes the very type that is printed as JSON")]
fn describe_all(migrations: &Vec<Migration>) -> String {
    if migrations.is_empty() {
        return "no migrations".to_owned();
    }
    let row = |Migration { attempt, slots, from, to, state, setback, .. }: &Migration| {
        let (number, setback) =
            (attempt.migration.to_string(), setback.clone().unwrap_or_default());
        [number, slots.to_string(), from.clone(), to.clone(), state.to_string(), setback]
    };
    table(["NUMBER", "SLOTS", "FROM", "TO", "STATE", "LAST SETBACK"], migrations.iter().map(row))
}
