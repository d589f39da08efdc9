//! The sentinel group grows, shrinks and moves, and decides on without its leader.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{
    Client, Cluster, Outcome, Ports, Process, Signal, Writers, address, assert_contains, skerry,
    wait_for, wait_until,
};

/// Members that are started one by one, and known by their numbers.
struct Site {
    ports: Ports,
    folder: TempDir,
}

impl Site {
    fn new() -> Site {
        Site { ports: Ports::claim(), folder: TempDir::new().unwrap() }
    }

    fn at(&self, member: u16) -> String {
        address(self.ports.first + member).to_string()
    }

    fn start(&self, role: &str, member: u16, disk: &str, sentinels: &[u16]) -> Process {
        let sentinels: Vec<_> = sentinels.iter().map(|&it| self.at(it)).collect();
        let port = (self.ports.first + member).to_string();
        let mut command = skerry(&[role, "--port", &port, "--sentinels", &sentinels.join(",")]);
        Process::start(command.arg("--dir").arg(self.folder.path().join(disk)))
    }

    fn three_sentinels(&self) -> [Process; 3] {
        let three = [0, 1, 2].map(|it| self.start("sentinel", it, &it.to_string(), &[0, 1, 2]));
        self.wait_for_group(0, &[0, 1, 2]);
        three
    }

    fn operate(&self, through: u16, args: &[&str]) -> Outcome {
        Process::run(skerry(args).args(["--cluster", &self.at(through)]))
    }

    /// Waits until the group is `members`, all with a vote, and returns the one that leads.
    #[track_caller]
    fn wait_for_group(&self, through: u16, members: &[u16]) -> u16 {
        let expected: Vec<_> = members.iter().map(|&it| self.at(it)).collect();
        wait_for("the group is whole", || {
            let status = self.operate(through, &["status", "--json"]).stdout;
            let status: Value = serde_json::from_str(&status).ok()?;
            let listed = status["sentinels"].as_array()?;
            let is_whole = listed.iter().map(|it| &it["address"]).eq(&expected)
                && listed.iter().all(|it| it["reachable"] == true);
            let leader = listed.iter().position(|it| it["leader"] == true);
            leader.filter(|_| is_whole).map(|index| members[index])
        })
    }

    fn add(&self, through: u16, member: u16) {
        wait_until("the sentinel is added", || {
            self.operate(through, &["add-sentinel", &self.at(member)]).status.success()
        });
    }
}

#[track_caller]
fn wait_for_line(process: &Process, part: &str) {
    wait_until(&format!("the log says {part:?}"), || process.stderr().contains(part));
}

#[test]
fn a_node_and_a_proxy_outlive_every_sentinel_that_they_were_given() {
    let site = Site::new();
    let mut old = site.three_sentinels();
    let node = site.start("node", 10, "node", &[0, 1, 2]);
    let proxy_port = (site.ports.first + 11).to_string();
    let _proxy =
        Process::start(&mut skerry(&["proxy", "--port", &proxy_port, "--cluster", &site.at(0)]));
    wait_for_line(&node, "registered in cluster");
    site.wait_for_group(11, &[0, 1, 2]);

    let _new = [3, 4, 5].map(|it| site.start("sentinel", it, &it.to_string(), &[it, 0, 1, 2]));
    (3..6).for_each(|it| site.add(0, it));
    // The leader goes first.
    let leader = site.wait_for_group(3, &[0, 1, 2, 3, 4, 5]);
    for it in [leader, leader + 1, leader + 2].map(|it| it % 3) {
        site.operate(3, &["remove-sentinel", &site.at(it)]).success();
    }
    for sentinel in &mut old {
        let outcome = sentinel.wait();
        assert_contains(&outcome.stderr, "is not a member of the group");
        outcome.success();
    }
    site.wait_for_group(11, &[3, 4, 5]);

    wait_until("the node has stored the new list", || {
        let stored = fs::read_to_string(site.folder.path().join("node/node.json")).unwrap();
        stored.contains(&site.at(5)) && (0..3).all(|it| !stored.contains(&site.at(it)))
    });
    drop(node);
    let node = site.start("node", 10, "node", &[0, 1, 2]);
    wait_for_line(&node, "registered in cluster");
}

#[test]
fn a_founder_that_lists_only_itself_rejoins_its_group_after_losing_its_disk() {
    let site = Site::new();
    let founder = site.start("sentinel", 0, "first", &[0]);
    let _others = [1, 2].map(|it| site.start("sentinel", it, &it.to_string(), &[0, it]));
    (1..3).for_each(|it| site.add(0, it));

    drop(founder);
    let founder = site.start("sentinel", 0, "second", &[0]);
    site.wait_for_group(0, &[0, 1, 2]);
    assert!(!founder.stderr().contains("founded"), "{}", founder.stderr());
}

