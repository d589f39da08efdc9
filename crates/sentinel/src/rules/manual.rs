//! Failovers that are asked for: planned ones, which lose nothing, and forced ones, which may.

use skerry_net::cluster::FailoverRequest;
use skerry_protocol::{Member, NodeId, Shard, Topology};

use super::change::{Change, Refusal, Succession};
use super::failover::{self, Answers};
use super::{current_run, heir_of};

/// The runs whose answers [`decide`] needs.
pub fn to_probe(topology: &Topology, shard: &Shard, request: &FailoverRequest) -> Vec<Member> {
    if !request.force || topology.is_up(shard.master) {
        return shard.in_sync_replicas().filter(|&member| topology.is_up(member)).collect();
    }
    let heirs = shard.nodes().filter_map(|node| heir_of(topology, node));
    let runs = shard.nodes().chain(heirs).filter_map(|node| current_run(topology, node));
    runs.filter(|&member| topology.is_up(member)).collect()
}

pub fn decide(
    topology: &Topology,
    shard: &Shard,
    request: &FailoverRequest,
    answers: &Answers,
) -> Result<Change, Refusal> {
    let (name, is_wanted) =
        (&shard.name, |node: NodeId| request.successor.is_none_or(|it| it == node));
    let answered = to_probe(topology, shard, request);
    let answered = answered.iter().filter_map(|member| answers.get(member)?.report());
    let reports: Vec<_> = answered.filter(|report| is_wanted(report.member.node)).collect();

    // Whoever names a successor has overruled its priority.
    let safe = reports.iter().copied().filter(|report| shard.in_sync.contains(&report.member));
    let safe = safe.filter(|report| report.priority > 0 || request.successor.is_some());
    if let Some(best) = failover::best(safe) {
        return Ok(Change::HandOver(Succession::new(shard, best)));
    }
    let who = match request.successor.and_then(|node| topology.nodes.get(&node)) {
        Some(node) => format!("{} is not an in-sync replica of {name} that answers", node.address),
        None => format!("{name} has no in-sync replica that answers and may be promoted"),
    };
    if topology.is_up(shard.master) {
        let master = &topology.nodes[&shard.master.node].address;
        let advice = if request.force {
            format!(": to force it, stop {master} first")
        } else {
            String::new()
        };
        return Err(Refusal(format!("{who}{advice}")));
    }
    if !request.force {
        return Err(Refusal(format!(
            "{who}: bring one back, or accept a loss with `skerry failover {name} --force`"
        )));
    }
    let longest = failover::longest(reports.into_iter());
    let longest =
        longest.ok_or_else(|| Refusal(format!("no node that could lead {name} answers")))?;
    Ok(Change::Force(Succession::new(shard, longest)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::failover::Answer;
    use crate::rules::fixtures::*;

    fn ask(
        topology: &Topology,
        successor: Option<Member>,
        force: bool,
        answers: &[(Member, Answer)],
    ) -> Result<Member, String> {
        let (shard, successor) = (&topology.shards[0], successor.map(|member| member.node));
        let request =
            FailoverRequest { shard: shard.name.clone(), epoch: shard.epoch, successor, force };
        let change = decide(topology, shard, &request, &answers.iter().copied().collect());
        Ok(topology.clone().after(change.map_err(|refusal| refusal.0)?).shards[0].master)
    }

    #[test]
    fn a_planned_failover_goes_only_to_an_in_sync_replica() {
        let (topology, answers) = (cluster(&[A, B]), [report(B, 75, 1), report(C, 90, 1)]);
        assert_eq!(ask(&topology, None, false, &answers), Ok(B));
        assert!(ask(&topology, Some(C), false, &answers).unwrap_err().contains("node:3 is not"));
    }

    #[test]
    fn a_loss_takes_force_and_a_stopped_master() {
        let (topology, answers) = (cluster(&[A]), [report(B, 75, 1), report(C, 90, 1)]);
        assert!(ask(&topology, None, true, &answers).unwrap_err().contains("stop node:1 first"));
        let topology = topology.down(A);
        assert!(ask(&topology, None, false, &answers).unwrap_err().contains("--force"));
        assert_eq!(ask(&topology, None, true, &answers), Ok(C));
        assert_eq!(ask(&topology, Some(B), true, &answers), Ok(B));
    }

    #[test]
    fn force_loses_nothing_where_it_need_not() {
        let answers = [report(B, 75, 1), report(C, 90, 1)];
        assert_eq!(ask(&cluster(&[A, B]).down(A), None, true, &answers), Ok(B));
    }

    #[test]
    fn a_lone_master_that_lost_its_disk_is_replaced_by_force() {
        let topology = cluster(&[A]).down(A).down(B).down(C).after(arrival_at(SPARE, A));
        assert_eq!(ask(&topology, None, true, &[report(SPARE, 0, 0)]), Ok(SPARE));
    }
}
