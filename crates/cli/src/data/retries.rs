//! Which failures are worth waiting out, and for how long.

use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result};

use super::{PATIENCE, TICK};
use crate::link::Refusal;

/// Paces the attempts at something that may work later, and ends them after [`PATIENCE`].
#[derive(Default)]
pub(super) struct Retries {
    since: Option<Instant>,
    has_told: bool,
}

impl Retries {
    pub(super) fn wait(&mut self, setback: anyhow::Error) -> Result<()> {
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        if waited > PATIENCE {
            return Err(setback).context(format!("gave up after {} seconds", PATIENCE.as_secs()));
        }
        if waited > Duration::from_secs(2) && !std::mem::replace(&mut self.has_told, true) {
            eprintln!("still trying: {setback:#}");
        }
        thread::sleep((waited / 2).clamp(TICK / 10, TICK * 5));
        Ok(())
    }
}

/// A state of the cluster that does not last.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Unsettled(pub(super) &'static str);

/// Whether a failure is one that a new connection, a failover or a migration's end may cure.
pub(super) fn may_pass(error: &anyhow::Error) -> bool {
    const CODES: &str =
        "MOVED ASK TRYAGAIN CLUSTERDOWN READONLY LOADING MASTERDOWN NOMASTERLINK NOREPLICAS BUSY";
    let refusal = error.downcast_ref::<Refusal>();
    error.is::<io::Error>()
        || error.is::<Unsettled>()
        || refusal.is_some_and(|it| CODES.split(' ').any(|code| code == it.code()))
}
