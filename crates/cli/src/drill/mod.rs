//! `skerry drill`: breaks a master under a checked load, and reports what its clients saw.
//!
//! A [`round`] finds its [`victim`]s, starts the [`load`], strikes, and puts everything back. Every
//! time is read from this process's clock, so it includes the trip to a client.

mod container;
mod load;
mod process;
mod report;
mod round;
mod victim;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use report::Report;
use round::Plan;
use serde::Serialize;
use skerry_net::cluster::Sentinels;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::connection::Pass;
use crate::credentials::{LoginArgs, as_member};
use crate::operator::OperatorArgs;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    skerry drill\n  \
    skerry drill shard-2 --fault freeze --rounds 20\n  \
    skerry drill --with-leader --yes --json\n\n\
    It exits with 1 if a write was lost, a read was stale, or the drill could not be finished.")]
pub(crate) struct DrillArgs {
    /// The shard whose master to break, as `skerry status` names it [default: the first]
    shard: Option<String>,
    /// What to do to it
    #[arg(long, value_enum, default_value = "kill")]
    fault: Fault,
    /// Do the same to the sentinels' leader, at the same moment
    #[arg(long)]
    with_leader: bool,
    /// How many times
    #[arg(long, value_name = "NUMBER", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How long to leave the cluster alone between rounds
    #[arg(long, value_name = "SECONDS", default_value_t = 2)]
    pause: u16,
    /// How long to wait for each step, such as the failover or the old master's return
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    timeout: u16,
    #[command(flatten)]
    operator: OperatorArgs,
    #[command(flatten)]
    login: LoginArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
enum Fault {
    /// End it with SIGKILL
    Kill,
    /// Suspend it, with its connections left open
    Freeze,
    /// Take its container off the network
    Partition,
}

impl Fault {
    fn verb(self) -> &'static str {
        match self {
            Fault::Kill => "kill",
            Fault::Freeze => "freeze",
            Fault::Partition => "cut off",
        }
    }
}

/// What every round shares.
struct Drill {
    sentinels: Sentinels,
    /// How the load gets in: as a user if one was named, and otherwise as the operator.
    pass: Pass,
    shard: String,
    fault: Fault,
    with_leader: bool,
    patience: Duration,
    /// Changes whenever the operator asks the drill to stop.
    interruptions: watch::Sender<bool>,
}

pub(crate) async fn run(args: DrillArgs) -> Result<ExitCode> {
    let (sentinels, status) = args.operator.connect().await?;
    let first = || status.topology.shards.first().map(|shard| shard.name.clone());
    let pass = match args.login.words()? {
        login if login.is_empty() => as_member().clone(),
        login => Pass { dialer: as_member().dialer.without_secret(), login },
    };
    let drill = Drill {
        sentinels,
        pass,
        shard: args.shard.or_else(first).context("the cluster has no shards")?,
        fault: args.fault,
        with_leader: args.with_leader,
        patience: Duration::from_secs(args.timeout.into()),
        interruptions: watch::Sender::new(false),
    };
    let status = round::healthy(&drill).await.context("a drill needs a healthy cluster")?;
    let victims = Plan::make(&drill, &status).await?.describe();
    let again = match args.rounds - 1 {
        0 => String::new(),
        more => format!(" Its successors get the same, in {more} more rounds."),
    };
    args.operator.confirm(&format!(
        "This will {} {victims}. Clients of {} will see an outage.{again}",
        drill.fault.verb(),
        drill.shard
    ))?;
    drill.catch_signals()?;

    let mut rounds = Vec::new();
    let outcome = async {
        for number in 1..=args.rounds {
            if number > 1 {
                drill.pause(Duration::from_secs(args.pause.into())).await?;
            }
            let plan = Plan::make(&drill, &round::recover(&drill).await?).await?;
            let (verb, victims) = (drill.fault.verb(), plan.describe());
            say(&format!("round {number} of {}: {verb} {victims}", args.rounds));
            rounds.push(plan.carry_out(&drill).await?);
        }
        anyhow::Ok(())
    };
    let outcome = outcome.await;
    let report = Report::new(&drill, rounds, outcome.is_ok());
    if let Some(report) = &report {
        args.operator.print(report, Report::describe)?;
    }
    outcome?;
    Ok(if report.is_some_and(|it| it.passed) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Drill {
    /// From here on, a signal that ended this process could leave a member frozen.
    fn catch_signals(&self) -> io::Result<()> {
        use SignalKind as Kind;
        for kind in [Kind::interrupt(), Kind::terminate(), Kind::hangup(), Kind::quit()] {
            let (mut signals, interruptions) = (signal(kind)?, self.interruptions.clone());
            tokio::spawn(async move {
                while signals.recv().await.is_some() {
                    interruptions.send_replace(true);
                }
            });
        }
        Ok(())
    }

    async fn pause(&self, time: Duration) -> Result<()> {
        match timeout(time, self.interruptions.subscribe().wait_for(|&is_asked| is_asked)).await {
            Ok(_) => bail!("interrupted"),
            Err(_) => Ok(()),
        }
    }

    /// Waits for a step, unless the operator has asked to stop.
    async fn wait_until<T>(&self, what: &str, step: impl Future<Output = T>) -> Result<T> {
        if *self.interruptions.borrow() {
            bail!("interrupted");
        }
        self.insist_until(what, step).await
    }

    /// Waits for a step of putting things back, unless the operator asks to stop meanwhile.
    async fn insist_until<T>(&self, what: &str, step: impl Future<Output = T>) -> Result<T> {
        let mut interruptions = self.interruptions.subscribe();
        tokio::select! {
            outcome = timeout(self.patience, step) => {
                let patience = self.patience;
                outcome.ok().with_context(|| format!("waited {patience:?} in vain until {what}"))
            }
            _ = interruptions.changed() => bail!("interrupted while waiting until {what}"),
        }
    }
}

/// Prints progress. A closed terminal must not keep a fault from being undone.
fn say(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}
