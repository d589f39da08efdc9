//! The cluster that data goes into or comes from, and what is done on all its masters.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::HumanCount;
use skerry_net::cluster::Sentinels;
use skerry_protocol::resp::Value;
use skerry_protocol::{Address, Member, Shard, SlotSet, excerpt};
use tokio::runtime::Handle;

use super::retries::{Retries, may_pass};
use super::{PATIENCE, on_thread};
use crate::credentials::as_member;
use crate::link::Link;
use crate::operator::OperatorArgs;

/// Its methods block, and are not for the runtime's thread.
#[derive(Clone)]
pub(super) struct Cluster {
    sentinels: Arc<Sentinels>,
    runtime: Handle,
    pub(super) id: String,
    pub(super) is_sharded: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Master {
    pub(super) shard: String,
    pub(super) slots: SlotSet,
    pub(super) member: Member,
    pub(super) address: Address,
}

/// What a master holds, and what more it can.
pub(super) struct Holdings {
    pub(super) master: Master,
    keys: u64,
    pub(super) bytes: u64,
    room: u64,
    libraries: usize,
    evicted: u64,
    databases: usize,
}

/// The masters as they were found at one time.
pub(super) struct Inventory(pub(super) Vec<Holdings>);

impl Cluster {
    pub(super) async fn connect(operator: &OperatorArgs) -> Result<(Cluster, Inventory)> {
        let (sentinels, status) = operator.connect().await?;
        let topology = &status.topology;
        ensure!(!topology.shards.is_empty(), "the cluster has no shards yet: run `skerry init`");
        if let Some(shard) = topology.shards.iter().find(|shard| !topology.is_up(shard.master)) {
            bail!("the master of {} is down", shard.name);
        }
        let cluster = Cluster {
            sentinels: Arc::new(sentinels),
            runtime: Handle::current(),
            id: topology.cluster.to_string(),
            is_sharded: topology.shard(Shard::UNSHARDED).is_none(),
        };
        on_thread(move || cluster.inventory().map(|inventory| (cluster, inventory))).await
    }

    /// Between them they have every slot, once.
    pub(super) fn masters(&self) -> Result<Vec<Master>> {
        let mut retries = Retries::default();
        let topology = loop {
            match self.runtime.block_on(self.sentinels.status()) {
                Ok(status) => break status.topology,
                Err(error) => retries.wait(error.into())?,
            }
        };
        let masters = topology.shards.iter().map(|shard| Master {
            shard: shard.name.clone(),
            slots: if self.is_sharded { SlotSet::new(&shard.slots) } else { SlotSet::all() },
            member: shard.master,
            address: topology.nodes[&shard.master.node].address.clone(),
        });
        Ok(masters.collect())
    }

    /// Does `work` on every master, and again if a master or a slot has changed places meanwhile.
    pub(super) fn on_masters<T>(
        &self,
        mut work: impl FnMut(&Master, &mut Link) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut retries = Retries::default();
        loop {
            let masters = self.masters()?;
            let outcomes = masters.iter().map(|master| {
                let outcome = master.connect().and_then(|mut it| work(master, &mut it));
                outcome.with_context(|| master.to_string())
            });
            match outcomes.collect() {
                Ok(results) if self.masters()? == masters => return Ok(results),
                Ok(_) => retries.wait(anyhow!("the cluster keeps changing"))?,
                Err(error) if may_pass(&error) => retries.wait(error)?,
                Err(error) => return Err(error),
            }
        }
    }

    pub(super) fn inventory(&self) -> Result<Inventory> {
        let holdings = self.on_masters(|master, link| {
            let info = link.info()?;
            let databases = match link.call(&["CONFIG", "GET", "databases"])?.as_array() {
                Some([_, count]) if !self.is_sharded => count.as_str().unwrap_or("1").parse()?,
                _ => 1,
            };
            Ok(Holdings {
                master: master.clone(),
                keys: info.databases().map(|(_, keys)| keys).sum(),
                bytes: info.counted_memory(),
                room: info.room(),
                libraries: link.call(&["FUNCTION", "LIST"])?.as_array().map_or(0, <[Value]>::len),
                evicted: info.number("evicted_keys"),
                databases,
            })
        });
        holdings.map(Inventory)
    }

