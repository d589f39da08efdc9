//! The list of a backup's files. It is written last, so a folder that has one holds a whole backup.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use skerry_net::process::{sync_folder, write_json};
use skerry_protocol::{Slot, SlotSet};

pub(super) const NAME: &str = "manifest.json";
const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub(super) cluster: String,
    pub(super) begun: String,
    pub(super) files: Vec<Part>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Part {
    pub(super) name: String,
    pub(super) slots: SlotSet,
    pub(super) keys: u64,
    pub(super) bytes: u64,
    pub(super) sha256: String,
}

/// The stored form. The checksum is of `backup` as JSON with no spaces.
#[derive(Serialize, Deserialize)]
struct Sealed<M> {
    version: u64,
    backup: M,
    sha256: String,
}

impl Manifest {
    pub(super) fn write(&self, folder: &Path) -> Result<()> {
        let sealed = Sealed { version: VERSION, backup: self, sha256: self.checksum()? };
        // The files' names must be on disk before the one that vouches for them.
        sync_folder(folder)?;
        write_json(&folder.join(NAME), &sealed)
    }

    pub(super) fn read(folder: &Path) -> Result<Manifest> {
        let path = folder.join(NAME);
        ensure!(
            path.try_exists()?,
            "{} has no {NAME}, so it is not a finished backup. To load RDB files, name the files",
            folder.display()
        );
        let read = || Manifest::parse(&fs::read(&path)?);
        read().with_context(|| format!("cannot use {}", path.display()))
    }

    fn parse(text: &[u8]) -> Result<Manifest> {
        let json: serde_json::Value = serde_json::from_slice(text).context("it is damaged")?;
        let version = &json["version"];
        ensure!(*version == VERSION, "it is of version {version}, and this skerry reads {VERSION}");
        let Sealed::<Manifest> { backup, sha256, .. } =
            serde_json::from_value(json).context("it is damaged")?;
        ensure!(backup.checksum()? == sha256, "it fails its checksum");
        let slots = backup.files.iter().fold(SlotSet::default(), |all, part| &all | &part.slots);
        ensure!(slots.len() == Slot::COUNT, "its files have only the slots {slots}");
        Ok(backup)
    }

    fn checksum(&self) -> Result<String> {
        Ok(hex::encode(Sha256::digest(serde_json::to_vec(self)?)))
    }
}
