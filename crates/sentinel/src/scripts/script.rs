//! An operator's program, and one run of it.

use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;
use std::{fmt, io};

use rustix::fs::{Access, access};
use rustix::process::{Pid, Signal, kill_process_group};
use skerry_net::settings::SettingValue;
use tokio::process::{Child, Command};
use tokio::time::timeout;

/// The absolute path of a file that could be executed when the setting was read.
#[derive(Clone, Debug)]
pub struct Script(pub(super) PathBuf);

/// Dropping it kills the script, and whatever that has started.
pub(super) struct Run(Child);

impl Script {
    pub(super) fn start(&self, arguments: &[String]) -> io::Result<Run> {
        let mut command = Command::new(&self.0);
        command.args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).process_group(0);
        command.spawn().map(Run)
    }
}

impl Run {
    pub(super) fn pid(&self) -> Option<u32> {
        self.0.id()
    }

    pub(super) async fn finish(mut self, limit: Duration) -> io::Result<ExitStatus> {
        if let Ok(status) = timeout(limit, self.0.wait()).await {
            return status;
        }
        self.kill();
        self.0.wait().await?;
        Err(io::Error::other(format!("it was killed after {limit:?}")))
    }

    /// A child that has been waited for has no id, so this cannot reach a stranger.
    fn kill(&self) {
        if let Some(group) = self.pid().and_then(|pid| Pid::from_raw(pid.cast_signed())) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.kill();
    }
}

impl SettingValue for Script {
    const FORM: &'static str = "PATH";

    fn parse(text: &str) -> Result<Script, String> {
        let check = || -> io::Result<Script> {
            let path = std::path::absolute(text)?;
            access(&path, Access::EXEC_OK)?;
            if path.is_file() { Ok(Script(path)) } else { Err(io::Error::other("not a file")) }
        };
        check().map_err(|error| format!("{text:?} cannot be executed: {error}"))
    }

    fn render(&self) -> String {
        self.to_string()
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_script_that_overruns_is_killed() {
        let run = Script("sleep".into()).start(&["1000".into()]).unwrap();
        let error = run.finish(Duration::ZERO).await.unwrap_err();
        assert!(error.to_string().contains("was killed"), "{error}");
    }
}
