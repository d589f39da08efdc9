//! The `SENTINEL` command.

use std::time::{Duration, Instant};

use skerry_net::cluster::{Error, FailoverRequest, Sentinels};
use skerry_protocol::command::{SentinelCommand, reply_help};
use skerry_protocol::resp::{Args, Reply};
use skerry_protocol::{CommandError, Shard, Side, Topology};
use tokio::time::timeout;

use super::Server;
use super::outlook::{Entry, Outlook, run_id};
use crate::scripts::Job;
use crate::sentinel::Sentinel;

const NO_SUCH_MASTER: CommandError = CommandError::new("ERR No such master with that name");
/// How long a follower waits to learn of a failover that it has passed to the leader.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) async fn run(
    server: &Server,
    side: Side,
    command: SentinelCommand,
    args: Args<'_>,
    reply: &mut Reply,
) -> Result<(), CommandError> {
    use SentinelCommand::*;

    let outlook = Outlook::of(&server.sentinel, side);
    let shards = &outlook.topology.shards;
    let named = shards.iter().find(|shard| Some(shard.name.as_bytes()) == args.get(2));
    let shard = named.ok_or(NO_SUCH_MASTER);
    match command {
        Sentinel | Help => reply_help(&args[0], reply),
        MyId => reply.bulk(run_id(server.sentinel.id)),
        Master => entry(outlook.master(shard?), reply),
        Masters => entries(shards.iter().map(|shard| outlook.master(shard)), reply),
        Replicas | Slaves => {
            let shard = shard?;
            entries(shard.replicas.iter().map(|&node| outlook.replica(shard, node)), reply);
        }
        Sentinels => {
            shard?;
            entries(outlook.peers.iter().map(|peer| outlook.sentinel(peer)), reply);
        }
        GetMasterAddrByName => match named {
            None => reply.null_array(),
            Some(shard) if outlook.is_behind(shard) => {
                return Err("IDONTKNOW this sentinel has missed a failover: ask another".into());
            }
            Some(shard) => {
                let address = outlook.address(shard.master.node);
                reply.bulks([&address.host, &address.port.to_string()]);
            }
        },
        CkQuorum => shard.and_then(|_| check_quorum(&outlook, reply))?,
        Failover => {
            fail_over(&server.sentinel, &outlook.topology, shard?).await?;
            reply.ok();
        }
        PendingScripts => {
            let jobs = server.scripts.pending();
            reply.array(jobs.len());
            jobs.iter().for_each(|job| pending_script(job, reply));
        }
    }
    Ok(())
}

/// What to use in place of a subcommand that only Redis Sentinel has.
pub(super) fn advice(args: Args<'_>) -> Option<CommandError> {
    let name = args.get(1).filter(|_| args[0].eq_ignore_ascii_case(b"sentinel"))?;
    let name = str::from_utf8(name).ok()?.to_ascii_uppercase();
    let advice = match name.as_str() {
        "MONITOR" | "REMOVE" => {
            "nodes register themselves, so start or stop them with the `sentinels` setting"
        }
        "SET" | "CONFIG" | "DEBUG" => {
            "settings are fixed at the start, so see `skerry sentinel --help`"
        }
        "FLUSHCONFIG" => "every change is on disk already, in the folder that `dir` names",
        "RESET" => "members are not found by discovery, so see who they are with `skerry status`",
        "INFO-CACHE" => "use `skerry status`, or send INFO to a node",
        "IS-MASTER-DOWN-BY-ADDR" => "sentinels vote over gRPC, so use SENTINEL MASTER",
        "SIMULATE-FAILURE" => "use `skerry drill`",
        _ => return None,
    };
    Some(format!("ERR SENTINEL {name} does not apply to Skerry: {advice}").into())
}

fn check_quorum(outlook: &Outlook, reply: &mut Reply) -> Result<(), CommandError> {
    let (usable, quorum) = (outlook.usable, outlook.quorum());
    if usable < quorum {
        return Err(format!("NOQUORUM {usable} usable Sentinels. A failover needs {quorum}").into());
    }
    reply.status(format!(
        "OK {usable} usable Sentinels. Quorum and failover authorization can be reached"
    ));
    Ok(())
}

/// Asks the group as any member would, so it does not matter which sentinel leads.
async fn fail_over(
    sentinel: &Sentinel,
    topology: &Topology,
    shard: &Shard,
) -> Result<(), CommandError> {
    let (shard, epoch) = (shard.name.clone(), shard.epoch);
    let request = FailoverRequest { shard, epoch, successor: None, force: false };
    let ask = async {
        Sentinels::new(&topology.sentinels, Some(topology.cluster), &sentinel.trust.dialer)?
            .fail_over(request)
            .await
    };
    let decided = ask.await.map_err(|error| match error {
        Error::Refused(reason) => format!("NOGOODSLAVE {reason}"),
        error => format!("ERR the failover may or may not happen: {error}"),
    })?;
    let mut own = sentinel.topology.clone();
    let caught_up =
        own.wait_for(|own| own.as_ref().is_some_and(|it| it.version >= decided.version));
    let _ = timeout(CATCH_UP_TIMEOUT, caught_up).await;
    Ok(())
}

fn pending_script(job: &Job, reply: &mut Reply) {
    let now = Instant::now();
    reply.map(5);
    reply.field("argv").array(1 + job.arguments.len());
    reply.bulk(job.script.to_string());
    job.arguments.iter().for_each(|argument| reply.bulk(argument));
    reply.field("flags").bulk(if job.is_running { "running" } else { "scheduled" });
    reply.field("pid").bulk_integer(job.pid.unwrap_or(0));
    if job.is_running {
        reply.field("run-time").bulk_integer((now - job.start).as_millis());
    } else {
        reply.field("run-delay").bulk_integer((job.start - now).as_millis());
    }
    reply.field("retry-num").bulk_integer(job.runs);
}

fn entries(all: impl ExactSizeIterator<Item = Entry>, reply: &mut Reply) {
    reply.array(all.len());
    all.for_each(|fields| entry(fields, reply));
}

fn entry(fields: Entry, reply: &mut Reply) {
    reply.map(fields.len());
    fields.iter().for_each(|(name, value)| reply.field(name).bulk(value));
}
