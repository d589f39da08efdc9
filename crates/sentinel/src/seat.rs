//! A sentinel's care for its own seat in the group: getting it, moving it, and learning of its
//! loss.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::select_ok;
use openraft::Instant as _;
use openraft::async_runtime::watch::WatchReceiver;
use skerry_net::cluster::{Error, Sentinels};
use skerry_net::process::{DataFolder, beat};
use skerry_net::trust::Dialer;
use skerry_protocol::{Address, Topology};

use crate::raft::{Identity, LEADER_LEASE, Store};
use crate::sentinel::Sentinel;
use crate::{SentinelSettings, group};

const CHECK_PERIOD: Duration = Duration::from_millis(200);
/// Longer than an election. Nobody tells a sentinel that it was removed, so after this it asks.
const LONGEST_SILENCE: Duration = Duration::from_secs(2);

/// Opens the store, first moving the seat if the folder was last used at another address.
///
/// A folder that has moved may be a copy, whose original could vote again under the same id. So
/// only the seat moves, and the sentinel then claims it as a newcomer.
pub(crate) async fn open_store(
    settings: &SentinelSettings,
    dialer: &Dialer,
    folder: &DataFolder,
) -> Result<(Store, Identity)> {
    let (store, mut identity) = Store::open(folder.path())?;
    let address = settings.address();
    if let (Some(cluster), Some(old)) = (identity.cluster, store.address()?)
        && old != address
    {
        let sentinels = Sentinels::new(&settings.founders(), Some(cluster), dialer)?;
        sentinels.move_seat(identity.id, &address).await.with_context(|| {
            format!(
                "the data folder {} belongs to the sentinel at {old}, and this one is at {address}\n\
                 The folder is unchanged. Start it at its old address, or choose another with --dir.\n\
                 The group has not agreed to the move",
                folder.path().display(),
            )
        })?;
        tracing::info!("the seat of sentinel {old} has moved to {address}");
        identity = store.start_over().await?;
    }
    store.set_address(address).await?;
    Ok((store, identity))
}

/// Asks for this sentinel's seat whenever it is in doubt. Returns when it has been removed.
pub(crate) async fn keep(sentinel: &Sentinel) -> Result<()> {
    let (mut secure_at, mut reported) = (Instant::now(), String::new());
    loop {
        beat(CHECK_PERIOD).await;
        if group::is_seated(sentinel) {
            if sentinel.leads() || hears_leader(sentinel) {
                secure_at = Instant::now();
                reported.clear();
            }
            if secure_at.elapsed() < LONGEST_SILENCE {
                continue;
            }
        }
        let Some(sentinels) = find_group(sentinel).await? else { continue };
        let complaint = match sentinels.join(sentinel.id, &sentinel.address).await {
            Ok(_) => continue,
            Err(Error::Refused(why)) if sentinel.topology().is_some() => {
                tracing::warn!("stopping, since {why}; to add it again, empty its data folder");
                return Ok(());
            }
            Err(Error::Refused(why)) => {
                format!("{why}: waiting for `skerry add-sentinel {}`", sentinel.address)
            }
            Err(error) => format!("out of touch with the group: {error}"),
        };
        if complaint != reported && secure_at.elapsed() > LONGEST_SILENCE {
            tracing::warn!("{complaint}");
            reported = complaint;
        }
    }
}

fn hears_leader(sentinel: &Sentinel) -> bool {
    let contact = sentinel.raft.metrics().borrow_watched().last_leader_contact;
    contact.is_some_and(|at| at.elapsed() < LEADER_LEASE)
}

/// The group that this sentinel belongs to or, if it is new, the one that its settings lead to.
async fn find_group(sentinel: &Sentinel) -> Result<Option<Sentinels>> {
    let dialer = &sentinel.trust.dialer;
    if sentinel.topology().is_some() {
        let known = group::addresses(sentinel).into_iter().chain(sentinel.founders.clone());
        let known = Vec::from_iter(known.collect::<BTreeSet<_>>());
        return Ok(Some(Sentinels::new(&known, sentinel.affiliation.cluster(), dialer)?));
    }
    let listed =
        sentinel.founders.iter().map(|address| Box::pin(Sentinels::topology_at(address, dialer)));
    let found = match select_ok(listed).await {
        Ok((topology, _)) => Some(topology),
        Err(_) => claimant(sentinel).await,
    };
    Ok(found.map(|it| Sentinels::new(&it.sentinels, Some(it.cluster), dialer)).transpose()?)
}

/// The group that has been calling for a member at this address, if it has all that this sentinel
/// lists. Otherwise the address has merely been reused, for a cluster that is yet to be founded.
pub(crate) async fn claimant(sentinel: &Sentinel) -> Option<Topology> {
    let caller: Address = sentinel.caller.lock().clone()?;
    let topology = Sentinels::topology_at(&caller, &sentinel.trust.dialer).await.ok()?;
    sentinel.founders.iter().all(|it| topology.sentinels.contains(it)).then_some(topology)
}
