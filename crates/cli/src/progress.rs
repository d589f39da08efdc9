//! Shows the progress of long work: as a bar on a terminal, and as a line now and then elsewhere.

use std::time::{Duration, Instant};

use indicatif::{HumanBytes, HumanCount, HumanDuration, ProgressBar, ProgressStyle};

const LINE_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(crate) enum Unit {
    Keys,
    Bytes,
}

/// It writes to standard error, and clears itself when it is dropped.
pub(crate) struct Progress {
    bar: ProgressBar,
    unit: Unit,
    last_line: Instant,
}

impl Progress {
    pub(crate) fn new(unit: Unit, total: u64) -> Progress {
        let style = ProgressStyle::with_template("{prefix} [{bar:24}] {wide_msg}");
        let style = style.expect("the template is valid").progress_chars("=> ");
        Progress { bar: ProgressBar::new(total).with_style(style), unit, last_line: Instant::now() }
    }

    /// The total grows if it turns out to have been too low.
    pub(crate) fn show(&mut self, doing: &str, done: u64) {
        let total = self.bar.length().unwrap_or(0).max(done);
        self.bar.set_length(total);
        self.bar.set_position(done);
        let [done, total, rate] =
            [done, total, self.bar.per_sec() as u64].map(|count| match self.unit {
                Unit::Keys => format!("{} keys", HumanCount(count)),
                Unit::Bytes => HumanBytes(count).to_string(),
            });
        let figures =
            format!("{done} of {total}, {rate} a second, {} left", HumanDuration(self.bar.eta()));
        if !self.bar.is_hidden() {
            self.bar.set_prefix(doing.to_owned());
            self.bar.set_message(figures);
        } else if self.last_line.elapsed() >= LINE_INTERVAL {
            self.last_line = Instant::now();
            eprintln!("{doing}: {figures}");
        }
    }

    /// Shows a line in place of the bar, for work that has no end in sight.
    pub(crate) fn state(&mut self, line: &str) {
        if !self.bar.is_hidden() {
            self.bar.set_style(ProgressStyle::with_template("{wide_msg}").expect("it is valid"));
            self.bar.set_message(line.to_owned());
        } else if self.last_line.elapsed() >= LINE_INTERVAL {
            self.last_line = Instant::now();
            eprintln!("{line}");
        }
    }

    /// Prints a line above the bar.
    pub(crate) fn note(&self, line: &str) {
        self.bar.suspend(|| eprintln!("{line}"));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
