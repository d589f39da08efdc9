//! The process's log, written to standard error.

use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

crate::choice! {
    /// How much a process logs, by Redis's names for the levels.
    pub enum LogLevel {
        Debug = "debug",
        Verbose = "verbose",
        Notice = "notice",
        Warning = "warning",
        Nothing = "nothing",
    }
}

/// Sends `tracing` events to standard error. Only the first call in a process has an effect.
pub fn init_logging(level: LogLevel) {
    // Libraries report every retry against a dead peer, which would bury the story of a failover.
    let (ours, libraries) = match level {
        LogLevel::Debug => (LevelFilter::TRACE, LevelFilter::INFO),
        LogLevel::Verbose => (LevelFilter::DEBUG, LevelFilter::WARN),
        LogLevel::Notice => (LevelFilter::INFO, LevelFilter::OFF),
        LogLevel::Warning => (LevelFilter::WARN, LevelFilter::OFF),
        LogLevel::Nothing => (LevelFilter::OFF, LevelFilter::OFF),
    };
    let output = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(libraries != LevelFilter::OFF)
        // Reporting a failed write to standard error on standard error would panic.
        .log_internal_errors(false);
    let filter = Targets::new().with_target("skerry", ours).with_default(libraries);
    let _ = tracing_subscriber::registry().with(filter).with(output).try_init();
}
