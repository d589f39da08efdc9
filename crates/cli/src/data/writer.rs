//! Writes keys to a cluster: pipelined, to all shards at once, through failovers and migrations.
//!
//! Commands go in *units*, each about one key. A unit replaces its key whole, so whatever became of
//! it, it can be sent again from its start. The exception is an edit, which is never repeated: its
//! key is reported as spoiled. One wave of units is in flight while the next is gathered, and every
//! outcome of a wave is known before the next is sent. Between two calls of [`Writer::finish`], a
//! key may be replaced once, and not edited after that.

use std::collections::{BTreeMap, HashMap};
use std::mem::take;
use std::ops::Range;

use anyhow::{Context, Result, anyhow};
use skerry_engine::{Exporter, is_one_set};
use skerry_protocol::resp::{ReplyScanner, encode_request};
use skerry_protocol::{Member, Slot, excerpt};
use skerry_store::{Body, Kind, Time};

use super::retries::{Retries, may_pass};
use super::target::{Cluster, Master};
use crate::link::{Link, Refusal};

const WAVE_BYTES_PER_SHARD: usize = 256 * 1024;

/// A database, and a key of it.
pub(super) type Name = (usize, Vec<u8>);

pub(super) struct Writer {
    cluster: Cluster,
    masters: Vec<Master>,
    links: HashMap<Member, Link>,
    /// The id of the latest connection to each master, whether that is still open or not.
    clients: HashMap<Member, i64>,
    gathering: Wave,
    in_flight: Wave,
    /// For each master's index, its units of the wave in flight, and whether they were sent.
    shares: Vec<(usize, Vec<Unit>, Result<()>)>,
    spoiled: Vec<Name>,
}

#[derive(Default)]
struct Wave {
    db: usize,
    /// Each unit's key, and then its commands.
    bytes: Vec<u8>,
    units: Vec<Unit>,
}

struct Unit {
    key: Range<usize>,
    requests: Range<usize>,
    commands: usize,
    is_edit: bool,
}

impl Writer {
    pub(super) fn new(cluster: &Cluster) -> Result<Writer> {
        Ok(Writer {
            cluster: cluster.clone(),
            masters: cluster.masters()?,
            links: HashMap::new(),
            clients: HashMap::new(),
            gathering: Wave::default(),
            in_flight: Wave::default(),
            shares: Vec::new(),
            spoiled: Vec::new(),
        })
    }

    /// Returns how many bytes of commands that takes.
    pub(super) fn put(
        &mut self,
        (db, key): (usize, &[u8]),
        kind: Kind,
        body: Body<'_>,
        deadline: Option<Time>,
    ) -> Result<usize> {
        self.add(db, key, false, |out| {
            if !is_one_set(kind, body) {
                encode_request(out, &[b"UNLINK", key]);
            }
            let mut exporter = Exporter::new(out);
            let exported = exporter.export_value(key, kind, body, deadline);
            exported.and_then(|()| exporter.finish()).expect("writing to memory cannot fail");
        })
    }

    pub(super) fn remove(&mut self, db: usize, key: &[u8]) -> Result<()> {
        self.add(db, key, false, |out| encode_request(out, &[b"UNLINK", key])).map(drop)
    }

    pub(super) fn edit(&mut self, db: usize, key: &[u8], request: &[u8]) -> Result<()> {
        self.add(db, key, true, |out| out.extend_from_slice(request)).map(drop)
    }

    /// Waits until everything is committed. Returns the keys whose edits may not have been made.
    pub(super) fn finish(&mut self) -> Result<Vec<Name>> {
        self.launch()?;
        self.settle()?;
        Ok(take(&mut self.spoiled))
    }

