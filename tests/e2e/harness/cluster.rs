//! A cluster under `skerry up`. Its members are known by their client ports.

use std::path::PathBuf;
use std::process::Command;
use std::{fs, thread};

use redis::cluster::{ClusterClientBuilder, ClusterConnection};
use rustix::process::{Pid, Signal};
use serde_json::Value;
use skerry_protocol::Address;
use tempfile::TempDir;

use super::process::deliver;
use super::{Outcome, PATIENCE, Ports, Process, address, skerry, wait_for, wait_until};

pub(crate) struct Cluster {
    pub(crate) up: Process,
    pub(crate) folder: TempDir,
    pub(crate) ports: Ports,
}

impl Cluster {
    /// Starts `skerry up` with `args`, and waits until it is ready.
    pub(crate) fn start(args: &[&str]) -> Cluster {
        let (ports, folder) = (Ports::claim(), TempDir::new().unwrap());
        let up = Process::start(up(&folder).args(["--port", &ports.first.to_string()]).args(args));
        let mut cluster = Cluster { up, folder, ports };
        cluster.wait_until_ready();
        cluster
    }

    /// Runs `skerry up` again on the same folder, once the last has stopped.
    pub(crate) fn start_again(&mut self) {
        self.up = Process::start(&mut up(&self.folder));
        self.wait_until_ready();
    }

    fn wait_until_ready(&mut self) {
        wait_until("the cluster is ready", || {
            self.up.assert_running();
            self.up.stdout().lines().any(|line| line.starts_with("ready"))
        });
    }

    pub(crate) fn proxy(&self) -> u16 {
        self.ports.first
    }

    /// Runs an operator's command against this cluster.
    pub(crate) fn operate(&self, args: &[&str]) -> Outcome {
        Process::run(skerry(args).args(["--cluster", &address(self.proxy()).to_string()]))
    }

    /// The output of `skerry status --json`, once sentinels can give it.
    pub(crate) fn status(&self) -> Value {
        wait_for("status answers", || {
            let outcome = self.operate(&["status", "--json"]);
            outcome.status.success().then(|| serde_json::from_str(&outcome.stdout).unwrap())
        })
    }

    #[track_caller]
    pub(crate) fn wait_until_healthy(&self) {
        wait_until("check succeeds", || self.operate(&["check"]).status.success());
    }

    /// The master of the shard at `index`, then its replicas.
    pub(crate) fn shard(&self, index: usize) -> Vec<u16> {
        self.status()["shards"][index]["nodes"].as_array().unwrap().iter().map(port).collect()
    }

    pub(crate) fn sentinel_leader(&self) -> u16 {
        wait_for("a sentinel leads", || {
            let status = self.status();
            status["sentinels"].as_array()?.iter().find(|one| one["leader"] == true).map(port)
        })
    }

    /// The data folder of the member on `port`.
    pub(crate) fn folder_of(&self, port: u16) -> PathBuf {
        let name = match port - self.proxy() {
            0 => "proxy".to_owned(),
            node @ 1..=100 => format!("node-{node}"),
            sentinel => format!("sentinel-{}", sentinel - 100),
        };
        self.folder.path().join(name)
    }

    /// The process that `up` is running on `port`, if it is running one just now.
    pub(crate) fn pid(&self, port: u16) -> Option<Pid> {
        let text = fs::read_to_string(self.folder_of(port).with_extension("pid")).ok()?;
        Pid::from_raw(text.trim().parse().ok()?)
    }

    #[track_caller]
    pub(crate) fn signal(&self, port: u16, signal: Signal) {
        deliver(self.pid(port).expect("the member is running"), signal);
    }

    /// A connection of the `redis` crate's cluster client.
    pub(crate) fn connect(&self, protocol: redis::ProtocolVersion) -> ClusterConnection {
        self.client().use_protocol(protocol).build().unwrap().get_connection().unwrap()
    }

    pub(super) fn client(&self) -> ClusterClientBuilder {
        let seeds = self.shard(0).into_iter().map(|port| format!("redis://{}", address(port)));
        ClusterClientBuilder::new(seeds).connection_timeout(PATIENCE).response_timeout(PATIENCE)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            let files = fs::read_dir(&self.folder).into_iter().flatten().flatten();
            let mut logs: Vec<_> = files.map(|file| file.path()).collect();
            logs.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
            logs.sort();
            for log in logs {
                let text = fs::read_to_string(&log).unwrap_or_default();
                eprintln!("--- {} ---\n{text}", log.display());
            }
        }
    }
}

fn up(folder: &TempDir) -> Command {
    // A process that is merely starved by other tests must not be taken for dead. One that is
    // killed is found at once whatever this says, and a test can override it.
    let mut command = skerry(&["up", "--down-after-milliseconds", "10000"]);
    command.arg("--dir").arg(folder.path());
    command
}

fn port(member: &Value) -> u16 {
    member["address"].as_str().unwrap().parse::<Address>().unwrap().port
}
