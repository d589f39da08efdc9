//! A member that a drill breaks, and the process or container that has been shown to be it.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use skerry_protocol::{Address, Incarnation};
use tokio::time::timeout;

use super::Fault;
use super::container::Container;
use super::process::Process;
use crate::connection::Connection;
use crate::info::Info;

const SEARCH_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) struct Victim {
    title: String,
    body: Body,
    fault: Fault,
}

enum Body {
    Process(Process),
    Container(Container),
}

impl Victim {
    pub(super) async fn master(
        address: &Address,
        run: Incarnation,
        fault: Fault,
    ) -> Result<Victim> {
        let search = async {
            let info = Connection::open(address).await?.require(&["INFO", "server"]).await?;
            let is_that_run = Info::read(&info).get("run_id") == Some(&run.to_string());
            ensure!(is_that_run, "from here, that address leads to another server");
            Body::find(address, "node", fault).await
        };
        Victim::new(format!("the master {address}"), fault, search).await
    }

    pub(super) async fn leader(address: &Address, fault: Fault) -> Result<Victim> {
        let search = Body::find(address, "sentinel", fault);
        Victim::new(format!("the sentinel leader {address}"), fault, search).await
    }

    async fn new(
        title: String,
        fault: Fault,
        search: impl Future<Output = Result<Body>>,
    ) -> Result<Victim> {
        let body = timeout(SEARCH_TIMEOUT, search).await.context("it was not found in time");
        let body = body.flatten().with_context(|| format!("cannot {} {title}", fault.verb()))?;
        Ok(Victim { title, body, fault })
    }

    pub(super) async fn strike(&self) -> Result<()> {
        let outcome = match (&self.body, self.fault) {
            (Body::Container(container), fault) => container.strike(fault).await,
            (Body::Process(process), Fault::Kill) => process.signal(Signal::KILL),
            (Body::Process(process), _) => process.signal(Signal::STOP),
        };
        outcome.with_context(|| format!("cannot {} {self}", self.fault.verb()))
    }

    /// Safe after a strike that failed, in whole or in part.
    pub(super) async fn restore(&self) -> Result<()> {
        let outcome = match (&self.body, self.fault) {
            (Body::Container(container), fault) => container.restore(fault).await,
            // `skerry up` does it.
            (Body::Process(_), Fault::Kill) => Ok(()),
            (Body::Process(process), _) => process.signal(Signal::CONT),
        };
        outcome.with_context(|| format!("cannot bring back {self}"))
    }
}

impl Body {
    async fn find(address: &Address, role: &str, fault: Fault) -> Result<Body> {
        let process = match Process::find(address, role).await {
            Ok(process) => process,
            Err(no_process) => {
                return Container::find(address).await.map(Body::Container).with_context(|| {
                    format!("a drill must run on the same machine: {no_process:#}")
                });
            }
        };
        ensure!(fault != Fault::Partition, "only a container can be: try `--fault freeze`");
        ensure!(
            fault != Fault::Kill || process.is_run_by_up(),
            "`skerry up` does not run it, so it might not be started again: try `--fault freeze`"
        );
        Ok(Body::Process(process))
    }
}

impl fmt::Display for Victim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.body {
            Body::Process(process) => write!(f, "{} (process {})", self.title, process.id),
            Body::Container(it) => write!(f, "{} (container {})", self.title, it.name()),
        }
    }
}
