//! Finds a node's data at the start. No file changes until all of it has been read.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow, bail, ensure};
use skerry_protocol::Offset;

use super::chain::Chain;
use super::foreign::ForeignLog;
use super::replay::load_snapshot;
use super::save::Save;
use super::snapshot::BEGUN_AT;
use super::{Files, IncomingBase, mark_from_aux, rewrite};
use crate::NodeSettings;
use crate::aof::Mark;
use crate::node::Node;
use crate::replication::parse;

/// Loads the data, and leaves the files as `appendonly` asks. It is for a thread that serves no
/// sockets.
pub(crate) fn load(node: &Node, settings: &NodeSettings) -> Result<()> {
    let (started, files) = (Instant::now(), &mut *node.files.blocking_lock());
    let source = read(node, files, settings).map_err(|error| {
        anyhow!("{error:#}\nThe node has not started, and no file has changed.")
    })?;
    files.remove_draft();
    remove_incoming(files);

    let (keys, is_resumed) =
        (node.lock_blocking().engine.db.keyspace.key_count(), files.manifest.is_some());
    if !is_resumed && files.aof.manifest()?.is_some() {
        // It was never written to, and has given way to another file.
        files.aof.set_manifest(None)?;
    }
    if let Some((path, chain)) = source {
        tracing::info!("loaded {keys} keys from {} in {:.2?}", path.display(), started.elapsed());
        chain.map(|chain| chain.resume(node, files)).transpose()?;
    }
    if settings.appendonly && !is_resumed {
        rewrite::rewrite(node, files)?;
    } else if is_resumed && !settings.appendonly {
        let save = Save::begin(node, &mut node.lock_blocking(), files)?;
        save.finish(node, files)?;
        rewrite::retire(node, files)?;
    }
    let (sizes, core) = (files.measure(node), &mut *node.lock_blocking());
    let chores = &mut core.server.chores;
    (chores.is_loaded, chores.sizes) = (true, sizes);
    // What was replayed may be missing from the snapshot, and so counts as changes.
    let changes = core.engine.db.stats.changes;
    (core.engine.services.stats, core.engine.db.stats) = Default::default();
    core.engine.db.stats.changes = changes;
    Ok(())
}

/// Returns what the data was read from, if anything.
fn read(
    node: &Node,
    files: &mut Files,
    settings: &NodeSettings,
) -> Result<Option<(PathBuf, Option<Chain>)>> {
    files.foreign = ForeignLog::find(settings)?;
    let way_out = format!(
        "Restore the data folder from a backup, or move {} away: the node then starts from {} if \
         that exists, and a replica fills itself from its master.",
        files.aof.path().display(),
        files.dump.display(),
    );
    let advise = |error| anyhow!("{error:#}\n{way_out}");
    if let Some(manifest) = files.aof.manifest().map_err(advise)? {
        let rival = files.rivals()?.into_iter().find(|(_, it)| !manifest.covers.contains(it));
        let chain = Chain::read(node, files, &manifest, settings).map_err(advise)?;
        let engine = &node.lock_blocking().engine;
        let is_unused = chain.mark.offset == Offset::default()
            && engine.db.keyspace.key_count() + engine.libraries().count() == 0;
        match rival {
            Some(_) if is_unused => {}
            Some((rival, _)) => bail!(
                "{rival} has appeared or changed since this node wrote {own}, so either may hold \
                 data that the other lacks\nMove away the one that you do not want to start from.",
                rival = rival.display(),
                own = files.aof.path().display(),
            ),
            None => {
                files.manifest = Some(manifest);
                return Ok(Some((files.aof.path().into(), Some(chain))));
            }
        }
    }

    if let Some(foreign) =
        files.foreign.as_ref().filter(|it| !was_begun_after(&files.dump, it.modified()))
    {
        if files.dump.try_exists()? {
            // Copying a folder resets its times, so a log that only looks newer proves nothing.
            let (log, dump) = (foreign.path.display(), files.dump.display());
            ensure!(
                settings.appendonly,
                "either of {log} and {dump} may hold data that the other lacks\nSet `appendonly yes` \
                 to start from the first, or move it away to start from the second."
            );
            tracing::warn!("starting from {log}, as Redis would, and not from {dump}");
        }
        foreign.load(node)?;
        return Ok(Some((foreign.path.clone(), None)));
    }
    if !files.dump.try_exists()? {
        return Ok(None);
    }
    let extras = load_snapshot(node, &files.dump).map_err(|error| {
        anyhow!(
            "{error:#}\nRestore it from a backup, or save it again without what Skerry cannot \
             hold. To start empty, move it away."
        )
    })?;
    let core = &mut *node.lock_blocking();
    let has_db = |mark: &Mark| mark.db < core.engine.db.keyspace.dbs().len();
    if let Some(mark) = mark_from_aux(&extras.aux, None).filter(has_db) {
        node.log.restart(&mark);
        core.resume_log_at(&mark);
        core.engine.db.effects.start_replicating();
    }
    Ok(Some((files.dump.clone(), None)))
}

/// Whether a snapshot holds all that was written up to `time`.
fn was_begun_after(dump: &Path, time: Option<SystemTime>) -> bool {
    let aux = File::open(dump).ok().and_then(|file| skerry_rdb::read_aux(file).ok());
    let begun = aux.and_then(|aux| parse::<u32>(aux.get(BEGUN_AT)?));
    let begun = begun.map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.into()));
    begun.zip(time).is_some_and(|(begun, time)| begun > time)
}

/// Removes what a crash has left of a master's snapshot.
fn remove_incoming(files: &Files) {
    for entry in fs::read_dir(files.aof.path()).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(IncomingBase::PREFIX.as_bytes()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
