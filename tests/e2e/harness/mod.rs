//! Starts servers for tests, talks to them, and cleans up after them.
//!
//! Each server has its own ports and folder, so tests run in parallel. Dropping one stops its
//! processes and, if the test is failing, prints their logs.

mod bank;
mod certificates;
mod client;
mod cluster;
#[cfg(target_os = "linux")]
mod disk;
mod hand;
mod lag;
mod node;
mod ports;
mod process;
mod words;
mod writers;

use std::thread;
use std::time::{Duration, Instant};

pub(crate) use bank::Bank;
pub(crate) use certificates::Certificates;
pub(crate) use client::Client;
pub(crate) use cluster::Cluster;
#[cfg(target_os = "linux")]
pub(crate) use disk::Disk;
pub(crate) use hand::Hand;
pub(crate) use node::Node;
pub(crate) use ports::{Ports, address};
pub(crate) use process::{Outcome, Process, SECRET, skerry};
pub(crate) use rustix::process::Signal;
pub(crate) use writers::Writers;

/// Long enough for a debug build on a crowded machine. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(30);

/// Polls until `condition` holds. `what` completes the sentence "timed out waiting until".
#[track_caller]
pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Polls until `attempt` yields a value.
#[track_caller]
pub(crate) fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let (deadline, mut pause) = (Instant::now() + PATIENCE, Duration::from_millis(1));
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        thread::sleep(pause);
        pause = Duration::from_millis(20).min(2 * pause);
    }
}

#[track_caller]
pub(crate) fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}
