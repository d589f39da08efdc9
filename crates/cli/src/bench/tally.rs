//! What came back: counts and latencies. An error reply is never counted as work.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use hdrhistogram::Histogram;
use serde::Serialize;
use skerry_protocol::resp::Value;

/// Errors of further kinds are counted, but not shown.
const MAX_ERROR_KINDS: usize = 16;
const MAX_LATENCY: Duration = Duration::from_secs(3600);

pub(super) struct Tally {
    /// For each successful request, the nanoseconds from sending its pipeline to reading its reply.
    pub(super) latency: Histogram<u64>,
    /// Successful requests whose reply was null.
    pub(super) misses: u64,
    pub(super) errors: u64,
    /// By first word, since the rest may name a key or a slot.
    pub(super) error_kinds: BTreeMap<String, ErrorKind>,
}

#[derive(Clone, Serialize)]
pub(super) struct ErrorKind {
    pub(super) count: u64,
    pub(super) example: String,
}

impl Tally {
    pub(super) fn new() -> Tally {
        let latency = Histogram::new_with_max(MAX_LATENCY.as_nanos() as u64, 3);
        let latency = latency.expect("the bounds are valid");
        Tally { latency, misses: 0, errors: 0, error_kinds: BTreeMap::new() }
    }

    pub(super) fn operations(&self) -> u64 {
        self.latency.len()
    }

    /// Notes one whole reply, and says whether it was a success.
    #[inline]
    pub(super) fn note(&mut self, reply: &[u8]) -> bool {
        match reply {
            [b'-' | b'!', ..] => {
                self.note_error(reply);
                return false;
            }
            [b'_', ..] | [b'$' | b'*', b'-', ..] => self.misses += 1,
            _ => {}
        }
        true
    }

    pub(super) fn record(&mut self, successes: u64, latency: Duration) {
        if successes > 0 {
            self.latency.saturating_record_n(latency.as_nanos() as u64, successes);
        }
    }

    pub(super) fn merge(&mut self, other: Tally) {
        self.latency += other.latency;
        self.misses += other.misses;
        self.errors += other.errors;
        other.error_kinds.into_values().for_each(|kind| self.add_kind(kind));
    }

    /// Fails if any request did.
    pub(super) fn check(&self) -> Result<()> {
        let Some(commonest) = self.error_kinds.values().max_by_key(|kind| kind.count) else {
            return Ok(());
        };
        let requests = self.errors + self.operations();
        bail!("{} of {requests} requests got an error, such as: {}", self.errors, commonest.example)
    }

    #[cold]
    fn note_error(&mut self, reply: &[u8]) {
        let example = match Value::decode(reply) {
            Ok(Value::Error(text)) => text,
            _ => reply.escape_ascii().to_string(),
        };
        self.errors += 1;
        self.add_kind(ErrorKind { count: 1, example });
    }

    fn add_kind(&mut self, kind: ErrorKind) {
        let code = kind.example.split(' ').next().unwrap_or_default();
        if let Some(known) = self.error_kinds.get_mut(code) {
            known.count += kind.count;
        } else if self.error_kinds.len() < MAX_ERROR_KINDS {
            self.error_kinds.insert(code.to_owned(), kind);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_not_work_and_nulls_are_misses() {
        let mut total = Tally::new();
        for replies in [
            ["+OK\r\n", "$-1\r\n", ":-1\r\n", "-MOVED 1 a:1\r\n"],
            ["_\r\n", "*-1\r\n", "!5\r\nERR x\r\n", "-MOVED 2 a:1\r\n"],
        ] {
            let mut tally = Tally::new();
            let successes = replies.iter().filter(|reply| tally.note(reply.as_bytes())).count();
            tally.record(successes as u64, Duration::from_micros(50));
            total.merge(tally);
        }
        assert_eq!((total.operations(), total.misses, total.errors), (5, 3, 3));
        let error = total.check().unwrap_err().to_string();
        assert_eq!(error, "3 of 8 requests got an error, such as: MOVED 1 a:1");
    }
}
