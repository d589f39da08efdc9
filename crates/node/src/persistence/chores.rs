//! Decides when to save, rewrite, and turn the append-only file on or off, and does so in the
//! background, one at a time. It also refuses writes while the disk cannot take them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use skerry_engine::Bar;
use skerry_net::info::Info;
use skerry_net::metrics::Metrics;
use skerry_protocol::command::Flags;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use super::rewrite::{self, Sizes};
use super::save::Save;
use super::{Files, Turn};
use crate::NodeSettings;
use crate::log::Fault;
use crate::node::{Core, Node, since_unix_epoch};
use crate::replication;

/// After a failure, a chore that nobody has asked for waits this long, and then twice as long each
/// time, up to a minute.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How often a disk that refuses writes is tried again.
const RETRY_PERIOD: Duration = Duration::from_millis(200);

/// Tells how a chore went.
pub(crate) type Done = oneshot::Receiver<Result<(), String>>;
type Waiter = oneshot::Sender<Result<(), String>>;

pub(crate) struct Chores {
    /// Nothing is saved until the node has all of its data.
    pub(super) is_loaded: bool,
    pub(crate) save: Chore,
    pub(crate) rewrite: Chore,
    /// Those who wait for the files to agree with `appendonly`.
    switching: Vec<Waiter>,
    /// When the last snapshot was saved, or else the start, as Unix time.
    pub(crate) last_save: Duration,
    /// The count of changes that the last snapshot holds.
    pub(super) saved_changes: u64,
    pub(super) sizes: Sizes,
    last_retry: Instant,
}

#[derive(Default)]
pub(crate) struct Chore {
    is_wanted: bool,
    /// For the next run, not for one that has begun.
    waiters: Vec<Waiter>,
    running_since: Option<Instant>,
    last_took: Option<Duration>,
    runs: u64,
    failure: Option<Failure>,
}

struct Failure {
    why: String,
    at: Instant,
    pause: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Job {
    Save,
    Rewrite,
    TurnOn,
    TurnOff,
    Retry,
}

impl Chores {
    pub(crate) fn new() -> Chores {
        Chores {
            is_loaded: false,
            save: Chore::default(),
            rewrite: Chore::default(),
            switching: Vec::new(),
            last_save: since_unix_epoch(),
            saved_changes: 0,
            sizes: Sizes::default(),
            last_retry: Instant::now(),
        }
    }

    pub(crate) fn is_loaded(&self) -> bool {
        self.is_loaded
    }

    /// Tells when the files agree with `appendonly`.
    pub(crate) fn await_switch(&mut self) -> Done {
        wait_in(&mut self.switching)
    }

    /// The section of `INFO`. `changes` is the engine's count of them.
    pub(crate) fn report(&self, node: &Node, changes: u64, info: &mut Info) {
        let (Chores { save, rewrite, .. }, log) = (self, node.log.state());
        let status = |has_failed| if has_failed { "err" } else { "ok" };
        let seconds = |time: Option<Duration>| time.map_or(-1, |time| time.as_secs() as i64);
        let so_far = |chore: &Chore| seconds(chore.running_since.map(|since| since.elapsed()));
        info.field("rdb_changes_since_last_save", changes - self.saved_changes)
            .field("rdb_bgsave_in_progress", u8::from(save.is_busy()))
            .field("rdb_last_save_time", self.last_save.as_secs())
            .field("rdb_last_bgsave_status", status(save.failure.is_some()))
            .field("rdb_last_bgsave_time_sec", seconds(save.last_took))
            .field("rdb_current_bgsave_time_sec", so_far(save))
            .field("rdb_saves", save.runs)
            .field("aof_enabled", u8::from(log.is_stored()))
            .field("aof_rewrite_in_progress", u8::from(rewrite.is_running()))
            .field("aof_rewrite_scheduled", u8::from(rewrite.is_wanted))
            .field("aof_last_rewrite_time_sec", seconds(rewrite.last_took))
            .field("aof_current_rewrite_time_sec", so_far(rewrite))
            .field("aof_last_bgrewrite_status", status(rewrite.failure.is_some()))
            .field("aof_rewrites", rewrite.runs)
            .field("aof_last_write_status", status(log.fault().is_some()));
        if log.is_stored() {
            info.field("aof_current_size", self.size(log.bytes_written))
                .field("aof_base_size", self.sizes.base);
        }
    }

