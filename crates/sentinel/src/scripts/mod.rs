//! Runs `notification-script` and `client-reconfig-script` for the events in the history.
//!
//! A start replays the Raft log, and so the history. A bookmark in the data folder keeps old events
//! from being told again, and lets a sentinel catch up on those that it missed while stopped.

mod queue;
mod script;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::{Context, Result};
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use skerry_net::cluster::{Event, unix_ms_now};
use skerry_net::process::{DataFolder, read_json, write_json};
use skerry_protocol::Side;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep_until;

pub(crate) use self::queue::Job;
use self::queue::Queue;
use self::script::Run;
pub use self::script::Script;
use crate::sentinel::Sentinel;
use crate::{SentinelSettings, notices};

const BOOKMARK_FILE: &str = "scripts.json";
const TIME_LIMIT: Duration = Duration::from_secs(60);

pub(crate) struct Scripts {
    notification: Option<Script>,
    reconfiguration: Option<Script>,
    queue: Mutex<Queue>,
    /// The number of the last event whose scripts were queued.
    bookmark: watch::Sender<Option<u64>>,
    bookmark_path: PathBuf,
    /// With no bookmark, what happened before this is not news.
    opened_unix_ms: u64,
}

impl Scripts {
    pub(crate) fn open(settings: &SentinelSettings, folder: &DataFolder) -> Result<Scripts> {
        let bookmark_path = folder.path().join(BOOKMARK_FILE);
        let scripts = Scripts {
            notification: settings.notification_script.clone(),
            reconfiguration: settings.client_reconfig_script.clone(),
            queue: Mutex::default(),
            bookmark: watch::Sender::new(read_json(&bookmark_path)?),
            bookmark_path,
            opened_unix_ms: unix_ms_now(),
        };
        // Scripts that are set again later must not be told of all that came between.
        if scripts.are_unset() && scripts.bookmark.borrow().is_some() {
            let path = &scripts.bookmark_path;
            fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
        Ok(scripts)
    }

    pub(crate) fn pending(&self) -> Vec<Job> {
        self.queue.lock().jobs().cloned().collect()
    }

    pub(crate) async fn run(self: Arc<Self>, sentinel: Arc<Sentinel>) -> Result<()> {
        if !self.are_unset() {
            tokio::try_join!(self.keep_bookmark(), self.follow(&sentinel))?;
        }
        Ok(())
    }

    fn are_unset(&self) -> bool {
        self.notification.is_none() && self.reconfiguration.is_none()
    }

    async fn follow(&self, sentinel: &Sentinel) -> Result<()> {
        let (mut history, mut running) = (sentinel.history.clone(), FuturesUnordered::new());
        loop {
            let (events, bookmark) = (history.borrow_and_update().clone(), *self.bookmark.borrow());
            let is_news = |it: &&Event| bookmark.is_some() || it.unix_ms >= self.opened_unix_ms;
            for event in events.after(bookmark.unwrap_or(0)).filter(is_news) {
                self.schedule(event, sentinel);
                self.bookmark.send_replace(Some(event.number));
            }
            while let Some(job) = self.queue.lock().start(Instant::now()) {
                let run = job.script.start(&job.arguments);
                job.pid = run.as_ref().ok().and_then(Run::pid);
                running.push(self.see_through(job.clone(), run));
            }
            let next_start = self.queue.lock().next_start();
            tokio::select! {
                changed = history.changed() => changed?,
                Some(()) = running.next() => {}
                () = sleep_until(next_start.unwrap_or_else(Instant::now).into()),
                    if next_start.is_some() => {}
            }
        }
    }

    async fn keep_bookmark(&self) -> Result<()> {
        let mut bookmark = self.bookmark.subscribe();
        bookmark.mark_changed();
        loop {
            bookmark.changed().await?;
            let (path, number) = (self.bookmark_path.clone(), *bookmark.borrow_and_update());
            if number.is_some()
                && let Err(error) = spawn_blocking(move || write_json(&path, &number)).await?
            {
                tracing::warn!("scripts may run again after a restart: {error:#}");
            }
        }
    }

    fn schedule(&self, event: &Event, sentinel: &Sentinel) {
        let push = |script: &Script, arguments, shard| {
            let dropped = self.queue.lock().push(script.clone(), arguments, shard, Instant::now());
            if let Some(Job { script, arguments, .. }) = dropped {
                tracing::warn!("too many scripts are waiting: dropped {script} {arguments:?}");
            }
        };
        if let Some(script) = &self.reconfiguration
            && let (Some(shard), Some((from, to))) = (&event.shard, notices::switch(event))
        {
            let role = if sentinel.is_elected() { "leader" } else { "observer" };
            let mut arguments = vec![shard.clone(), role.to_owned(), "start".to_owned()];
            arguments
                .extend([from, to].iter().flat_map(|it| [it.host.clone(), it.port.to_string()]));
            push(script, arguments, Some(shard.clone()));
        }
        if let Some(script) = &self.notification {
            let notices =
                notices::of(event, &sentinel.topology().unwrap_or_default(), Side::Inside);
            for notice in notices.into_iter().filter(|notice| notice.is_warning()) {
                push(script, vec![notice.channel.to_owned(), notice.payload], None);
            }
        }
    }

    async fn see_through(&self, Job { id, script, arguments, .. }: Job, run: io::Result<Run>) {
        let (failure, wants_retry) = match async { run?.finish(TIME_LIMIT).await }.await {
            Ok(status) if status.success() => (None, false),
            // No code means that a signal ended it.
            Ok(status) => (Some(status.to_string()), matches!(status.code(), Some(1) | None)),
            Err(error) => (Some(error.to_string()), true),
        };
        let retry = self.queue.lock().finish(id, wants_retry, Instant::now());
        if let Some(failure) = failure {
            let next =
                retry.map_or("not run again".to_owned(), |it| format!("run again in {it:?}"));
            tracing::warn!("{script} {arguments:?} failed ({failure}), and will {next}");
        }
    }
}
