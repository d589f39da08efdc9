//! `skerry hotkeys`: the busiest and the largest keys and slots of a whole cluster.

mod gather;

use std::cmp::Reverse;
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;
use skerry_protocol::{Shard, Slot, SlotRange, SlotSet, Topology};

use crate::migrate::Survey;
use crate::operator::OperatorArgs;
use crate::status::table;

const LONGEST_SAMPLE: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    skerry hotkeys\n  \
    skerry hotkeys --only largest\n  \
    skerry hotkeys --only hottest --duration 30s --top 1000 --json | jq -r '.hottest_keys[].key'")]
pub(crate) struct HotkeysArgs {
    /// How long to count uses of keys
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// How many keys and slots to list
    #[arg(long, value_name = "NUMBER", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=4096))]
    top: u16,
    /// Skip the other half of the work
    #[arg(long, value_enum)]
    only: Option<Half>,
    #[command(flatten)]
    operator: OperatorArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Half {
    Hottest,
    Largest,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    heat: Option<Heat>,
    #[serde(flatten)]
    bulk: Option<Bulk>,
}

#[derive(Default, Serialize)]
struct Heat {
    seconds: f64,
    /// A command uses each key that it names.
    uses: u64,
    hottest_keys: Vec<HotKey>,
    hottest_slots: Vec<HotSlot>,
}

#[derive(Serialize)]
struct Bulk {
    largest_keys: Vec<LargeKey>,
    largest_slots: Vec<LargeSlot>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Key {
    key: String,
    /// The name is not printable text, and so has escapes such as `\xff`.
    is_escaped: bool,
    db: u64,
    slot: usize,
    shard: String,
}

#[derive(Serialize)]
struct HotKey {
    #[serde(flatten)]
    key: Key,
    reads: u64,
    writes: u64,
}

#[derive(Serialize)]
struct HotSlot {
    slot: u64,
    shard: String,
    uses: u64,
}

#[derive(Serialize)]
struct LargeKey {
    #[serde(flatten)]
    key: Key,
    #[serde(rename = "type")]
    kind: String,
    bytes: u64,
}

#[derive(Serialize)]
struct LargeSlot {
    slot: usize,
    shard: String,
    keys: u64,
    bytes: u64,
}

pub(crate) async fn run(HotkeysArgs { duration, top, only, operator }: HotkeysArgs) -> Result<()> {
    ensure!(!duration.is_zero() && duration <= LONGEST_SAMPLE, "--duration must be 1ms to 1h");
    let (status, top) = (operator.connect().await?.1, usize::from(top));
    for Shard { name, master, .. } in &status.topology.shards {
        ensure!(status.topology.is_up(*master), "{name} has no master: see `skerry check`");
    }
    let mut report = Report { heat: None, bulk: None };
    if only != Some(Half::Largest) {
        eprintln!("counting uses for {}", humantime::format_duration(duration));
        report.heat = Some(gather::heat(&status.topology, duration, top).await?);
    }
    if only != Some(Half::Hottest) {
        let largest_keys = gather::largest_keys(&status, top).await?;
        let survey = Survey::take(&status, &SlotSet::all()).await?;
        let largest_slots = largest_slots(&status.topology, &survey, top);
        report.bulk = Some(Bulk { largest_keys, largest_slots });
    }
    operator.print(&report, describe)
}

fn largest_slots(topology: &Topology, survey: &Survey, top: usize) -> Vec<LargeSlot> {
    let slots = SlotRange::ALL.slots().zip(&survey.0).filter(|(_, (keys, _))| *keys > 0);
    let slots = slots.filter_map(|(slot, &(keys, bytes))| {
        Some(LargeSlot {
            slot: slot.index(),
            shard: topology.owner(slot)?.name.clone(),
            keys,
            bytes,
        })
    });
    let mut slots = slots.collect();
    keep_top(&mut slots, top, |it| it.bytes);
    slots
}

fn keep_top<T>(all: &mut Vec<T>, top: usize, weight: fn(&T) -> u64) {
    all.sort_by_key(|it| Reverse(weight(it)));
    all.truncate(top);
}

impl Key {
    fn new(name: &[u8], db: u64, shard: &Shard) -> Key {
        let text = str::from_utf8(name).ok().filter(|text| !text.contains(char::is_control));
        Key {
            key: text.map_or_else(|| name.escape_ascii().to_string(), str::to_owned),
            is_escaped: text.is_none(),
            db,
            slot: Slot::of(name).index(),
            shard: shard.name.clone(),
        }
    }

    fn cells(&self) -> [String; 3] {
        let Key { key, db, slot, shard, .. } = self;
        let key = if *db == 0 { key.clone() } else { format!("{key} (db {db})") };
        [key, slot.to_string(), shard.clone()]
    }
}

fn describe(Report { heat, bulk }: &Report) -> String {
    let mut parts = Vec::new();
    if let Some(Heat { seconds, uses: all, hottest_keys, hottest_slots }) = heat {
        let rate = |uses: u64| format!("{:.1}", uses as f64 / seconds);
        let share = |uses: u64| format!("{:.1}%", 100.0 * uses as f64 / *all as f64);
        let keys = hottest_keys.iter().map(|HotKey { key, reads, writes }| {
            let [key, slot, shard] = key.cells();
            [key, slot, shard, rate(*reads), rate(*writes), share(reads + writes)]
        });
        let slots = hottest_slots.iter();
        let slots =
            slots.map(|it| [it.slot.to_string(), it.shard.clone(), rate(it.uses), share(it.uses)]);
        parts.push(format!("{} uses of keys in {seconds:.1} seconds", HumanCount(*all)));
        parts.extend(unless_empty(
            ["HOTTEST KEY", "SLOT", "SHARD", "READS/S", "WRITES/S", "SHARE"],
            keys,
        ));
        parts.extend(unless_empty(["HOTTEST SLOT", "SHARD", "USES/S", "SHARE"], slots));
    }
    if let Some(Bulk { largest_keys, largest_slots }) = bulk {
        let keys = largest_keys.iter().map(|LargeKey { key, kind, bytes }| {
            let [key, slot, shard] = key.cells();
            [key, slot, shard, kind.clone(), HumanBytes(*bytes).to_string()]
        });
        let slots = largest_slots.iter().map(|LargeSlot { slot, shard, keys, bytes }| {
            [
                slot.to_string(),
                shard.clone(),
                HumanCount(*keys).to_string(),
                HumanBytes(*bytes).to_string(),
            ]
        });
        let keys = unless_empty(["LARGEST KEY", "SLOT", "SHARD", "TYPE", "MEMORY"], keys);
        parts.push(keys.unwrap_or_else(|| "there are no keys".to_owned()));
        parts.extend(unless_empty(["LARGEST SLOT", "SHARD", "KEYS", "MEMORY"], slots));
    }
    parts.join("\n\n")
}

fn unless_empty<const N: usize>(
    header: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
) -> Option<String> {
    (rows.len() > 0).then(|| table(header, rows))
}
