//! Real sentinels and pretend nodes, each with a runtime of its own, on loopback.

use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use skerry_net::cluster::{
    InSyncChange, NodeReport, NodeService, Registration, Sentinels, ShardPlan, Status, Vitals,
    serve_member,
};
use skerry_net::process;
use skerry_net::settings::SettingValue;
use skerry_net::trust::{Secret, Trust};
use skerry_protocol::{Address, Epoch, Incarnation, Member, NodeId, Offset, SlotRange, Topology};
use tempfile::TempDir;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::SentinelSettings;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(30);
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// An address that is ours while this is kept. Nothing here serves the client port, so holding
/// that keeps other test processes off the gRPC port, even between restarts.
struct Reservation {
    address: Address,
    _client_port: TcpListener,
}

impl Reservation {
    fn new() -> Reservation {
        static NEXT_PORT: AtomicU16 = AtomicU16::new(20_000);
        loop {
            let address =
                Address::new(LOOPBACK.to_string(), NEXT_PORT.fetch_add(1, Ordering::Relaxed));
            assert!(address.port < 21_000, "no free port");
            if let Ok(_client_port) = TcpListener::bind((LOOPBACK, address.port))
                && TcpListener::bind((LOOPBACK, address.grpc().unwrap().port)).is_ok()
            {
                return Reservation { address, _client_port };
            }
        }
    }
}

