//! `CLUSTER`: the topology, in the forms that Redis clients read.

use skerry_engine::parse::{integer, keyword};
use skerry_engine::{Context, Outcome};
use skerry_net::cluster::describe::{info, nodes, shards, slots};
use skerry_protocol::command::{ClusterCommand, reply_help};
use skerry_protocol::resp::Args;
use skerry_protocol::{CommandError, NodeId, Slot, SlotRange};
use tokio::sync::oneshot;

use super::{Call, Errand};
use crate::handover;

pub(super) fn run(
    command: ClusterCommand,
    call: &mut Call<'_>,
    cx: &mut Context<'_>,
    args: Args<'_>,
) -> Outcome {
    use ClusterCommand::*;

    cx.require_sharded()?;
    let me = call.node.identity.as_ref().expect("a sharded node is a member").member.node;
    let topology = &*call.server.topology;
    let seen = || topology.seen_from(call.side);
    match command {
        Cluster | Help => reply_help(&args[0], cx.reply),
        Failover => return fail_over(call, cx, args, me),
        MyId => cx.reply.bulk(me.to_string()),
        KeySlot => cx.reply.count(Slot::of(&args[2]).index()),
        CountKeysInSlot => {
            let slot = Slot::try_from(integer(&args[2])?).map_err(|_| "ERR Invalid slot")?;
            cx.reply.count(cx.db.raw().slot_len(slot));
        }
        GetKeysInSlot => {
            let (slot, most) =
                (Slot::try_from(integer(&args[2])?), usize::try_from(integer(&args[3])?));
            let (slot, most) =
                slot.ok().zip(most.ok()).ok_or("ERR Invalid slot or number of keys")?;
            let keys = cx.db.raw().slot_records(slot).take(most).map(|record| record.key());
            cx.reply.bulks(keys.collect::<Vec<_>>());
        }
        SlotStats => slot_stats(cx, args)?,
        Info => cx.reply.text(&info(topology, me)),
        Nodes => cx.reply.text(&nodes(&seen(), me)),
        Slots => slots(&seen(), cx.reply),
        Shards => {
            let log = call.node.log.state();
            let replicas =
                log.followers.values().filter_map(|f| Some((f.member?.node, f.acknowledged?.0)));
            let offsets: Vec<_> = replicas.chain([(me, log.backlog.end())]).collect();
            shards(&seen(), &offsets, cx.reply);
        }
    }
    Ok(())
}

fn slot_stats(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    match &*keyword(&args[2]) {
        b"slotsrange" if args.len() == 5 => {}
        b"orderby" => return Err("ERR ORDERBY is not supported: use `skerry hotkeys`".into()),
        _ => return Err(CommandError::SYNTAX),
    }
    let slot = |arg| {
        Slot::try_from(integer(arg)?)
            .map_err(|_| CommandError::from("ERR Invalid or out of range slot"))
    };
    let range = SlotRange { first: slot(&args[3])?, last: slot(&args[4])? };
    if range.first > range.last {
        return Err(format!(
            "ERR Start slot number {} is greater than end slot number {}",
            range.first, range.last
        )
        .into());
    }
    let (db, tenure) = (cx.db.raw(), cx.db.keyspace.tenure());
    let owned = range.slots().filter(|&slot| tenure.is_some_and(|it| it.owned.contains(slot)));
    let owned: Vec<_> = owned.collect();
    cx.reply.array(owned.len());
    for slot in owned {
        cx.reply.array(2);
        cx.reply.count(slot.index());
        cx.reply.map(2);
        cx.reply.field("key-count").count(db.slot_len(slot));
        cx.reply.field("memory-bytes").count(db.slot_memory(slot));
    }
    Ok(())
}

/// `FORCE` changes nothing, since a master that does not answer is never waited for.
fn fail_over(call: &mut Call<'_>, cx: &mut Context<'_>, args: Args<'_>, me: NodeId) -> Outcome {
    match args.get(2).map(keyword).as_deref() {
        None | Some(b"force") if args.len() <= 3 => {}
        Some(b"takeover") => {
            return Err("ERR only `skerry failover --force` may give up acknowledged writes".into());
        }
        _ => return Err(CommandError::SYNTAX),
    }
    if call.server.master.is_none() {
        return Err("ERR You should send CLUSTER FAILOVER to a replica".into());
    }
    let ((answer, done), node) = (oneshot::channel(), call.node.clone());
    tokio::spawn(async move {
        answer.send(handover::request(&node, Some(me)).await.map_err(|error| format!("{error:#}")))
    });
    call.leave(cx, Errand::Await { done, failure: "ERR" });
    Ok(())
}
