//! Ties a process's life to its parent's.
//!
//! The parent holds one end of a pipe, and the child has the other as its standard input. However
//! the parent dies, the kernel closes its end, and the child stops as if it had been sent SIGTERM.

use std::time::Duration;
use std::{io, process, thread};

use rustix::process::{Signal, getpid, kill_process};

/// The hidden flag that tells a process that its standard input is a lifeline.
pub(crate) const FLAG: &str = "lifeline";

/// How long a process may take to stop cleanly.
pub(crate) const GRACE: Duration = Duration::from_secs(10);

/// Stops this process once its standard input is closed.
pub(crate) fn hold() -> io::Result<()> {
    let watch = || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        if kill_process(getpid(), Signal::TERM).is_ok() {
            thread::sleep(GRACE);
        }
        process::exit(1)
    };
    thread::Builder::new().name("lifeline".to_owned()).spawn(watch).map(drop)
}
