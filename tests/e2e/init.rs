//! Clusters that are started member by member, and clients on both sides of their network.

use tempfile::TempDir;

use crate::harness::{Client, Outcome, Ports, Process, assert_contains, skerry, wait_until};

/// How far above its own port each member's external one is.
const OUTSIDE: u16 = 50;

/// A sentinel on the first port, and nodes on the next.
struct Members {
    processes: Vec<Process>,
    folder: TempDir,
    ports: Ports,
}

impl Members {
    fn start(nodes: u16, cluster_enabled: &str) -> Members {
        let (folder, ports) = (TempDir::new().unwrap(), Ports::claim());
        let mut members = Members { processes: Vec::new(), folder, ports };
        members.add(&["sentinel"]);
        for _ in 0..nodes {
            members.add(&["node", "--cluster-enabled", cluster_enabled]);
        }
        members
    }

    fn add(&mut self, args: &[&str]) {
        let port = self.ports.first + self.processes.len() as u16;
        let mut command = skerry(args);
        command.args([
            format!("--port={port}"),
            format!("--sentinels=127.0.0.1:{}", self.ports.first),
            format!("--external-address=localhost:{}", port + OUTSIDE),
            "--down-after-milliseconds=10000".to_owned(),
        ]);
        command.arg("--dir").arg(self.folder.path().join(port.to_string()));
        self.processes.push(Process::start(&mut command));
    }

    fn launch(&self, member: u16, args: &[&str]) -> Process {
        Process::start(
            skerry(args).arg(format!("--cluster=127.0.0.1:{}", self.ports.first + member)),
        )
    }

    fn operate(&self, args: &[&str]) -> Outcome {
        self.launch(0, args).wait()
    }
}

#[test]
fn init_waits_for_its_nodes_and_forms_a_cluster_once() {
    let mut members = Members::start(1, "yes");
    let mut init = members.launch(0, &["init", "--shards", "2", "--replicas", "0"]);
    wait_until("a node registers", || members.operate(&["status"]).stdout.contains("SPARE NODE"));
    assert_contains(&members.operate(&["init", "--timeout", "0"]).failure(), "6 nodes are needed");
    members.add(&["node", "--cluster-enabled", "yes"]);

    assert_contains(&init.wait().success(), "shard-2");
    members.operate(&["check"]).success();
    assert_contains(&members.operate(&["init"]).failure(), "already has shards");
    assert_contains(&members.operate(&["init", "--if-needed"]).success(), "already has shards");
}

#[test]
fn init_makes_one_group_of_nodes_that_are_not_sharded() {
    let members = Members::start(2, "no");
    wait_until("shards are refused", || {
        let refusal = members.operate(&["init", "--shards", "1", "--timeout", "0"]).failure();
        refusal.contains("needs `cluster-enabled yes`")
    });
    assert_contains(&members.operate(&["init"]).success(), "mymaster");
}

#[test]
fn a_member_is_judged_apart_from_its_cluster() {
    let mut members = Members::start(2, "yes");
    members.operate(&["init", "--shards", "2", "--replicas", "0"]).success();
    members.processes.pop();

    members.operate(&["check"]).failure();
    for member in [0, 1] {
        members.launch(member, &["check", "--member"]).wait().success();
    }
    members.launch(2, &["check", "--member"]).wait().failure();
}

#[test]
fn each_client_is_given_the_addresses_of_its_own_side() {
    let members = Members::start(2, "yes");
    members.operate(&["init", "--shards", "1"]).success();
    let sides = [("127.0.0.1", 0, "localhost"), ("localhost", OUTSIDE, "127.0.0.1")];
    for (host, offset, other_host) in sides {
        let [master, replica] = [1, 2].map(|n| members.ports.first + offset + n);
        let moved = Client::connect(replica).call(&["GET", "a"]);
        assert_eq!(moved, format!("-MOVED 15495 {host}:{master}\r\n"));

        for (port, peer) in [(master, replica), (replica, master)] {
            for command in
                ["CLUSTER SLOTS", "CLUSTER SHARDS", "CLUSTER NODES", "ROLE", "INFO replication"]
            {
                let words = Vec::from_iter(command.split(' '));
                wait_until("the peer is listed", || {
                    Client::connect(port).call(&words).contains(&peer.to_string())
                });
                let reply = Client::connect(port).call(&words);
                assert!(reply.contains(host) && !reply.contains(other_host), "{reply}");
            }
        }
    }
}
