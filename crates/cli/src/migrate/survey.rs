//! How much each slot holds, and whether a shard has room for more.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use indicatif::HumanBytes;
use skerry_net::cluster::{Move, Status};
use skerry_protocol::resp::Value;
use skerry_protocol::{Shard, Slot, SlotSet, Topology};
use tokio::time::timeout;

use crate::connection::Connection;
use crate::info::Info;

/// A node measures only this many slots between two clients' requests.
const SLOTS_PER_QUESTION: usize = 128;
const PATIENCE: Duration = Duration::from_secs(5);

/// The keys and the bytes of each slot.
pub(crate) struct Survey(pub(crate) Vec<(u64, u64)>);

impl Survey {
    /// Slots other than those wanted count as empty.
    pub(crate) async fn take(status: &Status, wanted: &SlotSet) -> Result<Survey> {
        let topology = &status.topology;
        let shards = topology.shards.iter().filter(|shard| shard.name != Shard::UNSHARDED);
        let asked = shards.map(async |shard| {
            let slots = wanted & &SlotSet::new(&shard.slots);
            measure(topology, shard, &slots)
                .await
                .with_context(|| format!("cannot measure {}", shard.name))
        });
        let mut sizes = vec![(0, 0); Slot::COUNT];
        for (slot, size) in try_join_all(asked).await?.into_iter().flatten() {
            *sizes.get_mut(slot).context("a node named a slot that there is not")? = size;
        }
        Ok(Survey(sizes))
    }

    pub(super) fn size_of(&self, slots: &SlotSet) -> (u64, u64) {
        let sizes = slots.iter().map(|slot| self.0[slot.index()]);
        sizes.fold((0, 0), |(keys, bytes), size| (keys + size.0, bytes + size.1))
    }

    pub(super) async fn require_room(&self, topology: &Topology, moves: &[Move]) -> Result<()> {
        for shard in
            topology.shards.iter().filter(|shard| moves.iter().any(|it| it.to == shard.name))
        {
            let incoming = moves.iter().filter(|it| it.to == shard.name);
            let needed: u64 = incoming.map(|it| self.size_of(&it.slots).1).sum();
            let room = room(topology, shard)
                .await
                .with_context(|| format!("cannot measure {}", shard.name))?;
            ensure!(
                needed <= room,
                "{} has no room: the slots take {}, and its maxmemory leaves {}",
                shard.name,
                HumanBytes(needed),
                HumanBytes(room),
            );
        }
        Ok(())
    }
}

async fn open(topology: &Topology, shard: &Shard) -> Result<Connection> {
    let master = &topology.nodes[&shard.master.node].address;
    ensure!(topology.is_up(shard.master), "its master, {master}, is down");
    Connection::open_within(master, PATIENCE).await
}

async fn measure(
    topology: &Topology,
    shard: &Shard,
    slots: &SlotSet,
) -> Result<Vec<(usize, (u64, u64))>> {
    let mut sizes = Vec::new();
    if slots.is_empty() {
        return Ok(sizes);
    }
    let mut master = open(topology, shard).await?;
    for part in Vec::from_iter(slots.iter()).chunks(SLOTS_PER_QUESTION) {
        let [first, last] = [part[0], part[part.len() - 1]].map(|slot| slot.to_string());
        let question = ["CLUSTER", "SLOT-STATS", "SLOTSRANGE", &first, &last];
        let reply = timeout(PATIENCE, master.require(&question)).await??;
        let read = |entry: &Value| {
            let [slot, figures] = entry.as_array()? else { return None };
            let figure = |at: usize| figures.as_array()?.get(at)?.as_integer().map(|it| it as u64);
            Some((slot.as_integer()? as usize, (figure(1)?, figure(3)?)))
        };
        let entries =
            reply.as_array().and_then(|it| it.iter().map(read).collect::<Option<Vec<_>>>());
        sizes.extend(entries.context("its answer is malformed")?);
    }
    Ok(sizes)
}

/// The bytes that a shard's master can take before it reaches its limit.
async fn room(topology: &Topology, shard: &Shard) -> Result<u64> {
    let info =
        timeout(PATIENCE, open(topology, shard).await?.require(&["INFO", "memory"])).await??;
    reported_room(&Info::read(&info))
}

/// A missing figure would count as zero, and so make room where there may be none.
fn reported_room(info: &Info) -> Result<u64> {
    for name in ["used_memory", "mem_not_counted_for_evict", "maxmemory"] {
        let figure = info.get(name).and_then(|it| it.parse::<u64>().ok());
        figure.with_context(|| format!("it reports no {name}"))?;
    }
    Ok(info.room())
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIGURES: [&str; 3] =
        ["used_memory:700", "mem_not_counted_for_evict:100", "maxmemory:1000"];

    fn room_with(lines: &[&str]) -> Result<u64> {
        reported_room(&Info::read(&Value::Bulk(lines.join("\r\n").into_bytes())))
    }

    #[test]
    fn the_room_is_what_the_counted_memory_leaves_of_any_limit() {
        assert_eq!(room_with(&FIGURES).unwrap(), 400);
        assert_eq!(room_with(&[FIGURES[0], FIGURES[1], "maxmemory:0"]).unwrap(), u64::MAX);
    }

    #[test]
    fn a_figure_that_is_omitted_or_garbled_is_not_taken_for_zero() {
        for (index, figure) in FIGURES.iter().enumerate() {
            let (name, _) = figure.split_once(':').unwrap();
            for stand_in in ["", &format!("{name}:much")] {
                let mut lines = FIGURES;
                lines[index] = stand_in;
                let error = room_with(&lines).unwrap_err();
                assert_eq!(error.to_string(), format!("it reports no {name}"));
            }
        }
    }
}