    /// Leaves every master with these function libraries and no others.
    pub(super) fn set_libraries<'a>(&self, codes: impl Iterator<Item = &'a [u8]>) -> Result<()> {
        let payload = skerry_rdb::dump_libraries(codes);
        let command = [&b"FUNCTION"[..], b"RESTORE", &payload, b"FLUSH"];
        self.on_masters(|_, link| link.call(&command)).map(drop).context("cannot load functions")
    }

    /// Removes the keys of one database, or of all.
    pub(super) fn flush(&self, db: Option<usize>) -> Result<()> {
        let flushed = self.on_masters(|_, link| {
            link.select(db.unwrap_or(0))?;
            link.call(&[if db.is_some() { "FLUSHDB" } else { "FLUSHALL" }])
        });
        flushed.map(drop).context("cannot remove the cluster's keys")
    }

    /// Visits every key of a database at least once.
    pub(super) fn for_each_key(
        &self,
        db: usize,
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let walks = self.on_masters(|_, link| {
            link.select(db)?;
            let mut cursor = "0".to_owned();
            loop {
                let page = link.call(&["SCAN", &cursor, "COUNT", "1000"])?;
                let Some([next, Value::Array(keys)]) = page.as_array() else {
                    bail!("its answer to SCAN is malformed")
                };
                for key in keys {
                    if let Value::Bulk(key) = key {
                        visit(key)?;
                    }
                }
                match next.as_str() {
                    None | Some("0") => return Ok(()),
                    Some(next) => cursor = next.to_owned(),
                }
            }
        });
        walks.map(drop)
    }

    /// A master that evicts takes every write, so only its count tells that data is missing.
    /// Returns the number of keys that there are.
    pub(super) fn require_no_evictions(&self, before: &Inventory) -> Result<u64> {
        let after = self.inventory()?;
        for now in &after.0 {
            let earlier = before.0.iter().find(|it| it.master.member == now.master.member);
            let evicted = now.evicted.saturating_sub(earlier.map_or(0, |it| it.evicted));
            ensure!(
                evicted == 0,
                "{} has no room: it evicted {evicted} keys. Raise its maxmemory, or add a shard",
                now.master.shard
            );
        }
        Ok(after.keys())
    }
}

impl Master {
    pub(super) fn connect(&self) -> Result<Link> {
        Link::open(as_member(), &self.address, PATIENCE)
    }
}

impl fmt::Display for Master {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.shard, self.address)
    }
}

impl Holdings {
    pub(super) fn room_once_empty(&self) -> u64 {
        self.room.saturating_add(if self.keys > 0 { self.bytes } else { 0 })
    }
}

impl Inventory {
    pub(super) fn keys(&self) -> u64 {
        self.0.iter().map(|it| it.keys).sum()
    }

    pub(super) fn databases(&self) -> usize {
        self.0.iter().map(|it| it.databases).min().unwrap_or(1)
    }

    /// What there is to lose, if anything. That is refused unless it is to be replaced.
    pub(super) fn warning(&self, replaces: bool) -> Result<Option<String>> {
        let libraries = self.0.iter().map(|it| it.libraries).max().unwrap_or(0);
        if self.keys() == 0 && libraries == 0 {
            return Ok(None);
        }
        let data = format!("{} keys and {libraries} function libraries", HumanCount(self.keys()));
        ensure!(replaces, "the cluster already holds {data}. Add --replace to delete them first");
        Ok(Some(format!("This deletes the cluster's {data}.")))
    }
}

pub(super) fn require_database(databases: usize, db: usize, key: Option<&[u8]>) -> Result<()> {
    if db < databases {
        return Ok(());
    }
    let example = key.map(|key| format!(", such as {:?}", excerpt(key))).unwrap_or_default();
    let limit = match databases {
        1 => "only database 0. An unsharded group can have more".to_owned(),
        _ => format!("only {databases} databases"),
    };
    bail!("database {db} has keys{example}, and the cluster has {limit}")
}
