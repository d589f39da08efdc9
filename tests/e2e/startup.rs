//! A server takes its settings from every source, and refuses to start on a bad one.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use tempfile::{NamedTempFile, TempDir};

use crate::harness::{Node, Ports, Process, Signal, address, assert_contains, skerry};

/// A command that would start `role` on `ports`, keeping its data in `folder`.
fn server(role: &str, ports: &Ports, folder: &Path) -> Command {
    let mut command = skerry(&[role, "--port", &ports.first.to_string()]);
    let own_address = address(ports.first).to_string();
    match role {
        "proxy" => command.args(["--cluster", &address(ports.first + 1).to_string()]),
        "sentinel" => command.args(["--sentinels", &own_address]).arg("--dir").arg(folder),
        _ => command.arg("--dir").arg(folder),
    };
    command
}

#[test]
fn flags_override_variables_which_override_the_file() {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, "loglevel = 'warning'\nio_threads = 3\nrepl-backlog-size = '1mb'\n").unwrap();
    let mut command = skerry(&["node", file.path().to_str().unwrap(), "--io-threads", "1"]);
    command.env("SKERRY_IO_THREADS", "2").env("SKERRY_REPL_BACKLOG_SIZE", "2mb");
    let node = Node::start_with(&mut command);

    for (name, value) in
        [("loglevel", "warning"), ("repl-backlog-size", "2097152"), ("io-threads", "1")]
    {
        assert_contains(&node.client().call(&["CONFIG", "GET", name]), &format!("\n{value}\r\n"));
    }
}

#[test]
fn an_unknown_setting_is_named_with_its_source_and_the_nearest_known_one() {
    let (ports, folder) = (Ports::claim(), TempDir::new().unwrap());
    for role in ["node", "sentinel", "proxy", "up"] {
        let command = || server(role, &ports, folder.path());

        let complaint = Process::run(command().args(["--loglevle", "debug"])).failure();
        assert_contains(&complaint, "--loglevle");
        assert_contains(&complaint, "--loglevel");

        let complaint = Process::run(command().env("SKERRY_LOGLEVLE", "debug")).failure();
        assert_contains(
            &complaint,
            "unknown setting `loglevle` in the environment variable SKERRY_",
        );
        assert_contains(&complaint, "`loglevel`");

        let complaint = Process::run(command().args(["--loglevel", "loud"])).failure();
        assert_contains(&complaint, "invalid value \"loud\" for `loglevel` on the command line");
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0, "a refused start leaves nothing");
}

#[test]
fn a_busy_port_is_named() {
    // A sentinel listens only on its gRPC port.
    for (role, offset) in [("node", 0), ("sentinel", 10_000), ("proxy", 0), ("up", 0)] {
        let (ports, folder) = (Ports::claim(), TempDir::new().unwrap());
        let busy = address(ports.first + offset);
        let _squatter = TcpListener::bind(busy).unwrap();
        let complaint = Process::run(&mut server(role, &ports, folder.path())).failure();
        assert_contains(&complaint, &format!("cannot listen on {busy}"));
    }
}

#[test]
fn a_locked_folder_is_named_with_its_holder() {
    let (holder, ports) = (Node::start(&[]), Ports::claim());
    let (folder, pid) = (holder.folder.path(), holder.client().info("process_id"));
    for role in ["node", "sentinel", "up"] {
        let complaint = Process::run(&mut server(role, &ports, folder)).failure();
        assert_contains(&complaint, &format!("{} is locked by process {pid}", folder.display()));
    }
}

#[test]
fn an_unwritable_folder_is_named() {
    // Permissions do not stop root, but nobody can make a folder inside a file.
    let (file, ports) = (NamedTempFile::new().unwrap(), Ports::claim());
    let folder = file.path().join("data");
    for role in ["node", "sentinel", "up"] {
        let complaint = Process::run(&mut server(role, &ports, &folder)).failure();
        assert_contains(&complaint, &format!("write to the data folder {}", folder.display()));
    }
}

#[test]
fn a_node_stops_cleanly_when_asked() {
    let mut node = Node::start(&[]);
    assert_eq!(node.client().call(&["PING"]), "+PONG\r\n");
    node.process.signal(Signal::TERM);
    node.process.wait().success();
}
