//! openraft, fitted to the topology, a redb file and gRPC.

mod log;
mod network;
mod state_machine;
mod store;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::async_runtime::watch::WatchReceiver;
use openraft::{Config, SnapshotPolicy};
use skerry_net::cluster::transport::Affiliation;
use skerry_net::cluster::{Event, TopologyWatch};
use skerry_protocol::Address;
use tokio::time::sleep_until;

use self::network::Network;
pub(crate) use self::network::{SnapshotHeader, decode, encode};
pub(crate) use self::state_machine::Proposal;
use self::state_machine::StateMachine;
pub(crate) use self::store::{Identity, Store};
use crate::history::HistoryWatch;
use crate::rules::SentinelId;
use crate::rules::change::Refusal;
use crate::rules::election::Pacer;

openraft::declare_raft_types!(
    pub(crate) Types: D = Proposal, R = Result<Vec<Event>, Refusal>, NodeId = SentinelId
);

pub(crate) type Raft = openraft::Raft<Types, StateMachine>;

/// How long followers stay loyal to a silent leader. Each then waits up to as long again, so a
/// dead leader is replaced in 0.65 to 0.8 seconds, and a shorter stall costs no election.
pub(crate) const LEADER_LEASE: Duration = Duration::from_millis(400);
/// Entries are few and small, so frequent snapshots cost nothing and keep a restart short.
pub(crate) const ENTRIES_PER_SNAPSHOT: u64 = 256;
const ENTRIES_PER_MESSAGE: usize = 32;
/// Any entry may be as large as the catalog, in its encoded form.
pub(crate) const MAX_MESSAGE: usize = ENTRIES_PER_MESSAGE * 4 * skerry_protocol::Catalog::MAX_BYTES;
/// Well below the 4 MiB that gRPC allows a message.
pub(crate) const SNAPSHOT_CHUNK_BYTES: usize = 64 << 10;

/// Starts Raft on what `store` holds. The watches follow what is committed.
pub(crate) async fn start(
    id: SentinelId,
    address: &Address,
    store: Store,
    affiliation: Affiliation,
) -> anyhow::Result<(Raft, TopologyWatch, HistoryWatch)> {
    let config = Config {
        cluster_name: "skerry".into(),
        heartbeat_interval: 100,
        election_timeout_min: 250,
        election_timeout_max: LEADER_LEASE.as_millis() as u64,
        enable_pre_vote: Some(true),
        backoff: Some("25ms ...200ms".into()),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_PER_SNAPSHOT),
        max_in_snapshot_log_to_keep: ENTRIES_PER_SNAPSHOT / 4,
        max_payload_entries: ENTRIES_PER_MESSAGE as u64,
        install_snapshot_timeout: 10_000,
        ..Config::default()
    };
    let (machine, topology) = StateMachine::open(store.clone())?;
    let history = machine.history();
    let network = Network { sender: address.clone(), affiliation };
    let raft = Raft::new(id, Arc::new(config.validate()?), network, store, machine);
    Ok((raft.await?, topology, history))
}

/// Holds back this sentinel's campaigns as the [`Pacer`] says, until Raft stops.
pub(crate) async fn pace_elections(raft: &Raft) -> anyhow::Result<()> {
    let (mut metrics, mut pacer) = (raft.metrics(), Pacer::default());
    let mut may_campaign = true;
    loop {
        let now = Instant::now();
        let grace_ends = {
            let metrics = metrics.borrow_watched();
            pacer.observe(metrics.current_term, metrics.current_leader.is_some(), now)
        };
        if may_campaign != (grace_ends <= now) {
            may_campaign = !may_campaign;
            raft.runtime_config().elect(may_campaign);
        }
        tokio::select! {
            changed = metrics.changed() => if changed.is_err() {
                return Ok(());
            },
            () = sleep_until(grace_ends.into()), if !may_campaign => {}
        }
    }
}
