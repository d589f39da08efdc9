//! The leader's decisions: which nodes are down, and who succeeds a master that is gone.
//!
//! These are only proposals. A committed Raft entry is what makes a master.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use skerry_net::cluster::NodeReport;
use skerry_protocol::{Address, Epoch, Member, NodeId, Shard, Topology};

use super::change::{Change, Succession};
use super::detector::Verdict;
use super::evidence::Evidence;
use super::{SentinelId, current_run, heir_of, is_superseded};

/// What came of asking for a run's report just now. A run that stayed silent has no entry.
pub type Answers = BTreeMap<Member, Answer>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Report(NodeReport),
    /// Its port is closed, or another process has it.
    Absent,
}

impl Answer {
    pub(super) fn report(&self) -> Option<&NodeReport> {
        match self {
            Answer::Report(report) => Some(report),
            Answer::Absent => None,
        }
    }
}

/// Why a shard stays without a master.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Wait {
    #[error(
        "no node that holds every acknowledged write is answering; \
         waiting for {} to answer or restart",
        .0.iter().map(Address::to_string).collect::<Vec<_>>().join(" and ")
    )]
    InSyncMembers(Vec<Address>),
    #[error(
        "every in-sync copy was lost in a restart, and an empty master would erase the {keys} \
         keys that {address} holds, which may lack acknowledged writes"
    )]
    LastCopy { address: Address, keys: u64 },
    #[error(
        "every in-sync copy was lost in a restart, and {0} may hold data that an empty master \
         would erase; waiting for it to answer or restart"
    )]
    PossibleCopy(Address),
    #[error("every in-sync replica that answers has `replica-priority 0`")]
    Unwilling,
    #[error("{0} has come back without its log, and no other node holds every acknowledged write")]
    Wiped(Address),
    #[error("none of the shard's nodes is up")]
    NoNodes,
}

/// The runs on which a quorum disagrees with the topology, each with whether it is now down.
pub fn marks(
    topology: &Topology,
    evidence: &Evidence,
    voters: &BTreeSet<SentinelId>,
    now: Instant,
) -> Vec<(Member, bool)> {
    let marks = topology.nodes.iter().filter_map(|(&id, node)| {
        let member = Member { node: id, incarnation: node.incarnation };
        let down = evidence.agreed(member, voters, now)? == Verdict::Down;
        (down != node.down).then_some((member, down))
    });
    marks.collect()
}

/// The shards whose master is down, or has been replaced by a new run of its node.
pub fn masterless(topology: &Topology) -> impl Iterator<Item = &Shard> {
    topology.shards.iter().filter(|shard| !topology.is_up(shard.master))
}

/// Each replica that is gone and out of the set, with the spare node that has its address.
pub fn replacements(topology: &Topology) -> impl Iterator<Item = (NodeId, NodeId)> {
    let led = topology.shards.iter().filter(|shard| topology.is_up(shard.master));
    let outsiders = led.flat_map(|shard| {
        shard
            .replicas
            .iter()
            .filter(|&&node| shard.in_sync.iter().all(|member| member.node != node))
    });
    outsiders.filter_map(|&node| Some((node, heir_of(topology, node)?)))
}

/// The runs whose answers [`successor`] needs.
pub fn to_probe(topology: &Topology, shard: &Shard) -> Vec<Member> {
    if survivors(topology, shard).next().is_none() {
        runs(topology, shard).collect()
    } else {
        candidates(topology, shard).collect()
    }
}

pub fn successor(topology: &Topology, shard: &Shard, answers: &Answers) -> Result<Change, Wait> {
    if survivors(topology, shard).next().is_none() {
        return recover(topology, shard, answers);
    }
    let reports: Vec<_> =
        candidates(topology, shard).filter_map(|it| answers.get(&it)?.report()).collect();
    // A master that has restarted is not being promoted, whatever its priority.
    let is_willing =
        |report: &&NodeReport| report.priority > 0 || report.member.node == shard.master.node;
    match best(reports.iter().copied().filter(is_willing)) {
        Some(best) => Ok(Change::Promote(Succession::new(shard, best))),
        None if !reports.is_empty() => Err(Wait::Unwilling),
        None => {
            let awaited = survivors(topology, shard).map(|member| address(topology, member.node));
            Err(Wait::InSyncMembers(awaited.collect()))
        }
    }
}

/// Of members that are all safe, the first by priority. Among equals, the one furthest ahead lets
/// the others resume without a full sync.
pub(super) fn best<'a>(reports: impl Iterator<Item = &'a NodeReport>) -> Option<Member> {
    let rank = |it: &&NodeReport| (it.priority.wrapping_sub(1), Reverse((it.log_epoch, it.offset)));
    reports.min_by_key(rank).map(|report| report.member)
}

