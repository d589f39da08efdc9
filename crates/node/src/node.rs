//! What a node's tasks share.
//!
//! The [`Core`] holds the engine, and its lock may be held for as long as a command takes. The
//! [`Log`] has locks of its own, which are taken after it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Mutex, MutexGuard, RwLock};
use skerry_access::Access;
use skerry_engine::{Duty, Engine, Hold, ScriptWatch};
use skerry_net::cluster::Sentinels;
use skerry_net::metrics::LatencyMeter;
use skerry_net::trust::{Dialer, Seats};
use skerry_protocol::resp::RequestLimits;
use skerry_protocol::{Address, Epoch, Incarnation, Member, Offset, Topology};
use skerry_store::{Bin, Keyspace, Layout, Time};
use tokio::sync::{Notify, watch};

use crate::NodeSettings;
use crate::aof::Mark;
use crate::clock::uptime;
use crate::commands::Digesting;
use crate::log::{Log, Position, Reign};
use crate::memory;
use crate::migration::Moving;
use crate::monitoring::Checkup;
use crate::persistence::{Chores, Files};
use crate::relay::Relay;
use crate::replication::MasterLink;
use crate::rules::Grant;
use crate::upcoming::Upcoming;

/// How long a thread blocks for the engine before it goes back to serving its sockets.
pub(crate) const PATIENCE: Duration = Duration::from_millis(1);

/// The most old values that wait for a snapshot's thread before writers are made to wait too.
const MAX_ARREARS: usize = 32 << 20;

pub(crate) struct Node {
    core: Mutex<Core>,
    pub(crate) log: Log,
    pub(crate) relay: Relay,
    pub(crate) access: Arc<Access>,
    /// `requirepass`, as it was at the start.
    pub(crate) first_password: Option<String>,
    pub(crate) dialer: Dialer,
    /// `None` on a standalone node.
    pub(crate) identity: Option<Identity>,
    pub(crate) incarnation: Incarnation,
    pub(crate) layout: Layout,
    pub(crate) started: Instant,
    /// Copies of what is in the core, for those that must not wait for it.
    pub(crate) request_limits: RwLock<RequestLimits>,
    pub(crate) is_protected: AtomicBool,
    pub(crate) seats: Arc<Seats>,
    pub(crate) topology: watch::Sender<Arc<Topology>>,
    pub(crate) key_count: AtomicU64,
    pub(crate) checkup: Mutex<Checkup>,
    /// Set by the housekeeping, which needs the engine, and cleared by whoever watches for a stall.
    pub(crate) has_progressed: AtomicBool,
    /// Held while a snapshot is taken, since only one can be. It is taken before the core.
    pub(crate) files: Arc<tokio::sync::Mutex<Files>>,
    pub(crate) scripts: Arc<ScriptWatch>,
    pub(crate) upcoming: Upcoming,
    pub(crate) latency: LatencyMeter,
    /// Ends the process.
    pub(crate) shutdown: Notify,
    pub(crate) shutdown_aborted: Notify,
    /// Held while a shutdown is being prepared.
    pub(crate) stopping: tokio::sync::Mutex<()>,
}

/// Who a cluster member is, and where others reach it.
#[derive(Clone)]
pub(crate) struct Identity {
    pub(crate) member: Member,
    pub(crate) address: Address,
    pub(crate) external: Option<Address>,
    pub(crate) sentinels: Sentinels,
}

pub(crate) struct Core {
    pub(crate) engine: Engine,
    pub(crate) server: Server,
}

/// The state that changes only between commands, or by one.
pub(crate) struct Server {
    pub(crate) settings: NodeSettings,
    /// Empty on a standalone node, and until the sentinels have been heard from.
    pub(crate) topology: Arc<Topology>,
    /// The epoch of the role that the sentinels have given this run, or 0.
    pub(crate) epoch: Epoch,
    /// Set on a replica.
    pub(crate) master: Option<MasterLink>,
    /// Where the log ends.
    pub(crate) position: Position,
    /// The last lease that this node has given a master.
    pub(crate) grant: Grant,
    pub(crate) holds: Holds,
    pub(crate) moving: Moving,
    pub(crate) libraries: crate::libraries::Sharing,
    pub(crate) chores: Chores,
    pub(crate) is_snapshotting: bool,
    /// The latest request for digests.
    pub(crate) digesting: Option<Digesting>,
    pub(crate) memory: memory::Reviews,
}

/// Why commands are being held back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Holds {
    pub(crate) is_stopping: bool,
    pub(crate) handovers: usize,
}

