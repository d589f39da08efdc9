//! A master's dealings with the catalog, about function libraries.
//!
//! While a change of its own is on its way there, the catalog is out of date and nothing is
//! adopted.

use std::sync::Arc;

use skerry_engine::LibraryChanges;
use skerry_net::cluster::Error;
use skerry_protocol::{Amendment, Catalog};
use skerry_store::Layout;

use crate::log::Reign;
use crate::node::{Core, Node};

#[derive(Default)]
pub(crate) struct Sharing {
    changes_under_way: usize,
    /// The first revision of the catalog that has every change of this node's.
    least_revision: u64,
    /// The revision that the libraries were last brought into line with, and when.
    adopted: Option<(u64, Reign)>,
}

/// What changes do to the libraries that the catalog has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Precedence {
    Yield,
    Replace,
    /// And all the others are deleted.
    Flush,
}

/// Hands changes to the catalog, whether or not anyone waits for the result.
pub(crate) fn publish(
    node: &Arc<Node>,
    core: &mut Core,
    changes: LibraryChanges,
    precedence: Precedence,
) -> tokio::task::JoinHandle<Result<(), Error>> {
    core.server.libraries.changes_under_way += 1;
    let (node, known) = (node.clone(), core.server.topology.clone());
    let may_replace = precedence != Precedence::Yield;
    let draft = move |catalog: &Catalog| {
        let is_wanted = |name: &String| may_replace || !catalog.libraries.contains_key(name);
        let wanted = changes.iter().filter(|(name, _)| is_wanted(name));
        let flushed = catalog.libraries.keys().filter(|_| precedence == Precedence::Flush);
        let flushed = flushed.map(|name| (name.clone(), String::new()));
        let wanted = wanted.map(|(name, code)| (name.clone(), hex::encode(code)));
        let libraries = flushed.chain(wanted).collect();
        Ok::<_, Error>(Amendment { libraries, ..Amendment::default() })
    };
    tokio::spawn(async move {
        let sentinels = &node.identity.as_ref().expect("a sharded node is a member").sentinels;
        let amended = sentinels.amend(&known.catalog, draft).await;
        let sharing = &mut node.lock().await.server.libraries;
        sharing.changes_under_way -= 1;
        match &amended {
            Ok(topology) => {
                sharing.least_revision = sharing.least_revision.max(topology.catalog.revision);
            }
            Err(error) => tracing::warn!("cannot share function libraries: {error}"),
        }
        // A refusal would only be repeated.
        if may_replace || !matches!(amended, Err(Error::Refused(_))) {
            sharing.adopted = None;
        }
        amended.map(drop)
    })
}

/// Adopts what other masters have changed, and publishes the libraries that only this shard has:
/// those that came with its files, or from a master that died before it could.
pub(crate) fn reconcile(node: &Arc<Node>, core: &mut Core) {
    let (sharing, catalog) = (&core.server.libraries, &core.server.topology.catalog);
    let state = Some((catalog.revision, core.server.position.reign));
    if node.layout != Layout::BySlot
        || !core.engine.services.duty.is_master()
        || sharing.adopted == state
        || sharing.changes_under_way > 0
        || sharing.least_revision > catalog.revision
    {
        return;
    }
    let decode = |(name, digits): (&String, &str)| Some((name.clone(), hex::decode(digits).ok()?));
    let agreed = catalog.libraries().filter_map(decode).collect();
    let Some((unknown, faults)) = core.engine.adopt_libraries(&agreed) else { return };
    node.log_effects(core);
    core.server.libraries.adopted = state;
    faults.iter().for_each(|fault| tracing::warn!("cannot load the function library {fault:?}"));
    if !unknown.is_empty() {
        publish(node, core, unknown, Precedence::Yield);
    }
}
