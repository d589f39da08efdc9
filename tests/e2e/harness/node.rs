//! A standalone node.

use std::net::TcpStream;
use std::process::Command;

use tempfile::TempDir;

use super::{Client, Ports, Process, address, skerry, wait_until};

pub(crate) struct Node {
    pub(crate) process: Process,
    pub(crate) folder: TempDir,
    ports: Ports,
}

impl Node {
    /// Starts `skerry node` with `args`, and waits until it listens.
    pub(crate) fn start(args: &[&str]) -> Node {
        Node::start_with(skerry(&["node"]).args(args))
    }

    /// The same, for a `skerry node` command that needs more than arguments.
    pub(crate) fn start_with(command: &mut Command) -> Node {
        let (ports, folder) = (Ports::claim(), TempDir::new().unwrap());
        command.args(["--port", &ports.first.to_string()]).arg("--dir").arg(folder.path());
        let mut node = Node { process: Process::start(command), folder, ports };
        wait_until("the node listens", || {
            node.process.assert_running();
            TcpStream::connect(address(node.port())).is_ok()
        });
        node
    }

    pub(crate) fn port(&self) -> u16 {
        self.ports.first
    }

    pub(crate) fn client(&self) -> Client {
        Client::connect(self.port())
    }
}
