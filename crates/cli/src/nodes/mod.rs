//! `skerry add-node` and `skerry remove-node`.
//!
//! Each is a few steps, and the cluster is sound after any of them.

mod add;
mod remove;

use std::time::Duration;

pub(crate) use add::{AddArgs, add};
use anyhow::{Result, bail};
pub(crate) use remove::{RemoveArgs, remove};
use skerry_net::cluster::{Sentinels, Status};
use skerry_net::process::stop_requested;
use tokio::time::sleep;

const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Outlasts any trouble among the sentinels, so the caller must set a limit or heed Ctrl-C.
async fn status_when(sentinels: &Sentinels, mut is_due: impl FnMut(&Status) -> bool) -> Status {
    loop {
        match sentinels.status().await {
            Ok(status) if is_due(&status) => return status,
            _ => sleep(POLL_INTERVAL).await,
        }
    }
}

/// `aftermath` says how things stand if the operator does not wait for `work`.
async fn unless_interrupted<T>(
    aftermath: &str,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        biased;
        outcome = work => outcome,
        () = stop_requested() => bail!("interrupted: {aftermath}"),
    }
}
