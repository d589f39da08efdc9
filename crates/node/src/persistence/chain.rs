//! Reads this node's own append-only file at the start: the base, and the segments after it.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use skerry_net::process::sync_folder;

use super::replay::{Replay, load_snapshot};
use super::{Files, rewrite};
use crate::NodeSettings;
use crate::aof::{End, Group, Manifest, Mark, Name, Scanner, Segment};
use crate::clock::boot_id;
use crate::log::Note;
use crate::node::Node;
use crate::rules::Custody;

/// How many bytes of the log are applied together.
const BATCH: usize = 64 * 1024;

/// An append-only file that has been read into the engine.
pub(super) struct Chain {
    segments: Vec<(Name, Segment)>,
    /// Where its log ends.
    pub(super) mark: Mark,
    /// Segments that are given up, wholly or from where they were read to.
    damaged: Vec<Name>,
    /// Who has kept it, unless some of it is missing.
    custody: Option<Custody>,
}

impl Chain {
    pub(super) fn read(
        node: &Node,
        files: &Files,
        manifest: &Manifest,
        settings: &NodeSettings,
    ) -> Result<Chain> {
        load_snapshot(node, &files.aof.base(manifest.base))?;
        let mut chain = Chain {
            segments: Vec::new(),
            mark: manifest.mark.clone(),
            damaged: Vec::new(),
            custody: None,
        };
        let (mut replay, names) =
            (Replay::new(node, chain.mark.db), files.aof.segments(manifest.base)?);
        let mut name = manifest.base;
        for left in (0..names.len().max(1)).rev() {
            let path = files.aof.segment(name);
            let (end, position) = chain
                .read_segment(name, &path, &mut replay)
                .with_context(|| format!("cannot load {}", path.display()))?;
            let place = format!("{name}.aof:{position}");
            let rest = || names[names.len() - 1 - left..].to_vec();
            let lost = path.metadata()?.len() - position;
            if end != End::Clean && lost > 0 {
                chain.custody = None;
            }
            match end {
                End::Clean => {}
                // A segment is made before it is used.
                End::Torn if left == 0 && lost == 0 && !chain.segments.is_empty() => {}
                End::Torn if left == 0 && !chain.segments.is_empty() => tracing::warn!(
                    "{} has a torn end: cutting off {lost} bytes from byte {position} on",
                    path.display()
                ),
                // The next was made, but a crash came before this one was synced.
                End::Torn if left == 1 && files.aof.segment(name.next()).metadata()?.len() == 0 => {
                    tracing::warn!(
                        "{} has a torn end: cutting it at byte {position}",
                        path.display()
                    );
                }
                _ if settings.truncate_log_at.as_ref() == Some(&place) => {
                    tracing::warn!("giving up the log from {place} on, as `truncate-log-at` says");
                    chain.damaged = rest();
                    break;
                }
                End::Torn | End::Damaged(_) => {
                    let at = if let End::Damaged(at) = end { at } else { position };
                    bail!(
                        "cannot load {}: the record at byte {at} is damaged\nTo keep what comes \
                         before it and give up the writes after, start once with \
                         `--truncate-log-at {place}`.",
                        path.display()
                    );
                }
            }
            name = name.next();
        }
        ensure!(
            replay.pending() == 0,
            "the log in {} ends within a command",
            files.aof.path().display()
        );
        let is_whole =
            chain.segments.last().is_some_and(|(_, last)| last.end() == chain.mark.offset);
        ensure!(
            is_whole || !chain.damaged.is_empty(),
            "the log in {} ends before its base",
            files.aof.path().display()
        );
        drop(replay);
        chain.mark.db = node.lock_blocking().engine.db.effects.selected_db().unwrap_or(0);
        Ok(chain)
    }

    /// Applies a segment's whole groups. Returns what follows them, and where.
    fn read_segment(
        &mut self,
        name: Name,
        path: &Path,
        replay: &mut Replay<'_>,
    ) -> Result<(End, u64)> {
        let mut scanner = match Scanner::open(File::options().read(true).write(true).open(path)?)? {
            Ok(scanner) => scanner,
            Err(end) => return Ok((end, 0)),
        };
        let follows_on = match self.segments.last() {
            Some((_, last)) => scanner.offset() == last.end(),
            None => scanner.offset() <= self.mark.offset,
        };
        ensure!(follows_on, "it does not begin where the file before it ends");
        let (mut group, mut log) = (Group::default(), Vec::new());
        loop {
            let (from, position) = (scanner.offset(), scanner.position());
            let next = scanner.next(&mut group)?;
            if next.is_ok() {
                if let Some(note) = &group.note {
                    let Note { history, custody } = serde_json::from_slice(note)?;
                    (self.mark.history, self.custody) = (history, Some(custody));
                }
                // The base may have been taken a little way into the segment.
                let known = self.mark.offset.0.saturating_sub(from.0) as usize;
                log.extend_from_slice(group.log.get(known..).unwrap_or_default());
                self.mark.offset = self.mark.offset.max(scanner.offset());
            }
            // Many small groups make one batch, whose keys can be prefetched together.
            if next.is_err() || log.len() >= BATCH {
                replay.feed(&log).with_context(|| {
                    format!("a command before byte {} fails", scanner.position())
                })?;
                log.clear();
            }
            if let Err(end) = next {
                self.segments.push((name, scanner.finish()));
                return Ok((end, position));
            }
        }
    }

    /// Mends the end of the file, and has the log go on from there.
    pub(super) fn resume(self, node: &Node, files: &mut Files) -> Result<()> {
        node.log.restart(&self.mark);
        node.lock_blocking().resume_log_at(&self.mark);
        if !self.damaged.is_empty() {
            // What is left may not reach the base, so it is all written afresh.
            for name in self.damaged {
                fs::copy(
                    files.aof.segment(name),
                    files.folder.join(format!("{name}.aof.damaged")),
                )?;
            }
            node.log.disown();
            return rewrite::rewrite(node, files);
        }
        node.log.state().custody = Custody::take_over(self.custody, node.incarnation, boot_id());
        let (names, segments): (Vec<_>, Vec<_>) = self.segments.into_iter().unzip();
        files.segment = *names.last().expect("a whole file has a segment");
        let unused = files.aof.segment(files.segment.next());
        if unused.try_exists()? {
            fs::remove_file(unused)?;
            sync_folder(files.aof.path())?;
        }
        segments.last().map(Segment::cut).transpose()?;
        node.log.resume_file(segments);
        // A disk that is full or failing leaves the data readable.
        let _ = node.log.anchor(names.len());
        Ok(())
    }
}
