//! The counters that `INFO` reports.

use std::collections::BTreeMap;
use std::time::Duration;

use skerry_protocol::command::{self, COMMAND_INDEXES, Command};

/// Scripts can make up error codes, so only so many are told apart.
const MAX_ERROR_CODES: usize = 128;
const MAX_CODE_LEN: usize = 32;

#[derive(Debug)]
pub struct Stats {
    pub connections: u64,
    pub error_replies: u64,
    /// By the first word of the error.
    pub errors: BTreeMap<String, u64>,
    pub evicted_scripts: u64,
    pub input_bytes: u64,
    pub output_bytes: u64,
    commands: Box<[CommandStats; COMMAND_INDEXES]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CommandStats {
    pub calls: u64,
    pub nanos: u64,
    /// Refused before they ran.
    pub rejected: u64,
    /// Ran, and ended in an error.
    pub failed: u64,
}

impl CommandStats {
    /// Counts a call as rejected after all.
    pub(crate) fn withdraw(&mut self) {
        self.nanos -= self.nanos.checked_div(self.calls).unwrap_or(0);
        (self.calls, self.rejected) = (self.calls.saturating_sub(1), self.rejected + 1);
    }
}

#[derive(Debug, Default)]
pub struct KeyStats {
    pub hits: u64,
    pub misses: u64,
    pub evicted: u64,
    pub expired: u64,
    /// Elements that had deadlines of their own.
    pub expired_elements: u64,
    pub changes: u64,
}

impl Default for Stats {
    fn default() -> Stats {
        Stats {
            connections: 0,
            error_replies: 0,
            errors: BTreeMap::new(),
            evicted_scripts: 0,
            input_bytes: 0,
            output_bytes: 0,
            commands: Box::new([CommandStats::default(); _]),
        }
    }
}

impl Stats {
    /// The totals, under the names that `INFO` uses.
    pub fn totals(&self) -> [(&'static str, u64); 5] {
        [
            ("total_connections_received", self.connections),
            ("total_commands_processed", self.calls()),
            ("total_net_input_bytes", self.input_bytes),
            ("total_net_output_bytes", self.output_bytes),
            ("total_error_replies", self.error_replies),
        ]
    }

    pub fn calls(&self) -> u64 {
        self.commands.iter().map(|it| it.calls).sum()
    }

    /// The fields of `INFO commandstats`.
    pub fn command_fields(&self) -> impl Iterator<Item = (String, String)> {
        self.commands().map(|(command, CommandStats { calls, nanos, rejected, failed })| {
            let (micros, each) = (nanos / 1000, nanos as f64 / 1000.0 / calls.max(1) as f64);
            let figures = format!(
                "calls={calls},usec={micros},usec_per_call={each:.2},rejected_calls={rejected},\
                 failed_calls={failed}"
            );
            (format!("cmdstat_{}", command.name), figures)
        })
    }

    /// The fields of `INFO errorstats`.
    pub fn error_fields(&self) -> impl Iterator<Item = (String, String)> {
        let field = |(code, count)| (format!("errorstat_{code}"), format!("count={count}"));
        self.errors.iter().map(field)
    }

    /// Every command that has been asked for.
    pub fn commands(&self) -> impl Iterator<Item = (&'static Command, CommandStats)> {
        let all = command::all().map(|command| (command, self.commands[command.id.index()]));
        all.filter(|(_, stats)| *stats != CommandStats::default())
    }

    #[inline(always)]
    pub(crate) fn of(&mut self, command: &Command) -> &mut CommandStats {
        &mut self.commands[command.id.index()]
    }

    pub(crate) fn count_error(&mut self, error: &str) {
        self.error_replies += 1;
        let is_code =
            |word: &&str| word.len() <= MAX_CODE_LEN && word.bytes().all(|b| b.is_ascii_graphic());
        let code = error.split_once(' ').map(|(word, _)| word).filter(is_code).unwrap_or("ERR");
        if let Some(count) = self.errors.get_mut(code) {
            *count += 1;
        } else if self.errors.len() < MAX_ERROR_CODES {
            self.errors.insert(code.to_owned(), 1);
        }
    }
}

/// Counts and times commands without reading the clock for each, which would cost a tenth of a
/// `GET`.
///
/// Commands that cannot be slow are counted at the next reading, and share equally the time since
/// the last.
#[derive(Debug, Default)]
pub(crate) struct Stopwatch {
    last_reading: Duration,
    /// The commands since then, as runs of the same one.
    untimed: Vec<(&'static Command, u64)>,
    /// The running command has done much more than its reply shows.
    pub(crate) has_toiled: bool,
}

impl Stopwatch {
    #[inline(always)]
    pub(crate) fn skip(&mut self, command: &'static Command) {
        match self.untimed.last_mut() {
            Some((last, count)) if std::ptr::eq(*last, command) => *count += 1,
            _ => self.untimed.push((command, 1)),
        }
    }

    /// How many runs of commands wait for a reading.
    #[inline]
    pub(crate) fn skipped(&self) -> usize {
        self.untimed.len()
    }

    #[inline]
    pub(crate) fn last_reading(&self) -> Duration {
        self.last_reading
    }

    /// When a command began that has turned out to need timing. The quick ones since the last
    /// reading cannot be told apart from it, so it is charged for them.
    pub(crate) fn start_in_hindsight(&mut self, stats: &mut Stats) -> Duration {
        self.read(self.last_reading, stats);
        self.last_reading
    }

    #[inline]
    pub(crate) fn read(&mut self, time: Duration, stats: &mut Stats) {
        let elapsed = time.saturating_sub(std::mem::replace(&mut self.last_reading, time));
        let total = self.untimed.iter().map(|&(_, count)| count).sum();
        if let Some(share) = (elapsed.as_nanos() as u64).checked_div(total) {
            for (command, count) in self.untimed.drain(..) {
                let stats = stats.of(command);
                (stats.calls, stats.nanos) = (stats.calls + count, stats.nanos + share * count);
            }
        }
    }
}
