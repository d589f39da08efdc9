//! Gives the append-only file a new base: a snapshot of this node's, or one from its master.

use std::fs::{self, File};
use std::io::{self, Write};

use anyhow::{Context, Result};
use skerry_net::process::sync_folder;
use skerry_rdb::Flavor;

use super::files::Steady;
use super::{Files, Snapshot};
use crate::NodeSettings;
use crate::aof::{Folder, Manifest, Mark, Name, Segment};
use crate::node::Node;

/// The size of the append-only file at some time, from which it is told when to rewrite it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sizes {
    pub(crate) base: u64,
    pub(super) total: u64,
    /// What the log had written by then.
    pub(super) bytes_written: u64,
}

/// Starts the append-only file from a snapshot, whether or not there is one already.
pub(super) fn rewrite(node: &Node, files: &mut Files) -> Result<()> {
    let mut attempt = || {
        let name = begin_segment(node, files)?;
        let mut base = Steady::new(File::create(files.aof.base(name))?);
        let snapshot =
            Snapshot::begin(node, &mut node.lock_blocking(), files, &mut base, Flavor::Redis);
        let mark = snapshot.write(node)?;
        base.finish()?;
        // The segment must reach the base's offset, or a gap would open after a power cut.
        node.log.flush()?;
        files.adopt(name, mark)?;
        anyhow::Ok(node.log.anchor(1)?)
    };
    let outcome = attempt();
    if files.manifest.is_none() {
        node.log.end_file();
    }
    outcome.with_context(|| format!("cannot write to {}", files.aof.path().display()))
}

/// Ends the append-only file. A snapshot must hold all that it does.
pub(super) fn retire(node: &Node, files: &mut Files) -> Result<()> {
    files.set_manifest(None)?;
    node.log.end_file();
    Ok(())
}

fn begin_segment(node: &Node, files: &mut Files) -> Result<Name> {
    let can_go_on = {
        let log = node.log.state();
        log.is_stored() && !log.is_stuck()
    };
    // An attempt that failed has left a segment, within which the base can lie just as well.
    if can_go_on && files.manifest.as_ref().is_some_and(|it| it.base != files.segment) {
        return Ok(files.segment);
    }
    let name = if can_go_on { files.segment.next() } else { files.aof.new_generation()? };
    let file = files.aof.create_segment(name)?;
    let begun = if can_go_on {
        node.log.roll(file)
    } else {
        // Between commands, so that none has run whose effects were not recorded.
        let mut core = node.lock_blocking();
        core.engine.db.effects.start_recording();
        node.log.begin_file(file)
    };
    // Only the last segment may be torn, so one that is not in use must not follow it.
    begun.inspect_err(|_| _ = fs::remove_file(files.aof.segment(name)))?;
    files.segment = name;
    Ok(name)
}

impl Files {
    /// Tidies the append-only file's folder, and measures what is left.
    pub(super) fn measure(&self, node: &Node) -> Sizes {
        let base = self.manifest.as_ref().and_then(|it| self.aof.base(it.base).metadata().ok());
        Sizes {
            base: base.map_or(0, |base| base.len()),
            total: self.sweep(),
            bytes_written: node.log.state().bytes_written,
        }
    }

    fn adopt(&mut self, base: Name, mark: Mark) -> Result<()> {
        sync_folder(self.aof.path())?;
        let covers = match &self.manifest {
            Some(old) => old.covers.clone(),
            None => self.rivals()?.into_iter().map(|(_, fingerprint)| fingerprint).collect(),
        };
        self.set_manifest(Some(Manifest { base, mark, covers }))
    }
}

/// A master's snapshot, kept as it arrives so that it can be the base without being written again.
pub(crate) struct IncomingBase {
    file: Steady,
    path: tempfile::TempPath,
}

impl IncomingBase {
    pub(super) const PREFIX: &str = "incoming-";

    pub(crate) fn create(settings: &NodeSettings) -> io::Result<IncomingBase> {
        let folder = Folder::within(&settings.dir);
        let (file, path) =
            tempfile::Builder::new().prefix(Self::PREFIX).tempfile_in(folder.path())?.into_parts();
        Ok(IncomingBase { file: Steady::new(file), path })
    }

    /// Syncs the first `len` bytes. Any more are the mark that ended the transfer.
    pub(crate) fn finish(&self, len: u64) -> io::Result<()> {
        self.file.file.set_len(len)?;
        self.file.finish().map(drop)
    }

    /// Makes this the append-only file, with nothing after it. After an error the old one is
    /// still in use. The caller holds the engine, and replaces the data.
    pub(crate) fn install(self, node: &Node, files: &mut Files, mark: &Mark) -> Result<()> {
        let name = files.aof.new_generation()?;
        self.path.persist(files.aof.base(name))?;
        let segment = Segment::create(files.aof.create_segment(name)?, mark.offset)?;
        segment.sync()?;
        files.adopt(name, mark.clone())?;
        files.segment = name;
        node.log.restart(mark);
        node.log.resume_file(vec![segment]);
        // A fault here is the log's to report and mend.
        let _ = node.log.anchor(1);
        Ok(())
    }
}

impl Write for IncomingBase {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