    /// The same, for a scrape.
    pub(crate) fn measure(&self, changes: u64, metrics: &mut Metrics) {
        let chores = [("save", &self.save), ("rewrite", &self.rewrite)];
        metrics
            .gauge("skerry_persistence_running", "Whether a snapshot or a rewrite is under way")
            .by("task", chores.map(|(name, chore)| (name, chore.is_running())));
        metrics
            .gauge("skerry_persistence_failing", "Whether the last one failed")
            .by("task", chores.map(|(name, chore)| (name, chore.failure.is_some())));
        metrics
            .gauge("skerry_last_save_timestamp_seconds", "When the last snapshot was saved")
            .is(self.last_save);
        let unsaved = changes.saturating_sub(self.saved_changes);
        metrics.gauge("skerry_unsaved_changes", "Changes since then").is(unsaved);
    }

    fn size(&self, bytes_written: u64) -> u64 {
        self.sizes.total + (bytes_written - self.sizes.bytes_written)
    }

    fn next_job(
        &self,
        node: &Node,
        settings: &NodeSettings,
        changes: u64,
        files: &Files,
    ) -> Option<Job> {
        let (log, is_on) = (node.log.state(), files.manifest.is_some());
        let (size, percentage) =
            (self.size(log.bytes_written), settings.auto_aof_rewrite_percentage);
        let has_grown = percentage > 0
            && files.manifest.as_ref().is_some_and(|it| log.backlog.end() > it.mark.offset)
            && size >= settings.auto_aof_rewrite_min_size.0
            && size.saturating_sub(self.sizes.base)
                >= self.sizes.base.saturating_mul(percentage.into()) / 100;
        let needs_rewrite = (has_grown || log.is_stuck()) && self.rewrite.has_rested();
        let since_save = since_unix_epoch().saturating_sub(self.last_save);
        let needs_save = settings.save.is_due(since_save, changes - self.saved_changes);
        let may_retry = matches!(log.fault(), Some(Fault::Full(_) | Fault::Write(_)));
        let jobs = [
            (Job::TurnOn, settings.appendonly && !is_on),
            (Job::TurnOff, !settings.appendonly && is_on),
            (Job::Save, self.save.is_wanted),
            (Job::Retry, may_retry && self.last_retry.elapsed() >= RETRY_PERIOD),
            (Job::Rewrite, is_on && self.rewrite.is_wanted),
            // Under heavy writes a rewrite is always due, so it comes last.
            (Job::Save, needs_save && self.save.has_rested()),
            (Job::Rewrite, is_on && needs_rewrite),
        ];
        jobs.into_iter().find_map(|(job, is_due)| is_due.then_some(job))
    }

    fn chore_of(&mut self, job: Job) -> Option<&mut Chore> {
        match job {
            Job::Save | Job::TurnOff => Some(&mut self.save),
            Job::Rewrite | Job::TurnOn => Some(&mut self.rewrite),
            Job::Retry => None,
        }
    }
}

impl Chore {
    /// Has it run as soon as it can.
    pub(crate) fn request(&mut self) -> Done {
        self.is_wanted = true;
        wait_in(&mut self.waiters)
    }

    pub(crate) fn is_running(&self) -> bool {
        self.running_since.is_some()
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.is_wanted || self.is_running()
    }

    fn has_rested(&self) -> bool {
        self.failure.as_ref().is_none_or(|failure| failure.at.elapsed() >= failure.pause)
    }

    fn begin(&mut self) -> Vec<Waiter> {
        (self.is_wanted, self.running_since) = (false, Some(Instant::now()));
        self.runs += 1;
        std::mem::take(&mut self.waiters)
    }