    fn add(
        &mut self,
        db: usize,
        key: &[u8],
        is_edit: bool,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> Result<usize> {
        let is_full = self.gathering.bytes.len() >= WAVE_BYTES_PER_SHARD * self.masters.len();
        if is_full || self.gathering.db != db {
            self.launch()?;
            self.gathering.db = db;
        }
        let Wave { bytes, units, .. } = &mut self.gathering;
        bytes.extend_from_slice(key);
        let start = bytes.len();
        write(bytes);
        // A request has the form of a reply.
        let (mut commands, mut rest) = (0, &bytes[start..]);
        while let Some(len) = ReplyScanner::default().scan(rest)? {
            (commands, rest) = (commands + 1, &rest[len..]);
        }
        let (key, requests) = (start - key.len()..start, start..bytes.len());
        units.push(Unit { key, requests, commands, is_edit });
        Ok(bytes.len() - start)
    }

    fn launch(&mut self) -> Result<()> {
        self.settle()?;
        self.in_flight = take(&mut self.gathering);
        let units = take(&mut self.in_flight.units);
        self.send(units)
    }

    fn send(&mut self, units: Vec<Unit>) -> Result<()> {
        let mut shares = BTreeMap::<usize, (Vec<Unit>, Vec<u8>)>::new();
        for unit in units {
            let slot = Slot::of(&self.in_flight.bytes[unit.key.clone()]);
            let owner = self.masters.iter().position(|master| master.slots.contains(slot));
            let owner = owner.with_context(|| format!("no shard has slot {slot}"))?;
            let (units, requests) = shares.entry(owner).or_default();
            requests.extend_from_slice(&self.in_flight.bytes[unit.requests.clone()]);
            units.push(unit);
        }
        for (owner, (units, requests)) in shares {
            let db = self.in_flight.db;
            let sent = self.link(owner).and_then(|link| {
                link.select(db)?;
                link.send_bytes(&requests)
            });
            self.shares.push((owner, units, sent));
        }
        Ok(())
    }

    fn link(&mut self, owner: usize) -> Result<&mut Link> {
        let master @ Master { member, .. } = &self.masters[owner];
        if !self.links.contains_key(member) {
            let mut link = master.connect()?;
            // What an abandoned connection has yet to run must not run among its repeats.
            if let Some(old) = self.clients.get(member) {
                link.call(&["CLIENT", "KILL", "ID", &old.to_string()])?;
            }
            let id = link.call(&["CLIENT", "ID"])?.as_integer().context("it gave no client id")?;
            self.clients.insert(*member, id);
            self.links.insert(*member, link);
        }
        Ok(self.links.get_mut(member).expect("it has just been opened"))
    }

    /// Learns the outcome of each unit in flight, and sends those that failed until they succeed.
    fn settle(&mut self) -> Result<()> {
        let mut retries = Retries::default();
        loop {
            let (mut again, mut setback) = (Vec::new(), None);
            for (owner, units, sent) in take(&mut self.shares) {
                let Master { shard, member, .. } = &self.masters[owner];
                let mut link = sent.map(|()| self.links.remove(member).expect("it was sent on"));
                for unit in units {
                    let refusal = match link.as_mut().map(|link| first_refusal(link, &unit)) {
                        Ok(Ok(None)) => continue,
                        Ok(Ok(Some(refusal))) => Some(anyhow!(refusal)),
                        Ok(Err(broken)) => {
                            link = Err(broken);
                            None
                        }
                        Err(_) => None,
                    };
                    let key = &self.in_flight.bytes[unit.key.clone()];
                    match refusal {
                        _ if unit.is_edit => self.spoiled.push((self.in_flight.db, key.to_vec())),
                        Some(refusal) if !may_pass(&refusal) => {
                            let key = excerpt(key);
                            return Err(refusal.context(format!("{shard} refused the key {key:?}")));
                        }
                        refusal => {
                            setback = refusal.or(setback);
                            again.push(unit);
                        }
                    }
                }
                match link {
                    Ok(link) => _ = self.links.insert(*member, link),
                    Err(broken) => {
                        self.links.remove(member);
                        setback = Some(broken.context(format!("cannot write to {shard}")));
                    }
                }
            }
            let Some(setback) = setback else { return Ok(()) };
            // Flattened, so that no caller takes it for a setback of its own.
            retries.wait(anyhow!("{setback:#}"))?;
            self.masters = self.cluster.masters()?;
            self.send(again)?;
        }
    }
}

/// Reads all the replies to a unit.
fn first_refusal(link: &mut Link, unit: &Unit) -> Result<Option<Refusal>> {
    let mut refusal = None;
    for _ in 0..unit.commands {
        if let ([b'-', text @ ..], None) = (link.receive_bytes()?, &refusal) {
            refusal = Some(Refusal(String::from_utf8_lossy(text).trim_end().to_owned()));
        }
    }
    Ok(refusal)
}
