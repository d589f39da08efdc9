//! What every server process needs from its host: ports, a data folder, a log, and word to stop.

mod beat;
mod folder;
mod hangup;
mod listener;
mod logging;
mod replace;
mod usage;

pub use beat::beat;
pub use folder::{DataFolder, read_json, sync_folder, write_json};
pub use hangup::hang_up;
pub use listener::{BindAddress, accept, listen, listen_on_both_sides};
pub use logging::{LogFormat, LogLevel, Logging, report_fatal};
pub(crate) use replace::replace_file;
use tokio::signal::unix::{SignalKind, signal};
pub(crate) use usage::cpu_times;
pub use usage::resident_bytes;

/// Completes on SIGTERM or Ctrl-C. Until it is first polled, those signals end the process.
pub async fn stop_requested() {
    let watch = |kind| signal(kind).expect("the runtime has its I/O driver enabled");
    let mut terminate = watch(SignalKind::terminate());
    let mut interrupt = watch(SignalKind::interrupt());
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
}
