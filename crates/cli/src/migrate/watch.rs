//! Follows migrations to their end.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use skerry_net::cluster::{Move, Sentinels, Status};
use skerry_net::process::stop_requested;
use skerry_protocol::{MigrationState, SlotSet, Topology};
use tokio::time::sleep;

use super::{Report, find};
use crate::progress::{Progress, Unit};

const REPORT_INTERVAL: Duration = Duration::from_millis(100);

pub(super) async fn until_done(sentinels: &Sentinels, reports: &mut [Report]) -> Result<()> {
    let mut progress = Progress::new(Unit::Keys, reports.iter().map(|it| it.keys).sum());
    let (mut topology, mut told) = (sentinels.follow(), BTreeSet::new());
    let mut interrupt = std::pin::pin!(stop_requested());
    while !reports.iter().all(is_over) {
        let status = async {
            sleep(REPORT_INTERVAL).await;
            sentinels.status().await
        };
        tokio::select! {
            () = &mut interrupt => {
                let under_way = reports.iter().filter(|it| !is_over(it));
                let slots: Vec<_> = under_way.map(|it| it.planned.slots.to_string()).collect();
                bail!(
                    "interrupted, but slots {} are still being moved\n\
                     Follow that with `skerry migrate status`, \
                     or stop it with `skerry migrate cancel`.",
                    slots.join(", ")
                );
            }
            Ok(()) = topology.changed() => {
                let Some(latest) = topology.borrow_and_update().clone() else { continue };
                for news in update(reports, &latest) {
                    if told.insert(news.clone()) {
                        progress.note(&news);
                    }
                }
            }
            status = status => match status {
                Ok(status) => {
                    progress.show("moving", reports.iter().map(|it| keys_sent(it, &status)).sum());
                }
                Err(error) if told.insert(error.to_string()) => {
                    progress.note(&format!("waiting: {error}"));
                }
                Err(_) => {}
            },
        }
    }
    let undone = reports.iter().filter(|it| it.state != Some(MigrationState::Done));
    let undone: Vec<_> =
        undone.filter_map(|it| Some(format!("{} ({})", it.planned.slots, it.state?))).collect();
    if !undone.is_empty() {
        bail!("these slots stay where they were: {}", undone.join(", "));
    }
    Ok(())
}

fn is_over(report: &Report) -> bool {
    report.state.is_some_and(MigrationState::is_over)
}

/// Returns the setbacks that the topology tells of.
fn update(reports: &mut [Report], topology: &Topology) -> Vec<String> {
    let setback = |report: &mut Report| {
        let number = report.migration.filter(|&it| it < topology.next_migration())?;
        let Some(migration) = find(topology, number) else {
            // It has ended and been forgotten since the last look.
            let Move { slots, to, .. } = &report.planned;
            let has_moved =
                topology.shard(to).is_some_and(|it| (slots - &SlotSet::new(&it.slots)).is_empty());
            report.state =
                Some(if has_moved { MigrationState::Done } else { MigrationState::Failed });
            return None;
        };
        report.state = Some(migration.state);
        let next = if migration.is_over() { "" } else { "; trying again" };
        let why = migration.setback.as_ref().filter(|_| migration.state != MigrationState::Done)?;
        Some(format!("slots {}: {why}{next}", migration.slots))
    };
    reports.iter_mut().filter_map(setback).collect()
}

fn keys_sent(report: &Report, status: &Status) -> u64 {
    let mut transfers = status.reports.values().filter_map(|it| it.transfer);
    let transfer = transfers.find(|it| Some(it.attempt.migration) == report.migration);
    if is_over(report) { report.keys } else { transfer.map_or(0, |it| it.keys_sent) }
}
