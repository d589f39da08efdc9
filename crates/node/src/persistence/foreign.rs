//! An append-only file that Redis or Valkey has left. It is read, and never written.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};
use skerry_net::process::sync_folder;
use skerry_protocol::resp::Requests;

use super::replay::{Replay, load_snapshot};
use crate::NodeSettings;
use crate::node::Node;

const PIECE: u64 = 1 << 20;

pub(super) struct ForeignLog {
    /// A folder since Redis 7, and a single file before.
    pub(super) path: PathBuf,
    /// What is to be loaded, in order.
    pub(super) files: Vec<PathBuf>,
}

impl ForeignLog {
    pub(super) fn find(settings: &NodeSettings) -> Result<Option<ForeignLog>> {
        let (folder, name) =
            (settings.dir.join(&settings.appenddirname.0), &settings.appendfilename.0);
        let (manifest, single) = (folder.join(format!("{name}.manifest")), settings.dir.join(name));
        if manifest.try_exists()? {
            let read = || parse_manifest(&fs::read(&manifest)?);
            let names = read().with_context(|| format!("cannot read {}", manifest.display()))?;
            let files = names.iter().map(|name| folder.join(name)).collect();
            return Ok(Some(ForeignLog { path: folder, files }));
        }
        ensure!(
            fs::read_dir(&folder).map_or(true, |mut entries| entries.next().is_none()),
            "{} has files, but no {name}.manifest\n\
             If Redis gave its append-only file another name, set `appendfilename` to that.",
            folder.display()
        );
        Ok(single.try_exists()?.then(|| ForeignLog { files: vec![single.clone()], path: single }))
    }

    /// When it was last written to.
    pub(super) fn modified(&self) -> Option<SystemTime> {
        self.files.iter().filter_map(|file| file.metadata().ok()?.modified().ok()).max()
    }

    pub(super) fn load(&self, node: &Node) -> Result<()> {
        for (index, path) in self.files.iter().enumerate() {
            let failure = || format!("cannot load {}", path.display());
            let (mut file, mut magic) = (File::open(path).with_context(failure)?, Vec::new());
            (&file).take(5).read_to_end(&mut magic).with_context(failure)?;
            let has_snapshot = index == 0 && [&b"REDIS"[..], b"VALKE"].contains(&&magic[..]);
            let start = if has_snapshot { load_snapshot(node, path)?.len } else { 0 };
            file.seek(SeekFrom::Start(start))?;
            let is_last = index + 1 == self.files.len();
            replay(node, &file, path, is_last).with_context(failure)?;
        }
        Ok(())
    }

    pub(super) fn set_aside(&self) -> Result<()> {
        let aside = aside(&self.path);
        let rename = || {
            fs::rename(&self.path, &aside)?;
            sync_folder(aside.parent().expect("it is within the data folder"))
        };
        rename().with_context(|| format!("cannot set {} aside", self.path.display()))?;
        tracing::info!(
            "renamed {} to {}, since it is out of date",
            self.path.display(),
            aside.display()
        );
        Ok(())
    }
}

/// An unused name under which to keep a file of Redis's.
pub(super) fn aside(path: &Path) -> PathBuf {
    let suffixes = (1..).map(|n| if n == 1 { "imported".into() } else { format!("imported-{n}") });
    let mut names = suffixes.map(|suffix| path.with_added_extension(suffix));
    names.find(|name| !name.exists()).expect("there is no end to them")
}

/// Applies the commands from the file's position on.
fn replay(node: &Node, mut file: &File, path: &Path, may_be_torn: bool) -> Result<()> {
    let (mut replay, mut piece) = (Replay::new(node, 0), Vec::new());
    loop {
        piece.clear();
        let is_end = file.take(PIECE).read_to_end(&mut piece)? == 0;
        let fed =
            if is_end { replay.finish() } else { replay.feed(&piece).map(|()| replay.pending()) };
        let end = file.stream_position()?;
        let pending = fed.map_err(|error| {
            let at = end - replay.pending() as u64;
            anyhow!(
                "{error}, among the commands from byte {at} on\n\
                 If the file is damaged, `redis-check-aof --fix` can cut it there."
            )
        })?;
        let at = end - pending as u64;
        match (is_end, pending) {
            (false, _) => {}
            (true, 0) => return Ok(()),
            (true, _) if may_be_torn => {
                let path = path.display();
                tracing::warn!("{path} has a torn end: ignoring {pending} bytes from byte {at} on");
                return Ok(());
            }
            (true, _) => {
                bail!("it ends within the command at byte {at}, though another file follows")
            }
        }
    }
}

/// The base and then the increments. Each line is a list of names and values, quoted as in an
/// inline command.
fn parse_manifest(text: &[u8]) -> Result<Vec<String>> {
    let mut files = Vec::new();
    for (line, number) in text.split(|&byte| byte == b'\n').zip(1..) {
        let mut words = Requests::default();
        words.buffer().extend([line, b"\n"].concat());
        if line.starts_with(b"#") || words.parse(1).is_ok() && words.is_empty() {
            continue;
        }
        let pairs = words.iter().flat_map(|words| words.pairs_from(0));
        let pairs: Vec<_> = pairs.collect();
        let value = |name: &[u8]| pairs.iter().find(|pair| pair.0 == name).map(|pair| pair.1);
        let name = value(b"file").and_then(|name| str::from_utf8(name).ok());
        match (name.filter(|name| !name.contains('/')), value(b"type")) {
            (Some(name), Some(b"b")) => files.insert(0, name.to_owned()),
            (Some(name), Some(b"i")) => files.push(name.to_owned()),
            // One that a rewrite has replaced.
            (Some(_), Some(b"h")) => {}
            _ => bail!("line {number} does not name a file and its type"),
        }
    }
    ensure!(!files.is_empty(), "it names no file");
    Ok(files)
}
