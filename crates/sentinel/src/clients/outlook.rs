//! The cluster as one sentinel describes it to one client.
//!
//! Entries have all of Redis's fields, in its order, since some clients read them by position. The
//! fields that time Redis's own pings and failovers are 0.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::async_runtime::watch::WatchReceiver;
use skerry_net::cluster::NodeReport;
use skerry_protocol::{Address, NodeId, Shard, Side, Topology};

use crate::rules::detector::Verdict;
use crate::rules::{SentinelId, current_run};
use crate::sentinel::Sentinel;

pub(super) type Entry = Vec<(&'static str, String)>;

pub(super) struct Outlook {
    pub topology: Arc<Topology>,
    pub peers: Vec<Peer>,
    /// How many sentinels have a vote, and how many of those this one hears, counting itself.
    pub voters: usize,
    pub usable: usize,
    side: Side,
    down_after: Duration,
    reports: BTreeMap<NodeId, NodeReport>,
    /// The nodes that this sentinel cannot reach, whatever the others say.
    silent: BTreeSet<NodeId>,
}

pub(super) struct Peer {
    id: SentinelId,
    address: Address,
    /// How old the latest word from it is, if that still counts.
    last_heard: Option<Duration>,
}

/// As wide as Redis's ids.
pub(super) fn run_id(sentinel: SentinelId) -> String {
    format!("{sentinel:040x}")
}

impl Outlook {
    pub(super) fn of(sentinel: &Sentinel, side: Side) -> Outlook {
        let (topology, voters) = (sentinel.topology().unwrap_or_default(), sentinel.voters());
        let membership = sentinel.raft.metrics().borrow_watched().membership_config.clone();
        let reports = sentinel.current_reports(&topology);

        let (evidence, now) = (sentinel.evidence.borrow(), Instant::now());
        let others = membership.nodes().filter(|&(&id, _)| id != sentinel.id);
        let peers = others.filter_map(|(&id, node)| {
            Some(Peer { id, address: node.addr.parse().ok()?, last_heard: evidence.age(id, now) })
        });
        let is_usable = |&&id: &&SentinelId| id == sentinel.id || evidence.age(id, now).is_some();
        let is_silent = |&node: &NodeId| {
            current_run(&topology, node).and_then(|run| evidence.own(run)) == Some(Verdict::Down)
        };
        Outlook {
            peers: peers.collect(),
            voters: voters.len(),
            usable: voters.iter().filter(is_usable).count(),
            silent: topology.nodes.keys().copied().filter(is_silent).collect(),
            down_after: sentinel.down_after,
            topology,
            side,
            reports,
        }
    }

    pub(super) fn quorum(&self) -> usize {
        self.voters / 2 + 1
    }

    pub(super) fn address(&self, node: NodeId) -> &Address {
        self.topology.address_from(self.side, &self.topology.nodes[&node].address)
    }

    /// Whether a node has acted on a failover that this sentinel has not heard of.
    pub(super) fn is_behind(&self, shard: &Shard) -> bool {
        shard.nodes().filter_map(|node| self.reports.get(&node)).any(|it| it.epoch > shard.epoch)
    }

    pub(super) fn master_status(&self, shard: &Shard) -> &'static str {
        if !self.topology.is_up(shard.master) {
            "odown"
        } else if self.silent.contains(&shard.master.node) || self.is_behind(shard) {
            "sdown"
        } else {
            "ok"
        }
    }

    pub(super) fn master(&self, shard: &Shard) -> Entry {
        let flags = match self.master_status(shard) {
            "odown" => "s_down,o_down,master",
            "sdown" => "s_down,master",
            _ => "master",
        };
        let mut entry = self.node(&shard.name, shard.master.node, flags, "master");
        entry.extend([
            ("config-epoch", shard.epoch.to_string()),
            ("num-slaves", shard.replicas.len().to_string()),
            ("num-other-sentinels", self.peers.len().to_string()),
            ("quorum", self.quorum().to_string()),
        ]);
        entry.extend(zeros(["failover-timeout", "parallel-syncs"]));
        entry
    }

    pub(super) fn replica(&self, shard: &Shard, node: NodeId) -> Entry {
        // Cut off from the majority, this sentinel would not hear of a replica leaving the set.
        let is_informed = self.usable >= self.quorum() && !self.is_behind(shard);
        let is_usable =
            is_informed && self.topology.is_in_sync(shard, node) && !self.silent.contains(&node);
        let (flags, link) = if is_usable { ("slave", "ok") } else { ("s_down,slave", "err") };
        let (master, report) = (self.address(shard.master.node), self.reports.get(&node));
        let mut entry = self.node(&self.address(node).to_string(), node, flags, "slave");
        entry.extend(zeros(["master-link-down-time"]));
        entry.extend([
            ("master-link-status", link.to_owned()),
            ("master-host", master.host.clone()),
            ("master-port", master.port.to_string()),
            ("slave-priority", report.map_or(0, |report| report.priority).to_string()),
            ("slave-repl-offset", report.map_or(0, |report| report.offset.0).to_string()),
            ("replica-announced", "1".to_owned()),
        ]);
        entry
    }

    pub(super) fn sentinel(&self, peer: &Peer) -> Entry {
        let flags = if peer.last_heard.is_some() { "sentinel" } else { "s_down,sentinel" };
        let (id, address) = (run_id(peer.id), self.topology.address_from(self.side, &peer.address));
        let mut entry = self.member(&id, address, &id, flags);
        entry.extend([
            ("last-hello-message", peer.last_heard.unwrap_or_default().as_millis().to_string()),
            ("voted-leader", "?".to_owned()),
        ]);
        entry.extend(zeros(["voted-leader-epoch"]));
        entry
    }

    fn node(&self, name: &str, node: NodeId, flags: &str, role: &str) -> Entry {
        let run = self.topology.nodes[&node].incarnation.to_string();
        let mut entry = self.member(name, self.address(node), &run, flags);
        entry.extend(zeros(["info-refresh"]));
        entry.push(("role-reported", role.to_owned()));
        entry.extend(zeros(["role-reported-time"]));
        entry
    }

    fn member(&self, name: &str, address: &Address, run_id: &str, flags: &str) -> Entry {
        let mut entry = vec![
            ("name", name.to_owned()),
            ("ip", address.host.clone()),
            ("port", address.port.to_string()),
            ("runid", run_id.to_owned()),
            ("flags", flags.to_owned()),
        ];
        entry.extend(zeros(["link-pending-commands", "link-refcount"]));
        entry.extend(zeros(["last-ping-sent", "last-ok-ping-reply", "last-ping-reply"]));
        entry.push(("down-after-milliseconds", self.down_after.as_millis().to_string()));
        entry
    }
}

