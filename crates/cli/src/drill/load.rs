//! The checked load: clients that keep count of what the cluster has promised them.
//!
//! It uses one key, a bitmap. Each write sets a new bit, so a loss is a bit that was acknowledged
//! and is clear at the end. Each read asks for the bit that was acknowledged last before the read
//! was sent, so a clear one is stale. A write with no reply promises nothing, and is not repeated.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use skerry_net::cluster::{Sentinels, TopologyWatch};
use skerry_protocol::resp::Value;
use skerry_protocol::{Address, Epoch, Shard, Slot, Topology};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::report::Counts;
use crate::connection::{Connection, Pass};

const KEY_PREFIX: &str = "skerry-drill:";
/// Clients that follow the topology.
const FOLLOWERS: [Job; 6] = [Job::Write, Job::Write, Job::Write, Job::Write, Job::Read, Job::Read];
/// Clients that have not heard of the failover, and turn to the old master just as it comes back.
const STRAGGLERS: [Job; 2] = [Job::Write, Job::Read];
/// Between a client's requests. It bounds the load, and the precision of the outage.
const PAUSE: Duration = Duration::from_millis(1);
/// How many acknowledged writes show that the load is flowing.
const STRETCH: usize = 200;
/// How long requests that are under way at the end have to finish.
const GRACE: Duration = Duration::from_secs(2);

pub(super) struct Load {
    shared: Arc<Shared>,
    clients: JoinSet<()>,
}

struct Shared {
    key: String,
    pass: Pass,
    /// As it is before the fault.
    shard: Shard,
    topology: TopologyWatch,
    ledger: watch::Sender<Ledger>,
    stragglers_may_go: watch::Sender<bool>,
    is_over: watch::Sender<bool>,
}

#[derive(Default)]
struct Ledger {
    bits_used: usize,
    acknowledged: Vec<usize>,
    reads: usize,
    stale_reads: usize,
    /// The old master's last acknowledgement before the new master's first.
    last_old: Option<Instant>,
    first_new: Option<Instant>,
}

#[derive(Clone, Copy)]
enum Job {
    Write,
    Read,
}

impl Load {
    pub(super) fn new(sentinels: &Sentinels, shard: &Shard, pass: &Pass) -> Load {
        let owns =
            |key: &String| shard.slots.iter().any(|it| it.contains(Slot::of(key.as_bytes())));
        let mut keys = std::iter::repeat_with(|| format!("{KEY_PREFIX}{:016x}", fastrand::u64(..)));
        let shared = Shared {
            key: keys.find(owns).expect("the keys never run out"),
            pass: pass.clone(),
            shard: shard.clone(),
            topology: sentinels.follow(),
            ledger: watch::Sender::default(),
            stragglers_may_go: watch::Sender::default(),
            is_over: watch::Sender::default(),
        };
        Load { shared: Arc::new(shared), clients: JoinSet::new() }
    }

    pub(super) fn key(&self) -> &str {
        &self.shared.key
    }

    pub(super) fn topology(&self) -> TopologyWatch {
        self.shared.topology.clone()
    }

    /// Fails with the master's reason if it takes no writes.
    pub(super) async fn start(&mut self) -> Result<()> {
        let (master, epoch) = self.shared.master_from(self.shared.shard.epoch).await;
        let first_write = async {
            self.shared.write(&mut connect(&self.shared.pass, &master).await?, epoch).await
        };
        first_write.await.with_context(|| format!("cannot write to {master}"))?;
        for job in STRAGGLERS {
            let (shared, connection) =
                (self.shared.clone(), connect(&self.shared.pass, &master).await?);
            self.clients.spawn(async move { shared.straggle(job, connection).await });
        }
        for job in FOLLOWERS {
            let shared = self.shared.clone();
            self.clients.spawn(async move { shared.follow(job).await });
        }
        Ok(())
    }

    /// Completes when a good many more writes have been acknowledged.
    pub(super) async fn progress(&self) {
        let mut ledger = self.shared.ledger.subscribe();
        let goal = ledger.borrow().acknowledged.len() + STRETCH;
        let _ = ledger.wait_for(|ledger| ledger.acknowledged.len() >= goal).await;
    }

    pub(super) fn is_undisturbed(&self) -> bool {
        let (before, topology) = (&self.shared.shard, self.shared.topology.borrow());
        let now = topology.as_ref().and_then(|topology| topology.shard(&before.name));
        now.is_some_and(|now| now.epoch == before.epoch)
    }

    /// When the old master last acknowledged a write, and when the new one first did.
    pub(super) async fn gap(&self) -> (Instant, Instant) {
        let gap = |ledger: &Ledger| ledger.last_old.zip(ledger.first_new);
        let mut ledger = self.shared.ledger.subscribe();
        let ledger = ledger.wait_for(|ledger| gap(ledger).is_some()).await;
        ledger.ok().and_then(|ledger| gap(&ledger)).expect("the ledger outlives this wait")
    }