#[test]
fn changes_that_cannot_work_are_refused_with_the_reason() {
    let site = Site::new();
    let _rivals = [0, 1].map(|it| site.start("sentinel", it, &it.to_string(), &[it]));
    site.wait_for_group(0, &[0]);
    site.wait_for_group(1, &[1]);
    for (command, member, reason) in [
        ("remove-sentinel", 0, "it is the last sentinel"),
        ("remove-sentinel", 1, "is none of the sentinels"),
        ("add-sentinel", 1, "it belongs to cluster"),
        ("add-sentinel", 2, "no cluster member is listening"),
    ] {
        assert_contains(&site.operate(0, &[command, &site.at(member)]).failure(), reason);
    }
    site.wait_for_group(0, &[0]);
}

#[test]
fn a_sentinel_moves_with_its_disk_but_a_copy_of_a_running_one_is_refused() {
    let site = Site::new();
    let [_first, _second, third] = site.three_sentinels();
    let path = |name| site.folder.path().join(name);
    third.signal(Signal::STOP);
    fs::create_dir(path("copy")).unwrap();
    fs::copy(path("2/sentinel.redb"), path("copy/sentinel.redb")).unwrap();
    third.signal(Signal::CONT);
    let refusal = site.start("sentinel", 3, "copy", &[0, 1, 3]).wait().failure();
    assert_contains(&refusal, &format!("it is still running at {}", site.at(2)));

    drop(third);
    let _moved = site.start("sentinel", 3, "2", &[0, 1, 3]);
    site.wait_for_group(3, &[0, 1, 3]);
}

#[test]
fn an_address_that_another_cluster_has_taken_is_refused_with_the_reason() {
    let site = Site::new();
    let [first, _second, third] = site.three_sentinels();
    let node = site.start("node", 10, "node", &[0, 1, 2]);
    wait_for_line(&node, "registered in cluster");
    drop(third);

    // Until its partner starts, it is empty, and at the address of a member.
    let stranger = site.start("sentinel", 2, "stranger", &[2, 3]);
    wait_for_line(&stranger, "knew another sentinel at this address");
    let _partner = site.start("sentinel", 3, "partner", &[2, 3]);
    site.wait_for_group(2, &[2, 3]);
    wait_for_line(&first, "it belongs to cluster");
    wait_for_line(&node, "not following the sentinel at");
}

#[test]
fn a_leader_that_is_asked_to_stop_passes_on_the_lead() {
    let site = Site::new();
    let mut sentinels = site.three_sentinels();
    let leader = &mut sentinels[usize::from(site.wait_for_group(0, &[0, 1, 2]))];
    leader.signal(Signal::TERM);
    assert_contains(&leader.wait().stderr, "passed the lead to");
}

#[test]
fn a_read_only_configuration_file_serves_and_is_left_alone() {
    let site = Site::new();
    let start = |role: &str, member: u16| {
        let (port, dir) = (site.ports.first + member, site.folder.path().join(role));
        let text = format!("port {port}\ndir {}\nsentinels {}\n", dir.display(), site.at(0));
        let file = dir.with_extension("conf");
        fs::write(&file, &text).unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o444)).unwrap();
        (Process::start(skerry(&[role]).arg(&file)), file, text)
    };
    let members = [start("sentinel", 0), start("node", 10)];
    let _second = site.start("sentinel", 1, "second", &[0, 1]);
    site.add(0, 1);
    site.wait_for_group(10, &[0, 1]);
    for (_, file, text) in &members {
        assert_eq!(&fs::read_to_string(file).unwrap(), text);
    }
}

/// Strikes the leader and every master at once, as when the host that they share is lost.
fn lose_the_leader_and_all_masters(signal: Signal) {
    let cluster = Cluster::start(&["--shards", "3", "--down-after-milliseconds", "1500"]);
    let shards = [0, 1, 2].map(|index| cluster.shard(index));
    let (writers, leader) = (Writers::start(&cluster), cluster.sentinel_leader());
    let victims: Vec<_> = shards.iter().map(|nodes| nodes[0]).chain([leader]).collect();

    cluster.up.signal(Signal::STOP);
    victims.iter().for_each(|&victim| cluster.signal(victim, signal));
    for nodes in &shards {
        wait_until("the replica is promoted", || {
            Client::ask(nodes[1], &["ROLE"]).is_some_and(|role| role.contains("master"))
        });
    }
    if signal == Signal::STOP {
        victims.iter().for_each(|&victim| cluster.signal(victim, Signal::CONT));
    }
    cluster.up.signal(Signal::CONT);
    cluster.wait_until_healthy();
    writers.wait_for_progress();
    writers.finish(&cluster);
}

#[test]
fn masters_that_are_killed_with_the_leader_all_fail_over() {
    lose_the_leader_and_all_masters(Signal::KILL);
}

#[test]
fn masters_that_freeze_with_the_leader_all_fail_over() {
    lose_the_leader_and_all_masters(Signal::STOP);
}
