//! The commands by which replication is set up and watched.

use skerry_engine::parse::{integer, keyword};
use skerry_engine::{ClientKind, Context, Outcome};
use skerry_protocol::number::parse_integer;
use skerry_protocol::resp::Args;
use skerry_protocol::{Address, CommandError, Offset};

use super::{Call, Errand};
use crate::replication::{Credentials, FeedRequest, LinkState};
use crate::rules::Role;

pub(super) fn replica_of(call: &mut Call<'_>, cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if call.node.identity.is_some() {
        return Err("ERR REPLICAOF not allowed in cluster mode.".into());
    }
    let master = match (&*keyword(&args[1]), &*keyword(&args[2])) {
        (b"no", b"one") => None,
        _ => {
            let port = parse_integer(&args[2]).and_then(|port| u16::try_from(port).ok());
            let host = str::from_utf8(&args[1]).ok().filter(|host| Address::is_host(host));
            let port = port.ok_or("ERR Invalid master port")?;
            Some(Address::new(host.ok_or("ERR Invalid master host")?, port))
        }
    };
    if master.is_some() && master == call.server.settings.replicaof {
        cx.reply.status("OK Already connected to specified master");
    } else {
        call.leave(cx, Errand::Follow(master));
        cx.reply.ok();
    }
    Ok(())
}

pub(super) fn configure(call: &mut Call<'_>, cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if args.len().is_multiple_of(2) {
        return Err(CommandError::SYNTAX);
    }
    for (option, value) in args.pairs_from(1) {
        // These have a meaning only on a replication link, and never a reply.
        if matches!(&*keyword(option), b"ack" | b"getack") {
            if !cx.may_block() {
                return Err(
                    "ERR REPLCONF ACK has no reply, so it cannot be in a transaction".into()
                );
            }
            return Ok(());
        }
        if option.eq_ignore_ascii_case(Credentials::OPTION.as_bytes()) {
            cx.require_member()?;
        }
        call.hello.set(option, value)?;
    }
    cx.reply.ok();
    Ok(())
}

/// `PSYNC` and `SYNC`.
pub(super) fn sync(call: &mut Call<'_>, cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (server, is_master) = (&*call.server, cx.services.duty.is_master());
    if let Some(replica) = call.hello.credentials {
        let me = call.node.identity.as_ref().filter(|_| replica.cluster == server.topology.cluster);
        let me = me.ok_or("ERR this node is not a member of the replica's cluster")?.member;
        if !Role::of(me, &server.topology).feeds(replica.member, replica.epoch) {
            return Err("TRYAGAIN this node is not the replica's master in that epoch".into());
        }
    }
    if !is_master && server.master.as_ref().is_none_or(|link| link.state != LinkState::Up) {
        return Err("NOMASTERLINK Can't SYNC while not connected with my master".into());
    }

    let is_psync = args.len() > 1;
    let resume = if is_psync {
        // PSYNC counts bytes from one, and names the first that it lacks.
        let end = u64::try_from(integer(&args[2])?).ok().and_then(|wanted| wanted.checked_sub(1));
        str::from_utf8(&args[1]).ok().and_then(|id| id.parse().ok()).zip(end.map(Offset))
    } else {
        None
    };
    let (reign, timeout) = (server.position.reign, server.settings.repl_timeout.0);
    cx.session.kind = ClientKind::Replica;
    call.leave(cx, Errand::Feed(FeedRequest { reign, resume, is_psync, timeout }));
    Ok(())
}

pub(super) fn role(call: &Call<'_>, cx: &mut Context<'_>) {
    let (reply, offset) = (&mut *cx.reply, call.server.position.offset.0 as i64);
    if let Some(link) = &call.server.master {
        let Address { host, port } = call.reach(&link.address);
        reply.array(5);
        reply.bulk("slave");
        reply.bulk(host);
        reply.integer((*port).into());
        reply.bulk(match link.state {
            LinkState::Connecting => "connect",
            LinkState::Syncing => "sync",
            LinkState::Up => "connected",
        });
        reply.integer(if link.last_heard.is_some() { offset } else { -1 });
    } else {
        let log = call.node.log.state();
        let online = log
            .followers
            .values()
            .filter_map(|f| Some((call.reach(&f.address), f.acknowledged?.0)));
        reply.array(3);
        reply.bulk("master");
        reply.integer(offset);
        reply.array(online.clone().count());
        for (Address { host, port }, offset) in online {
            reply.bulks([host, &port.to_string(), &offset.to_string()]);
        }
    }
}
