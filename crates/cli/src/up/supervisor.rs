//! Keeps a group of child processes running.
//!
//! Each child has a process group of its own, so a Ctrl-C reaches only `up`, which stops them in
//! order. Each also holds a [`lifeline`], so none outlives `up`, however that ends.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;
use std::{env, future};

use anyhow::{Context, Error, Result, anyhow};
use rustix::process::{Pid, Signal, kill_process};
use skerry_net::settings::VARIABLE_PREFIX;
use tokio::process::{Child, ChildStdin, Command};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::say;
use crate::lifeline;

const RESTART_DELAY: Duration = Duration::from_secs(2);
/// How much of the end of a failed child's output is shown.
const LAST_WORDS: u64 = 2048;

pub(super) struct Supervisor {
    phase: watch::Sender<Phase>,
    children: JoinSet<Result<()>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// A child that exits would only do so again, so that is an error.
    Starting,
    Running,
    Stopping,
}

/// A process to keep running.
pub(super) struct Job {
    pub(super) name: String,
    pub(super) program: PathBuf,
    pub(super) arguments: Vec<OsString>,
    /// Secrets, which any user could read among the arguments.
    pub(super) variables: Vec<(String, String)>,
    /// Where its `.log` and `.pid` files go.
    pub(super) folder: PathBuf,
}

/// One run of a job.
struct Run {
    child: Child,
    lifeline: Option<ChildStdin>,
    /// Where this run's output starts in the log.
    log_start: u64,
}

impl Supervisor {
    pub(super) fn start(jobs: impl Iterator<Item = Job>) -> Supervisor {
        let phase = watch::Sender::new(Phase::Starting);
        Supervisor { children: jobs.map(|job| job.keep(phase.subscribe())).collect(), phase }
    }

    /// Completes if a child exits before [`Supervisor::restart_from_now_on`] is called.
    pub(super) async fn failure(&mut self) -> Error {
        match self.children.join_next().await {
            Some(Ok(Err(error))) => error,
            _ => future::pending().await,
        }
    }

    pub(super) fn restart_from_now_on(&self) {
        self.phase.send_replace(Phase::Running);
    }

    /// Returns when every child has exited.
    pub(super) async fn stop(self) {
        self.phase.send_replace(Phase::Stopping);
        self.children.join_all().await;
    }
}

impl Job {
    async fn keep(self, mut phase: watch::Receiver<Phase>) -> Result<()> {
        let name = &self.name;
        while let Err(death) = self.run(&mut phase).await {
            if *phase.borrow() == Phase::Starting {
                return Err(death.context(format!("{name} did not start")));
            }
            say(format!("{name} died, and restarts in {RESTART_DELAY:?}: {death:#}"));
            if timeout(RESTART_DELAY, stopping(&mut phase)).await.is_ok() {
                break;
            }
            say(format!("restarting {name}"));
        }
        Ok(())
    }

    /// Succeeds if the process ran until it was told to stop.
    async fn run(&self, phase: &mut watch::Receiver<Phase>) -> Result<()> {
        let mut run = self.spawn()?;
        let exit = tokio::select! {
            biased;
            () = stopping(phase) => None,
            status = run.child.wait() => Some(status?),
        };
        if exit.is_none() {
            self.stop(&mut run).await;
        }
        let _ = fs::remove_file(self.file("pid"));
        match exit {
            None => Ok(()),
            // A process that was killed had no chance to explain.
            Some(status) if status.signal() == Some(Signal::KILL.as_raw()) => Err(anyhow!(status)),
            Some(status) => {
                let words = self.last_words(&run).unwrap_or_default();
                Err(anyhow!("{status}. {} ends:\n{}", self.file("log").display(), words.trim()))
            }
        }
    }

    fn spawn(&self) -> Result<Run> {
        let (log_file, pid_file) = (self.file("log"), self.file("pid"));
        let log = File::options().create(true).append(true).open(&log_file);
        let log = log.with_context(|| format!("cannot write {}", log_file.display()))?;
        let log_start = log.metadata()?.len();

        let mut command = Command::new(&self.program);
        command.args(&self.arguments).arg(format!("--{}", lifeline::FLAG)).process_group(0);
        command.stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log);
        // These are already among the arguments of the roles that know them.
        for (variable, _) in env::vars_os() {
            if variable.to_string_lossy().starts_with(VARIABLE_PREFIX) {
                command.env_remove(variable);
            }
        }
        command.envs(self.variables.iter().cloned());
        let mut child =
            command.spawn().with_context(|| format!("cannot run {}", self.program.display()))?;
        fs::write(&pid_file, format!("{}\n", child.id().unwrap_or_default()))
            .with_context(|| format!("cannot write {}", pid_file.display()))?;
        Ok(Run { lifeline: child.stdin.take(), child, log_start })
    }

    async fn stop(&self, run: &mut Run) {
        run.lifeline = None;
        if let Some(pid) = run.child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            // A frozen process would not notice.
            let _ = kill_process(pid, Signal::CONT);
        }
        if timeout(lifeline::GRACE, run.child.wait()).await.is_err() {
            say(format!("{} did not stop within {:?}: killing it", self.name, lifeline::GRACE));
            let _ = run.child.kill().await;
        }
    }

    fn last_words(&self, run: &Run) -> io::Result<String> {
        let mut log = File::open(self.file("log"))?;
        let start = log.metadata()?.len().saturating_sub(LAST_WORDS).max(run.log_start);
        log.seek(SeekFrom::Start(start))?;
        let mut words = Vec::new();
        log.read_to_end(&mut words)?;
        Ok(String::from_utf8_lossy(&words).into_owned())
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.folder.join(&self.name).with_extension(extension)
    }
}

async fn stopping(phase: &mut watch::Receiver<Phase>) {
    let _ = phase.wait_for(|&phase| phase == Phase::Stopping).await;
}
