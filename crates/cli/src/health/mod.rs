//! Whether a cluster is well, and if not, why. `status`, `check` and `up` share this one judgement.
//!
//! The sentinels' word is not enough, since they learn of a death only after it. So each node is
//! also asked directly, and a master has to serve a read.

mod compare;
mod member;
pub(crate) mod probe;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use serde::Serialize;
use skerry_net::cluster::{Event, SentinelStatus, Status, Transfer};
use skerry_protocol::{Address, ClusterId, Epoch, Migration, NodeId, Shard, Slot, SlotSet};

#[derive(Debug, Serialize)]
pub(crate) struct Health {
    pub(crate) cluster: ClusterId,
    #[serde(flatten)]
    pub(crate) verdict: Verdict,
    pub(crate) shards: Vec<ShardHealth>,
    /// Those that are not over.
    pub(crate) migrations: Vec<MigrationHealth>,
    /// Nodes that have registered but belong to no shard.
    pub(crate) spare_nodes: Vec<Address>,
    pub(crate) sentinels: Vec<SentinelStatus>,
    /// Oldest first.
    pub(crate) events: Vec<DescribedEvent>,
}

#[derive(Debug, Serialize)]
pub(crate) struct MigrationHealth {
    #[serde(flatten)]
    pub(crate) migration: Migration,
    /// Set once the source has begun to send.
    pub(crate) transfer: Option<Transfer>,
}

#[derive(Debug, Serialize)]
pub(crate) struct DescribedEvent {
    #[serde(flatten)]
    event: Event,
    /// In UTC, as the logs have it.
    pub(crate) time: String,
    pub(crate) text: String,
}

#[derive(Debug, Serialize)]
pub(crate) struct Verdict {
    /// Every slot is served and every replica is in sync.
    pub(crate) healthy: bool,
    /// Why it is not healthy.
    pub(crate) problems: Vec<String>,
    /// What does no harm now, but might at the next failure.
    pub(crate) warnings: Vec<String>,
    /// By problem or warning, what to do about it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) remedies: BTreeMap<String, String>,
    /// Set if replicas' data has been compared with their masters'.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) replicas_compared: Option<usize>,
}

#[derive(Debug, Serialize)]
pub(crate) struct ShardHealth {
    pub(crate) name: String,
    pub(crate) slots: Vec<String>,
    #[serde(skip)]
    pub(crate) owned: SlotSet,
    pub(crate) epoch: Epoch,
    /// Why the sentinels have not replaced a lost master.
    waiting: Option<String>,
    /// The master, then the replicas.
    pub(crate) nodes: Vec<NodeHealth>,
}

#[derive(Debug, Serialize)]
pub(crate) struct NodeHealth {
    id: NodeId,
    pub(crate) address: Address,
    pub(crate) role: &'static str,
    pub(crate) state: State,
    /// How many bytes of the log a replica lacked, going by the last heartbeats.
    pub(crate) lag: Option<u64>,
    pub(crate) keys: Option<u64>,
    /// In bytes. Only [`Health::measure`] finds it.
    pub(crate) memory: Option<u64>,
    /// Its `maxmemory`, if it has one.
    pub(crate) memory_limit: Option<u64>,
    /// What is wrong with it, as the rest of a sentence about it.
    #[serde(skip)]
    fault: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum State {
    Serving,
    InSync,
    /// Alive, and not yet able to do what its role asks.
    CatchingUp,
    Down,
}

/// For each node that failed when asked directly, how it failed.
type Failures = BTreeMap<NodeId, String>;

impl Health {
    pub(crate) async fn examine(status: &Status) -> Health {
        let topology = &status.topology;
        let nodes = topology.shards.iter().flat_map(|shard| shard.nodes().map(move |n| (shard, n)));
        let probes = nodes.map(|(shard, node)| async move {
            let answer = probe::node(topology, shard, node).await;
            answer.err().map(|failure| (node, failure.to_string()))
        });
        Health::judge(status, &join_all(probes).await.into_iter().flatten().collect())
    }

    /// Asks the nodes how much memory they use.
    pub(crate) async fn measure(&mut self) {
        let nodes = self.shards.iter_mut().flat_map(|shard| &mut shard.nodes);
        let measures = nodes.filter(|node| node.state != State::Down).map(async |node| {
            let info = probe::info(&node.address).await.unwrap_or_default();
            let bytes = |field| Some(info.number(field)).filter(|&bytes| bytes > 0);
            (node.memory, node.memory_limit) = (bytes("used_memory"), bytes("maxmemory"));
        });
        join_all(measures).await;
    }

