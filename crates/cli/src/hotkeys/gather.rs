//! Asks the nodes, and merges their answers.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use skerry_net::cluster::Status;
use skerry_protocol::resp::Value;
use skerry_protocol::{Address, Shard, Topology};
use tokio::time::{sleep, timeout};

use super::{Heat, HotKey, HotSlot, Key, LargeKey, keep_top};
use crate::connection::Connection;
use crate::health::probe;
use crate::progress::{Progress, Unit};

const PATIENCE: Duration = Duration::from_secs(10);
/// A key may be among the busiest of its shard, and not among as many of one replica's.
const SPARE_KEYS: usize = 100;

/// Replicas are sampled too, since clients may read from them.
pub(super) async fn heat(topology: &Topology, duration: Duration, top: usize) -> Result<Heat> {
    let nodes = topology.shards.iter().flat_map(|shard| shard.nodes().map(move |id| (shard, id)));
    let nodes =
        nodes.map(|(shard, id)| (shard, &topology.nodes[&id])).filter(|(_, node)| !node.down);
    let started = nodes.map(async |(shard, node)| {
        let mut node = Node::open(shard, &node.address).await?;
        node.ask(&["SKERRY.SAMPLE"], |_| Some(())).await.map(|()| node)
    });
    let mut nodes = try_join_all(started).await?;
    let started = Instant::now();
    sleep(duration).await;

    let mut heat = Heat { seconds: started.elapsed().as_secs_f64(), ..Heat::default() };
    let command = ["SKERRY.HOTTEST", &(top + SPARE_KEYS).to_string()];
    let answers = nodes.iter_mut().map(async |node| {
        let shard = node.shard;
        node.ask(&command, |reply| read_heat(reply, shard)).await
    });
    let (mut keys, mut slots) = (BTreeMap::<_, (u64, u64)>::new(), BTreeMap::<_, u64>::new());
    for part in try_join_all(answers).await? {
        heat.uses += part.uses;
        for HotKey { key, reads, writes } in part.hottest_keys {
            let sums = keys.entry(key).or_default();
            *sums = (sums.0 + reads, sums.1 + writes);
        }
        for HotSlot { slot, shard, uses } in part.hottest_slots {
            *slots.entry((slot, shard)).or_default() += uses;
        }
    }
    heat.hottest_keys.extend(keys.into_iter().map(|(key, (reads, writes))| HotKey {
        key,
        reads,
        writes,
    }));
    heat.hottest_slots.extend(slots.into_iter().map(|((slot, shard), uses)| HotSlot {
        slot,
        shard,
        uses,
    }));
    keep_top(&mut heat.hottest_keys, top, |it| it.reads + it.writes);
    keep_top(&mut heat.hottest_slots, top, |it| it.uses);
    Ok(heat)
}

fn read_heat(reply: &Value, shard: &Shard) -> Option<Heat> {
    let [uses, keys, slots] = reply.as_array()? else { return None };
    let hottest_keys = rows(keys, |row| {
        let [Value::Bulk(name), db, reads, writes] = row else { return None };
        Some(HotKey {
            key: Key::new(name, number(db)?, shard),
            reads: number(reads)?,
            writes: number(writes)?,
        })
    })?;
    let hottest_slots = rows(slots, |row| {
        let [slot, uses] = row else { return None };
        Some(HotSlot { slot: number(slot)?, shard: shard.name.clone(), uses: number(uses)? })
    })?;
    Some(Heat { seconds: 0.0, uses: number(uses)?, hottest_keys, hottest_slots })
}

pub(super) async fn largest_keys(status: &Status, top: usize) -> Result<Vec<LargeKey>> {
    let Status { topology, reports, .. } = status;
    let total = topology.shards.iter().filter_map(|it| Some(reports.get(&it.master.node)?.keys));
    let (progress, walked) = (RefCell::new(Progress::new(Unit::Keys, total.sum())), Cell::new(0));
    let walks = topology.shards.iter().map(async |shard| {
        let address = &topology.nodes[&shard.master.node].address;
        let (mut master, mut largest) = (Node::open(shard, address).await?, Vec::new());
        let info =
            probe::info(address).await.with_context(|| format!("cannot examine {address}"))?;
        for (db, _) in info.databases() {
            master.ask(&["SELECT", &db.to_string()], |_| Some(())).await?;
            let mut cursor = Some(0);
            while let Some(from) = cursor {
                let command = ["SKERRY.LARGEST", &from.to_string(), &top.to_string()];
                let step = master.ask(&command, |reply| read_step(reply, db as u64, shard)).await?;
                cursor = Some(step.next).filter(|&next| next != 0);
                largest.extend(step.largest);
                keep_top(&mut largest, top, |it| it.bytes);
                walked.set(walked.get() + step.walked);
                progress.borrow_mut().show("measuring", walked.get());
            }
        }
        anyhow::Ok(largest)
    });
    let mut largest = try_join_all(walks).await?.into_iter().flatten().collect();
    keep_top(&mut largest, top, |it: &LargeKey| it.bytes);
    Ok(largest)
}

struct Step {
    next: u64,
    walked: u64,
    largest: Vec<LargeKey>,
}

fn read_step(reply: &Value, db: u64, shard: &Shard) -> Option<Step> {
    let [next, walked, keys] = reply.as_array()? else { return None };
    let largest = rows(keys, |row| {
        let [Value::Bulk(name), kind, bytes] = row else { return None };
        let (key, kind) = (Key::new(name, db, shard), kind.as_str()?.to_owned());
        Some(LargeKey { key, kind, bytes: number(bytes)? })
    })?;
    Some(Step { next: number(next)?, walked: number(walked)?, largest })
}

fn rows<T>(rows: &Value, read: impl Fn(&[Value]) -> Option<T>) -> Option<Vec<T>> {
    rows.as_array()?.iter().map(|row| read(row.as_array()?)).collect()
}

fn number(value: &Value) -> Option<u64> {
    value.as_integer()?.try_into().ok()
}

struct Node<'a> {
    shard: &'a Shard,
    address: &'a Address,
    connection: Connection,
}

impl<'a> Node<'a> {
    async fn open(shard: &'a Shard, address: &'a Address) -> Result<Node<'a>> {
        let connection = Connection::open_within(address, PATIENCE).await?;
        Ok(Node { shard, address, connection })
    }

    async fn ask<T>(&mut self, command: &[&str], read: impl Fn(&Value) -> Option<T>) -> Result<T> {
        let answer = async {
            let reply = timeout(PATIENCE, self.connection.require(command)).await??;
            read(&reply).context("its answer is malformed")
        };
        answer.await.with_context(|| format!("cannot examine {}", self.address))
    }
}
