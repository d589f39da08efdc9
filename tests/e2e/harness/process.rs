//! Runs the `skerry` binary.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::{wait_for, wait_until};

/// The cluster secret of every member and command, unless a test says otherwise.
pub(crate) const SECRET: &str = "the-secret-of-the-tests";

/// The binary under test, with `args`.
pub(crate) fn skerry(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_skerry"));
    // Settings in the developer's environment must not reach it.
    command.env_clear().env("SKERRY_CLUSTER_SECRET", SECRET).args(args);
    command
}

/// Sends a signal. Threads run on for a moment after SIGSTOP, so that one is waited for, on
/// systems whose `/proc` shows them.
pub(super) fn deliver(pid: Pid, signal: Signal) {
    kill_process(pid, signal).unwrap();
    if signal == Signal::STOP {
        wait_until("every thread is frozen", || {
            let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
            threads
                .filter_map(|thread| fs::read_to_string(thread.path().join("status")).ok())
                .all(|status| status.contains("State:\tT"))
        });
    }
}

/// A running `skerry`. It stops when this is dropped, and when the test process dies.
pub(crate) struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

/// How a process ended, and what it printed.
#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) status: ExitStatus,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Process {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.arg("--lifeline").stdin(Stdio::piped());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Process { child: command.spawn().unwrap(), stdout, stderr }
    }

    /// Runs a command that ends by itself.
    #[track_caller]
    pub(crate) fn run(command: &mut Command) -> Outcome {
        Process::start(command).wait()
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        deliver(self.pid(), signal);
    }

    #[track_caller]
    pub(crate) fn wait(&mut self) -> Outcome {
        let status = wait_for("the process exits", || self.child.try_wait().unwrap());
        Outcome { status, stdout: self.stdout(), stderr: self.stderr() }
    }

    pub(crate) fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub(crate) fn assert_running(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "the process has exited");
    }

    pub(crate) fn stdout(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    pub(crate) fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- process {} ---\n{}{}", self.child.id(), self.stdout(), self.stderr());
        }
        if let Ok(None) = self.child.try_wait() {
            self.signal(Signal::CONT);
        }
        // This closes its input, which a process on a lifeline takes as the order to stop.
        let _ = self.child.wait();
    }
}

impl Outcome {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub(crate) fn success(self) -> String {
        assert!(self.status.success(), "{self:#?}");
        self.stdout
    }

    /// All that was printed by a command that must have failed, without crashing.
    #[track_caller]
    pub(crate) fn failure(self) -> String {
        assert!(self.status.code().is_some_and(|code| code != 0), "{self:#?}");
        self.stdout + &self.stderr
    }
}
