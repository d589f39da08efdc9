//! The committed topology and history. A start rebuilds them in memory from snapshot and log.

use std::sync::Arc;
use std::{fmt, io};

use futures_util::{Stream, TryStreamExt};
use openraft::EntryPayload;
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use redb::Durability;
use serde::{Deserialize, Serialize};
use skerry_net::cluster::{Event, TopologyWatch};
use skerry_protocol::{Topology, Version};
use tokio::sync::watch;

use super::Types;
use super::store::{Record, Store};
use crate::history::{History, HistoryWatch};
use crate::rules::change::{self, Change, Outcome, Refusal};

type Snapshot = SnapshotOf<Types, Agreed>;

pub(crate) struct StateMachine {
    state: State,
    store: Store,
    published: watch::Sender<Option<Arc<Topology>>>,
    history: watch::Sender<Arc<History>>,
}

/// A log entry. It carries the leader's time, so that applying it reads no clock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Proposal {
    pub change: Change,
    pub unix_ms: u64,
}

/// All that sentinels agree on.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Agreed {
    topology: Topology,
    history: History,
}

/// What was agreed as of one log entry. Stored, it is a snapshot.
#[derive(Clone, Default, Serialize, Deserialize)]
struct State {
    meta: SnapshotMetaOf<Types>,
    agreed: Agreed,
}

pub(crate) struct SnapshotBuilder {
    state: State,
    store: Store,
}

impl StateMachine {
    pub(super) fn open(store: Store) -> io::Result<(StateMachine, TopologyWatch)> {
        let state = State::load(&store)?.unwrap_or_default();
        let (published, topology) = watch::channel(None);
        let machine = StateMachine { state, store, published, history: watch::Sender::default() };
        machine.publish();
        Ok((machine, topology))
    }

    pub(super) fn history(&self) -> HistoryWatch {
        self.history.subscribe()
    }

    fn publish(&self) {
        let Agreed { topology, history } = &self.state.agreed;
        let known = self.published.borrow().as_ref().map_or(Version(0), |known| known.version);
        if topology.version > known {
            self.published.send_replace(Some(Arc::new(topology.clone())));
        }
        if history.latest() > self.history.borrow().latest() {
            self.history.send_replace(Arc::new(history.clone()));
        }
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Agreed;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.state.meta.last_log_id, self.state.meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut replies = Vec::new();
        while let Some((entry, responder)) = entries.try_next().await? {
            let State { meta, agreed } = &mut self.state;
            meta.last_log_id = Some(entry.log_id);
            let outcome = match entry.payload {
                EntryPayload::Normal(proposal) => agreed.apply(&proposal),
                EntryPayload::Blank => Ok(Vec::new()),
                EntryPayload::Membership(members) => {
                    meta.last_membership =
                        StoredMembershipOf::<Types>::new(meta.last_log_id, members);
                    Ok(Vec::new())
                }
            };
            replies.extend(responder.map(|responder| (responder, outcome)));
        }
        // First, so that whoever gets a reply finds the decision in the published topology.
        self.publish();
        for (responder, outcome) in replies {
            responder.send(outcome);
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        SnapshotBuilder { state: self.state.clone(), store: self.store.clone() }
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        agreed: Agreed,
    ) -> io::Result<()> {
        self.state = State { meta: meta.clone(), agreed };
        self.state.clone().save(&self.store).await?;
        self.publish();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(State::load(&self.store)?.map(State::into_snapshot))
    }
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Agreed;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.state.clone().save(&self.store).await?;
        Ok(self.state.clone().into_snapshot())
    }
}

impl Agreed {
    fn apply(&mut self, Proposal { change, unix_ms }: &Proposal) -> Result<Vec<Event>, Refusal> {
        let before = self.topology.clone();
        Ok(match change::apply(&mut self.topology, change)? {
            Outcome::Applied => self.history.record(change, *unix_ms, &before, &self.topology),
            Outcome::Ignored => Vec::new(),
        })
    }
}

/// For openraft's diagnostics.
impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.change.fmt(f)
    }
}

impl State {
    fn load(store: &Store) -> io::Result<Option<State>> {
        store.read(|transaction| Record::Snapshot.read(transaction))
    }

    /// A snapshot from the leader may overtake one that is being built, and must then stay.
    async fn save(self, store: &Store) -> io::Result<()> {
        store
            .write(Durability::Immediate, move |transaction| {
                match Record::Snapshot.get::<State>(transaction)? {
                    Some(stored) if stored.meta.last_log_id > self.meta.last_log_id => Ok(()),
                    _ => Record::Snapshot.put(transaction, &self),
                }
            })
            .await
    }

    fn into_snapshot(self) -> Snapshot {
        Snapshot { meta: self.meta, snapshot: self.agreed }
    }
}