/// The first of those whose logs go furthest.
pub(super) fn longest<'a>(reports: impl Iterator<Item = &'a NodeReport>) -> Option<Member> {
    reports.min_by_key(|it| Reverse((it.log_epoch, it.offset))).map(|report| report.member)
}

/// After the whole set has restarted, any one of them may have lost the end of its log. So all must
/// be heard, and the longest log wins.
fn recover(topology: &Topology, shard: &Shard, answers: &Answers) -> Result<Change, Wait> {
    let report_of = |node| answers.get(&current_run(topology, node)?)?.report();
    let unheard = shard.in_sync.iter().filter(|member| report_of(member.node).is_none());
    let unheard: Vec<_> = unheard.map(|member| address(topology, member.node)).collect();
    if !unheard.is_empty() {
        return Err(Wait::InSyncMembers(unheard));
    }
    let mut members = shard.in_sync.iter().filter_map(|member| report_of(member.node));
    let has_log = members.any(|report| report.log_epoch > Epoch(0));
    // A longer log outside the set has all that theirs have. Of equals, the last master goes on.
    let logs = shard.nodes().filter_map(report_of).filter(|_| has_log);
    match longest(logs) {
        Some(longest) => Ok(Change::Recover(Succession::new(shard, longest))),
        None => start_afresh(topology, shard, answers),
    }
}

/// A set that keeps no files has nothing to wait for. But replicas copy their master, so an empty
/// one is named only if no node has anything to lose.
fn start_afresh(topology: &Topology, shard: &Shard, answers: &Answers) -> Result<Change, Wait> {
    let mut successor = None;
    for member in runs(topology, shard) {
        let address = address(topology, member.node);
        match answers.get(&member) {
            None => return Err(Wait::PossibleCopy(address)),
            Some(&Answer::Report(NodeReport { keys: keys @ 1.., .. })) => {
                return Err(Wait::LastCopy { address, keys });
            }
            Some(Answer::Report(NodeReport { is_persistent: true, .. }))
                if shard.in_sync.iter().any(|old| old.node == member.node) =>
            {
                return Err(Wait::Wiped(address));
            }
            Some(Answer::Report(_)) if topology.is_up(member) => {
                successor = successor.or(Some(member));
            }
            Some(_) => {}
        }
    }
    Ok(Change::StartAfresh(Succession::new(shard, successor.ok_or(Wait::NoNodes)?)))
}

/// The members of the in-sync set that may still be running.
fn survivors(topology: &Topology, shard: &Shard) -> impl Iterator<Item = Member> {
    shard.in_sync.iter().copied().filter(|&member| !is_superseded(topology, member))
}

fn candidates(topology: &Topology, shard: &Shard) -> impl Iterator<Item = Member> {
    shard.in_sync_replicas().filter(|&member| topology.is_up(member))
}

/// The current run of each of the shard's nodes, the last master's first.
fn runs(topology: &Topology, shard: &Shard) -> impl Iterator<Item = Member> {
    shard.nodes().filter_map(|node| current_run(topology, node))
}