/// Stands in for a process. Dropping it closes all its sockets, with no goodbye.
struct Process(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Process {
    fn spawn(main: impl FnOnce(oneshot::Receiver<()>) + Send + 'static) -> Process {
        let (stop, stopped) = oneshot::channel();
        Process(Some((stop, thread::spawn(|| main(stopped)))))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let (stop, thread) = self.0.take().unwrap();
        drop(stop);
        assert!(thread.join().is_ok() || thread::panicking());
    }
}

pub(super) fn trust() -> Trust {
    Secret::parse("known to every member in these tests").unwrap().into()
}

pub(super) struct Group {
    running: [Option<Process>; 3],
    pub folders: [TempDir; 3],
    reservations: [Reservation; 3],
    pub client: Sentinels,
}

impl Group {
    pub(super) fn stopped() -> Group {
        let reservations = [(); 3].map(|()| Reservation::new());
        let client = Sentinels::new(
            &reservations.each_ref().map(|r| r.address.clone()),
            None,
            &trust().dialer,
        );
        let folders = [(); 3].map(|()| TempDir::new().unwrap());
        Group { running: [None, None, None], folders, reservations, client: client.unwrap() }
    }

    pub(super) async fn founded() -> Group {
        let mut group = Group::stopped();
        (0..3).for_each(|index| group.start(index));
        group.whole().await;
        group
    }

    /// Waits until every sentinel has its vote.
    pub(super) async fn whole(&self) -> Status {
        self.until(|status| status.sentinels.iter().all(|sentinel| sentinel.reachable)).await
    }

    pub(super) fn wipe(&mut self, index: usize) {
        self.kill(index);
        self.folders[index] = TempDir::new().unwrap();
    }

    pub(super) fn addresses(&self) -> Vec<Address> {
        self.reservations.iter().map(|reservation| reservation.address.clone()).collect()
    }

    pub(super) fn settings(&self, index: usize) -> SentinelSettings {
        SentinelSettings {
            port: self.reservations[index].address.port,
            dir: self.folders[index].path().into(),
            sentinels: self.addresses(),
            ..SentinelSettings::default()
        }
    }

    pub(super) fn start(&mut self, index: usize) {
        let settings = self.settings(index);
        let main = |stop: oneshot::Receiver<()>| {
            crate::run_until(settings, trust(), Vec::new(), stop.map(drop), None).unwrap()
        };
        self.running[index] = Some(Process::spawn(main));
    }

    pub(super) fn kill(&mut self, index: usize) {
        self.running[index] = None;
    }

    pub(super) async fn leader(&self) -> usize {
        let status = self.until(|status| status.sentinels.iter().any(|s| s.leader)).await;
        status.sentinels.iter().position(|sentinel| sentinel.leader).unwrap()
    }

    pub(super) async fn until(&self, condition: impl Fn(&Status) -> bool) -> Status {
        eventually(async || match self.client.status().await {
            Ok(status) if condition(&status) => Ok(status),
            other => Err(other),
        })
        .await
    }

    /// Makes shards of a master and a replica each.
    pub(super) async fn shards<const N: usize>(&self) -> [(Node, Node); N] {
        let pairs = [(); N].map(|()| (Node::new(), Node::new()));
        let mut plans = Vec::new();
        for ((master, replica), slots) in pairs.iter().zip(SlotRange::divide(N)) {
            tokio::join!(master.register(self), replica.register(self));
            plans.push(ShardPlan {
                name: format!("shard-{}", plans.len() + 1),
                slots: vec![slots],
                master: master.member().node,
                replicas: vec![replica.member().node],
            });
        }
        self.client.init(plans).await.unwrap();
        pairs
    }

    pub(super) async fn put_in_sync(&self, replica: &Node) {
        let topology = self.until(|status| !status.topology.shards.is_empty()).await.topology;
        let shard = topology.shard_of(replica.member().node).unwrap();
        let change = InSyncChange {
            master: shard.master,
            epoch: shard.epoch,
            version: shard.in_sync_version,
            members: [shard.master, replica.member()].into(),
        };
        let topology = eventually(async || self.client.change_in_sync(change.clone()).await).await;
        assert_eq!(topology.shard(&shard.name).unwrap().in_sync, change.members);
    }
}

pub(super) struct Node {
    /// Holding this lock freezes the node.
    pub report: Arc<Mutex<NodeReport>>,
    running: Option<Process>,
    reservation: Reservation,
}

impl Node {
    pub(super) fn new() -> Node {
        let report = Arc::new(Mutex::new(empty_run(NodeId::random())));
        let mut node = Node { report, running: None, reservation: Reservation::new() };
        node.restart();
        node
    }

    pub(super) fn member(&self) -> Member {
        self.report.lock().member
    }

    pub(super) fn address(&self) -> &Address {
        &self.reservation.address
    }

    pub(super) fn kill(&mut self) {
        self.running = None;
    }

    pub(super) fn restart(&mut self) {
        self.kill();
        *self.report.lock() = empty_run(self.member().node);
        let listeners =
            process::listen(&[LOOPBACK.into()], self.address().grpc().unwrap().port).unwrap();
        let report = self.report.clone();
        self.running = Some(Process::spawn(|stop| {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let report = Arc::new(Reporter(report));
            runtime.spawn(async {
                serve_member(listeners, &trust().door, None, watch::channel(None).1, Some(report))
                    .await
            });
            let _ = runtime.block_on(stop);
        }));
    }

    pub(super) fn registration(&self) -> Registration {
        let (member, address) = (self.member(), self.address().clone());
        Registration { member, address, external: None, replaces: None, inherits: Vec::new() }
    }

    pub(super) async fn register(&self, group: &Group) {
        eventually(async || group.client.register(self.registration()).await).await;
    }
}

struct Reporter(Arc<Mutex<NodeReport>>);

impl NodeService for Reporter {
    fn report(&self) -> NodeReport {
        *self.0.lock()
    }

    fn vitals(&self) -> Vitals {
        Vitals::default()
    }

    fn drain(&self, _: Epoch) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(async { Ok(()) })
    }
}

fn empty_run(node: NodeId) -> NodeReport {
    let member = Member { node, incarnation: Incarnation::random() };
    NodeReport {
        member,
        epoch: Epoch(0),
        log_epoch: Epoch(0),
        offset: Offset(0),
        keys: 0,
        priority: 100,
        is_persistent: false,
        transfer: None,
    }
}

/// The first topology to meet `condition` that `client` is sent.
pub(super) async fn followed(
    client: &Sentinels,
    condition: impl Fn(&Topology) -> bool,
) -> Arc<Topology> {
    let mut watch = client.follow();
    let met = watch.wait_for(|topology| topology.as_deref().is_some_and(&condition));
    let met = timeout(PATIENCE, met).await.map(|topology| topology.unwrap().clone().unwrap());
    met.unwrap_or_else(|_| panic!("gave up at {:#?}", watch.borrow()))
}

pub(super) async fn eventually<T, E: std::fmt::Debug>(
    attempt: impl AsyncFn() -> Result<T, E>,
) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(last) => assert!(Instant::now() < deadline, "gave up at {last:#?}"),
        }
        sleep(Duration::from_millis(20)).await;
    }
}
