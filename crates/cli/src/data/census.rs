//! Reads every file of a restore through, to find what is wrong before anything is written.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;

use anyhow::{Context, Result, bail, ensure};
use skerry_protocol::{Slot, SlotSet, excerpt};
use skerry_rdb::{Entry, Extras};
use skerry_store::Body;

use super::in_parallel;
use super::snapshot::{Hashed, Metered, for_each_key, warn_of_skipped_modules};
use super::target::require_database;

/// About what a key takes in a node besides its name and its value.
const KEY_OVERHEAD: usize = 12;
/// The search for repeated keys remembers about this many at a time.
const KEYS_PER_PASS: u64 = 3_000_000;

pub(super) struct Input {
    pub(super) path: PathBuf,
    /// The checksum that a manifest gives it.
    pub(super) sha256: Option<String>,
}

impl Input {
    /// A node's own snapshot may hold a part of slots that were on their way in. Those are skipped.
    pub(super) fn for_each_key(
        &self,
        done: &AtomicU64,
        mut visit: impl FnMut(&Entry<'_>, Body<'_>) -> Result<()>,
    ) -> Result<Extras> {
        let mut read = || {
            let tenure = skerry_rdb::tenure(&skerry_rdb::read_aux(File::open(&self.path)?)?);
            let is_whole = |key| tenure.as_ref().is_none_or(|it| it.owned.contains(key));
            for_each_key(Metered(File::open(&self.path)?, done), |entry, body| {
                if is_whole(Slot::of(entry.key)) { visit(entry, body) } else { Ok(()) }
            })
        };
        read().with_context(|| self.path.display().to_string())
    }

    fn verify(&self) -> Result<()> {
        let Some(expected) = &self.sha256 else { return Ok(()) };
        let mut file = Hashed::new(File::open(&self.path)?);
        io::copy(&mut io::BufReader::with_capacity(1 << 20, file.by_ref()), &mut io::sink())?;
        ensure!(file.sha256() == *expected, "its checksum is not the one in the manifest");
        Ok(())
    }
}

pub(super) struct Census {
    /// About how much memory each slot's keys will take.
    bytes: Vec<u64>,
    pub(super) libraries: BTreeMap<String, Vec<u8>>,
}

impl Census {
    pub(super) fn take(inputs: &[Input], databases: usize, done: &AtomicU64) -> Result<Census> {
        let counts = in_parallel(inputs, |input| {
            input.verify().with_context(|| input.path.display().to_string())?;
            let mut slots = vec![(0, 0); Slot::COUNT];
            let extras = input.for_each_key(done, |entry, body| {
                let value = match body {
                    Body::Bytes(bytes) => bytes.len(),
                    Body::Structure(structure) => structure.memory_usage(),
                };
                let (keys, bytes) = &mut slots[Slot::of(entry.key).index()];
                *keys += 1;
                *bytes += (entry.key.len() + value + KEY_OVERHEAD) as u64;
                require_database(databases, entry.db, Some(entry.key))
            })?;
            Ok((slots, extras))
        })?;

        let mut census = Census { bytes: vec![0; Slot::COUNT], libraries: BTreeMap::new() };
        let (mut shared, mut shared_keys) = (Vec::new(), 0);
        for slot in SlotSet::all().iter() {
            let figures = || counts.iter().map(|(slots, _)| slots[slot.index()]);
            census.bytes[slot.index()] = figures().map(|(_, bytes)| bytes).sum();
            if figures().filter(|&(keys, _)| keys > 0).count() > 1 {
                shared.push(slot);
                shared_keys += figures().map(|(keys, _)| keys).sum::<u64>();
            }
        }
        require_distinct(inputs, &SlotSet::from_iter(shared), shared_keys)?;
        for (_, extras) in &counts {
            warn_of_skipped_modules(extras);
            for code in &extras.libraries {
                let name = library_name(code);
                let known = census.libraries.entry(name.clone()).or_insert_with(|| code.clone());
                ensure!(
                    known == code,
                    "two files have different function libraries named {name:?}"
                );
            }
        }
        Ok(census)
    }

    pub(super) fn bytes_of(&self, slots: &SlotSet) -> u64 {
        slots.iter().map(|slot| self.bytes[slot.index()]).sum()
    }
}

/// A key can repeat only in the slots that several files have keys of. Each pass over the files
/// takes a share of those keys, which bounds the memory.
fn require_distinct(inputs: &[Input], slots: &SlotSet, keys: u64) -> Result<()> {
    let (passes, hashers) =
        (keys.div_ceil(KEYS_PER_PASS), [RandomState::new(), RandomState::new()]);
    for pass in 0..passes {
        let mut seen = HashMap::new();
        for input in inputs {
            input.for_each_key(&AtomicU64::default(), |Entry { db, key, .. }, _| {
                let digest = hashers.each_ref().map(|hasher| hasher.hash_one((db, key)));
                if digest[0] % passes == pass
                    && slots.contains(Slot::of(key))
                    && let Some(other) = seen.insert(digest, &input.path)
                {
                    bail!("the key {:?} is also in {}", excerpt(key), other.display());
                }
                Ok(())
            })?;
        }
    }
    Ok(())
}

/// From a first line such as `#!lua name=counters`.
pub(super) fn library_name(code: &[u8]) -> String {
    let line = String::from_utf8_lossy(code.split(|&byte| byte == b'\n').next().unwrap_or(code));
    line.split_whitespace().find_map(|word| word.strip_prefix("name=")).unwrap_or(&line).to_owned()
}
