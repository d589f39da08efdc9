//! The servers under test, as found from the one address that the user gave.
//!
//! They are looked up once. If slots move during a run, the redirections count as errors.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use skerry_protocol::resp::Value;
use skerry_protocol::{Address, Slot};

use super::session::Session;
use crate::connection::Pass;
use crate::slot_map;

const REPLICA_POLL: Duration = Duration::from_millis(10);

pub(super) struct Target {
    pub(super) masters: Vec<Master>,
    /// In a cluster, the index in `masters` of each slot's owner.
    pub(super) owners: Option<Vec<usize>>,
    pass: Pass,
    timeout: Duration,
}

pub(super) struct Master {
    pub(super) address: Address,
    pub(super) replicas: Vec<Address>,
}

impl Target {
    pub(super) fn discover(seed: &Address, pass: Pass, timeout: Duration) -> Result<Target> {
        let mut session = Session::open(&pass, seed, timeout)?;
        session.require(&["PING"])?;
        let mut target = Target { masters: Vec::new(), owners: None, pass, timeout };
        match session.ask(&["CLUSTER", "SLOTS"])? {
            Some(slots) => target.add_cluster(seed, &slots)?,
            None => target.add_master(seed)?,
        }
        Ok(target)
    }

    /// Masters and replicas.
    pub(super) fn servers(&self) -> impl Iterator<Item = &Address> {
        self.masters.iter().flat_map(|master| master.replicas.iter().chain([&master.address]))
    }

    pub(super) fn open(&self, server: &Address) -> Result<Session> {
        Session::open(&self.pass, server, self.timeout)
    }

    /// Waits until replicas have applied all that their masters have. An asynchronous replica would
    /// otherwise do part of a run's work after its CPU time had been read.
    pub(super) fn wait_for_replicas(&self) -> Result<()> {
        let offset = |server| -> Result<Option<u64>> {
            let info = self.open(server)?.info("replication")?;
            Ok(info.get("master_repl_offset").and_then(|offset| offset.parse().ok()))
        };
        let deadline = Instant::now() + self.timeout;
        for Master { address, replicas } in self.masters.iter().filter(|m| !m.replicas.is_empty()) {
            let goal = offset(address)?;
            for replica in replicas {
                while offset(replica)? < goal {
                    ensure!(
                        Instant::now() < deadline,
                        "the replica {replica} did not catch up with {address} within {:?}",
                        self.timeout
                    );
                    thread::sleep(REPLICA_POLL);
                }
            }
        }
        Ok(())
    }

    fn add_cluster(&mut self, seed: &Address, slots: &Value) -> Result<()> {
        let ranges = slot_map::read(slots, seed)
            .with_context(|| format!("cannot understand the reply of {seed} to CLUSTER SLOTS"))?;
        let mut owners = vec![None; Slot::COUNT];
        let mut indexes = HashMap::new();
        for (range, master) in &ranges {
            let index = *indexes.entry(master).or_insert(self.masters.len());
            if index == self.masters.len() {
                self.add_master(master)?;
            }
            range.slots().for_each(|slot| owners[slot.index()] = Some(index));
        }
        let owners = owners.into_iter().enumerate().map(|(slot, owner)| {
            owner.with_context(|| format!("the cluster at {seed} has no master for slot {slot}"))
        });
        self.owners = Some(owners.collect::<Result<_>>()?);
        Ok(())
    }

    /// Replicas are taken from `INFO`, which works outside a cluster too. Redis also leaves them
    /// out of `CLUSTER SLOTS` until the first write has reached them.
    fn add_master(&mut self, address: &Address) -> Result<()> {
        let info = self.open(address)?.info("replication")?;
        let listed = (0..).map_while(|index| info.get(&format!("slave{index}")));
        let replicas = listed.filter_map(replica_address).map(|replica| {
            let reached = self.open(&replica).map(|_| replica);
            reached.with_context(|| format!("a replica of {address} is out of reach"))
        });
        let replicas = replicas.collect::<Result<_>>()?;
        self.masters.push(Master { address: address.clone(), replicas });
        Ok(())
    }
}

/// Reads a line such as `ip=10.0.0.2,port=6379,state=online,offset=14,lag=0`.
fn replica_address(line: &str) -> Option<Address> {
    let field = |name: &str| line.split(',').find_map(|field| field.strip_prefix(name));
    Some(Address::new(field("ip=")?, field("port=")?.parse().ok()?))
}
