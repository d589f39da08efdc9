//! What a sentinel does while it leads: it proposes the changes that the rules call for.
//!
//! Each node and each shard has at most one job under way, and no job waits for another, so shards
//! fail over in parallel.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::stream::{FuturesUnordered, StreamExt};
use skerry_protocol::{Member, NodeId, Topology};
use tokio::time::{sleep, timeout};

use crate::rules::change::Change;
use crate::rules::failover::{self, Wait};
use crate::sentinel::Sentinel;
use crate::{group, watcher};

/// After a proposal fails for lack of a majority.
const RETRY_PAUSE: Duration = Duration::from_millis(25);
/// How often a shard with no safe successor is looked at, if the topology does not change.
const SEARCH_PERIOD: Duration = Duration::from_millis(250);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Job {
    Found,
    Mark { member: Member, down: bool },
    ReplaceMaster { shard: String },
    ReplaceReplica { gone: NodeId, heir: NodeId },
}

pub(crate) async fn run(sentinel: &Sentinel) -> Result<()> {
    let mut leader = sentinel.leader.subscribe();
    loop {
        leader.wait_for(|leader| *leader == Some(sentinel.id)).await?;
        tokio::select! {
            result = lead(sentinel) => result?,
            result = group::keep_tidy(sentinel) => result?,
            changed = leader.changed() => changed?,
        }
        sentinel.waiting.lock().clear();
    }
}

async fn lead(sentinel: &Sentinel) -> Result<()> {
    let (mut topology, mut evidence) = (sentinel.topology.clone(), sentinel.evidence.subscribe());
    let (mut under_way, mut running) = (BTreeSet::new(), FuturesUnordered::new());
    loop {
        for job in jobs(sentinel) {
            if under_way.insert(job.clone()) {
                running.push(async move { perform(sentinel, &job).await.map(|()| job) });
            }
        }
        tokio::select! {
            changed = topology.changed() => changed?,
            changed = evidence.changed() => changed?,
            Some(done) = running.next() => drop(under_way.remove(&done?)),
        }
    }
}

fn jobs(sentinel: &Sentinel) -> Vec<Job> {
    let Some(topology) = sentinel.topology() else { return vec![Job::Found] };
    let (evidence, voters) = (sentinel.evidence.borrow(), sentinel.voters());
    let marks = failover::marks(&topology, &evidence, &voters, Instant::now());
    let marks = marks.into_iter().map(|(member, down)| Job::Mark { member, down });
    let masterless = failover::masterless(&topology);
    let masterless = masterless.map(|shard| Job::ReplaceMaster { shard: shard.name.clone() });
    let heirs =
        failover::replacements(&topology).map(|(gone, heir)| Job::ReplaceReplica { gone, heir });
    marks.chain(masterless).chain(heirs).collect()
}

async fn perform(sentinel: &Sentinel, job: &Job) -> Result<()> {
    let change = match job {
        Job::Found => Some(founding(sentinel)?),
        &Job::Mark { member, down } => Some(Change::Mark { member, down }),
        &Job::ReplaceReplica { gone, heir } => Some(Change::Replace { gone, heir }),
        Job::ReplaceMaster { shard } => search(sentinel, shard).await?,
    };
    if let Some(change) = change
        && sentinel.commit(change).await.is_err()
    {
        sleep(RETRY_PAUSE).await;
    }
    Ok(())
}

/// Whoever is elected first writes this, since the founder may not live to.
fn founding(sentinel: &Sentinel) -> Result<Change> {
    let cluster = sentinel.affiliation.cluster().context("the leader is in no cluster")?;
    Ok(Change::Found { cluster, sentinels: group::addresses(sentinel) })
}

/// Looks for a successor until there is one, or the shard no longer needs one.
async fn search(sentinel: &Sentinel, name: &str) -> Result<Option<Change>> {
    let mut watch = sentinel.topology.clone();
    let mut reported = None;
    let found = loop {
        let topology = watch.borrow_and_update().clone().context("a shard has no topology")?;
        let wait = match choose(sentinel, &topology, name).await.transpose() {
            Ok(found) => break found,
            Err(wait) => wait,
        };
        sentinel.waiting.lock().insert(name.to_owned(), wait.clone());
        // A wait that the next change ends, as when a whole cluster starts, is not worth a line.
        let lasting = timeout(SEARCH_PERIOD, watch.changed()).await.is_err();
        if lasting && reported.as_ref() != Some(&wait) {
            tracing::warn!("{name} has no master: {wait}");
            reported = Some(wait);
        }
    };
    sentinel.waiting.lock().remove(name);
    Ok(found)
}

/// `None` if the shard has a master.
async fn choose(
    sentinel: &Sentinel,
    topology: &Topology,
    name: &str,
) -> Option<Result<Change, Wait>> {
    let shard = failover::masterless(topology).find(|shard| shard.name == name)?;
    let asked = failover::to_probe(topology, shard);
    let answers =
        watcher::probe_all(topology, asked, sentinel.down_after, &sentinel.trust.dialer).await;
    Some(failover::successor(topology, shard, &answers))
}
