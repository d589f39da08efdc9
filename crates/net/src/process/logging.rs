//! The process's log, written to standard error or to a file.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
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
    install(level, BoxMakeWriter::new(io::stderr), io::stderr().is_terminal());
}

/// The same, to the end of a file. It is opened for each event, so rotating it takes no signal.
/// While it cannot be opened, events go to standard error.
pub fn init_logging_to(level: LogLevel, path: PathBuf) -> io::Result<()> {
    let open = move || File::options().create(true).append(true).open(&path);
    open()?;
    let writer = move || -> Box<dyn Write> {
        match open() {
            Ok(file) => Box::new(file),
            Err(_) => Box::new(io::stderr()),
        }
    };
    install(level, BoxMakeWriter::new(writer), false);
    Ok(())
}

fn install(level: LogLevel, writer: BoxMakeWriter, in_colour: bool) {
    // Libraries report every retry against a dead peer, which would bury the story of a failover.
    let (ours, libraries) = match level {
        LogLevel::Debug => (LevelFilter::TRACE, LevelFilter::INFO),
        LogLevel::Verbose => (LevelFilter::DEBUG, LevelFilter::WARN),
        LogLevel::Notice => (LevelFilter::INFO, LevelFilter::OFF),
        LogLevel::Warning => (LevelFilter::WARN, LevelFilter::OFF),
        LogLevel::Nothing => (LevelFilter::OFF, LevelFilter::OFF),
    };
    let output = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        .with_ansi(in_colour)
        .with_target(libraries != LevelFilter::OFF)
        // Reporting a failed write to standard error on standard error would panic.
        .log_internal_errors(false);
    let filter = Targets::new().with_target("skerry", ours).with_default(libraries);
    let _ = tracing_subscriber::registry().with(filter).with(output).try_init();
}
