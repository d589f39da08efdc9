//! The keys of a run: how each is spelt, and which master holds it.
//!
//! A key is known by its number. It is spelt as the prefix, the workload's family and the number,
//! padded with zeros to the key size: `bench:st00000042`.

use anyhow::{Result, ensure};
use fastrand::Rng;
use skerry_protocol::resp::Args;
use skerry_protocol::{Slot, command};

use super::BenchArgs;
use super::target::Target;
use super::workload::Workload;

pub(super) struct Keyspace {
    /// The spelling of key 0.
    first: Vec<u8>,
    by_master: Vec<Vec<u32>>,
    /// Only in a cluster.
    by_slot: Option<Vec<Vec<u32>>>,
    /// The index of each slot's master. Only in a cluster.
    owners: Option<Vec<usize>>,
}

impl Keyspace {
    pub(super) fn new(args: &BenchArgs, workload: &Workload, target: &Target) -> Result<Keyspace> {
        let stem = format!("{}{}", args.prefix, workload.family);
        let (keys, size) = (workload.keys, args.key_size);
        let needed = stem.len() + (keys - 1).to_string().len();
        ensure!(needed <= size, "{keys} keys that start with {stem:?} need --key-size {needed}");
        let mut first = stem.into_bytes();
        first.resize(size, b'0');
        Ok(Keyspace::divide(first, keys.try_into()?, target.owners.as_deref()))
    }

    /// `owners` has the index of each slot's master, and is `None` for a lone server.
    pub(super) fn divide(first: Vec<u8>, keys: u32, owners: Option<&[usize]>) -> Keyspace {
        let Some(owners) = owners else {
            let by_master = vec![(0..keys).collect()];
            return Keyspace { first, by_master, by_slot: None, owners: None };
        };
        let mut by_master = vec![Vec::new(); owners.iter().max().map_or(0, |last| last + 1)];
        let mut by_slot = vec![Vec::new(); Slot::COUNT];
        let mut name = Vec::new();
        for key in 0..keys {
            name.clear();
            put_numbered(&mut name, &first, key);
            let slot = Slot::of(&name).index();
            by_master[owners[slot]].push(key);
            by_slot[slot].push(key);
        }
        Keyspace { first, by_master, by_slot: Some(by_slot), owners: Some(owners.to_vec()) }
    }

    /// The keys of each master, in the order of [`Target::masters`].
    pub(super) fn by_master(&self) -> &[Vec<u32>] {
        &self.by_master
    }

    /// In a cluster, the master that holds a command's keys, if the command table knows of any.
    pub(super) fn master_for(&self, args: Args<'_>) -> Option<usize> {
        let owners = self.owners.as_ref()?;
        Some(owners[command::find(args)?.slot(args).ok()??.index()])
    }

    pub(super) fn put(&self, out: &mut Vec<u8>, key: u32) {
        put_numbered(out, &self.first, key);
    }

    /// The keys that may share a request with the key spelt `name`.
    fn companions(&self, name: &[u8]) -> &[u32] {
        self.by_slot.as_ref().map_or(&self.by_master[0], |slots| &slots[Slot::of(name).index()])
    }

    /// Appends a random key that may share a request with `key`.
    pub(super) fn put_companion(&self, out: &mut Vec<u8>, key: u32, rng: &mut Rng) {
        let start = out.len();
        self.put(out, key);
        let companions = self.companions(&out[start..]);
        out.truncate(start);
        self.put(out, companions[rng.usize(..companions.len())]);
    }
}

/// Appends `zero`, with `number` written over the zeros that it ends in.
pub(super) fn put_numbered(out: &mut Vec<u8>, zero: &[u8], number: u32) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number).as_bytes();
    out.extend_from_slice(&zero[..zero.len() - digits.len()]);
    out.extend_from_slice(digits);
}
