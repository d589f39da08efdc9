//! The leader's side of changes to the sentinel group.
//!
//! One change runs at a time. A newcomer follows the log as a learner, and gets its vote in the
//! same step in which its predecessor loses it. What a dead leader left half done, the next tidies.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use openraft::async_runtime::watch::WatchReceiver;
use openraft::impls::BasicNode;
use openraft::{ChangeMembers, Membership};
use skerry_net::cluster::Error;
use skerry_net::cluster::transport::{Affiliation, Link};
use skerry_net::cluster::wire::proto::peer_client::PeerClient;
use skerry_net::cluster::wire::proto::{IntroduceRequest, Introduction};
use skerry_net::process::beat;
use skerry_protocol::{Address, Topology};
use tokio::time::timeout;

use crate::rules::SentinelId;
use crate::rules::change::{Change, Refusal};
use crate::rules::group::{self, Voters};
use crate::sentinel::{CommitError, Sentinel};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(15);
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(1);
const TIDY_PERIOD: Duration = Duration::from_millis(200);

/// Each does nothing if it has been done, so asking again is safe.
pub(crate) enum Request {
    Add(Address),
    Remove(Address),
    /// A sentinel asks for the seat at its own address.
    Join(SentinelId, Address),
    /// A sentinel asks that its seat go to another address.
    Move(SentinelId, Address),
}

/// Returns a topology that lists the group as `request` has left it.
pub(crate) async fn change(
    sentinel: &Arc<Sentinel>,
    request: Request,
) -> Result<Arc<Topology>, CommitError> {
    confirm_lead(sentinel)?;
    let (turn, sentinel) = (sentinel.regrouping.clone().lock_owned().await, sentinel.clone());
    // A task of its own, so that a caller who gives up does not cut it short.
    let work = tokio::spawn(async move {
        let _turn = turn;
        tidy(&sentinel).await?;
        confirm_lead(&sentinel)?;
        match request {
            Request::Add(address) => admit(&sentinel, &address).await?,
            Request::Remove(address) => remove(&sentinel, &address).await?,
            Request::Join(id, address) => join(&sentinel, id, &address).await?,
            Request::Move(id, address) => move_seat(&sentinel, id, &address).await?,
        }
        tidy(&sentinel).await
    });
    work.await.map_err(deposed)?
}

/// Runs for as long as this sentinel leads.
pub(crate) async fn keep_tidy(sentinel: &Sentinel) -> Result<()> {
    loop {
        beat(TIDY_PERIOD).await;
        let _turn = sentinel.regrouping.lock().await;
        // It fails only for lack of a majority.
        let _ = tidy(sentinel).await;
    }
}

/// Passes the lead to the answering voter with the longest log, and waits for it to be taken.
pub(crate) async fn abdicate(sentinel: &Sentinel) {
    let mut leader = sentinel.leader.subscribe();
    if *leader.borrow() != Some(sentinel.id) {
        return;
    }
    let mut others = voters(sentinel);
    others.remove(&sentinel.id);
    let heirs = answering(sentinel, &others).await;
    let Some(heir) = heirs.into_iter().max_by_key(|&id| progress(sentinel, id)) else { return };
    if sentinel.raft.trigger().transfer_leader(heir).await.is_ok() {
        let taken = leader.wait_for(|leader| leader.is_some_and(|id| id != sentinel.id));
        if timeout(TRANSFER_TIMEOUT, taken).await.is_ok() {
            tracing::info!("passed the lead to sentinel {}", others[&heir]);
        }
    }
}

/// As this sentinel's log has them, committed or not.
pub(crate) fn voters(sentinel: &Sentinel) -> Voters {
    let membership = membership(sentinel);
    let address = |id| membership.get_node(&id)?.addr.parse().ok();
    membership.voter_ids().filter_map(|id| Some((id, address(id)?))).collect()
}

/// Whether this sentinel has a vote, and no change under way gives or takes it.
pub(crate) fn is_seated(sentinel: &Sentinel) -> bool {
    let membership = membership(sentinel);
    let sets = membership.get_joint_config();
    !sets.is_empty() && sets.iter().all(|voters| voters.contains(&sentinel.id))
}

/// Asks who is at `address`, on a new connection.
pub(crate) async fn introduce(
    address: &Address,
    affiliation: Affiliation,
) -> Result<Introduction, Error> {
    let link = Link::new(address, affiliation)?;
    let call = link.call(|c| async { PeerClient::new(c).introduce(IntroduceRequest {}).await });
    timeout(ANSWER_TIMEOUT, call).await.map_err(|_| Error::timed_out(address))?
}

async fn join(sentinel: &Sentinel, id: SentinelId, address: &Address) -> Result<(), CommitError> {
    let voters = voters(sentinel);
    if voters.get(&id) == Some(address) {
        return Ok(());
    }
    if !voters.values().any(|seat| seat == address) {
        return Err(Refusal(format!("{address} is not a member of the group")).into());
    }
    // The seat goes to whoever answers there, which need not be the one who asks.
    match admit(sentinel, address).await {
        Ok(()) if !sentinel.voters().contains(&id) => {
            Err(Refusal(format!("another sentinel answers at {address}")).into())
        }
        Err(CommitError::Refused(why)) => Err(CommitError::Postponed(why)),
        outcome => outcome,
    }
}

