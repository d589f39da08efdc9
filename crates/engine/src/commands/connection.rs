//! Commands that set up, test or end a connection.

use skerry_protocol::CommandError;
use skerry_protocol::command::ConnectionCommand;
use skerry_protocol::handshake::{Greeting, Hello};
use skerry_protocol::resp::Protocol;
use skerry_store::Layout;

use super::database;
use crate::session::Replies;
use crate::{Context, Flow, Outcome, Request};

pub(super) fn run(command: ConnectionCommand, cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    use ConnectionCommand::*;

    match command {
        Ping => match req.len() {
            1 | 2 if cx.expects_only_messages() => {
                cx.reply.bulks([b"pong", req.get(1).unwrap_or_default()]);
            }
            1 => cx.reply.bytes.extend_from_slice(b"+PONG\r\n"),
            2 => cx.reply.bulk(&req[1]),
            _ => return Err(CommandError::wrong_arity(req.command.name)),
        },
        Echo => cx.reply.bulk(&req[1]),
        ConnectionCommand::Hello => hello(cx, req)?,
        Auth => {
            cx.session.login = cx.services.users.access.auth(req.args, || cx.scene())?;
            cx.reply.ok();
        }
        // A proof that is offered in its proper place never gets this far.
        Member => {
            return Err(
                "ERR only a cluster member takes this, and only as the first request".into()
            );
        }
        Select => database::select(cx, req)?,
        ReadOnly | ReadWrite => {
            cx.require_sharded()?;
            cx.session.accepts_stale = command == ReadOnly;
            cx.reply.ok();
        }
        Asking => cx.require_sharded().map(|()| cx.reply.ok())?,
        Reset => reset(cx),
        Quit => {
            cx.session.flow = Flow::Close;
            cx.reply.ok();
        }
    }
    Ok(())
}

impl Context<'_> {
    #[inline]
    pub fn is_sharded(&self) -> bool {
        self.db.keyspace.layout() == Layout::BySlot
    }

    pub fn require_member(&self) -> Outcome {
        let refusal = "NOPERM only a member of the cluster, or its operator, may send this";
        self.session.is_member.then_some(()).ok_or(refusal.into())
    }

    pub fn require_sharded(&self) -> Outcome {
        self.is_sharded()
            .then_some(())
            .ok_or("ERR This instance has cluster support disabled".into())
    }

    pub(crate) fn greeting(&self, client_id: u64) -> Greeting {
        Greeting {
            client_id,
            mode: if self.is_sharded() { "cluster" } else { "standalone" },
            role: Some(if self.services.duty.is_master() { "master" } else { "replica" }),
        }
    }
}

fn hello(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let greeting = cx.greeting(cx.session.id.number);
    let hello = Hello::parse(req.args)?;
    if hello.credentials.is_some() || !cx.session.is_member {
        cx.session.login =
            cx.services.users.access.greet(&hello, &cx.session.login, || cx.scene())?;
    }
    hello.answer(&mut cx.session.names, greeting, cx.reply);
    cx.services.clients.set_protocol(cx.session.id, cx.reply.protocol);
    Ok(())
}

fn reset(cx: &mut Context<'_>) {
    cx.db.selected = 0;
    cx.session.login = cx.services.users.access.welcome();
    cx.session.names.name.clear();
    cx.session.accepts_stale = false;
    (cx.session.no_touch, cx.session.no_evict) = (false, false);
    (cx.session.replies, cx.session.transaction) = (Replies::On, None);
    cx.db.set_touching(true);
    cx.services.forget(cx.session.id);
    (cx.session.is_subscribed, cx.session.is_tracking) = (false, false);
    cx.reply.protocol = Protocol::Resp2;
    cx.services.clients.set_protocol(cx.session.id, Protocol::Resp2);
    cx.reply.status("RESET");
}
