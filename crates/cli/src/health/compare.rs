//! Compares each replica's data with its master's, as both were at one offset of the log.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::future::{join_all, try_join_all};
use skerry_protocol::resp::Value;
use skerry_protocol::{Address, Shard, SlotRange, SlotSet, Topology};
use tokio::time::{sleep, timeout};

use super::Verdict;
use crate::connection::Connection;

/// For one answer. A node may first have to finish a save.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A slot's number of keys, and then their digest.
const SLOT_BYTES: usize = 16;

impl Verdict {
    /// Adds what comparing finds. A replica that is out of sync is a problem already.
    pub(crate) async fn compare_data(&mut self, topology: &Topology) {
        let shards = topology.shards.iter().map(|shard| compare(topology, shard));
        let mut compared = 0;
        for (shard, outcome) in topology.shards.iter().zip(join_all(shards).await) {
            let name = &shard.name;
            let replicas = outcome.unwrap_or_else(|error| {
                self.add(
                    format!("{name} could not be compared: {error:#}"),
                    "try again".to_owned(),
                );
                Vec::new()
            });
            compared += replicas.len();
            for (replica, slots) in replicas.iter().filter(|(_, slots)| !slots.is_empty()) {
                self.add(
                    format!("{name}: replica {replica} differs from its master in slots {slots}"),
                    format!(
                        "if the master is right, stop {replica}, empty its data folder, and start \
                         it again. Until then, a failover could promote it"
                    ),
                );
            }
        }
        self.replicas_compared = Some(compared);
    }
}

/// Each in-sync replica, with the slots in which it differs.
async fn compare(topology: &Topology, shard: &Shard) -> Result<Vec<(Address, SlotSet)>> {
    let copies =
        shard.nodes().filter(|&id| id == shard.master.node || topology.is_in_sync(shard, id));
    let addresses = Vec::from_iter(copies.map(|id| &topology.nodes[&id].address));
    if addresses.len() == 1 {
        return Ok(Vec::new());
    }
    let name = format!("{:016x}", fastrand::u64(..));
    let mut copies = try_join_all(addresses.iter().map(|it| Holder::prepare(it, &name))).await?;
    copies[0].ask("MARK").await?;
    let digests = try_join_all(copies.iter_mut().map(Holder::digests)).await?;
    let differences = digests[1..].iter().map(|replica| {
        let pairs = digests[0].chunks(SLOT_BYTES).zip(replica.chunks(SLOT_BYTES));
        let slots = SlotRange::ALL.slots().zip(pairs);
        slots.filter(|(_, (master, replica))| master != replica).map(|(slot, _)| slot).collect()
    });
    Ok(addresses[1..].iter().map(|&it| it.clone()).zip(differences).collect())
}

/// A node that holds a copy of the shard's data.
struct Holder<'a> {
    address: &'a Address,
    name: &'a str,
    connection: Connection,
}

impl<'a> Holder<'a> {
    async fn prepare(address: &'a Address, name: &'a str) -> Result<Holder<'a>> {
        let connection = Connection::open_within(address, PATIENCE).await?;
        let mut holder = Holder { address, name, connection };
        holder.ask("PREPARE").await.map(|_| holder)
    }

    async fn digests(&mut self) -> Result<Vec<u8>> {
        let whole = SlotRange::ALL.slots().len() * SLOT_BYTES;
        loop {
            match self.ask("RESULT").await? {
                Value::Bulk(digests) if digests.len() == whole => return Ok(digests),
                Value::Null => sleep(POLL_INTERVAL).await,
                _ => bail!("the answer of {} is malformed", self.address),
            }
        }
    }

    async fn ask(&mut self, step: &str) -> Result<Value> {
        let command = ["SKERRY.DIGEST", step, self.name];
        let answer = async { timeout(PATIENCE, self.connection.require(&command)).await? };
        answer.await.with_context(|| self.address.to_string())
    }
}
