//! Nodes and shards that come and go.
//!
//! A node is seated once and removed once, and is then barred for good. So a late or repeated
//! change finds nothing to do, and no log is ever carried from one shard into another.
//!
//! Removing a replica only marks it. Its master then drops it from the in-sync set, as it would any
//! other, and the entry that records that also takes it out of the shard.

use skerry_net::cluster::RosterChange;
use skerry_protocol::{Epoch, Member, NodeId, Shard, Topology, Version};

use super::change::Refusal;
use super::first_of;
use super::plan::check_name;

/// Returns whether the topology has changed.
pub(super) fn apply(topology: &mut Topology, change: &RosterChange) -> Result<bool, Refusal> {
    let applied = match change {
        RosterChange::Add { shard, master, replicas } => add(topology, shard, *master, replicas),
        RosterChange::RemoveNode(node) => remove_node(topology, *node),
        RosterChange::RemoveShardOf(node) => remove_shard_of(topology, *node),
    };
    applied.map_err(Refusal)
}

/// Whether `node` may register.
pub(super) fn admit(topology: &Topology, node: NodeId) -> Result<(), Refusal> {
    if topology.removed.contains(&node) && !topology.nodes.contains_key(&node) {
        let advice = "to use it again, start it with an empty data folder";
        return Err(Refusal(format!("this node was removed from the cluster: {advice}")));
    }
    Ok(())
}

/// Follows every change: forgets the removed nodes that no shard depends on.
pub(super) fn review(topology: &mut Topology) {
    let Topology { shards, nodes, removed, external, .. } = topology;
    for shard in shards.iter_mut() {
        let is_free = |&node: &NodeId| {
            removed.contains(&node) && shard.in_sync.iter().all(|member| member.node != node)
        };
        if shard.replicas.extract_if(.., is_free).count() > 0 {
            // The master may have asked to add it, and must learn that this will never be.
            shard.in_sync_version = shard.in_sync_version.next();
        }
    }
    let is_seated = |id| shards.iter().flat_map(Shard::nodes).any(|seated| seated == id);
    let gone =
        Vec::from_iter(nodes.extract_if(.., |&id, _| removed.contains(&id) && !is_seated(id)));
    for (_, gone) in gone {
        if nodes.values().all(|node| node.address != gone.address) {
            external.remove(&gone.address);
        }
    }
}

fn add(
    topology: &mut Topology,
    name: &str,
    master: Option<Member>,
    replicas: &[Member],
) -> Result<bool, String> {
    let runs = Vec::from_iter(master.iter().chain(replicas));
    let is_seated = |run: &&Member| topology.shard_of(run.node).is_some_and(|it| it.name == name);
    if runs.iter().all(is_seated) {
        return Ok(false);
    }
    for (index, run) in runs.iter().enumerate() {
        let known = topology.nodes.get(&run.node);
        let at = &known.ok_or_else(|| format!("node {} is not registered", run.node))?.address;
        if let Some(shard) = topology.shard_of(run.node) {
            return Err(format!("{at} is already in {}", shard.name));
        }
        if !topology.is_up(**run) {
            return Err(format!("{at} is down, or has just restarted"));
        }
        if runs[..index].contains(run) {
            return Err(format!("{at} is given two roles"));
        }
    }
    let replicas = replicas.iter().map(|run| run.node);
    let Some(master) = master else {
        let shard = topology.shards.iter_mut().find(|shard| shard.name == name);
        shard.ok_or_else(|| format!("there is no shard named {name:?}"))?.replicas.extend(replicas);
        return Ok(true);
    };

    check_name(name)?;
    let faults = [
        (topology.shards.is_empty(), "the cluster has no shards yet: use `skerry init`".into()),
        (
            topology.shard(Shard::UNSHARDED).is_some(),
            "an unsharded group has one shard, and can only be given replicas".into(),
        ),
        (name == Shard::UNSHARDED, format!("the name {name} is kept for unsharded groups")),
        (topology.shard(name).is_some(), format!("there is already a shard named {name}")),
    ];
    first_of(faults)?;
    topology.shards.push(Shard {
        name: name.to_owned(),
        slots: Vec::new(),
        // Every epoch has taken a version, so no earlier shard of this name has had this one.
        epoch: Epoch(topology.version.0),
        master,
        replicas: replicas.collect(),
        in_sync: [master].into(),
        in_sync_version: Version(1),
    });
    Ok(true)
}

fn remove_node(topology: &mut Topology, node: NodeId) -> Result<bool, String> {
    let Some(known) = topology.nodes.get(&node).filter(|_| !topology.removed.contains(&node))
    else {
        return Ok(false);
    };
    if let Some(shard @ Shard { name, .. }) = topology.shard_of(node) {
        let at = &known.address;
        first_of([
            (shard.master.node == node, format!("{at} is the master of {name}")),
            (
                !topology.is_up(shard.master),
                format!("the master of {name} is down, so {at} may hold the last copy of its data"),
            ),
        ])?;
    }
    Ok(topology.removed.insert(node))
}

fn remove_shard_of(topology: &mut Topology, node: NodeId) -> Result<bool, String> {
    let Some(shard) = topology.shard_of(node).cloned() else { return Ok(false) };
    let name = &shard.name;
    let is_moving = topology.migrations.iter().any(|it| it.involves(name) && !it.is_over());
    first_of([
        (topology.shards.len() == 1, format!("{name} is the last shard")),
        (is_moving, format!("{name} is in a migration that is not over")),
        (!shard.slots.is_empty(), format!("{name} still owns {} slots", shard.slot_count())),
    ])?;
    topology.removed.extend(shard.nodes());
    topology.shards.retain(|other| other.name != *name);
    Ok(true)
}

