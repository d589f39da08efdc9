//! Saves the snapshot that Redis calls `dump.rdb`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use skerry_net::process::sync_folder;

use super::files::{Steady, fingerprint};
use super::foreign::{self, ForeignLog};
use super::snapshot::WRITTEN_BY_SKERRY;
use super::{Files, Snapshot};
use crate::aof::Manifest;
use crate::node::{Core, Node};

/// A snapshot that has begun. It replaces the old one only when it is whole and on disk.
pub(super) struct Save {
    snapshot: Snapshot<'static>,
    file: Steady,
}

impl Save {
    pub(super) fn begin(node: &Node, core: &mut Core, files: &Files) -> Result<Save> {
        let create = || File::create(files.draft()).and_then(|file| Ok([file.try_clone()?, file]));
        let [sink, file] = create().with_context(|| files.cannot_save())?.map(Steady::new);
        let flavor = core.server.settings.rdb_flavor.into();
        Ok(Save { snapshot: Snapshot::begin(node, core, files, sink, flavor), file })
    }

    pub(super) fn finish(self, node: &Node, files: &mut Files) -> Result<()> {
        let written = self.snapshot.write(node).and_then(|_| self.file.finish());
        let saved = written.map_err(Into::into).and_then(|_| files.put_draft_in_place(node));
        saved.inspect_err(|_| files.remove_draft()).with_context(|| files.cannot_save())
    }
}

impl Files {
    pub(super) fn remove_draft(&self) {
        let _ = fs::remove_file(self.draft());
    }

    fn draft(&self) -> PathBuf {
        self.dump.with_added_extension("new")
    }

    fn cannot_save(&self) -> String {
        format!("cannot save {}", self.dump.display())
    }

    fn put_draft_in_place(&mut self, node: &Node) -> Result<()> {
        // If the log cannot be synced, the snapshot may hold more, and the next start has to ask.
        if let Some(manifest) = self.manifest.clone().filter(|_| node.log.flush().is_ok()) {
            let rivals = self.rivals()?.into_iter().map(|(_, fingerprint)| fingerprint);
            let covers = rivals.chain(fingerprint(&self.draft())?).collect();
            self.set_manifest(Some(Manifest { covers, ..manifest }))?;
        }
        if is_foreign(&self.dump) {
            // A link leaves no moment without a snapshot. Where there are none, nothing is kept.
            let _ = fs::hard_link(&self.dump, foreign::aside(&self.dump));
        }
        fs::rename(self.draft(), &self.dump)?;
        sync_folder(&self.folder)?;
        // Redis would prefer its old log to this newer snapshot.
        match self.foreign.as_ref().map(ForeignLog::set_aside) {
            Some(Err(error)) => tracing::warn!("{error:#}"),
            _ => self.foreign = None,
        }
        Ok(())
    }
}

fn is_foreign(dump: &Path) -> bool {
    let is_own =
        |file| skerry_rdb::read_aux(file).is_ok_and(|it| it.contains_key(WRITTEN_BY_SKERRY));
    File::open(dump).is_ok_and(|file| !is_own(file))
}
