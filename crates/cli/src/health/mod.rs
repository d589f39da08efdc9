//! Whether a cluster is well, and if not, why. `status`, `check` and `up` share this one judgement.
//!
//! The sentinels' word is not enough, since they learn of a death only after it. So each node is
//! also asked directly, and a master has to serve a read.

mod member;
pub(crate) mod probe;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use serde::Serialize;
use skerry_net::cluster::{Event, SentinelStatus, Status};
use skerry_protocol::{Address, ClusterId, Epoch, NodeId, Shard, Slot};

#[derive(Debug, Serialize)]
pub(crate) struct Health {
    pub(crate) cluster: ClusterId,
    #[serde(flatten)]
    pub(crate) verdict: Verdict,
    pub(crate) shards: Vec<ShardHealth>,
    /// Nodes that have registered but belong to no shard.
    pub(crate) spare_nodes: Vec<Address>,
    pub(crate) sentinels: Vec<SentinelStatus>,
    /// Oldest first.
    pub(crate) events: Vec<DescribedEvent>,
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
}

#[derive(Debug, Serialize)]
pub(crate) struct ShardHealth {
    pub(crate) name: String,
    pub(crate) slots: Vec<String>,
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

    fn judge(status: &Status, failures: &Failures) -> Health {
        let topology = &status.topology;
        let shards: Vec<_> = topology
            .shards
            .iter()
            .map(|shard| ShardHealth::judge(shard, status, failures))
            .collect();

        let mut problems = Vec::new();
        let owned: usize = topology.shards.iter().map(Shard::slot_count).sum();
        if owned < Slot::COUNT {
            problems.push(format!("{} slots belong to no shard", Slot::COUNT - owned));
        }
        problems.extend(shards.iter().flat_map(ShardHealth::problems));

        let silent = status.sentinels.iter().filter(|sentinel| !sentinel.reachable);
        let mut warnings: Vec<_> = silent
            .map(|sentinel| format!("sentinel {} does not answer", sentinel.address))
            .collect();
        if !status.sentinels.iter().any(|sentinel| sentinel.leader) {
            warnings.push("the sentinels have no leader, so no shard can fail over".to_owned());
        }

        let spare = topology.nodes.iter().filter(|&(&id, _)| topology.shard_of(id).is_none());
        Health {
            cluster: topology.cluster,
            verdict: Verdict::new(problems, warnings),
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

impl Verdict {
    pub(crate) fn new(problems: Vec<String>, warnings: Vec<String>) -> Verdict {
        Verdict { healthy: problems.is_empty(), problems, warnings }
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
            epoch: shard.epoch,
            waiting: status.waiting.get(&shard.name).cloned(),
            nodes,
        }
    }

    fn problems(&self) -> impl Iterator<Item = String> {
        let name = &self.name;
        let (master, replicas) = (&self.nodes[0], &self.nodes[1..]);
        let outage = master.complaint().map(|complaint| match &self.waiting {
            Some(reason) => format!("{name} is not serving: {complaint}; {reason}"),
            None => format!("{name} is not serving: {complaint}"),
        });
        let complaints = replicas.iter().filter_map(NodeHealth::complaint);
        outage.into_iter().chain(complaints.map(move |complaint| format!("{name}: {complaint}")))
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
            fault: fault.map(str::to_owned),
        }
    }

    fn complaint(&self) -> Option<String> {
        self.fault.as_ref().map(|fault| format!("{} {} {fault}", self.role, self.address))
    }
}
