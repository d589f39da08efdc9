//! What the clients share, and how news of the cluster reaches them.
//!
//! Caches and waits rest on keys that some node has promised to tell of. Whenever that promise may
//! have lapsed, caches are invalidated and waiting commands are tried again.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use skerry_access::Access;
use skerry_engine::across::TxId;
use skerry_engine::{Engine, Notice, Sender};
use skerry_net::cluster::{Error, Sentinels, TopologyWatch};
use skerry_net::trust::{Seats, Trust};
use skerry_net::users;
use skerry_protocol::{NodeId, Slot, Topology};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::ProxySettings;
use crate::across::Coordinator;
use crate::link::{Lane, Link, TICK};
use crate::monitoring::Meters;
use crate::router::Router;
use crate::scripts::Scripts;
use crate::waits::Waits;

pub(crate) struct Proxy {
    pub(crate) settings: ProxySettings,
    pub(crate) trust: Trust,
    pub(crate) id: NodeId,
    pub(crate) access: Arc<Access>,
    /// What `CONFIG SET` has made of `requirepass`.
    pub(crate) password: RefCell<Option<String>>,
    /// Set once they have been found.
    pub(crate) sentinels: OnceCell<Sentinels>,
    pub(crate) front: RefCell<Engine>,
    pub(crate) router: RefCell<Router>,
    pub(crate) coordinator: Coordinator,
    pub(crate) scripts: RefCell<Scripts>,
    pub(crate) waits: RefCell<Waits>,
    /// Wakes the clients that are waiting for a shard, when a link connects or a slot changes
    /// hands.
    pub(crate) rerouted: Notify,
    pub(crate) started: Instant,
    pub(crate) meters: Meters,
    pub(crate) seats: Arc<Seats>,
    /// A client's number plus this is known to nodes as the author of its writes. It is far from
    /// the numbers of their own clients, and from those of any other proxy.
    pub(crate) first_author: u64,
}

impl Proxy {
    pub(crate) fn new(settings: ProxySettings, trust: Trust, access: Arc<Access>) -> Proxy {
        let clock = Box::new(|| SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let mut front = Engine::front(settings.layout(), settings.engine_limits(), clock);
        front.services.clients.limits = settings.client_limits();
        front.services.users.access = access.clone();
        front.services.users.patience = settings.shard_timeout.0;
        let id = NodeId::random();
        let coordinator = Coordinator::new(
            TxId(u128::from_be_bytes(*id.0.first_chunk().expect("it has 20 bytes"))),
            settings.shard_timeout.0,
            settings.cross_shard_fetch_limit.0.try_into().unwrap_or(usize::MAX),
            settings.engine_limits(),
            access.clone(),
        );
        Proxy {
            id,
            coordinator,
            access,
            password: RefCell::default(),
            sentinels: OnceCell::new(),
            seats: Seats::new(settings.maxclients),
            front: front.into(),
            settings,
            trust,
            router: RefCell::default(),
            scripts: RefCell::default(),
            waits: RefCell::default(),
            rerouted: Notify::new(),
            started: Instant::now(),
            meters: Meters::default(),
            first_author: fastrand::u64(Sender::AUTHORS.start..Sender::AUTHORS.end - (1 << 60)),
        }
    }

    pub(crate) async fn follow_users(self: Rc<Proxy>, topology: TopologyWatch) {
        let sentinels = |_: &Topology| self.sentinels.get().cloned().ok_or(Error::NoSentinels);
        match users::follow(&self.access, topology, sentinels).await {}
    }

    pub(crate) async fn route_by(self: Rc<Proxy>, mut topology: TopologyWatch) {
        topology.mark_changed();
        while topology.changed().await.is_ok() {
            let Some(topology) = topology.borrow_and_update().clone() else { continue };
            self.access.follow(&topology.catalog);
            self.scripts.borrow_mut().follow(&topology.catalog);
            self.front.borrow_mut().services.follow_users();
            let moved = self.router.borrow_mut().follow(topology, &self);
            if !moved.is_empty() {
                self.front.borrow_mut().services.invalidate_everything();
                self.waits.borrow().signal_where(|slot| moved.contains(slot));
                self.rerouted.notify_waiters();
            }
        }
    }

    pub(crate) async fn keep_watch(self: Rc<Proxy>) {
        let patience = self.settings.shard_timeout.0;
        loop {
            sleep(TICK).await;
            self.router.borrow().links().for_each(|link| link.tick(patience));
            if self.coordinator.is_busy() {
                let router = self.router.borrow();
                let queues = router.masters().filter_map(|it| it.link(Lane::Control).open());
                queues.for_each(|mut queue| queue.beat());
            }
            self.review_readiness();
            self.front.borrow_mut().review_clients();
        }
    }

    /// Tells every node of changes in what the clients listen to. Returns whether there were any.
    #[inline]
    pub(crate) fn pass_on_interests(&self) -> bool {
        let requests = self.front.borrow_mut().take_changed_interests();
        if !requests.is_empty() {
            let router = self.router.borrow();
            let links = router.links().filter(|link| link.lane == Lane::Messages);
            links.filter_map(|link| link.open()).for_each(|mut queue| queue.listen(&requests));
        }
        !requests.is_empty()
    }

    pub(crate) fn link_connected(&self, link: &Link) {
        if link.lane == Lane::Messages {
            let requests = self.front.borrow().interests();
            link.open().expect("it has just connected").listen(&requests);
            self.doubt_broadcasts(link);
        }
        self.signal_keys_of(link.node);
        self.rerouted.notify_waiters();
    }

    /// Waits go on until there is a link again, so that no write is sent to a node that is dying.
    pub(crate) fn link_lost(&self, link: &Link, was_tracking: bool) {
        self.meters.links_lost.update(|count| count + 1);
        if link.lane == Lane::Messages {
            self.doubt_broadcasts(link);
        } else if was_tracking {
            self.front.borrow_mut().services.invalidate_everything();
        }
    }

    pub(crate) fn hear(&self, notice: Notice<'_>, node: NodeId) {
        self.front.borrow_mut().hear(notice, |author| author.wrapping_sub(self.first_author));
        match notice {
            Notice::Changed { key, .. } | Notice::Stirred { key } => {
                self.waits.borrow().signal(key)
            }
            Notice::Everything => self.signal_keys_of(node),
            Notice::Granted(id) => self.coordinator.hear_of_grant(id),
            Notice::Message { .. } | Notice::Broadcast { .. } => {}
        }
    }

    fn signal_keys_of(&self, node: NodeId) {
        let router = self.router.borrow();
        let is_its = |slot: Slot| router.master(Some(slot)).is_some_and(|it| it.id == node);
        self.waits.borrow().signal_where(is_its);
    }

    fn doubt_broadcasts(&self, link: &Link) {
        let mut front = self.front.borrow_mut();
        if front.has_broadcasts() && self.router.borrow().masters().any(|it| it.id == link.node) {
            front.services.invalidate_everything();
        }
    }
}