async fn admit(sentinel: &Sentinel, address: &Address) -> Result<(), CommitError> {
    let newcomer = introduce(address, sentinel.affiliation.clone()).await;
    let newcomer = newcomer.map_err(|error| Refusal(error.to_string()))?;
    if newcomer.address != address.to_string() {
        let reason = format!("the sentinel at {address} announces itself as {}", newcomer.address);
        return Err(Refusal(reason).into());
    }
    let (id, before) = (newcomer.sentinel, voters(sentinel));
    let after = group::seated(&before, id, address)?;
    if after == before {
        return Ok(());
    }
    group::check(&after, &answering(sentinel, &after).await)?;

    let added = sentinel.raft.add_learner(id, BasicNode::new(address), false).await;
    let wanted = added.map_err(deposed)?.log_id.index;
    let mut metrics = sentinel.raft.metrics();
    let catch_up = async {
        while progress(sentinel, id).ok_or(CommitError::NotLeader)? < wanted {
            metrics.changed().await.map_err(deposed)?;
        }
        Ok::<_, CommitError>(())
    };
    let too_slow = |_| Refusal(format!("{address} has not caught up with the log in time"));
    timeout(CATCH_UP_TIMEOUT, catch_up).await.map_err(too_slow)??;
    edit(sentinel, ChangeMembers::ReplaceAllVoters(after.keys().copied().collect())).await?;
    if after.len() == before.len() {
        tracing::info!("the new sentinel at {address} takes the seat of the old");
    }
    Ok(())
}

async fn remove(sentinel: &Sentinel, address: &Address) -> Result<(), CommitError> {
    let before = voters(sentinel);
    let after = group::without(&before, address);
    if after == before {
        return Ok(());
    }
    group::check(&after, &answering(sentinel, &after).await)?;
    if *address == sentinel.address {
        // The caller goes on asking, and the next leader does the rest.
        abdicate(sentinel).await;
        return Err(CommitError::NotLeader);
    }
    edit(sentinel, ChangeMembers::ReplaceAllVoters(after.into_keys().collect())).await
}

async fn move_seat(sentinel: &Sentinel, id: SentinelId, to: &Address) -> Result<(), CommitError> {
    let voters = voters(sentinel);
    group::check_move(&voters, &answering(sentinel, &voters).await, id, to)?;
    edit(sentinel, ChangeMembers::SetNodes(BTreeMap::from([(id, BasicNode::new(to))]))).await
}

/// Completes a change of voters, drops learners, and brings the topology's list up to date.
async fn tidy(sentinel: &Sentinel) -> Result<Arc<Topology>, CommitError> {
    if let [_, target] = &membership(sentinel).get_joint_config()[..] {
        edit(sentinel, ChangeMembers::ReplaceAllVoters(target.clone())).await?;
    }
    let learners: BTreeSet<_> = membership(sentinel).non_write_voter_ids().collect();
    if !learners.is_empty() {
        edit(sentinel, ChangeMembers::RemoveNodes(learners)).await?;
    }
    let topology = sentinel.topology().ok_or(CommitError::NotLeader)?;
    let sentinels = addresses(sentinel);
    if topology.sentinels == sentinels {
        return Ok(topology);
    }
    sentinel.commit(Change::Regroup { sentinels }).await
}

/// The voters' addresses, as the topology lists them.
pub(crate) fn addresses(sentinel: &Sentinel) -> Vec<Address> {
    BTreeSet::from_iter(voters(sentinel).into_values()).into_iter().collect()
}

/// Returns once [`membership`] shows the change.
async fn edit(
    sentinel: &Sentinel,
    change: ChangeMembers<SentinelId, BasicNode>,
) -> Result<(), CommitError> {
    let written = sentinel.raft.change_membership(change, false).await.map_err(deposed)?;
    let wait = sentinel.raft.wait(None);
    let shown = wait.applied_index_at_least(Some(written.log_id.index), "a change of members");
    shown.await.map(drop).map_err(deposed)
}

/// A refusal is final, so it must not rest on an outdated idea of the group.
fn confirm_lead(sentinel: &Sentinel) -> Result<(), CommitError> {
    sentinel.leads().then_some(()).ok_or(CommitError::NotLeader)
}

async fn answering(sentinel: &Sentinel, voters: &Voters) -> BTreeSet<SentinelId> {
    let ask = |(&id, address)| async move {
        let answer = introduce(address, sentinel.affiliation.clone()).await;
        answer.is_ok_and(|it| it.sentinel == id).then_some(id)
    };
    join_all(voters.iter().map(ask)).await.into_iter().flatten().collect()
}

/// The last entry that `id` is known to hold. `None` unless this sentinel leads.
fn progress(sentinel: &Sentinel, id: SentinelId) -> Option<u64> {
    let replication = sentinel.raft.metrics().borrow_watched().replication.clone()?;
    Some(replication.get(&id).copied().flatten().map_or(0, |entry| entry.index))
}

fn membership(sentinel: &Sentinel) -> Membership<SentinelId, BasicNode> {
    sentinel.raft.metrics().borrow_watched().membership_config.membership().clone()
}

fn deposed<E>(_: E) -> CommitError {
    CommitError::NotLeader
}
