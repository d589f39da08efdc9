//! A node as the system's service: its log, its pid file, and word to systemd.
//!
//! As in Redis, a relative `logfile` or `pidfile` is in the data folder.

use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::{env, fs, process};

use anyhow::{Context, Result};

use crate::NodeSettings;

skerry_net::choice! {
    /// Who is told that the node is ready.
    pub enum Supervisor {
        Nobody = "no",
        Systemd = "systemd",
        Auto = "auto",
    }
}

/// Opens the log, and says there which directives have no effect.
pub(crate) fn start_log(settings: &NodeSettings) -> Result<()> {
    let logging = settings.logging("node");
    if let Some(file) = &settings.logfile {
        if file.is_relative() {
            // A failure shows when the file is opened.
            let _ = fs::create_dir_all(&settings.dir);
        }
        let path = settings.dir.join(file);
        logging.start_in(path.clone()).map_err(|error| {
            settings.provenance.blame("logfile", format!("cannot open {}: {error}", path.display()))
        })?;
    } else {
        logging.start();
    }
    settings.provenance.warnings().for_each(|warning| tracing::warn!("{warning}"));
    Ok(())
}

/// Removes the file when dropped.
pub(crate) struct PidFile(PathBuf);

impl PidFile {
    /// A failure is only logged, as in Redis: its stock file names a place that is root's.
    pub(crate) fn write(settings: &NodeSettings) -> Option<PidFile> {
        let path = settings.dir.join(settings.pidfile.as_ref()?);
        fs::write(&path, format!("{}\n", process::id()))
            .inspect_err(|error| tracing::warn!("cannot write {}: {error}", path.display()))
            .ok()?;
        Some(PidFile(path))
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        // Nodes that share a settings file write the same one, and the latest owns it.
        if fs::read_to_string(&self.0).is_ok_and(|pid| pid.trim().parse() == Ok(process::id())) {
            let _ = fs::remove_file(&self.0);
        }
    }
}

/// Without this, systemd would end a service of `Type=notify` for being slow to start.
pub(crate) fn report_ready(supervisor: Supervisor) {
    let socket = env::var_os("NOTIFY_SOCKET");
    if supervisor == Supervisor::Nobody || (supervisor == Supervisor::Auto && socket.is_none()) {
        return;
    }
    let notify = || -> Result<usize> {
        let socket = socket.context("NOTIFY_SOCKET is not set")?;
        Ok(UnixDatagram::unbound()?.send_to(b"READY=1\n", socket)?)
    };
    if let Err(error) = notify() {
        tracing::warn!("cannot tell systemd that the node is ready: {error}");
    }
}