fn address(topology: &Topology, node: NodeId) -> Address {
    topology.nodes[&node].address.clone()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::fixtures::{address, *};

    /// Decides on the answers of those that are asked, and checks that the decision would apply.
    fn decide(topology: &Topology, answers: &[(Member, Answer)]) -> Result<Member, Wait> {
        let shard = masterless(topology).next().expect("the master is gone");
        let asked = to_probe(topology, shard);
        let answers = answers.iter().copied().filter(|(member, _)| asked.contains(member));
        let change = successor(topology, shard, &answers.collect())?;
        Ok(topology.clone().after(change).shards[0].master)
    }

    #[test]
    fn a_node_is_marked_when_a_quorum_disagrees_with_the_topology() {
        let mut evidence = Evidence::new(1, 1);
        for (member, verdict) in [(A, Verdict::Down), (B, Verdict::Up), (C, Verdict::Up)] {
            evidence.judge(member, Some(verdict));
        }
        let (topology, now) = (cluster(&[A]).down(B).down(SPARE), Instant::now());
        assert_eq!(marks(&topology, &evidence, &[1].into(), now), [(A, true), (B, false)]);
        assert_eq!(marks(&topology, &evidence, &[1, 2, 3].into(), now), []);
    }

    #[test]
    fn the_in_sync_replica_furthest_ahead_is_promoted() {
        let topology = cluster(&[A, B, C]).down(A);
        assert_eq!(decide(&topology, &[report(B, 90, 1), report(C, 75, 1)]), Ok(B));
        assert_eq!(decide(&topology, &[report(B, 60, 1), report(C, 75, 1)]), Ok(C));
    }

    #[test]
    fn priority_comes_before_offset_and_zero_is_never_promoted() {
        let topology = cluster(&[A, B, C]).down(A);
        let ranked = |member, offset, priority| {
            (
                member,
                Answer::Report(NodeReport {
                    priority,
                    ..*report(member, offset, 1).1.report().unwrap()
                }),
            )
        };
        assert_eq!(decide(&topology, &[ranked(B, 90, 100), ranked(C, 75, 10)]), Ok(C));
        assert_eq!(decide(&topology, &[ranked(B, 75, 100), ranked(C, 90, 0)]), Ok(B));
        assert_eq!(decide(&topology, &[ranked(C, 90, 0)]), Err(Wait::Unwilling));
    }

    #[test]
    fn a_wiped_disk_never_wins() {
        let (topology, a) = (cluster(&[A]).restarted(A), next_run(A));
        let wiped = NodeReport { is_persistent: true, ..*report(a, 0, 0).1.report().unwrap() };
        let answers = [(a, Answer::Report(wiped)), report(B, 0, 0), report(C, 0, 0)];
        assert_eq!(decide(&topology, &answers), Err(Wait::Wiped(address(A))));
    }

    #[test]
    fn a_replica_outside_the_in_sync_set_is_never_promoted() {
        let answers = [report(B, 75, 1), report(C, 90, 1)];
        assert_eq!(decide(&cluster(&[A, B]).down(A), &answers), Ok(B));
        let wait = Wait::InSyncMembers(vec![address(A)]);
        assert_eq!(decide(&cluster(&[A]).down(A), &answers), Err(wait));
    }

    #[test]
    fn a_replica_that_has_not_just_answered_is_not_promoted() {
        let wait = Wait::InSyncMembers([A, B, C].map(address).into());
        assert_eq!(decide(&cluster(&[A, B, C]).down(A), &[(B, Answer::Absent)]), Err(wait));
    }

    #[test]
    fn a_master_that_comes_back_empty_loses_to_the_replica_with_the_data() {
        let topology = cluster(&[A, B]).restarted(A);
        let empty = [report(next_run(A), 0, 0), report(C, 0, 0)];
        assert_eq!(decide(&topology, &empty), Err(Wait::InSyncMembers(vec![address(B)])));
        assert_eq!(decide(&topology, &[empty[0], report(B, 75, 1)]), Ok(B));
    }

    #[test]
    fn a_shard_with_no_copy_left_starts_afresh_on_the_same_node() {
        let topology = cluster(&[A, B]).restarted(A).restarted(B);
        let (a, b) = (next_run(A), next_run(B));
        let absent = |member| (member, Answer::Absent);
        assert_eq!(decide(&topology, &[report(a, 0, 0), report(b, 0, 0), absent(C)]), Ok(a));
    }

    #[test]
    fn after_the_whole_set_has_restarted_all_are_heard_and_the_longest_log_wins() {
        let topology = cluster(&[A, B]).restarted(A).restarted(B);
        let (a, b) = (next_run(A), next_run(B));
        let wait = Wait::InSyncMembers(vec![address(A)]);
        assert_eq!(decide(&topology, &[(a, Answer::Absent), report(b, 75, 1)]), Err(wait));
        assert_eq!(decide(&topology, &[report(a, 70, 1), report(b, 75, 1)]), Ok(b));
        assert_eq!(decide(&topology, &[report(a, 75, 1), report(b, 75, 1)]), Ok(a));
        assert_eq!(decide(&topology, &[report(a, 0, 0), report(b, 5, 1)]), Ok(b));
        assert_eq!(decide(&topology, &[report(a, 5, 1), report(b, 5, 1), report(C, 9, 1)]), Ok(C));
    }

    #[test]
    fn an_empty_master_is_not_set_over_a_replica_that_may_hold_data() {
        let topology = cluster(&[A]).restarted(A);
        let (a, b) = (report(next_run(A), 0, 0), report(B, 0, 0));
        let last_copy = Wait::LastCopy { address: address(C), keys: 3 };
        assert_eq!(decide(&topology, &[a, b, report(C, 75, 3)]), Err(last_copy));
        assert_eq!(decide(&topology.down(C), &[a, b]), Err(Wait::PossibleCopy(address(C))));
    }
}