#[cfg(test)]
mod tests {
    use skerry_net::cluster::RosterChange::*;
    use skerry_net::cluster::{MigrationChange, Move};

    use super::*;
    use crate::rules::change::{self, Change, Outcome, Succession};
    use crate::rules::fixtures::*;

    fn new_shard(name: &str, master: Member) -> Change {
        Change::Roster(Add { shard: name.into(), master: Some(master), replicas: vec![] })
    }

    fn new_replicas(name: &str, replicas: &[Member]) -> Change {
        Change::Roster(Add { shard: name.into(), master: None, replicas: replicas.to_vec() })
    }

    fn removal(member: Member) -> Change {
        Change::Roster(RemoveNode(member.node))
    }

    fn shard_removal(member: Member) -> Change {
        Change::Roster(RemoveShardOf(member.node))
    }

    #[track_caller]
    fn assert_no_effect(topology: &Topology, change: Change, refusal: Option<&str>) {
        let mut after = topology.clone();
        match (change::apply(&mut after, &change), refusal) {
            (Err(Refusal(said)), Some(cause)) => assert!(said.contains(cause), "{said}"),
            (Ok(Outcome::Ignored), None) => {}
            (outcome, _) => panic!("{change} gave {outcome:?}"),
        }
        assert_eq!(&after, topology);
    }

    #[test]
    fn a_node_is_seated_once_and_outside_the_in_sync_set() {
        for change in [new_shard("shard-2", SPARE), new_replicas("shard-1", &[SPARE])] {
            let topology = cluster(&[A]).after(change.clone());
            assert!(topology.shard_of(SPARE.node).is_some());
            assert_eq!(topology.shards[0].in_sync, [A].into());
            assert_no_effect(&topology, change, None);
        }
    }

    #[test]
    fn an_unsound_addition_is_refused_with_the_cause() {
        for (change, cause) in [
            (new_shard("shard-1", SPARE), "already a shard named"),
            (new_shard("a b", SPARE), "cannot name a shard"),
            (new_shard(Shard::UNSHARDED, SPARE), "kept for unsharded"),
            (new_shard("shard-2", B), "already in shard-1"),
            (new_shard("shard-2", next_run(SPARE)), "has just restarted"),
            (new_replicas("shard-2", &[SPARE]), "no shard named"),
            (new_replicas("shard-1", &[SPARE, SPARE]), "two roles"),
        ] {
            assert_no_effect(&cluster(&[A]), change, Some(cause));
        }
        assert_no_effect(&registered(), new_shard("shard-1", A), Some("skerry init"));
    }

    #[test]
    fn an_in_sync_replica_leaves_only_when_its_master_drops_it() {
        let leaving = cluster(&[A, B]).after(removal(B));
        assert_eq!(leaving.shards, cluster(&[A, B]).shards);
        assert_no_effect(&leaving, removal(B), None);
        // Until then it may be all that the shard has.
        let succession = Succession::new(&leaving.shards[0], B);
        leaving.clone().down(A).after(Change::Promote(succession)).restarted(B);

        let gone = leaving.clone().after(Change::InSync(in_sync_change(&leaving, &[A])));
        assert_eq!((gone.shard_of(B.node), gone.nodes.get(&B.node)), (None, None));
    }

    #[test]
    fn a_removal_settles_the_masters_request_to_add_that_replica() {
        let request = Change::InSync(in_sync_change(&cluster(&[A]), &[A, B]));
        assert_no_effect(&cluster(&[A]).after(removal(B)), request, None);
    }

    #[test]
    fn a_removed_node_never_comes_back() {
        let topology = cluster(&[A]).after(removal(B));
        assert_no_effect(&topology, registration(next_run(B), None), Some("empty data folder"));
        assert_no_effect(&topology, new_shard("shard-2", B), Some("not registered"));
    }

    #[test]
    fn no_removal_takes_what_may_be_the_last_copy() {
        let alone = cluster(&[A, B]);
        assert_no_effect(&alone, removal(A), Some("is the master"));
        assert_no_effect(&alone.clone().down(A), removal(B), Some("last copy"));
        assert_no_effect(&alone, shard_removal(A), Some("last shard"));

        let two = alone.after(new_shard("shard-2", SPARE));
        assert_no_effect(&two, shard_removal(A), Some("still owns 16384 slots"));
        let (slots, from, to) = ("0".parse().unwrap(), "shard-1".into(), "shard-2".into());
        let start = MigrationChange::Start { first: 1, moves: vec![Move { slots, from, to }] };
        let moving = two.after(Change::Migration(start));
        assert_no_effect(&moving, shard_removal(SPARE), Some("in a migration"));
    }

    #[test]
    fn a_shard_that_takes_an_old_name_is_not_taken_for_the_old_shard() {
        let newcomer = Member { node: NodeId([5; 20]), ..A };
        let first = cluster(&[A]).after(new_shard("shard-2", SPARE));
        let second = first.clone().after(shard_removal(SPARE)).after(registration(newcomer, None));
        let second = second.after(new_shard("shard-2", newcomer));
        assert!(second.shards[1].epoch > first.shards[1].epoch);
        assert_no_effect(&second, shard_removal(SPARE), None);
    }
}