    fn judge(status: &Status, failures: &Failures) -> Health {
        let topology = &status.topology;
        let shards: Vec<_> = topology
            .shards
            .iter()
            .map(|shard| ShardHealth::judge(shard, status, failures))
            .collect();

        let mut verdict = Verdict::default();
        let unowned = Slot::COUNT - topology.shards.iter().map(Shard::slot_count).sum::<usize>();
        if unowned > 0 {
            let remedy = "start the nodes, and form the shards with `skerry init`".to_owned();
            verdict.add(format!("{unowned} slots belong to no shard"), remedy);
        }
        shards.iter().for_each(|shard| shard.add_problems(&mut verdict));

        for SentinelStatus { address, .. } in status.sentinels.iter().filter(|it| !it.reachable) {
            let remedy = format!("start it, or give it up with `skerry remove-sentinel {address}`");
            verdict.warn(format!("sentinel {address} does not answer"), remedy);
        }
        if !status.sentinels.iter().any(|sentinel| sentinel.leader) {
            verdict.warn(
                "the sentinels have no leader, so no shard can fail over".to_owned(),
                "see that a majority of them run, and reach each other".to_owned(),
            );
        }

        let migrations = topology.migrations.iter().filter(|it| !it.is_over()).map(|migration| {
            let mut transfers = status.reports.values().filter_map(|report| report.transfer);
            let transfer = transfers.find(|it| it.attempt == migration.attempt);
            MigrationHealth { migration: migration.clone(), transfer }
        });
        let spare = topology.nodes.iter().filter(|&(&id, _)| topology.shard_of(id).is_none());
        Health {
            cluster: topology.cluster,
            verdict,
            migrations: migrations.collect(),
            shards,
            spare_nodes: spare.map(|(_, node)| node.address.clone()).collect(),
            sentinels: status.sentinels.clone(),
            events: status.events.iter().map(DescribedEvent::new).collect(),
        }
    }
}

impl DescribedEvent {
    fn new(event: &Event) -> DescribedEvent {
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(event.unix_ms);
        let time = humantime::format_rfc3339_millis(time).to_string();
        DescribedEvent { event: event.clone(), time, text: event.to_string() }
    }
}

impl Default for Verdict {
    fn default() -> Verdict {
        let (problems, warnings, remedies) = Default::default();
        Verdict { healthy: true, problems, warnings, remedies, replicas_compared: None }
    }
}

impl Verdict {
    pub(crate) fn add(&mut self, problem: String, remedy: String) {
        self.healthy = false;
        self.remedies.insert(problem.clone(), remedy);
        self.problems.push(problem);
    }

    /// Fails with all the problems and warnings, if there are any.
    pub(crate) fn require_no_complaints(&self) -> Result<()> {
        let complaints = [&self.problems[..], &self.warnings].concat();
        ensure!(complaints.is_empty(), "{}", complaints.join("; "));
        Ok(())
    }

    fn warn(&mut self, warning: String, remedy: String) {
        self.remedies.insert(warning.clone(), remedy);
        self.warnings.push(warning);
    }
}

impl ShardHealth {
    fn judge(shard: &Shard, status: &Status, failures: &Failures) -> ShardHealth {
        let judge = |id| NodeHealth::judge(id, shard, status, failures.get(&id));
        let mut nodes: Vec<_> = shard.nodes().map(judge).collect();
        nodes[1..].sort_by(|a, b| a.address.cmp(&b.address));
        ShardHealth {
            name: shard.name.clone(),
            slots: shard.slots.iter().map(ToString::to_string).collect(),
            owned: SlotSet::new(&shard.slots),
            epoch: shard.epoch,
            waiting: status.waiting.get(&shard.name).cloned(),
            nodes,
        }
    }

    fn add_problems(&self, verdict: &mut Verdict) {
        let name = &self.name;
        let (master, replicas) = (&self.nodes[0], &self.nodes[1..]);
        if let Some(complaint) = master.complaint() {
            let reason = self.waiting.as_ref().map(|it| format!("; {it}")).unwrap_or_default();
            let remedy = if self.waiting.is_some() {
                format!(
                    "start the shard's nodes again on their own data folders. If those are lost, \
                     `skerry failover {name} --force` goes on from what is left"
                )
            } else if replicas.iter().any(|replica| replica.state == State::InSync) {
                format!(
                    "a replica should take over at once. If none does, run `skerry failover {name}`"
                )
            } else {
                format!("see that {} runs and can be reached, and read its log", master.address)
            };
            verdict.add(format!("{name} is not serving: {complaint}{reason}"), remedy);
        }
        for replica @ NodeHealth { address, state, .. } in replicas {
            let Some(complaint) = replica.complaint() else { continue };
            let remedy = match state {
                State::Down => {
                    format!("start it, or give it up with `skerry remove-node {address}`")
                }
                _ => "let it catch up. If `skerry status` shows no progress, read its log".into(),
            };
            verdict.add(format!("{name}: {complaint}"), remedy);
        }
    }
}

impl NodeHealth {
    fn judge(id: NodeId, shard: &Shard, status: &Status, failure: Option<&String>) -> NodeHealth {
        let Status { topology, reports, .. } = status;
        let (node, report) = (&topology.nodes[&id], reports.get(&id));
        let is_master = id == shard.master.node;
        let (state, fault) = if is_master && node.incarnation != shard.master.incarnation {
            (State::Down, Some("has restarted, and lost its role"))
        } else if let Some(failure) = failure {
            (State::Down, Some(failure.as_str()))
        } else if node.down {
            (State::Down, Some("cannot be reached by the sentinels"))
        } else if !topology.is_in_sync(shard, id) {
            (State::CatchingUp, Some("is not in sync"))
        } else if report.is_none_or(|report| report.epoch != shard.epoch) {
            (State::CatchingUp, Some("has not taken up its role in the current epoch"))
        } else {
            (if is_master { State::Serving } else { State::InSync }, None)
        };

        let report = report.filter(|_| state != State::Down);
        let ahead =
            reports.get(&shard.master.node).filter(|r| !is_master && r.member == shard.master);
        NodeHealth {
            id,
            address: node.address.clone(),
            role: if is_master { "master" } else { "replica" },
            state,
            lag: ahead
                .zip(report)
                .map(|(master, own)| master.offset.0.saturating_sub(own.offset.0)),
            keys: report.map(|report| report.keys),
            memory: None,
            memory_limit: None,
            fault: fault.map(str::to_owned),
        }
    }

    fn complaint(&self) -> Option<String> {
        self.fault.as_ref().map(|fault| format!("{} {} {fault}", self.role, self.address))
    }
}
