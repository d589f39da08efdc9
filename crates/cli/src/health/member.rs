//! Whether one member does its own job, as a container's health check needs to know.

use skerry_net::cluster::Status;
use skerry_protocol::Address;

use super::{NodeHealth, Verdict, probe};
use crate::operator::node_at;

impl Verdict {
    /// An address that the topology does not list is judged as a proxy's.
    pub(crate) async fn of_member(status: &Status, address: &Address) -> Verdict {
        let mut verdict = Verdict::default();
        if let Some(problem) = problem(status, address).await {
            verdict
                .add(problem, "read its log, and run `skerry check` without --member".to_owned());
        }
        verdict
    }
}

async fn problem(status: &Status, address: &Address) -> Option<String> {
    let topology = &status.topology;
    if let Some(sentinel) = status.sentinels.iter().find(|it| it.address == *address) {
        let works = sentinel.reachable && status.sentinels.iter().any(|it| it.leader);
        return (!works).then(|| format!("sentinel {address} is not in a group with a leader"));
    }
    if let Some(id) = node_at(topology, address) {
        let Some(shard) = topology.shard_of(id) else {
            let is_down = topology.nodes[&id].down;
            return is_down.then(|| format!("the sentinels cannot reach the spare {address}"));
        };
        let failure = probe::node(topology, shard, id).await.err().map(|it| it.to_string());
        return NodeHealth::judge(id, shard, status, failure.as_ref()).complaint();
    }
    for shard in &topology.shards {
        if let Err(failure) = probe::read(address, shard).await {
            return Some(format!("asked for a key of {}, {address} {failure}", shard.name));
        }
    }
    topology.shards.is_empty().then(|| "the cluster has no shards".to_owned())
}