    fn end(&mut self, outcome: &Result<(), String>) {
        self.last_took = self.running_since.take().map(|since| since.elapsed());
        let pause =
            self.failure.as_ref().map_or(FIRST_PAUSE, |last| LONGEST_PAUSE.min(2 * last.pause));
        self.failure = outcome.clone().err().map(|why| Failure { why, at: Instant::now(), pause });
    }
}

fn wait_in(waiters: &mut Vec<Waiter>) -> Done {
    let (waiter, done) = oneshot::channel();
    waiters.retain(|waiter| !waiter.is_closed());
    waiters.push(waiter);
    done
}

fn tell(waiters: Vec<Waiter>, outcome: &Result<(), String>) {
    waiters.into_iter().for_each(|waiter| _ = waiter.send(outcome.clone()));
}

/// Keeps the append-only file written, and reacts at once when that fails.
pub(crate) async fn keep_log(node: Arc<Node>) {
    loop {
        if !node.log.write_when_due().await {
            tend(&node, &mut *node.lock().await);
        }
    }
}

/// Begins whatever chore is due, unless one is running. Call it between batches.
pub(crate) fn tend(node: &Arc<Node>, core: &mut Core) {
    if !core.server.chores.is_loaded {
        return;
    }
    core.engine.services.bar = disk_bar(node, core).or_else(|| replication::bar(node, core));
    let Ok(turn) = node.files.clone().try_lock_owned() else { return };
    let (server, changes) = (&mut core.server, core.engine.db.stats.changes);
    if server.settings.appendonly == turn.manifest.is_some() {
        tell(std::mem::take(&mut server.chores.switching), &Ok(()));
    }
    // Or else a crash would bring back all that has been flushed.
    let relies_on_saves = !server.settings.appendonly && !server.settings.save.is_empty();
    server.chores.save.is_wanted |=
        std::mem::take(&mut core.engine.db.has_flushed_all) && relies_on_saves;
    server.chores.rewrite.is_wanted &= server.settings.appendonly;
    let Some(job) = server.chores.next_job(node, &server.settings, changes, &turn) else { return };
    let waiters = server.chores.chore_of(job).map(Chore::begin).unwrap_or_default();
    // It begins now, so that it holds none of the writes that follow the command for it.
    let save = matches!(job, Job::Save | Job::TurnOff).then(|| Save::begin(node, core, &turn));
    let node = node.clone();
    spawn_blocking(move || perform(&node, turn, job, save, changes, waiters));
}

fn perform(
    node: &Arc<Node>,
    mut turn: Turn,
    job: Job,
    save: Option<Result<Save>>,
    changes: u64,
    waiters: Vec<Waiter>,
) {
    let saved = save.map(|save| save.and_then(|save| save.finish(node, &mut turn)));
    let has_saved = matches!(saved, Some(Ok(())));
    let outcome = saved.unwrap_or(Ok(())).and_then(|()| match job {
        Job::Save => Ok(()),
        Job::TurnOff => rewrite::retire(node, &mut turn),
        Job::Rewrite | Job::TurnOn => rewrite::rewrite(node, &mut turn),
        Job::Retry => {
            node.log.retry();
            Ok(())
        }
    });
    let outcome = outcome.map_err(|error| format!("{error:#}"));
    outcome.as_ref().err().inspect(|why| tracing::error!("{why}"));
    let sizes = (!matches!(job, Job::Save | Job::Retry)).then(|| turn.measure(node));

    let core = &mut *node.lock_blocking();
    let (settings, chores) = (&mut core.server.settings, &mut core.server.chores);
    match chores.chore_of(job) {
        Some(chore) => chore.end(&outcome),
        None => chores.last_retry = Instant::now(),
    }
    if has_saved {
        (chores.last_save, chores.saved_changes) = (since_unix_epoch(), changes);
    }
    chores.sizes = sizes.unwrap_or(chores.sizes);
    if matches!(job, Job::TurnOn | Job::TurnOff) && outcome.is_err() {
        settings.appendonly = turn.manifest.is_some();
        tell(std::mem::take(&mut chores.switching), &outcome);
    }
    drop(turn);
    tell(waiters, &outcome);
    tend(node, core);
}

/// What must be refused for the state of the disk.
fn disk_bar(node: &Node, core: &Core) -> Option<Bar> {
    let (settings, log) = (&core.server.settings, node.log.state());
    if let Some(fault) = log.fault() {
        let mut flags = Flags::WRITE | Flags::MAY_REPLICATE;
        // Memory holds writes that a restart would not find.
        flags.set(Flags::READONLY, log.is_stuck() && node.log.commit_offset() < log.backlog.end());
        let error = format!("MISCONF Errors writing to the AOF file: {fault}").into();
        return Some(Bar { flags, error });
    }
    let relies_on_saves =
        settings.stop_writes_on_bgsave_error && !settings.save.is_empty() && !log.is_stored();
    let Failure { why, .. } =
        core.server.chores.save.failure.as_ref().filter(|_| relies_on_saves)?;
    let error = format!(
        "MISCONF Writes are refused because snapshots are failing and \
         stop-writes-on-bgsave-error is on: {why}"
    );
    Some(Bar { flags: Flags::WRITE, error: error.into() })
}

impl Node {
    /// Removes the files that a master's snapshot has replaced.
    pub(crate) fn tidy_files(&self, turn: &Turn) {
        let sizes = turn.measure(self);
        self.lock_blocking().server.chores.sizes = sizes;
    }
}
