//! Listens to every node's heartbeats, and keeps this sentinel's verdicts on them up to date.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use skerry_net::cluster::{Error, Heartbeats};
use skerry_net::trust::Dialer;
use skerry_protocol::{Address, ClusterId, Member, Topology};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{self, Instant, MissedTickBehavior};

use crate::rules::detector::{self, Detector, Event};
use crate::rules::failover::{Answer, Answers};
use crate::sentinel::Sentinel;

/// A dying process closes its connections and its port a moment apart, so the first redial may
/// come too early to be refused. The pause doubles up to the heartbeat interval.
const FIRST_REDIAL_PAUSE: Duration = Duration::from_millis(1);

/// One run of a node, and where to find it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Target {
    member: Member,
    address: Address,
    cluster: ClusterId,
}

/// Keeps one task for each run in the topology.
pub(crate) async fn run(sentinel: &Arc<Sentinel>) -> Result<()> {
    let mut topology = sentinel.topology.clone();
    let mut tasks = JoinSet::new();
    let mut watched = BTreeMap::<Target, AbortHandle>::new();
    loop {
        let targets = topology.borrow_and_update().as_deref().map(Target::all).unwrap_or_default();
        for (target, task) in watched.extract_if(.., |target, _| !targets.contains(target)) {
            task.abort();
            sentinel.reports.lock().remove(&target.member.node);
            sentinel.evidence.send_if_modified(|evidence| evidence.judge(target.member, None));
        }
        for target in targets {
            let start = |target: &Target| tasks.spawn(target.clone().watch(sentinel.clone()));
            watched.entry(target).or_insert_with_key(start);
        }
        tokio::select! {
            changed = topology.changed() => changed?,
            Some(Err(ended)) = tasks.join_next() => if ended.is_panic() {
                return Err(ended.into());
            },
        }
    }
}

/// Asks each of `members` for a report, and waits up to `limit` for them all.
pub(crate) async fn probe_all(
    topology: &Topology,
    members: Vec<Member>,
    limit: Duration,
    dialer: &Dialer,
) -> Answers {
    let probe = |member| async move {
        Some((member, Target::new(topology, member).probe(limit, dialer).await?))
    };
    join_all(members.into_iter().map(probe)).await.into_iter().flatten().collect()
}

impl Target {
    fn new(topology: &Topology, member: Member) -> Target {
        let address = topology.nodes[&member.node].address.clone();
        Target { member, address, cluster: topology.cluster }
    }

    fn all(topology: &Topology) -> BTreeSet<Target> {
        let members =
            topology.nodes.iter().map(|(&node, n)| Member { node, incarnation: n.incarnation });
        members.map(|member| Target::new(topology, member)).collect()
    }

    /// Asks for a report now, on a new connection. `None` if there is no answer within `limit`.
    async fn probe(&self, limit: Duration, dialer: &Dialer) -> Option<Answer> {
        let ask = async {
            Heartbeats::open(&self.address, self.cluster, limit, dialer).await?.receive().await
        };
        match time::timeout(limit, ask).await.ok()? {
            Ok(report) if report.member == self.member => Some(Answer::Report(report)),
            Ok(_) | Err(Error::NotListening(_) | Error::ForeignCluster(_)) => Some(Answer::Absent),
            Err(_) => None,
        }
    }

    async fn watch(self, sentinel: Arc<Sentinel>) {
        let (events, received) = mpsc::channel(1);
        tokio::join!(self.listen(&sentinel, events), self.judge(&sentinel, received));
    }

    async fn judge(&self, sentinel: &Sentinel, mut events: mpsc::Receiver<Event>) {
        let tick = detector::tick(sentinel.down_after);
        let mut ticks = time::interval_at(Instant::now() + tick, tick);
        // Ticks that this sentinel slept through are not the node's silence.
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut detector = Detector::default();
        loop {
            let event = tokio::select! {
                biased;
                Some(event) = events.recv() => event,
                _ = ticks.tick() => Event::Tick,
            };
            if event == Event::Heard {
                ticks.reset();
            }
            let verdict = detector.observe(event);
            sentinel.evidence.send_if_modified(|evidence| evidence.judge(self.member, verdict));
        }
    }

    async fn listen(&self, sentinel: &Sentinel, events: mpsc::Sender<Event>) {
        let interval = detector::heartbeat_interval(sentinel.down_after);
        let tell = async |event| events.send(event).await.expect("the judge outlives the listener");
        let (mut pause, mut warned) = (Duration::ZERO, false);
        loop {
            let connection = async {
                let mut heartbeats =
                    Heartbeats::open(&self.address, self.cluster, interval, &sentinel.trust.dialer)
                        .await?;
                loop {
                    let report = heartbeats.receive().await?;
                    // Whoever else answers does not vouch for this run, which the name may lead to
                    // by the next dial.
                    if report.member != self.member {
                        return Err(Error::Unavailable(format!("{} is there", report.member)));
                    }
                    pause = Duration::ZERO;
                    sentinel.reports.lock().insert(self.member.node, report);
                    tell(Event::Heard).await;
                }
            };
            let Err::<Infallible, Error>(error) = connection.await;
            tracing::trace!("no heartbeats from {}: {error}", self.member);
            if matches!(error, Error::ForeignCluster(_)) && !std::mem::replace(&mut warned, true) {
                tracing::warn!("refused by the node at {error}");
            }
            if matches!(error, Error::NotListening(_)) {
                tell(Event::Refused).await;
            }
            time::sleep(pause).await;
            pause = (pause * 2).clamp(FIRST_REDIAL_PAUSE, interval);
        }
    }
}
