//! A standalone node.

use std::process::Command;

use tempfile::TempDir;

use super::{Client, Outcome, Ports, Process, Signal, skerry, wait_until};

pub(crate) struct Node {
    pub(crate) process: Process,
    pub(crate) folder: TempDir,
    ports: Ports,
}

impl Node {
    /// Starts `skerry node` with `args`, and waits until it serves.
    pub(crate) fn start(args: &[&str]) -> Node {
        Node::start_with(skerry(&["node"]).args(args))
    }

    /// The same, for a `skerry node` command that needs more than arguments.
    pub(crate) fn start_with(command: &mut Command) -> Node {
        Node::start_in(TempDir::new().unwrap(), command)
    }

    /// The same, on a data folder that has been prepared.
    pub(crate) fn start_in(folder: TempDir, command: &mut Command) -> Node {
        let ports = Ports::claim();
        let mut node = Node { process: launch(command, &ports, &folder), folder, ports };
        node.wait_until_ready();
        node
    }

    /// Ends the process with `signal`, and returns how it ended.
    pub(crate) fn stop(&mut self, signal: Signal) -> Outcome {
        self.process.signal(signal);
        self.process.wait()
    }

    /// Runs another process on the same port and folder, once the last has ended.
    pub(crate) fn start_again(&mut self, args: &[&str]) {
        self.launch_again(skerry(&["node"]).args(args));
        self.wait_until_ready();
    }

    /// The same, without waiting for it to serve.
    pub(crate) fn launch_again(&mut self, command: &mut Command) {
        self.process = launch(command, &self.ports, &self.folder);
    }

    /// All that is printed by a start that must fail.
    #[track_caller]
    pub(crate) fn refusal_to_start(&mut self, args: &[&str]) -> String {
        self.launch_again(skerry(&["node"]).args(args));
        self.process.wait().failure()
    }

    pub(crate) fn wait_until_ready(&mut self) {
        wait_until("the node serves", || {
            self.process.assert_running();
            Client::ask(self.port(), &["PING"]).is_some_and(|reply| !reply.starts_with("-LOADING"))
        });
    }

    pub(crate) fn port(&self) -> u16 {
        self.ports.first
    }

    pub(crate) fn client(&self) -> Client {
        Client::connect(self.port())
    }
}

fn launch(command: &mut Command, ports: &Ports, folder: &TempDir) -> Process {
    Process::start(
        command.args(["--port", &ports.first.to_string()]).arg("--dir").arg(folder.path()),
    )
}
