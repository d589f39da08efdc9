//! One round of a drill, from a healthy cluster to a healthy cluster.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::future::{join, join_all};
use skerry_net::cluster::Status;
use skerry_protocol::{Address, Shard, Topology};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::load::{Load, master_address};
use super::report::{Round, Times};
use super::victim::Victim;
use super::{Drill, say};
use crate::health::Health;
use crate::operator;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Plan {
    /// As it is before the fault.
    shard: Shard,
    master: Address,
    victims: Vec<Victim>,
}

impl Plan {
    /// Fails if a healthy cluster could not be expected to survive the round. It changes nothing.
    pub(super) async fn make(drill: &Drill, status: &Status) -> Result<Plan> {
        let (topology, name) = (&status.topology, &drill.shard);
        let shard = operator::shard(topology, name)?;
        ensure!(shard.slot_count() > 0, "{name} has no slots to write to");
        let mut heirs = shard.in_sync_replicas().filter_map(|it| status.reports.get(&it.node));
        ensure!(
            heirs.any(|report| report.priority > 0),
            "{name} has no in-sync replica that may be promoted, so it could not fail over"
        );

        let mut victims = Vec::new();
        if drill.with_leader {
            ensure!(status.sentinels.len() >= 3, "under three sentinels cannot spare their leader");
            let leader = status.sentinels.iter().find(|sentinel| sentinel.leader);
            let leader = leader.context("the sentinels have no leader")?;
            victims.push(Victim::leader(&leader.address, drill.fault).await?);
        }
        let master = master_address(topology, shard);
        victims.push(Victim::master(&master, shard.master.incarnation, drill.fault).await?);
        Ok(Plan { shard: shard.clone(), master, victims })
    }

    pub(super) fn describe(&self) -> String {
        Vec::from_iter(self.victims.iter().rev().map(Victim::to_string)).join(" and ")
    }

    pub(super) async fn carry_out(self, drill: &Drill) -> Result<Round> {
        let mut load = Load::new(&drill.sentinels, &self.shard, &drill.pass);
        let times = self.exercise(drill, &mut load).await;
        let recovery = recover(drill).await;
        let key = load.key().to_owned();
        let audit = drill.insist_until("the master answers", load.finish()).await.flatten();
        let audit = audit.with_context(|| format!("cannot check and delete the key {key}"));
        // Only one failure is returned, but the operator must hear of each.
        let failures = [times.as_ref().err(), recovery.as_ref().err(), audit.as_ref().err()];
        for later in failures.iter().flatten().skip(1) {
            say(&format!("error: {later:#}"));
        }
        let (times, _, (new_master, counts)) = (times?, recovery?, audit?);
        Ok(Round { old_master: self.master, new_master, times, counts })
    }

    /// Whatever happens, it returns with the fault undone or with an error that says otherwise.
    async fn exercise(&self, drill: &Drill, load: &mut Load) -> Result<Times> {
        drill.wait_until("the load has started", load.start()).await??;
        drill.wait_until("the load is flowing", load.progress()).await?;
        ensure!(load.is_undisturbed(), "{} failed over before the fault", drill.shard);

        let (struck_at, missed) = (Instant::now(), Notify::new());
        // A strike is never cancelled, or it could land after it had been undone.
        let strike = async {
            let strikes = join_all(self.victims.iter().map(Victim::strike)).await;
            strikes.into_iter().collect::<Result<()>>().inspect_err(|_| missed.notify_one())
        };
        // The failover may be over before Docker says that it has struck.
        let observe = async {
            tokio::select! {
                times = self.observe(drill, load, struck_at) => times,
                () = missed.notified() => bail!("there is no fault to observe"),
            }
        };
        let (struck, times) = join(strike, observe).await;
        let observed = struck.and(times);

        let repairs = join_all(self.victims.iter().map(Victim::restore)).await;
        let failures = repairs.iter().filter_map(|repair| repair.as_ref().err());
        let failures = Vec::from_iter(failures.map(|error| format!("{error:#}")));
        match observed {
            _ if failures.is_empty() => observed,
            Ok(_) => Err(anyhow!(failures.join("; "))),
            Err(error) => Err(anyhow!("{error:#}; {}", failures.join("; "))),
        }
    }

    async fn observe(&self, drill: &Drill, load: &Load, struck_at: Instant) -> Result<Times> {
        let mut topology = load.topology();
        let mut time_of = async |holds: &dyn Fn(&Topology) -> bool| {
            let _ = topology.wait_for(|it| it.as_deref().is_some_and(holds)).await;
            Instant::now()
        };
        let is_over = |it: &Topology| {
            it.shard(&self.shard.name).is_some_and(|shard| shard.epoch > self.shard.epoch)
        };
        let is_down = |it: &Topology| !it.is_up(self.shard.master) || is_over(it);
        let detected = drill.wait_until("the master is found down", time_of(&is_down)).await?;
        let promoted = drill.wait_until("a replica is promoted", time_of(&is_over)).await?;
        let (last_old, first_new) = drill.wait_until("writes resume", load.gap()).await?;
        load.release_stragglers();
        drill.wait_until("the load is flowing again", load.progress()).await?;

        // Docker takes a while to act, and until it does the master still answers.
        let start = struck_at.max(last_old);
        Ok(Times::new([detected, promoted, first_new].map(|at| at.duration_since(start))))
    }
}

pub(super) async fn healthy(drill: &Drill) -> Result<Status> {
    let status = drill.sentinels.status().await?;
    Health::examine(&status).await.verdict.require_no_complaints()?;
    Ok(status)
}

pub(super) async fn recover(drill: &Drill) -> Result<Status> {
    let mut obstacle = None;
    let poll = async {
        loop {
            match healthy(drill).await {
                Ok(status) => return status,
                Err(error) => obstacle = Some(error),
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    let outcome = drill.insist_until("the cluster is healthy again", poll).await;
    outcome.map_err(|error| match obstacle {
        Some(obstacle) => obstacle.context(error),
        None => error,
    })
}
