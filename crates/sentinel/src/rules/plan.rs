//! Checks an operator's plan for a cluster's first shards.

use std::collections::BTreeSet;

use skerry_net::cluster::ShardPlan;
use skerry_protocol::{Epoch, Shard, Topology, Version};

use super::current_run;

/// Each master starts alone in its in-sync set, and adds its replicas as they catch up.
pub(super) fn first_shards(topology: &Topology, plans: &[ShardPlan]) -> Result<Vec<Shard>, String> {
    if !topology.shards.is_empty() {
        return Err("the cluster already has shards".into());
    }
    if plans.is_empty() {
        return Err("a cluster needs at least one shard".into());
    }
    let (mut names, mut slots, mut nodes) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    let mut place = |node| match current_run(topology, node) {
        None => Err(format!("node {node} has not registered")),
        Some(_) if !nodes.insert(node) => Err(format!("node {node} is given two roles")),
        Some(member) => Ok(member),
    };
    let shards = plans.iter().map(|plan| {
        let name = &plan.name;
        check_name(name)?;
        if !names.insert(name) {
            return Err(format!("two shards are named {name}"));
        }
        if let Some(slot) = plan.slots.iter().flat_map(|r| r.slots()).find(|&s| !slots.insert(s)) {
            return Err(format!("slot {slot} is given out twice"));
        }
        let master = place(plan.master)?;
        let replicas = plan.replicas.iter().map(|&node| place(node).map(|member| member.node));
        Ok(Shard {
            name: name.clone(),
            slots: plan.slots.clone(),
            epoch: Epoch(1),
            master,
            replicas: replicas.collect::<Result<_, _>>()?,
            in_sync: [master].into(),
            in_sync_version: Version(1),
        })
    });
    shards.collect()
}

/// Names go into line-based replies unescaped.
pub(super) fn check_name(name: &str) -> Result<(), String> {
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!("{name:?} cannot name a shard: use printable ASCII, no spaces"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use skerry_protocol::NodeId;

    use super::*;
    use crate::rules::fixtures::*;

    #[test]
    fn a_first_master_is_alone_in_its_set() {
        let shards = first_shards(&registered(), &[plan()]).unwrap();
        assert_eq!((shards[0].epoch, shards[0].master), (Epoch(1), A));
        assert_eq!(shards[0].in_sync, [A].into());
    }

    #[test]
    fn an_unsound_plan_is_refused_with_the_cause() {
        let spare = |name: &str| ShardPlan {
            name: name.into(),
            slots: vec![],
            master: SPARE.node,
            replicas: vec![],
        };
        for (plans, cause) in [
            (vec![], "at least one shard"),
            (vec![spare("a b")], "cannot name a shard"),
            (vec![plan(), spare("shard-1")], "two shards are named shard-1"),
            (vec![plan(), ShardPlan { slots: plan().slots, ..spare("x") }], "slot 0 is given"),
            (vec![plan(), ShardPlan { master: B.node, ..spare("x") }], "two roles"),
            (vec![ShardPlan { replicas: vec![NodeId([9; 20])], ..plan() }], "has not registered"),
        ] {
            let refusal = first_shards(&registered(), &plans).unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
        }
        assert!(first_shards(&cluster(&[A]), &[plan()]).unwrap_err().contains("already has"));
    }
}
