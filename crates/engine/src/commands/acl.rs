//! `ACL`.

use skerry_protocol::command::AclCommand;

use crate::{Context, Host, Outcome, Request};

pub(super) fn run(
    command: AclCommand,
    cx: &mut Context<'_>,
    req: &Request<'_>,
    host: &mut dyn Host,
) -> Outcome {
    let (access, now) = (&cx.services.users.access, (cx.services.clock)());
    if let Some(chore) = access.answer((command, req.args), &cx.session.login, now, cx.reply)? {
        host.tend_users(chore, cx)?;
    }
    if matches!(command, AclCommand::SetUser | AclCommand::DelUser | AclCommand::Load) {
        cx.follow_users();
    }
    Ok(())
}