    pub(super) fn release_stragglers(&self) {
        self.shared.stragglers_may_go.send_replace(true);
    }

    /// Stops the clients, takes the key from the master, and compares it with what was promised.
    pub(super) async fn finish(self) -> Result<(Address, Counts)> {
        let Load { shared, clients } = self;
        shared.is_over.send_replace(true);
        // A write that arrived after the key was deleted would make it again.
        let _ = timeout(GRACE, clients.join_all()).await;
        let (master, _) = shared.master_from(shared.shard.epoch).await;
        let bitmap =
            match connect(&shared.pass, &master).await?.require(&["GETDEL", &shared.key]).await? {
                Value::Bulk(bitmap) => bitmap,
                _ => Vec::new(),
            };
        let is_set =
            |bit: usize| bitmap.get(bit / 8).is_some_and(|it| it & (0x80 >> (bit % 8)) > 0);
        let ledger = shared.ledger.borrow();
        let counts = Counts {
            acknowledged_writes: ledger.acknowledged.len(),
            lost_writes: ledger.acknowledged.iter().filter(|&&bit| !is_set(bit)).count(),
            reads: ledger.reads,
            stale_reads: ledger.stale_reads,
        };
        Ok((master, counts))
    }
}

impl Shared {
    /// Works on the master of the moment, and leaves it as soon as the sentinels name another.
    async fn follow(&self, job: Job) {
        while !*self.is_over.borrow() {
            let (master, epoch) = self.master_from(self.shard.epoch).await;
            let work = async { self.work(job, connect(&self.pass, &master).await?, epoch).await };
            tokio::select! {
                _ = work => sleep(PAUSE).await,
                _ = self.master_from(epoch.next()) => {}
            }
        }
    }

    async fn straggle(&self, job: Job, connection: Connection) {
        let (mut may_go, mut is_over) =
            (self.stragglers_may_go.subscribe(), self.is_over.subscribe());
        tokio::select! {
            _ = may_go.wait_for(|&may_go| may_go) => {}
            _ = is_over.wait_for(|&is_over| is_over) => return,
        }
        // A refusal is the right answer.
        let _ = self.work(job, connection, self.shard.epoch).await;
    }

    async fn work(&self, job: Job, mut connection: Connection, epoch: Epoch) -> Result<()> {
        while !*self.is_over.borrow() {
            match job {
                Job::Write => self.write(&mut connection, epoch).await?,
                Job::Read => self.read(&mut connection).await?,
            }
            sleep(PAUSE).await;
        }
        Ok(())
    }

    async fn write(&self, connection: &mut Connection, epoch: Epoch) -> Result<()> {
        let bit = self.ledger.borrow().bits_used;
        self.ledger.send_modify(|ledger| ledger.bits_used += 1);
        connection.require(&["SETBIT", &self.key, &bit.to_string(), "1"]).await?;
        self.ledger.send_modify(|ledger| {
            ledger.acknowledged.push(bit);
            match ledger.first_new {
                None if epoch == self.shard.epoch => ledger.last_old = Some(Instant::now()),
                None => ledger.first_new = Some(Instant::now()),
                Some(_) => {}
            }
        });
        Ok(())
    }

    async fn read(&self, connection: &mut Connection) -> Result<()> {
        let bit = *self.ledger.borrow().acknowledged.last().context("nothing is written")?;
        let reply = connection.require(&["GETBIT", &self.key, &bit.to_string()]).await?;
        self.ledger.send_modify(|ledger| {
            ledger.reads += 1;
            ledger.stale_reads += usize::from(reply != Value::Integer(1));
        });
        Ok(())
    }

    /// The shard's master and epoch, once that is at least `epoch`.
    async fn master_from(&self, epoch: Epoch) -> (Address, Epoch) {
        let mut watch = self.topology.clone();
        loop {
            if let Some(topology) = &*watch.borrow_and_update()
                && let Some(shard) = topology.shard(&self.shard.name).filter(|it| it.epoch >= epoch)
            {
                return (master_address(topology, shard), shard.epoch);
            }
            watch.changed().await.expect("the topology is followed for as long as it is watched");
        }
    }
}

/// Where this machine reaches a shard's master.
pub(super) fn master_address(topology: &Topology, shard: &Shard) -> Address {
    topology.nodes[&shard.master.node].address.clone()
}

/// Asks for the role first, as Sentinel clients do: outside a cluster, a replica serves any read.
async fn connect(pass: &Pass, master: &Address) -> Result<Connection> {
    let mut connection = pass.open(master).await?;
    let reply = connection.require(&["ROLE"]).await?;
    let Some([role, ..]) = reply.as_array() else { bail!("{master} does not tell its role") };
    ensure!(role.as_str() == Some("master"), "{master} is not a master");
    Ok(connection)
}