impl Node {
    pub(crate) fn new(
        settings: NodeSettings,
        identity: Option<Identity>,
        dialer: Dialer,
        access: Arc<Access>,
        bin: Bin,
    ) -> Node {
        let layout = settings.layout();
        let databases = if layout == Layout::BySlot { 1 } else { settings.databases.get() };
        let mut keyspace = Keyspace::new(layout, databases, bin);
        keyspace.packing = settings.packing();
        let mut engine = Engine::new(
            keyspace,
            Duty::Loading,
            settings.engine_limits(),
            Box::new(since_unix_epoch),
        );
        engine.services.clients.limits = settings.client_limits();
        engine.services.users.access = access.clone();
        engine.services.gauge = memory::counted;
        engine.services.outbox = identity.is_some().then(Vec::new);
        let incarnation =
            identity.as_ref().map_or_else(Incarnation::random, |it| it.member.incarnation);
        Node {
            log: Log::new(&settings, incarnation),
            relay: Relay::default(),
            access,
            first_password: settings.requirepass.clone(),
            incarnation,
            identity,
            layout,
            started: Instant::now(),
            request_limits: RwLock::new(settings.request_limits()),
            seats: Seats::new(settings.maxclients),
            is_protected: settings.protected_mode.into(),
            dialer,
            topology: watch::Sender::default(),
            key_count: AtomicU64::new(0),
            checkup: Mutex::default(),
            has_progressed: AtomicBool::new(false),
            files: Arc::new(Files::new(&settings).into()),
            scripts: engine.script_watch(),
            upcoming: Upcoming::default(),
            latency: LatencyMeter::default(),
            shutdown: Notify::new(),
            shutdown_aborted: Notify::new(),
            stopping: Default::default(),
            core: Mutex::new(Core {
                engine,
                server: Server {
                    settings,
                    topology: Arc::default(),
                    epoch: Epoch::default(),
                    master: None,
                    grant: Grant::at(uptime()),
                    holds: Holds::default(),
                    moving: Moving::default(),
                    libraries: Default::default(),
                    chores: Chores::new(),
                    is_snapshotting: false,
                    digesting: None,
                    memory: memory::Reviews::default(),
                    position: Position { reign: Reign::default(), offset: Offset::default() },
                },
            }),
        }
    }

    /// Takes the engine, with no hand-off between threads when it is free.
    #[inline]
    pub(crate) async fn lock(&self) -> MutexGuard<'_, Core> {
        loop {
            if let Some(core) = self.try_lock() {
                return core;
            }
            tokio::time::sleep(PATIENCE).await;
        }
    }

    /// Blocks for a moment at most, and not at all for a script that has already taken long.
    #[inline]
    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, Core>> {
        if self.scripts.is_long() { None } else { self.core.try_lock_for(PATIENCE) }
    }

    pub(crate) async fn let_snapshot_catch_up(&self) {
        while self.lock().await.outruns_snapshot() {
            tokio::time::sleep(PATIENCE).await;
        }
    }

    /// For threads that serve no sockets.
    pub(crate) fn lock_blocking(&self) -> MutexGuard<'_, Core> {
        self.core.lock()
    }

    /// Moves the engine's effects to the log. Whoever may have caused any calls this before
    /// letting go of the engine, so that the log has the order in which commands ran.
    #[inline]
    pub(crate) fn log_effects(&self, core: &mut Core) {
        let effects = &mut core.engine.db.effects;
        if !effects.is_empty() {
            core.server.position.offset = effects.drain(|bytes| self.log.append(bytes));
        }
    }

    /// Appends bytes that are not the engine's effects.
    pub(crate) fn append(&self, core: &mut Core, bytes: &[u8]) {
        core.server.position.offset = self.log.append(bytes);
        if core.engine.db.keyspace.take_has_dropped_keys() {
            self.log.state().cut_outsiders();
        }
    }
}

impl Core {
    pub(crate) fn change_holds(&mut self, change: impl FnOnce(&mut Holds)) {
        change(&mut self.server.holds);
        self.engine.services.set_hold(match self.server.holds {
            Holds { handovers: 1.., .. } => Hold::Everything,
            Holds { is_stopping: true, .. } => Hold::Writes,
            Holds { .. } => Hold::Nothing,
        });
    }

    /// Whether another node may have a log that this one's agrees with.
    pub(crate) fn has_history(&self) -> bool {
        self.engine.db.effects.is_replicated() || self.server.position.offset > Offset::default()
    }

    /// Has the engine go on from where the log has been restarted.
    pub(crate) fn resume_log_at(&mut self, mark: &Mark) {
        self.engine.db.effects.set_selected_db(Some(mark.db));
        self.engine.db.effects.start_recording();
        self.server.position.offset = mark.offset;
    }

    /// Whether writes have saved so much for a snapshot that they must let it catch up.
    #[inline]
    pub(crate) fn outruns_snapshot(&self) -> bool {
        self.server.is_snapshotting && self.engine.db.keyspace.snapshot_arrears() > MAX_ARREARS
    }
}

pub(crate) fn since_unix_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[inline]
pub(crate) fn now() -> Time {
    Time(since_unix_epoch().as_millis() as i64)
}