fn zeros<const N: usize>(names: [&'static str; N]) -> [(&'static str, String); N] {
    names.map(|name| (name, "0".to_owned()))
}

#[cfg(test)]
mod tests {
    use skerry_protocol::Member;

    use super::*;
    use crate::rules::failover::Answer;
    use crate::rules::fixtures::*;

    fn outlook(topology: Topology) -> Outlook {
        let (peers, side, down_after, reports, silent) = Default::default();
        let topology = Arc::new(topology);
        Outlook { topology, peers, voters: 3, usable: 2, side, down_after, reports, silent }
    }

    fn flags(outlook: &Outlook, member: Member) -> String {
        let shard = &outlook.topology.shards[0];
        let entry =
            if member == A { outlook.master(shard) } else { outlook.replica(shard, member.node) };
        entry.into_iter().find(|(name, _)| *name == "flags").unwrap().1
    }

    #[test]
    fn only_a_replica_that_is_known_to_be_in_sync_looks_usable() {
        let healthy = || outlook(cluster(&[A, B]));
        assert_eq!([B, C].map(|it| flags(&healthy(), it)), ["slave", "s_down,slave"]);
        for doubtful in [
            outlook(cluster(&[A, B]).down(B)),
            outlook(cluster(&[A, B]).restarted(B)),
            Outlook { silent: [B.node].into(), ..healthy() },
            Outlook { usable: 1, ..healthy() },
        ] {
            assert_eq!([A, B].map(|it| flags(&doubtful, it)), ["master", "s_down,slave"]);
        }
    }

    #[test]
    fn a_master_that_is_gone_or_deposed_does_not_look_usable() {
        assert_eq!(flags(&outlook(cluster(&[A]).restarted(A)), A), "s_down,o_down,master");
        let (mut behind, (_, Answer::Report(report))) =
            (outlook(cluster(&[A, B])), report(B, 0, 0))
        else {
            unreachable!()
        };
        let epoch = behind.topology.shards[0].epoch.next();
        behind.reports.insert(B.node, NodeReport { epoch, ..report });
        assert_eq!(flags(&behind, A), "s_down,master");
    }
}
